"""A GPU's kernels are compared with the CPU's before they first produce data."""

from unittest import mock

import numpy as np
import pytest

import solvers
from solvers import InputError
from solvers.backends.cuda.checks import KernelChecks
from solvers.backends.cuda.kernels import list_kernels
from solvers.data.window import WindowInterpolant
from solvers.doctor import SCHEME_PRESETS, iterate_examples, run_checks
from solvers.integration import device_check
from solvers.integration.renderer import Renderer
from solvers.integration.solver import solve_example
from tests.cuda import emulation, fake_cupy

SPEC = solvers.load_spec("pdebench-burgers", ["samples=2", "times=[0,0.1]"])


@pytest.fixture
def open_gpu(monkeypatch, tmp_path):
    """Return a function that opens the fake GPU as a new process would."""

    def open_backend():
        backend = fake_cupy.create_fake_backend(monkeypatch)
        monkeypatch.setattr(backend.device, "cache_directory", tmp_path / "cache")
        backend._checks = KernelChecks(backend.device)
        backend.checks_kernels = True
        return backend

    return open_backend


def break_integrator(monkeypatch, drag):
    """Make the fake GPU solve with an extra `drag`."""
    run_program = fake_cupy.DelegatingBackend.run_program

    def run_faulty_program(backend, launch):
        if launch.program.name == "integrate":
            launch.config["drag"] += drag
        run_program(backend, launch)

    monkeypatch.setattr(fake_cupy.DelegatingBackend, "run_program", run_faulty_program)


def test_a_passed_check_is_cached_until_the_driver_changes(open_gpu, monkeypatch):
    compare = mock.Mock(wraps=device_check.compare_with_cpu)
    monkeypatch.setattr(device_check, "compare_with_cpu", compare)
    solvers.solve(SPEC, open_gpu())
    first_count = compare.call_count
    solvers.solve(SPEC, backend := open_gpu())
    assert compare.call_count == first_count > 0
    monkeypatch.setattr(backend.device, "driver_version", 1)
    solvers.solve(SPEC, open_gpu())
    assert compare.call_count == 2 * first_count


@pytest.mark.parametrize("drag", [1e-3, np.nan])
def test_a_wrong_integrator_is_an_error_and_writes_nothing(open_gpu, monkeypatch, tmp_path, drag):
    break_integrator(monkeypatch, drag)
    for _ in range(2):  # a failure is not cached as a pass
        with pytest.raises(InputError, match="--device cpu"):
            solvers.generate(SPEC, tmp_path / "data.zarr", open_gpu())
    assert list(tmp_path.iterdir()) == []


def test_a_failing_gpu_is_an_error_that_names_the_cause(open_gpu, monkeypatch):
    failure = mock.Mock(side_effect=RuntimeError("illegal address\nat line 1"))
    monkeypatch.setattr(fake_cupy.DelegatingBackend, "run_program", failure)
    with pytest.raises(InputError, match=r"\(RuntimeError: illegal address\): use --device cpu"):
        solvers.solve(SPEC, open_gpu())


def test_a_wrong_metric_is_an_error(open_gpu, monkeypatch):
    def change_metrics(renderer, batch):
        if renderer._backend.name == "cuda":
            batch.tables[0] += 2e-4

    monkeypatch.setattr(Renderer, "finish", change_metrics)
    with pytest.raises(InputError, match="--device cpu"):
        solvers.solve(SPEC, open_gpu())


def test_a_wrong_interpolation_kernel_is_an_error(open_gpu, monkeypatch, box):
    WindowInterpolant(box, 0, 0.5, 4.0, backend := open_gpu())
    monkeypatch.setattr(backend.device, "driver_version", 1)
    monkeypatch.setattr(emulation, "run_kernel", lambda *arguments: None)
    with pytest.raises(InputError, match=r"lagrange_weight differs .* --device cpu"):
        WindowInterpolant(box, 0, 0.5, 4.0, open_gpu())


def test_doctor_names_the_failed_kernels_and_stops(open_gpu, monkeypatch):
    break_integrator(monkeypatch, 1e-3)
    monkeypatch.setattr("solvers.doctor.SCHEME_PRESETS", {"periodic burgers": (SPEC, [])})
    results = list(run_checks(open_gpu()))
    assert [result.has_passed for result in results] == [False] * 4
    assert str(results[1]).startswith("FAILED  periodic burgers in float32 with cuFFT")


@pytest.mark.parametrize("name", SCHEME_PRESETS)
def test_an_example_launches_the_kernels_that_it_stands_for(name, monkeypatch):
    backend = fake_cupy.create_fake_backend(monkeypatch)
    monkeypatch.setattr(backend.device, "block_shared_bytes", 64 * 1024)  # a T4's
    for example, uses_library in iterate_examples(name):
        with mock.patch.object(fake_cupy.DelegatingBackend, "check_program") as check_program:
            difference = device_check.compare_with_cpu(
                example, backend, uses_library, solve_example
            )
        launches = [call.args[0] for call in check_program.call_args_list]
        variants = {
            (each.program.name, each.dtype.name, bool(each.fixed_sizes)) for each in launches
        }
        integrator_dtype = "float64" if example.equation == "heat" else example.dtype
        integrator, renderer = launches[0].program.name, launches[-1].program.name
        assert (integrator, integrator_dtype, uses_library) in variants
        assert (renderer, example.dtype, uses_library) in variants
        assert all(map(list_kernels, launches))
        assert difference <= example.tolerance
