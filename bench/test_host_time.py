"""The host's own time in the CUDA path, over the tests' fake CuPy. It needs a checkout."""

import pytest

import solvers
from bench.timing import time_call

fake_cupy = pytest.importorskip("tests.cuda.fake_cupy")

TARGET_MICROSECONDS = 25
CALL_MICROSECONDS = 10  # that CuPy takes for an array call or a launch, on an H100's host
CASES = {
    "periodic Navier-Stokes, 64²": ("fno-navier-stokes", ["initial.modes=15", "times=[0,2,4]"]),
    "fno-navier-stokes to t = 1": ("fno-navier-stokes", ["times=[0,1]"]),
    "whole-plane Navier-Stokes": ("random-vortices", ["times=[5]"]),
    "periodic Burgers, Nu = 0.01": ("pdebench-burgers", ["times={stop=2,count=21}"]),
}


@pytest.mark.cpu_only
@pytest.mark.benchmark(group="host time of the CUDA path")
@pytest.mark.parametrize("case", CASES)
def test_host_time(benchmark, monkeypatch, case):
    """It is the wall time without the fake's work, plus the cost of calling the real CuPy."""
    backend = fake_cupy.create_fake_backend(monkeypatch)
    spec = solvers.load_spec(*CASES[case]).replace(samples=4096 if benchmark.enabled else 2)
    solvers.solve(spec.replace(samples=2), backend)
    counts = fake_cupy.COUNTS
    counts.clear()
    seconds, data = benchmark.pedantic(time_call, [lambda: solvers.solve(spec, backend)])
    call_count = counts["array_calls"] + counts["launches"]
    total = 1e6 * (seconds - counts["device_seconds"]) + CALL_MICROSECONDS * call_count
    benchmark.extra_info |= {
        "case": case,
        "µs a sample": total / len(data),
        "synchronisations": counts["synchronizations"],
        "launches and array calls": call_count,
        "target (µs)": TARGET_MICROSECONDS,
    }
    assert data.error.max() <= spec.tolerance
    assert not benchmark.enabled or total / len(data) <= TARGET_MICROSECONDS
