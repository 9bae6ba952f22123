"""Whole processes: absurd sizes under a cap on memory, and ten times the usual work."""

import os
import resource
import subprocess
import sys
import time

import pytest

pytestmark = [pytest.mark.benchmark(group="scaling"), pytest.mark.cpu_only]

CAP, REFUSAL_SECONDS = 4 * 2**30, 2
TIME_GROWTH, MEMORY_GROWTH = 12, 1.5  # the most, for ten times the work
ABSURD = {
    "samples": "generate random-vortices --set samples=1e12",
    "frames": "generate two-gaussians --set times={stop=1,count=1e9}",
    "resolution": "generate two-gaussians --set resolution=1e6",
    "finest feature": "generate two-gaussians --set initial.terms.0.width=1e-9",
    "steps": "generate two-gaussians --set time_step=1e-12",
    "training steps": "train paper --set steps=1e12",
    "width": "train paper --set width=65536",
}
WORK = {  # and its usual size
    "samples": ("generate pdebench-burgers --set samples={}", 600),
    "frames": ("generate pdebench-burgers --set samples=64 --set times={{stop=2,count={}}}", 2000),
    "runs": (
        "train paper --set problem=burgers --set model=mlp --set steps=100 --set width=32 "
        "--set seed={}",
        8,
    ),
}


def selfsim(command, output, cap=resource.RLIM_INFINITY):
    """Its seconds, peak memory, exit status and errors."""
    started = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", "selfsim", *command.split(), "-o", output, "--device", "cpu"],
        stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (cap, cap)),
    ) as process:  # fmt: skip
        errors, (_, status, usage) = process.stderr.read(), os.wait4(process.pid, 0)
    return time.perf_counter() - started, usage.ru_maxrss, status, errors


@pytest.mark.parametrize("case", ABSURD)
def test_refusal(benchmark, case, tmp_path):
    arguments = ABSURD[case], tmp_path / "out", CAP
    *_, status, errors = benchmark.pedantic(selfsim, arguments, rounds=3, warmup_rounds=1)
    assert status
    assert errors.startswith("error:")
    benchmark.extra_info |= {"case": f"refusing absurd {case}", "goal (s)": REFUSAL_SECONDS}
    assert not benchmark.enabled or benchmark.stats["median"] <= REFUSAL_SECONDS


@pytest.mark.parametrize("case", WORK)
def test_ten_times(benchmark, case, tmp_path):

    def run(size):
        setting = str([*range(size)]).replace(" ", "") if case == "runs" else size
        seconds, memory, status, errors = selfsim(
            WORK[case][0].format(setting), tmp_path / str(size)
        )
        assert not status, errors
        return seconds, memory

    run(2)  # which may compile
    usual, large = run(WORK[case][1]), benchmark.pedantic(run, [10 * WORK[case][1]])
    time_growth, memory_growth = (one / other for one, other in zip(large, usual, strict=True))
    benchmark.extra_info |= {"case": f"ten times the {case}", "time ×": time_growth}
    benchmark.extra_info["memory ×"] = memory_growth
    assert time_growth <= TIME_GROWTH
    assert memory_growth <= MEMORY_GROWTH
