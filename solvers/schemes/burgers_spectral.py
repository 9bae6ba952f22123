"""Pseudo-spectral advection for periodic Burgers: N(u) = −(u²/2)ₓ."""

from solvers.backends.programs import Direction, Transform
from solvers.backends.simd import inline
from solvers.backends.spectra import Grid, get_wavenumbers, load_modes
from solvers.backends.vectors import ComplexVector, multiply_by_i
from solvers.schemes.base import Scheme


@inline
def square_values(u: ComplexVector) -> ComplexVector:
    return complex(u.real * u.real, u.imag * u.imag)


@inline
def load_advection(grid: Grid, row: int, column: int) -> ComplexVector:
    _, k = get_wavenumbers(grid, row, column)
    return multiply_by_i(load_modes(grid, row, column)) * (k * -0.5)


SPECTRAL_BURGERS = Scheme(
    dimensions=1,
    list_steps=lambda index: [Transform(Direction.ROUND_TRIP, index, product=square_values)],
    load_term=load_advection,
    mean_speed=1.0,
)
