"""Exact solutions. They check the solvers, so they share no code with them.

Times and points are physical and broadcast against each other.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import beta, erfcx, log_ndtr, logsumexp

from solvers.errors import InputError


def heat_kernel(t: ArrayLike, *x: ArrayLike, viscosity: float = 1.0) -> np.ndarray:
    """The solution of u_t = νΔu from a unit point mass at t = 0, in len(x) dimensions."""
    spread = _spread(t, viscosity)
    radius_squared = sum(np.asarray(axis, float) ** 2 for axis in x)
    return np.exp(-radius_squared / spread) / (np.pi * spread) ** (len(x) / 2)


def lamb_oseen(
    t: ArrayLike, x: ArrayLike, y: ArrayLike, circulation: float = 1.0, viscosity: float = 1.0
) -> np.ndarray:
    """The vorticity of a point vortex released at the origin at t = 0.

    A Gaussian A·exp(−r²/w²) is this vortex with circulation πAw² at t = w²/4ν.
    """
    return circulation * heat_kernel(t, x, y, viscosity=viscosity)


def diffusion_wave(
    t: ArrayLike, x: ArrayLike, mass: float = 1.0, viscosity: float = 1.0
) -> np.ndarray:
    """Burgers' solution from a point mass at t = 0: the long-time limit for data of that mass."""
    if mass < 0:
        return -diffusion_wave(t, -np.asarray(x, float), -mass, viscosity)
    spread = _spread(t, viscosity)
    z = np.asarray(x, float) * np.sqrt(2 / spread)
    reynolds = mass / (2 * viscosity)
    log_potential = np.logaddexp(log_ndtr(-z), log_ndtr(z) - reynolds)
    peak = -2 * viscosity * np.expm1(-reynolds) / np.sqrt(np.pi * spread)
    return peak * np.exp(-z * z / 2 - log_potential)


def barenblatt(
    t: ArrayLike, x: ArrayLike, mass: float = 1.0, viscosity: float = 1.0, exponent: int = 2
) -> np.ndarray:
    """The solution of u_t = ν(u^m)_xx from a point mass at t = 0, and the limit for that mass."""
    power, width = 1 / (exponent - 1), (_spread(t, viscosity) / 4) ** (1 / (exponent + 1))
    curvature = (exponent - 1) / (2 * exponent * (exponent + 1))
    top = (mass * np.sqrt(curvature) / beta(0.5, power + 1)) ** (1 / (power + 0.5))
    pressure = np.maximum(top - curvature * (np.asarray(x, float) / width) ** 2, 0)
    return pressure**power / width


def cole_hopf(
    t: ArrayLike, x: ArrayLike, edges: ArrayLike, heights: ArrayLike, viscosity: float = 1.0
) -> np.ndarray:
    """Burgers' solution from heights[i] between edges[i] and edges[i+1], and zero outside.

    It is the mean of the heights, weighted by each piece's share of the heat potential. The
    shares are summed as logarithms, since at small viscosity they span thousands of decades.
    """
    edges, heights = np.asarray(edges, float), np.asarray(heights, float)
    if heights.ndim != 1 or edges.shape != (heights.size + 1,) or np.any(np.diff(edges) <= 0):
        raise InputError("edges must increase and number one more than heights")
    deviation = np.sqrt(_spread(t, viscosity) / 2)[..., None]
    t, x = np.asarray(t, float)[..., None], np.asarray(x, float)[..., None]

    height = np.pad(heights, 1)
    left, right = np.append(-np.inf, edges), np.append(edges, np.inf)
    anchor = np.append(edges[0], edges)
    mass_before_anchor = np.append([0.0, 0.0], np.cumsum(heights * np.diff(edges)))

    def log_integral(edge: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Of a piece's potential, continued to infinity on the far side of z deviations."""
        inner = log_ndtr(z) - height * (x - anchor - height * t / 2) / (2 * viscosity)
        # In a tail those two terms grow like t and cancel, so cancel them by hand.
        tail = np.log(erfcx(-z / np.sqrt(2)) / 2) - ((edge - x) / deviation) ** 2 / 2
        tail -= np.where(height == 0, 0, height * (edge - anchor)) / (2 * viscosity)
        return np.where(z < 0, tail, inner) - mass_before_anchor / (2 * viscosity)

    lower, upper = ((edge - x + height * t) / deviation for edge in (left, right))
    side = np.where(lower > 0, -1, 1)  # integrate from the nearer tail, which keeps its digits
    with np.errstate(divide="ignore", invalid="ignore"):
        first, second = log_integral(left, side * lower), log_integral(right, side * upper)
        log_share = np.maximum(first, second) + np.log(-np.expm1(-abs(first - second)))
    return np.exp(log_share - logsumexp(log_share, axis=-1, keepdims=True)) @ height


def _spread(t: ArrayLike, viscosity: float) -> np.ndarray:
    t = np.asarray(t, float)
    if not (viscosity > 0 and np.all(t > 0)):
        raise InputError("exact solutions need t > 0 and viscosity > 0")
    return np.asarray(4 * viscosity * t)
