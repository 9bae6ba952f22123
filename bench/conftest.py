from collections.abc import Callable
from typing import Any

import pytest

from solvers.backends import Backend, select_backend
from solvers.doctor import get_installed_versions

LIBRARIES = "numpy numba scipy torch jax exponax cupy-cuda12x cupy-cuda13x numba-cuda selfsim"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--quick", action="store_true", help="a set that takes two minutes")
    parser.addoption("--device", choices=["auto", "cpu", "cuda"], default="auto")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "cpu_only: is left out of a run on a GPU")
    config.addinivalue_line("markers", "quick: is in the two-minute set")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.getoption("quick"):
        items[:] = [item for item in items if item.get_closest_marker("quick")]
    if select_backend(config.getoption("device")).name != "cpu":
        items[:] = [item for item in items if not item.get_closest_marker("cpu_only")]


def pytest_benchmark_update_machine_info(config: pytest.Config, machine_info: dict) -> None:
    installed = get_installed_versions()
    machine_info["libraries"] = {n: installed[n] for n in LIBRARIES.split() if n in installed}
    machine_info["device"] = select_backend(config.getoption("device")).description


@pytest.fixture
def backend(pytestconfig: pytest.Config) -> Backend:
    return select_backend(pytestconfig.getoption("device"))


@pytest.fixture
def finished(backend: Backend) -> Callable[..., Callable[[], Any]]:
    """Wraps a call so that it returns only when the device has done the work."""

    def wrap(work: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
        def run() -> Any:
            result = work(*arguments)
            if backend.name == "cuda":
                backend.xp.cuda.runtime.deviceSynchronize()
            return result

        return run

    return wrap
