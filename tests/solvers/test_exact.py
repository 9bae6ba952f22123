import mpmath
import numpy as np
import pytest

from solvers import InputError, exact
from tests.reference import VELOCITY, VELOCITY_POINTS

X = np.linspace(-40, 40, 8001)
STEPS = [-1.3, 0.2, 0.9], [2.0, -0.5]


def burgers_residual(u, t, x, viscosity, h=1e-4):
    u_t = (u(t + h, x) - u(t - h, x)) / (2 * h)
    u_x = (u(t, x + h) - u(t, x - h)) / (2 * h)
    u_xx = (u(t, x + h) - 2 * u(t, x) + u(t, x - h)) / h**2
    return abs(u_t + u(t, x) * u_x - viscosity * u_xx).max() / abs(u_t).max()


@pytest.mark.parametrize("t", VELOCITY)
def test_cole_hopf_matches_the_closed_form(t):
    values = exact.cole_hopf(t, VELOCITY_POINTS, [-1, 0, 1], [1, -1])
    assert values == pytest.approx(VELOCITY[t], abs=1e-12)


@pytest.mark.parametrize("x", [-1.0, 0.3, 0.9, 1.1, 1.4])
def test_cole_hopf_matches_hopfs_integral_at_small_viscosity(x):
    (a, b, c), (first, second) = STEPS
    t, viscosity = 1.0, 0.01

    def weight(y):
        mass = first * (min(max(y, a), b) - a) + second * (min(max(y, b), c) - b)
        return mpmath.exp(-(mass + (x - y) ** 2 / (2 * t)) / (2 * viscosity))

    with mpmath.workdps(80):  # quad's tolerance is absolute, and the weights are tiny
        pieces = sorted({a, b, c, *np.arange(-4, 5, 0.5)})
        truth = mpmath.quad(lambda y: (x - y) / t * weight(y), pieces) / mpmath.quad(weight, pieces)
    assert exact.cole_hopf(t, x, *STEPS, viscosity) == pytest.approx(float(truth), abs=1e-11)


@pytest.mark.parametrize("t", [1e9, 1e12])
def test_the_bipolar_box_tends_to_a_dipole_and_keeps_its_digits(t):
    x = X * np.sqrt(t) / 5
    hollow = 2 * (2 * -np.expm1(-0.5) - 1)  # the integral of the potential less 1, at t = 0
    kernel = hollow * exact.heat_kernel(t, x)
    dipole = x / t * kernel / (1 + kernel)
    error = abs(exact.cole_hopf(t, x, [-1, 0, 1], [1, -1]) - dipole).max() / dipole.max()
    assert error < 1e-13 * np.sqrt(t)  # the two halves cancel to one part in √t


@pytest.mark.parametrize("mass", [-3.0, 0.5, 8.0])
def test_diffusion_wave_solves_burgers_and_has_its_mass(mass):
    def wave(t, x):
        return exact.diffusion_wave(t, x, mass, viscosity=0.4)

    assert np.trapezoid(wave(2.0, X), X) == pytest.approx(mass, rel=1e-12)
    assert burgers_residual(wave, 2.0, X, 0.4) < 1e-5


def test_steps_with_mass_tend_to_the_diffusion_wave():
    t, x = 1e8, X * 1e4
    wave = exact.diffusion_wave(t, x, mass=2.65)
    assert abs(exact.cole_hopf(t, x, *STEPS) - wave).max() < 1e-3 * wave.max()


def test_heat_kernel_has_unit_mass_and_variance_two_nu_t():
    kernel = exact.heat_kernel(3.0, X, viscosity=0.7)
    assert np.trapezoid([kernel, X**2 * kernel], X) == pytest.approx([1, 2 * 0.7 * 3])


def test_lamb_oseen_is_the_papers_gaussian():
    x, y = np.meshgrid(X[::100], X[::100])
    assert exact.lamb_oseen(1, x, y, 3) == pytest.approx(
        3 * np.exp(-(x**2 + y**2) / 4) / (4 * np.pi)
    )


def test_bad_arguments_are_named():
    with pytest.raises(InputError, match="t > 0"):
        exact.heat_kernel(0, X)
    with pytest.raises(InputError, match="edges must increase"):
        exact.cole_hopf(1, X, [1, 0], [1])
