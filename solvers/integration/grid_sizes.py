"""The grid sizes that the integrator selects from: few, and all quick to transform."""

from functools import cache

import numpy as np

from solvers.backends.simd import inline
from solvers.errors import InputError
from solvers.spec import MAX_RESOLUTION

STORED_SIZES = np.unique(np.outer(2 ** np.arange(2, 21), [8, 9, 10, 12, 14]))


@inline
def round_up_size(min_size: int, dimensions: int) -> int:
    """Return the smallest of the sizes that is at least `min_size`."""
    octave = 2 if dimensions == 2 else 4
    while 16 * octave < min_size:
        octave *= 2
    if 8 * octave >= min_size:
        return 8 * octave
    # The smallest octaves skip sizes that would not be faster than the next.
    if 9 * octave >= min_size and dimensions == 2 and octave >= 4:
        return 9 * octave
    if 10 * octave >= min_size and (dimensions == 2 or octave >= 32):
        return 10 * octave
    if 12 * octave >= min_size:
        return 12 * octave
    if 14 * octave >= min_size and dimensions == 2 and octave >= 8:
        return 14 * octave
    return 16 * octave


@cache
def list_sizes(min_size: int, max_size: int, dimensions: int) -> tuple[int, ...]:
    sizes = [round_up_size(min_size, dimensions)]
    while sizes[-1] <= max_size:
        sizes.append(round_up_size(sizes[-1] + 1, dimensions))
    return tuple(sizes[:-1])


@inline
def get_max_cutoff(size: int, points_per_mode: int, order: int) -> int:
    """Return the largest wavenumber that a scheme retains. Finite volumes keep every mode."""
    return size >> 1 if order else (size - 1) // points_per_mode


@inline
def get_min_size(cutoff: int, points_per_mode: int, order: int) -> int:
    return 2 * cutoff if order else points_per_mode * cutoff + 1


def round_up_stored_size(min_sizes: np.ndarray | float, dimensions: int) -> np.ndarray:
    """Return the smallest sizes for storing or sampling of at least `min_sizes`."""
    require_grid_limit(np.max(min_sizes, initial=0), dimensions)
    return STORED_SIZES[np.searchsorted(STORED_SIZES, min_sizes)]


def require_grid_limit(size: float, dimensions: int) -> None:
    if not size <= (limit := MAX_RESOLUTION[dimensions]):
        raise InputError(
            f"this needs {size:.4g} grid points an axis and the limit is {limit}: its features "
            "are too fine for their spread (raise viscosity, tolerance or the first time)"
        )
