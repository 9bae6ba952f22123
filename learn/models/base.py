"""What a network is made from, and what it offers to a model and to the training loop."""

import math
from collections.abc import Callable
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import AfterValidator, Field
from torch import Tensor, nn

from learn.sampler import Sampler
from solvers.equations import EQUATIONS, Equation
from solvers.points import real_number
from solvers.settings import Count, Number, Settings

POINTS_PER_PASS = {"cpu": 4096, "cuda": 2**20}  # on a CPU, activations then stay in cache

Amount = Annotated[Number, Field(ge=0)]
MakeModule = Callable[[int], nn.Module]  # from the number of inputs


def _known(equation: str) -> str:
    if equation not in EQUATIONS:
        raise ValueError(f"should be one of {', '.join(EQUATIONS)}")
    return equation


class ModelConfig(Settings):
    equation: Annotated[str, AfterValidator(_known)]
    network: str
    width: Annotated[Count, Field(le=2**16)] = 64  # or the number of heat kernels
    depth: Annotated[Count, Field(le=256)] = 4  # hidden layers; an FCN has that many twice
    activation: Literal["silu", "gelu"] = "silu"
    rank: Annotated[Count, Field(le=2**16)] = 128  # an FCN's K
    sensors: Annotated[Count, Field(le=1025)] = 51  # the values of a profile that an operator sees
    # The rest are a flow map's, and 0 in other models. It has `sensors` an axis, across ±box.
    box: Amount = 0.0
    viscosity: Amount = 0.0
    horizon: Amount = 0.0
    residual: Amount = 0.0  # the weight of that term of its loss
    residual_until: Amount = 0.0

    @property
    def physics(self) -> Equation:
        return EQUATIONS[self.equation]


class Network(nn.Module):
    """Maps inputs (groups, points, features) to values (groups, points).

    The features are a point and then its time, which a group shares.
    """

    knows: ClassVar[str] = "the data in the training window"
    settings: ClassVar[tuple[str, ...]] = ("steps", "batch_size", "learning_rate", "schedule")
    # Whether it also runs with a first axis of runs on its weights, inputs and results.
    stacks: ClassVar[bool] = False
    few_weights: ClassVar[bool] = False  # whether Levenberg–Marquardt trains it, and not AdamW
    negligible_loss: ClassVar[float] = 0.0  # a rise from below it is no divergence
    tolerance: ClassVar[float] = 0.01  # of the checks on an operator's predictions
    random: ClassVar[bool] = False  # whether a step may draw random numbers
    problems: ClassVar[tuple[str, ...]] = ()  # those that it is for, if they are not a dataset's
    defaults: ClassVar[dict[str, object]] = {}  # of its settings, where they are not a run's own
    # Whether it is self-similar by construction, and so takes and gives physical values.
    self_similar: ClassVar[bool] = False

    def begin(self, sampler: Sampler) -> None:
        """Called before the first step of a training."""

    def end(self, sampler: Sampler) -> None:
        """Called after its last step."""

    def fits_kernel(self) -> bool:
        """Whether a CPU can train it in a kernel of `fused`."""
        return False

    def squared_error(self, *examples: Tensor) -> Tensor:
        inputs, targets = examples
        return (self(inputs) - targets).square().mean((-2, -1))


def tolerance_of(given: float | None, network: Network) -> float:
    """Infinity turns the checks off."""
    if given is None:
        return network.tolerance
    return math.inf if np.array_equal(given, math.inf) else real_number(given, "tolerance", 0)
