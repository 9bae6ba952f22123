"""Choosing the box of an unbounded problem, from the sums of `measurement.sum_bins`."""

import math

from solvers.backends.pointers import Pointer, Record
from solvers.backends.simd import compiled, inline
from solvers.integration.error_estimate import get_first_dropped_band, get_tail, get_volume_root
from solvers.integration.measurement import (
    BIN_FIELD_COUNT,
    EDGE_SQUARES,
    PEAK,
    SQUARES,
    TOTAL,
    get_bin_width,
)
from solvers.integration.records import BIN_COUNT, TINY
from solvers.integration.step_control import get_age

MAX_BOX_SHRINKAGE = 0.8  # in one step, since it resamples with the new grid's transforms
SUPPORT_BUDGET = 0.08  # of the accuracy: the fraction of the norm that the support may leave out
# Errors at the edges outlast a solution with no mass, so its budget is smaller.
FULL_BUDGET_MEAN = 0.15  # of the RMS
MIN_BUDGET_FACTOR = 0.1
TAIL_GAIN = 1.5  # on the last band's squares, as a measure of the noise in the box
DRIFT_FRACTION = 0.15  # of the top speed, at which the support's edges move
BOX_LIFETIME = 0.55  # in ages, for which a new box has a margin
CROPPING_GAIN = 2.0  # on what a new box leaves out
CROPPING_AGE_DIVISOR = 16  # length²/ν over the age of what is cropped


@inline
def _count_bins(size: int) -> int:
    return (size + get_bin_width(size) - 1) // get_bin_width(size)


@inline
def _get_bin(bins: Pointer, axis: int, index: int) -> Pointer:
    return bins + BIN_FIELD_COUNT * (BIN_COUNT * axis + index)


@inline
def _compute_mass_fraction(config: Record, sample: Record) -> float:
    """Return 0 for a field with no net mass, and 1 for one that has enough to dominate it."""
    mean = abs(sample.mass) / get_volume_root(config, sample.length) ** 2
    return min(mean / (FULL_BUDGET_MEAN * sample.rms + TINY), 1.0)


@compiled
def measure_support(config: Record, sample: Record, bins: Pointer, size: int) -> float:
    """Set the support, `sample.low` to `sample.high`, and what it leaves out. Return the peak."""
    total = peak = seam = 0.0
    for index in range(_count_bins(size)):
        total += _get_bin(bins, 0, index)[SQUARES]
        peak = max(peak, _get_bin(bins, 0, index)[PEAK])
    # Truncation and rounding spread over the whole box.
    last_band = max(get_first_dropped_band(sample, sample.cutoff) - 1, 0)
    noise = TAIL_GAIN * get_tail(sample, last_band) if sample.is_started else 0.0
    factor = max(_compute_mass_fraction(config, sample), MIN_BUDGET_FACTOR)
    fraction = max(
        (SUPPORT_BUDGET * factor * sample.accuracy) ** 2, noise, (4 * config.epsilon) ** 2
    )
    fraction = min(fraction, 1e-2)
    sample.support_threshold = fraction * total
    for axis in range(config.dimensions):
        seam += _get_bin(bins, axis, 0)[EDGE_SQUARES]
        sample.low[axis] = _predict_edge(sample, bins, size, axis, -1, 0.0)
        sample.high[axis] = _predict_edge(sample, bins, size, axis, 1, 0.0)
    sample.edge_fraction = math.sqrt(fraction + 4 * seam / (total + TINY))
    return peak * sample.unit


@compiled
def _predict_edge(
    sample: Record, bins: Pointer, size: int, axis: int, direction: int, duration: float
) -> float:
    """Return where the support ends in `direction` after diffusing for `duration`.

    What lies beyond a point spreads like a heat kernel, until it falls below the threshold.
    """
    count = _count_bins(size)
    spacing = sample.length / size
    width = get_bin_width(size)
    threshold = sample.support_threshold
    if threshold == 0:  # a field of zeros
        return sample.origin[axis] + sample.length * (2 + direction) / 4
    spread = 2 * sample.viscosity * duration
    farthest = -math.inf
    beyond = 0.0
    next_level = threshold
    for distance in range(count):
        index = count - 1 - distance if direction > 0 else distance
        beyond += _get_bin(bins, axis, index)[SQUARES]
        if beyond >= next_level:
            cell = min((index + 1) * width, size) if direction > 0 else index * width
            edge = direction * (sample.origin[axis] + (cell - 0.5) * spacing)
            if duration == 0:
                return direction * edge
            # The reach is for the next level that is looked at.
            next_level = 4 * beyond
            farthest = max(farthest, edge + math.sqrt(spread * math.log(next_level / threshold)))
    return direction * farthest


