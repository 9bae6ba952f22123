"""The equations: physics only. How each is discretised is in `solvers.schemes`."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from solvers import exact
from solvers.similarity import Similarity


@dataclass(frozen=True)
class Equation:
    title: str
    words: str  # with places for the domain and for drag and forcing
    quantity: str
    dimensions: int
    domains: tuple[str, ...]
    similarity: Similarity
    invariant: str  # the name of the field's integral, which is conserved
    attractor_name: str
    attractor: Callable[..., np.ndarray]  # (t, *x, invariant, viscosity): the long-time limit
    exponent: int = 1  # what diffuses is this power of the field


def _heat_kernel(t: np.ndarray, *rest: np.ndarray) -> np.ndarray:
    *x, heat, viscosity = rest
    return heat * exact.heat_kernel(t, *x, viscosity=float(viscosity))


def _porous_medium(m: int) -> Equation:
    return Equation(
        title=f"Porous medium, m = {m}",
        words=(f"the porous medium equation {{domain}}: du/dt = viscosity * d^2(u^{m})/dx^2"),
        quantity="density",
        dimensions=1,
        domains=("unbounded",),
        similarity=Similarity(alpha=1 / (m + 1), beta=1 / (m + 1)),
        invariant="mass",
        attractor_name="Barenblatt profile",
        attractor=partial(exact.barenblatt, exponent=m),
        exponent=m,
    )


_HEAT = Equation(
    title="Heat",
    words="the heat equation {domain}: du/dt = viscosity * laplacian(u)",
    quantity="temperature",
    dimensions=1,
    domains=("unbounded", "periodic", "dirichlet"),
    similarity=Similarity(alpha=0.5, beta=0.5),
    invariant="heat",
    attractor_name="heat kernel",
    attractor=_heat_kernel,
)

# A suffix such as -2d or -3 marks a form that other keys of a spec choose.
EQUATIONS: dict[str, Equation] = {
    "navier-stokes": Equation(
        title="Navier–Stokes",
        words=(
            "2D incompressible Navier-Stokes vorticity {domain}: "
            "dw/dt + u.grad(w) = viscosity * laplacian(w){sources}, with div(u) = 0 and "
            "w = d(u_y)/dx - d(u_x)/dy, so that a positive vortex turns anticlockwise"
        ),
        quantity="vorticity",
        dimensions=2,
        domains=("unbounded", "periodic"),
        similarity=Similarity(alpha=1.0, beta=0.5),
        invariant="circulation",
        attractor_name="Oseen vortex",
        attractor=exact.lamb_oseen,
    ),
    "burgers": Equation(
        title="Burgers",
        words="viscous Burgers {domain}: du/dt + d(u^2/2)/dx = viscosity * d^2u/dx^2",
        quantity="velocity",
        dimensions=1,
        domains=("unbounded", "periodic"),
        similarity=Similarity(alpha=0.5, beta=0.5),
        invariant="mass",
        attractor_name="diffusion wave",
        attractor=exact.diffusion_wave,
    ),
    "heat": _HEAT,
    "heat-2d": replace(
        _HEAT, dimensions=2, domains=("unbounded", "periodic"), similarity=Similarity(1.0, 0.5)
    ),
    **{f"porous-medium-{m}": _porous_medium(m) for m in (2, 3)},
}


def known_name(name: str) -> str:
    """That of a spec's `equation`."""
    names = dict.fromkeys(re.sub(r"-\dd?$", "", each) for each in EQUATIONS)
    if name.lower() not in names:
        raise ValueError(f"should be one of {', '.join(names)} (got {name!r:.60})")
    return name.lower()
