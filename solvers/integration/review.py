"""Reading a step's measurements: accepting or rejecting it, and recording the frames it reached."""

import math

from solvers.backends.pointers import Pointer, Record
from solvers.backends.simd import compiled, inline
from solvers.integration.box_control import charge_leakage, decay_cropping_error, measure_support
from solvers.integration.error_estimate import (
    ERROR_RATIO,
    compute_lasting_fraction,
    compute_norm,
    compute_varying_fraction,
    estimate_error,
    estimate_grid_error,
    estimate_rounding_noise,
    find_dominant_band,
    get_error_scale,
    get_first_dropped_band,
    get_reference_norm,
    get_tail,
    get_volume_root,
)
from solvers.integration.grid_control import (
    COARSE_BUDGET_RATIO,
    compute_grid_budget,
    get_lifetime,
)
from solvers.integration.measurement import DIFFERENCE, ENERGY, STEP_ERROR, VELOCITY, get_band_width
from solvers.integration.records import BAND_COUNT, COARSE, FINE, TINY, Status, get_frame_time
from solvers.integration.snapshots import append_frame
from solvers.integration.step_control import (
    ERROR_CONSTANT,
    compute_error_ratio,
    get_age,
    propose_step_size,
    update_gain,
)
from solvers.integration.transfer import count_spectrum_bytes, describe_spectrum

SATURATED_ERROR = 0.1  # two runs this far apart are decorrelated
EARLY_FRACTION = 0.25  # of the end time: later, an attempt goes on to find its worst error
MAX_REPEAT_COUNT = 3
REPEAT_GAIN = 0.4  # on the local error budgets, each time a frame's step is repeated
REPEAT_STEP_FACTOR = 0.9  # which splits that step in two
MAX_STEP_ERROR_RATIO = 8  # of an accepted step's local error to its budget
MAX_GRID_ERROR_RATIO = 1.5  # the same for its grid
# The first step at an accuracy of 1: in ages of the initial data, and in radians of advection.
FIRST_STEP_AGES = 4.8
FIRST_STEP_PHASE = 6.0
UNIT_FACTOR = 2.0**40  # by which the search for the initial data's unit proceeds
MIN_UNIT = 2.0**-900
UNSTABLE_STEP = int(Status.UNSTABLE_STEP)
SATURATED = int(Status.SATURATED)
INACCURATE = int(Status.INACCURATE)


@inline
def _sum_column(state: Record, column: int) -> float:
    total = 0.0
    for band in range(BAND_COUNT):
        total += state.sums[band, column]
    return total


@compiled
def _read_spectrum(config: Record, state: Record, unit: float, cutoff: int) -> None:
    """Set the sample's `rms`, `tails` and, on a periodic domain, its RMS `speed`."""
    sample = state.sample
    energy = _sum_column(state, ENERGY)
    tail = 0.0
    inverse = 1 / (energy + TINY)
    for band in range(BAND_COUNT - 1, -1, -1):
        tail += state.sums[band, ENERGY]
        sample.tails[band] = tail * inverse
    sample.cutoff = cutoff
    sample.band_width = get_band_width(cutoff) * 2 * math.pi / sample.length
    sample.rms = math.sqrt(energy) * unit
    if config.is_periodic and not config.is_linear:
        velocity = math.sqrt(_sum_column(state, VELOCITY)) * unit * sample.length / (2 * math.pi)
        sample.speed = velocity if config.is_curl else sample.rms


@compiled
def _read_support(config: Record, sample: Record, bins: Pointer, size: int) -> None:
    """Set the support and the top speed on an unbounded domain."""
    if config.is_periodic:
        return
    peak = measure_support(config, sample, bins, size)
    if not config.is_linear:  # a Gaussian vortex's top speed is a quarter of its L² norm
        sample.speed = sample.rms * sample.length / 4 if config.is_curl else peak


