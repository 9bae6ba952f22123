import numpy as np
import pytest
import torch
from scipy.stats import kstest

import learn
import solvers
from solvers import InputError, exact
from solvers.data.window import WindowInterpolant
from tests.helpers import get_steps


def draw(dataset, t_max, size, device="cpu", seed=0):
    sampler = learn.Sampler(dataset, learn.Window(t_max=t_max), device=device)
    batch = next(sampler.batches(size, seed))
    assert {(part.device.type, part.dtype) for part in batch} == {(device, torch.float32)}
    return [part.cpu().numpy().astype(float) for part in batch]


def test_navier_stokes_values_against_a_solve_at_the_very_times(vortices, device):
    t, x, u = draw(vortices, 0.3, 4096, device)
    truth = solvers.solve(vortices.spec.replace(times=np.unique(t).tolist())).evaluate(t, *x)
    assert np.sqrt(np.mean((u - truth) ** 2)) <= 1e-6


def test_burgers_values_against_cole_hopf(box, device):
    t, (x,), u = draw(box, 0.5, 2**17, device)
    assert np.sqrt(np.mean((u - exact.cole_hopf(t, x, [-1, 0, 1], [1, -1])) ** 2)) <= 1e-4


def test_burgers_error_with_the_first_instants_that_a_draw_would_miss(box, backend):
    edges = np.append(0, np.geomspace(1e-9, 0.5, 80))
    t = ((edges[1:] + edges[:-1]) / 2).astype(np.float32)[:, None]
    x = (np.linspace(-4, 4, 20000) * np.sqrt(1 + t)).astype(np.float32)
    values = WindowInterpolant(box, 0, 0.5, 4.0, backend)(*map(backend.xp.asarray, (t, x)))
    error = backend.to_host(values) - exact.cole_hopf(t, x, [-1, 0, 1], [1, -1])
    mean_square = np.average(np.mean(error**2, axis=1), weights=np.diff(np.log1p(edges)))
    assert np.sqrt(mean_square) <= 1e-4


def test_tau_and_xi_are_uniform_on_the_window(vortices, box, device):
    t, (x, y), _ = draw(vortices, 0.3, 2**17, device)
    s, (line,), _ = draw(box, 0.5, 2**17, device)
    should_be_uniform = [
        np.log1p(t) / np.log1p(0.3),
        (x**2 + y**2) / (16 * (1 + t)),
        np.arctan2(y, x) / (2 * np.pi) + 0.5,
        np.log1p(s) / np.log1p(0.5),
        line / np.sqrt(1 + s) / 8 + 0.5,
    ]
    for values in should_be_uniform:
        assert values.min() >= 0
        assert values.max() <= 1 + 1e-6
        assert kstest(values.ravel(), "uniform").pvalue > 1e-4


@pytest.mark.parametrize(("preset", "t_max"), [("two-gaussians", 0.3), ("bipolar-box", 0.5)])
def test_no_frame_past_the_window_is_used(preset, t_max, device):
    dataset = solvers.solve(preset, "cpu")
    clean = draw(dataset, t_max, 2**16, device)
    dataset.field[:, dataset.times > t_max] = np.nan
    assert np.array_equal(draw(dataset, t_max, 2**16, device)[2], clean[2])
    dataset.field[:, dataset.times == t_max] *= 1 + 1e-6
    assert not np.array_equal(draw(dataset, t_max, 2**16, device)[2], clean[2])


def test_batches_are_fresh_and_seeded(box):
    sampler = learn.Sampler(box, learn.Window(t_max=0.5))
    stream = sampler.batches(2**15, seed=1)
    times = [next(stream).t for _ in range(5)]
    assert len({t[0].item() for t in times}) == 5
    assert torch.equal(next(sampler.batches(2**15, seed=1)).t, times[0])
    assert not torch.equal(next(sampler.batches(2**15, seed=2)).t, times[0])


@pytest.mark.parametrize("times", [[0, 0.7], [0, 0.25, 0.5], {"stop": 0.5, "count": 51}])
def test_sparse_frames_after_jumps_are_filled_in(box, times):
    t, (x,), u = draw(solvers.solve(box.spec.replace(times=times)), 0.5, 2**17)
    assert np.sqrt(np.mean((u - exact.cole_hopf(t, x, [-1, 0, 1], [1, -1])) ** 2)) <= 1e-4


@pytest.mark.parametrize("change", ["viscosity=5", "initial.terms.0.width=0.3", "times=[0,1]"])
def test_other_vortices_are_sampled_as_accurately(change):
    dataset = solvers.solve(solvers.load_spec("two-gaussians", [change]))
    t, x, u = draw(dataset, 0.3, 2048)
    truth = dataset.solve_again(0, np.unique(t)).evaluate(t, *x)
    assert np.sqrt(np.mean((u - truth) ** 2)) <= 1e-6


def test_a_later_sample_of_a_random_family():
    dataset = solvers.solve(solvers.load_spec("random-steps", ["samples=3"]))
    t, (x,), u = next(learn.Sampler(dataset, learn.Window(t_max=1), 2, "cpu").batches(2**16, 0))
    truth = exact.cole_hopf(t, x, *get_steps(dataset.spec, 2), dataset.spec.viscosity)
    assert np.sqrt(np.mean((u.numpy() - truth) ** 2)) <= 1e-4


@pytest.mark.parametrize("user", [learn.Sampler, learn.Scorer])
@pytest.mark.parametrize(("times", "t_max"), [([0, 0.5], 0.7), ([0.6, 1], 0.5)])
def test_a_window_outside_the_stored_times_is_refused(box, user, times, t_max):
    with pytest.raises(InputError, match="outside the stored times"):
        user(solvers.solve(box.spec.replace(times=times)), learn.Window(t_max=t_max))
