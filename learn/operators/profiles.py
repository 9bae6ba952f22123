"""Initial profiles on [0, 1]: their Gaussian process, and the curve through a few values."""

from functools import cache

import numpy as np
from scipy.interpolate import BSpline, make_interp_spline

AMPLITUDE = 0.5


@cache
def principal_modes(length_scale: float, sensors: int) -> tuple[np.ndarray, np.ndarray]:
    """Of the process that is zero at both ends: falling deviations, and orthonormal rows."""
    x = np.linspace(0, 1, sensors)
    kernel = np.exp(-(((x[:, None] - x) / length_scale) ** 2) / 2)
    ends = kernel[[0, -1]]
    conditioned = kernel - ends.T @ np.linalg.solve(ends[:, [0, -1]], ends)
    variances, vectors = np.linalg.eigh(conditioned[1:-1, 1:-1])
    modes = np.pad(vectors.T[::-1], ((0, 0), (1, 1)))
    # The rest is rounding, which a second derivative would magnify.
    deviations = AMPLITUDE * np.sqrt(variances * (variances > 1e-13 * variances[-1]))[::-1]
    return deviations, modes * np.sign(modes @ (1 + x) ** 9)[:, None]


def through(values: np.ndarray) -> BSpline:
    """A spline through equally spaced values (…, n). It gives (…, points)."""
    values = np.repeat(values, 2, -1) if values.shape[-1] == 1 else values
    count = values.shape[-1]
    return make_interp_spline(np.linspace(0, 1, count), values, k=min(5, count - 1), axis=-1)


def inverse_laplacian(x: np.ndarray) -> np.ndarray:
    """On even cells. In L² over space and time, an error is at most this of its residual."""
    return np.minimum.outer(x, x) * (1 - np.maximum.outer(x, x)) / len(x)
