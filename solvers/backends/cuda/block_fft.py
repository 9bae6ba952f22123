"""A thread block's complex FFT of its buffer in shared memory, in place.

The inverse decimates in frequency and the forward transform in time, so the grid values stay in
digit-reversed order and no pass is spent on reordering. In a round trip one thread takes its points
through the last inverse butterfly, the product and the first forward butterfly in registers.

In 2D neighbouring threads take neighbouring lines, and rows have an odd pitch, so memory banks do
not conflict. Only the columns with retained modes are transformed.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from solvers.backends.codelets import apply_butterfly, dispatch_on_radix
from solvers.backends.complex_grids import NO_SKEW, build_real_twiddles, expand_transforms
from solvers.backends.factors import compute_digit_reversal, compute_roots, list_passes
from solvers.backends.pointers import Pointer, iterate_strided, synchronize_threads
from solvers.backends.programs import Program, Stage, Transform, Worker, partition
from solvers.backends.simd import as_int32, as_int64, inline
from solvers.backends.spectra import Grid, get_grid, skew_index
from solvers.backends.vectors import load_complex, store

LINE_SKEW = 4  # a 1D buffer has one unused point after every 2^4
RECIPROCAL_BITS = 30  # exact while dividend · divisor is below 2^30, as it is in shared memory

# A plan's indices: each point's position, the number of passes, and the passes by increasing span.
RADIX, SPAN, SPAN_RECIPROCAL, BUTTERFLY_COUNT, TWIDDLE_OFFSET, PASS_FIELD_COUNT = range(6)


class _Lines(NamedTuple):
    """Parallel lines in the buffer. Those after line `gap_start` lie `gap` lines further on."""

    line_count: int
    reciprocal: int
    stride: int
    point_stride: int
    gap_start: int
    gap: int
    skew: int


def plan_block_transform(size: int, dimensions: int, dtype: Any) -> tuple[int, Any, Any]:
    """Return the pitch, the indices and the twiddle factors for `size` points an axis."""
    length = size * dimensions // 2
    twiddles = [build_real_twiddles(size, dimensions)]
    passes = []
    for radix, span in list_passes(length):
        reciprocal = 2**RECIPROCAL_BITS // span + 1
        passes.append((radix, span, reciprocal, length // radix, sum(map(len, twiddles))))
        exponents = np.outer(np.arange(1, radix), np.arange(span)).ravel()
        twiddles.append(compute_roots(exponents, span * radix).view(float))
    indices = np.concatenate([compute_digit_reversal(length), [len(passes)], np.ravel(passes)])
    return size + 1 if dimensions == 2 else LINE_SKEW, indices, np.concatenate(twiddles)


def count_buffer_elements(size: int, dimensions: int) -> int:
    return 2 * size * (size + 1) if dimensions == 2 else size + (size >> LINE_SKEW)


def list_resident_stages(program: Program) -> list[Stage]:
    """Return a program's stages, with its transforms as stages too."""

    def create_fft(transform: Transform, sign: int) -> Stage:
        arguments = transform.grid_index, transform.product is not None
        return Stage(_define_fft(sign, program.dimensions), arguments, transform.condition)

    def create_product(transform: Transform) -> Stage:
        function = _define_fused_product(transform.product, program.dimensions)
        return Stage(function, (transform.grid_index,), transform.condition)

    return list(expand_transforms(program, create_fft, create_product))