@compiled
def review_start(config: Record, state: Record, bins: Pointer, size: int, cutoff: int) -> bool:
    """Measure the initial data. Return False after changing a unit that does not suit them."""
    sample = state.sample
    energy = _sum_column(state, ENERGY)
    if not energy < UNIT_FACTOR**1.5 and sample.unit < 1 / MIN_UNIT:
        sample.unit *= UNIT_FACTOR
        return False
    if energy < UNIT_FACTOR**-1.5 and sample.unit > MIN_UNIT:
        sample.unit /= UNIT_FACTOR
        return False
    _read_spectrum(config, state, sample.unit, cutoff)
    _read_support(config, sample, bins, size)
    sample.is_started = 1
    sample.first_norm = compute_norm(config, sample, sample.rms, sample.time)
    sample.required_wavenumber = sample.proposed_step = math.inf
    if not config.is_linear:
        rate = sample.speed * sample.band_width * find_dominant_band(sample)
        time_scale = min(FIRST_STEP_AGES * get_age(sample), FIRST_STEP_PHASE / (rate + TINY))
        sample.proposed_step = time_scale * sample.accuracy**0.25
    for run in range(2):
        sample.runs[run].size = 0  # which the initial data's grid should not influence
    if get_frame_time(config, 0) <= sample.time:
        source = sample.runs[FINE].source
        spectrum = _record_frame(config, sample, sample.first_norm, 0.0, source.cutoff).spectrum
        spectrum.address = source.address
        spectrum.row_count = source.row_count
        spectrum.pitch = source.pitch
        spectrum.cutoff = source.cutoff
    return True


@compiled
def _record_frame(config: Record, sample: Record, norm: float, error: float, cutoff: int) -> Record:
    """Append the next frame's record, all but its spectrum. `error` is relative."""
    time = get_frame_time(config, sample.frame)
    frame = append_frame(config, sample, error, cutoff)
    for axis in range(2):
        frame.origin[axis] = sample.origin[axis]
        frame.low[axis] = sample.low[axis]
        frame.high[axis] = sample.high[axis]
    frame.length = sample.length
    frame.first_norm = sample.first_norm
    frame.mass = sample.mass * math.exp(-config.drag * time) if config.drag else sample.mass
    frame.norm = norm
    frame.age = get_age(sample)
    if not config.stored_size:
        limit = max(min(config.tolerance / 16, 5e-4), 2 * config.epsilon) ** 2
        band = 2  # from which on a stored grid may leave the modes out
        while sample.tails[band] > limit:
            band += 1
        frame.spacing = math.pi / (band * sample.band_width)
    return frame


@compiled
def review_step(config: Record, state: Record, bins: Pointer, size: int, cutoff: int) -> bool:
    """Return whether the step that was just measured is accepted. If so, advance the sample."""
    sample = state.sample
    sample.step_count += 1
    old_rms = sample.rms
    step = sample.end_time - sample.time
    if not _is_step_accurate(config, state):
        return False
    _read_spectrum(config, state, state.trial_unit, cutoff)
    if not _is_grid_accurate(config, sample):
        sample.rms = old_rms
        sample.min_cutoff = cutoff + 1
        return False
    sample.step_error = (
        ERROR_CONSTANT / ERROR_RATIO * math.sqrt(_sum_column(state, STEP_ERROR)) * state.trial_unit
    )
    if _should_repeat_frame(config, state):
        sample.rms = old_rms
        sample.repeat_count += 1
        sample.gain *= REPEAT_GAIN
        sample.proposed_step = min(sample.proposed_step, REPEAT_STEP_FACTOR * step)
        return False
    sample.min_cutoff = 0
    sample.repeat_count *= sample.frame_count == 0
    _advance_sample(config, state, bins, size, compute_norm(config, sample, old_rms, sample.time))
    return True


