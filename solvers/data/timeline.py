"""Interpolation between the frames of one sample."""

import numpy as np

from solvers.backends import Array, Backend, select_backend
from solvers.data.interpolation import lagrange_stencils
from solvers.fourier import TINY
from solvers.initial_conditions.problems import InitialValueProblems
from solvers.spec import Spec


class Timeline:
    """Polynomials in the logarithm of the solution's age, in which diffusion runs at an even pace.

    Jumps have no age, so their frame at t = 0 is left out, and earlier times get the next frame.
    """

    def __init__(self, spec: Spec, problem: InitialValueProblems, frames: np.ndarray) -> None:
        self.age = float(problem.ages[0]) + spec.warmup
        skipped = int(self.age + spec.times[0] == 0)
        self.times = np.array(spec.times[skipped : len(frames)])
        self.frames = frames[skipped:]

    def stencils(self, backend: Backend, t: Array, width: int) -> tuple[Array, Array]:
        """For each time, the first of `width` consecutive frames and their weights."""
        xp = backend.xp
        nodes = xp.asarray(self._clock(np, self.times))
        clock = self._clock(xp, xp.maximum(xp.asarray(t, np.float64), float(self.times[0])))
        below = xp.searchsorted(nodes, clock, side="right") - 1
        return lagrange_stencils(backend, nodes, clock, below, width)

    def frame_at(self, t: float, width: int) -> tuple[np.ndarray, float]:
        """The frame at t and its relative error, judged by a wider stencil. On the host."""
        if len(self.times) < width + 2 or t < self.times[0]:
            return np.zeros(self.frames.shape[1:]), np.inf
        narrow, wide = (self._mix(t, each) for each in (width, width + 2))
        scale = abs(wide).max() + TINY
        gap, size = (np.square(part / scale).sum() for part in (wide - narrow, wide))
        return wide, float(np.sqrt(gap / (size + TINY)))

    def _mix(self, t: float, width: int) -> np.ndarray:
        (first,), (weights,) = self.stencils(select_backend("cpu"), np.array([t]), width)
        return np.einsum("t,t...->...", weights, self.frames[first : first + width])

    def _clock(self, xp: Array, t: Array) -> Array:
        return xp.log1p((t - float(self.times[0])) / (self.age + float(self.times[0])))
