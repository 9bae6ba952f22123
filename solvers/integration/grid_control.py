"""Choosing a sample's grids: the sizes and the modes of both runs."""

import math

from solvers.backends.pointers import Record
from solvers.backends.simd import compiled, inline
from solvers.backends.vectors import ceil
from solvers.integration.error_estimate import (
    compute_varying_fraction,
    estimate_grid_error,
    estimate_squared_truncation,
    find_dominant_band,
    get_first_dropped_band,
    get_tail,
    raise_to_order,
)
from solvers.integration.grid_sizes import get_max_cutoff, get_min_size, round_up_size
from solvers.integration.records import BAND_COUNT, COARSE, FINE, TINY, get_frame_time

MIN_CUTOFF = 3
CELL_RATIO = 0.75  # of the coarse run's finite volumes to the fine run's: 13 times the error
STEPWISE_SHRINKAGE = 0.75  # a library's grid changes only for this much: it takes a new launch
STEPWISE_COARSE_RATIO = 0.75  # the least, so that the coarse grid seldom changes by itself
RESIDENT_SHRINKAGE = 0.97  # the same for any other grid, so that it does not alternate
MARGIN_HARMONICS = 2  # of the dominant wavenumber, by which the fine run exceeds the coarse run

# These are calibrated against converged solutions (docs/solvers.md).
GRID_BUDGET = 0.14  # of the accuracy, at a gain of 1
GAIN_EXPONENT = 1.4
MAX_BUDGET_GAIN = 3.2
# On an unbounded domain, earlier errors fade as the solution spreads.
UNBOUNDED_CELL_GAIN = 1.2
UNBOUNDED_MODE_GAIN = 4.0
COARSE_BUDGET_RATIO = 22
CELL_SAFETY_FACTOR = 0.9
MAX_TREND = 1.27  # the largest growth of the required wavenumber that is extrapolated


@inline
def compute_grid_budget(config: Record, sample: Record) -> float:
    """Return the local error that the fine run's grid is allowed, relative to `sample.rms`."""
    budget = GRID_BUDGET * sample.accuracy * min(sample.gain**GAIN_EXPONENT, MAX_BUDGET_GAIN)
    if not config.is_periodic:
        budget *= UNBOUNDED_CELL_GAIN if config.order else UNBOUNDED_MODE_GAIN
    return min(budget / (compute_varying_fraction(config, sample) + TINY), 0.01)


@inline
def get_lifetime(config: Record, sample: Record, time: float) -> float:
    """Return how long errors at `time` can decay before a frame. A box needs a resolved field."""
    return get_frame_time(config, sample.frame) - time if config.is_periodic else 0.0


@compiled
def find_wavenumber(config: Record, sample: Record, budget: float, lifetime: float) -> float:
    """Return the lowest wavenumber from which on modes can be dropped with an error of `budget`."""
    if config.order:  # that of the Nyquist mode
        largest = 0.0
        for band in range(1, BAND_COUNT):
            if sample.tails[band] > budget * budget:
                largest = max(largest, raise_to_order(config, band + 0.5) ** 2 * sample.tails[band])
        bands = (math.sqrt(largest) / budget) ** (1 / config.order)
        # The first band hides its modes, so a grid shrinks only so far before it is measured again.
        wavenumber = (
            CELL_SAFETY_FACTOR * math.pi / config.accurate_phase * bands * sample.band_width
        )
        return max(wavenumber, 0.25 * 2 * math.pi * sample.cutoff / sample.length)
    low, high = 0, 2 * BAND_COUNT
    low_error, high_error = 1.0, 0.0
    while high - low > 1:
        middle = (low + high) >> 1
        error = estimate_squared_truncation(config, sample, middle, lifetime)
        if error > budget * budget:
            low, low_error = middle, error
        else:
            high, high_error = middle, error
    fraction = 1.0
    if high_error > 0:
        fraction = math.log(low_error / (budget * budget)) / math.log(low_error / high_error)
    return (low + fraction) * sample.band_width


@inline
def _convert_to_cutoff(config: Record, wavenumber: float, length: float) -> int:
    modes = min(wavenumber * length / (2 * math.pi), 2.0**30) if wavenumber > 0 else 0.0
    cutoff = int(ceil(modes - 1e-9)) - (config.order == 0)
    return max(cutoff, config.forcing.cutoff, MIN_CUTOFF)


