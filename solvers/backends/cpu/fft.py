"""Real FFTs in one and two dimensions, several times faster than the libraries' builds.

A 2D transform has two phases. Columns are transformed in blocks, one in each lane. Blocks of rows
are then transposed into a scratch line, where two real fields are one complex field. Only the
retained columns are transformed. A 1D transform of 2m points is a complex one of m = rows·columns
points in the same two phases, with twiddle factors between them.

Passes work in place, from digit-reversed order going back and into it going forward, so none is
spent on reordering. A round trip applies its product while a block of rows is in the cache.
"""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir

from solvers.backends.codelets import apply_butterfly, apply_real_fft_twiddle, dispatch_on_radix
from solvers.backends.cpu.compiling import call_stage
from solvers.backends.factors import compute_digit_reversal, compute_roots, factorize, list_passes
from solvers.backends.pointers import (
    Pointer,
    as_pointer,
    get_address,
    get_lane_count,
    iterate_strided,
)
from solvers.backends.programs import MAX_LANE_COUNT, Worker, partition, round_up
from solvers.backends.simd import Memory, compiled, emitted, inline, transpose
from solvers.backends.spectra import Grid, get_grid, get_plane, pad_row
from solvers.backends.vectors import (
    ComplexVector,
    broadcast,
    conjugate,
    get_lane_indices,
    load,
    load_complex,
    load_interleaved,
    reverse_lanes,
    store,
    store_first,
    store_interleaved,
    where,
)

CACHED_POINTS = 256  # of a line, that fit in the first-level cache
PASS_FIELD_COUNT = 5  # radix, span, start, stop and the offset of the twiddle factors

# Phases, and the options that may be added to ROWS.
INVERSE_COLUMNS, ROWS, FORWARD_COLUMNS, UNPACK = range(4)
PHASE_MASK = 3
FROM_VALUES, TO_VALUES, PAIR, PADDED = 4, 8, 16, 32

# The start of a 1D plan's indices. Offsets are into its indices, its twiddles or the buffer.
(
    ROW_COUNT, COLUMN_COUNT, COLUMN_PLAN, ROW_PLAN, ROOTS, INTERMEDIATE_TWIDDLES,
    COLUMN_PITCH, ROW_SCRATCH, ROW_PITCH, HEADER_LENGTH,
) = range(10)  # fmt: skip


def _plan_line(
    size: int, lane_count: int, twiddles: list[np.ndarray], extra_count: int = 0
) -> np.ndarray:
    """Return a line's plan, and append its twiddle factors to `twiddles`.

    The plan has each index's offset on the permuted side, `extra_count` offsets of a spare point,
    the number of passes, and the passes by increasing span.
    """
    offsets = 2 * lane_count * np.append(compute_digit_reversal(size), [size] * extra_count)
    passes = []
    for radix, span in list_passes(size):
        passes.append((radix, span, sum(map(len, twiddles))))
        exponents = np.outer(np.arange(span), np.arange(1, radix)).ravel()
        twiddles.append(compute_roots(exponents, span * radix).view(float))
    chunk = max((r * span for r, span, _ in passes if r * span <= CACHED_POINTS), default=1)
    table = [
        (radix, span, start, start + chunk, offset)
        for start in range(0, size, chunk)
        for radix, span, offset in passes
        if span < chunk
    ]
    table += [(radix, span, 0, size, offset) for radix, span, offset in passes if span >= chunk]
    return np.concatenate([offsets, [len(table)], np.ravel(table)])


def _compute_line_pitch(size: int, lane_count: int) -> int:
    """Leave room for a partial block, and keep lines from sharing cache sets."""
    return 2 * lane_count * (round_up(size, lane_count) + 1)


