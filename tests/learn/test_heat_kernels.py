"""On other data than the paper's, which are kept for the preset to judge."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import learn
import solvers
from solvers import InputError, exact
from tests.helpers import relative_error, steps_spec, vortex_spec

TIMES = [0, 0.2, 0.4, 1, 2, 5]
KERNELS = ["heat-kernel", "physics-informed"]


def model_of(equation, network, seed=0, kernels=12):
    config = learn.ModelConfig(equation=equation, network=network, width=kernels)
    return learn.seeded_model(config, "ssv", seed)


def fitted(data, network, device="cpu", window=learn.Window(t_max=0.4)):  # noqa: B008
    model, sampler = (
        model_of(data.spec.physics_name, network),
        learn.Sampler(data, window, 0, device),
    )
    learn.train([model], sampler, learn.Recipe(steps=40, batch_size=1024), seed=0)
    return model


def shaken(equation, network, seed):
    """With all its weights in use."""
    model, generator = model_of(equation, network, seed, 5), torch.Generator().manual_seed(seed)
    weights = model.network.weights.data
    weights += 0.1 * torch.randn(weights.shape, generator=generator)
    return model


@given(seed=st.integers(0, 999), t=st.floats(0.01, 1e3), network=st.sampled_from(KERNELS))
def test_mass_is_conserved_whatever_the_weights(seed, t, network):
    model, x = shaken("burgers", network, seed), np.linspace(-30, 30, 4001) * np.sqrt(1 + t)
    assert np.trapezoid(model.predict(t, x), x) == pytest.approx(model.network.known.mass, abs=1e-8)


@pytest.mark.parametrize("equation", ["burgers", "heat", "navier-stokes"])
def test_the_residual_against_differences_and_a_sum_for_the_velocity(equation):
    model, t, step = shaken(equation, "physics-informed", 1), 0.7, 1e-3
    x = np.array([0.4, -0.3][: model.physics.dimensions])
    u, shifts = model.predict(t, *x), step * np.eye(len(x))
    ahead, behind = (model.predict(t, *(x + way * shifts).T) for way in (1, -1))
    velocity = np.array([u * (equation == "burgers")])
    if equation == "navier-stokes":
        along, across = np.meshgrid(*[(np.arange(600) - 299.5) / 25] * 2)
        swirl = model.predict(t, x[0] + along, x[1] + across) / (along**2 + across**2)
        velocity = np.array([(swirl * across).sum(), -(swirl * along).sum()]) / (2 * np.pi * 25**2)
    expected = (model.predict(t + step, *x) - model.predict(t - step, *x)) / (2 * step)
    expected += velocity @ (ahead - behind) / (2 * step) - (ahead - 2 * u + behind).sum() / step**2
    residual = model.network.residual(torch.tensor([[t]], dtype=float), torch.tensor(x[None]))
    assert residual(model.network.weights[None]).item() == pytest.approx(expected, rel=2e-5)


def test_burgers_in_other_units_is_extrapolated_to_its_exact_solution(device):
    edges, heights, viscosity = [-2.0, 0.6, 1.8], [1.5, -2.0], 3.0
    data = solvers.solve(
        steps_spec(edges, heights, viscosity=viscosity, times=TIMES, tolerance=1e-6)
    )
    window = learn.Window(t_max=0.4, radius=7.0)
    heat = learn.Scorer(data, window).baselines()["heat"]
    for network, gain in zip(KERNELS, (2, 50), strict=True):
        model = fitted(data, network, device, window)
        for t in (1, 5, 100):
            x = np.linspace(-7, 7, 200) * np.sqrt(1 + t)
            truth = exact.cole_hopf(t, x, edges, heights, viscosity)
            assert (
                relative_error(model.predict(t, x), truth)
                < relative_error(heat(t, x), truth) / gain
            )


def test_vortices_are_extrapolated_better_than_by_heat_flow(tmp_path):
    terms = (1.3, [-1.0, -0.9], 1.1), (0.9, [1.2, 0.3], 0.9)
    data = solvers.solve(vortex_spec(*terms, times=TIMES, tolerance=1e-6), "cpu")
    scorer = learn.Scorer(data, learn.Window(t_max=0.4))
    heat = scorer.rel_mse(scorer.baselines()["heat"]).max()
    for network, gain in zip(KERNELS, (5, 500), strict=True):
        learn.save_model(fitted(data, network), tmp_path / "m")
        assert scorer.rel_mse(learn.load_model(tmp_path / "m").predict).max() < heat / gain


def test_they_have_no_physical_form():
    with pytest.raises(InputError, match="its coordinates are ssv"):
        learn.paired_models(learn.ModelConfig(equation="burgers", network="heat-kernel"), 0)
