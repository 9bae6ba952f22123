import csv
import errno
import os
import shutil
import subprocess
import sys
import time
from itertools import count

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import learn
import solvers
from learn.checkpoint import read_checkpoint
from learn.experiments import run, workbench
from solvers import InputError
from solvers.files import sole_writer
from tests.helpers import contents, files_of, flip_a_bit

SMALL = {"problem": "burgers", "width": 16, "depth": 2, "steps": 40, "batch_size": 64}
SWEEP = SMALL | {"seed": [0, 1], "learning_rate": [1e-2, 1e30]}
FIRST = "burgers-mlp-ssv-learning_rate0.01-seed0"


@pytest.fixture(autouse=True)
def without_reports(monkeypatch):
    monkeypatch.setattr(run, "write_report", lambda folder, say: folder / "report.html")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run, "write_report", lambda folder, say: folder / "report.html")
        return learn.run_experiment(SWEEP, tmp_path_factory.mktemp("run"), "cpu").parent


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "moved")


def results(folder):
    with (folder / "results.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def logged(folder, name):
    events = EventAccumulator(str(folder / "tensorboard" / name)).Reload().Scalars("loss")
    return [event.step for event in events], [event.value for event in events]


def test_every_run_has_rows_that_its_checkpoint_reproduces_unless_it_diverged(finished):
    rows = [row for row in results(finished) if float(row["t"]) == 5]
    assert [*rows[0]][:7] == [
        "problem",
        "model",
        "coordinates",
        "seed",
        "t",
        "rel_mse",
        "checkpoint",
    ]
    assert [row["status"] for row in rows] == ["finished"] * 4 + ["diverged"] * 4
    x = np.linspace(-4, 4, 4001) * np.sqrt(6)
    truth = solvers.exact.cole_hopf(5, x, [-1, 0, 1], [1, -1])
    for row in rows[:4]:
        model = learn.load_model(finished / row["checkpoint"])
        assert (model.config.network, model.coordinates) == (row["model"], row["coordinates"])
        expected = np.mean((model.predict(5, x) - truth) ** 2) / np.mean(truth**2)
        assert float(row["rel_mse"]) == pytest.approx(expected, rel=0.01)
    assert rows[-1]["rel_mse"] == "nan"
    with pytest.raises(InputError, match="diverged"):
        learn.load_model(finished / rows[-1]["checkpoint"])


def test_tensorboard_reads_the_losses(finished):
    losses = read_checkpoint(finished / "checkpoints" / f"{FIRST}.safetensors").record["curve.loss"]
    assert logged(finished, FIRST) == ([*range(1, 41)], losses.tolist())


def test_a_repeat_trains_only_what_is_missing_and_a_sweep_can_grow(copy, monkeypatch):
    (copy / "notes.txt").write_text("mine")
    before, stacks, train = contents(copy), [], workbench.train_stack
    monkeypatch.setattr(workbench, "train_stack", lambda s, p: stacks.append(len(s)) or train(s, p))
    (copy / "checkpoints" / f"{FIRST}.safetensors").unlink()
    learn.run_experiment(SWEEP, copy, "cpu")
    assert before.items() <= contents(copy).items()
    learn.run_experiment(SWEEP | {"seed": [0, 1, 2], "depth": [2, 1]}, copy, "cpu")
    assert stacks == [1, 4, 12]
    assert len({row["checkpoint"] for row in results(copy)}) == 24


def test_after_kill_9_it_resumes_and_ends_with_the_same_bytes(tmp_path, box, capsys):
    sweep = SMALL | {"problem": str(box.path), "steps": 1500, "seed": [0, 1]}
    script = (
        "import learn, learn.experiments.workbench as w, learn.training.loop as l, time\n"
        "w.SECONDS_BETWEEN_SAVES = l.SECONDS_BETWEEN_PAUSES = 0; w.SAVING_SHARE = 1\n"
        f"learn.run_experiment({sweep}, {str(tmp_path / 'killed')!r}, 'cpu')"
    )
    stored = contents(box.path)
    with subprocess.Popen([sys.executable, "-c", script]) as process:
        while len([*tmp_path.glob("killed/unfinished/*.safetensors")]) < 4:
            assert process.poll() is None
            time.sleep(0.05)
        process.kill()
    learn.run_experiment(sweep, tmp_path / "killed", "cpu")
    assert "0 are finished and 4 resume" in capsys.readouterr().out
    learn.run_experiment(sweep, tmp_path / "whole", "cpu")
    killed, whole = (
        {name: data for name, data in files_of(tmp_path / each).items() if "tfevents" not in name}
        for each in ("killed", "whole")
    )
    assert killed == whole
    assert logged(*(at := (tmp_path / "killed", "b-mlp-ssv-seed1"))) == logged(
        tmp_path / "whole", at[1]
    )
    assert contents(box.path) == stored


def test_workers_give_the_same_results(finished, tmp_path):
    learn.run_experiment(SWEEP, tmp_path / "shared", "cpu", workers=2)
    found, expected = (
        [float(row["rel_mse"]) for row in results(folder)]
        for folder in (tmp_path / "shared", finished)
    )
    assert found == pytest.approx(expected, rel=1e-3, nan_ok=True)


def test_datasets_are_generated_once_for_experiments_that_share_a_folder(tmp_path, monkeypatch):
    more = {"data": tmp_path / "data", "problems": {"burgers": {"samples": 2}}}
    learn.run_experiment(SMALL | more, tmp_path / "one", "cpu")
    monkeypatch.delattr("solvers.integration.integrator.Integrator.start")
    learn.run_experiment(SMALL | {"data": tmp_path / "data", "seed": 3}, tmp_path / "two", "cpu")
    assert [path.parent.name for path in tmp_path.glob("**/*.zarr")] == ["data"]


def layer(activation, outputs=1):
    return lambda inputs: torch.nn.Sequential(torch.nn.Linear(inputs, outputs), activation())


UNSEEDED = count(1.0)


class Features(torch.nn.Module):
    def __init__(self, frequency):
        super().__init__()
        self.frequency, self.last = frequency, torch.nn.LazyLinear(1)

    def forward(self, points):
        return self.last(torch.sin(points * self.frequency))


def test_a_module_with_random_features_loads_as_the_one_that_was_scored(tmp_path, box):
    def make(inputs):
        return Features(torch.randn(inputs))

    learn.run_experiment(SMALL | {"model": "mine"}, tmp_path, "cpu", modules={"mine": make})
    row, scorer = results(tmp_path)[-1], learn.Scorer(box, learn.Window(t_max=0.5))
    model = learn.load_model(tmp_path / row["checkpoint"], "cpu", make)
    assert scorer.rel_mse(model.predict)[-1] == pytest.approx(float(row["rel_mse"]))


def test_a_first_attempt_that_fails_can_be_corrected(tmp_path):
    def sweep(amplitude):
        dome = {"kind": "dome", "amplitude": amplitude}
        keys = {"equation": "porous-medium", "times": [0, 1], "tolerance": 0.03, "initial": dome}
        return SMALL | {"problem": "p", "problems": {"p": keys}}

    with pytest.raises(InputError, match="negative"):
        learn.run_experiment(sweep(-1), tmp_path, "cpu")
    learn.run_experiment(sweep(1), tmp_path, "cpu")
    assert len(results(tmp_path)) == 2


def test_a_module_that_has_changed_or_does_not_fit_is_refused(tmp_path):
    sweep, folder = SMALL | {"model": "mine"}, tmp_path / "run"
    learn.run_experiment(sweep, folder, "cpu", modules={"mine": layer(torch.nn.Tanh)})
    for module, cause in [
        (layer(torch.nn.Sigmoid), "module mine has changed"),
        (layer(torch.nn.Tanh, 3), "one value for each point"),
        (lambda inputs: layer(torch.nn.Tanh)(inputs).append(torch.nn.Dropout()), "has changed"),
        (lambda inputs: torch.nn.Tanh(), "no weights"),
        (shared := torch.nn.Linear(2, 1), "makes a module"),
        (lambda inputs: shared, "made anew"),
        (lambda inputs: Features(torch.tensor(next(UNSEEDED))), "from PyTorch"),
        (lambda inputs: Features(torch.randn(()).item()), "outside its weights"),
    ]:
        with pytest.raises(InputError, match=cause):
            learn.run_experiment(sweep, folder, "cpu", modules={"mine": module})
    with pytest.raises(InputError, match="pass the function that makes it"):
        learn.load_model(folder / "checkpoints" / "burgers-mine-ssv-seed0.safetensors")


def test_a_checkpoint_that_is_damaged_or_in_the_wrong_place_is_not_used(copy):
    path = copy / "checkpoints" / f"{FIRST}.safetensors"
    flip_a_bit(path, -5)
    with pytest.raises(InputError, match=r"damaged.*remove it"):
        learn.run_experiment(SWEEP, copy, "cpu")
    shutil.copy(str(path).replace("seed0", "seed1"), path)
    with pytest.raises(InputError, match="holds another model"):
        learn.run_experiment(SWEEP, copy, "cpu")


def test_a_refusal_changes_nothing(copy, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "run.json").write_text("{}")
    before, thicker = contents(tmp_path), {"burgers": {"spec": "bipolar-box", "viscosity": 2}}
    for change, folder, cause in [
        ({}, tmp_path / "mine", "will not overwrite"),
        ({"steps": 41}, copy, "other settings"),
        ({"problems": thicker}, copy, "problem burgers has changed"),
        ({"width": 2**16, "depth": 200}, tmp_path / "new", "the limit is"),
        ({"width": 2**16, "depth": 2}, tmp_path / "new", "GB is free"),
        ({"model": "heat-kernel", "coordinates": "physical"}, tmp_path / "new", "are ssv"),
    ]:
        with pytest.raises(InputError, match=cause):
            learn.run_experiment(SWEEP | change, folder, "cpu")
    with sole_writer(copy), pytest.raises(InputError, match="another process"):
        learn.run_experiment(SWEEP, copy, "cpu")
    assert contents(tmp_path) == before


def test_a_disk_that_fills_loses_no_checkpoint(copy, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (copy / "checkpoints" / f"{FIRST}.safetensors").rename(copy.parent / "lost")
    before, sync, calls = contents(copy / "checkpoints"), os.fsync, count()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda file: (sync if next(calls) < 2 else full)(file))
        with pytest.raises(OSError, match="No space left"):
            learn.run_experiment(SWEEP, copy, "cpu")
    assert contents(copy / "checkpoints") == before
    learn.run_experiment(SWEEP, copy, "cpu")
    assert (copy.parent / "lost").read_bytes() in contents(copy / "checkpoints").values()


def test_no_name_becomes_a_formula_in_a_table(box, tmp_path):
    (named := tmp_path / "=1+1 <b>é.zarr").symlink_to(box.path)
    learn.run_experiment(SMALL | {"problem": str(named), "steps": 1}, tmp_path / "out", "cpu")
    assert {row["problem"] for row in results(tmp_path / "out")} == {"1-1-b-é"}
    for name in ("=cmd", "@sum", "+a", "-a", "a,b"):
        with pytest.raises(InputError, match="is no name"):
            learn.run_experiment(
                {"problem": name, "problems": {name: {"spec": "burgers"}}}, tmp_path
            )
