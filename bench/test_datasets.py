"""Generating to disk, against the solver and the disk alone, and reading, against zarr."""

import os
import shutil
import statistics
from collections import deque
from functools import partial

import numpy as np
import pytest
import zarr

import learn
import solvers
from bench.timing import time_call
from solvers.integration.solver import Solver

GENERATING_SHARE = 0.85  # the target, of the slower of solver and disk
READING_SPEEDUP = 5  # the target, over zarr's indexing
ROUNDS, READS = 3, 2000

# name: spec and samples
CASES = {
    "heat-torus": ("heat-torus", 400),
    "heat-interval": ("heat-interval", 4000),
    "pdebench-burgers": ("pdebench-burgers", 10_000),
    "fno-navier-stokes": ("fno-navier-stokes", 10_000),
    "random-vortices": ("random-vortices", 512),
}
MARKED = [
    pytest.param(case, marks=[pytest.mark.quick] * (case == "heat-interval")) for case in CASES
]


def seconds(work, *arguments):
    return time_call(partial(work, *arguments))[0]


def solve_and_discard(spec, backend):
    solver = Solver(spec, backend)
    for batch in solver.split_samples(range(spec.samples)):
        for _ in solver.solve_batch(solver.draw_problems(batch)):
            pass


def write_durably(path, size):
    piece = os.urandom(min(size, 2**26))
    with path.open("wb") as file:
        for _ in range(-(-size // len(piece))):
            file.write(piece)
        file.flush()
        os.fsync(file.fileno())
    path.unlink()


@pytest.mark.benchmark(group="generate")
@pytest.mark.parametrize("case", CASES)
def test_generate(benchmark, backend, finished, case, tmp_path):
    source, samples = CASES[case]
    spec, path = solvers.load_spec(source).replace(samples=2), tmp_path / "d.zarr"
    size = samples * solvers.solve(spec, backend).frames().nbytes
    spec, alone = spec.replace(samples=samples if benchmark.enabled else 2), []

    def before_each_round():  # so that both meet the same state of the machine
        shutil.rmtree(path, ignore_errors=True)
        if benchmark.enabled:
            solver = seconds(finished(solve_and_discard, spec, backend))
            alone.append(max(solver, seconds(write_durably, tmp_path / "raw", size)))

    work = finished(solvers.generate, spec, path, backend)
    rounds = ROUNDS if backend.name == "cpu" and samples < 10_000 else 1
    benchmark.pedantic(work, setup=before_each_round, rounds=rounds).check_chunks()
    shutil.rmtree(path)
    if benchmark.enabled:
        share = statistics.median(alone) / benchmark.stats["median"]
        benchmark.extra_info.update(MB=size / 1e6, share=share, goal=GENERATING_SHARE)
        assert share >= GENERATING_SHARE


@pytest.mark.cpu_only
@pytest.mark.benchmark(group=f"{READS} random frames")
@pytest.mark.parametrize("case", MARKED)
def test_read(benchmark, case, tmp_path):
    spec = solvers.load_spec(CASES[case][0]).replace(samples=64 if benchmark.enabled else 2)
    data = solvers.generate(spec, tmp_path / "d.zarr", "cpu")
    frames = learn.Trajectories(data, frames=1)
    picks = np.random.default_rng(0).integers(len(frames), size=READS if benchmark.enabled else 9)
    picks = picks.tolist()

    # Zarr gets this dataset, and a copy in the form that suits it best: a bare chunk a frame.
    stored = zarr.open_array(data.path / "field", mode="r")
    chunks = (1, 1, *stored.shape[2:])
    best = zarr.create_array(tmp_path / "best", data=stored[:], chunks=chunks, compressors=None)

    def through(read):
        return deque(map(read, picks), maxlen=1)[0]

    def through_zarr(array):
        return through(lambda pick: array[divmod(pick, len(data.times))])

    last = benchmark.pedantic(through, (frames.__getitem__,), rounds=5, warmup_rounds=1)
    assert np.array_equal(last["field"][0], through_zarr(stored))
    if benchmark.enabled:
        for name, array in {"as stored": stored, "at its best": best}.items():
            theirs = min(seconds(through_zarr, array) for _ in range(3))
            benchmark.extra_info[f"against zarr, {name}"] = speedup = (
                theirs / benchmark.stats["median"]
            )
            assert speedup >= READING_SPEEDUP
    shutil.rmtree(tmp_path)
