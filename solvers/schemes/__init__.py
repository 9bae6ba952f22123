"""Discretisations in space, under the names that `Spec.scheme` gives."""

from solvers.schemes.base import Scheme
from solvers.schemes.burgers_finite_volume import FINITE_VOLUME_BURGERS, LIMITED_BURGERS
from solvers.schemes.burgers_spectral import SPECTRAL_BURGERS
from solvers.schemes.vorticity_free_space import FREE_SPACE_VORTICITY
from solvers.schemes.vorticity_periodic import PERIODIC_VORTICITY

# The porous medium has an integrator of its own.
SCHEMES: dict[str, Scheme] = {
    "navier-stokes": FREE_SPACE_VORTICITY,
    "burgers": FINITE_VOLUME_BURGERS,
    "periodic navier-stokes": PERIODIC_VORTICITY,
    "periodic burgers": SPECTRAL_BURGERS,
    "fixed burgers": LIMITED_BURGERS,
    "fixed periodic burgers": LIMITED_BURGERS,
    "heat": Scheme(dimensions=1, points_per_mode=2, mean_speed=0.0),
    "heat-2d": Scheme(dimensions=2, points_per_mode=2, mean_speed=0.0),
}
