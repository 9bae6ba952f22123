import copy
from itertools import islice

import numpy as np
import pytest
import torch

import learn
import solvers
from learn.models.base import POINTS_PER_PASS
from learn.training import loop
from learn.training.trainee import Trainee
from solvers import InputError

WINDOW = learn.Window(t_max=0.5)
CONFIG = learn.ModelConfig(equation="burgers", network="fcn", width=16, depth=2, rank=8)
RECIPE = learn.Recipe(steps=5, batch_size=64, learning_rate=1e-2, schedule="cosine")


def weights(model):
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach().cpu()


def trained(dataset, models, device="cpu"):
    learn.train(models, learn.Sampler(dataset, WINDOW, device=device), RECIPE, seed=1)
    return torch.stack([weights(model) for model in models])


@pytest.mark.parametrize(("network", "width"), [("mlp", 64), ("fcn", 64), ("fcn", 10)])
def test_each_head_trains_as_pytorch_would_on_the_same_points(box, device, network, width):
    config = CONFIG.model_copy(update={"network": network, "width": width})
    recipe = RECIPE.model_copy(
        update={"steps": 12, "learning_rate": 1e-3}
    )  # past the graph's start
    models, sampler = learn.paired_models(config, seed=1), learn.Sampler(box, WINDOW, device=device)
    plain, start = copy.deepcopy(models), weights(models[0])
    assert torch.equal(start, weights(models[1]))
    losses = learn.train(models, sampler, recipe, seed=1)

    rounding = 1e-4 if device == "cpu" else 3e-2  # a GPU trains with TF32 products
    for model, other, found in zip(models, plain, losses.T, strict=True):
        optimizer, expected = torch.optim.AdamW(other.to(device).parameters(), 1e-3), []
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, recipe.steps)
        for batch in islice(sampler.batches(recipe.batch_size, seed=1), recipe.steps):
            optimizer.zero_grad()
            (loss := other.loss(batch)).backward()
            expected.append(loss.item())
            optimizer.step()
            schedule.step()
        assert found == pytest.approx(expected, rel=rounding)
        assert (weights(model) - weights(other)).norm() < rounding * (weights(other) - start).norm()


def sweep(dataset, device, config, rates, steps=30):
    samplers = [learn.Sampler(dataset, learn.Window(t_max=t), device=device) for t in (0.5, 1.0)]
    return [
        Trainee(
            learn.seeded_model(config, coordinates, seed),
            samplers[seed],
            RECIPE.model_copy(update={"learning_rate": rate, "steps": steps, "batch_size": 256}),
            seed,
        )
        for rate in rates
        for seed in (0, 1)
        for coordinates in ("physical", "space+time")
    ]


@pytest.mark.parametrize("width", [64, 10])  # with the CPU's kernel and without
def test_a_stack_agrees_with_its_runs_alone_whatever_diverges_in_it(box, device, width):
    config = CONFIG.model_copy(update={"width": width})
    stack, alone = (sweep(box, device, config, (1e-3, 1e30, 3e-3)) for _ in range(2))
    assert loop.stacks([(config, each.recipe) for each in stack], device) == [[*range(12)]]
    loop.train_stack(stack)
    assert [each.diverged for each in stack] == [False] * 4 + [True] * 4 + [False] * 4
    for together, single in zip(stack, alone, strict=True):
        loop.train_stack([single])
        assert single.diverged == together.diverged
        if not single.diverged:
            rounding = 1e-4 if device == "cpu" else 1e-2
            assert together.losses == pytest.approx(single.losses, rel=rounding)
            assert (weights(together.model) - weights(single.model)).norm() < 10 * rounding


def test_a_run_that_ends_far_above_its_first_loss_has_diverged(box):
    (run, *_) = sweep(box, "cpu", CONFIG, [1e-3])
    for losses, diverged in [([1, 500, 2], False), ([1, 2, 500], True), ([1, 1, np.nan], True)]:
        run.curves["loss"] = np.array(losses)
        assert run.diverged == diverged


def dropping(inputs):
    layers = torch.nn.Linear(inputs, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout(0.3)
    return torch.nn.Sequential(*layers, torch.nn.Tanh(), torch.nn.Linear(8, 1))


@pytest.mark.parametrize("network", ["fcn", "physics-informed", "dropping"])
def test_a_run_goes_on_from_a_pause_as_if_it_had_not_stopped(box, device, network, monkeypatch):
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_PAUSES", 0)
    monkeypatch.setattr("learn.sampler.POINTS_PER_DRAW", 128)
    config, sampler = (
        CONFIG.model_copy(update={"network": network}),
        learn.Sampler(box, WINDOW, 0, device),
    )
    whole, parted = (
        Trainee(learn.seeded_model(config, "ssv", 0, dropping), sampler, RECIPE, 7) for _ in "ab"
    )

    def stop():
        if len(parted.losses) == 3:
            raise KeyboardInterrupt

    state = torch.get_rng_state()
    loop.train_stack([whole])
    assert torch.equal(torch.get_rng_state(), state)
    with pytest.raises(KeyboardInterrupt):
        loop.train_stack([parted], stop)
    torch.rand(3)
    loop.train_stack([parted])
    assert np.array_equal(parted.losses, whole.losses)
    torch.testing.assert_close(parted.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def test_seeds_differ_and_leave_the_global_generator_alone():
    state = torch.get_rng_state()
    first, second = (weights(learn.paired_models(CONFIG, seed)[0]) for seed in (0, 1))
    assert not torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_batch_in_parts_gives_the_same_update(box, monkeypatch):
    config = CONFIG.model_copy(update={"width": 10})  # which the CPU's kernel does not take
    whole = trained(box, learn.paired_models(config, 1))
    monkeypatch.setitem(POINTS_PER_PASS, "cpu", 48)  # parts of unequal size
    torch.testing.assert_close(trained(box, learn.paired_models(config, 1)), whole)


@pytest.mark.parametrize("network", ["fcn", "heat-kernel", "physics-informed"])
def test_data_past_the_window_cannot_reach_the_weights(network, monkeypatch):
    dataset, config = (
        solvers.solve("bipolar-box", "cpu"),
        CONFIG.model_copy(update={"network": network}),
    )
    clean = trained(dataset, [learn.seeded_model(config, "ssv", 1)])
    dataset.field[:, dataset.times > WINDOW.t_max] = np.nan
    monkeypatch.delattr(
        "solvers.integration.integrator.Integrator.start"
    )  # nor is any solver called
    assert torch.equal(trained(dataset, [learn.seeded_model(config, "ssv", 1)]), clean)


def test_training_fits_the_window(box, device):
    models = learn.paired_models(CONFIG.model_copy(update={"width": 32, "depth": 3}), seed=0)
    recipe = learn.Recipe(steps=500, batch_size=256, learning_rate=1e-2, schedule="cosine")
    losses = learn.train(models, learn.Sampler(box, WINDOW, device=device), recipe, seed=0)
    assert (losses[-50:].mean(axis=0) < 0.2 * losses[0]).all()
    for model in models:
        assert learn.Scorer(box, WINDOW).rel_mse(model.predict)[0] < 0.1


def test_a_model_of_another_equation_is_refused(vortices):
    sampler = learn.Sampler(vortices, learn.Window(t_max=0.3))
    with pytest.raises(InputError, match="burgers model cannot learn navier-stokes"):
        learn.train(learn.paired_models(CONFIG, 0), sampler, RECIPE, seed=0)
