"""Runs that learn one trajectory on a window, and are scored past it."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np

import solvers
from learn.coordinates import PAIR
from learn.experiments.folder import Manifest
from learn.experiments.tables import Baseline, DataError, WindowResult, write_snapshots
from learn.experiments.workbench import Job, Rows, Scores, Site, Workbench
from learn.sampler import Sampler
from learn.scoring import Predictor, Scorer, window_grid
from learn.training.trainee import Trainee
from learn.window import Window, shares_held
from solvers.audit import measured_error
from solvers.data.dataset import Dataset
from solvers.errors import InputError

Run = Any  # one whose window is set

KEPT = 16  # samplers, and as many scorers
SHARE_POINTS = 400


class WindowBench(Workbench):
    table = WindowResult

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.datasets = {name: solvers.open_dataset(path) for name, path in site.datasets.items()}
        self._window = lru_cache(None)(self._new_window)
        self._sampler = lru_cache(KEPT)(self._new_sampler)
        self._scorer = lru_cache(KEPT)(self._new_scorer)

    def window(self, run: Run, reach: float | str | None) -> Window:
        return self._window(run.problem, run.sample, run.horizon, reach)

    def scorer(self, run: Run) -> Scorer:
        return self._scorer(run.problem, run.sample, self.window(run, run.score_window))

    def enrol(self, job: Job, model: Any) -> Trainee:
        run = job.run
        sampler = self._sampler(run.problem, run.sample, self.window(run, run.window))
        return Trainee(model, sampler, job.recipe, run.seed)

    def score(self, job: Job, trainee: Trainee) -> Scores:
        scorer, radius = self.scorer(job.run), trainee.sampler.window.radius
        return Scores(scorer.times, scorer.rel_mse(trainee.model.predict), {"radius": radius})

    def collect(self, jobs: list[Job], manifest: Manifest) -> None:
        folder, runs = self.site.folder, [job.run for job in jobs]
        write_snapshots(folder, dict(_snapshots(self, jobs, manifest)) | dict(_shares(self, runs)))
        DataError.write(folder, _data_errors(self, runs))
        Baseline.write(folder, _baselines(self, runs))
        super().collect(jobs, manifest)

    def _new_window(self, problem: str, sample: int, horizon: float, reach: float | str) -> Window:
        if isinstance(reach, str):
            return Window.holding(self.datasets[problem], horizon, float(reach[:-1]) / 100, sample)
        return Window(t_max=horizon, radius=reach)

    def _new_sampler(self, problem: str, sample: int, window: Window) -> Sampler:
        return Sampler(self.datasets[problem], window, sample, self.backend)

    def _new_scorer(self, problem: str, sample: int, window: Window) -> Scorer:
        return Scorer(self.datasets[problem], window, sample)


def _baselines(bench: WindowBench, runs: list[Run]) -> Rows:
    keys = {"problem", "sample", "horizon", "score_window"}
    for about, run in {tuple(run.model_dump(include=keys).items()): run for run in runs}.items():
        scorer = bench.scorer(run)
        for name, predict in scorer.baselines().items():
            for t, error in zip(scorer.times, scorer.rel_mse(predict), strict=True):
                yield dict(about, baseline=name, t=t, rel_mse=error)


def _data_errors(bench: WindowBench, runs: list[Run]) -> Rows:
    """Of the first sample that each problem uses. A repeat keeps them, since they take a solve."""
    samples, folder = {run.problem: run.sample for run in reversed(runs)}, bench.site.folder
    known = DataError.read(folder) if (folder / DataError.file).exists() else []
    for problem, dataset in bench.datasets.items():
        if rows := [row.model_dump() for row in known if row.problem == problem]:
            yield from rows
            continue
        estimated = dataset.figures(samples[problem])["error"]
        try:
            source, measured = measured_error(dataset, samples[problem], bench.backend, tighter=30)
        except InputError as error:
            source, measured = f"nothing, since {error}", estimated * np.nan
        for t, *errors in zip(dataset.times[1:], estimated[1:], measured[1:], strict=True):
            yield dict(zip(DataError.model_fields, (problem, t, *errors, source), strict=True))


def pictured(
    datasets: Mapping[str, Dataset],
    jobs: list[Job],
    manifest: Manifest,
    radius: Callable[..., float],
) -> Iterator[tuple[Job, np.ndarray, np.ndarray]]:
    """Each model's first run in either coordinates, its times, and points (dimensions, time, …)."""
    firsts: dict[tuple[str, str], Run] = {}
    for job in jobs:
        run: Run = job.run
        dataset = datasets[run.problem]
        first: Run = firsts.setdefault((run.problem, run.model), run)
        paired = first.model_copy(update={"coordinates": run.coordinates}) == run
        if run != first and not (paired and run.coordinates in PAIR):
            continue
        later = dataset.times[dataset.times > run.horizon]
        later = later[later <= max(manifest.judged_at or np.inf, later[0])]
        spaced = np.unique(later[np.linspace(0, len(later) - 1, 4)[1:].round().astype(int)])
        times, physics = manifest.problems[run.problem].pictures or spaced, dataset.spec.physics
        xi = window_grid(physics.dimensions, radius(run))
        yield job, np.array(times), np.stack([physics.similarity.x(t, *xi) for t in times], 1)


def _snapshots(
    bench: WindowBench, jobs: list[Job], manifest: Manifest
) -> Iterator[tuple[str, np.ndarray]]:
    def radius(run: Run) -> float:
        return bench.window(run, run.score_window).radius

    for job, times, x in pictured(bench.datasets, jobs, manifest, radius):
        evaluate = partial(bench.datasets[job.run.problem].evaluate, sample=job.run.sample or 0)
        yield from snapshot(job, times, x, evaluate, bench.finished_model(job).predict)


def snapshot(
    job: Job, times: np.ndarray, x: np.ndarray, truth: Predictor, model: Predictor
) -> Iterator[tuple[str, np.ndarray]]:
    yield f"{job.name}/t", times
    yield f"{job.name}/x", x.reshape(*x.shape[:3], -1)[0, ..., 0]
    for name, source in {"truth": truth, "values": model}.items():
        frames = [source(*np.broadcast_arrays(t, *x[:, at])) for at, t in enumerate(times)]
        yield f"{job.name}/{name}", np.array(frames)


def _shares(bench: WindowBench, runs: list[Run]) -> Iterator[tuple[str, np.ndarray]]:
    """For problems with a window chosen from the data, rows of t, a radius and the share within."""
    chosen = {run.problem: run for run in reversed(runs) if isinstance(run.window, str)}
    for problem, run in chosen.items():
        dataset, curves = bench.datasets[problem], []
        for t in (0.0, run.horizon, dataset.times[-1]):
            radii, held = shares_held(dataset, t, run.sample)
            shown = np.linspace(0, radii[-1], SHARE_POINTS)
            curves.append([np.full(SHARE_POINTS, t), shown, np.interp(shown, radii, held)])
        yield f"{problem}/shares", np.array(curves)
        yield f"{problem}/shares-sample", np.array(run.sample)
