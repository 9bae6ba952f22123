"""Sums of Gaussians, given or random, and the dome, which is their compact counterpart."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from solvers.domain import Domain
from solvers.fourier import Array, list_wavenumbers
from solvers.initial_conditions.profiles import (
    E_FOLDS,
    MAX_PIECES,
    Bounds,
    InitialConditionConfig,
    Point,
    Profiles,
    name_terms,
    repeat_rows,
    upload_columns,
)
from solvers.initial_conditions.streams import RandomStreams
from solvers.settings import Count, Number, Positive, Range, Settings


@dataclass(frozen=True, eq=False)
class GaussianSums(Profiles):
    amplitude: np.ndarray  # (sample, term)
    center: np.ndarray  # (sample, term, axis)
    width: np.ndarray

    def evaluate(self, xp: Any, *x: Array) -> Array:
        total = 0.0
        tables = (upload_columns(xp, table) for table in (self.amplitude, self.center, self.width))
        for term, centers, width in zip(*tables, strict=True):
            for axis, center in zip(x, centers, strict=True):
                term = term * xp.exp(-(((axis - center) / width) ** 2))
            total = total + term
        return total

    def sum_images(self, xp: Any, period: float, *x: Array) -> Array:
        """Return their periodic sums at `x` from 0 to `period`. Each axis sums its own images."""
        image_counts = np.ceil(E_FOLDS * self.width / period)
        images = np.arange(-image_counts.max(), image_counts.max() + 1)
        # The images that only other samples need are infinitely far away.
        offsets = np.where(abs(images) <= image_counts[..., None], period * images, np.inf)
        centers = (self.center % period)[..., None] + offsets[:, :, None]
        total = 0.0
        tables = (upload_columns(xp, table) for table in (self.amplitude, centers, self.width))
        for term, axis_centers, width in zip(*tables, strict=True):
            for axis, image_centers in zip(x, axis_centers, strict=True):
                term = term * sum(xp.exp(-(((axis - at) / width) ** 2)) for at in image_centers)
            total += term
        return total

    def compute_spectra(self, xp: Any, origin: np.ndarray, length: np.ndarray, size: int) -> Array:
        """Return the spectra of their periodic sums over boxes from `origin` with `length`."""
        relative_width = self.width / length[:, None]
        means = self.amplitude * (np.sqrt(np.pi) * relative_width) ** origin.shape[1]
        turns = (self.center - origin[:, None]) / length[:, None, None] % 1
        wavenumbers = [xp.asarray(k) for k in list_wavenumbers(size, origin.shape[1])]
        total = 0.0
        tables = (upload_columns(xp, table) for table in (means, turns, relative_width))
        for term, centers, width in zip(*tables, strict=True):
            for k, center in zip(wavenumbers, centers, strict=True):
                term = term * xp.exp(-((np.pi * k * width) ** 2) - 2j * np.pi * k * center)
            total = total + term
        return total

    @property
    def finest_width(self) -> np.ndarray:
        return self.width.min(axis=1)

    @property
    def bounds(self) -> Bounds:
        radius = E_FOLDS * self.width[..., None]
        return (self.center - radius).min(axis=1), (self.center + radius).max(axis=1)

    def get_parameters(self) -> dict[str, np.ndarray]:
        return name_terms(amplitude=self.amplitude, center=self.center, width=self.width)


class Gaussian(Settings):
    """amplitude · exp(−|x − center|²/width²)"""

    amplitude: Number
    center: Point
    width: Positive


class Gaussians(InitialConditionConfig):
    varies = False

    kind: Literal["gaussians"] = "gaussians"
    terms: Annotated[tuple[Gaussian, ...], Field(min_length=1, max_length=MAX_PIECES)]

    def draw_profiles(self, streams: RandomStreams, domain: Domain) -> GaussianSums:
        columns = zip(*((t.amplitude, t.center, t.width) for t in self.terms), strict=True)
        return GaussianSums(*(repeat_rows(column, len(streams)) for column in columns))

    def check(self, domain: Domain) -> None:
        if any(len(term.center) != domain.dimensions for term in self.terms):
            raise ValueError(f"each center needs {domain.dimensions} coordinate(s)")


class RandomGaussians(InitialConditionConfig):
    """Each number is uniform on its range."""

    kind: Literal["random-gaussians"] = "random-gaussians"
    count: Annotated[Count, Field(le=MAX_PIECES)] = 3
    amplitude: Range[Number] = (-1.0, 1.0)
    center: Range[Number] = (-1.5, 1.5)
    width: Range[Positive] = (0.8, 1.4)

    def draw_profiles(self, streams: RandomStreams, domain: Domain) -> GaussianSums:
        ranges = [self.amplitude, *[self.center] * domain.dimensions, self.width]
        draws = [[streams.draw_uniform(*bounds) for bounds in ranges] for _ in range(self.count)]
        table = np.moveaxis(np.array(draws), -1, 0)
        return GaussianSums(table[..., 0], table[..., 1:-1], table[..., -1])


@dataclass(frozen=True, eq=False)
class Domes(Profiles):
    amplitude: np.ndarray  # (sample,)
    center: float
    width: float
    power: float

    def evaluate(self, xp: Any, *x: Array) -> Array:
        parabola = xp.maximum(1 - ((x[0] - self.center) / self.width) ** 2, 0)
        return upload_columns(xp, self.amplitude) * parabola**self.power

    @property
    def finest_width(self) -> np.ndarray:
        return np.full(len(self), self.width / np.sqrt(max(self.power, 1)))

    @property
    def bounds(self) -> Bounds:
        center = np.full((len(self), 1), self.center)
        return center - self.width, center + self.width


class Dome(InitialConditionConfig):
    """amplitude · (1 − (x − center)²/width²)^power, and zero outside.

    With power 1/(m − 1) it is a Barenblatt profile.
    """

    dimensions = (1,)
    domains = ("unbounded",)
    varies = False

    kind: Literal["dome"] = "dome"
    amplitude: Number = 1.0
    center: Number = 0.0
    width: Positive = 1.0
    power: Annotated[Positive, Field(le=100)] = 1.0

    def draw_profiles(self, streams: RandomStreams, domain: Domain) -> Domes:
        return Domes(repeat_rows(self.amplitude, len(streams)), self.center, self.width, self.power)
