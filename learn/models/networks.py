"""The paper's two networks. Neither knows which variables it is given."""

import math
from itertools import pairwise
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from learn.models import fused
from learn.models.base import ModelConfig, Network
from solvers.backends.simd import CPU_FEATURES

ACTIVATIONS = {"silu": nn.SiLU, "gelu": nn.GELU}
# Multiplications, below which oneDNN's set-up costs more than it saves.
SMALLEST_CONVOLUTION = 2**24 if "+avx512f" in CPU_FEATURES else math.inf


class Dense(nn.Linear):
    """A linear layer, or a stack of them. On a CPU a large one runs as a 1×1 convolution, since
    only those get oneDNN, which uses AVX-512 where the BLAS that PyTorch ships may not.
    """

    def forward(self, input: Tensor) -> Tensor:
        if self.weight.ndim == 3:
            output = torch.baddbmm(self.bias[:, None], input.flatten(1, -2), self.weight.mT)
            return output.view(*input.shape[:-1], -1)
        if not input.is_cpu or input.numel() * self.out_features < SMALLEST_CONVOLUTION:
            return super().forward(input)
        image = input.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)  # channels last
        output = nn.functional.conv2d(image, self.weight[:, :, None, None], self.bias)
        return output.permute(0, 2, 3, 1).reshape(*input.shape[:-1], -1)


def perceptron(inputs: int, outputs: int, config: ModelConfig) -> nn.Sequential:
    layers: list[nn.Module] = []
    for size, next_size in pairwise([inputs, *[config.width] * config.depth]):
        layers += [Dense(size, next_size), ACTIVATIONS[config.activation]()]
    return nn.Sequential(*layers, Dense(config.width, outputs))


class Perceptron(Network):
    """The last hidden features of a perceptron, read out by weights that may depend on the time."""

    settings: ClassVar[tuple[str, ...]] = ("width", "depth", "activation", *Network.settings)
    stacks = True

    def body(self) -> list[nn.Module]:
        """That perceptron's layers and activations, without its last layer."""
        raise NotImplementedError

    def readout(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Weights (groups or 1, width) and offsets (groups or 1, 1)."""
        raise NotImplementedError

    def forward(self, inputs: Tensor) -> Tensor:
        features, (weights, offsets) = inputs, self.readout(inputs)
        for layer in self.body():
            features = layer(features)
        return torch.einsum("...pw,...w->...p", features, weights) + offsets

    def fits_kernel(self) -> bool:
        return fused.can_run(self.body()[::2])

    def squared_error(self, *examples: Tensor) -> Tensor:
        inputs, targets = examples
        if not fused.is_enabled():
            return super().squared_error(inputs, targets)
        weights, offsets = self.readout(inputs)
        return fused.squared_error(self.body(), inputs, weights, targets - offsets)


class MLP(Perceptron):
    """f(z), with z the point and its time."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.layers = perceptron(config.physics.dimensions + 1, 1, config)

    def body(self) -> list[nn.Module]:
        return list(self.layers)[:-1]

    def readout(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        last: Any = self.layers[-1]
        return last.weight, last.bias[..., None]


class FCN(Perceptron):
    """b + Σₖ Bₖ(s) Tₖ(z). The branch B, and with it T's last layer, run once for each time s."""

    settings: ClassVar[tuple[str, ...]] = ("rank", *Perceptron.settings)

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.branch = perceptron(1, config.rank, config)
        self.trunk = perceptron(config.physics.dimensions + 1, config.rank, config)
        self.bias = nn.Parameter(torch.zeros(()))

    def body(self) -> list[nn.Module]:
        return list(self.trunk)[:-1]

    def readout(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        last: Any = self.trunk[-1]
        coefficients = self.branch(inputs[..., 0, -1:])
        offsets = (coefficients * last.bias[..., None, :]).sum(-1) + self.bias[..., None]
        return coefficients @ last.weight, offsets[..., None]
