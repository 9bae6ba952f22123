"""Training, scoring and recording an experiment's runs, in this process or on a worker."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

from learn.checkpoint import Checkpoint, read_checkpoint, save_model
from learn.devices import training_backend
from learn.experiments.curves import LiveCurves, thinned
from learn.experiments.folder import Manifest, checkpoint_name
from learn.experiments.runs import KEYS, MODEL_KEYS, Run
from learn.experiments.tables import Loss, Result
from learn.models.base import MakeModule, ModelConfig
from learn.models.model import seeded_model
from learn.training.loop import train_stack
from learn.training.trainee import Recipe, Trainee
from solvers.errors import InputError

Rows = Iterator[dict[str, Any]]

SECONDS_BETWEEN_SAVES = 2.0
SAVING_SHARE = 0.02  # of the time, which spaces the saves further where they are slow
MEMORY, CURVE, TIMED = "memory.", "curve.", "timed."  # start the names in a checkpoint's record


class Scores(NamedTuple):
    times: np.ndarray
    rel_mse: np.ndarray
    figures: dict[str, float]  # further columns of the results
    timed: Mapping[str, np.ndarray] = {}  # and those with a value for each time


class Job(NamedTuple):
    name: str
    run: Run
    config: ModelConfig
    recipe: Recipe


@dataclass(frozen=True)
class Site:
    """All that a worker is sent, beside its jobs."""

    folder: Path
    datasets: dict[str, Path]
    modules: Mapping[str, MakeModule]
    device: str

    def finished(self, job: Job) -> Path:
        return self.folder / checkpoint_name(job.name)

    def unfinished(self, job: Job) -> Path:
        return self.folder / checkpoint_name(job.name, finished=False)

    def read(self, job: Job, path: Path) -> Checkpoint:
        """A checkpoint, provided it is this run's."""
        remedy = "remove it and repeat the command"
        try:
            checkpoint = read_checkpoint(path)
        except InputError as error:
            raise InputError(f"{error}; {remedy}") from None
        settings = (checkpoint.header.get("run") or {}).get("settings", {})
        if dict.fromkeys(KEYS) | settings != job.run.model_dump():
            raise InputError(f"{path} holds another model than this run's: {remedy}")
        return checkpoint


