"""Every command and snippet of the docs runs, at a small size, and every link leads somewhere."""

import configparser
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import redirect_stdout, suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import typer
from distributed import LocalCluster
from tensorboard.program import TensorBoard

import bench.__main__
import learn
import selfsim
import solvers
from learn.experiments import run
from learn.experiments.experiment import load_experiment
from solvers import loading

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SMALL_RUNS = "steps=2 iterations=1 kernels=4 width=16 batch_size=64 seed=0 sample=0 held_out=2"
PLACEHOLDERS = {
    "SPEC": "random-steps", "DATA.zarr": "data.zarr", "EXPERIMENT": "examples/sweep.toml",
    "DIR": "runs/sweep", "--workers 4": "--workers 1", '"cuda"': '"cpu"', "/scratch/me": "scratch",
}  # fmt: skip


def local_cluster(**_):
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(n_workers=1, processes=False, threads_per_worker=1, **options)
    scale = cluster.scale  # which closing calls too
    cluster.scale = lambda workers=1, jobs=None: scale(workers)
    return cluster


@pytest.fixture
def small(monkeypatch, tmp_path):
    """In an empty folder, with few samples and steps. Other tests draw the figures."""
    resolve = loading._resolve

    def small_spec(table, label):
        if isinstance(table.get("initial"), dict) and "modes" in table["initial"]:
            table = table | {"times": [0, 0.5], "initial": table["initial"] | {"modes": 8}}
        spec = resolve(table, label)
        return spec.variant(samples=min(spec.samples, 10), tolerance=max(spec.tolerance, 1e-4))

    def small_experiment(source, overrides, modules):
        few = ["functions=4"] * (source == "burgers-operator")
        return load_experiment(source, [*SMALL_RUNS.split(), *few, *overrides], modules)

    monkeypatch.setattr(loading, "_resolve", small_spec)
    monkeypatch.setattr(run, "load_experiment", small_experiment)
    for name, value in {
        "matplotlib.figure.Figure.savefig": lambda _, to, **__: isinstance(to, Path) and to.touch(),
        "learn.sampler.POINTS_PER_DRAW": 2**14,
        "learn.experiments.flow_bench.TOLERANCES": [0.1],
        "learn.experiments.operator_bench.JUDGED_POINTS": 256,
        "learn.models.base.Network.tolerance": np.inf,
        "learn.operators.linear.LinearOperator.tolerance": np.inf,
        "learn.flows.model.STRONGER": np.inf,
    }.items():
        monkeypatch.setattr(name, value)
    monkeypatch.setitem(sys.modules, "dask_jobqueue", SimpleNamespace(SLURMCluster=local_cluster))
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")


def run_command(line):
    if "tls://" in line:
        with local_cluster() as cluster:
            return run_command(re.sub(r"tls://\S+", cluster.scheduler_address, line))
    line = re.sub(r" \[-[^]]*]", "", line)
    program, *words = shlex.split(line, comments=True)
    if program == "selfsim":
        words, target = (words[:-2], words[-1]) if ">" in words else (words, "output.txt")
        if words[:2] == ["generate", PLACEHOLDERS["SPEC"]]:
            shutil.rmtree(PLACEHOLDERS["DATA.zarr"], ignore_errors=True)
        with Path(target).open("w", encoding="utf-8") as file, redirect_stdout(file):
            assert not selfsim.app(args=words, standalone_mode=False)
    elif program == "make":  # of its targets, this suite is one and runs the benchmarks too
        alone = {"PATH": os.environ["PATH"]}  # or it takes on the make that runs these tests
        recipe = subprocess.check_output(["make", "-n", *words], cwd=ROOT, text=True, env=alone)
        if words == ["reproduce"]:
            run_command(recipe.splitlines()[-1].rpartition("/")[2])
    elif program == "python":
        typer.main.get_command(bench.__main__.app).make_context("bench", words[2:])
    elif program == "tensorboard":
        (board := TensorBoard()).configure([program, *words, "--inspect"])
        assert board.main() == 0
    elif program == "pip":
        (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
        assert set(re.findall(r"\[(\w+)]", line)) <= set(setup["options.extras_require"])
    else:
        assert (program, *words) == ("source", ".venv/bin/activate")


def load_toml(text):
    if text.startswith("times"):  # alternatives
        return [solvers.load_spec("two-gaussians", [line]) for line in text.splitlines()]
    table = tomllib.loads(text)
    return load_experiment({"problem": [*table.get("problems", ())]} | table)


def test_every_command_and_snippet_runs(small):
    names = {"np": np, "learn": learn, "solvers": solvers}
    names["Sine"] = runpy.run_path(ROOT / "examples" / "own_module.py")["Sine"]
    for page in PAGES:
        blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
        for language, text in blocks:
            for placeholder, value in PLACEHOLDERS.items():
                text = text.replace(placeholder, value)
            print(f"{page.name}:\n{text}")
            if language == "python":
                exec(text.replace("num_workers=2, pin_memory=True", ""), names)
            elif language == "toml":
                assert load_toml(text)
            elif language != "text":
                for line in text.replace("\\\n", "").splitlines():
                    run_command(line)
    assert len([*Path("runs").glob("*/report.html")]) >= 6


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target in re.findall(r"]\((?!http)([^)]+)\)", page.read_text("utf-8")):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists()
        with suppress(UnicodeDecodeError):
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.M)
            assert anchor in ["", *(re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles)]
