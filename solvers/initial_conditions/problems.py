"""A batch of initial value problems: profiles on a domain, and their viscosities."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import numpy as np

from solvers.domain import Domain
from solvers.errors import InputError
from solvers.fourier import Array, FourierBackend
from solvers.initial_conditions.gaussians import GaussianSums
from solvers.initial_conditions.profiles import Profiles, list_grid_axes, upload_columns
from solvers.initial_conditions.series import FourierSeries
from solvers.initial_conditions.steps import StepFunctions

MAX_PERIODS = 64  # across which a profile may reach


@dataclass(frozen=True, eq=False)
class InitialValueProblems:
    samples: np.ndarray  # their numbers in the dataset
    profiles: Profiles
    viscosity: np.ndarray
    domain: Domain

    def __len__(self) -> int:
        return len(self.samples)

    def take(self, indices: np.ndarray) -> Self:
        if len(indices) == len(self) and (indices == np.arange(len(self))).all():
            return self
        profiles = self.profiles.take(indices)
        return type(self)(self.samples[indices], profiles, self.viscosity[indices], self.domain)

    def to_device(self, backend: FourierBackend) -> Self:
        return replace(self, profiles=self.profiles.to_device(backend))

    @property
    def ages(self) -> np.ndarray:
        """The diffusion time of each sample's finest feature, as a heat kernel."""
        return self.profiles.finest_width**2 / (4 * self.viscosity)

    def get_parameters(self) -> dict[str, np.ndarray]:
        return {"viscosity": self.viscosity, **self.profiles.get_parameters()}

    def evaluate(self, *x: np.ndarray) -> np.ndarray:
        """Return the initial data (sample, …) on the host. The coordinates broadcast."""
        points = np.broadcast_arrays(*x)
        values = self._evaluate(np, self.profiles, *(axis.reshape(1, 1, -1) for axis in points))
        return values.reshape(len(self), *points[0].shape)

    def _evaluate(self, xp: Any, profiles: Profiles, *x: Array) -> Array:
        """On a periodic domain, what reaches past one end enters at the other."""
        period = self.domain.period
        if not period:
            return profiles.evaluate(xp, *x)
        x = tuple(axis % period for axis in x)
        if self.domain.kind == "dirichlet":
            sign = xp.sign(self.domain.length - x[0]) * (x[0] > 0)
            return sign * profiles.evaluate(xp, xp.minimum(x[0], period - x[0]))
        if profiles.bounds is None:
            return profiles.evaluate(xp, *x)
        first, last = np.floor(np.divide(profiles.bounds, period))
        image_counts = (last - first).max(axis=0) + 1
        if image_counts.max() > MAX_PERIODS + 1:
            raise InputError(f"the initial data reach across more than {MAX_PERIODS} periods")
        if isinstance(profiles, GaussianSums):
            return profiles.sum_images(xp, period, *x)
        total = 0.0
        for image in product(*map(range, image_counts.astype(int))):
            offsets = upload_columns(xp, (first + image) * period)
            points = [axis + offset for axis, offset in zip(x, offsets, strict=True)]
            is_own_image = upload_columns(xp, (first + image <= last).all(axis=1))
            total = total + is_own_image * profiles.evaluate(xp, *points)
        return total

    def sample_grids(
        self, backend: FourierBackend, origin: np.ndarray, spacing: np.ndarray, size: int
    ) -> Array:
        """Return point values (sample, size or 1, size), or for steps their cell averages.

        `origin` is (sample or 1, axis) and `spacing` (sample or 1,). On a bounded domain the grid
        spans one period from 0.
        """
        xp, profiles = backend.xp, self.profiles
        if isinstance(profiles, StepFunctions):
            profiles = replace(profiles, cell_width=np.broadcast_to(spacing, len(self)))
        if self.domain.kind == "dirichlet" and not isinstance(profiles, FourierSeries):
            inner = profiles.sample_grids(
                backend, origin + spacing[:, None], spacing, size // 2 - 1
            )
            wall = xp.zeros((len(self), 1, 1))
            return xp.concatenate([wall, inner, wall, -inner[..., ::-1]], axis=2)
        if self.domain.kind == "periodic" and profiles.bounds is not None:
            return self._evaluate(xp, profiles, *list_grid_axes(xp, origin, spacing, size))
        return profiles.sample_grids(backend, origin, spacing, size)

    def list_jumps(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For step functions, return each jump's position and the levels on its left and right.

        Each is (sample, jump), in order along the line or along one period.
        """
        profiles, period = self.profiles, self.domain.period
        assert isinstance(profiles, StepFunctions)
        edges = profiles.edges
        if not period:
            levels = np.pad(profiles.heights, ((0, 0), (1, 1)))
            return edges, levels[:, :-1], levels[:, 1:]
        if self.domain.kind == "dirichlet":
            edges = np.hstack([edges, -edges, np.tile([0, self.domain.length], (len(self), 1))])
        edges = period * np.sort(np.round(edges / period % 1, 14) % 1)
        ends = np.hstack([edges[:, 1:], edges[:, :1] + period])
        right = self._evaluate(np, profiles, ((edges + ends) / 2)[:, None])[:, 0]
        # Edges that meet make one jump: an empty interval takes the level of the next.
        indices = np.where(ends > edges, np.arange(edges.shape[1]), edges.shape[1] - 1)
        right = np.take_along_axis(right, np.minimum.accumulate(indices[:, ::-1], 1)[:, ::-1], 1)
        return edges, np.roll(right, 1, axis=1), right
