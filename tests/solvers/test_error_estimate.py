"""The error estimate is sharp, and it sees what rounding does to both runs."""

import numpy as np
import pytest

import solvers
from solvers import InputError, exact, load_spec
from solvers.audit import measured_error
from solvers.backends import select_backend
from solvers.data.dataset import Solution
from solvers.integration.solver import Solver
from tests.helpers import relative_error, steps_spec, stored_points, vortex_spec


def measure_errors(data, reference):
    """Return the relative error (sample, time) of `data` against `reference`, on one grid."""
    axes = tuple(range(2, data.field.ndim))
    difference = np.square(data.field - reference.field).sum(axis=axes)
    return np.sqrt(difference / np.square(reference.field).sum(axis=axes))


@pytest.mark.parametrize(
    ("preset", "sample_count"),
    [("fno-navier-stokes", 5), ("pdebench-burgers", 21), ("random-steps", 21)],
)
def test_the_median_error_is_at_least_a_twentieth_of_the_tolerance(preset, sample_count):
    data = solvers.solve(load_spec(preset).replace(samples=sample_count), "cpu")
    backend = select_backend("cpu")
    errors = [measured_error(data, n, backend, tighter=100)[1].max() for n in range(len(data))]
    assert max(errors) <= data.spec.tolerance <= 20 * np.median(errors)


RANDOM_FIELD = {"kind": "random-field", "modes": 10, "shift": 20.0, "exponent": 1.5}
POPULATIONS = {
    "random-steps": {"seed": 7005},
    "fno-burgers": {
        "viscosity": 0.003, "times": {"stop": 1.0, "count": 31}, "store_resolution": 512,
        "seed": 7004, "initial": RANDOM_FIELD,
    },
}  # fmt: skip


@pytest.mark.parametrize("preset", POPULATIONS)
def test_no_frame_of_a_large_population_exceeds_the_tolerance(preset, pytestconfig):
    """A stiff step or a limiter can deceive the estimate in one sample of a thousand."""
    sample_count = 1500 if pytestconfig.getoption("thorough") else 200
    spec = load_spec(preset).replace(samples=sample_count, **POPULATIONS[preset])
    data = solvers.solve(spec, "cpu")
    finer = spec.replace(dtype="float64", tolerance=spec.tolerance / 30)
    reference = Solution(Solver(finer, select_backend("cpu"), data.layout))
    assert measure_errors(data, reference).max() <= spec.tolerance


def test_a_low_viscosity_in_float32_keeps_a_small_grid():
    overrides = ["viscosity=1e-4", "times={stop=30.0,count=31}", "samples=1"]
    data = solvers.solve(load_spec("fno-navier-stokes", overrides), "cpu")
    errors = measured_error(data, 0, select_backend("cpu"), tighter=30)[1]
    assert errors.max() <= data.error.max() <= 1e-4


@pytest.mark.parametrize("resolution", [128, 512])
def test_a_smooth_flow_in_float32_accepts_a_fine_fixed_grid(resolution):
    spec = load_spec("fno-navier-stokes", ["samples=1", "times=[2.0,5.0]", "initial.modes=4"])
    data = solvers.solve(spec.replace(resolution=resolution), "cpu")
    reference = solvers.solve(spec.replace(dtype="float64", tolerance=1e-7), "cpu")
    assert measure_errors(data, reference).max() <= spec.tolerance


@pytest.mark.parametrize("tolerance", [1e-3, 1e-6])
def test_a_dipole_stays_within_its_estimate_for_many_decades(tolerance):
    spec = steps_spec([-1, 0, 1], [1, -1], times=[5, 500, 5e4, 1e10], tolerance=tolerance)
    data = solvers.solve(spec, "cpu")
    for t, estimate in zip(data.times, data.error[0], strict=True):
        (x,) = stored_points(data, t)
        expected = exact.cole_hopf(t, x, [-1, 0, 1], [1, -1])
        assert relative_error(data.evaluate(t, x), expected) <= estimate <= tolerance


@pytest.mark.parametrize("tolerance", [1e-3, 1e-6])
def test_a_quadrupole_stays_within_its_estimate_for_many_decades(tolerance):
    terms = [(x * y, (x, y), 1) for x in (-1, 1) for y in (-1, 1)]
    spec = vortex_spec(*terms, equation="heat", times=[50, 5e4, 5e6], tolerance=tolerance)
    data = solvers.solve(spec, "cpu")
    for t, estimate in zip(data.times, data.error[0], strict=True):
        x, y = stored_points(data, t)
        kernels = (a * exact.heat_kernel(t + 0.25, x - cx, y - cy) for a, (cx, cy), _ in terms)
        assert relative_error(data.evaluate(t, x, y), np.pi * sum(kernels)) <= estimate <= tolerance


def test_a_horizon_of_many_times_the_first_step_is_reached():
    spec = steps_spec([-1, 1], [1], times=[1e25], tolerance=1e-4)
    assert measured_error(solvers.solve(spec, "cpu"), 0, select_backend("cpu"))[1].max() <= 1e-4


def create_unstable_flow(disturbance):
    """Return a steady shear flow whose `disturbance` grows by about e a unit of time."""
    shear = {"amplitude": 4.0, "wavenumber": [0, 2]}
    terms = [shear, {"amplitude": disturbance, "wavenumber": [1, 0]}]
    return load_spec(
        {"equation": "navier-stokes", "domain": "periodic", "length": 2 * np.pi, "viscosity": 0.05}
        | {"forcing": {"terms": [shear | {"amplitude": 0.8}]}, "times": [0, 10, 20]}
        | {"initial": {"kind": "sines", "terms": terms}, "dtype": "float32", "store_resolution": 64}
    )


@pytest.mark.parametrize("disturbance", [1e-8, 1e-6])
def test_an_instability_that_amplifies_float32_rounding_is_solved_in_float64(disturbance):
    spec = create_unstable_flow(disturbance)
    fixed = {"resolution": 128, "time_step": 0.015, "caveat": "A reference."}
    reference = solvers.solve(spec.replace(dtype="float64", **fixed), "cpu")
    data = solvers.solve(spec, "cpu")
    assert measure_errors(data, reference).max() <= data.error.max() <= spec.tolerance


def test_an_instability_that_amplifies_float64_rounding_is_rejected():
    with pytest.raises(InputError, match=r"chaotic|rounding errors grow"):
        solvers.solve(create_unstable_flow(1e-16).replace(times=[0, 60]), "cpu")
