"""Stages that evaluate a Fourier series on another uniform grid, and are zero outside its box.

The series is turned into the coefficients of a B-spline on a grid of twice the size, which is then
evaluated along one axis after the other. A mode of θ radians a fine cell has a relative error of
(θ/(2π − θ))^order, and only modes near the tolerance come close to θ = π/2.
"""

import math

import numpy as np

from solvers.backends.pointers import (
    Pointer,
    Record,
    as_pointer,
    as_record,
    get_itemsize,
    get_lane_count,
    iterate_strided,
)
from solvers.backends.programs import STATE_OFFSET, Direction, Stage, Transform, Worker, partition
from solvers.backends.simd import as_int64, inline
from solvers.backends.spectra import (
    Grid,
    get_grid,
    get_grid_record,
    get_plane,
    get_wavenumbers,
    pad_row,
    store_modes,
)
from solvers.backends.vectors import ComplexVector, RealVector, broadcast, floor, load, store
from solvers.integration.records import RESAMPLING

MAX_SPLINE_ORDER = 12
COEFFICIENT_PLANE, INTERMEDIATE_PLANE = 0, 1
WEIGHT_ROW_COUNT = MAX_SPLINE_ORDER + 2  # with each point's first coefficient and its offset


def count_weight_elements(target_size: int, dimensions: int) -> int:
    return dimensions * WEIGHT_ROW_COUNT * pad_row(target_size)


def get_result_plane(dimensions: int) -> int:
    return COEFFICIENT_PLANE if dimensions == 2 else INTERMEDIATE_PLANE


def list_resampling_steps(
    doubled_grid: int, target_grid: int, dimensions: int, condition: int
) -> tuple[list[Transform], list[Stage]]:
    """Return the steps from `store_spline_modes` to the coefficients, and from those to values.

    The target's number of points is the size of `target_grid`.
    """
    grids = doubled_grid, target_grid
    stages = [compute_spline_weights, *[interpolate_rows] * (dimensions - 1), interpolate_columns]
    inverse = Transform(Direction.INVERSE, doubled_grid, 1, COEFFICIENT_PLANE, condition=condition)
    return [inverse], [Stage(stage, grids, condition) for stage in stages]


@inline
def get_resampling(worker: Worker) -> Record:
    return as_record(worker.header + STATE_OFFSET, RESAMPLING)


@inline
def _get_order(like: Pointer) -> int:
    return MAX_SPLINE_ORDER if get_itemsize(like) == 8 else 8


@inline
def _compute_sinc_excess(angle: RealVector) -> RealVector:
    """Return angle/sin(angle) − 1 for angles up to π/2."""
    square = angle * angle
    deficit = broadcast(angle, 0.0)
    for order in range(20, 0, -2):
        deficit = (1.0 - deficit) * square * (1 / (order * (order + 1)))
    return deficit / (1.0 - deficit)


@inline
def _multiply_excesses(first: RealVector, second: RealVector) -> RealVector:
    """Return (1 + first)(1 + second) − 1. Rounding such factors would bias every regridding."""
    return first + second + first * second


@inline
def store_spline_modes(grid: Grid, row: int, column: int, modes: ComplexVector) -> None:
    """Put an item in the buffer of the doubled `grid`, divided by the B-spline's transform."""
    kx, ky = get_wavenumbers(grid, row, column)
    angle = math.pi / grid.size
    column_excess = _compute_sinc_excess(min(ky, broadcast(kx, grid.cutoff)) * angle)
    excess = _multiply_excesses(_compute_sinc_excess(kx * angle), column_excess)
    second_power = _multiply_excesses(excess, excess)
    fourth_power = _multiply_excesses(second_power, second_power)
    excess = _multiply_excesses(fourth_power, fourth_power)
    if _get_order(grid.buffer) == MAX_SPLINE_ORDER:
        excess = _multiply_excesses(excess, fourth_power)
    store_modes(grid, row, column, modes + modes * excess)


@inline
def _get_weights(worker: Worker, axis: int, pitch: int) -> tuple[Pointer, Pointer]:
    """Return an axis's weights (order, pitch), and each point's first coefficient."""
    offset = get_resampling(worker).weights_offset + axis * WEIGHT_ROW_COUNT * pitch
    weights = worker.workspace + offset
    return weights, as_pointer(weights + MAX_SPLINE_ORDER * pitch, np.int32, 1)


