import csv
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import learn
import solvers
from learn.experiments.experiment import load_experiment
from learn.flows import grids
from learn.flows.model import FLOWS
from learn.flows.sampler import Frames, TrajectorySampler
from learn.flows.scoring import Truth, median_and_worst_tenth
from learn.flows.transport import transport_of
from solvers import InputError, exact
from solvers.backends import select_backend
from tests.helpers import relative_error

INITIAL = {"kind": "random-gaussians", "amplitude": [-2, 2]}
BUMPS = {"equation": "burgers", "dtype": "float32", "samples": 40, "initial": INITIAL}
BUMPS |= {"times": [{"stop": 0.5, "count": 6}, 2, 5]}
VORTICES = BUMPS | {"equation": "navier-stokes", "samples": 6, "times": [0, 0.1, 0.2, 0.3, 2]}
VORTICES |= {"initial": INITIAL | {"amplitude": [-10, 10]}}
X = np.linspace(-6, 6, 61)


def config(equation, network="heat-kernel-operator", **more):
    keys = {"sensors": 40, "box": 8.0, "viscosity": 1.0, "horizon": 0.3, "width": 8} | more
    return learn.ModelConfig(equation=equation, network=network, **keys)


def sampler_of(data, samples, device="cpu"):
    return TrajectorySampler(
        data, samples, learn.Window(t_max=0.3), 40, 8.0, select_backend(device)
    )


@pytest.fixture(scope="module")
def vortices():
    return solvers.solve(VORTICES, "cpu")


@settings(max_examples=20)
@given(cells=st.lists(st.floats(-5, 25) | st.integers(0, 19).map(float), min_size=1, max_size=4))
def test_sinc_weights_are_numpys(cells):
    expected = np.sinc(np.array(cells)[:, None] - np.arange(20))
    assert grids.sinc_weights(torch.tensor(cells).double(), 20) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("age", [1e-6, 0.1, 50.0])
def test_heat_weights_spread_a_gaussian(age):
    x, at = np.arange(-40.0, 41), np.linspace(-9, 9, 14)
    found = grids.heat_weights(at[:, None] - x, age) @ exact.heat_kernel(3, x)
    assert found == pytest.approx(exact.heat_kernel(3 + age, at), abs=1e-9)


def test_a_step_of_the_true_equation_has_order_four():
    transport = transport_of(config("burgers", sensors=96, viscosity=0.02), torch.device("cpu"))
    bump = {"kind": "gaussians", "terms": [{"amplitude": 1, "center": 0, "width": 2}]}
    data = solvers.solve(
        {"equation": "burgers", "viscosity": 0.02, "times": [0, 1], "initial": bump}
    )
    xi, errors = grids.centres(96, 8), []
    for count in (4, 8):
        fields = torch.tensor(data.evaluate(0, xi)[None]).float()
        duration = torch.tensor([2 ** (1 / count) - 1])
        for _ in range(count):
            fields = transport.stepper(transport.true_kernel, duration, rescale=True)(fields)
        errors.append(relative_error(fields[0].numpy(), 2**0.5 * data.evaluate(1, xi * 2**0.5)))
    assert np.log2(errors[0] / errors[1]) == pytest.approx(4, abs=0.25)


def test_the_residual_vanishes_on_a_true_flow_and_not_on_its_mirror_image(vortices):
    network = learn.seeded_model(config("navier-stokes"), "ssv", 0).network

    def residual(sign):
        def solution(profiles, times, xi, latest):
            spec = vortices.spec.replace(samples=1, dtype="float64", tolerance=1e-7)
            data = solvers.solve(spec.replace(times=times[:, 0].double().numpy()), "cpu")
            xi = xi[:, 0].double().numpy()
            values = [(1 + t) * data.evaluate(t, *xi * (1 + t) ** 0.5) for t in data.times]
            return sign * torch.tensor(np.array(values)).float()

        return network.residual(solution, torch.zeros(1, 1), torch.tensor([[0.2]])).abs().max()

    assert residual(1) < 2e-3 * residual(-1)


@pytest.mark.parametrize("samples", [range(2, 3), None])
def test_draws_are_true_values_from_the_window(vortices, samples, device, monkeypatch):
    monkeypatch.setattr("learn.sampler.POINTS_PER_DRAW", 256)
    sampler = sampler_of(vortices, samples, device)
    draw = sampler.draw(256, seed=1, number=3)
    source = solvers.solve(sampler.trajectories(256, 1, 3).spec) if samples is None else vortices
    sample = 0 if samples is None else 2
    assert sampler.trajectories(256, 1, 3).times.tolist() == [0, 0.1, 0.2, 0.3]
    assert len(draw.t.unique()) > 1
    assert draw.xi.norm(dim=1).max() <= 4
    for t, xi, values in zip(*(part.double().cpu().numpy() for part in draw[1:4]), strict=True):
        t = round(t.item(), 6)
        expected = (1 + t) * source.evaluate(t, *xi * (1 + t) ** 0.5, sample=sample)
        assert t <= 0.3
        assert values == pytest.approx(expected, abs=2e-3)
    sensors = grids.centres(40, 8)
    start = source.evaluate(0, sensors[:, None], sensors, sample=sample).ravel()
    assert relative_error(draw.profiles[0].cpu().numpy(), start) < 1e-3
    assert torch.equal(sampler.draw(256, 1, 3).values, draw.values)
    assert torch.equal(sampler.draw(256, 1, 4).profiles, draw.profiles) == (samples is not None)


