"""Real transforms through a complex FFT of the whole buffer, for workers with one lane.

In 2D the complex field holds two real ones. In 1D it holds the even and odd points of one. The
FFT itself is a GPU block's own or a library's, and may leave the grid values in any order along
an axis: a plan's indices give each point's position.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from solvers.backends.codelets import apply_real_fft_twiddle
from solvers.backends.factors import compute_roots
from solvers.backends.pointers import Pointer, iterate_strided
from solvers.backends.programs import Direction, Program, Stage, Transform, Worker, partition
from solvers.backends.simd import inline
from solvers.backends.spectra import (
    Grid,
    compute_reciprocal,
    divide,
    get_grid,
    get_plane,
    pad_row,
    skew_index,
)
from solvers.backends.vectors import broadcast, conjugate, load, load_complex, store

NO_SKEW = 31


def build_real_twiddles(size: int, dimensions: int) -> np.ndarray:
    """Return the start of a plan's twiddle factors, which turn a complex FFT into a real one."""
    return compute_roots(np.arange(size // 4 + 1 if dimensions == 1 else 0), size).view(float)


def plan_library_transform(size: int, dimensions: int, dtype: Any) -> tuple[int, Any, Any]:
    pitch = size if dimensions == 2 else NO_SKEW
    return pitch, np.arange(size * dimensions // 2), build_real_twiddles(size, dimensions)


def expand_transforms(
    program: Program,
    create_fft: Callable[[Transform, int], Any],
    create_product: Callable[[Transform], Stage],
) -> Iterator:
    """Yield a program's stages, with `create_fft(transform, sign)` for each complex FFT."""
    for step in program.steps:
        if isinstance(step, Stage):
            yield step
            continue
        is_planar = program.dimensions == 2
        index = (step.grid_index,)
        planes = step.grid_index, step.first_plane, step.field_count, int(step.is_padded)
        if step.direction is not Direction.FORWARD:
            yield Stage(clear_high_modes if is_planar else pack_modes, index, step.condition)
            yield create_fft(step, 1)
        if step.product:
            yield create_product(step)
        else:
            copy = read_values if step.direction is Direction.INVERSE else write_values
            yield Stage(copy, planes, step.condition)
        if step.direction is not Direction.INVERSE:
            yield create_fft(step, -1)
            if not is_planar:
                yield Stage(unpack_modes, index, step.condition)


@inline
def clear_high_modes(worker: Worker, grid_index: int) -> None:
    """Zero the modes past the cutoff: whole rows of the buffer, then the middle of the others."""
    grid = get_grid(worker, grid_index)
    zero = complex(broadcast(grid.buffer, 0.0), 0.0)
    gap = max(grid.size - 2 * grid.cutoff - 1, 0)
    rows = grid.buffer + 2 * (grid.cutoff + 1) * grid.pitch
    for index in iterate_strided(*partition(worker, gap * grid.pitch)):
        store(rows + 2 * index, zero)
    reciprocal = compute_reciprocal(max(gap, 1))
    for index in iterate_strided(*partition(worker, (grid.size - gap) * gap)):
        row = divide(index, reciprocal)
        column = grid.cutoff + 1 + index - row * gap
        row += gap if row > grid.cutoff else 0
        store(grid.buffer + 2 * (row * grid.pitch + column), zero)


@inline
def _get_mode(grid: Grid, k: int) -> Pointer:
    return grid.buffer + 2 * skew_index(grid, k)


@inline
def pack_modes(worker: Worker, grid_index: int) -> None:
    """Turn a real line's modes up to the cutoff into those of the complex line."""
    grid = get_grid(worker, grid_index)
    half = grid.size >> 1
    zero = complex(broadcast(grid.buffer, 0.0), 0.0)
    for k in iterate_strided(*partition(worker, (half >> 1) + 1)):
        mode = load_complex(_get_mode(grid, k)) if k <= grid.cutoff else zero
        mirror = zero
        if k and half - k <= grid.cutoff:
            mirror = load_complex(_get_mode(grid, half - k))
        if k == 0:  # it holds the Nyquist mode as its imaginary part
            mirror = complex(mode.imag if half == grid.cutoff else zero.real, 0.0)
            mode = complex(mode.real, 0.0)
        mode, mirror = apply_real_fft_twiddle(mode, mirror, load_complex(grid.twiddles + 2 * k))
        if k:
            store(_get_mode(grid, half - k), mirror)
        store(_get_mode(grid, k), mode)


@inline
def unpack_modes(worker: Worker, grid_index: int) -> None:
    """The inverse of `pack_modes`."""
    grid = get_grid(worker, grid_index)
    half = grid.size >> 1
    for k in iterate_strided(*partition(worker, (half >> 1) + 1)):
        pair = load_complex(_get_mode(grid, k)), load_complex(_get_mode(grid, half - k if k else 0))
        mode, mirror = apply_real_fft_twiddle(
            *pair, -conjugate(load_complex(grid.twiddles + 2 * k))
        )
        if k:
            store(_get_mode(grid, half - k), mirror * 0.5)
        store(_get_mode(grid, k), (mode if k else complex(mode.real, mirror.real)) * 0.5)


@inline
def read_values(
    worker: Worker, grid_index: int, first_plane: int, field_count: int, is_padded: int
) -> None:
    """Copy the grid values from the buffer to their planes."""
    grid = get_grid(worker, grid_index)
    first = get_plane(worker, first_plane)
    if not grid.is_planar:
        for index in iterate_strided(*partition(worker, grid.size >> 1)):
            store(first + 2 * index, load_complex(_get_mode(grid, grid.indices[index])))
        return
    second = get_plane(worker, first_plane + 1)
    extent = grid.size >> is_padded
    reciprocal = compute_reciprocal(extent)
    for index in iterate_strided(*partition(worker, extent * extent)):
        row = divide(index, reciprocal)
        column = index - row * extent
        position = grid.indices[row] * grid.pitch + grid.indices[column]
        value = load_complex(grid.buffer + 2 * position)
        store(first + (row * pad_row(extent) + column), value.real)
        if field_count == 2:
            store(second + (row * pad_row(extent) + column), value.imag)


@inline
def write_values(
    worker: Worker, grid_index: int, first_plane: int, field_count: int, is_padded: int
) -> None:
    """The inverse of `read_values`."""
    grid = get_grid(worker, grid_index)
    first = get_plane(worker, first_plane)
    if not grid.is_planar:
        for index in iterate_strided(*partition(worker, grid.size >> 1)):
            store(_get_mode(grid, grid.indices[index]), load_complex(first + 2 * index))
        return
    second = get_plane(worker, first_plane + 1)
    extent = grid.size >> is_padded
    reciprocal = compute_reciprocal(grid.size)
    for index in iterate_strided(*partition(worker, grid.size * grid.size)):
        row = divide(index, reciprocal)
        column = index - row * grid.size
        real = imag = broadcast(first, 0.0)
        if row < extent and column < extent:
            real = load(first + (row * pad_row(extent) + column))
            if field_count == 2:
                imag = load(second + (row * pad_row(extent) + column))
        position = grid.indices[row] * grid.pitch + grid.indices[column]
        store(grid.buffer + 2 * position, complex(real, imag))
