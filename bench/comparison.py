"""One benchmark case on one device: the reference solution, both solvers, and their errors."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

import solvers
from bench.baselines import muscl, spectral
from bench.baselines.base import BaselineRun, BaselineSettings
from bench.cases import BenchmarkCase
from solvers import Dataset
from solvers.backends import Backend, select_backend
from solvers.fourier import sample_period
from solvers.integration.layout import DECAY_NORM_FLOOR

BASELINES = {"exponax": spectral, "MUSCL": muscl}
REFERENCE_TIGHTENING = 30


class SolverComparison:
    def __init__(
        self, case: BenchmarkCase, backend: Backend, sample_count: int | None = None
    ) -> None:
        self.case = case
        self.backend = backend
        self.spec = case.create_spec(sample_count or case.sample_counts[backend.name])
        self.checked_count = min(case.checked_count, self.spec.samples)
        limit = case.baseline_count if backend.name == "cpu" else None
        self.baseline_count = min(limit or self.spec.samples, self.spec.samples)

    @cached_property
    def reference(self) -> Dataset:
        """A far tighter solve. The baseline shares no code with it, and has to agree with it."""
        tolerance = self.case.target_error / REFERENCE_TIGHTENING
        spec = self.spec.replace(samples=self.checked_count, dtype="float64", tolerance=tolerance)
        return solvers.solve(spec, self.backend)

    def prepare_selfsim(self, tolerance: float) -> Callable[[], Dataset]:
        spec = self.spec.replace(tolerance=tolerance)

        def run_selfsim() -> Dataset:
            data = solvers.solve(spec, self.backend)
            data.host_frames(0, slice(1))  # which waits for a GPU
            return data

        return run_selfsim

    def measure_selfsim_error(self, data: Dataset) -> float:
        """It is measured on the reference's grid, so what the stored grid cannot hold counts."""
        frames = np.stack([data.host_frames(n) for n in range(self.checked_count)])
        layout = self.reference.layout
        if data.layout != layout:
            t = np.tile(data.times, self.checked_count)
            fields = data.layout.to_field_batch(select_backend("cpu"), np.concatenate(frames), t)
            values = fields.resample(*layout.physical_grid(t), layout.size, slice(None))
            values /= layout.similarity.amplitude_scale(t)[:, None, None]
            frames = values.reshape(*frames.shape[:2], *layout.shape)
        return self._measure_error(frames)

    def prepare_baseline(
        self, settings: BaselineSettings,
        sample_count: int | None = None, frame_count: int | None = None,
    ) -> BaselineRun:  # fmt: skip
        spec = self.spec.replace(
            samples=sample_count or self.baseline_count, times=self.spec.times[:frame_count]
        )
        return BASELINES[self.case.baseline].prepare_run(spec, settings, self.backend.name)

    def compile_baseline(self, settings: BaselineSettings) -> BaselineRun:
        """Return it after a run that compiles it: of no steps, unless their count is compiled."""
        run = self.prepare_baseline(settings)
        has_fixed_steps = (self.case.baseline, self.backend.name) == ("exponax", "cuda")
        (run if has_fixed_steps else self.prepare_baseline(settings._replace(steps=0)))()
        return run

    def measure_baseline_error(self, chunks: list[Any], settings: BaselineSettings) -> float:
        count = self.checked_count
        frames = np.concatenate([chunk[:count] for chunk in chunks[:count]])[:count]
        size = self.reference.layout.size
        if settings.box:
            frames = spectral.convert_to_layout(frames, settings, self.reference)
        elif frames.shape[-1] != size:  # finite volumes, whose resampling is not timed
            spectra = np.fft.rfft(np.concatenate(frames)[:, None].astype(float), norm="forward")
            values = sample_period(select_backend("cpu"), spectra, size)
            frames = values.reshape(count, -1, size)
        return self._measure_error(frames)

    def _measure_error(self, frames: np.ndarray) -> float:
        """Return the worst of all frames after t = 0, in the measure that a tolerance has."""
        expected = np.stack([self.reference.host_frames(n) for n in range(self.checked_count)])
        later = slice(-int((self.reference.times > 0).sum()), None)

        def compute_norms(values: np.ndarray) -> np.ndarray:
            return np.linalg.norm(values.reshape(*values.shape[:2], -1), axis=2)

        floor = DECAY_NORM_FLOOR * compute_norms(expected[:, :1])
        scale = np.maximum(compute_norms(expected[:, later]), floor)
        with np.errstate(all="ignore"):
            errors = compute_norms(frames[:, later] - expected[:, later]) / scale
        return float(np.nan_to_num(errors, nan=np.inf).max())