@cache
def _split_line(size: int, lane_count: int) -> tuple[int, int]:
    """Return the rows and columns with which a complex line takes the least work."""

    def estimate_cost(row_count: int) -> tuple[int, int]:
        column_count = size // row_count
        column_work = -(-column_count // lane_count) * row_count
        row_work = -(-row_count // lane_count) * round_up(column_count, lane_count)
        cost = column_work * (len(factorize(row_count) or ()) + 2)
        cost += row_work * (len(factorize(column_count) or ()) + 1)
        return cost, abs(row_count - column_count)

    candidates = np.arange(1, min(size, 2**13) + 1)
    row_count = min(candidates[size % candidates == 0].tolist(), key=estimate_cost)
    return row_count, size // row_count


def _lay_out_line(size: int, lane_count: int) -> tuple[int, int, int, int]:
    """Return the pitch of a 1D buffer's modes, then its COLUMN_PITCH, ROW_SCRATCH and ROW_PITCH."""
    row_count, column_count = _split_line(size // 2, lane_count)
    pitch = round_up(size // 2, MAX_LANE_COUNT) + 3 * MAX_LANE_COUNT
    column_pitch = _compute_line_pitch(row_count, lane_count)
    row_scratch = 4 * pitch + -(-column_count // lane_count) * column_pitch
    return pitch, column_pitch, row_scratch, _compute_line_pitch(column_count, lane_count)


def plan_transform(
    size: int, dimensions: int, lane_count: int
) -> tuple[int, np.ndarray, np.ndarray]:
    """Return the pitch, the indices and the twiddle factors for `size` points an axis."""
    twiddles = [np.zeros(0)]
    if dimensions == 2:
        indices = _plan_line(size, lane_count, twiddles)
        return _compute_line_pitch(size, lane_count), indices, np.concatenate(twiddles)

    half = size // 2
    row_count, column_count = _split_line(half, lane_count)
    column_plan = _plan_line(row_count, lane_count, twiddles)
    row_plan = _plan_line(column_count, lane_count, twiddles, lane_count)
    header = np.zeros(HEADER_LENGTH)
    pitch, *header[COLUMN_PITCH:] = _lay_out_line(size, lane_count)
    header[[ROW_COUNT, COLUMN_COUNT]] = row_count, column_count
    header[[COLUMN_PLAN, ROW_PLAN]] = HEADER_LENGTH, HEADER_LENGTH + len(column_plan)
    header[ROOTS] = sum(map(len, twiddles))
    roots = compute_roots(np.arange(pitch), size)
    twiddles += [roots.real, roots.imag]
    header[INTERMEDIATE_TWIDDLES] = sum(map(len, twiddles))
    columns = np.arange(round_up(column_count, lane_count)).reshape(-1, 1, lane_count)
    factors = compute_roots(columns * np.arange(row_count)[:, None], half)
    twiddles.append(np.stack([factors.real, factors.imag], axis=2).ravel())
    return pitch, np.concatenate([header, column_plan, row_plan]), np.concatenate(twiddles)


@cache
def count_buffer_elements(
    sizes: tuple[int, ...], dimensions: int, lane_count: int, thread_count: int
) -> int:
    """Return the size of a transform buffer that suits all `sizes`."""

    def count_elements(size: int) -> int:
        if dimensions == 2:
            line_count = 2 * (size // 2 // lane_count + 1) + 2 * thread_count
            return line_count * _compute_line_pitch(size, lane_count)
        _, _, row_scratch, row_pitch = _lay_out_line(size, lane_count)
        return row_scratch + thread_count * row_pitch

    return max(map(count_elements, sizes), default=0)


def _define_passes(sign: int) -> Any:
    twiddle_order = -sign

    def define_pass(radix: int) -> Any:
        @inline
        def run_pass(line: Pointer, twiddles: Pointer, span: int, start: int, stop: int) -> None:
            for base in iterate_strided(start, stop, span * radix):
                apply_butterfly(radix, sign, 0, line, base, span, 0, twiddles, 0)
                for k in iterate_strided(1, span, 1):
                    factors = twiddles + 2 * (radix - 1) * k
                    apply_butterfly(radix, sign, twiddle_order, line, base + k, span, 0, factors, 1)

        return run_pass

    run_any_pass = dispatch_on_radix(define_pass)

    @compiled
    def run_passes(line: Pointer, passes: Pointer, twiddles: Pointer) -> None:
        count = passes[0]
        for index in range(count):
            row = passes + (1 + PASS_FIELD_COUNT * (index if sign > 0 else count - 1 - index))
            run_any_pass(row[0], (line, twiddles + row[4], row[1], row[2], row[3]))

    return run_passes


_run_forward_passes = _define_passes(-1)
_run_inverse_passes = _define_passes(1)


def _list_points(line: Memory, offsets: Memory) -> list[Memory]:
    return [line + line.builder.load((offsets + lane).pointer) for lane in range(line.lanes)]


def _emit_transposition(
    sources: list[Memory], targets: list[Memory], negates: bool = False
) -> None:
    for vector, target in zip(transpose([s.load() for s in sources]), targets, strict=True):
        target.store(-vector if negates else vector)


def _list_block(block: Memory) -> list[Memory]:
    return block.series(ir.IntType(64)(2 * block.lanes), block.lanes)


def _emit_complex_transposition(sources: list[Memory], targets: list[Memory], sign: int) -> None:
    _emit_transposition(sources, targets)
    lanes = sources[0].lanes
    _emit_transposition([s + lanes for s in sources], [t + lanes for t in targets], sign < 0)


@emitted
def _scatter_block(sign: int, block: Memory, line: Memory, offsets: Memory) -> None:
    """Transpose consecutive points into those at `offsets`, conjugated if `sign` is negative."""
    _emit_complex_transposition(_list_block(block), _list_points(line, offsets), sign)


@emitted
def _gather_block(sign: int, block: Memory, line: Memory, offsets: Memory) -> None:
    """The inverse of `_scatter_block`."""
    _emit_complex_transposition(_list_points(line, offsets), _list_block(block), sign)


@emitted
def _transpose_tile(
    source: Memory, stride: ir.Value, target: Memory, target_stride: ir.Value
) -> None:
    lanes = source.lanes
    _emit_transposition(source.series(stride, lanes), target.series(target_stride, lanes))


@inline
def _clear_point(point: Pointer) -> None:
    store(point, complex(broadcast(point, 0.0), 0.0))


@inline
def _clear_points(line: Pointer, start: int, stop: int) -> None:
    for index in iterate_strided(start, stop, 1):
        _clear_point(line + 2 * get_lane_count(line) * index)


@inline
def _clear_high_modes(line: Pointer, grid: Grid) -> None:
    for index in iterate_strided(grid.cutoff + 1, grid.size - grid.cutoff, 1):
        _clear_point(line + grid.indices[index])


@inline
def _apply_product(worker: Worker, address: int, line: Pointer, count: int) -> None:
    memory = get_address(worker.launch), get_address(worker.header), 0, get_address(line)
    call_stage(address, (*memory, 0, 1, 0, count, 0, 0))


@inline
def transform_plane(worker: Worker, grid_index: int, options: int, operand: int) -> None:
    """Run one phase in 2D. `operand` is the first plane, or a round trip's product's address."""
    grid = get_grid(worker, grid_index)
    lane_count = get_lane_count(worker.buffer)
    block_count = grid.cutoff // lane_count + 1
    extent = grid.size >> 1 if options & PADDED else grid.size
    if options & PHASE_MASK == ROWS:
        _transform_plane_rows(worker, grid, options, operand, extent)
        return
    passes = grid.indices + grid.size
    for block in iterate_strided(*partition(worker, block_count)):
        for side in range(2 if options & PAIR else 1):
            line = worker.buffer + (2 * block + side) * grid.pitch
            if options & PHASE_MASK == INVERSE_COLUMNS:
                _clear_high_modes(line, grid)
                _clear_points(line, grid.size, round_up(grid.size, lane_count))
                _run_inverse_passes(line, passes, grid.twiddles)
            else:
                _clear_points(line, extent, grid.size)
                _run_forward_passes(line, passes, grid.twiddles)


@inline
def _transform_plane_rows(
    worker: Worker, grid: Grid, options: int, operand: int, extent: int
) -> None:
    lane_count = get_lane_count(worker.buffer)
    point_size = 2 * lane_count
    column_count = round_up(grid.cutoff + 1, lane_count)
    scratch_index = 2 * (column_count // lane_count + worker.thread_index)
    line = worker.buffer + scratch_index * grid.pitch
    # The line's offsets of columns +k and −k. Padding lanes use a spare point.
    positive = as_pointer(line + grid.pitch, np.int32, 1)
    negative = positive + column_count
    spare = grid.pitch - point_size
    for k in range(column_count):
        positive[k] = grid.indices[k] if k <= grid.cutoff else spare
        negative[k] = grid.indices[grid.size - k if k else 0] if k <= grid.cutoff else spare
    second_side = grid.pitch if options & PAIR else 0
    passes = grid.indices + grid.size
    is_round_trip = not options & (FROM_VALUES | TO_VALUES)
    first_plane = get_plane(worker, 0 if is_round_trip else operand)
    second_plane = get_plane(worker, 0 if is_round_trip else operand + 1)
    pitch = pad_row(extent)

    for row_block in iterate_strided(*partition(worker, (extent + lane_count - 1) // lane_count)):
        blocks = worker.buffer + row_block * lane_count * point_size
        row_offset = row_block * lane_count * pitch
        if options & FROM_VALUES:
            for column in iterate_strided(0, extent, lane_count):
                point = line + column * point_size
                _transpose_tile(first_plane + (row_offset + column), pitch, point, point_size)
                if options & PAIR:
                    source = second_plane + (row_offset + column)
                    _transpose_tile(source, pitch, point + lane_count, point_size)
            for column in iterate_strided(0, 0 if options & PAIR else extent, 1):
                store(line + (column * point_size + lane_count), broadcast(line, 0.0))
            _clear_points(line, extent, grid.size)
        else:
            _clear_high_modes(line, grid)
            for column in iterate_strided(0, column_count, lane_count):
                block = blocks + 2 * (column // lane_count) * grid.pitch
                _scatter_block(-1, block + second_side, line, negative + column)
                _scatter_block(1, block, line, positive + column)
            _run_inverse_passes(line, passes, grid.twiddles)

        if options & TO_VALUES:
            for column in iterate_strided(0, extent, lane_count):
                point = line + column * point_size
                _transpose_tile(point, point_size, first_plane + (row_offset + column), pitch)
                if options & PAIR:
                    target = second_plane + (row_offset + column)
                    _transpose_tile(point + lane_count, point_size, target, pitch)
            continue
        if is_round_trip:
            _apply_product(worker, operand, line, grid.size)
        _run_forward_passes(line, passes, grid.twiddles)
        _clear_point(line + spare)
        for column in iterate_strided(0, column_count, lane_count):
            block = blocks + 2 * (column // lane_count) * grid.pitch
            _gather_block(1, block, line, positive + column)
            if options & PAIR:
                _gather_block(-1, block + second_side, line, negative + column)


@inline
def _load_split(real: Pointer, pitch: int) -> ComplexVector:
    return complex(load(real), load(real + pitch))


@inline
def _load_mirrored(real: Pointer, grid: Grid, k: int) -> ComplexVector:
    """Load the modes size/2 − k, size/2 − k − 1…"""
    start = (grid.size >> 1) - k - get_lane_count(real) + 1
    return reverse_lanes(_load_split(real + start, grid.pitch))


@inline
def transform_line(worker: Worker, grid_index: int, options: int, operand: int) -> None:
    """Run one phase in 1D. `operand` is the plane, or in a round trip the product's address.

    The buffer has the real and the imaginary parts of the real line's modes, those of the complex
    line's modes, the blocks of columns, and a scratch line for each thread.
    """
    grid = get_grid(worker, grid_index)
    phase = options & PHASE_MASK
    if phase == ROWS:
        _transform_line_rows(worker, grid, options, operand)
        return
    plan = grid.indices
    lane_count = get_lane_count(worker.buffer)
    modes = worker.buffer + MAX_LANE_COUNT
    packed = modes + 2 * grid.pitch
    roots = grid.twiddles + plan[ROOTS]
    cutoff = broadcast(modes, grid.cutoff)
    if phase == UNPACK:
        for block in iterate_strided(*partition(worker, grid.cutoff // lane_count + 1)):
            k = block * lane_count
            root = -conjugate(_load_split(roots + k, grid.pitch))
            pair = _load_split(packed + k, grid.pitch), _load_mirrored(packed, grid, k)
            is_retained = broadcast(modes, k) + get_lane_indices(modes) <= cutoff
            mode = where(is_retained, apply_real_fft_twiddle(*pair, root)[0] * 0.5, 0.0)
            store(modes + k, mode.real)
            store(modes + (k + grid.pitch), mode.imag)
        return

    row_count = plan[ROW_COUNT]
    column_count = plan[COLUMN_COUNT]
    offsets = plan + plan[COLUMN_PLAN]
    point_size = 2 * lane_count
    min_mirrored = broadcast(modes, (grid.size >> 1) - grid.cutoff)
    for block in iterate_strided(*partition(worker, (column_count + lane_count - 1) // lane_count)):
        line = worker.buffer + (4 * grid.pitch + block * plan[COLUMN_PITCH])
        factors = grid.twiddles + (plan[INTERMEDIATE_TWIDDLES] + block * row_count * point_size)
        column = block * lane_count
        if phase == INVERSE_COLUMNS:
            for row in iterate_strided(0, row_count, 1):
                k = column + row * column_count
                wavenumber = broadcast(modes, k) + get_lane_indices(modes)
                mode = where(wavenumber <= cutoff, _load_split(modes + k, grid.pitch), 0.0)
                mirror = where(min_mirrored <= wavenumber, _load_mirrored(modes, grid, k), 0.0)
                root = _load_split(roots + k, grid.pitch)
                store(line + offsets[row], apply_real_fft_twiddle(mode, mirror, root)[0])
            _clear_points(line, row_count, round_up(row_count, lane_count))
            _run_inverse_passes(line, offsets + row_count, grid.twiddles)
            for offset in iterate_strided(0, row_count * point_size, point_size):
                store(line + offset, load_complex(line + offset) * load_complex(factors + offset))
            continue
        for offset in iterate_strided(0, row_count * point_size, point_size):
            factor = conjugate(load_complex(factors + offset))
            store(line + offset, load_complex(line + offset) * factor)
        _run_forward_passes(line, offsets + row_count, grid.twiddles)
        for row in iterate_strided(0, row_count, 1):
            mode = load_complex(line + offsets[row])
            target = packed + (column + row * column_count)
            store_first(target, mode.real, column_count - column)
            store_first(target + grid.pitch, mode.imag, column_count - column)
        if block == 0:  # the complex line's spectrum is periodic
            packed[grid.size >> 1] = packed[0]
            packed[(grid.size >> 1) + grid.pitch] = packed[grid.pitch]


@inline
def _transform_line_rows(worker: Worker, grid: Grid, options: int, operand: int) -> None:
    plan = grid.indices
    lane_count = get_lane_count(worker.buffer)
    point_size = 2 * lane_count
    row_count = plan[ROW_COUNT]
    column_count = plan[COLUMN_COUNT]
    column_pitch = plan[COLUMN_PITCH]
    offsets = plan + plan[ROW_PLAN]
    passes = offsets + (column_count + lane_count)
    line = worker.buffer + (plan[ROW_SCRATCH] + worker.thread_index * plan[ROW_PITCH])
    is_round_trip = not options & (FROM_VALUES | TO_VALUES)
    plane = get_plane(worker, 0 if is_round_trip else operand)

    for row_block in iterate_strided(
        *partition(worker, (row_count + lane_count - 1) // lane_count)
    ):
        row = row_block * lane_count
        blocks = worker.buffer + (4 * grid.pitch + row * point_size)
        if options & FROM_VALUES:
            for column in iterate_strided(0, column_count, 1):
                pairs = load_interleaved(plane + 2 * (row + column * row_count), row_count - row)
                store(line + column * point_size, pairs)
        else:
            for column in iterate_strided(0, column_count, lane_count):
                block = blocks + column // lane_count * column_pitch
                _scatter_block(1, block, line, offsets + column)
            _run_inverse_passes(line, passes, grid.twiddles)

        if options & TO_VALUES:
            for column in iterate_strided(0, column_count, 1):
                pairs = load_complex(line + column * point_size)
                store_interleaved(plane + 2 * (row + column * row_count), pairs, row_count - row)
            continue
        if is_round_trip:
            _apply_product(worker, operand, line, column_count)
        _run_forward_passes(line, passes, grid.twiddles)
        _clear_point(line + column_count * point_size)
        for column in iterate_strided(0, column_count, lane_count):
            _gather_block(1, blocks + column // lane_count * column_pitch, line, offsets + column)
