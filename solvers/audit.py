"""The error of stored frames, measured against something that did not produce them."""

from collections.abc import Callable

import numpy as np

from solvers import exact
from solvers.backends import Backend, select_backend
from solvers.data.dataset import Dataset
from solvers.errors import InputError, NothingTighterError
from solvers.fourier import TINY
from solvers.initial_conditions.gaussians import Domes
from solvers.initial_conditions.problems import InitialValueProblems
from solvers.initial_conditions.steps import StepFunctions
from solvers.integration.solver import Solver
from solvers.spec import TIGHTEST_TOLERANCE, Spec

LEAST_TIGHTER = 3
TIGHTER_AT_FRONTS = {2: 3, 3: 2}  # by exponent: each takes six times as long


def measured_error(
    dataset: Dataset, sample: int, backend: Backend, tighter: float = 1000
) -> tuple[str, np.ndarray]:
    """What the truth is taken from, and the relative L² error of each frame against it."""
    spec, problem, layout = dataset.spec, dataset.get_problem(sample), dataset.layout
    errors = np.zeros(len(dataset.times))
    if known := _exact_solution(spec, problem):
        for frame, t in enumerate(dataset.times):
            if t > 0:
                truth = known[1](t, *layout.similarity.x(t, *layout.axes))
            else:
                truth = layout.sample_initial_data(select_backend("cpu"), problem)[0, 0]
            difference = dataset.host_frames(sample, slice(frame, frame + 1))[0]
            difference = difference * layout.similarity.amplitude_scale(t) - truth
            errors[frame] = np.linalg.norm(difference) / (np.linalg.norm(truth) + TINY)
        return known[0], errors

    tighter = min(tighter, TIGHTER_AT_FRONTS[spec.exponent]) if spec.exponent else tighter
    tolerance = max(spec.tolerance / tighter, TIGHTEST_TOLERANCE["float64"])
    if tolerance > spec.tolerance / 2 and not (spec.resolution or spec.time_step):
        raise NothingTighterError(f"no tolerance is much tighter than {spec.tolerance:g}")
    finer = spec.without_fixed_discretization(tolerance=tolerance, dtype="float64", caveat=None)
    try:
        for batch in Solver(finer, backend, layout, problem).solve_batch(problem):
            difference = batch.values[0] - backend.xp.asarray(
                dataset.host_frames(sample, batch.frames)
            )
            norms = backend.to_host(batch.reference_norms[0])
            t = dataset.times[batch.frames]
            errors[batch.frames] = layout.compute_relative_norms(backend, difference, t, norms)
    except InputError:  # kinks or a limit can put so tight a solve out of reach
        if tighter <= LEAST_TIGHTER:
            raise
        return measured_error(dataset, sample, backend, max(tighter / 10, LEAST_TIGHTER))
    return f"a solve at tolerance {tolerance:.0e}", errors


def _exact_solution(
    spec: Spec, problem: InitialValueProblems
) -> tuple[str, Callable[..., np.ndarray]] | None:
    """Its name, and its values at t and x."""
    start, nu, m = problem.profiles, float(problem.viscosity[0]), spec.physics.exponent
    is_line = (spec.equation, spec.domain) == ("burgers", "unbounded")
    if is_line and isinstance(start, StepFunctions):
        steps = start.edges[0], start.heights[0]
        return "the Cole–Hopf solution", lambda t, x: exact.cole_hopf(t, x, *steps, nu)
    if isinstance(start, Domes) and start.amplitude[0] > 0 and start.power * (m - 1) == 1:
        age = (m - 1) * start.width**2 / (2 * m * (m + 1) * nu * start.amplitude[0] ** (m - 1))
        mass = start.amplitude[0] * start.width * {2: 4 / 3, 3: np.pi / 2}[m]
        return "Barenblatt's solution", lambda t, x: exact.barenblatt(
            t + age, x - start.center, mass, nu, m
        )
    return None
