"""Conservative finite volumes for Burgers, on a periodic line or on one whose ends are empty.

Advection: ninth-order upwind reconstruction and Godunov's flux. Diffusion: tenth-order central
fluxes. Those are linear, so the FFT diagonalises them and the integrator treats them exactly. The
state is the spectrum of point values, and a factor for each mode turns it into that of averages.

A fixed grid may be too coarse for a shock, and gets the monotonicity-preserving limiter of Suresh
and Huynh (1997). An adaptive grid resolves every shock. There the limiter would only add sporadic
errors of low order, which a coarser run does not reveal.
"""

from collections.abc import Callable

import numpy as np

from solvers.backends.pointers import Pointer, get_lane_count, iterate_strided
from solvers.backends.programs import Direction, Stage, Transform, Worker, partition
from solvers.backends.simd import inline
from solvers.backends.spectra import Grid, get_grid, get_plane, load_modes, pad_row, store_modes
from solvers.backends.vectors import ComplexVector, RealVector, load, store
from solvers.schemes.base import Scheme

AVERAGES_PLANE, FLUX_PLANE = 0, 1
HALO = 5  # cells that a face reads on each side
LAPLACIAN, AVERAGING, DIFFERENCE_REAL, DIFFERENCE_IMAG = range(4)  # the rows of the table


def build_mode_table(size: int) -> np.ndarray:
    """Return the factors for modes 0 … size/2, as padded rows."""
    theta = 2 * np.pi * np.fft.rfftfreq(size)
    spacing = 2 * np.pi / size
    series = [1 / 3150, 1 / 560, 1 / 90, 1 / 12, 1, 0]
    laplacian = -np.polyval(series, 4 * np.sin(theta / 2) ** 2) / spacing**2
    averaging = np.sinc(theta / (2 * np.pi))
    averaging[-1] *= 2  # the state has half of the Nyquist mode, like any other
    difference = np.expm1(-1j * theta) / (spacing * averaging)  # left face minus right face
    difference[-1] = difference[-1].real
    table = np.zeros((4, pad_row(len(theta))))
    table[:, : len(theta)] = laplacian, averaging, difference.real, difference.imag
    return table.ravel()


@inline
def _load_factors(grid: Grid, table_row: int, column: int) -> RealVector:
    return load(grid.scheme_table + (table_row * pad_row(grid.cutoff + 1) + column))


@inline
def compute_laplacian(grid: Grid, row: int, column: int) -> RealVector:
    return _load_factors(grid, LAPLACIAN, column)


@inline
def store_averages(grid: Grid, row: int, column: int, u_hat: ComplexVector) -> None:
    store_modes(grid, row, column, u_hat * _load_factors(grid, AVERAGING, column))


@inline
def load_flux_balance(grid: Grid, row: int, column: int) -> ComplexVector:
    real = _load_factors(grid, DIFFERENCE_REAL, column)
    difference = complex(real, _load_factors(grid, DIFFERENCE_IMAG, column))
    return load_modes(grid, row, column) * difference


@inline
def _compute_minmod(a: RealVector, b: RealVector) -> RealVector:
    return max(min(a, b), min(max(a, b), 0.0))


@inline
def _limit_curvature(here: RealVector, neighbour: RealVector) -> RealVector:
    blended = _compute_minmod(4.0 * here - neighbour, 4.0 * neighbour - here)
    return _compute_minmod(blended, _compute_minmod(here, neighbour))


@inline
def _reconstruct_face(cell: Pointer, direction: int) -> RealVector:
    """Return the value at the face of `cell` towards `direction`, seen from inside."""
    upwind = 4.0 * load(cell + -4 * direction) - 41.0 * load(cell + -3 * direction)
    upwind += 199.0 * load(cell + -2 * direction) - 641.0 * load(cell + -direction)
    downwind = 1375.0 * load(cell + direction) - 305.0 * load(cell + 2 * direction)
    downwind += 55.0 * load(cell + 3 * direction) - 5.0 * load(cell + 4 * direction)
    return (upwind + downwind + 1879.0 * load(cell)) * (1 / 2520)


@inline
def _reconstruct_limited_face(cell: Pointer, direction: int) -> RealVector:
    m2 = load(cell + -2 * direction)
    m1 = load(cell + -direction)
    u = load(cell)
    p1 = load(cell + direction)
    p2 = load(cell + 2 * direction)
    # The bounds widen by the curvature where it is consistent, which spares smooth extrema.
    curvature = m1 - u - u + p1
    curvature_ahead = _limit_curvature(curvature, u - p1 - p1 + p2)
    curvature_behind = _limit_curvature(curvature, m2 - m1 - m1 + u)
    steepest = u + 4.0 * (u - m1)
    middle = (u + p1 - curvature_ahead) * 0.5
    curved = u + (u - m1) * 0.5 + curvature_behind * (4 / 3)
    low = max(min(min(u, p1), middle), min(min(u, steepest), curved))
    high = min(max(max(u, p1), middle), max(max(u, steepest), curved))
    return min(max(_reconstruct_face(cell, direction), low), high)


@inline
def fill_halo(worker: Worker, grid_index: int) -> None:
    size = get_grid(worker, grid_index).size
    averages = get_plane(worker, AVERAGES_PLANE)
    for index in iterate_strided(*partition(worker, HALO)):
        averages[size + index] = averages[index]
        averages[-1 - index] = averages[size - 1 - index]


def _define_scheme(reconstruct_face: Callable[[Pointer, int], RealVector]) -> Scheme:
    @inline
    def compute_fluxes(worker: Worker, grid_index: int) -> None:
        """Write Godunov's flux through each cell's right face."""
        size = get_grid(worker, grid_index).size
        lane_count = get_lane_count(worker.workspace)
        averages = get_plane(worker, AVERAGES_PLANE)
        fluxes = get_plane(worker, FLUX_PLANE)
        for index in iterate_strided(*partition(worker, (size + lane_count - 1) // lane_count)):
            cell = averages + index * lane_count
            speed = max(max(reconstruct_face(cell, 1), -reconstruct_face(cell + 1, -1)), 0.0)
            store(fluxes + index * lane_count, 0.5 * speed * speed)

    def list_steps(index: int) -> list[Stage | Transform]:
        return [
            Transform(Direction.INVERSE, index, 1, AVERAGES_PLANE),
            Stage(fill_halo, (index,)),
            Stage(compute_fluxes, (index,)),
            Transform(Direction.FORWARD, index, 1, FLUX_PLANE),
        ]

    return Scheme(
        dimensions=1,
        list_steps=list_steps,
        store_inputs=store_averages,
        load_term=load_flux_balance,
        compute_laplacian=compute_laplacian,
        build_table=build_mode_table,
        plane_count=2,
        points_per_mode=2,
        order=9,
        accurate_phase=1260 ** (1 / 9),
    )


FINITE_VOLUME_BURGERS = _define_scheme(_reconstruct_face)
LIMITED_BURGERS = _define_scheme(_reconstruct_limited_face)
