"""Whole processes: the help, and a small dataset with and without compiled code in the cache."""

import os
import shutil
import subprocess
import sys

import pytest

import solvers

pytestmark = pytest.mark.benchmark(group="start-up")


def selfsim(*arguments, **environment):
    command = [sys.executable, "-m", "selfsim", *map(str, arguments)]
    return subprocess.check_output(command, text=True, env=os.environ | environment)


def within(benchmark, case, goal):
    benchmark.extra_info |= {"case": case, "goal (s)": goal or ""}
    return not (benchmark.enabled and goal) or benchmark.stats["median"] <= goal


@pytest.mark.quick
def test_help(benchmark):
    assert "generate" in benchmark.pedantic(selfsim, ["--help"], rounds=7, warmup_rounds=1)
    assert within(benchmark, "selfsim --help", 0.3)


@pytest.mark.parametrize(
    "cached",
    [pytest.param(True, marks=pytest.mark.quick), pytest.param(False, marks=pytest.mark.cpu_only)],
)
def test_small_dataset(benchmark, backend, tmp_path, cached):
    path = tmp_path / "d.zarr"
    arguments = "generate", "two-gaussians", "-o", path, "--device", backend.name
    benchmark.pedantic(
        lambda: selfsim(*arguments, **{} if cached else {"NUMBA_CACHE_DIR": str(tmp_path)}),
        setup=lambda: shutil.rmtree(path, ignore_errors=True),
        rounds=5 if cached else 1,
        warmup_rounds=int(cached),
    )
    assert solvers.open_dataset(path).error.max() <= 1e-8
    case = f"selfsim generate two-gaussians, {'again' if cached else 'with compiling'}"
    assert within(benchmark, case, 2 * (cached and backend.name == "cpu"))