@compiled
def _is_step_accurate(config: Record, state: Record) -> bool:
    """Judge the step's size, and propose the next."""
    sample = state.sample
    step = sample.end_time - sample.time
    rms = math.sqrt(_sum_column(state, ENERGY)) * state.trial_unit
    difference = math.sqrt(_sum_column(state, DIFFERENCE)) * state.trial_unit
    volume_root = get_volume_root(config, sample.length)
    bound = sample.rms + config.force * step  # only a force can raise the norm
    bound += 1e-3 * sample.accuracy * sample.first_norm / volume_root
    is_stable = rms <= 1.5 * bound and difference <= 4 * (bound + sample.difference)
    if config.fixed_step:
        sample.status = 0 if is_stable else UNSTABLE_STEP
        return is_stable
    norm = compute_norm(config, sample, rms, sample.end_time)
    error = math.sqrt(_sum_column(state, STEP_ERROR)) * state.trial_unit * volume_root
    error /= get_reference_norm(config, sample.first_norm, norm)
    ratio = compute_error_ratio(config, sample, step, error) if is_stable else math.inf
    sample.proposed_step = propose_step_size(step, sample.proposed_step, ratio)
    return ratio <= MAX_STEP_ERROR_RATIO


@compiled
def _is_grid_accurate(config: Record, sample: Record) -> bool:
    """Return whether the fine run's spectrum has stayed within what its grid was chosen for."""
    if config.fixed_cutoffs[FINE]:
        return True
    noise = estimate_rounding_noise(config, sample, sample.cutoff, sample.end_time - sample.time)
    budget = max(compute_grid_budget(config, sample), 2 * noise)
    lifetime = get_lifetime(config, sample, sample.end_time)
    # The initial spectrum predicts its harmonics poorly, and the coarse run would keep that error.
    is_first_step = sample.time == sample.start_time and sample.step_count <= MAX_REPEAT_COUNT
    if is_first_step and config.is_periodic and not config.fixed_cutoffs[COARSE]:
        error = estimate_grid_error(config, sample, sample.runs[COARSE].cutoff, lifetime)
        if error > MAX_GRID_ERROR_RATIO * COARSE_BUDGET_RATIO * budget:
            return False
    error = estimate_grid_error(config, sample, sample.cutoff, lifetime)
    return error <= MAX_GRID_ERROR_RATIO * budget


@inline
def _is_adaptive(config: Record) -> bool:
    return not (config.has_caveat or config.fixed_step or config.fixed_cutoffs[config.stored_run])


@compiled
def _should_repeat_frame(config: Record, state: Record) -> bool:
    """Return whether this step alone takes a frame past the tolerance, as when a shock forms.

    Repeating it more finely costs far less than solving the sample again.
    """
    sample = state.sample
    if not (_is_adaptive(config) and sample.frame_count and sample.repeat_count < MAX_REPEAT_COUNT):
        return False
    norm = compute_norm(config, sample, sample.rms, sample.end_time)
    limit = (config.tolerance - config.storage_rounding) * get_reference_norm(
        config, sample.first_norm, norm
    )
    difference = math.sqrt(_sum_column(state, DIFFERENCE)) * state.trial_unit
    dropped = estimate_grid_error(config, sample, sample.cutoff, 0.0) * sample.rms
    error = estimate_error(config, sample, difference, sample.cutoff)
    error += dropped * get_error_scale(config, sample, sample.cutoff)
    return error > limit and sample.worst_error <= config.tolerance


