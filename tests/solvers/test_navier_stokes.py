import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import solvers
from solvers import exact
from solvers.schemes import SCHEMES
from tests.helpers import relative_error, stored_points, vortex_spec
from tests.programs import compute_nonlinear_term
from tests.reference import VORTICITY, VORTICITY_POINTS


def moments(dataset, t):
    """∫ω, ∫zω and ∫|z|²ω with z = x + iy."""
    x, y = stored_points(dataset, t)
    z, weight = x + 1j * y, dataset.evaluate(t, x, y) * (x[1, 0] - x[0, 0]) ** 2
    return [(weight * power).sum() for power in (1, z, abs(z) ** 2)]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-8), ("float32", 1e-4)])
def test_the_papers_case(backend, dtype, tolerance):
    spec = solvers.load_spec("two-gaussians")
    data = solvers.solve(
        spec.replace(times=list(VORTICITY), dtype=dtype, tolerance=tolerance), backend
    )
    assert data.field.dtype == dtype
    assert data.error.max() <= tolerance
    for t, truth in VORTICITY.items():
        assert relative_error(data.evaluate(t, *VORTICITY_POINTS), truth) <= tolerance


def test_advection_converges_spectrally_to_the_closed_form(backend):
    """Each Gaussian's velocity is known, and so is the advection of their sum."""

    def error(size):
        spacing = 16 / size
        x, y = np.meshgrid(*[spacing * np.arange(size) - 8] * 2, indexing="ij")
        omega = u = v = omega_x = omega_y = 0
        for amplitude, (cx, cy), width in [(1.0, (-1.1, 0.4), 1.0), (0.7, (0.9, -0.3), 1.2)]:
            r2 = (x - cx) ** 2 + (y - cy) ** 2
            bump = amplitude * np.exp(-r2 / width**2)
            turning = amplitude * width**2 * -np.expm1(-r2 / width**2) / (2 * r2)
            omega, u, v = omega + bump, u - turning * (y - cy), v + turning * (x - cx)
            omega_x = omega_x - 2 * (x - cx) / width**2 * bump
            omega_y = omega_y - 2 * (y - cy) / width**2 * bump
        actual = compute_nonlinear_term(backend, SCHEMES["navier-stokes"], omega)
        return relative_error(actual, -(u * omega_x + v * omega_y))

    # A product of two Gaussians of width 1 has the spectrum exp(−k²/8).
    for size in (32, 48, 64, 80):
        assert error(size) < 2 * np.exp(-((np.pi * size / 16) ** 2) / 8)


@pytest.mark.parametrize(("viscosity", "horizon"), [(0.01, 3.0), (1.0, 1e6), (300.0, 1.0)])
def test_an_off_centre_vortex_is_lamb_oseen(backend, viscosity, horizon):
    amplitude, center, width = -2.0, (30.0, -4.0), 0.6
    spec = vortex_spec(
        (amplitude, center, width), viscosity=viscosity, times=[0, horizon / 7, horizon]
    )
    data = solvers.solve(spec, backend)
    for t in data.times:
        x, y = stored_points(data, t)
        age, circulation = width**2 / (4 * viscosity), np.pi * amplitude * width**2
        truth = exact.lamb_oseen(t + age, x - center[0], y - center[1], circulation, viscosity)
        assert relative_error(data.evaluate(t, x, y), truth) <= 1e-8


def test_like_vortices_turn_anticlockwise_at_the_rate_of_point_vortices(backend):
    width, distance, t = 0.3, 4.0, 2.0
    terms = [(1 / (np.pi * width**2), (side * distance / 2, 0.0), width) for side in (-1, 1)]
    data = solvers.solve(vortex_spec(*terms, viscosity=0.02, times=[t], tolerance=1e-5), backend)
    x, y = stored_points(data, t)
    angle = np.angle(((x + 1j * y) * data.evaluate(t, x, y))[x > 0].sum())
    assert angle == pytest.approx(t / (np.pi * distance**2), rel=0.01)


def test_opposite_vortices_travel_at_the_speed_of_point_vortices():
    width, distance, t = 0.3, 4.0, 2.0
    terms = [(side / (np.pi * width**2), (0.0, side * distance / 2), width) for side in (-1, 1)]
    data = solvers.solve(vortex_spec(*terms, viscosity=0.02, times=[t], tolerance=1e-5))
    x, y = stored_points(data, t)
    upper = data.evaluate(t, x, y) * (y > 0)
    assert (x * upper).sum() / upper.sum() == pytest.approx(t / (2 * np.pi * distance), rel=0.01)


position = st.floats(-2, 2)
term = st.tuples(st.floats(0.2, 6), st.tuples(position, position), st.floats(0.7, 1.5))


@given(st.lists(term, min_size=2, max_size=3), st.floats(0.2, 3), st.floats(0.05, 20))
def test_moments_obey_their_laws(terms, viscosity, t):
    """A periodic box would break them: its images push the vortices about."""
    terms[0] = (-terms[0][0] / 3, *terms[0][1:])
    data = solvers.solve(vortex_spec(*terms, viscosity=viscosity, times=[t], tolerance=1e-7))
    strength = np.array([np.pi * a * w**2 for a, _, w in terms])
    z = np.array([complex(*center) for _, center, _ in terms])
    spread = abs(z) ** 2 + [w**2 for _, _, w in terms] + 4 * viscosity * t
    circulation, impulse, angular = moments(data, t)
    scale = abs(strength) @ spread
    assert circulation == pytest.approx(strength.sum(), abs=1e-6 * scale)
    assert impulse == pytest.approx(strength @ z, abs=1e-6 * scale)
    assert angular == pytest.approx(strength @ spread, abs=1e-5 * scale)


@given(st.lists(term, min_size=2, max_size=3), st.floats(0.2, 3), st.integers(3, 7))
def test_any_tolerance_is_met(terms, viscosity, digits):
    spec = vortex_spec(*terms, viscosity=viscosity, times=[0.2, 3.0], tolerance=10.0**-digits)
    data, finer = solvers.solve(spec), solvers.solve({**spec, "tolerance": 10.0 ** -(digits + 2)})
    for t in data.times:
        x = stored_points(finer, t)
        assert relative_error(data.evaluate(t, *x), finer.evaluate(t, *x)) <= 10.0**-digits


def test_zero_circulation_decays_to_a_dipole():
    t, terms = 1e5, [(side * 0.05, (side * 1.0, 0.0), 1.0) for side in (-1, 1)]
    data = solvers.solve(vortex_spec(*terms, times=[t]))
    x, y = stored_points(data, t)
    dipole = 0.1 * np.pi * x / (2 * t) * exact.heat_kernel(t, x, y)
    assert relative_error(data.evaluate(t, x, y), dipole) < 1e-3


@pytest.mark.parametrize(("dtype", "faint"), [("float32", 1e-7), ("float64", 1e-11)])
def test_a_faint_wide_vortex_that_outlives_a_shielded_one(dtype, faint):
    terms = [(1.0, (0.0, 0.0), 0.5), (-0.25, (0.0, 0.0), 1.0), (faint, (0.0, 0.0), 5.0)]
    data = solvers.solve(vortex_spec(*terms, times=[1, 5, 100], dtype=dtype))
    x, y = stored_points(data, 100)
    truth = sum(exact.lamb_oseen(100 + w**2 / 4, x, y, np.pi * a * w**2) for a, _, w in terms)
    assert relative_error(data.evaluate(100, x, y), truth) <= data.spec.tolerance
