"""Whole solves at `tolerance` = the target error, against a baseline that is tuned to it."""

import statistics

import pytest

from bench.cases import CASES
from bench.comparison import SolverComparison
from bench.timing import time_call
from bench.tuning import load_settings

SECONDS_PER_SOLVER = 2
MAX_ROUND_COUNT = 7
BASELINE_ALLOWANCE = 1.05  # on its error, since its settings come from a machine that rounds apart
# Whether each is in the quick set. All of its samples are checked.
CURVE_CASES = {
    "periodic Navier-Stokes, 256², float64, batch 1": True,
    "periodic Burgers, Nu = 0.01": False,
}


def to_parameter(case, is_quick):
    return pytest.param(case, id=case.name, marks=[pytest.mark.quick] * is_quick)


def count_rounds(seconds):
    return int(min(max(SECONDS_PER_SOLVER // seconds, 1), MAX_ROUND_COUNT))


@pytest.mark.parametrize("case", [to_parameter(case, case.is_quick) for case in CASES])
def test_race(benchmark, backend, case):
    """The two solvers are timed alternately."""
    comparison = SolverComparison(case, backend, None if benchmark.enabled else 2)
    settings = load_settings(case)
    compile_seconds, run_baseline = time_call(lambda: comparison.compile_baseline(settings))
    seconds, chunks = time_call(run_baseline)
    baseline_times = [seconds]
    baseline_error = comparison.measure_baseline_error(chunks, settings)
    assert baseline_error <= BASELINE_ALLOWANCE * case.target_error, "retune the baseline"
    del chunks

    def time_baseline():
        if len(baseline_times) < count_rounds(baseline_times[0]):
            baseline_times.append(time_call(run_baseline)[0])

    run_selfsim = comparison.prepare_selfsim(case.target_error)
    round_count = max(count_rounds(time_call(run_selfsim)[0]), 2)
    benchmark.group = case.group
    data = benchmark.pedantic(run_selfsim, setup=time_baseline, rounds=round_count)
    error = comparison.measure_selfsim_error(data)
    assert error <= case.target_error
    if not benchmark.enabled:
        return

    sample_seconds = benchmark.stats["median"] / len(data)
    baseline_seconds = statistics.median(baseline_times) / comparison.baseline_count
    benchmark.extra_info |= {
        "case": case.label,
        "samples": len(data),
        "tolerance": case.target_error,
        "ms a sample": 1e3 * sample_seconds,
        "error": error,
        f"{case.baseline} ms": 1e3 * baseline_seconds,
        f"{case.baseline} error": baseline_error,
        "its compiling (s)": compile_seconds,
        "speed-up": baseline_seconds / sample_seconds,
        "target": case.target_speedups[backend.name],
        "_settings": settings._asdict(),
    }
    if case.eddy_size:
        _, dtype, batch = case.label.split(", ")
        series = {"size": case.eddy_size, "dtype": dtype, "batch": batch}
        times = {"selfsim": sample_seconds, "exponax": baseline_seconds}
        benchmark.extra_info["_series"] = series | times
    assert baseline_seconds / sample_seconds >= case.target_speedups[backend.name]


@pytest.mark.benchmark(group="error against time")
@pytest.mark.parametrize(
    "case", [to_parameter(c, CURVE_CASES[c.name]) for c in CASES if c.name in CURVE_CASES]
)
def test_curves(benchmark, backend, case):
    """The baseline keeps its grid and order, so its curve ends at that grid's error."""
    count = min(case.checked_count, case.sample_counts["cpu"] if benchmark.enabled else 2)
    comparison = SolverComparison(case, backend, count)
    stride = 1 if benchmark.enabled else 4
    selfsim_curve = []
    for factor in (64, 16, 4, 2, 1)[::stride]:
        run = comparison.prepare_selfsim(factor * case.target_error)
        seconds, data = min((time_call(run) for _ in range(2)), key=lambda pair: pair[0])
        selfsim_curve.append((seconds / count, comparison.measure_selfsim_error(data)))
    baseline_curve = []
    tuned = load_settings(case)
    for factor in (0.5, 0.7, 1, 1.4, 2)[::stride]:
        settings = tuned._replace(steps=max(round(factor * tuned.steps), 1))
        seconds, chunks = time_call(comparison.compile_baseline(settings))
        if (error := comparison.measure_baseline_error(chunks, settings)) < 1:  # or it is unstable
            baseline_curve.append((seconds / count, error))
    benchmark.pedantic(run, rounds=1)
    curves = {"selfsim": selfsim_curve, case.baseline: baseline_curve}
    benchmark.extra_info |= {"case": case.name, "_curves": curves}
    assert selfsim_curve[-1][1] <= case.target_error
    assert baseline_curve[-1][1] <= BASELINE_ALLOWANCE * case.target_error
