import json
import pickle

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

import learn
from learn.coordinates import COORDINATES
from learn.experiments.experiment import config_of, load_experiment
from learn.models.networks import FCN, Dense
from learn.sampler import Batch
from solvers import InputError
from tests.helpers import flip_a_bit


def small(equation="navier-stokes", network="mlp"):
    return learn.ModelConfig(equation=equation, network=network, width=8, depth=2, rank=4)


@pytest.mark.parametrize("network", ["mlp", "fcn"])
@pytest.mark.parametrize(("equation", "alpha"), [("navier-stokes", 1), ("burgers", 0.5)])
def test_ssv_is_the_same_network_in_the_papers_variables(equation, alpha, network):
    physical, ssv = learn.paired_models(small(equation, network), seed=0)
    rng = np.random.default_rng(0)
    t, x = rng.uniform(0, 9, 50), rng.normal(size=(physical.physics.dimensions, 50))
    expected = physical.predict(np.log(1 + t), *x / np.sqrt(1 + t)) / (1 + t) ** alpha
    assert ssv.predict(t, *x) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("coordinates", COORDINATES[1:-1])
def test_each_scaling_can_be_had_alone(coordinates):
    plain, scaled = (learn.seeded_model(small(), kind, 0) for kind in ("physical", coordinates))
    t, x = 3.0, np.array([[1.0, -2.0], [0.5, 0.0]])
    seen = np.log(4) if "time" in coordinates else t, *(x / 2 if "space" in coordinates else x)
    expected = plain.predict(*seen) / (4 if "amplitude" in coordinates else 1)
    assert scaled.predict(t, *x) == pytest.approx(expected, abs=1e-6)


def test_each_loss_is_in_the_models_own_variables():
    t, x = torch.full((1, 1), 3.0), torch.ones(2, 1, 16)
    for model, loss in zip(learn.paired_models(small(), 0), (1, 4**2), strict=True):
        assert model.loss(Batch(t, x, model(t, x) + 1)).item() == pytest.approx(loss)


def test_the_fcn_is_a_bias_plus_branch_times_trunk():
    network = FCN(small("burgers", "fcn"))
    network.bias.data.fill_(0.25)
    product = network.branch(torch.tensor([0.3])) @ network.trunk(torch.tensor([-1.0, 0.3]))
    value = network(torch.tensor([[[-1.0, 0.3]]]))
    assert value.item() == pytest.approx(0.25 + product.item(), abs=1e-6)


def test_the_published_navier_stokes_sizes():
    paper = load_experiment("paper-full")
    runs = {run.model: run for run in paper.runs if run.problem == "navier-stokes"}.values()
    fcn, mlp = (learn.Model(config_of(run, paper.problems[run.problem]), "ssv") for run in runs)
    layer, head = 257 * 256, 257 * 128
    assert sum(p.numel() for p in mlp.parameters()) == 4 * 256 + 4 * layer + 257
    assert sum(p.numel() for p in fcn.parameters()) == (2 + 4) * 256 + 2 * (3 * layer + head) + 1


def test_a_large_dense_layer_is_still_linear(monkeypatch):
    monkeypatch.setattr("learn.models.networks.SMALLEST_CONVOLUTION", 1)
    generator = torch.Generator().manual_seed(0)
    layer, x = Dense(128, 96), torch.randn(128, 16, 128, generator=generator, requires_grad=True)
    found, expected = layer(x), x @ layer.weight.T + layer.bias
    torch.testing.assert_close(found, expected)
    gradients = (
        torch.autograd.grad(y.square().mean(), [x, layer.weight]) for y in (found, expected)
    )
    torch.testing.assert_close(*gradients)


def test_predict_takes_any_shapes():
    model = learn.Model(small(network="fcn"), "ssv")
    t, x = np.array([[0.0], [2.0]]), np.linspace(-3, 3, 5000)
    values = model.predict(t, x, 0.5)
    assert values.shape == (2, 5000)
    assert values[1] == pytest.approx(model.predict(2, x, 0.5), abs=1e-6)
    assert model.predict(1, 0, 0).shape == ()
    assert model.predict(1, [], []).shape == (0,)
    with pytest.raises(InputError, match="before the initial data"):
        model.predict(-2, 0, 0)


@pytest.mark.parametrize("network", ["mlp", "fcn"])
def test_a_checkpoint_predicts_what_the_model_did(network, device, tmp_path):
    for model in learn.paired_models(small(network=network), seed=3):
        learn.save_model(model.to(device), tmp_path / "m")
        loaded = learn.load_model(tmp_path / "m", device)
        assert np.array_equal(loaded.predict(2, [0, 1], 1), model.predict(2, [0, 1], 1))


def test_a_pickle_is_refused_unopened(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "m.pt").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match="not a selfsim checkpoint"):
        learn.load_model(tmp_path / "m.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 3}, "newer selfsim"),
        ({"config": small().model_dump() | {"width": 2**16, "depth": 200}}, "damaged"),
        ({"coordinates": "polar"}, "coordinates are physical"),
    ],
)
def test_a_header_that_does_not_fit_is_refused(change, cause, tmp_path):
    model = learn.Model(small(), "ssv")
    learn.save_model(model, tmp_path / "m")
    with safe_open(tmp_path / "m", "pt") as file:
        header = json.loads(file.metadata()["selfsim"]) | {"format": 1, "checksum": None} | change
    save_file(model.state_dict(), tmp_path / "changed", {"selfsim": json.dumps(header)})
    with pytest.raises(InputError, match=cause):
        learn.load_model(tmp_path / "changed")


def test_no_flipped_bit_goes_unnoticed(tmp_path):
    learn.save_model(model := learn.seeded_model(small(), "ssv", 0), tmp_path / "m")
    whole, refused = (tmp_path / "m").read_bytes(), 0
    for offset in range(0, len(whole), 3):
        (tmp_path / "m").write_bytes(whole)
        flip_a_bit(tmp_path / "m", offset)
        with pytest.raises(InputError, match=r"damaged|newer"):
            learn.load_model(tmp_path / "m", "cpu")
        refused += 1
    assert refused > sum(weight.numel() for weight in model.parameters())
