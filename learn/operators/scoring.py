"""An operator's error against the exact solution from the true profile, and the post's measure."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

import solvers
from learn.operators.model import JUDGED_UNTIL, Operator
from learn.operators.profiles import AMPLITUDE
from learn.operators.sampler import (
    DIFFUSIVITY,
    LATEST,
    POINTS_PER_FUNCTION,
    TEMPERATURE,
    Points,
    ResidualSampler,
)
from solvers.spec import Spec

HELD_OUT, GRID = 128, 129
VALIDATION_SEED = 2**63  # which no run can have
POSTS_EARLIEST = 0.01  # it takes no residual before this τ


def process(length_scale: float, samples: int, seed: int) -> Spec:
    """The solvers draw it in another way than the sampler does, and as whole functions."""
    initial = {"kind": "gaussian-process", "length_scale": length_scale, "amplitude": AMPLITUDE}
    times = (JUDGED_UNTIL * np.linspace(0, 1, 33) ** 2).tolist()
    return solvers.load_spec(
        {"equation": "heat", "domain": "dirichlet", "length": 1.0, "times": times}
        | {"samples": samples, "seed": seed, "initial": initial}
        | {"tolerance": 1e-7, "store_resolution": GRID}
    )


def at_sensors(spec: Spec, sensors: int) -> np.ndarray:
    x = np.linspace(0, 1, sensors)
    return spec.draw_problems(range(spec.samples)).evaluate(x)


class Truth(NamedTuple):
    times: np.ndarray
    x: np.ndarray
    profiles: np.ndarray  # (function, sensor)
    values: np.ndarray  # (function, time, x)

    def part(self, functions: slice) -> "Truth":
        return self._replace(profiles=self.profiles[functions], values=self.values[functions])

    def predicted(self, model: Operator) -> np.ndarray:
        """Each function has a κ and a T_s of its own."""
        rng, found = np.random.default_rng(0), []
        x = np.broadcast_to(self.x, self.values.shape[1:])
        for profile in self.profiles:
            rate, ambient = rng.uniform(-1, 1, 2)
            if len(profile) == 1:  # T₀ is within the same range as T_s
                ambient = ambient * (1 - abs(profile[0]) / 2) - profile[0] / 2
            points = model.points(x, self.times[:, None], DIFFUSIVITY**rate, TEMPERATURE * ambient)
            found.append(model.solution(profile, x, points))
        return np.reshape(found, self.values.shape)

    def errors(self, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each function's relative L² error over space and time, and RelMSE at each time."""
        gap, size = (np.square(u).sum(axis=2) for u in (predicted - self.values, self.values))
        whole = np.trapezoid(gap, self.times) / np.trapezoid(size, self.times)
        return np.sqrt(whole), gap.sum(axis=0) / size.sum(axis=0)


@lru_cache(maxsize=8)
def heat_truth(length_scale: float, sensors: int, samples: int = HELD_OUT, seed: int = 0) -> Truth:
    data = solvers.solve(process(length_scale, samples, seed), "cpu")
    return Truth(data.times, data.layout.axes[0], at_sensors(data.spec, sensors), data.field)


def cooling_truth() -> Truth:
    times, rng = LATEST * np.linspace(0, 1, 65) ** 2, np.random.default_rng(0)
    profiles = np.subtract(*rng.uniform(-1, 1, (2, HELD_OUT, 1)))
    return Truth(times, np.zeros(1), profiles, profiles[:, None] * np.exp(-times)[:, None])


class Residuals:
    """On points that no training has seen, and on `fresh` functions or the sampler's own."""

    def __init__(self, sampler: ResidualSampler, points: int, fresh: bool) -> None:
        draw, count = sampler.draw(points, VALIDATION_SEED, 0, fresh), points // POINTS_PER_FUNCTION
        self._profiles, self._at = draw.profiles[:count], Points(*(p[:count] for p in draw.points))
        self._curves = sampler.curves(self._profiles, draw.place[:count])

    def __call__(self, model: Operator) -> dict[str, float]:
        """A relative residual is rms(r)/(rms(u_τ) + rms(u_xx))."""
        with torch.enable_grad():
            sides = model.sides(self._profiles.float(), self._at, *self._curves).detach()[1:]

        def relative(both: torch.Tensor) -> float:
            return float((both[0] - both[1]).norm() / (both[0].norm() + both[1].norm()))

        return {
            "validation loss": float((sides[0] - sides[1]).square().mean()),
            "relative residual": relative(sides[:, self._at.tau >= POSTS_EARLIEST]),
            "relative residual from 0": relative(sides),
        }
