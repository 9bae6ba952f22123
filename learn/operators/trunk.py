"""The tanh perceptron of points, with the derivatives of the heat equation carried through it.

A jet is a value, its ∂ₓ, and its (∂_τ − ∂ₓₓ). That is all that a layer needs of the one before, so
a residual costs three passes forward, where nested autograd takes several backward ones.
"""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from learn.models import fused
from learn.operators import trunk_kernel
from solvers.backends.cpu.jobs import run_in_parts

FUNCTIONS_AT_ONCE = 16
RIDGE = 1e-13  # keeps weights small enough for float32


class Trunk(nn.Module):
    """A layer is tanh((1 + γ)(Wh + b) + β). `film` (functions, depth, 2, width) has γ and β."""

    def __init__(self, features: int, width: int, depth: int, outputs: int = 1) -> None:
        super().__init__()
        sizes = pairwise([features, *[width] * depth])
        self.layers: Any = nn.ModuleList(nn.Linear(*size) for size in sizes)
        self.last = nn.Linear(width, outputs)
        layers: Any = self.layers
        for layer in layers:
            nn.init.xavier_normal_(layer.weight)
        nn.init.normal_(layers[0].weight, std=features**-0.5)
        nn.init.zeros_(self.last.weight)
        nn.init.zeros_(self.last.bias)

    def forward(self, features: Tensor, film: Tensor) -> Tensor:
        """From (functions, points, features) to (functions, points, outputs)."""
        for layer, (gain, shift) in zip(self.layers, _by_layer(film), strict=True):
            features = torch.tanh(torch.addcmul(shift, 1 + gain, layer(features)))
        return self.last(features)

    def squared_error(self, jets: Tensor, film: Tensor, mix: Tensor, targets: Tensor) -> Tensor:
        """The mean over points of |mix · (the jet of the outputs) − targets|².

        `jets` is (functions, 3, points, features) and `mix` is (functions, 3, points).
        """
        if fused.is_enabled():
            weights = [t for layer in (*self.layers, self.last) for t in (layer.weight, layer.bias)]
            return _SquaredError.apply(jets, film, mix, targets, *weights)
        outputs = self.mixed(jets, film, mix) @ self.last.weight.T
        return (outputs + mix[:, 0, :, None] * self.last.bias - targets).square().sum(2).mean()

    @torch.no_grad()
    def solve_last_layer(
        self, jets: Tensor, film: Tensor, mix: Tensor, targets: Tensor, norm: Tensor
    ) -> None:
        """By least squares. `norm` (points, points) acts on each function's residuals first."""
        parts = zip(*(part.split(FUNCTIONS_AT_ONCE) for part in (jets, film, mix)), strict=True)
        mixed = torch.cat([self.mixed(*part) for part in parts])
        rows = torch.cat([mixed, mix[:, 0, :, None]], 2)
        rows, targets = ((norm @ part.double()).flatten(0, 1) for part in (rows, targets))
        curvature = rows.T @ rows
        curvature.diagonal().add_(RIDGE * curvature.diagonal().mean())
        found = torch.linalg.solve_ex(curvature, rows.T @ targets).result
        self.last.weight.copy_(found[:-1].T)
        self.last.bias.copy_(found[-1])

    def mixed(self, jets: Tensor, film: Tensor, mix: Tensor) -> Tensor:
        """mix · (the jet of the last hidden layer)."""
        for layer, (gain, shift) in zip(self.layers, _by_layer(film), strict=True):
            value, slope, change = ((1 + gain)[:, None] * (jets @ layer.weight.T)).unbind(1)
            value = torch.tanh(value + (1 + gain) * layer.bias + shift)
            parts = torch.stack([slope, change + 2 * value * slope**2], 1)
            jets = torch.cat([value[:, None], (1 - value**2)[:, None] * parts], 1)
        return (mix[..., None] * jets).sum(1)


def _by_layer(film: Tensor) -> Tensor:
    return film.permute(1, 2, 0, 3)[:, :, :, None]


class _SquaredError(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, jets: Tensor, film: Tensor, mix: Tensor, targets: Tensor, *layers: Tensor
    ) -> Tensor:
        *hidden, last, offsets = layers
        pieces = zip(hidden[::2], hidden[1::2], strict=True)
        rows = [piece for matrix, bias in pieces for piece in (matrix.T, bias[None])]
        weights, back_weights = torch.cat([*rows, last]), torch.cat(hidden[2::2] or [last])
        (functions, depth, _, width), threads = film.shape, min(fused.threads(), len(film))

        residuals, film_gradients = torch.empty(targets.shape), torch.zeros(film.shape)
        gradients = torch.zeros(threads, weights.numel())
        tensors = (
            jets.flatten(1), film, mix, targets - mix[:, 0, :, None] * offsets,
            weights.flatten(), back_weights.flatten(), residuals, gradients, film_gradients,
        )  # fmt: skip
        arrays = [np.ascontiguousarray(tensor.detach().numpy()) for tensor in tensors]
        scratch = trunk_kernel.scratch_bytes(mix.shape[2], depth, width)
        work = mix.numel() * width**2
        run_in_parts(trunk_kernel.squared_error, arrays, threads, functions, work, scratch)

        context.found = gradients, film_gradients, (residuals * mix[:, 0, :, None]).sum((0, 1))
        context.rows, context.points = [*map(len, rows), len(last)], mix[:, 0].numel()
        return residuals.square().sum() / context.points

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        gradients, film, offsets = context.found
        scale = outer * (2 / context.points)
        *pieces, last = (gradients.sum(0) * scale).view(sum(context.rows), -1).split(context.rows)
        hidden = (piece[0] if place % 2 else piece.T for place, piece in enumerate(pieces))
        return None, film * scale, None, None, *hidden, last, offsets * scale
