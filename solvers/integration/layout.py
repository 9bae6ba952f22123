"""The one grid on which all frames are stored.

It is uniform in self-similar variables, or in physical ones on a bounded domain.
"""

from dataclasses import dataclass, replace

import numpy as np

from solvers.backends import Array, Backend
from solvers.domain import Domain
from solvers.fourier import TINY, resample
from solvers.initial_conditions.problems import InitialValueProblems
from solvers.integration.grid_sizes import round_up_stored_size
from solvers.similarity import Similarity
from solvers.spec import Spec

PAPER_PREFERENCE = 1.25  # keep the paper's variables unless they cost more points than this
POINTS_ACROSS_JUMPS = 256
# On a bounded domain a solution can decay without limit, and its errors need not decay with it.
# The error of a frame below this fraction of the initial norm is relative to that fraction.
DECAY_NORM_FLOOR = 1e-3


def get_norm_floor(spec: Spec) -> float:
    return max(DECAY_NORM_FLOOR, 1e-14 / spec.tolerance) if spec.space.period else 0.0


@dataclass(frozen=True)
class FieldBatch:
    """Fields as normalised spectra of their values on uniform grids of one size."""

    backend: Backend
    spectrum: Array  # (batch, size or 1, size/2 + 1)
    origin: np.ndarray  # (batch, axis): the first grid point
    spacing: np.ndarray
    is_periodic: bool  # or else they are zero outside their boxes

    @property
    def size(self) -> int:
        return 2 * (self.spectrum.shape[-1] - 1)

    def resample(self, origin: np.ndarray, spacing: np.ndarray, size: int, part: slice) -> Array:
        """Return the values (batch, size or 1, size) of a `part` of the fields on other grids."""
        start = (origin - self.origin[part]) / self.spacing[part, None]
        stride = spacing / self.spacing[part]
        return resample(self.backend.xp, self.spectrum[part], start, stride, size, self.is_periodic)


@dataclass(frozen=True)
class Layout:
    similarity: Similarity
    origin: tuple[float, ...]  # the first grid point, in ξ
    spacing: float
    size: int
    domain: Domain

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,) * self.domain.dimensions

    @property
    def axes(self) -> list[np.ndarray]:
        return [first + self.spacing * np.arange(self.size) for first in self.origin]

    def physical_grid(self, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first point (time, dimensions) and the spacing (time,) in x."""
        origin = np.stack(self.similarity.x(t, *self.origin), axis=-1)
        return origin, self.spacing * self.similarity.length_scale(t)

    def sample_initial_data(self, backend: Backend, problems: InitialValueProblems) -> Array:
        """Return initial data as stored values (sample, size or 1, size), from their definition."""
        grid = self.physical_grid(np.zeros(1))
        return problems.sample_grids(backend, *grid, self.domain.cells(self.size))[..., : self.size]

    def compute_relative_norms(
        self, backend: Backend, stored: Array, t: np.ndarray, reference_norm: np.ndarray
    ) -> np.ndarray:
        """Return the physical L² norms of stored frames (batch, space…) over `reference_norm`."""
        cell = self.physical_grid(t)[1] ** len(self.shape)
        unit = reference_norm / self.similarity.amplitude_scale(t) / np.sqrt(cell) + TINY
        scaled = stored.reshape(len(stored), -1) / backend.xp.asarray(unit)[:, None]
        return np.sqrt(backend.to_host((scaled**2).sum(axis=1)))

    def to_field_batch(self, backend: Backend, stored: Array, t: np.ndarray) -> FieldBatch:
        """Return stored frames (batch, space…) at times t as physical fields."""
        xp = backend.xp
        values = xp.asarray(stored, float).reshape(len(stored), -1, self.size)
        if self.domain.kind == "dirichlet":
            values = xp.concatenate([values, -values[..., -2:0:-1]], axis=2)
        spectrum = backend.compute_spectrum(values)
        spectrum *= xp.asarray(self.similarity.amplitude_scale(t))[:, None, None]
        return FieldBatch(backend, spectrum, *self.physical_grid(t), self.domain.period > 0)


def create_periodic_layout(domain: Domain, size: int) -> Layout:
    origin = (0.0,) * domain.dimensions
    physical = Similarity(alpha=0.0, beta=0.0, center=origin)
    return Layout(physical, origin, domain.period / domain.cells(size), size, domain)


def choose_layout(spec: Spec, records: np.ndarray, headroom: float) -> Layout:
    """Return the grid that holds the frames with these `FRAME` records, on the fewest points."""
    if not spec.space.period:
        return _choose_similarity_layout(spec, records, headroom)
    # Solutions are smooth, but initial data need not be, and decayed ones are mostly rounding.
    is_solved = (records["frame"] > 0) | (not spec.stores_initial_data)
    is_relevant = is_solved & (
        records["norm"] >= spec.tolerance * DECAY_NORM_FLOOR * records["first_norm"]
    )
    if not (is_relevant.any() and spec.starts_with_jumps):
        is_relevant |= ~is_solved
    cells = spec.space.period / records["spacing"][is_relevant].min(initial=np.inf)
    if spec.starts_with_jumps and spec.stores_initial_data:
        cells = max(cells, POINTS_ACROSS_JUMPS)
    size = int(round_up_stored_size(headroom * cells * (1 - 1e-9), spec.physics.dimensions))
    return create_periodic_layout(spec.space, size // 2 + 1 if spec.domain == "dirichlet" else size)


def _choose_similarity_layout(spec: Spec, records: np.ndarray, headroom: float) -> Layout:
    frames, frame = np.unique(records["frame"], return_inverse=True)
    times, fixed_size = np.array(spec.times)[frames], spec.store_resolution or spec.resolution
    dimensions, paper = spec.physics.dimensions, spec.physics.similarity
    low, high = np.full((2, len(times), dimensions), [[[np.inf]], [[-np.inf]]])
    widest = np.full(len(times), np.inf)
    np.minimum.at(low, frame, records["low"][:, :dimensions])
    np.maximum.at(high, frame, records["high"][:, :dimensions])
    np.minimum.at(widest, frame, records["spacing"])
    if spec.starts_with_jumps and times[0] == 0:  # no grid resolves them
        widest[0] = (high - low)[0, 0] / POINTS_ACROSS_JUMPS

    def fit(similarity: Similarity) -> tuple[float, np.ndarray, np.ndarray]:
        first = np.min(similarity.xi(times, *low.T), axis=1)
        last = np.max(similarity.xi(times, *high.T), axis=1)
        return (last - first).max() / (widest / similarity.length_scale(times)).min(), first, last

    # A time origin near the age of the data makes them steady in ξ.
    ages = np.log2([records["age"].min(), records["age"].max()])
    candidates = [
        replace(paper, time_origin=2.0**power, center=tuple(((low + high)[end] / 2).tolist()))
        for power in range(int(ages[0]) - 2, int(ages[1]) + 12)
        for end in (0, -1)
    ]
    best = min(candidates, key=lambda similarity: fit(similarity)[0])
    if fit(paper)[0] <= PAPER_PREFERENCE * fit(best)[0] and not fixed_size:
        best = replace(paper, center=paper.center[:dimensions])

    needed, first, last = fit(best)
    size = fixed_size or int(round_up_stored_size(headroom**2 * needed + 2, dimensions))
    spacing = headroom * (last - first).max() / (size - 2)
    origin = (first + last - spacing * (size - 1)) / 2
    return Layout(best, tuple(origin.tolist()), float(spacing), size, spec.space)
