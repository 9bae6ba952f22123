"""Networks from an initial condition to U, the solution in the equation's self-similar variables.

That is what they take and give. Which variables they learn in is their `coordinates`.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from learn.coordinates import Coordinates, in_own_variables, scales
from learn.flows.grids import cube_centres
from learn.flows.sampler import TrajectorySampler
from learn.flows.transport import Transport, transport_of
from learn.models.base import POINTS_PER_PASS, ModelConfig, Network
from learn.models.networks import perceptron
from learn.operators import branches
from learn.operators.trunk import Trunk
from solvers.errors import InputError

Queries = Iterable[tuple[float, Tensor]]  # increasing times, each with ξ (dimensions, points)
Solution = Callable[[Tensor, Tensor, Tensor, float], Tensor]  # as a network's `forward`

UNITS = 1e15
RESIDUAL_STEP = 0.02  # in t/(1 + t)
RESIDUAL_POINTS = 2048  # in a batch, or as many as one function's sensors


class FlowNetwork(Network):
    knows = "many trajectories in the training window"
    settings: ClassVar[tuple[str, ...]] = (
        "sensors", "functions", "held_out", "residual", "residual_until", "depth", "batch_size",
    )  # fmt: skip
    negligible_loss = 1e-4
    unit: Tensor  # the RMS of U in the window
    seen: Tensor  # the least and the greatest of its initial data's `sizes`
    weakest: ClassVar[float] = 0.5  # of the least, below which its error outgrows the solution

    def __init__(self, config: ModelConfig, coordinates: Coordinates) -> None:
        super().__init__()
        self.config, self.coordinates = config, coordinates
        self.similarity = config.physics.similarity
        self.grid = (config.sensors,) * config.physics.dimensions
        self.register_buffer("unit", torch.ones(()))
        self.register_buffer("seen", torch.ones(2, 2))

    def begin(self, sampler: TrajectorySampler) -> None:  # type: ignore[override]
        draw = sampler.draw(32, seed=0, number=0)
        self.to(sampler.device)
        self.unit.copy_(draw.values.double().square().mean().sqrt())
        if not 1 / UNITS < self.unit < UNITS:
            raise InputError(
                f"the solutions' size on the window is {self.unit:.1e}, and float32 holds "
                f"{1 / UNITS:g} to {UNITS:g}: rescale the data, or widen the window"
            )
        self.seen.copy_(torch.stack(self.sizes(draw.profiles).aminmax(dim=0)))
        self.fit(draw.profiles / self.unit, sampler)

    def fit(self, profiles: Tensor, sampler: TrajectorySampler) -> None:
        """Fixes what is not trained, from profiles over `unit`."""

    def forward(self, profiles: Tensor, t: Tensor, xi: Tensor, latest: float) -> Tensor:
        """At t (functions, 1) up to `latest`, and ξ (dimensions, functions or 1, points)."""
        raise NotImplementedError

    def course(
        self, profiles: Tensor, queries: Queries, spill: float = math.inf
    ) -> Iterator[Tensor]:
        """(functions, points) for each query. A share `spill` may reach the box's edge."""
        raise NotImplementedError

    @staticmethod
    def sizes(profiles: Tensor) -> Tensor:
        """Each one's peak, and its sum of |u|."""
        return torch.stack([profiles.abs().amax(1), profiles.abs().sum(1)], 1)

    @property
    def transport(self) -> Transport:
        return transport_of(self.config, self.unit.device)

    def squared_error(self, *examples: Tensor) -> Tensor:
        return self.errors(self, *examples).square().sum()

    def errors(self, solution: Solution, *examples: Tensor) -> Tensor:
        """Flat, in its own variables. Their squares add up to the loss."""
        profiles, t, xi, values, later = examples
        gap = solution(profiles, t, xi.transpose(0, 1), self.config.horizon) - values
        terms = [self._own(gap, t) / gap.numel() ** 0.5]
        if weight := self.config.residual:
            count = max(RESIDUAL_POINTS // profiles.shape[1], 1)
            t = torch.expm1(later[:count] * math.log1p(self.config.residual_until))
            residual = self.residual(solution, profiles[:count], t)
            terms.append(self._own(residual, t) * (weight / residual.numel()) ** 0.5)
        return torch.cat([term.flatten() for term in terms])

    def residual(self, solution: Solution, profiles: Tensor, t: Tensor) -> Tensor:
        """∂U/∂τ less what the equation says that is, over a short step, at the sensors' ξ."""
        times = torch.cat([t, t + RESIDUAL_STEP * (1 + t)])
        both = solution(profiles.repeat(2, 1), times, self.sensors, self.config.residual_until)
        before, after = both.view(2, -1, *self.grid)
        duration = t.new_full((1,), RESIDUAL_STEP)
        advance = self.transport.stepper(self.transport.true_kernel, duration, rescale=True)
        return (after - advance(before)).flatten(1) / math.log1p(RESIDUAL_STEP)

    def _own(self, values: Tensor, t: Tensor) -> Tensor:
        scaled = scales(self.coordinates, "amplitude")
        return values / self.unit * (1.0 if scaled else self.similarity.amplitude_scale(t))

    @cached_property
    def sensors(self) -> Tensor:
        """Their places (dimensions, 1, sensors)."""
        xi = cube_centres(len(self.grid), self.config.sensors, self.config.box)
        return torch.tensor(xi).to(self.unit).flatten(1)[:, None]


class Pointwise(FlowNetwork):
    """A branch reads the initial data once, and a trunk takes each point and its time."""

    settings: ClassVar[tuple[str, ...]] = ("width", *FlowNetwork.settings, *Network.settings)
    defaults: ClassVar[dict[str, object]] = {
        "steps": 4000, "learning_rate": 3e-3, "schedule": "warm-cosine",
    }  # fmt: skip
    branch: Any

    def outputs(self, code: Tensor, inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, profiles: Tensor, t: Tensor, xi: Tensor, latest: float) -> Tensor:
        return self._values(self.branch(profiles / self.unit), t, xi)

    def course(
        self, profiles: Tensor, queries: Queries, spill: float = math.inf
    ) -> Iterator[Tensor]:
        code, most = self.branch(profiles / self.unit), POINTS_PER_PASS[profiles.device.type]
        for t, xi in queries:
            rows = []
            for part in code.split(max(most // xi.shape[1], 1)):
                at = code.new_full((len(part), 1), t)
                pieces = [self._values(part, at, each[:, None]) for each in xi.split(most, 1)]
                rows.append(torch.cat(pieces, 1))
            yield torch.where((xi.abs() <= self.config.box).all(0), torch.cat(rows), 0)

    def _values(self, code: Tensor, t: Tensor, xi: Tensor) -> Tensor:
        x = self.similarity.x(t, *xi)
        inputs, amplitude = in_own_variables(self.similarity, self.coordinates, t, x)
        factor = self.unit * amplitude / self.similarity.amplitude_scale(t)
        return self.outputs(code, inputs) * factor


class Branched(Pointwise):
    """The branches and the trunk of the heat equation's operators."""

    kind: ClassVar[Any]  # of its branch

    def __init__(self, config: ModelConfig, coordinates: Coordinates) -> None:
        super().__init__(config, coordinates)
        self.branch = self.kind(config)
        self.trunk = Trunk(len(self.grid) + 1, config.width, config.depth)

    def fit(self, profiles: Tensor, sampler: TrajectorySampler) -> None:
        self.branch.fit(profiles)

    def outputs(self, code: Tensor, inputs: Tensor) -> Tensor:
        return self.trunk(inputs, code)[..., 0]


class WithMlp(Branched):
    kind = branches.MlpBranch


class WithConvolutions(Branched):
    kind = branches.ConvBranch


class WithFilm(Branched):
    kind, defaults = branches.FilmBranch, Branched.defaults | {"learning_rate": 8e-3}


class FunctionFcn(Pointwise):
    """The paper's b + Σₖ Bₖ Tₖ(z), with the initial data in place of the time as B's input."""

    settings = ("rank", "activation", *Pointwise.settings)

    def __init__(self, config: ModelConfig, coordinates: Coordinates) -> None:
        super().__init__(config, coordinates)
        encoder = branches.principal_components(config)
        self.branch = nn.Sequential(encoder, perceptron(encoder.outputs, config.rank, config))
        self.trunk = perceptron(len(self.grid) + 1, config.rank, config)
        self.bias = nn.Parameter(torch.zeros(()))

    def fit(self, profiles: Tensor, sampler: TrajectorySampler) -> None:
        self.branch[0].fit(profiles[: branches.PROFILES_SEEN])

    def outputs(self, code: Tensor, inputs: Tensor) -> Tensor:
        last: Any = self.trunk[-1]  # which acts on B once, and not on each point
        features, weights = self.trunk[:-1](inputs), code @ last.weight
        return (features @ weights[..., None])[..., 0] + (code @ last.bias + self.bias)[:, None]
