"""Burgers by the kind of scheme that made PDEBench: explicit and second order.

Slopes are limited by the monotonised central rule, the flux is Rusanov's, and a step is a
predictor over half of it and a corrector.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bench.baselines.base import BaselineRun, BaselineSettings, bind_batches
from solvers import Spec
from solvers.backends import select_backend


def prepare_run(spec: Spec, settings: BaselineSettings, device: str) -> BaselineRun:
    """Frames after t = 0, on its own cells. With 0 `steps` it only compiles."""
    cell = spec.space.length / settings.size
    grid = np.zeros((1, 1)), np.array([cell]), settings.size
    starts = spec.draw_problems(range(spec.samples)).sample_grids(select_backend("cpu"), *grid)[
        :, 0
    ]
    shared = cell, spec.viscosity, spec.times[1], len(spec.times) - 1
    controls = np.array(settings.cfl, spec.dtype), np.array(settings.steps > 0)
    return bind_batches(
        _solve_sample, np.array(starts, spec.dtype), settings, device, *shared, *controls
    )


def _solve_sample(
    start: Any, cell: float, viscosity: float, interval: float, frames: int, cfl: Any, moving: Any
) -> Any:
    def rate(u: Any) -> Any:
        padded = jnp.concatenate([u[-2:], u, u[:2]])
        jump = padded[1:] - padded[:-1]
        behind, ahead = jump[:-1], jump[1:]
        steepest = jnp.minimum(2 * jnp.minimum(abs(behind), abs(ahead)), abs(behind + ahead) / 2)
        slope = jnp.where(behind * ahead > 0, jnp.copysign(steepest, ahead), 0)
        left, right = padded[1:-2] + slope[:-1] / 2, padded[2:-1] - slope[1:] / 2
        flux = (left**2 + right**2 - abs(left + right) * (right - left)) / 4
        flux -= viscosity / cell * jump[1:-1]
        return (flux[:-1] - flux[1:]) / cell

    def frame(u: Any, _: None) -> tuple[Any, Any]:
        # The top speed never grows, so once a frame is often enough to look at it.
        speed = jnp.fmin(abs(u).max(), abs(start).max())  # which an unstable run exceeds
        longest = cfl * jnp.minimum(cell / speed, cell**2 / (2 * viscosity))
        steps = jnp.ceil(interval / longest)
        dt = interval / steps
        u = jax.lax.fori_loop(
            0, moving * steps.astype(int), lambda _, u: u + dt * rate(u + dt / 2 * rate(u)), u
        )
        return u, u

    return jax.lax.scan(frame, start, length=frames)[1]
