"""Stages that sum a step's results over bands of wavenumbers and over bins of the box."""

import numpy as np

from solvers.backends.pointers import Pointer, as_pointer, get_lane_count, iterate_strided
from solvers.backends.programs import MAX_LANE_COUNT, Worker, partition
from solvers.backends.simd import as_int32, as_int64, inline
from solvers.backends.spectra import (
    Grid,
    find_item,
    get_grid,
    get_plane,
    get_wavenumbers,
    is_redundant,
    locate_item,
    pad_row,
    read_item,
    store_modes,
)
from solvers.backends.vectors import (
    RealVector,
    broadcast,
    load,
    square_magnitude,
    store,
    where,
)
from solvers.integration.records import (
    BAND_BITS,
    BAND_COUNT,
    BIN_COUNT,
    COARSE,
    FINE,
    FIRST_TERM,
    PLANE_COUNT,
    STEP_ERRORS,
    get_sample,
    get_state,
    get_trial,
    get_workspace_plane,
)

# The columns of `STATE.sums`. Each is a sum of squares over all modes of the fine run.
ENERGY, DIFFERENCE, STEP_ERROR, VELOCITY = range(4)
# The fine run's two errors add up, and would be 16 times larger with the coarse run's step.
FINE_ERROR_WEIGHT = 2 * 16**2

# The numbers of a bin. The last is the sum of squares of its first line alone.
TOTAL, SQUARES, PEAK, EDGE_SQUARES, BIN_FIELD_COUNT = range(5)
BIN_BYTES = 2 * BIN_COUNT * BIN_FIELD_COUNT * 8
BIN_SIZE = BIN_BYTES // 4 + MAX_LANE_COUNT  # the most workspace elements that the bins take


@inline
def get_band_width(cutoff: int) -> int:
    return cutoff // BAND_COUNT + 1


@inline
def _get_measured_cutoff(worker: Worker) -> int:
    return max(get_grid(worker, FINE).cutoff, get_grid(worker, COARSE).cutoff)


@inline
def _read_step_error(errors: Pointer, grid: Grid, row: int, column: int) -> RealVector:
    if abs(row) > grid.row_cutoff or column > grid.cutoff:
        return broadcast(errors, 0.0)
    item = find_item(grid, -row if is_redundant(grid, row, column) else row, column)
    return load(errors + item * get_lane_count(errors))


