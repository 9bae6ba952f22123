"""The operator form of `heat-kernel`: a heat kernel at each sensor, and a drift that is learned."""

import math
from collections.abc import Iterator
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor, nn

from learn.coordinates import PAIR, Coordinates
from learn.flows.grids import cells_of, edge_share, values_at
from learn.flows.networks import FlowNetwork, Queries
from learn.flows.sampler import TrajectorySampler
from learn.flows.transport import AGES
from learn.models.base import POINTS_PER_PASS, ModelConfig
from learn.models.heat_kernels import Misfit
from solvers.errors import InputError

MOST_STEPS, MOST_PIECES = 10_000, 64
FITTED = 64  # profiles
FAINTEST = 1e-3  # of the largest effect of a weight; lesser ones are hardly used
NUDGE, FIRMNESS = 1e-4, 1e-2  # of a weight


class HeatKernelFlow(FlowNetwork):
    """The drift is linear in the field, smoothed over several distances, and in its slopes.

    One step is learned, `depth` of them span the window, and more of them reach past it. In
    physical coordinates the grid stands still, and in self-similar ones it grows with each step.
    """

    knows = (
        f"{FlowNetwork.knows}; that the linear part is the heat equation, and its viscosity; that "
        "the rest conserves mass, is quadratic, and is the same everywhere and at all times"
    )
    settings = ("iterations", *FlowNetwork.settings)
    defaults: ClassVar[dict[str, object]] = {"iterations": 6, "batch_size": 512}
    few_weights, weakest = True, 0.0
    units: Tensor

    def __init__(self, config: ModelConfig, coordinates: Coordinates) -> None:
        super().__init__(config, coordinates)
        if config.physics.exponent != 1 or coordinates not in PAIR:
            raise InputError(
                f"{config.network} is for physical or ssv coordinates, and for equations whose "
                "linear part is the heat equation"
            )
        count, self._grows = len(self.grid) * AGES * (1 + len(self.grid)), coordinates == "ssv"
        self.weights = nn.Parameter(torch.zeros(count, dtype=torch.float64))
        self.register_buffer("units", torch.zeros(count, count, dtype=torch.float64))

    @torch.no_grad()
    def fit(self, profiles: Tensor, sampler: TrajectorySampler) -> None:
        """A first guess, from the trapezoid rule between stored frames, which is linear in it.

        From no drift at all, a fit over the whole window is lost once vortices turn a few radians.
        """
        frames = sampler.trajectories(32, seed=0, number=0)
        functions = torch.arange(min(len(frames.field), FITTED), device=profiles.device)
        earliest = int(frames.spec.starts_with_jumps and len(frames.times) > 2)
        early = earliest + functions % (len(frames.times) - 1 - earliest)
        growth = 1 + torch.tensor(frames.times).to(profiles)
        duration = growth[early + 1] / growth[early] - 1
        before, after = (
            frames.values(functions, frame, self.sensors).view(-1, *self.grid)
            for frame in (early, early + 1)
        )
        heated = self.transport.stepper(None, duration, rescale=True)
        rates = torch.stack([*map(heated, self.transport.rates(before).unbind(1))], -1)
        rates = (rates + self.transport.rates(after).movedim(1, -1)).flatten(1, -2)
        rows = (rates * duration.log1p()[:, None, None] / 2).flatten(0, 1).double()
        scale = self.unit * len(rows) ** 0.5
        # In units that even out the weights' effects.
        images, effects, axes = torch.linalg.svd(rows / scale, full_matrices=False)
        self.units.copy_(axes.T / (effects + FAINTEST * effects[0]))
        wanted = images.T @ (after - heated(before)).flatten().double() / scale
        self.weights.copy_(wanted * effects / (effects + FAINTEST * effects[0]))

    def forward(
        self, profiles: Tensor, t: Tensor, xi: Tensor, latest: float, trial: Tensor | None = None
    ) -> Tensor:
        """`trial` weights take as many steps as its own do, so that they can be compared."""
        fields, span = profiles.view(-1, *self.grid), self._clock(latest)
        needed = self.transport.steps_needed(fields, self._kernel(self.weights), span).max()
        planned = math.ceil(span / self._stride - 1e-9)
        count = int(needed.clamp(planned, MOST_PIECES * planned))
        duration = torch.expm1(torch.log1p(t) / count) if self._grows else t / count
        kernel = self._kernel(self.weights if trial is None else trial)
        advance = self.transport.stepper(kernel, duration[:, 0], self._grows)
        for _ in range(count):
            fields = advance(fields)
        return self._values(fields, t, xi)

    def misfits(self, *examples: Tensor) -> list[Misfit]:
        """Without points that its weights already get wholly wrong, which would spoil a step."""

        @torch.no_grad()
        def errors(trial: Tensor) -> Tensor:
            return self.errors(partial(self, trial=trial.flatten()), *examples).double()

        sane = errors(self.weights).abs() < 1
        return [lambda trial: errors(trial)[sane] if sane.any() else errors(trial)]

    def linearised(self, misfit: Misfit, points: int) -> tuple[Tensor, Tensor]:
        """By differences, since all of a function's points share one pass."""
        residuals, weights = misfit(self.weights), self.weights.data
        nudged = weights + NUDGE * torch.eye(len(weights)).to(weights)
        return residuals, torch.stack([(misfit(each) - residuals) / NUDGE for each in nudged], 1)

    def prior(self) -> tuple[Tensor, Tensor]:
        """Each step keeps near the last, in what its own few functions cannot decide."""
        return self.weights.data.clone(), torch.full_like(self.weights, FIRMNESS)

    def course(
        self, profiles: Tensor, queries: Queries, spill: float = math.inf
    ) -> Iterator[Tensor]:
        """Whole steps and then part of one, so that no time's values depend on the others."""
        fields, taken, kernel = profiles.view(-1, *self.grid), 0, self._kernel(self.weights)
        most = POINTS_PER_PASS[profiles.device.type]
        for t, xi in queries:
            count, share = divmod(self._clock(t) / self._stride, 1)
            if count > MOST_STEPS:
                raise InputError(f"t = {t:g} is {count:.3g} steps off; the limit is {MOST_STEPS:,}")
            for _ in range(taken, taken := int(count)):
                fields = self._stepped(fields, kernel, self._stride)
            now, at = (
                self._stepped(fields, kernel, share * self._stride),
                fields.new_full((1, 1), t),
            )
            if (share := edge_share(now)) > spill:
                raise InputError(
                    f"by t = {t:g} the solution is {share:.1%} of its peak at the edge of the "
                    f"model's grid, and the tolerance is {spill:.1%}: it needs a wider window"
                )
            yield torch.cat([self._values(now, at, part[:, None]) for part in xi.split(most, 1)], 1)

    def _stepped(self, fields: Tensor, kernel: Tensor, span: float) -> Tensor:
        """Each function takes as many pieces as its own speed needs to stay stable."""
        pieces = self.transport.steps_needed(fields, kernel, span).clamp(1, MOST_PIECES)
        fields = fields.clone()
        for count in pieces.unique().tolist():
            duration = math.expm1(span / count) if self._grows else span / count
            advance = self.transport.stepper(kernel, fields.new_full((1,), duration), self._grows)
            part = fields[pieces == count]
            for _ in range(count):
                part = advance(part)
            fields[pieces == count] = part
        return fields

    def _clock(self, t: float) -> float:
        return math.log1p(t) if self._grows else t

    @property
    def _stride(self) -> float:
        return self._clock(self.config.horizon) / self.config.depth

    def _kernel(self, weights: Tensor) -> Tensor:
        amounts, basis = (self.units @ weights).view(len(self.grid), -1), self.transport.basis
        return torch.tensordot(amounts.to(basis.dtype), basis, 1)

    def _values(self, fields: Tensor, t: Tensor, xi: Tensor) -> Tensor:
        points = xi if self._grows else xi * self.similarity.length_scale(t)
        inside = (points.abs() <= self.config.box).all(0)
        values = values_at(fields, cells_of(points * inside, self.config.sensors, self.config.box))
        return values * inside / (1.0 if self._grows else self.similarity.amplitude_scale(t))
