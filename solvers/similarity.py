"""The change to self-similar variables, for solver, store and learner alike."""

from dataclasses import dataclass
from typing import Any

import numpy as np

Array = Any  # NumPy, CuPy or PyTorch; pass the matching module as `xp`


@dataclass(frozen=True)
class Similarity:
    """ξ = (x − center)/g^β, τ = log g and u(x, t) = g^(−α) U(ξ, τ), with g = 1 + t/time_origin.

    The defaults give the paper's variables. At t = 0 the two sets of variables share a scale.
    """

    alpha: float
    beta: float
    time_origin: float = 1.0
    center: tuple[float, ...] = (0.0, 0.0)

    def length_scale(self, t: Array) -> Array:
        return (1 + t / self.time_origin) ** self.beta

    def amplitude_scale(self, t: Array) -> Array:
        """The factor that turns U into u."""
        return (1 + t / self.time_origin) ** -self.alpha

    def tau(self, t: Array, xp: Any = np) -> Array:
        return xp.log1p(t / self.time_origin)

    def time(self, tau: Array, xp: Any = np) -> Array:
        return self.time_origin * xp.expm1(tau)

    def xi(self, t: Array, *x: Array) -> list[Array]:
        scale = self.length_scale(t)
        return [(axis - center) / scale for axis, center in zip(x, self.center, strict=False)]

    def x(self, t: Array, *xi: Array) -> list[Array]:
        scale = self.length_scale(t)
        return [center + axis * scale for axis, center in zip(xi, self.center, strict=False)]