@inline
def sum_rows(worker: Worker) -> None:
    """Sum each column over each band of rows, into planes that the step no longer needs."""
    fine_grid = get_grid(worker, FINE)
    coarse_grid = get_grid(worker, COARSE)
    fine = get_trial(worker, FINE)
    coarse = get_trial(worker, COARSE)
    fine_errors = get_workspace_plane(worker, STEP_ERRORS + FINE)
    coarse_errors = get_workspace_plane(worker, STEP_ERRORS + COARSE)
    has_stepped = get_sample(worker).is_started
    partial_sums = get_workspace_plane(worker, FIRST_TERM)
    lane_count = get_lane_count(fine)
    cutoff = _get_measured_cutoff(worker)
    row_cutoff = cutoff if fine_grid.is_planar else 0
    width = get_band_width(fine_grid.cutoff)
    block_count = as_int32(cutoff // lane_count + 1)
    pitch = pad_row(cutoff + 1)
    band_count = min(row_cutoff // width + 1, BAND_COUNT)

    for index in iterate_strided(*partition(worker, band_count * block_count)):
        band = as_int64(np.uint32(index) // np.uint32(block_count)) if row_cutoff else 0
        column = (index - band * block_count) * lane_count
        last_row = row_cutoff if band == band_count - 1 else (band + 1) * width - 1
        energy = difference = step_error = velocity = broadcast(fine, 0.0)
        for count in iterate_strided(max(2 * band * width - 1, 0), 2 * last_row + 1, 1):
            row = -((count + 1) >> 1) if count & 1 else count >> 1
            kx, ky = get_wavenumbers(fine_grid, row, column)
            modes = read_item(fine, fine_grid, row, column)
            energy += square_magnitude(modes)
            velocity += square_magnitude(modes) / max(kx * kx + ky * ky, 1.0)
            difference += square_magnitude(modes - read_item(coarse, coarse_grid, row, column))
            if has_stepped:
                step_error += _read_step_error(coarse_errors, coarse_grid, row, column)
                step_error += FINE_ERROR_WEIGHT * _read_step_error(
                    fine_errors, fine_grid, row, column
                )
        # Every column but the first stands for its mirror image too.
        ky = get_wavenumbers(fine_grid, 0, column)[1]
        multiplicity = where(ky < 0.5, broadcast(fine, 1.0), 2.0)
        target = partial_sums + (4 * band * pitch + column)
        store(target + ENERGY * pitch, energy * multiplicity)
        store(target + DIFFERENCE * pitch, difference * multiplicity)
        store(target + STEP_ERROR * pitch, step_error * multiplicity)
        store(target + VELOCITY * pitch, velocity * multiplicity)


@inline
def _get_band_columns(band: int, width: int, cutoff: int) -> tuple[int, int]:
    stop = cutoff + 1 if band == BAND_COUNT - 1 else min((band + 1) * width, cutoff + 1)
    return band * width, stop


@inline
def sum_tiles(worker: Worker) -> None:
    """In 2D, add up the results of `sum_rows` over each band of columns, in its first column."""
    partial_sums = get_workspace_plane(worker, FIRST_TERM)
    cutoff = _get_measured_cutoff(worker)
    width = get_band_width(get_grid(worker, FINE).cutoff)
    if cutoff < BAND_COUNT:  # where each band is one column
        return
    row_count = 4 * min(cutoff // width + 1, BAND_COUNT)
    for index in iterate_strided(*partition(worker, row_count * BAND_COUNT)):
        row = partial_sums + (index >> BAND_BITS) * pad_row(cutoff + 1)
        start, stop = _get_band_columns(index & (BAND_COUNT - 1), width, cutoff)
        total = 0.0
        for column in iterate_strided(start, stop, 1):
            total += row[column]
        if start < stop:
            row[start] = total


@inline
def sum_bands(worker: Worker) -> None:
    """Fill in `STATE.sums`. Band b has the modes whose largest wavenumber is in it."""
    grid = get_grid(worker, FINE)
    partial_sums = get_workspace_plane(worker, FIRST_TERM)
    sums = get_state(worker).sums
    cutoff = _get_measured_cutoff(worker)
    width = get_band_width(grid.cutoff)
    pitch = pad_row(cutoff + 1)
    for band in iterate_strided(*partition(worker, BAND_COUNT)):
        start, stop = _get_band_columns(band, width, cutoff)
        term_count = 2 * band + 1 if grid.is_planar and start < stop else stop - start
        energy = difference = step_error = velocity = 0.0
        for index in iterate_strided(0, term_count, 1):
            offset = start + index
            if grid.is_planar:  # along the band's tiles: down its columns, then back along its rows
                offset = 4 * min(index, band) * pitch + min(2 * band - index, band) * width
            energy += partial_sums[offset + ENERGY * pitch]
            difference += partial_sums[offset + DIFFERENCE * pitch]
            step_error += partial_sums[offset + STEP_ERROR * pitch]
            velocity += partial_sums[offset + VELOCITY * pitch]
        sums[band, ENERGY] = energy
        sums[band, DIFFERENCE] = difference
        sums[band, STEP_ERROR] = step_error
        sums[band, VELOCITY] = velocity


@inline
def store_trial(worker: Worker) -> None:
    """Put the fine run's trial in the transform buffer."""
    grid = get_grid(worker, FINE)
    trial = get_trial(worker, FINE)
    for item in iterate_strided(*partition(worker, grid.item_count)):
        row, column = locate_item(grid, item)
        store_modes(grid, row, column, read_item(trial, grid, row, column))


@inline
def get_bins(worker: Worker) -> Pointer:
    """Return the float64 results of `sum_bins`, with axes (axis, bin, number)."""
    return as_pointer(get_workspace_plane(worker, PLANE_COUNT), np.float64, 1)


@inline
def get_bin_width(size: int) -> int:
    return (size + BIN_COUNT - 1) // BIN_COUNT


@inline
def sum_bins(worker: Worker, grid_index: int, plane: int) -> None:
    """Sum a plane's values and their squares, and find their peak, in slabs along each axis."""
    grid = get_grid(worker, grid_index)
    values = get_plane(worker, plane)
    bins = get_bins(worker)
    width = get_bin_width(grid.size)
    line_length = grid.size if grid.is_planar else 1
    pitch = pad_row(grid.size) if grid.is_planar else 1
    for index in iterate_strided(*partition(worker, BIN_COUNT * (1 + grid.is_planar))):
        line_stride = pitch if index < BIN_COUNT else 1
        point_stride = 1 if index < BIN_COUNT else pitch
        first_line = (index & (BIN_COUNT - 1)) * width
        total = squares = peak = 0.0
        for line in iterate_strided(first_line, min(first_line + width, grid.size), 1):
            for point in iterate_strided(0, line_length, 1):
                value = np.float64(values[line * line_stride + point * point_stride])
                total += value
                squares += value * value
                peak = max(peak, abs(value))
            if line == first_line:
                bins[BIN_FIELD_COUNT * index + EDGE_SQUARES] = squares
        bins[BIN_FIELD_COUNT * index + TOTAL] = total
        bins[BIN_FIELD_COUNT * index + SQUARES] = squares
        bins[BIN_FIELD_COUNT * index + PEAK] = peak
