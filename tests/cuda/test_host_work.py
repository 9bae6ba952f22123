"""The host's work for a batch depends neither on its number of samples nor on that of its steps."""

import cProfile
from pathlib import Path

import pytest

import solvers
from tests.cuda import fake_cupy

SAMPLE_COUNT = 4096
SPECS = {
    "fno-navier-stokes": ["initial.modes=8", "times=[0,1]", "store_resolution=16"],
    "pdebench-burgers": ["times=[0,0.5,2]", "store_resolution=64", "viscosity=0.01"],
    "random-vortices": ["times=[0.5]", "tolerance=1e-2"],
    "random-steps": ["times=[0.5,5]", "tolerance=1e-3"],
}


def count_host_work(spec, backend):
    """Return the calls of a solve, those of built-in functions included, and its synchronisations.

    The calls of the fake itself are a device's work.
    """
    solvers.solve(spec.replace(samples=2), backend)
    fake_cupy.COUNTS.clear()
    with cProfile.Profile() as profile:
        solvers.solve(spec, backend)
    call_count = sum(
        callee.callcount
        for entry in profile.getstats()
        if Path(getattr(entry.code, "co_filename", "")).name != "fake_cupy.py"
        for callee in entry.calls or ()
    )
    return call_count, fake_cupy.COUNTS["synchronizations"]


@pytest.mark.parametrize("preset", SPECS)
def test_a_large_batch_takes_few_calls_and_synchronizations(preset, monkeypatch):
    spec = solvers.load_spec(preset, SPECS[preset]).replace(samples=SAMPLE_COUNT)
    call_count, sync_count = count_host_work(spec, fake_cupy.create_fake_backend(monkeypatch))
    assert 0 < call_count <= 100 * SAMPLE_COUNT
    assert 0 < sync_count <= 50


def test_a_hundred_times_the_steps_take_no_more_calls_or_synchronizations(monkeypatch):
    backend = fake_cupy.create_fake_backend(monkeypatch)
    spec = solvers.load_spec("pdebench-burgers", SPECS["pdebench-burgers"])
    spec = spec.replace(samples=8, viscosity=0.1, resolution=64, caveat="Fixed steps.")
    few, many = (count_host_work(spec.replace(time_step=step), backend) for step in (1e-2, 1e-4))
    assert many[0] <= 1.05 * few[0]
    assert many[1] <= few[1]
