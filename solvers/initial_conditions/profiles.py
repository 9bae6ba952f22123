"""Profiles, which are the initial data of a batch of samples, and the configs that draw them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BeforeValidator

from solvers.domain import Domain
from solvers.fourier import Array, FourierBackend
from solvers.initial_conditions.streams import RandomStreams
from solvers.settings import Number, Settings

MAX_PIECES = 1000
E_FOLDS = 6.2  # a Gaussian is below rounding this many widths out

Point = Annotated[
    tuple[Number, ...], BeforeValidator(lambda x: (x,) if isinstance(x, int | float) else x)
]
Bounds = tuple[np.ndarray, np.ndarray]  # the low and the high corners, each (sample, axis)


@dataclass(frozen=True, eq=False)
class Profiles(ABC):
    """Every field that is an array, or is itself profiles, has the sample as its first axis.

    A sample's values never depend on the other samples of its batch.
    """

    @abstractmethod
    def evaluate(self, xp: Any, *x: Array) -> Array:
        """Return values (sample, a, b) at points whose coordinates broadcast to that shape."""

    @property
    @abstractmethod
    def finest_width(self) -> np.ndarray:
        """Roughly that of each sample's narrowest Gaussian. It sets the first grid to try."""

    @property
    def bounds(self) -> Bounds | None:
        """Boxes outside which the samples vanish, or None if they fill their domain."""
        return None

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def take(self, indices: np.ndarray) -> Self:
        """Return the samples at `indices`."""
        changes = {}
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, Profiles):
                changes[field.name] = value.take(indices)
            elif hasattr(value, "shape"):
                changes[field.name] = value[indices]
        return replace(self, **changes)

    def to_device(self, backend: FourierBackend) -> Self:
        """Return the same, with large arrays on a device and no longer in any file."""
        return self

    def sample_grids(
        self, backend: FourierBackend, origin: np.ndarray, spacing: np.ndarray, size: int
    ) -> Array:
        """Return values (sample, size or 1, size) on grids with `origin` (sample or 1, axis)."""
        return self.evaluate(backend.xp, *list_grid_axes(backend.xp, origin, spacing, size))

    def count_stored_values(self) -> int:
        """Return about how many numbers it holds for each sample."""
        values = (getattr(self, field.name) for field in fields(self))
        counts = (
            v.count_stored_values()
            if isinstance(v, Profiles)
            else getattr(v, "nbytes", 0) // (8 * len(self))
            for v in values
        )
        return max(sum(counts), 1)

    def get_series_cutoffs(self) -> np.ndarray:
        """Return each sample's highest wavenumber if it is a Fourier series on its domain, or 0."""
        return np.zeros(len(self), int)

    def compute_series(self, backend: FourierBackend) -> Array:
        """Return the spectra (sample, size or 1, size/2 + 1) of samples that are series."""
        raise NotImplementedError

    def get_parameters(self) -> dict[str, np.ndarray]:
        """Return the numbers that define each sample, by name."""
        return {}


class InitialConditionConfig(Settings):
    """An `[initial]` table. It draws a profile for each sample."""

    domains: ClassVar[tuple[str, ...]] = ("unbounded", "periodic", "dirichlet")
    dimensions: ClassVar[tuple[int, ...]] = (1, 2)
    varies: ClassVar[bool] = True  # from sample to sample

    @abstractmethod
    def draw_profiles(self, streams: RandomStreams, domain: Domain) -> Profiles: ...

    def check(self, domain: Domain) -> None:
        """Raise a ValueError if the settings do not suit the domain."""


def list_grid_axes(xp: Any, origin: np.ndarray, spacing: np.ndarray, size: int) -> list[Array]:
    """Return the coordinates of uniform grids, which broadcast to (sample, size or 1, size)."""
    axes = xp.asarray(origin)[..., None] + xp.asarray(spacing)[:, None, None] * xp.arange(size)
    return [axes[:, 0, :, None], axes[:, 1:]] if origin.shape[1] == 2 else [axes]


def upload_columns(xp: Any, table: np.ndarray) -> Array:
    """Return `table` (sample, …) on a device, with axes (…, sample, 1, 1) to scale fields."""
    return xp.asarray(np.ascontiguousarray(np.moveaxis(table, 0, -1), float))[..., None, None]


def repeat_rows(values: Any, count: int) -> np.ndarray:
    return np.repeat(np.array(values, float)[None], count, axis=0)


def name_terms(**tables: np.ndarray) -> dict[str, np.ndarray]:
    """Return the columns of tables (sample, term[, axis]) by names like `width_0`, `center_x_2`."""
    columns = {}
    for term in range(next(iter(tables.values())).shape[1]):
        for key, table in tables.items():
            parts = table[:, term].reshape(len(table), -1).T
            for axis, part in zip(["_x", "_y"] if len(parts) > 1 else [""], parts, strict=True):
                columns[f"{key}{axis}_{term}"] = part
    return columns
