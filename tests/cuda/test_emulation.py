"""The GPU's kernels, run by `emulation.py`, agree with the CPU's. `--thorough` runs them all."""

import numpy as np

from solvers.doctor import SCHEME_PRESETS, iterate_examples
from solvers.integration.device_check import compare_with_cpu
from solvers.integration.solver import solve_example
from tests.cuda import fake_cupy

CASES = {
    f"{name}, {example.dtype}{', cuFFT' * uses_library}": (example, uses_library)
    for name in SCHEME_PRESETS
    for example, uses_library in iterate_examples(name)
}
USUAL_CASES = "porous-medium, float64", "periodic navier-stokes, float32, cuFFT"


def pytest_generate_tests(metafunc):
    metafunc.parametrize("case", CASES if metafunc.config.getoption("thorough") else USUAL_CASES)


def test_kernels_match_the_cpu_in_any_order_of_threads(case, monkeypatch):
    example, uses_library = CASES[case]
    backend = fake_cupy.create_fake_backend(monkeypatch, is_emulated=True)
    differences = []
    for order in ([0],) if uses_library else ([0], [0, 1, 2], [2, 1, 0]):
        monkeypatch.setattr(fake_cupy, "THREAD_ORDER", order)
        differences.append(compare_with_cpu(example, backend, uses_library, solve_example))
    assert differences[0] <= example.tolerance
    assert np.ptp(differences) == 0
