"""The CPU's training kernel against PyTorch's autograd, in float64."""

import copy

import pytest
import torch

import learn
from learn.models import fused
from learn.sampler import Batch
from learn.training.adamw import AdamW
from learn.training.trainee import Trainee

pytestmark = pytest.mark.skipif("+fma" not in fused.CPU_FEATURES, reason="the kernel is for x86-64")


@pytest.mark.parametrize("spread", [1, 300])  # which saturates the activations
@pytest.mark.parametrize(
    ("equation", "network", "activation", "width", "depth", "groups"),
    [
        ("navier-stokes", "mlp", "silu", 128, 5, 37),
        ("navier-stokes", "fcn", "silu", 192, 2, 13),
        ("burgers", "fcn", "gelu", 64, 4, 64),
        ("burgers", "mlp", "gelu", 64, 1, 1),
    ],
)
def test_loss_and_gradients(equation, network, activation, width, depth, groups, spread):
    shape = {"activation": activation, "width": width, "depth": depth}
    config = learn.ModelConfig(equation=equation, network=network, **shape)
    model, generator = learn.paired_models(config, seed=0)[1], torch.Generator().manual_seed(0)
    sizes = (groups, 1), (model.physics.dimensions, groups, 16), (groups, 16)
    t, x, u = (torch.rand(size, generator=generator) for size in sizes)
    batch, exact = Batch(t, spread * (x - 0.5), u), copy.deepcopy(model).double()

    expected = exact.loss(Batch(*(tensor.double() for tensor in batch)))
    expected.backward()
    # After one step from rest, AdamW's first moment is a tenth of the gradient.
    trainee = Trainee(model, None, learn.Recipe(steps=1, batch_size=16), seed=0)
    threads = torch.get_num_threads()
    with AdamW([trainee]) as optimizer:
        assert fused.is_enabled()
        loss = optimizer.step([tensor[None] for tensor in model.examples(batch)], 1.0)["loss"]
        optimizer.hand_back()
    assert torch.get_num_threads() == threads
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    rest = 10 * trainee.memory["moments"][0]
    for true in exact.parameters():
        found, rest = rest.tensor_split([true.numel()])
        assert (found - true.grad.flatten()).norm() <= 1e-5 * true.grad.norm()
