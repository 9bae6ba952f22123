"""Training a flow map from the disk, against the same data in memory."""

import os
import statistics

import pytest

import learn
import solvers
from bench.timing import time_call
from learn.flows.sampler import TrajectorySampler
from learn.training.loop import train_stack
from learn.training.trainee import Trainee

SHARE = 0.9  # the target, of the rate in memory
SAMPLES, STEPS, SENSORS, BOX = 8192, 512, 48, 8.0  # a run then reads a quarter of the samples
SPEC = {
    "equation": "heat", "dimensions": 2, "dtype": "float32", "times": {"stop": 0.3, "count": 7},
    "initial": {"kind": "random-gaussians", "count": 5, "center": [-2, 2]}, "store_resolution": 72,
}  # fmt: skip


def forget(dataset):
    """As if it were far larger than memory: the system holds none of its pages."""
    dataset.release_maps()
    for path in (dataset.path / "field").glob("c.*"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="it cannot empty the page cache")
@pytest.mark.benchmark(group=f"flow map from disk, {STEPS} steps")
def test_from_disk(benchmark, backend, finished, tmp_path):
    samples, steps = (SAMPLES, STEPS) if benchmark.enabled else (2, 2)
    stored = solvers.generate(SPEC | {"samples": samples}, tmp_path / "d.zarr", backend)
    config = learn.ModelConfig(
        equation="heat-2d", network="fcn-operator", sensors=SENSORS, box=BOX, viscosity=1.0
    )  # the quickest step, which asks most of the disk
    window, warm = learn.Window(t_max=0.3), []
    sampler = TrajectorySampler(stored, range(samples), window, SENSORS, BOX, backend)

    def train():
        recipe = learn.Recipe(steps=steps, batch_size=1024)
        train_stack([run := Trainee(learn.seeded_model(config, "ssv", 0), sampler, recipe, 0)])
        return run.losses

    def before_each_round():  # all that it reads is then in memory, from the run before
        warm.append(time_call(finished(train)))
        forget(stored)

    train()
    losses = benchmark.pedantic(finished(train), setup=before_each_round, rounds=3)
    assert losses == pytest.approx(warm[0][1], rel=1e-3)
    if benchmark.enabled:
        share = statistics.median(seconds for seconds, _ in warm) / benchmark.stats["median"]
        benchmark.extra_info.update(share=share, goal=SHARE)
        assert share >= SHARE
