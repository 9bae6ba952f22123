import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import erf

import solvers
from solvers import InputError, exact, load_spec
from tests.helpers import relative_error, steps_spec, stored_points, vortex_spec


@pytest.mark.parametrize("center", [(0.4,), (0.4, -3.0)])
def test_a_gaussian_spreads_as_the_heat_kernel(backend, center):
    spec = vortex_spec((2.0, center, 0.5), equation="heat", viscosity=0.3, times=[0, 0.1, 1e4])
    data = solvers.solve(spec, backend)
    heat = 2.0 * (np.sqrt(np.pi) * 0.5) ** len(center)
    for t in (0.05, 0.1, 1e4):
        x = stored_points(data, t)
        offsets = (axis - at for axis, at in zip(x, center, strict=True))
        truth = heat * exact.heat_kernel(t + 0.5**2 / 1.2, *offsets, viscosity=0.3)
        assert relative_error(data.evaluate(t, *x), truth) <= 1e-8
    assert data.integral() == pytest.approx(heat)


def test_steps_become_error_functions():
    data = solvers.solve(steps_spec([-1, 2], [3.0], equation="heat", times=[0, 1e-3, 5]))
    for t in (1e-3, 0.2, 5):
        x = np.linspace(-9, 9, 999)
        truth = 1.5 * (erf((x + 1) / np.sqrt(4 * t)) - erf((x - 2) / np.sqrt(4 * t)))
        assert relative_error(data.evaluate(t, x), truth) <= 1e-8


@given(st.floats(0.1, 10), st.floats(1e-3, 0.3), st.sampled_from(["steps", "parabola"]))
def test_an_interval_follows_its_sine_series(length, spread, shape):
    odd, t = np.arange(1, 400, 2) * np.pi, spread * length**2
    initial, coefficients = {"kind": "steps", "edges": [0, length], "heights": [1.0]}, 4 / odd
    if shape == "parabola":
        initial, coefficients = (lambda x: x / length * (1 - x / length)), 8 / odd**3
    spec = {"equation": "heat", "domain": "dirichlet", "length": length, "initial": initial}
    data = solvers.solve({**spec, "times": [t]})
    x = np.linspace(0, length, 57)
    truth = np.sin(np.outer(x / length, odd)) @ (coefficients * np.exp(-(odd**2) * spread))
    assert relative_error(data.evaluate(t, x), truth) <= 1e-8
    assert data.frames()[0, [0, -1]].tolist() == [0, 0]


@pytest.mark.parametrize("t", [0.01, 1.0, 100.0])
def test_data_with_kinks_on_the_line_follow_the_heat_kernels_integral(t):
    def bump(x):
        return np.sin(np.pi * x) ** 2 * np.cos(7 * x)

    initial = {"kind": "function", "function": bump, "extent": [0, 1]}
    data = solvers.solve({"equation": "heat", "initial": initial, "times": [t]})
    (x,), (y, weights) = stored_points(data, t), np.polynomial.legendre.leggauss(200)
    truth = exact.heat_kernel(t, x[:, None] - (y + 1) / 2) @ (bump((y + 1) / 2) * weights / 2)
    assert relative_error(data.evaluate(t, x), truth) <= 1e-8


def test_points_outside_an_interval_are_refused():
    data = solvers.solve(load_spec("heat-interval").replace(samples=1))
    with pytest.raises(InputError, match="outside the domain, 0 to 1"):
        data.evaluate(0.1, 1.01)


def test_each_sample_decays_at_its_own_viscosity(backend):
    initial = {"kind": "sines", "terms": [{"amplitude": 1.0, "wavenumber": [1, 2]}]}
    spec = {"equation": "heat", "domain": "periodic", "length": 2 * np.pi, "initial": initial}
    data = solvers.solve({**spec, "viscosity": [0.01, 1.0], "samples": 5, "times": [1]}, backend)
    x, y = stored_points(data, 1)
    drawn = [data.parameters(sample)["viscosity"] for sample in range(5)]
    assert len(set(drawn)) == 5
    for sample, viscosity in enumerate(drawn):
        truth = np.sin(x + 2 * y) * np.exp(-5 * viscosity)
        assert relative_error(data.host_frames(sample)[0], truth) <= 1e-12
