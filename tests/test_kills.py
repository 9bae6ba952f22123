"""kill -9 at random moments loses nothing and misreads nothing. `--thorough` does it 100 times."""

import multiprocessing
import shutil
import time
from contextlib import suppress

import numpy as np
import pytest

import learn
import solvers
from learn.checkpoint import read_checkpoint
from learn.experiments import run, workbench
from learn.training import loop
from solvers import InputError
from solvers.integration.solver import Solver
from tests.helpers import files_of

SPEC = ["samples=48", "times=[0,0.1]", "samples_per_file=2"]
SWEEP = {"width": 16, "depth": 2, "steps": 60, "batch_size": 64, "seed": [0, 1]}


def generate(path, source, ready):
    Solver._count_batch_samples = lambda *_: 6  # so that files are finished all along the way
    solvers.generate(
        solvers.load_spec("random-steps", SPEC), path, "cpu", say=lambda _: ready.set()
    )


def train(path, source, ready):
    workbench.SECONDS_BETWEEN_SAVES, workbench.SAVING_SHARE, loop.SECONDS_BETWEEN_PAUSES = 0, 1, 0
    run.write_report = lambda folder, say: folder
    workbench.train_stack = lambda s, pause: loop.train_stack(s, lambda: ready.set() or pause())
    learn.run_experiment(SWEEP | {"problem": str(source)}, path, "cpu")


def read_samples(path, whole):
    """Those that it gives are right."""
    truth, found = solvers.open_dataset(whole), set()
    for sample in range(len(truth)):
        with suppress(InputError):
            assert np.array_equal(solvers.open_dataset(path).frames(sample), truth.frames(sample))
            found.add(sample)
    return found


def read_steps(path, whole):
    """Each run's losses so far are right."""
    found = set()
    for file in path.glob("*/*.safetensors"):
        files = file, whole / "checkpoints" / file.name
        losses, truth = (read_checkpoint(each).record["curve.loss"].tolist() for each in files)
        assert losses == truth[: len(losses)]
        found |= {(file.name, step) for step in range(len(losses))}
    return found


@pytest.mark.parametrize(("job", "read"), [(generate, read_samples), (train, read_steps)])
def test_kills_at_random_moments(job, read, tmp_path, box, pytestconfig):
    context, rng = multiprocessing.get_context("forkserver"), np.random.default_rng(0)
    context.set_forkserver_preload([__name__, "solvers.api", "torch.utils.tensorboard"])
    path, whole = tmp_path / "killed", tmp_path / "whole"

    def attempt(path, seconds=None):
        process = context.Process(target=job, args=(path, box.path, ready := context.Event()))
        process.start()
        while process.is_alive() and not ready.wait(0.01):  # so that it is killed at work
            pass
        started = time.monotonic()
        process.join(seconds)
        process.kill()
        process.join()
        assert process.exitcode in (0, -9)
        return process.exitcode == 0, time.monotonic() - started

    def lasting(folder):
        return {name: data for name, data in files_of(folder).items() if "tfevents" not in name}

    duration, kills = attempt(whole)[1], 50 if pytestconfig.getoption("thorough") else 2
    while kills:
        shutil.rmtree(path, ignore_errors=True)
        kept = set()
        while not attempt(path, rng.uniform(0, duration) if kills else None)[0]:
            assert kept <= (kept := read(path, whole))
            kills -= 1
        assert lasting(path) == lasting(whole)