@inline
def _select_size(config: Record, cutoff: int, current_size: int, fine_size: int) -> int:
    min_size = get_min_size(cutoff, config.points_per_mode, config.order)
    size = round_up_size(min_size, config.dimensions)
    shrinkage = STEPWISE_SHRINKAGE if fine_size > config.max_resident_size else RESIDENT_SHRINKAGE
    if size >= current_size:
        return size
    return min(round_up_size(int(ceil(min_size / shrinkage)), config.dimensions), current_size)


@compiled
def select_grids(config: Record, sample: Record, noise: float) -> None:
    """Set both runs' size and cutoff for the next step, in the box of `sample.next_length`.

    The coarse run's modes are chosen for COARSE_BUDGET_RATIO times the fine run's error. `noise`
    is the level of rounding errors, below which no spectrum falls.
    """
    fine = sample.runs[FINE]
    coarse = sample.runs[COARSE]
    length = sample.next_length
    budget = max(compute_grid_budget(config, sample), 2 * noise)
    lifetime = get_lifetime(config, sample, sample.end_time)
    wavenumber = find_wavenumber(config, sample, budget, lifetime)
    # A spectrum that widens will go on doing so.
    trend = min(max(wavenumber / (sample.required_wavenumber + TINY), 1.0), MAX_TREND)
    sample.required_wavenumber = wavenumber
    fine_cutoff = _convert_to_cutoff(config, trend * wavenumber, length)
    if config.fixed_cutoffs[FINE]:
        budget = max(
            budget, estimate_grid_error(config, sample, config.fixed_cutoffs[FINE], lifetime)
        )

    if config.order:  # whose coarse grid has only the sizes to choose from
        fine_cutoff = int(round_up_size(int(2 * fine_cutoff * CELL_RATIO), 1) / (2 * CELL_RATIO))
        _select_fine_grid(config, sample, fine_cutoff)
        coarse.size = _round_down_size(config, int(fine.size * CELL_RATIO))
        coarse.cutoff = coarse.size >> 1
    else:
        wavenumber = find_wavenumber(
            config, sample, min(COARSE_BUDGET_RATIO * budget, 0.5), lifetime
        )
        cutoff = config.fixed_cutoffs[COARSE] or _convert_to_cutoff(
            config, trend * wavenumber, length
        )
        margin = _count_margin_modes(config, sample)
        _select_fine_grid(config, sample, max(fine_cutoff, cutoff + margin))
        coarse.cutoff = max(min(cutoff, fine.cutoff - margin), 1)
        coarse.size = _select_size(config, coarse.cutoff, min(coarse.size, fine.size), fine.size)
        if fine.size > config.max_resident_size:
            min_size = round_up_size(int(STEPWISE_COARSE_RATIO * fine.size), config.dimensions)
            coarse.size = max(coarse.size, min_size)
    if config.fixed_cutoffs[COARSE]:
        coarse.cutoff = config.fixed_cutoffs[COARSE]
        coarse.size = config.fixed_sizes[COARSE]


@inline
def _count_margin_modes(config: Record, sample: Record) -> int:
    """Return how many more modes the fine run needs than the coarse run.

    An unstable disturbance matters while it is still too weak to affect the grids. The flow
    couples its modes in steps of its own wavenumber, and both runs must not cut them off alike.
    """
    if config.is_linear or not config.is_periodic:
        return 0
    modes = int(
        find_dominant_band(sample) * sample.band_width * sample.length / (2 * math.pi) - 0.5
    )
    return MARGIN_HARMONICS * max(modes, 1)


@compiled
def _select_fine_grid(config: Record, sample: Record, cutoff: int) -> None:
    """Set the fine run's grid, and `next_dropped_rms` if that has fewer modes than the last."""
    fine = sample.runs[FINE]
    if config.fixed_cutoffs[FINE]:
        fine.cutoff = config.fixed_cutoffs[FINE]
        fine.size = config.fixed_sizes[FINE]
    else:
        fine.size = _select_size(config, max(cutoff, sample.min_cutoff), fine.size, fine.size)
        fine.cutoff = get_max_cutoff(fine.size, config.points_per_mode, config.order)
    sample.next_dropped_rms = 0.0
    retained = int((fine.cutoff + 1) * sample.length / sample.next_length) - 1
    if retained < sample.cutoff:
        tail = get_tail(sample, get_first_dropped_band(sample, retained))
        sample.next_dropped_rms = math.sqrt(tail) * sample.rms


@inline
def _round_down_size(config: Record, max_size: int) -> int:
    size = round_up_size(max_size >> 1, config.dimensions)
    while round_up_size(size + 1, config.dimensions) <= max_size:
        size = round_up_size(size + 1, config.dimensions)
    return size
