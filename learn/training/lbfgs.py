"""L-BFGS, to finish what Adam began."""

from collections.abc import Sequence
from contextlib import ExitStack

import torch
from torch import Tensor

from learn.models import fused
from learn.training.trainee import Trainee

ITERATIONS = 100
BATCH_SIZE = 8192


class Lbfgs(ExitStack):
    """A step is many iterations on one large batch, since curvature needs a fixed loss."""

    def __init__(self, stack: Sequence[Trainee]) -> None:
        super().__init__()
        (trainee,) = stack
        self._network = trainee.model.network
        if self._network.fits_kernel():
            self.enter_context(fused.enabled())

    def step(self, examples: Sequence[Tensor], decay: float) -> dict[str, Tensor]:
        """Returns the loss before it."""
        optimizer = torch.optim.LBFGS(
            self._network.parameters(), max_iter=ITERATIONS, history_size=30,
            tolerance_grad=0, tolerance_change=0, line_search_fn="strong_wolfe",
        )  # fmt: skip
        own = [part[0] for part in examples]
        with torch.no_grad():
            before = self._network.squared_error(*own)

        def relative_loss() -> Tensor:
            """PyTorch drops curvature below a fixed size, which a small loss would be all of."""
            optimizer.zero_grad()
            (loss := self._network.squared_error(*own) * (1e3 / before)).backward()
            return loss

        optimizer.step(relative_loss)
        optimizer.zero_grad()
        return {"loss": before}

    def hand_back(self) -> None:
        """It trains the model itself, and keeps nothing between rounds."""
