import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import erf

import solvers
from solvers import exact
from solvers.backends import select_backend
from solvers.integration.error_control import create_integrator
from solvers.schemes import SCHEMES
from tests.helpers import get_steps, relative_error, steps_spec, stored_points
from tests.programs import compute_nonlinear_term


def worst_error(data):
    steps, errors = get_steps(data.spec), []
    for t in data.times:
        (x,) = stored_points(data, t)
        x = np.linspace(x[0] - 1, x[-1] + 1, 4001)  # between the grid points, and past the box
        truth = exact.cole_hopf(t, x, *steps, data.spec.viscosity)
        errors.append(relative_error(data.evaluate(t, x), truth))
    return max(errors)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-6), ("float32", 1e-4)])
def test_the_bipolar_box(backend, dtype, tolerance):
    times = {"start": 0.1, "stop": 5.0, "count": 15}
    spec = steps_spec([-1, 0, 1], [1, -1], times=times, dtype=dtype, tolerance=tolerance)
    data = solvers.solve(spec, backend)
    assert worst_error(data) <= data.error.max() <= tolerance


@pytest.mark.parametrize("viscosity", [0.01, 0.1, 1e6])
def test_nonzero_mass_and_jumps_off_the_grid(backend, viscosity):
    edges, heights = [-np.sqrt(2), 0.1234567, np.e / 2], [1.3, -0.4]
    spec = steps_spec(edges, heights, viscosity=viscosity, times=[0.1, 1, 5], tolerance=1e-6)
    assert worst_error(solvers.solve(spec, backend)) <= 1e-6


def test_a_faint_far_step_that_outlives_the_rest():
    spec = steps_spec([-0.1, 0, 0.1, 10, 11], [1, -1, 0, 1e-10], times=[100])
    assert worst_error(solvers.solve(spec)) <= 1e-8


height = st.floats(0.1, 1.5) | st.floats(-1.5, -0.1)


@given(
    st.lists(st.tuples(st.floats(0.1, 2), height), min_size=1, max_size=4),
    st.floats(0.03, 3),
    st.floats(0.02, 30),
    st.integers(3, 8),
)
def test_any_steps_meet_any_tolerance(pieces, viscosity, t, digits):
    widths, heights = zip(*pieces, strict=True)
    edges, tolerance = np.cumsum([-1.0, *widths]), 10.0**-digits
    spec = steps_spec(edges, heights, viscosity=viscosity, times=[t], tolerance=tolerance)
    assert worst_error(solvers.solve(spec)) <= tolerance


def test_a_gaussian_matches_hopfs_integral():
    terms = [{"amplitude": 2.0, "center": 0.3, "width": 0.5}]
    initial, t, viscosity = {"kind": "gaussians", "terms": terms}, 1.5, 0.1
    data = solvers.solve(
        {"equation": "burgers", "viscosity": viscosity, "times": t, "initial": initial}
    )
    x, y = np.linspace(-3, 5, 81)[:, None], np.linspace(-12, 12, 4001)
    mass = np.sqrt(np.pi) / 2 * erf((y - 0.3) / 0.5)
    weight = np.exp(-(mass + (x - y) ** 2 / (2 * t)) / (2 * viscosity))
    truth = ((x - y) / t * weight).sum(axis=1) / weight.sum(axis=1)
    assert relative_error(data.evaluate(t, x[:, 0]), truth) <= 1e-8


def test_unresolved_jumps_do_not_oscillate_and_move_at_the_shock_speed(backend):
    """The scheme's state is point values, and its limiter acts on cell averages."""
    size = 384
    averaging = np.sinc(np.fft.rfftfreq(size))

    def compute_change(averages):
        values = np.fft.irfft(np.fft.rfft(averages) / averaging)
        term = compute_nonlinear_term(backend, SCHEMES["fixed burgers"], values)
        return 0.2 * (2 * np.pi / size) * np.fft.irfft(np.fft.rfft(term) * averaging)

    u = np.zeros(size)
    u[50:150] = 1
    for _ in range(500):  # by Shu and Osher's third-order method, at a Courant number of 0.2
        first = u + compute_change(u)
        second = (3 * u + first + compute_change(first)) / 4
        u = (u + 2 * second + 2 * compute_change(second)) / 3
    assert u.min() > -1e-6
    assert abs(np.diff(u)).sum() < 2 + 1e-4
    assert u.sum() == pytest.approx(100, abs=1e-10)
    assert np.flatnonzero(u > 0.5).max() == 150 + 50 - 1


def measure_wave_error(backend, size, step_count):
    """Return the error of a diffusion wave from t = 1 to 2, on a fixed grid with fixed steps."""

    def compute_wave(t, x):
        return exact.diffusion_wave(t, x - 15, mass=3.0, viscosity=0.5)

    spec = {"equation": "burgers", "domain": "periodic", "length": 32.0, "viscosity": 0.5}
    spec |= {"resolution": size, "time_step": 1 / step_count, "caveat": "It measures the order."}
    spec |= {"times": [1], "tolerance": 1e-12, "initial": lambda x: compute_wave(1, x)}
    data = solvers.solve(spec, backend)
    return relative_error(data.host_frames()[0], compute_wave(2, data.layout.axes[0]))


def test_ninth_order_in_space(backend):
    ratio = measure_wave_error(backend, 448, 2000) / measure_wave_error(backend, 576, 2000)
    assert np.log(ratio) / np.log(576 / 448) == pytest.approx(9, abs=0.25)


def test_the_term_without_a_limiter_is_of_ninth_order(backend):
    def measure_error(size):
        x = 2 * np.pi * np.arange(size) / size
        actual = compute_nonlinear_term(backend, SCHEMES["burgers"], 2 + np.sin(x))
        return relative_error(actual, -(2 + np.sin(x)) * np.cos(x))

    assert np.log2(measure_error(32) / measure_error(64)) == pytest.approx(9, abs=0.25)


def test_fourth_order_in_time(backend):
    ratio = measure_wave_error(backend, 576, 32) / measure_wave_error(backend, 576, 64)
    assert np.log2(ratio) == pytest.approx(4, abs=0.25)


def test_diffusion_does_not_limit_the_step(backend):
    # An explicit scheme would be unstable beyond ν·Δt/Δx² = ½. This is 64.
    assert measure_wave_error(backend, 2048, 32) < 1e-7


def test_steps_grow_with_the_logarithm_of_the_horizon():
    def count_steps(horizon):
        spec = solvers.load_spec(steps_spec([-1, 1], [1], times=[horizon], tolerance=1e-6))
        integrator = create_integrator(spec, select_backend("cpu"))
        integration = integrator.start(spec.draw_problems([0]), np.array([spec.tolerance]))
        list(integration.advance(1, lambda frame_count: None))
        return integration.records["step_count"][0]

    assert 0 < count_steps(1e6) < 2.5 * count_steps(1e3)
