import numpy as np
import pytest
from scipy.integrate import quad

import learn
import solvers
from solvers import InputError, exact
from tests.helpers import steps_spec, vortex_spec


def test_baselines_match_figures_computed_apart_from_this_package(vortices):
    scorer = learn.Scorer(vortices, learn.Window(t_max=0.3))
    assert scorer.times[[0, -1]].tolist() == [0.3, 5]
    known = {
        "attractor": [1.0e-1, 4.9e-2, 3.0e-2, 6.2e-3],
        "frozen": [9.7e-3, 4.9e-2, 7.8e-2, 1.5e-1],
    }
    for name in known:
        found = scorer.rel_mse(scorer.baselines()[name])[np.isin(scorer.times, [0.5, 1, 1.5, 5])]
        assert [float(f"{value:.1e}") for value in found] == known[name]


def test_rel_mse_is_a_ratio_of_means_over_the_expanding_window(box):
    def truth(t, x):
        return exact.cole_hopf(t, x, [-1, 0, 1], [1, -1])

    scorer, reach = learn.Scorer(box, learn.Window(t_max=0.5, radius=2.0)), 2 * np.sqrt(6)
    mean_square = quad(lambda x: truth(5, x) ** 2, -reach, reach)[0] / (2 * reach)
    offset = scorer.rel_mse(lambda t, x: truth(t, x) + 0.01)
    assert offset[-1] == pytest.approx(0.01**2 / mean_square, rel=1e-4)
    assert scorer.rel_mse(lambda t, x: 0 * x) == pytest.approx(1)


def test_heat_flow_alone_is_exact_for_a_lone_vortex():
    spec = vortex_spec((1.0, [0.7, -0.2], 1.0), viscosity=0.5, times=[0, 0.3, 0.4, 5])
    scorer = learn.Scorer(solvers.solve(spec, "cpu"), learn.Window(t_max=0.3))
    assert scorer.rel_mse(scorer.baselines()["heat"]).max() < 1e-14


@pytest.mark.parametrize("share", [0.5, 0.99, 0.9999])
def test_a_window_holds_its_share_of_a_gaussian_and_ignores_later_frames(share):
    data = solvers.solve(vortex_spec((1.0, [0, 0], 1.0), times=[0, 0.5, 1, 9]), "cpu")
    data.field[:, -1] = np.nan
    # In ξ, its squared width (1 + 4t)/(1 + t) is greatest at the window's end.
    radius = np.sqrt(-2.5 * np.log(1 - share))
    assert learn.Window.holding(data, 1.0, share).radius == pytest.approx(radius, rel=0.02)


def test_a_solution_of_zero_is_refused():
    data = solvers.solve(steps_spec([0, 1], [0.0], times=[0, 0.5, 1], tolerance=1e-4), "cpu")
    with pytest.raises(InputError, match="is zero"):
        learn.Scorer(data, learn.Window(t_max=0.5))
    with pytest.raises(InputError, match="is zero"):
        learn.Window.holding(data, 0.5, 0.9)
