"""Initial data that the user supplies: an array in a file, or a Python function."""

import hashlib
import inspect
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from solvers.domain import Domain
from solvers.errors import InputError, SourceUnavailableError
from solvers.fourier import Array, FourierBackend
from solvers.initial_conditions.profiles import (
    Bounds,
    InitialConditionConfig,
    Profiles,
    list_grid_axes,
)
from solvers.initial_conditions.series import GridValues, crop_series
from solvers.initial_conditions.streams import RandomStreams
from solvers.points import real_array
from solvers.settings import LARGEST, Number, Range, relative_to

EDGE_LIMIT = 1e-4  # relative to the peak, at an edge where the data must vanish
FEATURES_ACROSS = {1: 256, 2: 32}  # a function is first searched for features this fine
PROBES, PROBE_POINTS = 16, 1024


class External(InitialConditionConfig):
    extent: Range[Number] | None = None  # of each axis, on an unbounded domain

    def check(self, domain: Domain) -> None:
        if (self.extent is None) == (domain.kind == "unbounded"):
            raise ValueError("initial.extent is given if, and only if, the domain is unbounded")
        if self.extent and self.extent[0] == self.extent[1]:
            raise ValueError("initial.extent is empty")

    def box(self, domain: Domain) -> tuple[np.ndarray, np.ndarray]:
        low, high = self.extent or (0.0, domain.length)
        return np.full(domain.dimensions, low), np.full(domain.dimensions, high)


class File(External):
    """A .npy array with axes (sample, x[, y])."""

    kind: Literal["file"] = "file"
    path: Path
    sha256: str | None = None  # filled in, so that a dataset is tied to the file's contents

    def resolved(self) -> Self:
        """With an absolute path and its checksum."""
        file = self.model_copy(update={"path": relative_to(Path(), self.path).resolve()})
        return file.model_copy(update={"sha256": file._open()[1]})

    def array(self) -> np.ndarray:
        return self._open()[0]

    def _open(self) -> tuple[np.ndarray, str, np.ndarray]:
        try:
            status = self.path.stat()
            array, digest, sound = _map_file(self.path, status.st_mtime_ns, status.st_size)
        except OSError as error:
            raise SourceUnavailableError(f"cannot read {self.path}: {error.strerror}") from None
        except ValueError:
            raise SourceUnavailableError(f"{self.path} is not a .npy array of numbers") from None
        if self.sha256 not in (None, digest):
            raise SourceUnavailableError(f"{self.path} has changed: it does not match sha256")
        return array, digest, sound

    def draw_profiles(self, streams: RandomStreams, domain: Domain) -> Profiles:
        """Consecutive samples stay in the file until their batch is sent to a device."""
        array, _, is_valid = self._open()
        samples = streams.samples
        axes = ("sample", "x", "y")[: domain.dimensions + 1]
        if array.ndim != len(axes) or len(set(array.shape[1:])) > 1 or array.shape[1] < 4:
            raise InputError(
                f"{self.path} has shape {array.shape}, and needs axes ({', '.join(axes)}) "
                "with 4 or more points, equally many along each"
            )
        if samples.max() >= len(array):
            raise InputError(
                f"there is no sample {samples.max()} of {self.path}: it holds {len(array)}"
            )
        for sample in samples[~is_valid[samples]][:1]:
            _real_numbers(array[sample], f"sample {sample} of {self.path}")
        is_consecutive = (np.diff(samples) == 1).all()
        values = array[samples[0] : samples[-1] + 1] if is_consecutive else array[samples]
        if domain.kind != "periodic":
            values = np.array(values, float)
            space = tuple(range(1, values.ndim))
            edge = np.max([abs(values.take([0, -1], axis)).max(space) for axis in space], axis=0)
            for index in np.flatnonzero(edge > EDGE_LIMIT * abs(values).max(space))[:1]:
                raise InputError(
                    f"sample {samples[index]} of {self.path} must vanish at its ends, "
                    f"but is {edge[index]:.2g} there"
                )
        return interpolate_grids(values, domain, *self.box(domain))


def interpolate_grids(
    values: np.ndarray, domain: Domain, low: np.ndarray, high: np.ndarray
) -> Profiles:
    """Return the profiles through `values` (sample, x[, y]).

    Their grid has both corners, `low` and `high`, unless the domain is periodic.
    """
    size = values.shape[1]
    values = values if domain.dimensions == 2 else values[:, None]
    if domain.kind == "dirichlet":
        wall = np.zeros((len(values), 1, 1))
        values = np.concatenate([wall, values[..., 1:-1], wall, -values[..., -2:0:-1]], axis=2)
    if domain.period:
        return GridValues(values, tuple(low), domain.period, fills_domain=True)
    period = float(high[0] - low[0]) * size / (size - 1)
    return crop_series(GridValues(values, tuple(low), period, fills_domain=False), low, high)