def test_the_baselines_and_the_worst_tenth(vortices):
    truth = Truth(Frames.read(vortices, range(6)), 4.0)
    heat = solvers.solve(VORTICES | {"equation": "heat", "dimensions": 2}, "cpu")
    rules = truth.baselines()
    assert relative_error(rules["heat"], Truth(Frames.read(heat, range(6)), 4.0).values) < 1e-3
    profiles = vortices.spec.draw_problems(range(6)).profiles
    masses = np.pi * (profiles.amplitude * profiles.width**2).sum(axis=1)
    peaks = np.take_along_axis(
        rules["attractor"][0], abs(rules["attractor"][0]).argmax(1)[:, None], 1
    )
    assert peaks.ravel() == pytest.approx(masses / (4 * np.pi), rel=0.01)
    assert median_and_worst_tenth(np.arange(20.0)[None]) == (9.5, 18.5)


@pytest.mark.parametrize("network", FLOWS)
def test_each_model_learns_on_the_plane(vortices, network, device, monkeypatch):
    monkeypatch.setattr("learn.sampler.POINTS_PER_DRAW", 2**14)
    kernels = network == "heat-kernel-operator"
    own = {"depth": 2} if kernels else {"residual": 1e-3, "residual_until": 2.0}
    model = learn.seeded_model(config("navier-stokes", network, **own), "ssv", 0)
    recipe = learn.Recipe(steps=4 if kernels else 32, batch_size=256, learning_rate=3e-3)
    sampler = sampler_of(vortices, range(1, 6), device)
    truth = Truth(Frames.read(vortices, range(6)), 4.0)
    model.network.begin(sampler)
    at_first = truth.rel_mse(truth.predicted(model))
    learn.train([model], sampler, recipe, seed=0)

    errors = truth.rel_mse(truth.predicted(model))
    if kernels:  # on a function that it never saw, long after the window
        assert errors[-1, 0] < 0.02 * truth.rel_mse(truth.baselines()["heat"])[-1, 0]
    else:
        assert errors[0, 1:].mean() < at_first[0, 1:].mean()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    runs = [
        {"model": "heat-kernel-operator", "iterations": 3},
        {"model": "fcn-operator", "functions": [1, "fresh"], "coordinates": "ssv"},
        {"model": "film-operator", "residual": 0.1, "coordinates": "physical", "steps": 4},
    ]
    shared = {"steps": 150, "batch_size": 256, "sensors": 64, "width": 16, "depth": 3}
    experiment = {"problem": "bumps", "problems": {"bumps": BUMPS}, "runs": runs, **shared}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("learn.experiments.flow_bench.TOLERANCES", [0.1])
        folder = learn.run_experiment(experiment, tmp_path_factory.mktemp("flows")).parent
    with (folder / "results.csv").open() as file:
        last = [row for row in csv.DictReader(file) if float(row["t"]) == 5]
    return folder, last, learn.load_model(folder / last[1]["checkpoint"])


def test_the_report_scores_held_out_functions_beside_baselines(trained):
    folder, (physical, ssv, one, fresh, _), _ = trained
    assert float(ssv["rel_mse"]) < float(ssv["worst_tenth"]) < 1e-5 < float(physical["rel_mse"])
    assert float(one["test_rel_mse"]) > 5 * float(one["train_rel_mse"])
    assert float(fresh["test_rel_mse"]) < float(one["test_rel_mse"])
    page = (folder / "report.html").read_text("utf-8")
    for words in ("heat flow alone", "diffusion wave", "to t = 5", "solver at tolerance 0.1"):
        assert words in page


def wave(t, x):
    return exact.diffusion_wave(t + 0.3, x - 0.5, mass=-3)


@pytest.mark.parametrize("form", [None, float, ">f4"])
def test_it_predicts_from_a_users_own_profile(trained, form):
    t, grid = np.array([[40], [0], [0.1], [5]]), np.linspace(-5, 7, 100)
    keys = {"initial": wave(0, grid).astype(form), "extent": (-5, 7)}
    found = trained[2].predict(t, X, **(keys if form else {"initial": lambda x: wave(0, x)}))
    assert max(map(relative_error, found, wave(t, X))) < 2e-3