@compiled
def select_box(config: Record, sample: Record, bins: Pointer, size: int) -> None:
    """Set the box for the next step, and `needs_regrid` if it is not the present one.

    A new box has a margin for the tails to spread further, so that it lasts for some steps.
    Cropping them closely, step after step, would add up to an error in the moments.
    """
    if sample.support_threshold == 0:  # a field of zeros keeps its box
        return
    step = sample.end_time - sample.time
    drift = DRIFT_FRACTION * sample.speed * step
    duration = step + BOX_LIFETIME * get_age(sample)
    length = 0.0
    has_room = True
    for axis in range(config.dimensions):
        low = _predict_edge(sample, bins, size, axis, -1, duration)
        high = _predict_edge(sample, bins, size, axis, 1, duration)
        length = max(length, high - low + 2 * drift)
        sample.next_origin[axis] = (low + high) / 2
        low = _predict_edge(sample, bins, size, axis, -1, step) - drift
        high = _predict_edge(sample, bins, size, axis, 1, step) + drift
        has_room &= sample.origin[axis] <= low and high <= sample.origin[axis] + sample.length
    sample.needs_regrid = not has_room or length < MAX_BOX_SHRINKAGE * sample.length
    if sample.needs_regrid:
        sample.next_length = max(length, MAX_BOX_SHRINKAGE * sample.length)
        for axis in range(config.dimensions):
            sample.next_origin[axis] -= sample.next_length / 2
        _charge_cropping(config, sample, bins, size)


@compiled
def _charge_cropping(config: Record, sample: Record, bins: Pointer, size: int) -> None:
    """Add what the new box leaves out, or the old one's edge has wrapped, to `cropping_error`.

    Both runs share it. It matters if the solution later decays faster than it does.
    """
    spacing = sample.length / size
    total = 0.0
    for axis in range(config.dimensions):
        total += _get_bin(bins, axis, 0)[EDGE_SQUARES]
        for index in range(_count_bins(size)):
            position = sample.origin[axis] + (index + 0.5) * get_bin_width(size) * spacing
            if not 0 < position - sample.next_origin[axis] < sample.next_length:
                total += _get_bin(bins, axis, index)[SQUARES]
    norm = math.sqrt(total) * sample.unit * get_volume_root(config, spacing)
    _add_cropping_error(sample, CROPPING_GAIN * norm)


@compiled
def charge_leakage(config: Record, sample: Record, bins: Pointer, size: int, step: float) -> None:
    """Add the mass that a step has diffused across the box's edges to `cropping_error`.

    It is about that within a diffusion length of an edge. Tails of opposite sign cancel where they
    meet, so the edge itself does not show it. In 2D they can also cancel along an
    edge, which matters only if the field has no net mass.
    """
    count = _count_bins(size)
    bin_length = get_bin_width(size) * sample.length / size
    depth = min(math.sqrt(2 * sample.viscosity * step) / bin_length, count / 8)
    layer_count = int(depth) + 1
    point_count = 2 * layer_count * get_bin_width(size) * size
    squares_weight = (config.dimensions - 1) * (1 - _compute_mass_fraction(config, sample)) / 4
    leakage = 0.0
    for axis in range(config.dimensions):
        difference = squares = 0.0
        for index in range(layer_count):
            low = _get_bin(bins, axis, index)
            high = _get_bin(bins, axis, count - 1 - index)
            difference += low[TOTAL] - high[TOTAL]
            squares += low[SQUARES] + high[SQUARES]
        leakage += max(abs(difference), squares_weight * math.sqrt(squares * point_count))
    # A wide bin holds more than the tail, whose squares the box has kept below the threshold.
    layer_points = depth * get_bin_width(size) * (size if config.dimensions == 2 else 1)
    max_leakage = 2 * config.dimensions * math.sqrt(sample.support_threshold * layer_points)
    leakage = min(leakage * (depth / layer_count) ** 2, max_leakage)
    mean = leakage * sample.unit / (size * size if config.dimensions == 2 else size)
    _add_cropping_error(sample, mean * get_volume_root(config, sample.length))


@inline
def _add_cropping_error(sample: Record, error: float) -> None:
    age = sample.length**2 / (CROPPING_AGE_DIVISOR * sample.viscosity)
    weight = error / (error + sample.cropping_error + TINY)
    sample.cropping_age += weight * (age - sample.cropping_age)
    sample.cropping_error += error


@inline
def decay_cropping_error(config: Record, sample: Record, step: float) -> None:
    """With its mass restored, what was cropped spreads like a dipole."""
    if sample.cropping_error:
        ratio = sample.cropping_age / (sample.cropping_age + step)
        sample.cropping_error *= ratio ** (config.dimensions / 4 + 0.5)
        sample.cropping_age += step
