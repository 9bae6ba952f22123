"""Training as most people write it: `nn.Linear`, float32, AdamW, and every point on its own."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from learn import Model, Recipe
from learn.models.networks import MLP
from learn.sampler import Batch


def train_eagerly(model: Model, batches: Sequence[Batch], recipe: Recipe) -> Callable[[], Model]:
    """The loop, with its data in memory and in the model's own variables beforehand."""
    network: Any = model.network
    examples = map(model.examples, batches)
    data = [(inputs.flatten(0, 1), targets.reshape(-1, 1)) for inputs, targets in examples]

    def plain(layers: Any, values: Tensor) -> Tensor:
        for layer in layers:
            linear = isinstance(layer, nn.Linear)
            values = (
                nn.functional.linear(values, layer.weight, layer.bias) if linear else layer(values)
            )
        return values

    def predict(inputs: Tensor) -> Tensor:
        if isinstance(network, MLP):
            return plain(network.layers, inputs)
        terms = plain(network.branch, inputs[:, -1:]) * plain(network.trunk, inputs)
        return terms.sum(1, keepdim=True) + network.bias

    def loop() -> Model:
        optimizer = torch.optim.AdamW(model.parameters())
        for step, (inputs, targets) in enumerate(data):
            optimizer.param_groups[0]["lr"] = recipe.learning_rate * recipe.decay_at(step)
            optimizer.zero_grad()
            nn.functional.mse_loss(predict(inputs), targets).backward()
            optimizer.step()
        return model

    return loop
