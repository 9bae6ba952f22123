import os
import shutil

import pytest
from hypothesis import settings

import solvers
from solvers.backends import get_cuda_unavailable_reason, select_backend
from tests.cuda.fake_cupy import create_fake_backend

# Tests run in two processes, where PyTorch's idle threads would spin on each other's cores.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")

ON_A_GPU = pytest.param("cuda", marks=pytest.mark.gpu)


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="1,000 specs, 100 kills, all schemes")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := get_cuda_unavailable_reason()):
        pytest.skip(reason)


@pytest.fixture(params=["cpu", "fake-cupy", ON_A_GPU])
def backend(request, monkeypatch):
    """The same assertions on the CPU, on the GPU's host code over a fake, and on a GPU."""
    if request.param == "fake-cupy":
        return create_fake_backend(monkeypatch)
    return select_backend(request.param)


@pytest.fixture(params=["cpu", ON_A_GPU])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def vortices(tmp_path_factory):
    return solvers.generate("two-gaussians", tmp_path_factory.mktemp("data") / "v.zarr", "cpu")


@pytest.fixture(scope="session")
def box(tmp_path_factory):
    return solvers.generate("bipolar-box", tmp_path_factory.mktemp("data") / "b.zarr", "cpu")


@pytest.fixture(scope="session")
def steps(tmp_path_factory):
    """Seven samples in three files."""
    spec = solvers.load_spec("random-steps", ["samples=7", "samples_per_file=3", "times=[0,0.5,1]"])
    return solvers.generate(spec, tmp_path_factory.mktemp("data") / "s.zarr", "cpu")


@pytest.fixture
def copied(steps, tmp_path):
    """The path of a copy of `steps`, free to damage."""
    return shutil.copytree(steps.path, tmp_path / "copy.zarr")
