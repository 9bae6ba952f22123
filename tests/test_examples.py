import runpy
from unittest.mock import patch

import pytest

import solvers
from learn.experiments.experiment import load_experiment
from solvers.equations import EQUATIONS
from solvers.schemes import SCHEMES


def test_compare_coordinates(pytestconfig, capsys):
    runpy.run_path(pytestconfig.rootpath / "examples" / "compare_coordinates.py")
    names = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert names == ["physical", "ssv", "attractor", "frozen", "heat"]


def test_the_dipole_travels_along_x(pytestconfig):
    data = solvers.solve(pytestconfig.rootpath / "examples" / "dipole.toml")
    behind, ahead = data.evaluate(10, [0, 2], 1.2)
    assert ahead > 2 * behind > 0


def test_own_module(pytestconfig, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(pytestconfig.rootpath / "examples" / "own_module.py", run_name="__main__")
    assert "sine" in (tmp_path / "runs" / "own-module" / "report.html").read_text("utf-8")
    assert float(capsys.readouterr().out.split()[-1]) > 0


def test_the_sweep_has_the_runs_that_it_says(pytestconfig):
    assert len(load_experiment(pytestconfig.rootpath / "examples" / "sweep.toml").runs) == 32


def test_a_new_equation_takes_one_file(pytestconfig, capsys):
    """Along s = x + 2y it is Burgers' equation, at three times the speed."""
    with patch.dict(EQUATIONS), patch.dict(SCHEMES):
        runpy.run_path(pytestconfig.rootpath / "examples" / "new_equation.py", run_name="__main__")
    wave = {"kind": "sines", "terms": [{"amplitude": 3, "wavenumber": 1}]}
    line = {"equation": "burgers", "domain": "periodic", "length": 1.0, "viscosity": 0.15}
    truth = solvers.solve(line | {"times": [0.1], "initial": wave}).evaluate(0.1, 0.4) / 3
    assert float(capsys.readouterr().out) == pytest.approx(truth, abs=1e-6)
