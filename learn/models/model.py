"""A network together with the variables that it learns in."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from learn.coordinates import COORDINATES, PAIR, Coordinates, in_own_variables
from learn.flows.model import FLOWS, FlowMap
from learn.models.base import POINTS_PER_PASS, MakeModule, ModelConfig, Network
from learn.models.heat_kernels import HeatKernels
from learn.models.networks import FCN, MLP
from learn.models.own_module import OwnModule
from learn.models.physics_informed import PhysicsInformed
from learn.operators.model import OPERATORS, Operator
from learn.sampler import Batch, Sampler
from solvers.errors import InputError
from solvers.points import physical_points

NETWORKS: dict[str, type[Network]] = {
    "mlp": MLP,
    "fcn": FCN,
    "heat-kernel": HeatKernels,
    "physics-informed": PhysicsInformed,
}
BUILT_IN = {*NETWORKS, *OPERATORS, *FLOWS}


class Model(nn.Module):
    """Takes and gives physical values, whichever variables its network sees.

    `module` makes the network, if the config names one of the user's own.
    """

    def __init__(
        self, config: ModelConfig, coordinates: Coordinates, module: MakeModule | None = None
    ) -> None:
        super().__init__()
        if coordinates not in COORDINATES:
            raise InputError(f"coordinates are {', '.join(COORDINATES)}, not {coordinates!r}")
        self.config, self.coordinates, self.physics = config, coordinates, config.physics
        if config.network in NETWORKS:
            self.network = NETWORKS[config.network](config)
        elif module:
            self.network = OwnModule(module, self.physics.dimensions + 1)
        else:
            raise InputError(
                f"{config.network} is not one of selfsim's networks ({', '.join(NETWORKS)}): "
                "pass the function that makes it as module="
            )
        if self.network.self_similar and coordinates != "ssv":
            raise InputError(f"{config.network} is self-similar: its coordinates are ssv")

    def forward(self, t: Tensor, x: Tensor) -> Tensor:
        """Values (groups, points) at times (groups, 1) and points (dimensions, groups, points)."""
        inputs, amplitude = self._in_own_variables(t, x)
        return self.network(inputs) * amplitude

    def examples(self, batch: Batch, sampler: Sampler | None = None) -> tuple[Tensor, Tensor]:
        """The network's inputs, and the values that it should give."""
        inputs, amplitude = self._in_own_variables(batch.t, batch.x)
        return inputs, batch.u / amplitude

    def loss(self, batch: Batch) -> Tensor:
        """The mean squared error in the model's own variables."""
        return self.network.squared_error(*self.examples(batch))

    def _in_own_variables(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor | float]:
        own = "physical" if self.network.self_similar else self.coordinates
        return in_own_variables(self.physics.similarity, own, t, x.unbind())

    @torch.inference_mode()
    def predict(self, t: ArrayLike, x: ArrayLike, y: ArrayLike | None = None) -> np.ndarray:
        """Physical values at physical times and points, which broadcast against each other."""
        arrays = np.stack(physical_points(self.physics.dimensions, t, x, y))
        if (arrays[0] < 0).any():
            raise InputError(f"t = {arrays[0].min():g} is before the initial data")
        weight, values = next(self.parameters()), [torch.empty(0)]
        columns = torch.from_numpy(arrays).reshape(len(arrays), -1).to(weight)
        self.eval()
        for part in columns.split(POINTS_PER_PASS[weight.device.type], 1) if arrays.size else ():
            if (part[0] == part[0, 0]).all():  # one time, so one group
                values.append(self(part[:1, :1], part[1:, None]).ravel().cpu())
            else:
                values.append(self(part[0, :, None], part[1:, :, None]).ravel().cpu())
        return torch.cat(values).numpy().astype(float).reshape(arrays.shape[1:])


def new_model(config: ModelConfig, coordinates: Coordinates, module: MakeModule | None) -> Any:
    """A `FlowMap` or an `Operator` if the config names one, and otherwise a `Model`."""
    if config.network in FLOWS:
        return FlowMap(config, coordinates)
    return Operator(config) if config.network in OPERATORS else Model(config, coordinates, module)


def seeded_model(
    config: ModelConfig, coordinates: Coordinates, seed: int, module: MakeModule | None = None
) -> Any:
    """The seed alone decides its starting weights."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return new_model(config, coordinates, module)


def paired_models(config: ModelConfig, seed: int, module: MakeModule | None = None) -> list[Model]:
    """A physical and an SSV model with the same starting weights."""
    return [seeded_model(config, coordinates, seed, module) for coordinates in PAIR]