@lru_cache(maxsize=4)
def _map_file(path: Path, *version: int) -> tuple[np.ndarray, str, np.ndarray]:
    """With its checksum, and for each sample whether `_real_numbers` would let it pass."""
    array = np.asarray(np.lib.format.open_memmap(path, mode="r"))  # which never unpickles
    sound, space = np.zeros(array.shape[:1], bool), tuple(range(1, array.ndim))
    if array.dtype.kind in "biuf" and array.size:
        low, high = array.min(space).astype(float), array.max(space).astype(float)
        sound = (low >= -LARGEST) & (high <= LARGEST)
    with path.open("rb") as file:
        return array, hashlib.file_digest(file, "sha256").hexdigest(), sound


def _real_numbers(values: Any, where: str) -> np.ndarray:
    values = np.array(real_array(values, where))  # a copy, which is free of any file
    if not (abs(values) <= LARGEST).all():
        raise InputError(f"{where} holds a number above {LARGEST:g}")
    return values


class Function(External):
    """`function(x[, y])`. One that takes `rng` or `sample` is given the sample's own."""

    kind: Literal["function"] = "function"
    # A dataset records a function's name and sums of its values, and never any code.
    function: Annotated[Callable[..., Any] | None, Field(exclude=True)] = None
    name: str = ""
    probes: tuple[float, ...] = ()

    @property
    def varies(self) -> bool:  # type: ignore[override]
        return self.takes("rng") or self.takes("sample")

    def takes(self, keyword: str) -> bool:
        try:
            return self.function is None or keyword in inspect.signature(self.function).parameters
        except ValueError:  # as for NumPy's own functions
            return False

    def resolved(self, domain: Domain) -> Self:
        if self.function is None:
            return self
        low, high = self.box(domain)
        rng, values = np.random.default_rng(0), []
        for seed in range(PROBES):  # weighted sums of one sign, so that nothing cancels
            points = rng.uniform(low, high, (PROBE_POINTS, domain.dimensions)).T
            keywords = self._select_keywords(np.random.default_rng(seed), 0)
            drawn = self._bind([keywords], domain).evaluate(np, *points[:, None, None])[0, 0]
            values.append(rng.random(PROBE_POINTS) @ np.maximum(drawn * (-1) ** seed, 0))
        name = getattr(self.function, "__name__", type(self.function).__name__)
        probes = tuple(float(f"{value:.10g}") for value in values)
        return self.model_copy(update={"name": name, "probes": probes})

    def draw_profiles(self, streams: RandomStreams, domain: Domain) -> Profiles:
        if self.function is None:
            raise SourceUnavailableError(
                f"the initial data need the Python function {self.name!r}, which no file holds: "
                "pass it as `initial`"
            )
        keywords = [
            self._select_keywords(streams.create_generator(index), sample)
            for index, sample in enumerate(streams.samples.tolist())
        ]
        return self._bind(keywords, domain)

    def _select_keywords(self, rng: np.random.Generator, sample: int) -> dict[str, Any]:
        offered = {"rng": rng, "sample": sample}
        return {key: value for key, value in offered.items() if self.takes(key)}

    def _bind(self, keywords: list[dict[str, Any]], domain: Domain) -> "FunctionCalls":
        assert self.function
        return FunctionCalls(np.array(keywords), self.function, self.box(domain), domain)


@dataclass(frozen=True, eq=False)
class FunctionCalls(Profiles):
    keywords: np.ndarray  # a dict for each sample
    function: Callable[..., Any]
    box: tuple[np.ndarray, np.ndarray]
    domain: Domain

    def evaluate(self, xp: Any, *x: Array) -> Array:
        """On the host."""
        shape = np.broadcast_shapes((len(self), 1, 1), *(axis.shape for axis in x))
        # The function gets a line as a line.
        call_shape = shape[2:] if shape[1] == 1 else shape[1:]
        axes = [np.broadcast_to(axis, shape) for axis in x]
        values = np.empty(shape)
        for index, keywords in enumerate(self.keywords):
            points = np.array([axis[index].reshape(call_shape) for axis in axes], float)
            values[index] = self._call(points, keywords)
        return values

    def sample_grids(
        self, backend: FourierBackend, origin: np.ndarray, spacing: np.ndarray, size: int
    ) -> Array:
        x = list_grid_axes(np, origin, spacing, size)
        return backend.xp.asarray(self.evaluate(np, *x))

    def _call(self, points: np.ndarray, keywords: dict[str, Any]) -> np.ndarray:
        low, high = (corner.reshape(-1, *[1] * (points.ndim - 1)) for corner in self.box)
        within = np.clip(points, low, high)
        inside = (within == points).all(axis=0)
        # A copy of the generator, so that every call draws the same numbers.
        values = self.function(*within, **deepcopy(keywords))
        if np.shape(values) not in ((), inside.shape):
            raise InputError(
                f"the initial function gave shape {np.shape(values)} for points {inside.shape}"
            )
        return _real_numbers(values, "the initial function's result") * inside

    @property
    def finest_width(self) -> np.ndarray:
        extent = float(self.box[1][0] - self.box[0][0])
        return np.full(len(self), extent / FEATURES_ACROSS[self.domain.dimensions])

    @property
    def bounds(self) -> Bounds | None:
        if self.domain.period:
            return None
        return np.tile(self.box[0], (len(self), 1)), np.tile(self.box[1], (len(self), 1))