def test_one_times_values_do_not_depend_on_the_others(trained):
    def predict(t):
        return trained[2].predict(t, 0.5, initial=lambda x: wave(0, x))

    assert predict([0.7, 3.0, 2.0])[1] == predict(3.0)
    assert not trained[2].predict(1, X, initial=np.zeros(9), extent=(0, 1)).any()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"initial": wave(0, X)}, "give extent"),
        ({"initial": wave(0, X), "extent": (6, -6)}, "extent is"),
        ({"initial": np.ones(9), "extent": (0, 1)}, "vanish at its ends"),
        ({"initial": np.ones((9, 9)), "extent": (0, 1)}, "needs 1 axes"),
        ({"initial": [0, np.nan, 0, 0], "extent": (0, 1)}, "NaN"),
        ({"initial": lambda x: 1.0 * (abs(x) < 1)}, "too rough"),
        ({"initial": lambda x: wave(0, x - 9)}, "too wide"),
        ({"initial": lambda x: 30 * wave(0, x)}, "times as strong"),
        ({"initial": lambda x: wave(0, x) + wave(0, x - 50)}, "too wide"),
        ({"initial": lambda x: wave(0, x), "tolerance": np.nan}, "tolerance holds NaN"),
        ({"initial": lambda x: wave(0, x - 1000)}, "nowhere near"),
        ({"initial": lambda x: wave(0, x) + 300 * wave(0, 300 * x)}, "too rough"),
        ({"initial": lambda x: wave(0, X), "extent": (-6, 6)}, "gave shape"),
        ({"initial": lambda x: 1j * x}, "not real numbers"),
    ],
)
def test_what_it_cannot_answer_is_refused(trained, keys, cause):
    with pytest.raises(InputError, match=cause):
        trained[2].predict(1, X, **keys)


def test_each_kind_of_model_refuses_what_is_beyond_it(trained):
    folder, (physical, _, _, fresh, _), kernels = trained
    with pytest.raises(InputError, match="edge of the model's grid"):
        learn.load_model(folder / physical["checkpoint"]).predict(50, 0, initial=partial(wave, 0))
    network, faint = learn.load_model(folder / fresh["checkpoint"]), lambda x: 1e-4 * wave(0, x)
    assert network.predict(0.3, 30, initial=partial(wave, 0)) == 0
    with pytest.raises(InputError, match="as the weakest"):
        network.predict(1, X, initial=faint)
    expected = exact.heat_kernel(1.3, X - 0.5)
    spread = kernels.predict(1, X, initial=lambda x: 1e-6 * exact.heat_kernel(0.3, x - 0.5))
    assert relative_error(1e6 * spread, expected) < 1e-3


def test_a_blank_function_is_left_out_and_data_beyond_the_sensors_are_refused(vortices, tmp_path):
    frames = Frames.read(vortices, range(3))
    frames.field[1] = 0
    assert Truth(frames, 4.0).rel_mse(0).tolist() == [[1, 1]] * 4
    far = BUMPS | {"samples": 4, "initial": INITIAL | {"center": [5, 9]}}
    experiment = {"problem": "far", "problems": {"far": far}, "model": "fcn-operator"}
    with pytest.raises(InputError, match="raise window"):
        learn.run_experiment(experiment, tmp_path / "far")
    with pytest.raises(InputError, match="are for operators"):
        load_experiment("paper", ["functions=fresh"])


@pytest.mark.parametrize(
    ("change", "spec", "cause"),
    [
        ({"model": ["mlp", "mlp-operator"]}, {}, "cannot share a report"),
        ({"functions": 39}, {}, "take 44 samples"),
        ({"held_out": [2, 3]}, {}, "the same held_out"),
        ({"window": "99%"}, {}, "is a radius"),
        ({"horizon": 0.05}, {}, "needs a stored frame"),
        ({"model": "heat-kernel-operator"}, {"times": [0, 0.5, 2000]}, "10,000 steps"),
        ({"residual": [1, 0]}, {"equation": "porous-medium"}, "no residual term"),
        ({}, {"viscosity": [0.5, 1]}, "one viscosity"),
        ({}, {"initial": {"kind": "dome"}}, "differ between samples"),
    ],
)
def test_bad_settings_are_refused(change, spec, cause):
    experiment = {"problem": "b", "problems": {"b": BUMPS | spec}, "model": "mlp-operator"}
    with pytest.raises(InputError, match=cause):
        load_experiment(experiment | change)


@pytest.mark.parametrize("equation", ["burgers", "navier-stokes"])
@pytest.mark.parametrize("size", ["", "-large"])
def test_the_presets_train_on_thousands_unless_they_stream(equation, size):
    stored, streamed = (
        load_experiment(f"{equation}-operator{size}", change).runs
        for change in ([], ["functions=fresh"])
    )
    assert {run.model for run in stored} == FLOWS.keys()
    assert stored[0].functions >= 4096
    assert {run.samples_needed for run in streamed} == {stored[0].held_out}
