"""Where a worker keeps Fourier modes and grid values, for stages that suit any device.

A real field's spectrum has columns 0 … cutoff and, in 2D, rows −cutoff … cutoff. An item is one
vector of consecutive columns. With one lane, items run along rows, and the transform buffer is a
complex array in natural order. With more, items run along columns, and the buffer is laid out for
`cpu/fft.py`. Lanes past the cutoff are padding, which must stay finite.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from solvers.backends.pointers import (
    Pointer,
    Record,
    as_pointer,
    as_record,
    get_lane_count,
    iterate_strided,
)
from solvers.backends.programs import (
    GRID,
    GRID_BYTES,
    GRIDS_OFFSET,
    MAX_LANE_COUNT,
    TRANSFORM_PLAN,
    Worker,
    get_control,
    get_launch,
    partition,
    round_up,
)
from solvers.backends.simd import as_int64, compiled, inline
from solvers.backends.vectors import (
    ComplexVector,
    RealVector,
    broadcast,
    conjugate,
    get_lane_indices,
    load,
    load_complex,
    multiply_by_i,
    store,
)

PLAN_BYTES = TRANSFORM_PLAN.itemsize
RECIPROCAL_BITS = 44  # dividing by multiplication is exact while dividend · divisor is below 2^44


class Grid(NamedTuple):
    """A copy of a `GRID` record, which the compiler keeps in registers across stores."""

    size: int
    pitch: int
    indices: Pointer
    twiddles: Pointer
    scheme_table: Pointer
    buffer: Pointer
    cutoff: int
    row_cutoff: int
    minor_count: int
    item_count: int
    minor_reciprocal: int
    is_planar: bool


@inline
def get_grid_record(worker: Worker, grid_index: int) -> Record:
    return as_record(worker.header + (GRIDS_OFFSET + grid_index * GRID_BYTES), GRID)


@inline
def get_grid(worker: Worker, grid_index: int) -> Grid:
    record = get_grid_record(worker, grid_index)
    like = worker.workspace
    return Grid(
        as_int64(record.size),
        as_int64(record.pitch),
        as_pointer(record.index_address, np.int32, 1),
        as_pointer(record.twiddle_address, like, like),
        as_pointer(record.scheme_table_address, like, like),
        worker.buffer + record.buffer_offset,
        as_int64(record.cutoff),
        as_int64(record.row_cutoff),
        as_int64(record.minor_count),
        as_int64(record.item_count),
        record.minor_reciprocal,
        record.row_cutoff > 0,
    )


@compiled
def select_grid(worker: Worker, grid_index: int, size: int, cutoff: int) -> None:
    """Set a grid's `size` and its `cutoff` ≥ 1. Only the launch's sizes can be transformed."""
    launch = get_launch(worker)
    grid = get_grid_record(worker, grid_index)
    if grid.size != size:
        grid.size = size
        for index in range(launch.plan_count):
            plan = as_record(launch.plan_address + index * PLAN_BYTES, TRANSFORM_PLAN)
            if plan.size == size:
                grid.pitch = plan.pitch
                grid.index_address = plan.index_address
                grid.twiddle_address = plan.twiddle_address
                grid.scheme_table_address = plan.scheme_table_address
        float_count = 2 * size * size if launch.dimensions == 2 else size
        grid.buffer_offset = get_control(worker).slot * float_count
    if grid.cutoff != cutoff:
        lane_count = get_lane_count(worker.workspace)
        grid.cutoff = cutoff
        grid.row_cutoff = cutoff if launch.dimensions == 2 else 0
        row_count = 2 * grid.row_cutoff + 1
        block_count = cutoff // lane_count + 1
        grid.minor_count = block_count if lane_count == 1 else row_count
        grid.item_count = row_count * block_count
        grid.minor_reciprocal = compute_reciprocal(grid.minor_count)


def count_mode_elements(cutoff: int, dimensions: int) -> int:
    """Return the most real numbers, padding included, that one value for each mode needs."""
    return (2 * cutoff + 1) ** (dimensions - 1) * round_up(cutoff + 1, MAX_LANE_COUNT)


@inline
def compute_reciprocal(divisor: int) -> int:
    return int(2.0**RECIPROCAL_BITS / divisor) + 1


@inline
def divide(dividend: int, reciprocal: int) -> int:
    """Return the quotient of a nonnegative `dividend`, from `compute_reciprocal(divisor)`."""
    return as_int64(np.uint64(dividend) * np.uint64(reciprocal) >> np.uint64(RECIPROCAL_BITS))


@inline
def locate_item(grid: Grid, item: int) -> tuple[int, int]:
    """Return the row wavenumber and the first column of an item."""
    major = divide(item, grid.minor_reciprocal)
    minor = item - major * grid.minor_count
    lane_count = get_lane_count(grid.twiddles)
    if lane_count == 1:
        return major - grid.row_cutoff, minor
    return minor - grid.row_cutoff, major * lane_count


@inline
def find_item(grid: Grid, row: int, column: int) -> int:
    """The inverse of `locate_item`."""
    lane_count = get_lane_count(grid.twiddles)
    if lane_count == 1:
        return (row + grid.row_cutoff) * grid.minor_count + column
    return column // lane_count * grid.minor_count + row + grid.row_cutoff


@inline
def is_redundant(grid: Grid, row: int, column: int) -> bool:
    """Return whether stages skip this item, because its conjugate's thread owns both modes.

    With one lane, the first and the Nyquist column hold both k and −k, as do the Nyquist rows.
    """
    if get_lane_count(grid.buffer) > 1 or row >= 0:
        return False
    return column == 0 or 2 * column == grid.size or 2 * row == -grid.size


@inline
def read_item(spectrum: Pointer, grid: Grid, row: int, column: int) -> ComplexVector:
    """Return an item of a `spectrum` in the workspace, which has no Nyquist modes in 2D.

    An item past the cutoff is zero.
    """
    lane_count = get_lane_count(spectrum)
    if abs(row) > grid.row_cutoff or column > grid.cutoff:
        return complex(broadcast(spectrum, 0.0), 0.0)
    if is_redundant(grid, row, column):
        return conjugate(load_complex(spectrum + 2 * find_item(grid, -row, 0)))
    return load_complex(spectrum + 2 * lane_count * find_item(grid, row, column))


@inline
def get_wavenumbers(grid: Grid, row: int, column: int) -> tuple[RealVector, RealVector]:
    """Return an item's integer wavenumbers along the first and the last axis."""
    like = grid.twiddles
    return broadcast(like, row), broadcast(like, column) + get_lane_indices(like)


