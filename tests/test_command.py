import os
import signal
import subprocess
import sys
import time

import pytest
from distributed import LocalCluster
from PIL import Image

import solvers
from tests.helpers import files_of, flip_a_bit


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    spec = solvers.load_spec("random-steps", ["samples=400", "times=[0.1]", "samples_per_file=10"])
    return solvers.generate(spec, tmp_path_factory.mktemp("data") / "d.zarr", "cpu").path


@pytest.fixture
def selfsim(tmp_path, pytestconfig):
    def call(*arguments):
        command = [sys.executable, pytestconfig.rootpath / "selfsim.py", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")

    return call


def test_from_a_preset_to_a_dataset(selfsim, tmp_path):
    assert "bipolar-box" in selfsim("presets").stdout
    (tmp_path / "mine.toml").write_text(selfsim("presets", "bipolar-box").stdout, "utf-8")
    made = selfsim(
        "generate", "mine.toml", "-o", "d.zarr", "--set", "times=[1,2]", "--device", "cpu"
    )
    assert (made.returncode, made.stderr) == (0, "")
    assert "device     cpu" in made.stdout
    assert solvers.open_dataset(tmp_path / "d.zarr").times.tolist() == [1, 2]
    assert "2 frame(s) from 1 to 2" in selfsim("info", "d.zarr").stdout


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("generate two-gaussians -o d.zarr --set colour=red", "unknown key 'colour'"),
        ("generate two-gaussians -o d.zarr --set viscosity=-1", "viscosity"),
        ("generate two-gaussians -o d.zarr --set dtype=float32", "out of reach"),
        ("generate two-gaussians -o d.zarr --set resolution=16", "resolution = 16"),
        ("generate two-gaussians -o /dev/null/d.zarr", "a file is in its way"),
        ("generate absent.toml -o d.zarr", "absent.toml"),
        ("generate two-gaussians", "--output"),
        ("info absent.zarr", "absent.zarr"),
        ("presets absent", "no such preset"),
        ("train absent -o out", "no such file or preset"),
        ("report .", "not a selfsim run"),
        ("reproduce --device tpu", "tpu"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(selfsim, tmp_path, command, cause):
    result = selfsim(*command.split())
    assert result.returncode != 0
    (line,) = result.stderr.splitlines()
    assert cause in line
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT", "SIGTERM", "SIGHUP"])
def test_a_stopped_job_resumes_to_the_same_bytes(name, selfsim, tmp_path, pytestconfig, unbroken):
    number, path = getattr(signal, name), tmp_path / "d.zarr"
    arguments = ["generate", str(unbroken), "-o", "d.zarr", "--device", "cpu"]
    start = (
        "import signal, selfsim; from solvers.integration import solver;"
        "solver.MAX_BATCH_SAMPLES = 20;"  # so that the first file ends early
        "signal.signal(signal.SIGINT, signal.default_int_handler);"  # a shell may ignore these
        "signal.signal(signal.SIGHUP, signal.SIG_DFL); selfsim.main()"
    )
    environment = {**os.environ, "PYTHONPATH": str(pytestconfig.rootpath)}
    command = [sys.executable, "-c", start, *arguments]
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.DEVNULL) as job:
        while job.poll() is None and not (path / "checksum" / "c.0").exists():
            time.sleep(0.005)
        job.send_signal(number)
    assert job.returncode in (128 + number, -signal.SIGKILL)
    assert name == "SIGKILL" or not list(tmp_path.rglob(".*"))

    assert not solvers.open_dataset(path).complete
    assert "samples are already there" in selfsim(*arguments).stdout
    assert list(tmp_path.iterdir()) == [path]
    assert files_of(path) == files_of(unbroken)


def test_verify_and_plot(selfsim, copied, tmp_path):
    checked = selfsim("verify", copied.name, "--samples", "2")
    assert (checked.returncode, checked.stdout.count("against the Cole–Hopf solution")) == (0, 2)
    drawn = selfsim("plot", copied.name).stdout.split()
    assert [Image.open(tmp_path / name).format for name in drawn] == ["PNG", "PNG", "GIF"]
    flip_a_bit(copied / "field" / "c.1.0.0")
    checked = selfsim("verify", copied.name)
    assert checked.returncode == 1
    assert "sample 3 does not match its checksum" in checked.stdout


def test_a_scheduler_is_joined_by_its_address(selfsim, steps, tmp_path):
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, processes=False, threads_per_worker=1, **options) as cluster:
        arguments = ["--scheduler", cluster.scheduler_address, "--device", "cpu"]
        assert selfsim("generate", steps.path, "-o", "d.zarr", *arguments).returncode == 0
    assert files_of(tmp_path / "d.zarr") == files_of(steps.path)


def test_doctor(selfsim):
    result = selfsim("doctor")
    assert result.returncode == 0
    assert "all checks passed" in result.stdout


def test_help_loads_no_numerics(pytestconfig):
    script = "import sys, selfsim; print({'numpy', 'numba', 'torch'} & set(sys.modules))"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=pytestconfig.rootpath)
    assert output.strip() == b"set()"
