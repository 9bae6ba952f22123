import copy
import csv

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import learn
from learn.experiments.experiment import load_experiment
from learn.models import fused
from learn.operators import scoring
from learn.operators.model import OPERATORS
from learn.operators.profiles import principal_modes
from learn.operators.sampler import Points, ResidualSampler
from solvers import InputError
from tests.helpers import relative_error

CPU, X = torch.device("cpu"), np.linspace(0, 1, 41)


def operator(network, shake=0.0, **sizes):
    model = learn.seeded_model(
        learn.ModelConfig(equation="heat", network=network, **sizes), "physical", 0
    )
    sensors = 1 if network == "cooling" else 51
    fixed = np.sin(np.pi * np.linspace(0, 1, 51))[None] if network == "one-profile" else None
    model.network.begin(sampler := ResidualSampler(0.15, sensors, CPU, fixed))
    generator, last = torch.Generator().manual_seed(0), model.network.trunk.last
    for weight in last.parameters():
        weight.data += shake * torch.randn(weight.shape, generator=generator)
    return model, sampler


@pytest.mark.parametrize(
    ("network", "count"), [("mlp-branch", 32_865), ("conv-branch", 50_241), ("film", 117_345)]
)
def test_the_posts_sizes(network, count):
    assert sum(weight.numel() for weight in operator(network)[0].parameters()) == count


def test_training_and_judging_draw_the_same_process_in_two_ways():
    deviations, modes = principal_modes(0.2, 11)
    drawn = scoring.at_sensors(scoring.process(0.2, 2000, seed=5), 11)
    assert modes.T * deviations**2 @ modes == pytest.approx(drawn.T @ drawn / len(drawn), abs=0.02)


def test_the_sampler_reaches_time_zero_and_knows_each_profiles_curvature():
    sampler = ResidualSampler(0.5, 51, CPU, np.sin(2 * np.pi * np.linspace(0, 1, 51))[None])
    draw = sampler.draw(512, seed=0, number=0)
    assert draw.points.tau.min() < 1e-5 < 7 < draw.points.tau.max() <= 8
    assert draw.points.tau.median() < 0.2
    wave = torch.sin(2 * np.pi * draw.points.x)
    expected = torch.stack([wave, -4 * np.pi**2 * wave])
    torch.testing.assert_close(
        sampler.curves(draw.profiles, draw.place), expected, atol=1e-2, rtol=0
    )
    assert not torch.equal(sampler.draw(512, seed=0, number=1).place, draw.place)


@pytest.mark.parametrize("network", OPERATORS)
@pytest.mark.parametrize("in_kernel", [False, True])
def test_the_loss_and_its_gradients_are_those_of_nested_autograd(network, in_kernel):
    model, sampler = operator(network, shake=0.3, depth=3)
    whole, exact = sampler.draw(512, 0, 0), copy.deepcopy(model).double()
    draw = whole._make(
        [whole.profiles[:5], Points(*(p[:5] for p in whole.points)), whole.place[:5]]
    )
    if in_kernel and not model.network.fits_kernel():
        pytest.skip("the kernel is for x86-64")
    with fused.enabled() if in_kernel else torch.enable_grad():
        loss = model.network.squared_error(*model.examples(draw, sampler))
        loss.backward()

    each = [draw.profiles]
    if network == "linear-operator":  # whose loss is a sum over its modes
        each = [
            mode.expand(5, -1) for mode in exact.network.modes * exact.network.deviations[:, None]
        ]
    points, expected = Points(*(part.double() for part in draw.points)), 0
    for profiles in each:
        _, change, diffusion = exact.sides(profiles, points, *sampler.curves(profiles, draw.place))
        expected += ((change - diffusion) * exact.network.emphasis(points.tau)).square().mean()
    expected.backward()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-4)
    for found, true in zip(model.parameters(), exact.parameters(), strict=True):
        assert (found.grad - true.grad).norm() <= 1e-3 * true.grad.norm()


