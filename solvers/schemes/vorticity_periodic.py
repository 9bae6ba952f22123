"""Pseudo-spectral advection of periodic vorticity: N(ω) = −u·∇ω.

Basdevant's form, u·∇ω = (∂ₓ² − ∂ᵧ²)(uv) + ∂ₓ∂ᵧ(v² − u²), takes one complex transform each way,
since (u + iv)² holds both products. The mean of ω induces no velocity.
"""

from solvers.backends.programs import Direction, Transform
from solvers.backends.simd import inline
from solvers.backends.spectra import (
    Grid,
    get_wavenumbers,
    load_mode_pair,
    store_mode_pair,
)
from solvers.backends.vectors import ComplexVector, multiply_by_i
from solvers.schemes.base import Scheme


@inline
def store_velocity(grid: Grid, row: int, column: int, omega_hat: ComplexVector) -> None:
    kx, ky = get_wavenumbers(grid, row, column)
    rotated_stream = multiply_by_i(omega_hat) * (1.0 / max(kx * kx + ky * ky, 1.0))
    store_mode_pair(grid, row, column, rotated_stream * ky, rotated_stream * -kx)


@inline
def multiply_velocities(velocity: ComplexVector) -> ComplexVector:
    u = velocity.real
    v = velocity.imag
    return complex(u * v, (v - u) * (v + u))


@inline
def load_advection(grid: Grid, row: int, column: int) -> ComplexVector:
    kx, ky = get_wavenumbers(grid, row, column)
    shear_hat, normal_hat = load_mode_pair(grid, row, column)
    return (shear_hat * (kx * kx - ky * ky) + normal_hat * (kx * ky)) * 0.5


PERIODIC_VORTICITY = Scheme(
    dimensions=2,
    list_steps=lambda index: [
        Transform(Direction.ROUND_TRIP, index, 2, product=multiply_velocities)
    ],
    store_inputs=store_velocity,
    load_term=load_advection,
    is_curl=True,
    mean_speed=0.0,
    derivative_count=2,
)
