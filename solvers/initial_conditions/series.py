"""Profiles that are Fourier series, given by their modes or by their values on a grid."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from solvers.fourier import (
    Array,
    FourierBackend,
    evaluate_series,
    resample,
    sample_period,
    split_nyquist_modes,
)
from solvers.initial_conditions.profiles import Bounds, Profiles, list_grid_axes, upload_columns


@dataclass(frozen=True, eq=False)
class FourierSeries(Profiles):
    """`data` holds spectra (sample, size or 1, size/2 + 1) with no Nyquist modes.

    Each axis has this `period`, from `origin` on. If `fills_domain`, that is the domain's own.
    """

    data: Array
    origin: tuple[float, ...]
    period: float
    fills_domain: bool

    @property
    def size(self) -> int:
        return 2 * (self.data.shape[2] - 1)

    @property
    def finest_width(self) -> np.ndarray:
        return np.full(len(self), 2 * self.period / self.size)

    def to_device(self, backend: FourierBackend) -> Self:
        return replace(self, data=backend.xp.asarray(self.data))

    def get_series_cutoffs(self) -> np.ndarray:
        return np.full(len(self), self.fills_domain * (self.size // 2 - 1))

    def compute_series(self, backend: FourierBackend) -> Array:
        return backend.xp.asarray(self.data)

    def evaluate(self, xp: Any, *x: Array) -> Array:
        """On the host, and at points that all samples share."""
        points = np.broadcast_arrays(*x)
        turns = [(p.ravel() - at) / self.period for p, at in zip(points, self.origin, strict=True)]
        values = evaluate_series(self._compute_host_series(), *turns)
        return values.reshape(len(self), *points[0].shape[1:])

    def _compute_host_series(self) -> np.ndarray:
        return self.data

    def sample_grids(
        self, backend: FourierBackend, origin: np.ndarray, spacing: np.ndarray, size: int
    ) -> Array:
        spectra = self.compute_series(backend)
        if self.fills_domain:  # where every grid spans one period from 0
            return sample_period(backend, spectra, size)
        cell = self.period / self.size
        return resample(
            backend.xp, spectra, (origin - self.origin) / cell, spacing / cell, size, True
        )


@dataclass(frozen=True, eq=False)
class GridValues(FourierSeries):
    """The series through one period of values: `data` is (sample, n or 1, n), for any n."""

    @property
    def size(self) -> int:
        return self.data.shape[2] // 2 * 2 + 2

    def to_device(self, backend: FourierBackend) -> Self:
        dtype = np.float32 if self.data.dtype == np.float32 else float
        return replace(self, data=backend.xp.array(np.ascontiguousarray(self.data, dtype)))

    def compute_series(self, backend: FourierBackend) -> Array:
        known = backend.compute_spectrum(backend.xp.asarray(self.data, float))
        return split_nyquist_modes(backend.xp, known, self.data.shape[2])

    def _compute_host_series(self) -> np.ndarray:
        known = np.fft.rfft2(np.asarray(self.data, float), norm="forward")
        return split_nyquist_modes(np, known, self.data.shape[2])

    def sample_grids(
        self, backend: FourierBackend, origin: np.ndarray, spacing: np.ndarray, size: int
    ) -> Array:
        if self.fills_domain and size == self.data.shape[2]:
            return backend.xp.asarray(self.data)
        return super().sample_grids(backend, origin, spacing, size)


@dataclass(frozen=True, eq=False)
class Modulated(Profiles):
    """Profiles changed point by point: `modulate(xp, values, coefficients, *x)`.

    `coefficients` (sample, count) reach it as (count, sample, 1, 1). All samples vanish outside
    `box`, the low and the high corner, if there is one.
    """

    source: Profiles
    modulate: Callable[..., Array]
    coefficients: np.ndarray
    box: tuple[tuple[float, ...], tuple[float, ...]] | None = None

    def evaluate(self, xp: Any, *x: Array) -> Array:
        values = self.source.evaluate(xp, *x)
        return self.modulate(xp, values, upload_columns(xp, self.coefficients), *x)

    def sample_grids(
        self, backend: FourierBackend, origin: np.ndarray, spacing: np.ndarray, size: int
    ) -> Array:
        xp = backend.xp
        values = self.source.sample_grids(backend, origin, spacing, size)
        x = list_grid_axes(xp, origin, spacing, size)
        return self.modulate(xp, values, upload_columns(xp, self.coefficients), *x)

    def to_device(self, backend: FourierBackend) -> Self:
        return replace(self, source=self.source.to_device(backend))

    @property
    def finest_width(self) -> np.ndarray:
        return self.source.finest_width

    @property
    def bounds(self) -> Bounds | None:
        if self.box is None:
            return self.source.bounds
        return np.tile(self.box[0], (len(self), 1)), np.tile(self.box[1], (len(self), 1))


def crop_series(series: FourierSeries, low: np.ndarray, high: np.ndarray) -> Modulated:
    """Return `series` within the corners `low` and `high`, and zero outside."""
    slack = series.period / series.size * 2e-9  # so that the corners themselves count as inside

    def crop(xp: Any, values: Array, coefficients: Array, *x: Array) -> Array:
        for axis, first, last in zip(
            x, (low - slack).tolist(), (high + slack).tolist(), strict=True
        ):
            values = values * ((axis >= first) & (axis <= last))
        return values

    return Modulated(series, crop, np.zeros((len(series), 0)), (tuple(low), tuple(high)))
