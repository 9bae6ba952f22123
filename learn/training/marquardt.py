"""Levenberg–Marquardt, for models of a few hundred weights that must fit to many digits."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from learn.training.trainee import Trainee

FIRST_DAMPING, LEAST_DAMPING, MOST_DAMPING = 1e-2, 1e-12, 1e6
ATTEMPTS = 8


class LevenbergMarquardt(ExitStack):
    """One damped Gauss–Newton step on each fresh batch.

    A network has flat `weights`, and `prior`, `misfits` and `linearised` as `KernelSum` does.
    """

    def __init__(self, stack: Sequence[Trainee]) -> None:
        super().__init__()
        (self._trainee,) = stack
        self._network: Any = self._trainee.model.network
        self._damping = float(self._trainee.memory.get("damping", FIRST_DAMPING))

    def step(self, examples: Sequence[Tensor], decay: float) -> dict[str, Tensor]:
        """Returns the loss before it."""
        weights, (anchor, firmness) = self._network.weights.data, self._network.prior()
        misfits = self._network.misfits(*(part[0] for part in examples))

        def loss(trial: Tensor) -> Tensor:
            parts = [firmness * (trial - anchor), *(misfit(trial[None]) for misfit in misfits)]
            return torch.cat(parts).square().sum()

        curvature, slope = torch.diag(firmness**2), firmness**2 * (weights - anchor)
        for misfit in misfits:
            residuals, jacobian = self._network.linearised(misfit, examples[1].numel())
            curvature += jacobian.T @ jacobian
            slope += residuals @ jacobian

        before, identity = loss(weights), torch.eye(len(weights)).to(weights)
        for _ in range(ATTEMPTS):
            factor = torch.linalg.cholesky_ex(curvature + self._damping * identity).L
            trial = weights - torch.cholesky_solve(slope[:, None], factor)[:, 0]
            if loss(trial) < before:
                weights.copy_(trial)
                self._damping = max(self._damping / 4, LEAST_DAMPING)
                break
            self._damping = min(self._damping * 4, MOST_DAMPING)
        return {"loss": before}

    def hand_back(self) -> None:
        self._trainee.memory = {"damping": torch.tensor(self._damping, dtype=torch.float64)}
