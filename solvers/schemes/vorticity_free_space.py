"""Pseudo-spectral advection of vorticity on the whole plane: N(ω) = −∇·(uω), u = K ∗ ω.

Axis 0 is x and axis 1 is y. ω must vanish at the edge of the box; u need not. There are no
periodic images: u is a free-space convolution on a grid of twice the size. Nothing is dealiased,
because the integrator keeps the product's spectrum below the tolerance at the grid's limit.
"""

import numpy as np

from solvers.backends.pointers import get_lane_count, iterate_strided
from solvers.backends.programs import Direction, Stage, Transform, Worker, partition
from solvers.backends.simd import inline
from solvers.backends.spectra import (
    Grid,
    get_grid,
    get_plane,
    get_wavenumbers,
    is_redundant,
    load_mode_pair,
    load_modes,
    locate_item,
    pad_row,
    store_mode_pair,
)
from solvers.backends.vectors import ComplexVector, load, multiply_by_i, store
from solvers.schemes.base import DOUBLED_GRID, Scheme

VORTICITY_PLANE, VELOCITY_PLANES = 0, 1


def build_biot_savart_symbol(doubled_size: int) -> np.ndarray:
    """Return S with (û, v̂) = iSω̂ on the doubled grid (Vico, Greengard and Ferrando, 2016).

    It is flat, with axes (row wavenumber from 1 − size on, component, padded column). The Green's
    function is cut off beyond the box's diagonal, which changes nothing inside and makes its
    transform smooth. That needs a tripled grid once; the kernel then fits a doubled one.
    """
    from scipy.fft import irfft2, rfft2
    from scipy.special import j0

    size = doubled_size // 2
    wide_size = 2 * -(-3 * size // 2)
    ky = 2 * np.pi * np.fft.rfftfreq(wide_size)
    k = np.hypot(2 * np.pi * np.fft.fftfreq(wide_size)[:, None], ky)
    k[0, 0] = 1  # any value: the derivative removes this mode
    ky[-1] = 0  # a real field has no odd derivative at the Nyquist mode
    u_kernel = irfft2(1j * ky * (1 - j0(1.5 * size * k)) / k**2)
    offsets = np.r_[0:size, -size:0]
    u_kernel = u_kernel[np.ix_(offsets, offsets)] * (2 * np.pi / size)
    u_kernel[size] = u_kernel[:, size] = 0  # no two cells lie that far apart
    symbol = rfft2(np.stack([u_kernel, -u_kernel.T]), norm="forward").imag
    table = np.zeros((2 * size - 1, 2, pad_row(size)))
    table[..., :size] = symbol[:, np.arange(1 - size, size), :size].swapaxes(0, 1)
    return table.ravel()


@inline
def induce_velocity(worker: Worker, grid_index: int) -> None:
    grid = get_grid(worker, grid_index)
    pitch = pad_row(grid.cutoff + 1)
    for item in iterate_strided(*partition(worker, grid.item_count)):
        row, column = locate_item(grid, item)
        if not is_redundant(grid, row, column):
            rotated = multiply_by_i(load_modes(grid, row, column))
            symbol = grid.scheme_table + (2 * pitch * (row + grid.cutoff) + column)
            u_hat = rotated * load(symbol)
            store_mode_pair(grid, row, column, u_hat, rotated * load(symbol + pitch))


@inline
def compute_vorticity_flux(worker: Worker, grid_index: int) -> None:
    size = get_grid(worker, grid_index).size
    lane_count = get_lane_count(worker.workspace)
    omega = get_plane(worker, VORTICITY_PLANE)
    u = get_plane(worker, VELOCITY_PLANES)
    v = get_plane(worker, VELOCITY_PLANES + 1)
    for index in iterate_strided(*partition(worker, size * pad_row(size) // lane_count)):
        offset = index * lane_count
        vorticity = load(omega + offset)
        store(u + offset, load(u + offset) * vorticity)
        store(v + offset, load(v + offset) * vorticity)


@inline
def load_advection(grid: Grid, row: int, column: int) -> ComplexVector:
    kx, ky = get_wavenumbers(grid, row, column)
    x_flux_hat, y_flux_hat = load_mode_pair(grid, row, column)
    return multiply_by_i(x_flux_hat * kx + y_flux_hat * ky) * -0.5


def _list_steps(index: int) -> list[Stage | Transform]:
    doubled = index + DOUBLED_GRID
    return [
        Transform(Direction.INVERSE, index, 1, VORTICITY_PLANE),
        Transform(Direction.FORWARD, doubled, 1, VORTICITY_PLANE, is_padded=True),
        Stage(induce_velocity, (doubled,)),
        Transform(Direction.INVERSE, doubled, 2, VELOCITY_PLANES, is_padded=True),
        Stage(compute_vorticity_flux, (index,)),
        Transform(Direction.FORWARD, index, 2, VELOCITY_PLANES),
    ]


FREE_SPACE_VORTICITY = Scheme(
    dimensions=2,
    list_steps=_list_steps,
    load_term=load_advection,
    build_table=build_biot_savart_symbol,
    plane_count=3,
    points_per_mode=2,
    is_curl=True,
)
