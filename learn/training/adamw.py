"""AdamW on a stack of networks, in the way that is fastest on their device."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from itertools import groupby
from typing import Any, Self

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from learn.models import fused
from learn.models.base import POINTS_PER_PASS
from learn.training.trainee import Trainee

Step = Callable[[Sequence[Tensor], Any], dict[str, Tensor]]

STEPS_BEFORE_GRAPH = 8  # which let cuBLAS set itself up
ALIGNMENT = 16  # of a run's row, so that vector instructions treat it alike in any stack


class AdamW(ExitStack):
    """Each run has a row of one table of weights, and no arithmetic mixes rows."""

    def __init__(self, stack: Sequence[Trainee]) -> None:
        super().__init__()
        self._stack, networks = stack, [trainee.model.network for trainee in stack]
        self._network = network = deepcopy(networks[0]).train()
        trained = [name for name, weight in network.named_parameters() if weight.requires_grad]
        like, lead = network.get_parameter(trained[0]), (len(stack),) * network.stacks
        sizes = [network.get_parameter(name).numel() for name in trained]
        sizes.append(-sum(sizes) % ALIGNMENT)
        self._tables = like.new_zeros(4, len(stack), sum(sizes))
        self._weights, self._gradients, *_ = self._tables
        views = self._weights.split(sizes, 1), self._gradients.split(sizes, 1)

        for name, weight in network.named_parameters():
            each = [own.get_parameter(name).data for own in networks]
            weight.data = torch.stack(each).view(lead + weight.shape)
        self._trained, self._sums = [*map(network.get_parameter, trained)], []
        for weight, values, gradients in zip(self._trained, *views, strict=False):
            weight.data = values.view(weight.shape).copy_(weight.data)
            self._sums.append(gradients.view(weight.shape))
        for row, trainee in enumerate(stack):
            if trainee.memory:
                self._tables[2:, row] = trainee.memory["moments"]

        rates = [
            (rate, len([*run])) for rate, run in groupby(t.recipe.learning_rate for t in stack)
        ]
        self._rates, self._rows = zip(*rates, strict=True)
        self._taken = torch.full((len(rates),), float(len(stack[0].losses)), device=like.device)
        self._groups = [*zip(self._tables.split(self._rows, 1), self._taken, strict=True)]
        self._in_kernel, self._recipe = network.fits_kernel(), stack[0].recipe
        self._update: Step = self._step
        if like.is_cuda and not network.random:
            self._update = _Graphed(self._step)

    def __enter__(self) -> Self:
        # It refers back to this, and the collector could free its graph during a later capture.
        self.callback(delattr, self, "_update")
        if self._in_kernel:
            self.enter_context(fused.enabled())
        # A residual is a small difference of large terms, which TF32 would drown.
        if self._weights.is_cuda and not self._stack[0].model.config.residual:
            self.enter_context(_tensor_cores())
        return self

    def step(self, examples: Sequence[Tensor], decay: float) -> dict[str, Tensor]:
        """Returns each run's loss before it and, if gradients are clipped, their norm."""
        return self._update(examples, decay)

    def hand_back(self) -> None:
        state, stacks = self._network.state_dict(), self._network.stacks
        for row, trainee in enumerate(self._stack):
            own = {name: value[row] if stacks else value for name, value in state.items()}
            trainee.model.network.load_state_dict(own)
            trainee.memory = {"moments": self._tables[2:, row]}

    def _step(self, examples: Sequence[Tensor], decay: float | Tensor) -> dict[str, Tensor]:
        self._gradients.zero_()
        if not self._network.stacks:  # and it may treat a batch as a whole
            found = {"loss": self._backward([part[0].to(self._weights) for part in examples])}
        elif self._in_kernel:
            found = {"loss": self._backward(examples)}
        else:
            _, groups, points = examples[-1].shape
            size = max(1, POINTS_PER_PASS[self._weights.device.type] // points)
            parts = zip(*(part.split(size, 1) for part in examples), strict=True)
            losses = [self._backward(part, part[0].shape[1] / groups) for part in parts]
            found = {"loss": torch.stack(losses).sum(0)}
        if clip := self._recipe.clip:
            found["gradient norm"] = norms = self._gradients.norm(dim=1)
            self._gradients.mul_((clip / norms[:, None]).clamp(max=1))
        for rate, (tables, taken) in zip(self._rates, self._groups, strict=True):
            weights, gradients, means, squares = ([table] for table in tables)
            adamw(
                weights, gradients, means, squares, [], [taken], lr=rate * decay,
                beta1=0.9, beta2=0.999, weight_decay=self._recipe.weight_decay, eps=1e-8,
                amsgrad=False, maximize=False, fused=True, capturable=taken.is_cuda,
            )  # fmt: skip
        return found

    def _backward(self, examples: Sequence[Tensor], share: float = 1.0) -> Tensor:
        losses = self._network.squared_error(*examples)
        outer = torch.full_like(losses, share)
        gradients = torch.autograd.grad(losses, self._trained, outer, materialize_grads=True)
        for total, gradient in zip(self._sums, gradients, strict=True):
            total.add_(gradient)
        return losses.detach() * share


class _Graphed:
    """Replays a step as a CUDA graph, since its kernels take less time than their launches."""

    def __init__(self, step: Step) -> None:
        self._step, self._taken = step, 0
        self._graph, self._side_stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def __call__(self, examples: Sequence[Tensor], decay: float) -> dict[str, Tensor]:
        self._taken += 1
        if self._taken == 1:
            self._held = [part.clone() for part in examples], torch.zeros((), device="cuda")
        for held, new in zip(self._held[0], examples, strict=True):
            held.copy_(new)
        self._held[1].fill_(decay)
        if self._taken <= STEPS_BEFORE_GRAPH:  # a capture wants them off the default stream
            self._side_stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._side_stream):
                self._found = self._step(*self._held)
            torch.cuda.current_stream().wait_stream(self._side_stream)
            return self._found
        if self._taken == STEPS_BEFORE_GRAPH + 1:
            with torch.cuda.graph(self._graph, stream=self._side_stream):
                self._found = self._step(*self._held)
        self._graph.replay()
        return self._found


@contextmanager
def _tensor_cores() -> Iterator[None]:
    """TF32 products, whose rounding of 5e-4 in each term lies far below a network's error."""
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        yield
    finally:
        matmul.fp32_precision = before