class Workbench(ABC):
    """A subclass says what its kind of run learns from, and how it is judged."""

    table: ClassVar[type[Result]]

    def __init__(self, site: Site) -> None:
        if not all(path.is_dir() for path in (site.folder, *site.datasets.values())):
            raise InputError(f"a worker cannot see {site.folder} or its data: share a file system")
        self.site, self.backend = site, training_backend(site.device)

    @abstractmethod
    def enrol(self, job: Job, model: Any) -> Trainee: ...

    @abstractmethod
    def score(self, job: Job, trainee: Trainee) -> Scores: ...

    def collect(self, jobs: list[Job], manifest: Manifest) -> None:
        """From the finished checkpoints to the files that a report reads."""
        Loss.write(self.site.folder, self._losses(jobs))
        self.table.write(self.site.folder, self._results(jobs))

    def finished_model(self, job: Job) -> Any:
        checkpoint = self.site.read(job, self.site.finished(job))
        return checkpoint.model(self.site.modules.get(job.run.model))

    def train(self, jobs: list[Job], progress: Callable[[float], None] = lambda _: None) -> None:
        """From their last checkpoints, if they have any."""
        by_step: dict[int, list[tuple[Job, Trainee]]] = {}
        for job in jobs:
            if not self.site.finished(job).exists():
                trainee = self._trainee(job)
                by_step.setdefault(len(trainee.losses), []).append((job, trainee))
        for stack in by_step.values():  # several, if a kill came between two saves
            self._train_alike(
                sorted(stack, key=lambda pair: pair[0].recipe.learning_rate), progress
            )

    def _train_alike(
        self, stack: list[tuple[Job, Trainee]], progress: Callable[[float], None]
    ) -> None:
        steps, first = stack[0][0].recipe.total, stack[0][1]
        due = time.monotonic() + SECONDS_BETWEEN_SAVES

        def pause() -> None:
            nonlocal due
            for curve, (_, trainee) in zip(curves, stack, strict=True):
                curve.extend(trainee.curves)
            progress(len(first.losses) / steps)
            if (started := time.monotonic()) > due and len(first.losses) < steps:
                for job, trainee in stack:
                    memory = {MEMORY + name: value for name, value in trainee.memory.items()}
                    self._save(job, trainee, self.site.unfinished(job), memory, status="unfinished")
                took = time.monotonic() - started
                due = started + max(SECONDS_BETWEEN_SAVES, took / SAVING_SHARE)

        with ExitStack() as writers:
            logs = (self.site.folder / "tensorboard" / job.name for job, _ in stack)
            new = (LiveCurves(log, steps, len(first.losses)) for log in logs)
            curves = [writers.enter_context(closing(curve)) for curve in new]
            train_stack([trainee for _, trainee in stack], pause)
        for job, trainee in stack:
            self._finish(job, trainee)

    def _trainee(self, job: Job) -> Trainee:
        run, module = job.run, self.site.modules.get(job.run.model)
        trainee = self.enrol(job, seeded_model(job.config, run.coordinates, run.seed, module))
        if (path := self.site.unfinished(job)).exists():
            _, _, weights, record = self.site.read(job, path)
            trainee.model.load_state_dict(weights)
            trainee.curves = {name: curve.numpy() for name, curve in _named(CURVE, record).items()}
            trainee.memory = _named(MEMORY, record)
        return trainee

    def _finish(self, job: Job, trainee: Trainee) -> None:
        with np.errstate(all="ignore"):  # far from what it learned, a network may overflow
            times, errors, figures, timed = self.score(job, trainee)
        columns = {"rel_mse": errors} | {TIMED + name: values for name, values in timed.items()}
        factor = np.nan if trainee.diverged else 1
        scores = {name: torch.tensor(values * factor) for name, values in columns.items()}
        scores["times"] = torch.tensor(times)
        status = "diverged" if trainee.diverged else "finished"
        self._save(job, trainee, self.site.finished(job), scores, status=status, **figures)
        self.site.unfinished(job).unlink(missing_ok=True)

    def _save(
        self, job: Job, trainee: Trainee, path: Path, record: dict[str, Any], **about: object
    ) -> None:
        run = {"settings": job.run.model_dump(), "device": self.backend.model, **about}
        curves = {CURVE + name: torch.tensor(curve) for name, curve in trainee.curves.items()}
        save_model(trainee.model, path, run, record | curves)

    def _results(self, jobs: list[Job]) -> Rows:
        unused = {key for key in MODEL_KEYS if all(getattr(job.run, key) is None for job in jobs)}
        for job in jobs:
            _, header, _, record = self.site.read(job, self.site.finished(job))
            about = {"checkpoint": checkpoint_name(job.name), **header["run"]}
            about |= job.run.model_dump(exclude=unused)
            del about["settings"]
            timed = {"t": record["times"], "rel_mse": record["rel_mse"], **_named(TIMED, record)}
            for row in zip(*(values.tolist() for values in timed.values()), strict=True):
                yield about | dict(zip(timed, row, strict=True))

    def _losses(self, jobs: list[Job]) -> Rows:
        for job in jobs:
            record = self.site.read(job, self.site.finished(job)).record
            for name, curve in _named(CURVE, record).items():
                for step, value in thinned(curve.numpy(), len(curve)):
                    yield {"run": job.name, "curve": name, "step": step, "value": f"{value:.6g}"}


def _named(prefix: str, record: dict[str, Any]) -> dict[str, Any]:
    return {n.removeprefix(prefix): value for n, value in record.items() if n.startswith(prefix)}


def train_on_worker(kind: type[Workbench], site: Site, jobs: list[Job]) -> int:
    kind(site).train(jobs)
    return len(jobs)
