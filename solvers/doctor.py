"""What this machine has, and whether the solvers are right on it."""

import math
import platform
from collections.abc import Iterator
from importlib.metadata import distributions
from typing import NamedTuple

from solvers.api import solve
from solvers.audit import measured_error
from solvers.backends import Backend, get_cuda_unavailable_reason
from solvers.errors import InputError
from solvers.integration.device_check import compare_with_cpu, create_example
from solvers.integration.solver import solve_example
from solvers.loading import load_spec
from solvers.spec import Spec

LIBRARIES = {"numpy", "numba", "numba-cuda", "scipy", "torch", "zarr"}
# A preset and its overrides for each scheme and kind of domain.
SCHEME_PRESETS = {
    "periodic navier-stokes": ("fno-navier-stokes", []),
    "navier-stokes": ("random-vortices", []),
    "periodic burgers": ("pdebench-burgers", []),
    "fixed periodic burgers": ("pdebench-burgers", ["resolution=1024"]),
    "burgers": ("random-steps", []),
    "fixed burgers": ("random-steps", ["resolution=256"]),
    "periodic heat": ("pdebench-burgers", ["equation=heat"]),
    "heat": ("random-steps", ["equation=heat"]),
    "periodic heat-2d": ("heat-torus", []),
    "heat-2d": ("random-vortices", ["equation=heat", "dimensions=2"]),
    "porous-medium": ("barenblatt", []),
}


class CheckResult(NamedTuple):
    subject: str
    error: float
    limit: float

    @property
    def has_passed(self) -> bool:
        return self.error <= self.limit

    def __str__(self) -> str:
        status = "ok" if self.has_passed else "FAILED"
        return f"{status:<8}{self.subject:<64}{self.error:.1e} (limit {self.limit:.0e})"


def get_installed_versions() -> dict[str, str]:
    return {package.name.lower(): package.version for package in distributions()}


def get_environment_info(backend: Backend) -> dict[str, str]:
    versions = get_installed_versions()
    names = sorted(name for name in versions if name in LIBRARIES or name.startswith("cupy"))
    return {
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "libraries": ", ".join(f"{name} {versions[name]}" for name in names),
        "gpu": get_cuda_unavailable_reason() or "found",
        "device": f"{backend.description}, {backend.get_free_bytes() / 1e9:.1f} GB free",
    }


def run_checks(backend: Backend) -> Iterator[CheckResult]:
    """Compare a GPU's kernels with the CPU's, and then solutions with independent ones."""
    if backend.name != "cpu":
        has_failed = False
        for name in SCHEME_PRESETS:
            for result in check_scheme(backend, name):
                has_failed |= not result.has_passed
                yield result
        if has_failed:  # any solve would now raise
            return
    yield from check_solutions(backend)


def iterate_examples(name: str) -> Iterator[tuple[Spec, bool]]:
    """Yield examples that launch every kernel of a scheme, each with whether it uses cuFFT."""
    spec = load_spec(*SCHEME_PRESETS[name])
    if spec.exponent:
        yield create_example(spec, "float64"), False
        return
    for dtype in ("float32", "float64"):
        for uses_library in (False, True):
            yield create_example(spec, dtype), uses_library


def check_scheme(backend: Backend, name: str) -> Iterator[CheckResult]:
    """`name` is a key of `SCHEME_PRESETS`."""
    for example, uses_library in iterate_examples(name):
        subject = f"{name} in {example.dtype}{' with cuFFT' * uses_library} against the CPU"
        try:
            difference = compare_with_cpu(example, backend, uses_library, solve_example)
        except InputError as error:
            subject += f": {error} "
            difference = math.nan
        yield CheckResult(subject, difference, example.tolerance)


def check_solutions(backend: Backend) -> Iterator[CheckResult]:
    for preset in ("two-gaussians", "bipolar-box", "barenblatt"):
        spec = load_spec(preset).replace(times=[0.1, 1.0, 5.0])
        source, errors = measured_error(solve(spec, backend), 0, backend)
        yield CheckResult(f"{preset} against {source}", errors.max(), spec.tolerance)
    spec = load_spec("fno-navier-stokes").replace(times=[1.0], samples=5)
    single, batch = (solve(spec.replace(samples=count), backend) for count in (1, 5))
    source, errors = measured_error(batch, 4, backend, tighter=30)
    yield CheckResult(f"fno-navier-stokes against {source}", errors.max(), spec.tolerance)
    difference = abs(single.host_frames() - batch.host_frames()).max()
    yield CheckResult("a sample alone against the same in a batch", difference, 0)
    spec = load_spec("pdebench-burgers").replace(samples=3)
    source, errors = measured_error(solve(spec, backend), 2, backend, tighter=30)
    yield CheckResult(f"pdebench-burgers against {source}", errors.max(), spec.tolerance)
