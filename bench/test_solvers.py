"""Whole solves, warm, with their check run. Each also measures the error that it timed."""

import pytest

import solvers
from solvers.audit import measured_error

# name: preset, overrides, and the target in seconds on two CPU cores if there is one
CASES = {
    "two-gaussians": ("two-gaussians", [], 0.5),
    "two-gaussians-3-frames": ("two-gaussians", ["times=[0.3,1.5,5]"], 0.5),
    "two-gaussians-viscosity-0.01": ("two-gaussians", ["times=[5]", "viscosity=0.01"], None),
    "random-vortices-256": ("random-vortices", ["samples=256"], None),
    "bipolar-box": ("bipolar-box", [], 1.0),
    "bipolar-box-3-frames": ("bipolar-box", ["times=[0.1,1,5]"], 1.0),
    "bipolar-box-viscosity-0.01": ("bipolar-box", ["times=[0.1,1,5]", "viscosity=0.01"], None),
    "random-steps-256": ("random-steps", ["samples=256"], None),
}


@pytest.mark.benchmark(group="solve")
@pytest.mark.parametrize(
    "case", [pytest.param(c, marks=[pytest.mark.quick] * (CASES[c][1] == [])) for c in CASES]
)
def test_solve(benchmark, backend, finished, case):
    preset, overrides, target = CASES[case]
    spec = solvers.load_spec(preset, overrides)
    data = benchmark.pedantic(finished(solvers.solve, spec, backend), rounds=5, warmup_rounds=1)

    source, errors = measured_error(data, 0, backend)
    benchmark.extra_info.update(tolerance=spec.tolerance, error=errors.max(), against=source)
    benchmark.extra_info["goal (s)"] = target or ""
    assert errors.max() <= spec.tolerance
    if target and backend.name == "cpu" and benchmark.enabled:
        assert benchmark.stats["median"] <= target
