"""A new equation in one file: u_t + (u²/2)ₓ + (u²/2)ᵧ = νΔu on a periodic square.

It gets the solver's choice of grids and steps, its error estimate, the store and both devices.
"""

from dataclasses import replace

import solvers
from solvers.backends.programs import Direction, Transform
from solvers.backends.simd import inline
from solvers.backends.spectra import Grid, get_wavenumbers, load_modes
from solvers.backends.vectors import ComplexVector, multiply_by_i
from solvers.equations import EQUATIONS
from solvers.schemes import SCHEMES, Scheme


@inline
def square_values(u: ComplexVector) -> ComplexVector:
    return complex(u.real * u.real, u.imag * u.imag)


@inline
def load_advection(grid: Grid, row: int, column: int) -> ComplexVector:
    kx, ky = get_wavenumbers(grid, row, column)
    return multiply_by_i(load_modes(grid, row, column)) * ((kx + ky) * -0.5)


SCHEMES["periodic diagonal-burgers"] = Scheme(
    dimensions=2,
    list_steps=lambda index: [Transform(Direction.ROUND_TRIP, index, product=square_values)],
    load_term=load_advection,
    mean_speed=1.0,
)
EQUATIONS["diagonal-burgers"] = replace(
    EQUATIONS["heat-2d"],
    title="Diagonal Burgers",
    words="du/dt + d(u^2/2)/dx + d(u^2/2)/dy = viscosity * laplacian(u) {domain}",
    domains=("periodic",),
)

if __name__ == "__main__":
    spec = {"equation": "diagonal-burgers", "domain": "periodic", "length": 1.0, "viscosity": 0.03}
    wave = {"kind": "sines", "terms": [{"amplitude": 1, "wavenumber": [1, 2]}]}
    data = solvers.solve(spec | {"times": [0.1], "tolerance": 1e-6, "initial": wave})
    print(data.evaluate(0.1, 0.3, 0.05))
