"""What holds for every equation: batches, fixed grids and steps, and limits."""

import os
import subprocess
import sys

import numpy as np
import pytest

import solvers
from solvers import InputError, load_spec
from solvers.backends import get_cuda_unavailable_reason, select_backend
from solvers.data.dataset import Solution
from solvers.integration.solver import Solver
from tests.helpers import get_steps, relative_error, stored_points


@pytest.mark.parametrize("preset", ["random-vortices", "random-steps"])
def test_a_sample_in_a_batch_is_that_sample_alone(backend, preset):
    spec = load_spec(preset).replace(samples=7, times=[0.0, 0.4, 2.0])
    batch = solvers.solve(spec, backend)
    for sample in (0, 3, 6):
        finer = spec.replace(samples=1, dtype="float64", tolerance=1e-7)
        alone = Solver(finer, select_backend("cpu"), problem=spec.draw_problems([sample]))
        x = stored_points(batch, 2.0)
        truth = Solution(alone).evaluate(2.0, *x)
        assert relative_error(batch.evaluate(2.0, *x, sample=sample), truth) <= spec.tolerance


def test_the_seed_decides_the_data():
    spec = load_spec("random-steps").replace(samples=3, times=[1.0])
    assert np.array_equal(solvers.solve(spec, "cpu").field, solvers.solve(spec, "cpu").field)
    heights = get_steps(spec, 1)[1]
    assert (get_steps(spec.replace(samples=50), 1)[1] == heights).all()
    assert (get_steps(spec, 2)[1] != heights).all()
    assert (get_steps(spec.replace(seed=1), 1)[1] != heights).all()


@pytest.mark.parametrize("preset", ["two-gaussians", "bipolar-box"])
def test_pins_are_honoured_and_measured(backend, preset):
    spec = load_spec(preset).replace(times=[0.5, 1.0], tolerance=1e-5)
    pinned = solvers.solve(spec.replace(resolution=96, time_step=0.01), backend)
    assert pinned.field.shape[-1] == 96
    x = stored_points(pinned, 1.0)
    truth = solvers.solve(spec.replace(tolerance=1e-9), "cpu").evaluate(1.0, *x)
    assert relative_error(pinned.evaluate(1.0, *x), truth) <= 1e-5
    with pytest.raises(InputError, match="resolution = 16 the error is"):
        solvers.solve(spec.replace(resolution=16), backend)


@pytest.mark.parametrize(
    ("preset", "zeros"),
    [
        ("two-gaussians", "initial.terms=[{amplitude=0,center=[0,0],width=1}]"),
        ("bipolar-box", "initial.heights=[0,0]"),
    ],
)
def test_nothing_stays_nothing(preset, zeros):
    assert not solvers.solve(load_spec(preset, [zeros]), "cpu").field.any()


@pytest.mark.parametrize(
    ("preset", "overrides", "cause"),
    [
        ("two-gaussians", ["initial.terms.0.width=1e-4"], "grid points an axis"),
        ("two-gaussians", ["initial.terms.0.amplitude=1e30"], "steps and the limit"),
        ("two-gaussians", ["time_step=1e-9"], "raise time_step"),
        ("bipolar-box", ["viscosity=1e-9"], "grid points an axis"),
        ("random-steps", ["samples=10000000000"], "GB of cpu memory"),
        ("random-steps", ["samples=1", "initial.height=[1e-50,2e-50]"], "do not fit in float32"),
    ],
)
def test_work_past_a_limit_is_refused(preset, overrides, cause):
    with pytest.raises(InputError, match=cause):
        solvers.solve(load_spec(preset, overrides), "cpu")


@pytest.mark.skipif(get_cuda_unavailable_reason() is None, reason="there is a GPU")
def test_cuda_without_a_gpu_is_an_error_and_auto_is_the_cpu():
    with pytest.raises(InputError, match="device cuda was asked for"):
        select_backend("cuda")
    assert select_backend("auto").name == "cpu"


def test_solving_leaves_pytorchs_thread_count_alone():
    script = (
        "import torch, solvers; torch.set_num_threads(1); torch.get_num_threads();"
        "solvers.solve('two-gaussians', 'cpu'); print(torch.get_num_threads())"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"1"


def test_a_second_process_compiles_nothing():
    command = [sys.executable, "-c", "import solvers; solvers.solve('two-gaussians', 'cpu')"]
    subprocess.check_call(command)
    log = subprocess.check_output(command, text=True, env=os.environ | {"NUMBA_DEBUG_CACHE": "1"})
    assert "data loaded" in log
    assert "saved" not in log


def test_it_runs_where_compiled_code_cannot_be_cached():
    """As in a read-only install with a read-only home."""
    script = "from solvers.backends import select_backend as s; print(s('cpu').name)"
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ | nowhere)
    assert output.strip() == b"cpu"
