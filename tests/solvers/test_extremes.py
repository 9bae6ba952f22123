"""Each is within its tolerance or refused with the cause."""

import numpy as np
import pytest

import solvers
from solvers import InputError, exact
from solvers.audit import measured_error
from solvers.backends import select_backend
from tests.helpers import relative_error, steps_spec, stored_points, vortex_spec

TORUS = {"domain": "periodic", "length": 2 * np.pi, "tolerance": 1e-6}


def oseens(terms, t, x, y):
    return sum(
        exact.lamb_oseen(t + width**2 / 4, x - cx, y - cy, np.pi * amplitude * width**2)
        for amplitude, (cx, cy), width in terms
    )


@pytest.mark.parametrize(
    "keys",
    [
        {"equation": "navier-stokes"},
        {"equation": "burgers"},
        {"equation": "heat", "dtype": "float32"},
        {"equation": "navier-stokes", **TORUS},
        {"equation": "burgers", **TORUS},
        {"equation": "heat", "domain": "dirichlet", "length": 1},
    ],
)
def test_zero_stays_zero(keys):
    initial = {"kind": "random-gaussians", "amplitude": [0, 0]}
    data = solvers.solve(keys | {"times": [0, 1], "samples": 2, "initial": initial}, "cpu")
    assert not data.field.any()
    assert data.error.max() <= data.spec.tolerance


@pytest.mark.parametrize(
    ("amplitude", "t", "dtype"),
    [(1, 0, "float64"), (1, 1e6, "float64"), (1e-12, 1, "float32"), (1e6, 1e-5, "float64")],
)
def test_a_vortex_in_one_frame(amplitude, t, dtype):
    terms = [(amplitude, (0.5, -1), 1)]
    data = solvers.solve(vortex_spec(*terms, times=t, dtype=dtype), "cpu")
    points = stored_points(data, t)
    error = relative_error(data.evaluate(t, *points), oseens(terms, t, *points))
    assert error <= data.spec.tolerance


@pytest.mark.parametrize(("amplitude", "t"), [(1, 1e6), (1e-12, 1), (1e-12, 1e6), (1e6, 1e-9)])
def test_steps_of_any_size_at_any_time(amplitude, t):
    spec = steps_spec(
        [-1e-3, 0, 1e-3] if amplitude > 1 else [-1, 0, 1], [amplitude, -amplitude / 2]
    )
    data = solvers.solve(spec | {"times": t, "tolerance": 1e-6}, "cpu")
    assert measured_error(data, 0, select_backend("cpu"))[1].max() <= 1e-6


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (vortex_spec((1e6, (0, 0), 1), (1e6, (2, 0), 1), times=100), "steps and the limit"),
        (steps_spec([-1, 0, 1], [1e6, -1e6], times=1), "the limit"),
        (vortex_spec((1, (-1e4, 0), 1), (1, (1e4, 0), 1), times=1), "grid points an axis"),
        ({"initial": {"kind": "random-sines"}}, "needs a domain that is periodic"),
        ({"initial": np.tanh}, "extent"),
        ({"initial": {"kind": "function", "function": np.tanh, "extent": [-5, 5]}}, "jump|vanish"),
    ],
)
def test_what_is_out_of_reach_is_refused(spec, cause):
    with pytest.raises(InputError, match=cause):
        solvers.solve({"equation": "burgers", "times": 1} | spec, "cpu")


def test_vortices_far_apart_circle_each_other_as_points_do():
    t, distance, circulation = 1.0, 60, np.pi
    spec = vortex_spec((1, (-30, 0), 1), (1, (30, 0), 1), times=t, dtype="float32")
    data, angle = solvers.solve(spec, "cpu"), circulation / (np.pi * distance**2) * t
    moved = [(1, side * 30 * np.array([np.cos(angle), np.sin(angle)]), 1) for side in (-1, 1)]
    points = stored_points(data, t)
    assert relative_error(data.evaluate(t, *points), oseens(moved, t, *points)) <= 1e-4


@pytest.mark.parametrize("mean", [0.5, 1e3])
def test_the_mean_of_periodic_vorticity_stays_and_moves_nothing(mean):
    def solve(offset):
        def start(x, y):
            return offset + 3 * np.sin(x) + 2 * np.cos(x + 2 * y)

        keys = {"equation": "navier-stokes", "viscosity": 0.1, "times": 1, "initial": start}
        return solvers.solve(keys | TORUS, "cpu").evaluate(1, *np.meshgrid(*[np.arange(6.0)] * 2))

    assert relative_error(solve(mean), mean + solve(0)) <= 2e-6
