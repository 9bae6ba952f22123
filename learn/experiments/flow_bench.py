"""Runs of flow maps, which learn many trajectories on a window and are scored on others."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np

import solvers
from learn.experiments.folder import Manifest
from learn.experiments.tables import FlowBaseline, FlowResult, Speed, write_snapshots
from learn.experiments.window_bench import pictured, snapshot
from learn.experiments.workbench import Job, Rows, Scores, Site, Workbench
from learn.flows.sampler import Frames, TrajectorySampler
from learn.flows.scoring import Truth, median_and_worst_tenth
from learn.sampler import batches_per_draw
from learn.tensors import as_tensor
from learn.training.trainee import Trainee
from learn.window import Window
from solvers.data.dataset import Solution
from solvers.errors import InputError, SourceUnavailableError
from solvers.integration.solver import Solver

Run = Any  # a flow map's

MOST_BEYOND = 0.01
TIMED = 64  # functions
TOLERANCES = 0.3, 0.1, 0.03, 0.01, 1e-3  # of the solver, when it races the models


class FlowBench(Workbench):
    """A dataset's first samples are held out, so that they stay the same when it grows."""

    table = FlowResult

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.datasets = {name: solvers.open_dataset(path) for name, path in site.datasets.items()}
        self._held_out = lru_cache(4)(self._new_truth)

    def held_out(self, run: Run, most: int | None = None) -> Truth:
        return self._held_out(run.problem, min(run.held_out, most or np.inf), run.score_window)

    def enrol(self, job: Job, model: Any) -> Trainee:
        run: Run = job.run
        config = job.config
        self.held_out(run)  # what cannot be scored is refused before it trains
        starts = Frames.read(self.datasets[run.problem], range(run.held_out), 1)
        if (share := starts.share_beyond(config.box)) > MOST_BEYOND:
            raise InputError(
                f"problem {run.problem}: up to {share:.0%} of the initial data lie beyond the "
                f"sensors, which reach to twice the window, ±{config.box:g}: raise window"
            )
        own = None if run.functions == "fresh" else range(run.held_out, run.samples_needed)
        window, dataset = Window(t_max=run.horizon, radius=run.window), self.datasets[run.problem]
        sampler = TrajectorySampler(dataset, own, window, config.sensors, config.box, self.backend)
        return Trainee(model, sampler, job.recipe, run.seed)

    def score(self, job: Job, trainee: Trainee) -> Scores:
        """Its own functions are the last that it trained on."""
        run: Run = job.run
        model, truth = trainee.model, self.held_out(job.run)
        last = (job.recipe.steps - 1) // batches_per_draw(run.batch_size)
        own = Truth(trainee.sampler.trajectories(run.batch_size, run.seed, last), run.score_window)
        errors = truth.rel_mse(truth.predicted(model))
        figures = {
            "parameters": sum(weight.numel() for weight in model.parameters()),
            "train_rel_mse": float(np.median(own.rel_mse(own.predicted(model)).mean(axis=0))),
            "test_rel_mse": float(np.median(errors[: len(own.times)].mean(axis=0))),
        }
        median, worst = median_and_worst_tenth(errors)
        return Scores(truth.times, median, figures, {"worst_tenth": worst})

    def collect(self, jobs: list[Job], manifest: Manifest) -> None:
        folder, runs = self.site.folder, {job.run.problem: job.run for job in jobs}.values()
        write_snapshots(folder, dict(self._snapshots(jobs, manifest)))
        FlowBaseline.write(folder, (row for run in runs for row in self._baselines(run)))
        Speed.write(folder, (r for run in runs for r in self._race(run, jobs, manifest.judged_at)))
        super().collect(jobs, manifest)

    def _new_truth(self, problem: str, count: int, radius: float) -> Truth:
        dataset = self.datasets[problem]
        for sample in (s for s in range(count) if dataset.spare_tolerance(s)[1:].min() < 0):
            raise InputError(
                f"problem {problem}: the stored grid is too coarse to interpolate sample {sample}: "
                "raise or remove store_resolution"
            )
        if (truth := Truth(Frames.read(dataset, range(count)), radius)).blank.all():
            raise InputError(f"problem {problem}: the held-out solutions are zero on the window")
        return truth

    def _baselines(self, run: Run) -> Rows:
        truth = self.held_out(run)
        for name, values in truth.baselines().items():
            for row in zip(
                truth.times, *median_and_worst_tenth(truth.rel_mse(values)), strict=True
            ):
                yield dict(zip(FlowBaseline.model_fields, (run.problem, name, *row), strict=True))

    def _race(self, run: Run, jobs: list[Job], judged_at: float | None) -> Rows:
        """Each model and the solver, from some held-out initial data to the judged time."""
        truth, dataset = self.held_out(run, TIMED), self.datasets[run.problem]
        frame = int(np.flatnonzero(truth.times <= (judged_at or np.inf))[-1])
        t, count = float(truth.times[frame]), truth.values.shape[1]

        def row(subject: str, work: Callable[[], np.ndarray]) -> dict[str, Any]:
            seconds = []
            for _ in range(2):  # the first may compile
                started, found = time.perf_counter(), work()
                seconds.append(time.perf_counter() - started)
            error = np.median(truth.rel_mse(found, slice(frame, frame + 1)))
            about = {"problem": run.problem, "subject": subject, "t": t, "rel_mse": error}
            return about | {"seconds": min(seconds) / count, "device": self.backend.model}

        def solve(tolerance: float) -> np.ndarray:
            spec = dataset.spec.without_fixed_discretization(
                times=(t,), samples=count, tolerance=tolerance
            )
            field = Solution(Solver(spec, self.backend, dataset.layout)).field
            return truth.values_of(
                Frames(spec, dataset.layout, as_tensor(field).float().cpu()), [0]
            )

        for job in (job for job in jobs if job.run.problem == run.problem):
            model = self.finished_model(job).to(self.backend.name)
            with np.errstate(all="ignore"):
                yield row(job.name, partial(truth.predicted, model, [t]))
        for tolerance in (each for each in TOLERANCES if each > dataset.spec.tolerance):
            with suppress(SourceUnavailableError):  # the file or function behind the data
                yield row(f"solver at tolerance {tolerance:g}", partial(solve, tolerance))

    def _snapshots(self, jobs: list[Job], manifest: Manifest) -> Iterator[tuple[str, np.ndarray]]:
        """Of the first function that is held out."""
        for job, times, x in pictured(self.datasets, jobs, manifest, lambda run: run.score_window):
            dataset, model = self.datasets[job.run.problem], self.finished_model(job)
            profile = Frames.read(dataset, [0], 1).at_sensors(job.config.sensors, job.config.box)
            yield from snapshot(job, times, x, dataset.evaluate, partial(model.solution, profile))
