"""Sums of heat kernels, Σ aₖ (πvₖ)^(−d/2) exp(−|x − cₖ|²/vₖ), whose masses add up to the data's.

While aₖ and cₖ stand still and vₖ = wₖ + 4t, the sum solves the heat equation. What is learned is
those numbers, and how they depart from that. Inside, the viscosity is 1 and the window's radius 4.
"""

import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from learn.models.base import ModelConfig, Network
from learn.sampler import Sampler
from solvers.errors import InputError

# Of weights with a row for each point or one for all, to a residual for each point.
Misfit = Callable[[Tensor], Tensor]


class Known(NamedTuple):
    length: float  # the units of x, t and u
    duration: float
    amplitude: float
    mass: float  # this and the rest are in those units
    horizon: float
    size: float  # the RMS of the data in the window


class Kernels(NamedTuple):
    mass: Tensor  # (points, kernels)
    spread: Tensor
    center: Tensor  # (points, dimensions, kernels)

    def at(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each one's offset to x, the square of that over the spread, and its unit density."""
        offset = x[..., None] - self.center
        distance = offset.square().sum(1) / self.spread
        return offset, distance, torch.exp(-distance) * (math.pi * self.spread) ** (-x.shape[1] / 2)

    def values(self, x: Tensor) -> Tensor:
        return (self.mass * self.at(x)[2]).sum(1)


class KernelSum(Network):
    """`weights` is (1 + terms, 2 + dimensions, kernels), flat: the mass, log spread and centre of
    each kernel at t = 0, and then their changes along each of some functions of time.
    """

    settings = ("kernels", "iterations")
    self_similar = few_weights = True
    terms: ClassVar[int]
    stiffness: ClassVar[float]  # how firmly the changes are held to zero

    start: Tensor
    facts: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        if config.physics.exponent != 1:
            raise InputError(
                f"{config.network} is for equations whose linear part is the heat equation, "
                f"and {config.equation} is none"
            )
        self.dimensions = config.physics.dimensions
        self.shape = 1 + self.terms, 2 + self.dimensions, config.width
        weights = torch.zeros(self.shape, dtype=torch.float64)
        weights[0] = torch.randn(self.shape[1:])
        weights[0, 1] = weights[0, 1] / 2 - 1.5 * (self.dimensions == 1)  # lines may have jumps
        self.register_buffer("start", weights.clone().flatten())
        self.start[: config.width] = 0
        weights[0, 0] /= 10
        self.weights = nn.Parameter(weights.flatten())
        self.register_buffer("facts", torch.ones(len(Known._fields), dtype=torch.float64))

    @property
    def known(self) -> Known:
        return Known(*self.facts.tolist())

    def begin(self, sampler: Sampler) -> None:
        length, viscosity = sampler.window.radius / 4, sampler.viscosity
        duration, amplitude = length**2 / viscosity, viscosity / length**self.dimensions
        size = sampler.draw(16, seed=0, number=0).u.double().square().mean().sqrt().item()
        mass, horizon = sampler.mass / viscosity, sampler.window.t_max / duration
        known = Known(length, duration, amplitude, mass, horizon, size / amplitude)
        self.facts.copy_(torch.tensor(known, dtype=torch.float64))

    def forward(self, inputs: Tensor) -> Tensor:
        t, x = self._own_units(inputs)
        t = t[:1] if len(inputs) == 1 else t
        values = self._kernels(self.weights[None], t, self._paths(t)).values(x)
        return values.view(inputs.shape[:-1]) * self.known.amplitude

    def misfits(self, inputs: Tensor, targets: Tensor) -> list[Misfit]:
        """Their squares add up to the loss. Each has as many points as the batch."""
        (t, x), known = self._own_units(inputs.double()), self.known
        paths, targets = self._paths(t), targets.double().flatten() / known.amplitude
        # The end of the window says most about what follows, and the start may have jumps.
        weight = ((t[:, 0] / known.horizon) ** 2 + 3e-4) / (known.size * len(t) ** 0.5)
        return [lambda weights: weight * (self._kernels(weights, t, paths).values(x) - targets)]

    def linearised(self, misfit: Misfit, points: int) -> tuple[Tensor, Tensor]:
        """Its residuals and their Jacobian: one backward pass, with weights for each point."""
        copies = self.weights.data.expand(points, -1).requires_grad_()
        residuals = misfit(copies)
        return residuals.detach(), torch.autograd.grad(residuals.sum(), copies)[0]

    def prior(self) -> tuple[Tensor, Tensor]:
        """Where each weight stays unless the data say otherwise, and how firmly."""
        firmness = torch.full_like(self.start, self.stiffness).view(self.shape)
        firmness[0] = 1e-5
        return self.start, firmness.flatten()

    def _own_units(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        rows, known = inputs.flatten(0, -2), self.known
        return rows[:, -1:] / known.duration, rows[:, :-1] / known.length

    def _masses(self, weights: Tensor, total: float) -> Tensor:
        masses = weights * (self.known.size * 8**self.dimensions / self.shape[2])
        return masses - masses.mean(-1, keepdim=True) + total / self.shape[2]

    def _split(self, weights: Tensor, paths: Tensor) -> tuple[Tensor, Tensor]:
        """The numbers at t = 0, and their changes since."""
        weights = weights.view(-1, *self.shape)
        return weights[:, 0], (weights[:, 1:] * paths[..., None]).sum(1)

    def _paths(self, t: Tensor) -> Tensor:
        """The functions of time (points, terms, 2 + dimensions)."""
        raise NotImplementedError

    def _kernels(self, weights: Tensor, t: Tensor, paths: Tensor) -> Kernels:
        raise NotImplementedError


class HeatKernels(KernelSum):
    """Centres and spreads drift, at a pace that follows the energy ∫u² of the model's heat flow.

    That is how the first nonlinear term of any equation fades. It knows nothing more of that term.
    """

    knows = (
        "the data in the training window; that the linear part is the heat equation, and its "
        "viscosity; the conserved mass"
    )
    terms, stiffness = 2, 3e-5

    def _paths(self, t: Tensor) -> Tensor:
        known, first = self.known, self.weights.detach().view(self.shape)[0].cpu()
        age = known.horizon / 50
        nodes = age * torch.linspace(0, 36, 640, dtype=torch.float64).expm1()
        mass, spread = self._masses(first[0], known.mass), first[1].exp() + 4 * nodes[:, None]
        apart = (first[2:, :, None] - first[2:, None]).square().sum(0)
        joint = spread[:, :, None] + spread[:, None]
        energy = torch.exp(-apart / joint) * joint ** (-self.dimensions / 2) @ mass @ mass
        pace = energy / np.interp(known.horizon, nodes, energy)

        settling = (1 + known.horizon) / (1 + nodes) - 1
        width = spread.median(1).values.sqrt()
        scales = torch.stack([0 * width, width, *[width**0] * self.dimensions])
        steps = torch.cat([scales, scales * settling]) * pace * (nodes + age)
        totals = nn.functional.pad(torch.cumulative_trapezoid(steps, (nodes + age).log()), (1, 0))
        at = t[:, 0].cpu()
        paths = np.stack([np.interp(at, nodes, total) for total in totals], axis=1)
        return torch.from_numpy(paths).to(t).view(len(t), self.terms, -1)

    def _kernels(self, weights: Tensor, t: Tensor, paths: Tensor) -> Kernels:
        first, change = self._split(weights, paths)
        spread = first[:, 1].exp() + 4 * t
        return Kernels(
            self._masses(first[:, 0], self.known.mass),
            spread * torch.exp(change[:, 1] / spread),
            first[:, 2:] + change[:, 2:],
        )
