"""Comparing a GPU with the CPU on an example, before its kernels first produce data."""

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from solvers.backends import Backend, select_backend
from solvers.backends.base import CPU_HINT
from solvers.backends.programs import Launch
from solvers.errors import InputError
from solvers.integration.layout import Layout
from solvers.integration.renderer import QUALITY_METRICS
from solvers.loading import load_spec
from solvers.spec import Spec

EXAMPLE_TOLERANCES = {"float32": 1e-4, "float64": 1e-7}
# With these, the doubled grid of the whole plane fits in any GPU's shared memory.
PLANE_EXAMPLE_TOLERANCES = {"float32": 1e-4, "float64": 1e-3}
POROUS_EXAMPLE_TOLERANCE = 1e-2
# Close times are reached in the middle of a step, at equal and at unequal distances.
EXAMPLE_TIMES = 0.0, 0.5, 0.51, 0.52, 0.53, 0.543, 2.0


class ExampleResult(NamedTuple):
    """`values` are (sample, time, space…) and `metrics` (metric, sample, time), on the host."""

    layout: Layout
    values: np.ndarray
    metrics: np.ndarray


ExampleSolver = Callable[[Spec, Backend, Layout | None], ExampleResult]


def create_example(spec: Spec, dtype: str) -> Spec:
    """Return a small and strongly nonlinear problem in `dtype`, for the scheme of `spec`."""
    dimensions = spec.space.dimensions
    table: dict[str, Any] = {
        "equation": spec.equation,
        "dimensions": dimensions,
        "viscosity": 0.1,
        "times": EXAMPLE_TIMES,
        "samples": 3,
        "dtype": dtype,
        "tolerance": EXAMPLE_TOLERANCES[dtype],
    }
    if spec.exponent:
        table |= {"exponent": spec.exponent, "tolerance": POROUS_EXAMPLE_TOLERANCE}
    if spec.scheme.startswith("fixed"):
        table |= {"resolution": 128, "caveat": "Both devices use the same cells."}
    if spec.domain == "unbounded":
        initial = {"kind": "random-gaussians", "amplitude": (0.5, 1), "center": (-0.5, 0.5)}
        table["initial"] = initial | {"width": (1, 1.1)}
        if dimensions == 2:
            table["tolerance"] = PLANE_EXAMPLE_TOLERANCES[dtype]
        return load_spec(table)
    table |= {"domain": "periodic", "length": 2 * math.pi, "store_resolution": 48}
    table["initial"] = {"kind": "random-field", "modes": 3}
    if spec.scheme == "periodic navier-stokes":
        table |= {"drag": 0.1, "forcing": {"terms": [{"amplitude": 0.5, "wavenumber": (1, 2)}]}}
    return load_spec(table)


def compare_with_cpu(
    example: Spec, backend: Backend, uses_library: bool, solve: ExampleSolver
) -> float:
    """Return the largest relative difference in a frame or a metric.

    With `uses_library`, all transforms of `backend` are a library's. Any failure of `backend`
    raises `InputError`.
    """
    expected = solve(example, select_backend("cpu"), None)
    unchecked = copy.copy(backend)
    unchecked.checks_kernels = False
    unchecked.uses_only_library = uses_library
    try:
        actual = solve(example, unchecked, expected.layout)
    except Exception as error:  # of the compiler, the driver or a library, or from wrong values
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise InputError(
            f"{backend.description} failed on a small example ({cause}): {CPU_HINT}"
        ) from error
    space = tuple(range(2, expected.values.ndim))
    squares = np.square(expected.values, dtype=float).mean(axis=space)
    differences = np.square(actual.values - expected.values, dtype=float).mean(axis=space)
    units = {"mean": 2 * np.sqrt(squares), "variance": 4 * squares}
    ratios = [
        abs(actual.metrics[index] - expected.metrics[index]) / units.get(name, 1)
        for index, name in enumerate(QUALITY_METRICS)
    ]
    return float(np.max([np.sqrt(differences / squares), *ratios]))


def check_launch(spec: Spec, backend: Backend, solve: ExampleSolver, launch: Launch) -> None:
    """Raise `InputError` if the kernels of `launch` are new to this GPU and differ from the CPU."""

    def measure_difference() -> float:
        example = create_example(spec, launch.dtype.name)
        difference = compare_with_cpu(example, backend, bool(launch.fixed_sizes), solve)
        return difference / example.tolerance

    backend.check_program(launch, measure_difference)
