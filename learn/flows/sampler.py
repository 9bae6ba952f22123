"""Initial conditions, and true values that follow from them, from a dataset or a solver."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from learn.flows.grids import along_axes, centres, regridding, values_at
from learn.operators.sampler import POINTS_PER_FUNCTION
from learn.sampler import batches_per_draw, in_window, mixed_seed
from learn.tensors import as_tensor
from learn.window import Window
from solvers.backends import Backend
from solvers.data.dataset import Dataset, Solution
from solvers.integration.layout import Layout
from solvers.integration.solver import Solver
from solvers.spec import Spec

USES = 8  # of a trajectory in a draw, each at one of its frames
FUNCTIONS_AT_ONCE = 128  # whose weights then stay in a CPU's cache
STREAM_HEADROOM = 1.25  # a stream meets rarer samples than a dataset does


class Frames(NamedTuple):
    """Some trajectories' first frames, as they are stored."""

    spec: Spec
    layout: Layout
    field: Tensor  # (function, frame, space…)

    @classmethod
    def read(cls, dataset: Dataset, samples: Sequence[int], count: int | None = None) -> "Frames":
        frames = [dataset.host_frames(sample, slice(count)) for sample in samples]
        field = torch.from_numpy(np.array(frames, np.float32))
        return cls(dataset.spec, dataset.layout, field)

    @property
    def times(self) -> np.ndarray:
        return np.array(self.spec.times[: self.field.shape[1]])

    @property
    def first_axes(self) -> list[np.ndarray]:
        return self.layout.similarity.x(0.0, *self.layout.axes)

    def at_sensors(self, count: int, box: float) -> Tensor:
        """The initial data (function, sensor), flat."""
        matrices = (regridding(axis, centres(count, box)) for axis in self.first_axes)
        return along_axes(self.field[:, 0], *(m.to(self.field) for m in matrices)).flatten(1)

    def share_beyond(self, box: float) -> float:
        """The largest share of any function's initial L² norm that lies outside ±box."""
        inside = (torch.tensor(np.diag(abs(axis) <= box)).double() for axis in self.first_axes)
        starts = self.field[:, 0].double().cpu()
        outside = (starts - along_axes(starts, *inside)).flatten(1).norm(dim=1)
        return float((outside / starts.flatten(1).norm(dim=1)).nan_to_num(0).max())

    def values(self, function: Tensor, frame: Tensor, xi: Tensor) -> Tensor:
        """U in the equation's self-similar variables, at (dimensions, functions or 1, points)."""
        paper, t = self.spec.physics.similarity, self.times
        origin, spacing = self.layout.physical_grid(t)
        factor = self.layout.similarity.amplitude_scale(t) / paper.amplitude_scale(t)
        table = np.array([factor, paper.length_scale(t) / spacing, *(origin.T / spacing)])
        rows = torch.tensor(table).to(xi)[:, frame, None]
        return rows[0] * values_at(self.field[function, frame], xi * rows[1] - rows[2:])


class Draw(NamedTuple):
    """Each function has one time, and points in the window."""

    profiles: Tensor  # (functions, sensors)
    t: Tensor  # (functions, 1)
    xi: Tensor  # (functions, dimensions, points)
    values: Tensor  # (functions, points), of U
    later: Tensor  # (functions, 1), uniform on 0 to 1: when to take a residual


class TrajectorySampler:
    """From those `samples` of a dataset or, with none, from fresh ones of its family.

    It reads or solves no frame past the window.
    """

    def __init__(
        self, dataset: Dataset, samples: range | None, window: Window,
        sensors: int, box: float, backend: Backend,
    ) -> None:  # fmt: skip
        self._dataset, self._samples, self._backend = dataset, samples, backend
        self.window, self.sensors, self.box = window, sensors, box
        self.equation, self.device = dataset.spec.physics_name, torch.device(backend.name)
        self._frame_count = int((dataset.times <= window.t_max).sum())

    def draw(self, size: int, seed: int, number: int) -> Draw:
        """Some batches in one, as `Sampler.draw`."""
        count, frames = _functions_in_draw(size), self.trajectories(size, seed, number)
        generator = torch.Generator(self.device).manual_seed(mixed_seed(seed, number))
        random: dict[str, Any] = {"generator": generator, "device": self.device}
        function = torch.randperm(count, **random) % len(frames.field)
        earliest = int(frames.spec.starts_with_jumps)  # no grid holds those
        frame = torch.randint(earliest, self._frame_count, (count,), **random)
        unit = torch.rand(frames.field.ndim - 2, count, POINTS_PER_FUNCTION, **random)
        xi = in_window(unit, self.window.radius)

        most = FUNCTIONS_AT_ONCE if self.device.type == "cpu" else count
        parts = zip(function.split(most), frame.split(most), xi.split(most, 1), strict=True)
        values = torch.cat([frames.values(*part) for part in parts])
        profiles = frames.at_sensors(self.sensors, self.box)[function]
        t = torch.tensor(frames.times).to(xi)[frame, None]
        return Draw(profiles, t, xi.transpose(0, 1), values, torch.rand(count, 1, **random))

    def trajectories(self, size: int, seed: int, number: int) -> Frames:
        """Those of a draw, on the device."""
        count = -(-_functions_in_draw(size) // USES)
        if self._samples is None:
            spec = self._stream.spec.variant(samples=count, seed=mixed_seed(seed, number, 1))
            solved = Solution(Solver(spec, self._backend, self._stream.layout))
            return Frames(spec, solved.layout, as_tensor(solved.field).float())
        now, following = (self._picks(count, seed, n) for n in (number, number + 1))
        frames = Frames.read(self._dataset, now, self._frame_count)
        self._dataset.expect(following, self._frame_count)  # the disk works while this one trains
        return frames._replace(field=frames.field.to(self.device))

    def _picks(self, count: int, seed: int, number: int) -> list[int]:
        samples: Any = self._samples
        rng = np.random.default_rng(mixed_seed(seed, number, 1))
        places = rng.choice(len(samples), min(count, len(samples)), replace=False)
        return [samples[place] for place in sorted(places)]

    @cached_property
    def _stream(self) -> Solver:
        spec = self._dataset.spec
        times, headroom = spec.times[: self._frame_count], max(spec.headroom, STREAM_HEADROOM)
        return Solver(spec.variant(times=times, headroom=headroom), self._backend)


def _functions_in_draw(size: int) -> int:
    return batches_per_draw(size, POINTS_PER_FUNCTION) * size // POINTS_PER_FUNCTION
