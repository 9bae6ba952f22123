"""The paper's RelMSE, and rules that learn nothing to hold it against."""

from collections.abc import Callable
from functools import partial

import numpy as np

from learn.flows.grids import cube_centres
from learn.window import Window, stored_box
from solvers.data.dataset import Dataset
from solvers.data.window import require_unbounded
from solvers.errors import InputError

Predictor = Callable[..., np.ndarray]  # (t, x[, y]) → physical values

GRID_POINTS = {1: 1024, 2: 96}


class Scorer:
    """Mean squared error over mean square on |x| ≤ radius·√(1+t), at each frame from t_max on."""

    def __init__(self, dataset: Dataset, window: Window, sample: int = 0) -> None:
        self._dataset, self._window, self._sample = dataset, window, sample
        require_unbounded(dataset)
        physics = dataset.spec.physics
        xi = window_grid(physics.dimensions, window.radius)
        xi = xi[:, np.linalg.norm(xi, axis=0) <= window.radius]
        self.times = dataset.times[dataset.times >= window.t_max]
        if not dataset.times[0] <= window.t_max <= dataset.times[-1]:
            raise InputError(f"the window's end, t = {window.t_max:g}, is outside the stored times")
        self._points = [physics.similarity.x(t, *xi) for t in self.times]
        self._evaluate: Predictor = partial(dataset.evaluate, sample=sample)
        self._truth = self._values(self._evaluate)
        if not np.square(self._truth).sum(axis=1).all():
            raise InputError("the solution is zero on the window, so no error is relative to it")

    def rel_mse(self, predict: Predictor) -> np.ndarray:
        """One figure for each of `times`."""
        error = self._values(predict) - self._truth
        return np.mean(error**2, axis=1) / np.mean(self._truth**2, axis=1)

    def baselines(self) -> dict[str, Predictor]:
        """The long-time limit, and the window's last frame held still in SSV or left to diffuse."""
        spec, t_max = self._dataset.spec, self._window.t_max
        similarity, mass = spec.physics.similarity, self._dataset.integral(self._sample)
        viscosity = self._dataset.parameters(self._sample)["viscosity"]

        def attractor(t: float, *x: np.ndarray) -> np.ndarray:
            return spec.physics.attractor(t + similarity.time_origin, *x, mass, viscosity)

        def frozen(t: float, *x: np.ndarray) -> np.ndarray:
            then = similarity.x(t_max, *similarity.xi(t, *x))
            values = self._evaluate(t_max, *then)
            return values * similarity.amplitude_scale(t) / similarity.amplitude_scale(t_max)

        rules: dict[str, Predictor] = {"attractor": attractor, "frozen": frozen}
        if spec.physics.exponent == 1 and spec.equation != "heat":
            rules["heat"] = self._heat_flow(viscosity)
        return rules

    def _heat_flow(self, viscosity: float) -> Predictor:
        t_max = self._window.t_max
        axes = stored_box(self._dataset, t_max)
        last = self._evaluate(t_max, *np.meshgrid(*axes, indexing="ij"))

        def predict(t: float, *x: np.ndarray) -> np.ndarray:
            spread, spacing = 4 * viscosity * (t - t_max), axes[0][1] - axes[0][0]
            if spread < 2 * spacing**2:  # too short a time for the sum below
                return self._evaluate(t_max, *x)
            values, places = last, []
            for axis, points in zip(axes, np.broadcast_arrays(*x), strict=True):
                distinct, place = np.unique(points, return_inverse=True)
                kernel = np.exp(-((axis[:, None] - distinct) ** 2) / spread)
                values = np.tensordot(values, kernel * spacing / np.sqrt(np.pi * spread), (0, 0))
                places.append(place)
            return values[*places]

        return predict

    def _values(self, predict: Predictor) -> np.ndarray:
        return np.array([predict(t, *x) for t, x in zip(self.times, self._points, strict=True)])


def window_grid(dimensions: int, radius: float) -> np.ndarray:
    """Cell centres (dimensions, n[, n]) of the cube around the window, in ξ."""
    return cube_centres(dimensions, GRID_POINTS[dimensions], radius)
