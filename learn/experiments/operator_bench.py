"""Runs of operators, which learn from a residual and are scored against exact solutions."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from learn.experiments.folder import Manifest
from learn.experiments.tables import OperatorResult, write_snapshots
from learn.experiments.workbench import Job, Scores, Workbench
from learn.operators import scoring
from learn.operators.sampler import ResidualSampler
from learn.operators.scoring import Residuals, Truth, cooling_truth, heat_truth
from learn.training.trainee import Trainee

Run = Any  # an operator's

WATCHED_POINTS, JUDGED_POINTS = 1024, 2**14
SMOOTH = 0.5  # the length scale that every operator is also judged on
PICTURED, DRAWN = 2, 6  # functions


def _truth(run: Run, length_scale: float | None = None) -> Truth:
    if run.problem == "newton-cooling":
        return cooling_truth()
    if run.problem == "heat-profile":
        return heat_truth(run.length_scale, run.sensors).part(slice(run.sample, run.sample + 1))
    return heat_truth(length_scale or run.length_scale, run.sensors)


class OperatorBench(Workbench):
    table = OperatorResult

    def enrol(self, job: Job, model: Any) -> Trainee:
        run: Run = job.run
        fixed = _truth(run).profiles if run.problem == "heat-profile" else None
        if isinstance(run.functions, int):
            process = scoring.process(run.length_scale, run.functions, 1 + run.seed)
            fixed = scoring.at_sensors(process, run.sensors)
        device = torch.device(self.backend.name)
        sampler = ResidualSampler(run.length_scale, run.sensors or 1, device, fixed)
        watch = Residuals(sampler, WATCHED_POINTS, fresh=run.problem != "heat-profile")
        return Trainee(model, sampler, job.recipe, run.seed, watch)

    def score(self, job: Job, trainee: Trainee) -> Scores:
        run, model, sampler = job.run, trainee.model, trainee.sampler
        truth, smooth = _truth(run), _truth(run, SMOOTH)
        errors, rel_mse = truth.errors(truth.predicted(model))
        differs = run.problem == "heat-operator" and run.length_scale != SMOOTH
        smooth_errors = smooth.errors(smooth.predicted(model))[0] if differs else errors
        new = own = Residuals(sampler, JUDGED_POINTS, fresh=False)(model)
        if isinstance(run.functions, int):
            new = Residuals(sampler, JUDGED_POINTS, fresh=True)(model)
        figures = {
            "parameters": sum(weight.numel() for weight in model.parameters()),
            "error": float(errors.mean()),
            "worst_error": float(errors.max()),
            "smooth_error": float(smooth_errors.mean()),
            "residual": new["relative residual"],
            "residual_from_0": new["relative residual from 0"],
            "overfit": float(np.divide(new["validation loss"], own["validation loss"])),
        }
        return Scores(truth.times, rel_mse, figures)

    def collect(self, jobs: list[Job], manifest: Manifest) -> None:
        write_snapshots(self.site.folder, dict(self._snapshots(jobs)))
        super().collect(jobs, manifest)

    def _snapshots(self, jobs: list[Job]) -> Iterator[tuple[str, np.ndarray]]:
        """Of each model's first run at each length scale, and some functions of that scale."""
        for job in {(j.run.model, j.run.length_scale): j for j in reversed(jobs)}.values():
            truth = _truth(job.run)
            if job.run.problem == "heat-operator":
                yield f"functions/{job.run.length_scale}", truth.values[:DRAWN, 0]
            truth = truth.part(slice(PICTURED if job.run.sensors else DRAWN))
            yield f"{job.name}/t", truth.times
            yield f"{job.name}/truth", truth.values
            yield f"{job.name}/values", truth.predicted(self.finished_model(job))
