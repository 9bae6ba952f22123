"""RelMSE for each of many initial conditions, and rules that learn nothing to hold it against."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from learn.flows.grids import along_axes, centres, cube_centres, heat_weights
from learn.flows.model import FlowMap
from learn.flows.sampler import Frames

GRID_POINTS = {1: 256, 2: 32}
POINTS_AT_ONCE = {"cpu": 2**16, "cuda": 2**22}  # of sensors


class Truth:
    """U (time, function, point) on |ξ| ≤ radius, at every frame after the first."""

    def __init__(self, frames: Frames, radius: float) -> None:
        self._frames = frames = frames._replace(field=frames.field.cpu())
        self.times, dimensions = frames.times[1:], frames.spec.physics.dimensions
        self._axis = centres(GRID_POINTS[dimensions], radius)
        xi = cube_centres(dimensions, GRID_POINTS[dimensions], radius)
        self._inside = np.linalg.norm(xi, axis=0) <= radius
        self._xi = torch.tensor(xi[:, self._inside], dtype=torch.float32)
        self.values = self.values_of(frames, range(1, len(frames.times)))
        self.blank = ~np.square(self.values).sum(axis=2).all(axis=0)  # functions with no RelMSE

    def values_of(self, frames: Frames, numbers: Iterable[int]) -> np.ndarray:
        functions, xi = torch.arange(len(frames.field)), self._xi[:, None]
        return _array(frames.values(functions, torch.tensor([n]), xi) for n in numbers)

    @torch.no_grad()
    def predicted(self, model: FlowMap, times: Sequence[float] | None = None) -> np.ndarray:
        config, unit = model.config, model.network.unit
        profiles = self._frames.at_sensors(config.sensors, config.box).to(unit)
        queries = [(float(t), self._xi.to(unit)) for t in times or self.times]
        parts = profiles.split(max(POINTS_AT_ONCE[unit.device.type] // profiles.shape[1], 1))
        return np.concatenate([_array(model.network.course(part, queries)) for part in parts], 1)

    def rel_mse(self, predicted: np.ndarray, frames: slice = slice(None)) -> np.ndarray:
        """(time, function). What is not finite counts as infinite, and blank ones are left out."""
        gap, size = predicted - self.values[frames], self.values[frames]
        with np.errstate(all="ignore"):
            found = np.square(gap).sum(axis=2) / np.square(size).sum(axis=2)
        return np.where(np.isnan(found), np.inf, found)[:, ~self.blank]

    def baselines(self) -> dict[str, np.ndarray]:
        """The long-time limit for each function's mass, and heat flow from its initial data."""
        spec = self._frames.spec
        rules = {"attractor": np.broadcast_to(self._attractor(), self.values.shape)}
        if spec.physics.exponent == 1 and spec.equation != "heat":
            rules["heat"] = _array(self._heat_flow())
        return rules

    def _attractor(self) -> np.ndarray:
        """(function, point). In self-similar variables it stands still."""
        spec, (axis, *_) = self._frames.spec, self._frames.first_axes
        sums = self._frames.field[:, 0].flatten(1).double().sum(1).numpy()
        masses, xi = sums * (axis[1] - axis[0]) ** len(self._xi), self._xi.double().numpy()
        return np.array([spec.physics.attractor(1, *xi, m, spec.viscosity) for m in masses])

    def _heat_flow(self) -> Iterator[Tensor]:
        spec, axes = self._frames.spec, self._frames.first_axes
        similarity, spacing = spec.physics.similarity, axes[0][1] - axes[0][0]
        for t in self.times:
            x, age = self._axis[:, None] * similarity.length_scale(t), spec.viscosity * t
            weights = (heat_weights((x - axis) / spacing, age / spacing**2) for axis in axes)
            values = along_axes(self._frames.field[:, 0].double(), *map(torch.tensor, weights))
            yield values[:, self._inside] / similarity.amplitude_scale(t)


def median_and_worst_tenth(rel_mse: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Over the functions. The second is the mean over the tenth of them that score worst."""
    worst = np.sort(rel_mse, axis=1)[:, -rel_mse.shape[1] // 10 :]
    return np.median(rel_mse, axis=1), worst.mean(axis=1)


def _array(tensors: Iterable[Tensor]) -> np.ndarray:
    return torch.stack([*tensors]).cpu().double().numpy()