@compiled
def _advance_sample(
    config: Record, state: Record, bins: Pointer, size: int, old_norm: float
) -> None:
    sample = state.sample
    step = sample.end_time - sample.time
    old_low = sample.low[0], sample.low[1]
    old_high = sample.high[0], sample.high[1]
    old_error = sample.error
    sample.time = sample.end_time
    sample.unit = state.trial_unit
    sample.difference = math.sqrt(_sum_column(state, DIFFERENCE)) * sample.unit
    _read_support(config, sample, bins, size)
    if not config.is_periodic:
        decay_cropping_error(config, sample, step)
        charge_leakage(config, sample, bins, size, step)
    cutoff = sample.runs[config.stored_run].cutoff
    sample.error = estimate_error(config, sample, sample.difference, cutoff)
    middle_dropped, dropped = _decay_dropped_modes(config, sample, step)
    norm = compute_norm(config, sample, sample.rms, sample.time)
    reference = get_reference_norm(config, sample.first_norm, norm)
    if not config.has_caveat:
        update_gain(config, sample, _estimate_lasting_error(config, state, cutoff) / reference)

    address = state.snapshot_address
    if sample.frame_count == 2:
        smaller = get_reference_norm(config, sample.first_norm, min(norm, old_norm))
        error = (max(sample.error, old_error) + middle_dropped) / smaller
        frame = _record_frame(config, sample, max(norm, old_norm), error, cutoff)
        describe_spectrum(frame.spectrum, address, cutoff, config.dimensions)
        address += count_spectrum_bytes(cutoff, config.dimensions)
        for axis in range(2):
            frame.low[axis] = min(frame.low[axis], old_low[axis])
            frame.high[axis] = max(frame.high[axis], old_high[axis])
    if sample.frame_count:
        frame = _record_frame(config, sample, norm, (sample.error + dropped) / reference, cutoff)
        describe_spectrum(frame.spectrum, address, cutoff, config.dimensions)
        state.snapshot_bytes = 0
        tail = get_tail(sample, max(get_first_dropped_band(sample, sample.cutoff) - 1, 0))
        fraction = compute_varying_fraction(config, sample)
        sample.worst_tail = max(sample.worst_tail, math.sqrt(tail) * fraction)
    is_early = sample.time < EARLY_FRACTION * config.end_time
    if sample.worst_error > config.tolerance and is_early and _is_adaptive(config):
        sample.status = INACCURATE
    if config.stops_when_saturated and sample.error > SATURATED_ERROR * reference:
        sample.status = SATURATED
        sample.worst_error = max(sample.worst_error, sample.error / reference)


@compiled
def _estimate_lasting_error(config: Record, state: Record, cutoff: int) -> float:
    """Return the part of the sample's error that will still be there at the next frame."""
    sample = state.sample
    lifetime = get_lifetime(config, sample, sample.time)
    if not lifetime > 0:
        return sample.error + sample.dropped_rms * get_error_scale(config, sample, cutoff)
    squares = 0.0
    for band in range(BAND_COUNT):
        lasting = compute_lasting_fraction(config, sample, band * sample.band_width, lifetime)
        squares += lasting * lasting * state.sums[band, DIFFERENCE]
    return estimate_error(config, sample, math.sqrt(squares) * sample.unit, cutoff)


@compiled
def _decay_dropped_modes(config: Record, sample: Record, step: float) -> tuple[float, float]:
    """Return the L² norm that both runs have dropped, in the middle and at the end of a step."""
    if config.stored_run != FINE:
        return 0.0, 0.0
    k = 2 * math.pi * (sample.cutoff + 1) / sample.length
    damping = sample.viscosity * k * k
    if sample.next_dropped_rms:
        weight = sample.next_dropped_rms / (sample.next_dropped_rms + sample.dropped_rms)
        sample.dropped_damping += weight * (damping - sample.dropped_damping)
        sample.dropped_rms = math.hypot(sample.dropped_rms, sample.next_dropped_rms)
    decay = math.exp(-sample.dropped_damping * step / 2)
    middle = sample.dropped_rms * decay
    sample.dropped_rms = middle * decay
    truncation = estimate_grid_error(config, sample, sample.cutoff, 0.0) * sample.rms
    if truncation > sample.dropped_rms:
        sample.dropped_rms = truncation
        sample.dropped_damping = damping
    scale = get_error_scale(config, sample, sample.cutoff)
    return max(middle, truncation) * scale, sample.dropped_rms * scale
