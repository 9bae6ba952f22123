import shutil

import pytest
import zarr
from PIL import Image

import solvers
from solvers import load_spec
from solvers.backends import select_backend
from solvers.integration.renderer import Renderer
from solvers.integration.rendering import FRAME_GEOMETRY
from solvers.storage.plots import plot_dataset
from solvers.storage.verification import check_files, check_values
from tests.helpers import flip_a_bit


def faults(path):
    findings = check_files(solvers.open_dataset(path), lambda share: None)
    return [finding.text for finding in findings if finding.verdict != "ok"]


@pytest.mark.parametrize("compression", [False, True])
def test_a_flipped_bit_or_a_lost_file_anywhere_is_found(steps, tmp_path, compression):
    path = solvers.generate(steps.spec.replace(compression=compression), tmp_path / "d.zarr").path
    assert faults(path) == []
    chunks = list(path.glob("*/c.*"))
    assert len(chunks) == 17
    for chunk in chunks:
        content = chunk.read_bytes()
        for offset in (len(content) // 2, -6, None):
            chunk.unlink() if offset is None else flip_a_bit(chunk, offset)
            assert str(chunk.parent) in faults(path)[0]
            chunk.write_bytes(content)


@pytest.mark.parametrize("preset", ["random-steps", "random-vortices", "heat-interval"])
def test_data_that_do_not_solve_their_equation_are_found(backend, preset, tmp_path, monkeypatch):
    spec = load_spec(preset).replace(samples=3, times=[0, 0.1])
    create_renderer = Renderer.__init__

    def create_faulty_renderer(renderer, *arguments, **keywords):
        create_renderer(renderer, *arguments, **keywords)
        renderer._geometry.view(FRAME_GEOMETRY)["amplitude"] /= 1.0003

    def verdicts(name):
        return [
            f.verdict for f in check_values(solvers.open_dataset(tmp_path / name), backend, 2, 0)
        ]

    solvers.generate(spec, tmp_path / "right", "cpu")
    with monkeypatch.context() as patch:
        patch.setattr(Renderer, "__init__", create_faulty_renderer)
        solvers.generate(spec, tmp_path / "wrong", "cpu")
    assert faults(tmp_path / "wrong") == []
    assert (verdicts("right"), verdicts("wrong")) == (["ok"] * 2, ["FAULT"] * 2)


def test_a_caveat_is_reported_and_drawn_as_plain_text(tmp_path):
    spec = load_spec("kolmogorov").replace(resolution=32, warmup=0.1, times=[0, 0.1], samples=1)
    data = solvers.generate(spec.replace(caveat=r"costs $\bad{ $5"), tmp_path / "d.zarr")
    (finding,) = check_values(data, select_backend(), 4, 0)
    assert (finding.verdict, faults(data.path)) == ("skipped", [])
    assert data.spec.caveat in finding.text
    assert Image.open(plot_dataset(data, tmp_path / "plots")[-1]).n_frames == 2


def test_a_kinked_first_frame_does_not_stand_in_for_its_function(tmp_path):
    spec = {"equation": "heat", "domain": "dirichlet", "length": 1.0, "viscosity": 0.01}
    spec |= {"times": [0, 0.1, 1], "initial": lambda x: 0.5 - abs(x - 0.5)}
    data = solvers.open_dataset(solvers.generate(spec, tmp_path / "d.zarr", "cpu").path)
    assert data.figures()["spectral_tail"][0] > 1e-5
    assert [f.verdict for f in check_values(data, select_backend("cpu"), 1, 0)] == ["skipped"]
    with pytest.raises(solvers.InputError, match="Python function"):
        data.evaluate(0.02, 0.3)


def test_tables_and_moments_that_are_not_the_data_s_own_are_faults(copied):
    zarr.open_group(copied).attrs["mean"] = 42
    assert "attributes mean and variance" in str(faults(copied))
    zarr.open_array(copied / "parameters")[:, 0] = 0.5
    assert "parameters does not describe" in str(faults(copied))
    shutil.copy(copied / "mean/c.0.0", copied / "variance/c.0.0")
    assert "variance does not describe" in str(faults(copied))


def test_a_solve_is_not_its_own_check(tmp_path):
    spec = solvers.load_spec("heat-interval", ["samples=1", "dtype=float64", "tolerance=1e-12"])
    data = solvers.generate(spec, tmp_path / "d.zarr", "cpu")
    assert [f.verdict for f in check_values(data, select_backend("cpu"), 1, 0)] == ["skipped"]
