"""Heat kernels that move as the equation asks, at all times."""

import math

import torch
from torch import Tensor

from learn.models.base import ModelConfig
from learn.models.heat_kernels import HeatKernels, Kernels, KernelSum, Misfit

REACH = 2.0  # the standard deviation in ξ of the residual's points
LATEST = 1e-2  # s of those points, which is 10,000 horizons


def _itself(kernels: Kernels, offset: Tensor, distance: Tensor, density: Tensor) -> Tensor:
    return (kernels.mass * density).sum(1, keepdim=True)


def _biot_savart(kernels: Kernels, offset: Tensor, distance: Tensor, density: Tensor) -> Tensor:
    """Each kernel is a Lamb–Oseen vortex."""
    distance = distance + 1e-300
    swirl = kernels.mass * -torch.expm1(-distance) / (math.tau * distance * kernels.spread)
    along_x, along_y = (swirl[:, None] * offset).sum(2).unbind(1)
    return torch.stack([-along_y, along_x], 1)


# The velocity V in u_t + V·∇u = Δu. The heat equation has none.
VELOCITIES = {"burgers": _itself, "navier-stokes": _biot_savart}


class PhysicsInformed(KernelSum):
    """Masses, log spreads and centres in ξ are polynomials in s = (1 + t/horizon)^(−1/2).

    That is e^(−τ/2) with the horizon as the time origin, and maps all time onto (0, 1].
    """

    knows = f"{HeatKernels.knows}; the equation's residual at any time"
    random = True
    terms, stiffness = 5, 1e-5

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self._velocity = VELOCITIES.get(config.equation)

    def misfits(self, inputs: Tensor, targets: Tensor) -> list[Misfit]:
        count, known, inputs = targets.numel(), self.known, inputs.double()
        # From halfway through the window, so that the data and the equation overlap.
        s = LATEST + (1.5**-0.5 - LATEST) * torch.rand(count, 1).to(inputs)
        t = known.horizon * (s**-2 - 1)
        x = REACH * torch.randn(count, self.dimensions).to(inputs) * (1 + t).sqrt()
        in_ssv = (1 + t[:, 0]) ** (self.dimensions / 2 + 1) / (known.size * count**0.5)
        residual = self.residual(t, x)
        return [*super().misfits(inputs, targets), lambda weights: in_ssv * residual(weights)]

    def residual(self, t: Tensor, x: Tensor) -> Misfit:
        """u_t + V·∇u − Δu, in closed form."""
        paths, rates = self._paths(t), self._paths(t, derivative=True)

        def at_points(weights: Tensor) -> Tensor:
            kernels, (first, rate) = self._kernels(weights, t, paths), self._split(weights, rates)
            offset, distance, density = seen = kernels.at(x)
            spreading = kernels.spread * (4 / (first[:, 1].exp() + 4 * t) + rate[:, 1]) - 4
            drift = rate[:, 2:]
            if self._velocity:
                drift = drift - self._velocity(kernels, *seen)[..., None]
            shaping = spreading * (distance - self.dimensions / 2) + 2 * (offset * drift).sum(1)
            growth = self._masses(rate[:, 0], 0) + kernels.mass / kernels.spread * shaping
            return (density * growth).sum(1)

        return at_points

    def _paths(self, t: Tensor, derivative: bool = False) -> Tensor:
        """(1 − Tₙ(2s − 1))/n², which vanish at t = 0. Centres also scale with √(1+t)."""
        horizon, order = self.known.horizon, torch.arange(1, self.terms + 1).to(t)
        s, stretch = (1 + t / horizon) ** -0.5, (1 + t).sqrt()
        angle = torch.acos(2 * s - 1)
        paths = (1 - torch.cos(order * angle)) / order**2
        moves = paths * stretch
        if derivative:
            slopes = torch.sin(order * angle) / (order * torch.sin(angle)) * s**3 / horizon
            paths, moves = slopes, slopes * stretch + paths / (2 * stretch)
        return torch.stack([paths, paths, *[moves] * self.dimensions], 2)

    def _kernels(self, weights: Tensor, t: Tensor, paths: Tensor) -> Kernels:
        first, change = self._split(weights, paths)
        return Kernels(
            self._masses(first[:, 0] + change[:, 0], self.known.mass),
            (first[:, 1].exp() + 4 * t) * change[:, 1].exp(),
            first[:, 2:] + change[:, 2:],
        )
