"""Meeting the tolerance: a sample whose estimated error exceeds it is solved again, more finely."""

from collections.abc import Callable

import numpy as np

from solvers.backends import Backend
from solvers.errors import InputError
from solvers.initial_conditions.problems import InitialValueProblems
from solvers.integration.error_estimate import ERROR_RATIO
from solvers.integration.integrator import Integration, Integrator
from solvers.integration.porous import PorousMediumIntegrator
from solvers.integration.records import COARSE, FINE, Status
from solvers.integration.spectral import ErrorEstimateConfig, SpectralIntegrator
from solvers.spec import Spec

MAX_ACCURACY = 8e-3  # looser runs are too far from their asymptotic errors
MIN_ACCURACY = 6e-14
MAX_FLOAT32_RETRY_STEPS = 500

# The fine run's error is 1/15 of the difference in the limit, and 1/7 in a stiff step, where
# the method is of third order.
DEFAULT_ESTIMATE = ErrorEstimateConfig(FINE, 1 / 6)
# For a fixed grid or step that a coarser run cannot confirm: the other run is then the finer.
VERIFYING_ESTIMATE = ErrorEstimateConfig(COARSE, 4 / 3)


def create_integrator(spec: Spec, backend: Backend, is_verifying: bool = False) -> Integrator:
    if spec.exponent:
        return PorousMediumIntegrator(spec, backend)
    estimate = VERIFYING_ESTIMATE if is_verifying else DEFAULT_ESTIMATE
    if spec.scheme.startswith("fixed") and not is_verifying:  # a limiter's errors have no order
        estimate = ErrorEstimateConfig(FINE, 1)
    if spec.caveat:  # twice a fixed step may be unstable
        estimate = ErrorEstimateConfig(COARSE if spec.time_step else FINE, 1)
    return SpectralIntegrator(spec, backend, estimate)


def get_first_accuracy(spec: Spec) -> float:
    return min(spec.tolerance, MAX_ACCURACY)


class ErrorController:
    """Decides, after each attempt at a batch, which samples to solve again and how."""

    def __init__(
        self,
        spec: Spec,
        problems: InitialValueProblems,
        get_integrator: Callable[[bool], Integrator],
    ) -> None:
        self.problems = problems  # those of the next attempt
        self._spec = spec
        self._get_integrator = get_integrator
        self._is_fixed = bool(spec.resolution or spec.time_step)
        self._is_verifying = False
        self._accuracy = np.full(len(problems), get_first_accuracy(spec))
        self._previous_errors = np.full(len(problems), np.inf)
        self._allows_float32 = np.ones(len(problems), bool)

    def start_attempt(self) -> Integration:
        integration = self._get_integrator(self._is_verifying).start(self.problems, self._accuracy)
        integration.records["uses_float32"] &= self._allows_float32
        return integration

    def review_attempt(self, records: np.ndarray) -> bool:
        """Return whether all samples are done. If not, `problems` becomes those that are not."""
        spec = self._spec
        is_unstable = records["status"] == Status.UNSTABLE_STEP
        if is_unstable.any() and (self._is_verifying or spec.caveat):
            raise InputError(f"time_step {spec.time_step:g} is unstable here: lower it")
        errors = np.where(is_unstable, np.inf, records["worst_error"])
        failed = np.flatnonzero(~(errors <= spec.tolerance))
        if spec.caveat or not len(failed):
            return True
        self.problems = self.problems.take(failed)
        accuracy = self._accuracy[failed]
        errors = errors[failed]
        # Rounding is the likely cause after many steps, or if finer steps have failed too.
        is_short = records["step_count"][failed] <= MAX_FLOAT32_RETRY_STEPS
        self._allows_float32 = is_short & np.isinf(self._previous_errors[failed])
        if self._is_fixed and not self._is_verifying:
            # A run that is fine enough to tell could be very expensive.
            tails = records["worst_tail"][failed] * bool(spec.resolution)
            for index in np.flatnonzero(tails > 100 * spec.tolerance)[:1]:
                raise self._create_fixed_error(index, tails[index])
            self._is_verifying = True
            self._accuracy = np.maximum(accuracy / ERROR_RATIO, MIN_ACCURACY)
            self._previous_errors = self._previous_errors[failed]
            return False

        self._raise_if_unreachable(records[failed], accuracy, errors, self._previous_errors[failed])
        aim, max_factor = (0.7, 0.7) if spec.exponent else (0.4, 0.4)
        factor = np.clip(aim * spec.tolerance / errors, 1e-4, max_factor)
        self._accuracy = np.maximum(accuracy * factor, MIN_ACCURACY)
        self._previous_errors = errors
        return False

    def _raise_if_unreachable(
        self, records: np.ndarray, accuracy: np.ndarray, errors: np.ndarray, previous: np.ndarray
    ) -> None:
        spec, samples = self._spec, self.problems.samples
        # Rounding in float32 may have been the cause, and the next attempt is in float64.
        is_chaotic = (records["status"] == Status.SATURATED) & (records["uses_float32"] == 0)
        is_stalled = self._is_fixed & ~(errors < previous / 2) & (records["uses_float32"] == 0)
        for index in np.flatnonzero(self._is_fixed & (is_chaotic | is_stalled))[:1]:
            raise self._create_fixed_error(index, errors[index])
        for index in np.flatnonzero(is_chaotic)[:1]:
            raise InputError(
                f"sample {samples[index]} is chaotic: two runs have diverged by "
                f"t = {records['time'][index] - spec.warmup:g}. End earlier, raise viscosity, or "
                "set a caveat to store it with no promise of accuracy"
            )
        for index in np.flatnonzero(~(accuracy > MIN_ACCURACY) | np.isnan(errors))[:1]:
            raise InputError(
                f"tolerance {spec.tolerance:g} is out of reach for sample {samples[index]}: "
                f"rounding errors grow to {errors[index]:.1e} (raise tolerance or end earlier)"
            )

    def _create_fixed_error(self, index: int, error: float) -> InputError:
        spec = self._spec
        values = {"resolution": spec.resolution, "time_step": spec.time_step}
        fixed = " and ".join(f"{key} = {value:g}" for key, value in values.items() if value)
        return InputError(
            f"with {fixed} the error is {error:.1e} in sample {self.problems.samples[index]}, "
            f"above tolerance {spec.tolerance:g}: set a finer value, remove the key, raise "
            "tolerance, or set a caveat to store it with no promise of accuracy"
        )