@inline
def compute_spline_weights(worker: Worker, doubled_grid: int, target_grid: int) -> None:
    """Fill in each target point's weights, by de Boor's recurrence."""
    resampling = get_resampling(worker)
    grid = get_grid(worker, doubled_grid)
    count = as_int64(get_grid_record(worker, target_grid).size)
    lane_count = get_lane_count(worker.workspace)
    order = _get_order(worker.workspace)
    pitch = pad_row(count)
    block_count = (count + lane_count - 1) // lane_count
    stride = resampling.extent / count
    for index in iterate_strided(*partition(worker, block_count * (1 + grid.is_planar))):
        axis = as_int64(index >= block_count)
        first_point = (index - axis * block_count) * lane_count
        all_weights, first_indices = _get_weights(worker, axis, pitch)
        weights = all_weights + first_point
        offsets = weights + (MAX_SPLINE_ORDER + 1) * pitch
        for lane in range(lane_count):
            position = (resampling.start[axis] + stride * (first_point + lane)) * grid.size
            is_inside = -1 <= position <= grid.size - 1
            cell = floor(position) if is_inside else 0.0
            first_index = as_int64(cell) + 1 - order // 2
            first_indices[first_point + lane] = first_index + grid.size * (first_index < 0)
            offsets[lane] = position - cell if is_inside else 0.0
            weights[lane] = 1.0 if is_inside else 0.0
        offset = load(offsets)
        for degree in range(1, order):
            carried = broadcast(offset, 0.0)
            for q in range(degree):
                weight = load(weights + q * pitch) / broadcast(offset, degree)
                store(weights + q * pitch, carried + weight * (broadcast(offset, q + 1) - offset))
                carried = weight * (broadcast(offset, degree - q - 1) + offset)
            store(weights + degree * pitch, carried)


@inline
def interpolate_rows(worker: Worker, doubled_grid: int, target_grid: int) -> None:
    """Evaluate along the first of two axes."""
    size = get_grid(worker, doubled_grid).size
    count = as_int64(get_grid_record(worker, target_grid).size)
    lane_count = get_lane_count(worker.workspace)
    weights, first_indices = _get_weights(worker, 0, pad_row(count))
    source = get_plane(worker, COEFFICIENT_PLANE)
    target = get_plane(worker, INTERMEDIATE_PLANE)
    block_count = (size + lane_count - 1) // lane_count
    for index in iterate_strided(*partition(worker, count * block_count)):
        point = as_int64(np.uint32(index) // np.uint32(block_count))
        column = (index - point * block_count) * lane_count
        row = first_indices[point]
        total = broadcast(source, 0.0)
        for q in range(_get_order(source)):
            total += (
                load(source + (row * pad_row(size) + column)) * weights[point + q * pad_row(count)]
            )
            row = row + 1 if row + 1 < size else 0
        store(target + (point * pad_row(size) + column), total)


@inline
def interpolate_columns(worker: Worker, doubled_grid: int, target_grid: int) -> None:
    """Evaluate along the last axis."""
    grid = get_grid(worker, doubled_grid)
    count = as_int64(get_grid_record(worker, target_grid).size)
    pitch = pad_row(count)
    weights, first_indices = _get_weights(worker, as_int64(grid.is_planar), pitch)
    source = get_plane(worker, INTERMEDIATE_PLANE if grid.is_planar else COEFFICIENT_PLANE)
    target = get_plane(worker, COEFFICIENT_PLANE if grid.is_planar else INTERMEDIATE_PLANE)
    for index in iterate_strided(*partition(worker, count * count if grid.is_planar else count)):
        row = as_int64(np.uint32(index) // np.uint32(count))
        point = index - row * count
        line = source + row * pad_row(grid.size)
        column = first_indices[point]
        total = line[column] * weights[point]
        for q in range(1, _get_order(source)):
            column = column + 1 if column + 1 < grid.size else 0
            total += line[column] * weights[point + q * pitch]
        target[row * pitch + point] = total
