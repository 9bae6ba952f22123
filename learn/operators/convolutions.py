"""The post's nine convolutions and their mean, along a line or over a plane."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from learn.models import fused
from learn.models.base import ModelConfig
from learn.operators import convolution_kernel as kernel
from learn.operators.convolution_kernel import MARGIN, TAPS
from solvers.backends.cpu.jobs import run_in_parts

CHANNELS = 1, 8, 16, *[32] * 7
COARSEST = 8  # points an axis
SLOWER = 50  # than the rest do they learn, or whitening would magnify their steps


class Convolutions(nn.Module):
    """From (functions, sensors), flat, to (functions, 32).

    On an unbounded domain the first layers halve the grid. Otherwise no feature there would see
    both the data and an edge, and their mean could not tell where the data are.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.grid = (config.sensors,) * config.physics.dimensions
        self.halvings = math.ceil(math.log2(config.sensors / COARSEST)) if config.box else 0
        self.layers: Any = nn.ModuleList()
        for pair in pairwise(CHANNELS):
            self.layers.append(layer := (nn.Conv1d, nn.Conv2d)[len(self.grid) - 1](*pair, TAPS))
            nn.init.normal_(layer.weight, std=SLOWER * math.sqrt(2 / layer.weight[0].numel()))
            nn.init.normal_(layer.bias, std=0.3)  # type: ignore[arg-type]

    def forward(self, profiles: Tensor) -> Tensor:
        if len(self.grid) == 1 and not self.halvings and fused.is_enabled():
            return _Means.apply(profiles, *self.layers.parameters())
        values, convolve = profiles.view(-1, 1, *self.grid), (torch.conv1d, torch.conv2d)
        for number, layer in enumerate(self.layers):
            settings = layer.weight / SLOWER, layer.bias, 1 + (number < self.halvings), MARGIN
            values = nn.functional.gelu(convolve[len(self.grid) - 1](values, *settings))
        return values.flatten(2).mean(2)


class _Means(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, profiles: Tensor, *layers: Tensor) -> Tensor:
        profiles = nn.functional.pad(profiles, (MARGIN, MARGIN))
        (count, rows), width = profiles.shape, kernel.padded(max(CHANNELS))
        kept = torch.empty(len(CHANNELS) - 1, count, 2, rows * width)
        weights, means = torch.cat([t.flatten() for t in layers]), torch.empty(count, CHANNELS[-1])
        scale, threads = np.array([1 / SLOWER], np.float32), min(fused.threads(), count)
        given = profiles.numpy(), weights.numpy(), scale, np.array(CHANNELS), kept.numpy()

        def run(work: Any, *more: Tensor) -> None:
            arrays = [*given, *(tensor.numpy() for tensor in more)]
            run_in_parts(work, arrays, threads, count, kept.numel(), kernel.scratch_bytes(width))

        run(kernel.forward, means)
        context.run, context.layers, context.shape = run, layers, (threads, len(weights))
        return means

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        context.run(kernel.backward, outer.contiguous(), gradients := torch.zeros(context.shape))
        del context.run  # it has overwritten what a second pass would need
        pieces = gradients.sum(0).split([layer.numel() for layer in context.layers])
        return None, *map(Tensor.view_as, pieces, context.layers)
