"""What a discretisation in space offers to the integrator: û′ = νΔû + N(û), mode by mode.

The box has length 2π, so wavenumbers are integers, and the field's RMS is near 1, so float32 never
leaves its range. A spectrum holds coefficients: their plain sum is the field.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from solvers.backends.programs import Stage, Transform
from solvers.backends.simd import inline
from solvers.backends.spectra import Grid, get_wavenumbers, store_modes
from solvers.backends.vectors import ComplexVector, RealVector

DOUBLED_GRID = 2  # on an unbounded domain, the grid of twice the size has this much higher an index


@inline
def compute_spectral_laplacian(grid: Grid, row: int, column: int) -> RealVector:
    kx, ky = get_wavenumbers(grid, row, column)
    return -(kx * kx + ky * ky)


@dataclass(frozen=True, eq=False)
class Scheme:
    """A quadratic, conservative nonlinear term, as compiled functions of one item of modes.

    The integrator calls `store_inputs(grid, row, column, modes)` for every item, runs the steps
    from `list_steps(grid_index)`, and calls `load_term(grid, row, column)` for every item. That
    returns N times the number of grid points, as the unnormalised transforms leave it. Without
    `load_term` the equation is linear.
    """

    dimensions: int
    list_steps: Callable[[int], Sequence[Stage | Transform]] = lambda grid_index: ()
    store_inputs: Callable[[Grid, int, int, ComplexVector], None] = store_modes
    load_term: Callable[[Grid, int, int], ComplexVector] | None = None
    compute_laplacian: Callable[[Grid, int, int], RealVector] = compute_spectral_laplacian
    build_table: Callable[[int], np.ndarray] | None = None  # `grid.scheme_table`, by grid size
    plane_count: int = 0  # of grid values, that its steps use
    points_per_mode: int = 3  # 3 dealiases a product
    # For finite volumes: a mode of θ radians a cell has the error (θ/accurate_phase)^order.
    order: int = 0
    accurate_phase: float = 0.0
    is_curl: bool = False  # whether the field is the curl of a velocity, or is a velocity
    # On a periodic domain the mean is then kept apart. It moves the field at this multiple of it.
    mean_speed: float | None = None
    derivative_count: int = 1  # that the term applies to a product, and so to its rounding errors
