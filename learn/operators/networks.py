"""Networks for u = fade(τ)·u₀(x) + envelope(x, τ)·g, which meets its initial and boundary values
whatever g is.
"""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor

from learn.models import fused
from learn.models.base import ModelConfig, Network
from learn.operators.branches import ConvBranch, FilmBranch, MlpBranch
from learn.operators.sampler import EARLY, LATEST, Draw, Points, ResidualSampler
from learn.operators.trunk import Trunk

SETTLED = 0.1  # the τ from which residuals count alike


def derivatives(values: Tensor, points: Points) -> Tensor:
    """Values that each depend on one point, with their ∂ₓ, ∂_τ and ∂ₓₓ: (4, …), by autograd."""

    def along(function: Tensor, variable: Tensor) -> Tensor:
        if not function.requires_grad:
            return torch.zeros_like(function)
        total = function.sum()
        return torch.autograd.grad(total, variable, create_graph=True, materialize_grads=True)[0]

    slope = along(values, points.x)
    return torch.stack([values, slope, along(values, points.tau), along(slope, points.x)])


def watched(points: Points) -> Points:
    x, tau = (each.detach().clone().requires_grad_() for each in points[:2])
    return points._replace(x=x, tau=tau)


def log_time(tau: Tensor) -> Tensor:
    """From −1 to 1."""
    return 2 * torch.log1p(tau / EARLY) / math.log1p(LATEST / EARLY) - 1


class OperatorNetwork(Network):
    knows = "the equation's residual, and its initial and boundary values; no solution"
    settings: ClassVar[tuple[str, ...]] = (
        "length_scale", "sensors", "functions", "width", "depth", "lbfgs_rounds", *Network.settings,
    )  # fmt: skip
    problems = ("heat-operator",)
    defaults: ClassVar[dict[str, object]] = {
        "steps": 20_000, "batch_size": 512, "learning_rate": 3e-3, "schedule": "warm-cosine",
    }  # fmt: skip
    decay: ClassVar[float] = 0  # in u_τ = u_xx − decay·u
    fading: ClassVar[float] = math.pi**2  # the rate at which g takes over from u₀
    emphasis_power: ClassVar[float] = 0.5
    tolerance = 0.05  # of the bound on a prediction's error

    def __init__(self, config: ModelConfig, features: int = 4, outputs: int = 1) -> None:
        super().__init__()
        self.shape = config.depth, 2, config.width
        self.trunk = Trunk(features, config.width, config.depth, outputs)

    @classmethod
    def defaults_at(cls, length_scale: float) -> dict[str, object]:
        return cls.defaults

    def features(self, profiles: Tensor, points: Points) -> list[Tensor]:
        return [2 * points.x - 1, log_time(points.tau), points.diffusivity, points.ambient]

    def envelope(self, profiles: Tensor, points: Points) -> Tensor:
        return -torch.expm1(-self.fading * points.tau) * points.x * (1 - points.x)

    def fade(self, tau: Tensor) -> Tensor:
        return torch.exp(-self.fading * tau)

    def emphasis(self, tau: Tensor) -> Tensor:
        """Early times are sampled densely, and a residual there lasts for little time."""
        return ((tau + EARLY) / SETTLED).clamp(max=1) ** self.emphasis_power

    def film(self, profiles: Tensor) -> Tensor:
        return profiles.new_zeros(len(profiles), *self.shape)

    def correction(self, profiles: Tensor, points: Points) -> Tensor:
        """envelope · g."""
        features = torch.stack(self.features(profiles, points), -1)
        return self.envelope(profiles, points) * self.trunk(features, self.film(profiles))[..., 0]

    def fits_kernel(self) -> bool:
        return fused.can_run(self.trunk.layers)

    def examples(self, draw: Draw, sampler: ResidualSampler) -> tuple[Tensor, ...]:
        """The profiles, and the rest of the arguments of `Trunk.squared_error`."""
        profiles, points = draw.profiles.float(), watched(draw.points)
        parts = [derivatives(feature, points) for feature in self.features(profiles, points)]
        value, slope, rate, bend = torch.stack(parts, -1).detach()
        jets = torch.stack([value, slope, rate - bend], 1)
        value, slope, rate, bend = derivatives(self.envelope(profiles, points), points).detach()
        mix = torch.stack([rate - bend + self.decay * value, -2 * slope, value], 1)
        fade, _, rate, _ = derivatives(self.fade(points.tau), points).detach()[..., None]
        start, bend = self._starts(draw, sampler)
        targets = fade * bend - (rate + self.decay * fade) * start
        weight = self.emphasis(draw.points.tau)
        return profiles, jets, mix * weight[:, None], targets * weight[..., None]

    def squared_error(self, *examples: Tensor) -> Tensor:
        profiles, jets, mix, targets = examples
        return self.trunk.squared_error(jets, self.film(profiles), mix, targets)

    def _starts(self, draw: Draw, sampler: ResidualSampler) -> Tensor:
        """u₀ and u₀″ (2, functions, points, outputs)."""
        return sampler.curves(draw.profiles, draw.place)[..., None]


class Branched(OperatorNetwork):
    """The post's operators, which differ in the branch that reads the profile."""

    kind: ClassVar[Any]  # of its branch

    def __init__(self, config: ModelConfig) -> None:
        branch = self.kind(config)
        super().__init__(config)
        self.branch = branch

    def begin(self, sampler: ResidualSampler) -> None:  # type: ignore[override]
        self.branch.fit(sampler.draw(32, seed=0, number=0).profiles)

    def film(self, profiles: Tensor) -> Tensor:
        return self.branch(profiles)


class WithMlp(Branched):
    kind = MlpBranch


class WithConvolutions(Branched):
    kind, steepest = ConvBranch, 3e-3

    @classmethod
    def defaults_at(cls, length_scale: float) -> dict[str, object]:
        """On rough profiles a high rate saturates the trunk before the branch tells it anything."""
        rate = min(cls.steepest, float(f"{8e-3 * (length_scale / 0.5) ** 1.5:.1g}"))
        return cls.defaults | {"learning_rate": rate}


class WithFilm(WithConvolutions):
    kind, steepest = FilmBranch, 8e-3  # type: ignore[assignment]


class Cooling(OperatorNetwork):
    """T′ = −k(T − T_s), from any T₀."""

    settings = ("width", "depth", "lbfgs_rounds", *Network.settings)
    problems = ("newton-cooling",)
    defaults = OperatorNetwork.defaults | {"width": 32, "depth": 2}
    decay, fading, emphasis_power = 1, 0.0, 0.0  # fading at the true rate would be the answer

    def features(self, profiles: Tensor, points: Points) -> list[Tensor]:
        return [profiles + points.ambient, *super().features(profiles, points)[1:]]

    def envelope(self, profiles: Tensor, points: Points) -> Tensor:
        """A body at the ambient temperature stays there, so errors shrink with T₀ − T_s."""
        return -torch.expm1(-2 * points.tau) * profiles


class OneProfile(OperatorNetwork):
    """It has no branch, and keeps the profile that it learns."""

    settings = ("sample", *(key for key in OperatorNetwork.settings if key != "functions"))
    problems = ("heat-profile",)
    profile: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.register_buffer("profile", torch.zeros(config.sensors, dtype=torch.float64))

    def begin(self, sampler: ResidualSampler) -> None:  # type: ignore[override]
        self.profile.copy_(sampler.fixed[0])  # type: ignore[index]
