import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad

import learn
import solvers
from solvers import InputError, exact
from solvers.schemes.porous import count_stages
from tests.helpers import get_steps, relative_error, stored_points
from tests.programs import take_porous_steps

count_stages_on_host = numba.njit(count_stages)


def porous(m, initial, **keys):
    keys = {"times": [0, 0.5, 3], "tolerance": 1e-2, **keys}
    return {"equation": "porous-medium", "exponent": m, "initial": initial, **keys}


def dome(m, mass, age, viscosity=1.0, center=0.0):
    """The Barenblatt profile of that age."""
    amplitude = float(exact.barenblatt(age, 0, mass, viscosity, m))
    width = mass / amplitude / quad(lambda x: (1 - x * x) ** (1 / (m - 1)), -1, 1)[0]
    numbers = {"amplitude": amplitude, "width": width, "center": center, "power": 1 / (m - 1)}
    return {"kind": "dome", **numbers}


@pytest.mark.parametrize("m", [2, 3])
def test_barenblatt_has_its_mass_and_solves_the_equation(m):
    def u(t, x):
        return exact.barenblatt(t, x, 1.7, 0.6, m)

    x, step = np.array([-0.5, 0.2, 1.0]), 1e-4
    assert quad(lambda x: u(2, x), -4, 4, limit=200)[0] == pytest.approx(1.7, rel=1e-6)
    diffusion = 0.6 * (u(2, x + step) ** m - 2 * u(2, x) ** m + u(2, x - step) ** m) / step**2
    assert (u(2 + step, x) - u(2 - step, x)) / (2 * step) == pytest.approx(diffusion, rel=1e-5)


@settings(max_examples=10)
@given(
    m=st.sampled_from([2, 3]),
    mass=st.floats(0.01, 100),
    age=st.floats(0.05, 5),
    viscosity=st.floats(0.1, 10),
    center=st.floats(-5, 5),
)
def test_it_meets_its_tolerance_against_barenblatt(m, mass, age, viscosity, center):
    tolerance, initial = {2: 3e-4, 3: 5e-3}[m], dome(m, mass, age, viscosity, center)
    data = solvers.solve(porous(m, initial, viscosity=viscosity, tolerance=tolerance), "cpu")
    for t in (0.5, 3):
        (x,) = stored_points(data, t)
        truth = exact.barenblatt(t + age, x - center, mass, viscosity, m)
        assert relative_error(data.evaluate(t, x), truth) <= tolerance
    assert data.field.min() == 0  # on both sides of the fronts, and never below


def scheme_error(m, cells, steps):
    """Averaged over times at which the front is anywhere within its cell."""
    x, spacing = np.linspace(-4, 4, cells, retstep=True)
    state = exact.barenblatt(1.0, x, 1.0, 1.0, m)
    rate = 1 / (16 * steps) / spacing**2
    stages = count_stages_on_host(rate * m * state.max() ** (m - 1) / 0.4)
    errors = []
    for t in 1 + np.arange(1, 17) / 16:
        state = take_porous_steps(state, rate, m, stages, steps)
        errors.append(relative_error(state, exact.barenblatt(t, x, 1.0, 1.0, m)))
    return np.mean(errors), state


@pytest.mark.parametrize(("m", "order"), [(2, 1.5), (3, 1.0)])
def test_the_order_in_space_is_that_of_the_front(m, order):
    cells = np.array([100, 200, 400, 800, 1600, 3200])
    errors = [scheme_error(m, count, count // 50)[0] for count in cells]
    assert -np.polyfit(np.log(cells), np.log(errors), 1)[0] == pytest.approx(order, abs=0.25)


def test_the_order_in_time_is_two():
    coarse, middle, fine = (scheme_error(2, 40, steps)[1] for steps in (4, 8, 16))
    order = np.log2(np.linalg.norm(coarse - middle) / np.linalg.norm(middle - fine))
    assert order == pytest.approx(2, abs=0.25)


def test_steps_keep_their_mass_and_centre_and_no_batch_has_a_say(backend):
    steps = {"kind": "random-steps", "height": [0.0, 1.0]}
    data = solvers.solve(porous(2, steps, samples=3, times=[0, 0.1]), backend)
    alone = solvers.solve(data.spec.replace(samples=1), backend)
    assert np.array_equal(alone.host_frames(0), data.host_frames(0))
    edges, heights = get_steps(data.spec, 2)
    (x,) = stored_points(data, 0.1)
    u = data.host_frames(2)[1] * data.layout.similarity.amplitude_scale(0.1)
    moment = np.diff(np.square(edges)) @ heights / 2
    assert np.trapezoid([u, x * u], x) == pytest.approx(
        [np.diff(edges) @ heights, moment], abs=2e-3
    )


def test_a_young_front_is_resolved_between_the_stored_points():
    """Until its two edges feel each other, a step spreads self-similarly in x/√t."""
    data = solvers.solve(
        porous(2, {"kind": "steps", "edges": [-9, 0], "heights": [1]}, times=[1e-4, 0.25])
    )
    x = np.linspace(-9.5, 0.5, 100_000)
    edge = np.maximum(x, -9 - x) * 50
    later = data.evaluate(0.25, edge.clip(-4.5, 4.5))
    assert relative_error(data.evaluate(1e-4, x), later) <= data.spec.tolerance
    assert data.spare_tolerance(0).min() >= 0


def test_a_stored_dataset_trains_in_its_own_similarity_variables(tmp_path):
    """Barenblatt's profile of age 1 stands still in them."""
    data = solvers.generate(porous(2, dome(2, 1.0, 1.0)), tmp_path / "d.zarr", "cpu")
    window = learn.Window(t_max=0.5)
    batch = next(learn.Sampler(solvers.open_dataset(data.path), window).batches(512, seed=0))
    config = learn.ModelConfig(equation="porous-medium-2", network="mlp")
    inputs, targets = (part.cpu().numpy() for part in learn.Model(config, "ssv").examples(batch))
    assert relative_error(targets, exact.barenblatt(1.0, inputs[..., 0])) < 1e-2
    scorer = learn.Scorer(data, window)
    assert max(scorer.rel_mse(rule).max() for rule in scorer.baselines().values()) < 1e-4
    with pytest.raises(InputError, match="linear part is the heat equation"):
        learn.Model(config.model_copy(update={"network": "heat-kernel"}), "ssv")


def test_nothing_stays_nothing():
    assert not solvers.solve(porous(3, {"kind": "dome", "amplitude": 0}), "cpu").field.any()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"initial": {"kind": "steps", "edges": [0, 1, 2], "heights": [1, -1]}}, "negative"),
        ({"exponent": 4}, "exponent should be 2 or 3"),
        ({"equation": "burgers"}, "no other equation"),
        ({"tolerance": 1e-8}, "tightest tolerance"),
        ({"resolution": 64}, "takes no resolution"),
        ({"domain": "periodic", "length": 1}, "is unbounded"),
    ],
)
def test_what_it_cannot_solve_is_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        solvers.solve(porous(2, {"kind": "dome"}) | change, "cpu")