@inline
def _compute_reciprocal(divisor: int) -> int:
    return as_int64(np.uint32(2**RECIPROCAL_BITS) // np.uint32(divisor)) + 1


@inline
def _divide(dividend: int, reciprocal: int) -> int:
    product = np.uint64(np.uint32(dividend)) * np.uint64(np.uint32(reciprocal))
    return as_int64(as_int32(product >> np.uint64(RECIPROCAL_BITS)))


@inline
def _get_passes(grid: Grid, dimensions: int) -> tuple[Pointer, int]:
    counted = grid.indices + (grid.size if dimensions == 2 else grid.size >> 1)
    return counted + 1, counted[0]


@inline
def _get_lines(grid: Grid, dimensions: int, is_rows: bool) -> _Lines:
    if dimensions == 1:
        return _Lines(1, 0, 0, 1, 0, 0, LINE_SKEW)
    count = grid.size if is_rows else min(2 * grid.cutoff + 1, grid.size)
    stride = grid.pitch if is_rows else 1
    point_stride = 1 if is_rows else grid.pitch
    reciprocal = _compute_reciprocal(count)
    return _Lines(count, reciprocal, stride, point_stride, grid.cutoff, grid.size - count, NO_SKEW)


@cache
def _define_fft(sign: int, dimensions: int) -> Callable[..., None]:
    """Return the stage for one direction. If `is_fused`, it leaves out the product's pass."""
    is_planar = dimensions == 2

    def define_pass(radix: int) -> Any:
        def run_pass(worker: Worker, grid: Grid, lines: _Lines, record: Pointer) -> None:
            span = record[SPAN]
            span_reciprocal = record[SPAN_RECIPROCAL]
            twiddles = grid.twiddles + record[TWIDDLE_OFFSET]
            stride = span * lines.point_stride
            for index in iterate_strided(
                *partition(worker, record[BUTTERFLY_COUNT] * lines.line_count)
            ):
                butterfly = _divide(index, lines.reciprocal) if is_planar else index
                group = _divide(butterfly, span_reciprocal)
                offset = butterfly - group * span
                first = (group * radix * span + offset) * lines.point_stride
                factors = twiddles + 2 * offset
                if is_planar:
                    line = as_int32(index - butterfly * lines.line_count)
                    first += (line + lines.gap if line > lines.gap_start else line) * lines.stride
                if not is_planar:
                    apply_butterfly(
                        radix, sign, sign, grid.buffer, first, stride, lines.skew, factors, span
                    )
                elif span == 1:
                    apply_butterfly(radix, sign, 0, grid.buffer, first, stride, 0, factors, 0)
                else:
                    apply_butterfly(radix, sign, sign, grid.buffer, first, stride, 0, factors, span)

        return inline(run_pass)

    run_pass = dispatch_on_radix(define_pass)

    def transform_buffer(worker: Worker, grid_index: int, is_fused: int) -> None:
        grid = get_grid(worker, grid_index)
        passes, pass_count = _get_passes(grid, dimensions)
        total = dimensions * pass_count - is_fused
        for count in iterate_strided(0, total, 1):
            if count:
                synchronize_threads()
            order = count if sign > 0 else total - 1 - count  # as in the inverse
            is_rows = order >= pass_count
            index = (2 * pass_count if is_rows else pass_count) - 1 - order
            record = passes + PASS_FIELD_COUNT * index
            run_pass(record[RADIX], (worker, grid, _get_lines(grid, dimensions, is_rows), record))

    return inline(transform_buffer)


@cache
def _define_fused_product(multiply: Callable[[Any], Any], dimensions: int) -> Callable[..., None]:
    """Return the stage between both FFTs. The length of a line must be a multiple of 4."""

    def define_pass(radix: int) -> Any:
        def run_pass(worker: Worker, grid: Grid, butterfly_count: int) -> None:
            lines = _get_lines(grid, dimensions, True)
            for index in iterate_strided(*partition(worker, butterfly_count * lines.line_count)):
                if dimensions == 2:
                    butterfly = _divide(index, lines.reciprocal)
                    first = (
                        index - butterfly * lines.line_count
                    ) * lines.stride + butterfly * radix
                else:
                    first = skew_index(grid, index * radix)
                points = grid.buffer + 2 * first
                apply_butterfly(radix, 1, 0, points, 0, 1, 0, grid.twiddles, 0)
                for q in range(radix):
                    store(points + 2 * q, multiply(load_complex(points + 2 * q)))
                apply_butterfly(radix, -1, 0, points, 0, 1, 0, grid.twiddles, 0)

        return inline(run_pass)

    by_4, by_8 = map(define_pass, (4, 8))

    def apply_fused_product(worker: Worker, grid_index: int) -> None:
        grid = get_grid(worker, grid_index)
        record = _get_passes(grid, dimensions)[0]
        if record[RADIX] == 8:
            by_8(worker, grid, record[BUTTERFLY_COUNT])
        else:
            by_4(worker, grid, record[BUTTERFLY_COUNT])

    return inline(apply_fused_product)