@inline
def skew_index(grid: Grid, index: int) -> int:
    """In a 1D buffer with one lane, `pitch` is a shift that spreads indices over memory banks."""
    return index + (as_int64(np.uint32(index) >> np.uint32(grid.pitch)))


@inline
def _find_pair(grid: Grid, row: int, column: int) -> tuple[Pointer, Pointer]:
    """Return the addresses in a 2D buffer of mode k and of its counterpart for −k."""
    lane_count = get_lane_count(grid.buffer)
    wrapped_row = row + grid.size if row < 0 else row
    if lane_count == 1:
        mirrored_row = grid.size - row if row > 0 else -row
        mirrored_column = grid.size - column if column else 0
        first = grid.buffer + 2 * (wrapped_row * grid.pitch + column)
        return first, grid.buffer + 2 * (mirrored_row * grid.pitch + mirrored_column)
    line = grid.buffer + 2 * (column // lane_count) * grid.pitch
    first = line + grid.indices[wrapped_row]
    return first, first + grid.pitch


@inline
def _store_pair(
    grid: Grid, row: int, column: int, plus: ComplexVector, minus: ComplexVector
) -> None:
    first, second = _find_pair(grid, row, column)
    if get_lane_count(grid.buffer) > 1:
        store(first, plus)
        store(second, minus)
    elif not is_redundant(grid, row, column):
        store(second, conjugate(minus))
        store(first, plus)


@inline
def store_mode_pair(
    grid: Grid, row: int, column: int, first: ComplexVector, second: ComplexVector
) -> None:
    """Put an item of two real 2D fields in the buffer, as the complex field first + i·second."""
    rotated = multiply_by_i(second)
    _store_pair(grid, row, column, first + rotated, first - rotated)


@inline
def load_mode_pair(grid: Grid, row: int, column: int) -> tuple[ComplexVector, ComplexVector]:
    """Return twice the item of both real fields of a forward transform."""
    first, second = _find_pair(grid, row, column)
    plus = load_complex(first)
    minus = load_complex(second)
    if get_lane_count(grid.buffer) == 1:
        minus = conjugate(minus)
    return plus + minus, multiply_by_i(minus - plus)


@inline
def store_modes(grid: Grid, row: int, column: int, modes: ComplexVector) -> None:
    """Put an item of one real field in the buffer."""
    if grid.is_planar and get_lane_count(grid.buffer) == 1:
        _store_pair(grid, row, column, modes, modes)
    elif grid.is_planar:
        store(_find_pair(grid, row, column)[0], modes)
    elif get_lane_count(grid.buffer) == 1 and (column == 0 or 2 * column == grid.size):
        store(grid.buffer + (1 if column else 0), modes.real)  # both are real, and share a point
    elif get_lane_count(grid.buffer) == 1:
        store(grid.buffer + 2 * skew_index(grid, column), modes)
    else:
        store(grid.buffer + (MAX_LANE_COUNT + column), modes.real)
        store(grid.buffer + (MAX_LANE_COUNT + column + grid.pitch), modes.imag)


@inline
def load_modes(grid: Grid, row: int, column: int) -> ComplexVector:
    """Return an item of the one real field of a forward transform."""
    if grid.is_planar:
        return load_complex(_find_pair(grid, row, column)[0])
    if get_lane_count(grid.buffer) == 1 and (column == 0 or 2 * column == grid.size):
        return complex(load(grid.buffer + (1 if column else 0)), 0.0)
    if get_lane_count(grid.buffer) == 1:
        return load_complex(grid.buffer + 2 * skew_index(grid, column))
    real = grid.buffer + (MAX_LANE_COUNT + column)
    return complex(load(real), load(real + grid.pitch))


@inline
def get_plane(worker: Worker, plane_index: int) -> Pointer:
    """Return a plane of grid values, whose rows are `pad_row` apart. A margin precedes it."""
    launch = get_launch(worker)
    offset = launch.values_offset + plane_index * launch.values_stride + MAX_LANE_COUNT
    return worker.workspace + offset


@inline
def pad_row(extent: int) -> int:
    return (extent + MAX_LANE_COUNT - 1) & -MAX_LANE_COUNT


def count_plane_elements(extent: int, dimensions: int) -> int:
    """Return the size of a plane with `extent` points an axis, and a margin at both ends."""
    return pad_row(extent) ** dimensions + 3 * MAX_LANE_COUNT


@cache
def define_product(multiply: Callable[[ComplexVector], ComplexVector]) -> Callable[..., None]:
    """Return the stage that applies `multiply` to all grid values during a round trip."""

    def apply_product(worker: Worker, grid_index: int, vector_count: int) -> None:
        point_size = 2 * get_lane_count(worker.buffer)
        values = worker.buffer
        if get_lane_count(values) == 1:  # the whole grid, and not a block of rows
            grid = get_grid(worker, grid_index)
            values = grid.buffer
            planar_count = grid.size * grid.pitch
            vector_count = planar_count if grid.is_planar else skew_index(grid, grid.size >> 1)
        for index in iterate_strided(*partition(worker, vector_count)):
            point = values + index * point_size
            store(point, multiply(load_complex(point)))

    return inline(apply_product)