@settings(max_examples=10)
@given(
    network=st.sampled_from(["mlp-branch", "film", "linear-operator"]),
    ambient=st.floats(-300, 300),
    amplitude=st.floats(0.01, 1e3),
    diffusivity=st.floats(1e-4, 1e4),
)
def test_initial_and_boundary_values_hold_whatever_the_weights(
    network, ambient, amplitude, diffusivity
):
    model, start = operator(network, shake=1)[0], ambient + amplitude * X * (1 - X) * (1 + X)
    keys = {"initial": start, "ambient": ambient, "diffusivity": diffusivity, "tolerance": np.inf}
    assert model.predict(0, X, **keys) == pytest.approx(
        start, abs=1e-9 * (amplitude + abs(ambient))
    )
    assert model.predict([[1e-3], [1], [1e9]], [0, 1], **keys) == pytest.approx(ambient, abs=1e-9)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    runs = [
        {"problem": "heat-operator", "length_scale": 0.3, "width": 64, "steps": 100},
        {"problem": "heat-operator", "model": "mlp-branch", "functions": 1, "steps": 100},
        {"problem": "heat-profile", "depth": 2, "steps": 200, "lbfgs_rounds": 1},
        {"problem": "newton-cooling", "steps": 600, "batch_size": 512, "learning_rate": 1e-2},
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("learn.experiments.operator_bench.WATCHED_POINTS", 64)
        patch.setattr("learn.training.lbfgs.BATCH_SIZE", 512)
        patch.setattr("learn.experiments.operator_bench.JUDGED_POINTS", 1024)
        patch.setattr(scoring.heat_truth.__wrapped__, "__defaults__", (8, 0))  # held-out functions
        patch.setattr("learn.training.loop.CURVE_POINTS", 10)
        folder = learn.run_experiment(
            {"batch_size": 128, "runs": runs}, tmp_path_factory.mktemp("o")
        ).parent
    scoring.heat_truth.cache_clear()
    with (folder / "results.csv").open() as file:
        rows = {row["model"]: row for row in csv.DictReader(file)}
    return (
        folder,
        rows,
        {name: learn.load_model(folder / r["checkpoint"]) for name, r in rows.items()},
    )


def two_sines(t, x, diffusivity):
    waves = (
        a * np.exp(-diffusivity * (k * np.pi) ** 2 * t) * np.sin(k * np.pi * x)
        for k, a in ((1, 40), (2, -15))
    )
    return sum(waves)


@pytest.mark.parametrize("count", [21, 51, 400])
def test_it_predicts_temperatures_within_its_own_bound(trained, count):
    model, t = trained[2]["linear-operator"], np.linspace(0, 0.25, 101)[:, None]
    start = 20 + two_sines(0, np.linspace(0, 1, count), 2)
    found = model.predict(t, X, initial=start, diffusivity=2, ambient=20, tolerance=0.2)
    bound = model.error_bound(two_sines(0, np.linspace(0, 1, 51), 2) / 50)
    assert relative_error(found - 20, two_sines(t, X, 2)) < min(bound, 0.03)


def test_cooling_and_one_profile(trained):
    _, rows, models = trained
    t = np.linspace(0, 9, 20)
    found = models["cooling"].predict(t, initial=90, diffusivity=0.5, ambient=20, tolerance=0.5)
    assert relative_error(found - 20, 70 * np.exp(-t / 2)) < 0.05
    alone = models["cooling"].predict(t[3], initial=90, diffusivity=0.5, ambient=20, tolerance=0.5)
    assert alone == pytest.approx(found[3])
    model, truth = models["one-profile"], scoring.heat_truth(0.5, 51, samples=1)
    found = model.predict(truth.times[:, None], truth.x, tolerance=1) / 10
    assert truth.errors(found[None])[0].item() < 0.05
    error = truth.errors(truth.predicted(model))[0].item()
    assert error == pytest.approx(float(rows["one-profile"]["error"]), rel=1e-3)
    with pytest.raises(InputError, match="learned one profile"):
        models["one-profile"].predict(0.1, X, initial=two_sines(0, X, 1))


def test_the_report_shows_overfitting_and_the_posts_figures(trained):
    folder, rows, _ = trained
    assert float(rows["mlp-branch"]["overfit"]) > 2 > float(rows["linear-operator"]["overfit"])
    names = {path.stem.partition("-")[2] for path in folder.glob("figures/*")}
    assert {"functions", "heat-operator-training", "newton-cooling-training"} < names
    assert "no solution" in (folder / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"initial": 1 + X * (1 - X)}, "breaks the boundary conditions"),
        ({"initial": X * (1 - X), "ambient": 5}, "must be the ambient 5"),
        ({"initial": np.sin(12 * np.pi * np.linspace(0, 1, 51))}, "too rough"),
        ({"initial": np.sin(50 * np.pi * np.linspace(0, 1, 201))}, "sensors"),
        ({"initial": 1.0 * (abs(X - 0.5) < 0.02)}, "too rough"),
        ({"initial": [0, np.nan, 0]}, "NaN"),
        ({"initial": [[0, 1, 0]]}, "equally spaced"),
        ({"initial": 1j * X * (1 - X)}, "not real numbers"),
        ({"initial": X * (1 - X), "diffusivity": [1, 2]}, "one number"),
        ({}, "equally spaced"),
        ({"initial": X * (1 - X), "diffusivity": 0}, "above 0"),
    ],
)
def test_what_it_cannot_answer_is_refused(trained, keys, cause):
    with pytest.raises(InputError, match=cause):
        trained[2]["linear-operator"].predict(0.1, X, tolerance=0.2, **keys)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model": "mlp"}, "the models for heat-operator are"),
        ({"coordinates": "ssv"}, "are physical"),
        ({"batch_size": 48}, "multiple of 32"),
        ({"problem": ["heat-operator", "burgers"]}, "cannot share a report"),
    ],
)
def test_bad_settings_are_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        load_experiment({"problem": "heat-operator"} | change)
