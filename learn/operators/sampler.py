"""Fresh functions, and points at which to take their residual. No solution is involved."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.interpolate import BSpline
from torch import Tensor

from learn.operators.profiles import principal_modes, through
from learn.sampler import batches_per_draw, mixed_seed

POINTS_PER_FUNCTION = 32
PLACES = 4096  # along x, at which the splines are tabulated
EARLY, LATEST = 3e-3, 8.0  # in τ = κt: times are even in log(EARLY + τ), from 0
TEMPERATURE, DIFFUSIVITY = 10.0, 100.0  # T and T_s are within ± this, and κ within this factor of 1


class Points(NamedTuple):
    """Nondimensional, each (functions, points)."""

    x: Tensor
    tau: Tensor
    diffusivity: Tensor  # ln κ / ln 100
    ambient: Tensor  # T_s / 10


class Draw(NamedTuple):
    profiles: Tensor  # (functions, sensors), of u = (T − T_s)/10
    points: Points
    place: Tensor  # of each x among the tabulated ones


class ResidualSampler:
    """Profiles are the `fixed` ones (count, sensors), or else fresh from the Gaussian process.

    With one sensor they are the temperatures of bodies that cool.
    """

    equation = "heat"

    def __init__(
        self, length_scale: float, sensors: int,
        device: torch.device, fixed: np.ndarray | None = None,
    ) -> None:  # fmt: skip
        self.length_scale, self.device = length_scale, device
        self.sensors, self.fixed = sensors, None if fixed is None else self._tensor(fixed)
        self._x = self._tensor((np.arange(PLACES) + 0.5) / PLACES)
        if sensors > 1:
            deviations, modes = principal_modes(length_scale, sensors)
            self._modes, spline = (
                self._tensor(deviations[:, None] * modes),
                through(np.eye(sensors)),
            )
            # At each place, the few B-splines that are not zero, and their values.
            x, basis = self._x.cpu().numpy(), BSpline(spline.t, np.eye(sensors), spline.k)
            near = np.searchsorted(spline.t, x)[:, None] - 1 - np.arange(spline.k + 1)
            values = [np.take_along_axis(basis(x, order), near, 1) for order in (0, 2)]
            self._near, self._basis = (
                torch.tensor(near, device=device),
                self._tensor(np.array(values)),
            )
            self._to_coefficients = self._tensor(spline.c.T)

    def draw(self, size: int, seed: int, number: int, fresh: bool = False) -> Draw:
        """Some batches in one, as `Sampler.draw`. `fresh` ignores the fixed profiles."""
        count = batches_per_draw(size, POINTS_PER_FUNCTION) * size // POINTS_PER_FUNCTION
        generator = torch.Generator(self.device).manual_seed(mixed_seed(seed, number))
        random: dict[str, Any] = {"generator": generator, "device": self.device}
        shape = count, POINTS_PER_FUNCTION
        place, unit = torch.randint(PLACES, shape, **random), torch.rand(3, *shape, **random)
        points = Points(self._x[place].float(), _times(unit[0]), 2 * unit[1] - 1, 2 * unit[2] - 1)
        if self.sensors == 1:
            start, ambient = 2 * torch.rand(2, count, 1, **random) - 1
            return Draw(
                (start - ambient).double(), points._replace(ambient=ambient.expand(shape)), place
            )
        if self.fixed is None or fresh:
            profiles = torch.randn(count, len(self._modes), **random).double() @ self._modes
        else:
            profiles = self.fixed[torch.randint(len(self.fixed), (count,), **random)]
        return Draw(profiles, points, place)

    def grid(self, size: int) -> Draw:
        """A row of even places for each of as many times, with profiles of zero."""
        unit = (torch.arange(size, device=self.device) + 0.5) / size
        place, tau = torch.broadcast_tensors((unit * PLACES).long(), _times(unit)[:, None])
        points = Points(self._x[place].float(), tau, 0 * tau, 0 * tau)
        return Draw(self._tensor(np.zeros((size, self.sensors))), points, place)

    def curves(self, profiles: Tensor, place: Tensor) -> Tensor:
        """Each profile's spline and its second derivative (2, functions, points), at its places."""
        if self.sensors == 1:
            return torch.stack([profiles, 0 * profiles]).float().expand(2, *place.shape)
        near = (profiles @ self._to_coefficients).gather(1, self._near[place].flatten(1))
        return (self._basis[:, place] * near.view(*place.shape, -1)).sum(-1).float()

    def shared_curves(self, profiles: Tensor, place: Tensor) -> Tensor:
        """The same for all profiles at all places: (2, functions, points, profiles)."""
        everywhere = torch.arange(PLACES, device=self.device).expand(len(profiles), -1)
        return self.curves(profiles, everywhere).mT[:, place]

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float64, device=self.device)


def _times(unit: Tensor) -> Tensor:
    return EARLY * torch.expm1(unit * math.log1p(LATEST / EARLY))
