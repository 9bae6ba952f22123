"""A batch's initial data, evaluated together, are those of its samples one by one."""

import numpy as np
import pytest

import solvers
from solvers.backends import select_backend
from solvers.integration.solver import Solver
from solvers.spec import MAX_RESOLUTION

TORUS = {"equation": "navier-stokes", "domain": "periodic", "length": 2.0, "viscosity": 0.1}


def from_file(path, values):
    np.save(path, values)
    initial = {"kind": "file", "path": path}
    return solvers.load_spec(TORUS | {"times": [0, 0.1], "samples": 6, "initial": initial})


def assert_grids_match_points(backend, spec, samples, size):
    indices = np.arange(len(samples))[::-1]
    problems = spec.draw_problems(samples).to_device(backend).take(indices)
    origin = np.zeros((len(samples), spec.space.dimensions)) - 3 * (not spec.space.period)
    spacing = np.full(len(samples), (spec.space.period or 6) / size)
    actual = backend.to_host(problems.sample_grids(backend, origin, spacing, size))
    axes = np.ix_(*[first + spacing[0] * np.arange(size) for first in origin[0]])
    for index, values in zip(indices, actual, strict=True):
        expected = spec.draw_problems([samples[index]]).evaluate(*axes)
        assert abs(values.ravel() - expected.ravel()).max() <= 1e-13 * abs(expected).max()


@pytest.mark.parametrize(
    "preset", ["pdebench-burgers", "random-vortices", "fno-navier-stokes", "heat-interval"]
)
def test_families(backend, preset):
    assert_grids_match_points(backend, solvers.load_spec(preset), range(3, 40), 24)


@pytest.mark.parametrize(("points", "dtype"), [(16, "<f4"), (15, ">f8"), (22, "i2")])
@pytest.mark.parametrize("samples", [range(1, 4), [5, 0, 2]])
def test_files_on_their_own_grid_and_others(backend, tmp_path, points, dtype, samples):
    values = np.random.default_rng(0).normal(0, 99, (6, points, points)).astype(dtype, order="F")
    spec = from_file(tmp_path / "w.npy", values)
    for size in (points, 8, 40):
        assert_grids_match_points(backend, spec, samples, size)


def test_periodic_gaussians_are_the_sum_of_their_images_in_any_batch():
    initial = {"kind": "random-gaussians", "center": [-5, 5], "width": [0.1, 1.5]}
    spec = solvers.load_spec(TORUS | {"times": [0], "initial": initial})
    problems = spec.draw_problems(range(9))
    x, y = np.random.default_rng(0).uniform(0, 2, (2, 1, 1, 50))
    images = 2.0 * (np.indices((21, 21)).reshape(2, -1).T - 10)
    expected = sum(problems.profiles.evaluate(np, x + dx, y + dy) for dx, dy in images)
    actual = problems.evaluate(x[0], y[0])
    assert actual == pytest.approx(expected, abs=1e-13)
    assert np.array_equal(spec.draw_problems([4]).evaluate(x[0], y[0])[0], actual[4])


def test_a_bad_sample_is_named_in_a_batch_and_spoils_no_other(tmp_path):
    values = np.ones((6, 8, 8))
    values[4, 3, 3] = np.nan
    spec = from_file(tmp_path / "w.npy", values)
    assert len(spec.draw_problems(range(4))) == 4
    with pytest.raises(solvers.InputError, match=r"sample 4 of .* holds NaN"):
        spec.draw_problems(range(6))


def test_samples_that_are_solved_again_keep_what_was_read(backend, tmp_path):
    values = np.random.default_rng(0).normal(size=(6, 8, 8))
    problems = from_file(tmp_path / "w.npy", values).draw_problems(range(6)).to_device(backend)
    np.save(tmp_path / "w.npy", 0 * values)
    repeated = problems.take(np.array([2, 4])).take(np.array([1]))
    actual = repeated.sample_grids(backend, np.zeros((1, 2)), np.array([0.25]), 8)
    assert np.array_equal(backend.to_host(actual)[0], values[4])


def test_a_file_of_the_largest_size_is_accepted(tmp_path, monkeypatch):
    monkeypatch.setitem(MAX_RESOLUTION, 2, 64)
    wave = np.sin(2 * np.pi * np.arange(64) / 64) * np.ones((6, 64, 1))
    data = solvers.solve(from_file(tmp_path / "w.npy", wave).replace(store_resolution=64), "cpu")
    assert abs(data.field[:, 1] - np.exp(-0.01 * np.pi**2) * wave).max() < data.spec.tolerance


def test_batches_are_smaller_for_a_finer_file(tmp_path):
    def at_once(points):
        np.save(tmp_path / "u.npy", np.exp(-2 * np.linspace([-4] * 2, 4, points).T ** 2))
        initial = {"kind": "file", "path": tmp_path / "u.npy", "extent": [-4, 4]}
        spec = {"equation": "heat", "domain": "unbounded", "viscosity": 1, "times": [0.1]}
        solver = Solver(solvers.load_spec(spec | {"initial": initial}), select_backend("cpu"))
        return len(next(solver.split_samples(range(10**6), is_timed=False)))

    assert at_once(2**17) < at_once(2**8) / 3
