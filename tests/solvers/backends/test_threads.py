"""Threads, suspensions and other samples never change a result."""

import os
import subprocess
import sys

import numpy as np
import pytest

import solvers
from solvers.backends import select_backend

SPECS = {
    "fno-navier-stokes": ["times=[0,1,3]", "samples=3", "initial.modes=12"],
    "random-vortices": ["times=[0.3,2]", "samples=3"],
    "pdebench-burgers": ["times={stop=0.3,count=31}", "samples=5"],
    "random-steps": ["times=[0,0.3,2]", "samples=3"],
    "barenblatt": ["times=[0.5,1]"],
}
CONCURRENT_SOLVES = """
from concurrent.futures import ThreadPoolExecutor
import numba, solvers
spec = solvers.load_spec("random-steps", ["samples=24"])
with ThreadPoolExecutor(2) as threads:
    results = list(threads.map(lambda _: solvers.solve(spec, "cpu").field.tobytes(), range(8)))
print(numba.threading_layer(), len(set(results)))
"""


@pytest.mark.parametrize("preset", SPECS)
def test_solve_is_bitwise_equal_with_shared_tasks_and_suspensions(preset, monkeypatch):
    spec = solvers.load_spec(preset, SPECS[preset])
    expected = solvers.solve(spec, "cpu")
    monkeypatch.setattr("solvers.backends.cpu.POINTS_PER_THREAD", 1)
    monkeypatch.setattr("solvers.backends.cpu.MIN_UTILIZATION", 100)
    monkeypatch.setattr("solvers.backends.cpu.WORK_LIMIT", 2**12)
    backend = select_backend("cpu")
    backend.thread_count = 3
    backend.snapshot_bytes = 0
    actual = solvers.solve(spec, backend)
    assert np.array_equal(actual.field, expected.field)
    assert np.array_equal(actual.error, expected.error)


def test_two_threads_solve_under_the_workqueue_layer():
    environment = os.environ | {"NUMBA_THREADING_LAYER": "workqueue"}
    output = subprocess.check_output([sys.executable, "-c", CONCURRENT_SOLVES], env=environment)
    assert output.split() == [b"workqueue", b"1"]
