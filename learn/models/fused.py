"""Training on an x86-64 CPU, where one kernel does a perceptron's passes in both ways."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from learn.models import fused_kernel
from solvers.backends import select_backend
from solvers.backends.cpu.jobs import run_in_parts
from solvers.backends.simd import CPU_FEATURES

POINTS_PER_PART = 128  # the fewest that are worth their own sum of gradients

_threads: ContextVar[int] = ContextVar("threads", default=0)


def can_run(layers: Sequence[Any]) -> bool:
    """For linear layers of one width."""
    weight = layers[0].weight
    usable = weight.is_cpu and weight.dtype == torch.float32 and "+fma" in CPU_FEATURES
    trained = all(layer.weight.requires_grad for layer in layers)
    return usable and trained and weight.shape[-2] % fused_kernel.PANEL == 0


def threads() -> int:
    return _threads.get()


def is_enabled() -> bool:
    return bool(_threads.get())


@contextmanager
def enabled() -> Iterator[None]:
    """The kernel takes PyTorch's threads, whose own would otherwise spin on the same cores."""
    before = torch.get_num_threads()
    token = _threads.set(min(before, select_backend("cpu").thread_count))  # type: ignore[attr-defined]
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
        _threads.reset(token)


def squared_error(body: Sequence[Any], inputs: Tensor, readout: Tensor, targets: Tensor) -> Tensor:
    """For each run of a stack, the mean of (body(inputs) · readout − targets)².

    `inputs` get no gradient.
    """
    parameters = [tensor for layer in body[::2] for tensor in (layer.weight, layer.bias)]
    readout = readout.expand(*targets.shape[:2], -1)
    return _SquaredError.apply(isinstance(body[1], nn.GELU), inputs, readout, targets, *parameters)


class _SquaredError(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, gelu: bool, inputs: Tensor, readout: Tensor, targets: Tensor, *layers: Tensor
    ) -> Tensor:
        matrices, biases = layers[::2], layers[1::2]
        pieces = zip(matrices, biases, strict=True)
        weights = torch.cat([p for matrix, bias in pieces for p in (matrix.mT, bias[:, None])], 1)
        back_weights = torch.cat(matrices[1:] or [weights], 1)
        (runs, width, features), depth = matrices[0].shape, len(matrices)
        # A run is split in the same way in any stack, so that its sums are the same.
        points = targets[0].numel()
        parts = max(min(threads(), points // POINTS_PER_PART), 1)

        residuals, readout_gradients = torch.empty(targets.shape), torch.zeros(readout.shape)
        gradients = torch.empty(runs, parts, weights[0].numel())
        tensors = (
            inputs.flatten(1), targets, readout, weights.flatten(1), back_weights.flatten(1),
            residuals, gradients, readout_gradients,
        )  # fmt: skip
        arrays = [np.ascontiguousarray(tensor.detach().numpy()) for tensor in tensors]
        arrays.append(np.array([features, depth, gelu]))
        work, scratch = runs * points * width * depth, fused_kernel.scratch_bytes(depth, width)
        run_in_parts(fused_kernel.squared_errors, arrays, threads(), runs * parts, work, scratch)

        context.found = residuals, readout_gradients, gradients
        context.rows = [rows for matrix in matrices for rows in (matrix.shape[2], 1)]
        return residuals.square().mean((1, 2))

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        residuals, readout_gradients, gradients = context.found
        scale = outer[:, None, None] * (2 / residuals[0].numel())
        total = gradients.sum(1).view(len(outer), sum(context.rows), -1).mul_(scale)
        pieces = total.split(context.rows, 1)
        layers = (piece[:, 0] if place % 2 else piece.mT for place, piece in enumerate(pieces))
        return None, None, readout_gradients * scale, residuals * -scale, *layers
