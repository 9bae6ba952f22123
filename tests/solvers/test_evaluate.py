import numpy as np
import pytest

import solvers
from solvers import InputError, exact, load_spec
from tests.helpers import relative_error
from tests.reference import VORTICITY, VORTICITY_POINTS


def test_evaluate_broadcasts_times_against_points(vortices):
    t = np.array([5, 0.3, 1, 0.3])
    values = vortices.evaluate(t[:, None], *VORTICITY_POINTS)
    assert values == pytest.approx(np.array([VORTICITY[each] for each in t]), abs=2e-9)
    assert vortices.evaluate(1, 0, 0).shape == ()
    assert vortices.evaluate([], [], []).shape == (0,)
    assert vortices.evaluate(1, [1e3, -1e300], 0).tolist() == [0, 0]


@pytest.mark.parametrize("t", [1e-6, 3.3e-4, 0.0123, 0.4321, 0.55, 4.95])
def test_between_frames_the_tolerance_holds(box, t):
    x = np.linspace(-1, 1, 2001) * (1.1 + 6 * np.sqrt(t))
    assert relative_error(box.evaluate(t, x), exact.cole_hopf(t, x, [-1, 0, 1], [1, -1])) <= 1e-6


def test_between_sparse_frames_the_tolerance_holds_too():
    data = solvers.solve(load_spec("two-gaussians").replace(times=[0.0, 5.0]))
    assert relative_error(data.evaluate(0.3, *VORTICITY_POINTS), VORTICITY[0.3]) <= 1e-8


def test_time_zero_gives_the_initial_data(box):
    assert box.evaluate(0, [-2, -0.999, 0.001, 1.001]).tolist() == [0, 1, -1, 0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((5.001, 0, 0), "outside the stored times"),
        ((-1e-9, 0, 0), "outside the stored times"),
        ((1, np.nan, 0), "x holds NaN"),
        ((1, 0), "give x and y"),
        ((1, [0, 1], [0, 1, 2]), "do not broadcast"),
        ((1, 0, 0, 1), "no sample 1"),
    ],
)
def test_bad_questions_are_refused(vortices, arguments, cause):
    with pytest.raises(InputError, match=cause):
        vortices.evaluate(*arguments)
