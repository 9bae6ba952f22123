"""Training points and their true values, drawn on the training device."""

import math
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
import torch

from learn.devices import training_backend
from learn.tensors import as_array, as_tensor
from learn.window import Window
from solvers.backends import Backend
from solvers.data.dataset import Dataset
from solvers.data.window import WindowInterpolant
from solvers.errors import InputError

POINTS_PER_TIME = 16
POINTS_PER_DRAW = 2**16  # small batches are drawn many at a time, to share the launches


class Batch(NamedTuple):
    """Physical points in groups that share a time."""

    t: torch.Tensor  # (groups, 1)
    x: torch.Tensor  # (dimensions, groups, points)
    u: torch.Tensor  # (groups, points)

    def split(self, points: int) -> list["Batch"]:
        groups = max(1, points // self.u.shape[1])
        parts = self.t.split(groups), self.x.split(groups, dim=1), self.u.split(groups)
        return [Batch(*part) for part in zip(*parts, strict=True)]


class Sampler:
    """τ uniform on the window, and for each τ some ξ uniform on the disk or interval."""

    def __init__(
        self, dataset: Dataset, window: Window, sample: int = 0, device: str | Backend = "auto"
    ) -> None:
        self.window, self.equation = window, dataset.spec.physics_name
        self._physics, self._backend = dataset.spec.physics, training_backend(device)
        self.device = torch.device(self._backend.name)
        self.mass = dataset.integral(sample)
        self.viscosity = dataset.parameters(sample)["viscosity"]
        self._values = WindowInterpolant(
            dataset, sample, window.t_max, window.radius, self._backend
        )

    def batches(self, size: int, seed: int) -> Iterator[Batch]:
        """Fresh batches of `size` points without end. The seed and the device decide them."""
        for number in count():
            yield from self.draw(size, seed, number).split(size)

    def draw(self, size: int, seed: int, number: int) -> Batch:
        """Some batches in one. No draw depends on another, so a run can resume at any."""
        groups = batches_per_draw(size) * size // POINTS_PER_TIME
        generator = torch.Generator(self.device).manual_seed(mixed_seed(seed, number))
        similarity, window = self._physics.similarity, self.window
        shape = (self._physics.dimensions, groups, POINTS_PER_TIME)
        tau = torch.rand(groups, 1, generator=generator, device=self.device)
        xi = in_window(torch.rand(shape, generator=generator, device=self.device), window.radius)
        t = similarity.time(tau * float(similarity.tau(window.t_max)), torch)
        x = torch.stack(similarity.x(t, *xi))
        values = self._values(as_array(t, self._backend), *as_array(x, self._backend))
        return Batch(t, x, as_tensor(values))


def in_window(unit: torch.Tensor, radius: float) -> torch.Tensor:
    """From uniform on the unit cube (dimensions, …) to uniform on the disk or interval."""
    if len(unit) == 1:
        return radius * (2 * unit - 1)
    angle = math.tau * unit[1]
    return radius * unit[0].sqrt() * torch.stack([angle.cos(), angle.sin()])


def batches_per_draw(size: int, group: int = POINTS_PER_TIME) -> int:
    if size < 1 or size % group:
        raise InputError(f"a batch size is a multiple of {group}, not {size}")
    return max(1, POINTS_PER_DRAW // size)


def mixed_seed(seed: int, *place: int) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=place).generate_state(1, np.uint64)[0])
