"""A model in training, with all that it takes to go on."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field
from torch import Tensor

from solvers.settings import Count, Finite, Positive, Settings

Schedule = Literal["constant", "cosine", "warm-cosine"]

BLOW_UP = 10  # times the first loss, at which a run that ends there has diverged


class Recipe(Settings):
    """For AdamW, with PyTorch's defaults for the rest. Heat kernels take no learning rate."""

    steps: Count
    batch_size: Count
    learning_rate: Positive = 1e-3
    schedule: Schedule = "constant"
    weight_decay: Annotated[Finite, Field(ge=0)] = 1e-2
    clip: Positive | None = None  # of the gradient's norm
    lbfgs_rounds: Annotated[int, Field(strict=True, ge=0)] = 0  # after the steps

    @property
    def total(self) -> int:
        return self.steps + self.lbfgs_rounds

    def decay_at(self, step: int) -> float:
        """Warm-cosine holds the rate for the first eleventh, and ends at a hundredth of it."""
        warm, floor = {"constant": (0, 1), "cosine": (0, 0), "warm-cosine": (1 / 11, 0.01)}[
            self.schedule
        ]
        share = max(step / self.steps - warm, 0) / (1 - warm)
        return floor + (1 - floor) * (1 + math.cos(math.pi * share)) / 2


@dataclass
class Trainee:
    """Its random numbers follow from the seed and the step, so those are its random state."""

    model: Any  # a `Model` with its `Sampler`, or an `Operator` with its `ResidualSampler`
    sampler: Any
    recipe: Recipe
    seed: int
    validate: Callable[[Any], dict[str, float]] | None = None  # figures to watch, of the model
    # The loss and other figures, for each step so far. NaN is where one was not measured.
    curves: dict[str, np.ndarray] = field(default_factory=lambda: {"loss": np.zeros(0, np.float32)})
    memory: dict[str, Tensor] = field(default_factory=dict)  # the optimizer's

    @property
    def losses(self) -> np.ndarray:
        return self.curves["loss"]

    @property
    def diverged(self) -> bool:
        last = self.losses[-1 - len(self.losses) // 20 :]
        finite = all(weight.isfinite().all() for weight in self.model.parameters())
        first = np.maximum(self.losses[0], self.model.network.negligible_loss)
        return not (finite and np.median(last) <= BLOW_UP * first < np.inf)
