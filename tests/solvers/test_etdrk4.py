import mpmath
import numba
import numpy as np
import pytest

import solvers
from solvers.backends.pointers import as_pointer
from solvers.backends.vectors import load, store
from solvers.integration.etdrk4 import compute_phi_functions
from solvers.integration.step_control import (
    MAX_STEP_GROWTH,
    MIN_STEP_FACTOR,
    propose_step_size,
)
from tests.helpers import relative_error


@pytest.mark.parametrize("real_type", [np.float32, np.float64])
def test_compute_phi_functions_is_accurate_to_rounding(real_type):
    @numba.njit
    def fill_table(table):
        for row in table:
            values = as_pointer(np.int64(row.ctypes.data), real_type, 1)
            for order, phi in enumerate(compute_phi_functions(load(values), table.itemsize), 1):
                store(values + order, phi)

    z = -np.append(np.geomspace(1e-12, 1e12, 97), np.linspace(0.1, 100, 200)).astype(real_type)
    table = np.repeat(z[:, None], 4, axis=1)
    fill_table(table)
    with mpmath.workdps(40):
        for order in (1, 2, 3):
            exact = [mpmath.hyp1f1(1, order + 1, float(w)) / mpmath.factorial(order) for w in z]
            limit = 6 * np.finfo(real_type).eps
            np.testing.assert_allclose(table[:, order], np.array(exact, float), rtol=limit)


def test_periodic_navier_stokes_is_fourth_order_in_time(backend):
    spec = solvers.load_spec("fno-navier-stokes", ["initial.modes=4", "initial.prefactor=1e5"])
    spec = spec.replace(samples=1, times=[1], dtype="float64", resolution=32, caveat="Fixed steps.")
    coarse, middle, fine = (
        solvers.solve(spec.replace(time_step=1 / count), backend).host_frames()
        for count in (32, 64, 128)
    )
    order = np.log2(relative_error(coarse, middle) / relative_error(middle, fine))
    assert order == pytest.approx(4, abs=0.25)


def test_propose_step_size_follows_the_error_within_its_bounds():
    proposals = [propose_step_size(1.0, 1.0, ratio) for ratio in (0, 0.1, 1, 10, 1e9, np.nan)]
    assert proposals[0] == MAX_STEP_GROWTH > proposals[1] > 1 > proposals[2] > proposals[3]
    assert proposals[4:] == [MIN_STEP_FACTOR] * 2


def test_propose_step_size_keeps_its_proposal_after_a_step_shortened_for_a_frame():
    assert propose_step_size(0.01, 1.0, 1e-6) == 1.0
