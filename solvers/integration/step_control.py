"""Choosing a sample's steps. A step here is one of the coarse run, and two of the fine run."""

import math

from solvers.backends.pointers import Record
from solvers.backends.simd import compiled, inline
from solvers.backends.vectors import ceil
from solvers.integration.records import COARSE, FINE, TINY, get_frame_time

SAFETY_FACTOR = 0.9
MIN_STEP_FACTOR = 0.2
MAX_STEP_GROWTH = 3.0
MAX_UNEVENNESS = 1.4  # of two half steps that both end at frames
MAX_STEP_AGES = 4  # on an unbounded domain, where the box must hold the step's spreading

# These are calibrated against converged solutions (docs/solvers.md).
ERROR_CONSTANT = 0.05  # the next term of the error over the term that the stages reveal
STEP_BUDGET = 2.3  # of the accuracy, for the coarse run's step over a whole age
UNBOUNDED_STEP_GAIN = 7.0  # earlier errors fade as the solution spreads
PEAK_TO_RMS_SPEED = 1.8  # a periodic sample's `speed` is an RMS
TARGET_ERROR = 0.7  # of the tolerance, for the estimated global error
TIGHTENING_EXPONENT = 0.68
LOOSENING_EXPONENT = 0.45
MIN_GAIN = 0.33
MAX_GAIN = 8.0
MAX_GAIN_GROWTH = 1.2  # in one step
LOOKAHEAD_STEPS = 3  # over which the global error is extrapolated


@inline
def get_age(sample: Record) -> float:
    return sample.age + sample.time


@compiled
def compute_error_ratio(config: Record, sample: Record, step: float, error: float) -> float:
    """Return a step's relative local `error` over the one that it is allowed."""
    fraction = step / (get_age(sample) + step)
    if config.is_periodic:  # where a run may end long before its data have aged
        fraction = max(fraction, step / config.end_time)
    allowed = STEP_BUDGET * sample.accuracy * sample.gain * math.sqrt(fraction)
    allowed *= 1.0 if config.is_periodic else UNBOUNDED_STEP_GAIN
    return ERROR_CONSTANT * error / (allowed + 8 * config.epsilon)


@inline
def propose_step_size(step: float, previous_proposal: float, error_ratio: float) -> float:
    """Return the next step size. `error_ratio` is the estimated error over the allowed one.

    `step` may have been shortened to reach a frame, so an accurate step never lowers
    `previous_proposal`. A ratio that is not finite gives `MIN_STEP_FACTOR * step`.
    """
    if not error_ratio < math.inf:
        return MIN_STEP_FACTOR * step
    factor = max(SAFETY_FACTOR * (error_ratio + 1e-12) ** (-1 / 4.5), MIN_STEP_FACTOR)
    lower_bound = previous_proposal if factor >= 1 else 0.0
    return min(max(factor * step, lower_bound), max(MAX_STEP_GROWTH * step, lower_bound))


@compiled
def compute_stable_step(config: Record, sample: Record, cutoff: int) -> float:
    """RK4 can follow 2.8 radians a step, in the modes that turn faster than they decay."""
    if config.is_linear:
        return math.inf
    speed = sample.speed * (PEAK_TO_RMS_SPEED if config.is_periodic else 1.0)
    damping = 0.7 * sample.viscosity
    k = min(speed / (2 * damping), 2 * math.pi * cutoff / sample.next_length)
    return 2.8 / (speed * k - damping * k * k + 1e-300)


@compiled
def limit_step(config: Record, sample: Record) -> float:
    """Return the longest step that the proposal, stability and the age allow."""
    if config.fixed_step:
        step = config.fixed_step * (2 if config.stored_run == FINE else 1)
    else:
        fine_step = 2 * compute_stable_step(config, sample, sample.runs[FINE].cutoff)
        step = min(fine_step, compute_stable_step(config, sample, sample.runs[COARSE].cutoff))
        if sample.accuracy < config.tolerance:  # a steady flow has no local error to refine by
            step *= max((sample.accuracy / config.tolerance) ** (1 / 6), 0.2)
        step = min(step, sample.proposed_step)
    return step if config.is_periodic else min(step, MAX_STEP_AGES * get_age(sample))


@compiled
def project_step_count(config: Record, sample: Record) -> float:
    """Return how many more half steps stability needs, if they grow as fast as the age."""
    remaining = config.end_time - sample.time
    if not config.force:  # which would keep the flow from slowing down
        remaining = get_age(sample) * math.log1p(remaining / (get_age(sample) + TINY))
    return 2 * remaining / compute_stable_step(config, sample, sample.runs[COARSE].cutoff)


@compiled
def schedule_step(config: Record, sample: Record, max_step: float) -> None:
    """Set the next step's `end_time`, `first_step` and `frame_count`.

    Equal steps lead to the next frame. If frames are dense, each half step reaches one: an even
    frame and the next, so that the bounds of a block of frames never affect the steps.
    """
    frame = sample.frame
    remaining = get_frame_time(config, frame) - sample.time
    if frame & 1 == 0 and frame + 1 < config.frame_count and config.stored_run == FINE:
        following = get_frame_time(config, frame + 1) - get_frame_time(config, frame)
        is_even = max(remaining, following) <= MAX_UNEVENNESS * min(remaining, following)
        if is_even and 2 * max(remaining, following) <= max_step * (1 + 1e-9):
            sample.end_time = get_frame_time(config, frame + 1)
            sample.first_step = remaining
            sample.frame_count = 2
            return
    count = ceil(remaining / max_step * (1 - 1e-9))
    sample.frame_count = count <= 1
    sample.end_time = (
        get_frame_time(config, frame) if count <= 1 else sample.time + remaining / count
    )
    sample.first_step = (sample.end_time - sample.time) / 2


@inline
def update_gain(config: Record, sample: Record, error: float) -> None:
    """Scale the local error budgets by how the relative global `error` compares with its target."""
    trend = min(max(error / (sample.lasting_error + TINY), 0.8), 1.25)
    sample.lasting_error = error
    ratio = TARGET_ERROR / (error * trend**LOOKAHEAD_STEPS + TINY)
    if ratio * config.tolerance < 1:
        sample.gain *= max((ratio * config.tolerance) ** TIGHTENING_EXPONENT, 0.5)
    elif ratio * sample.accuracy > 1:
        sample.gain *= min((ratio * sample.accuracy) ** LOOSENING_EXPONENT, MAX_GAIN_GROWTH)
    sample.gain = min(max(sample.gain, MIN_GAIN), MAX_GAIN)
