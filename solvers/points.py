"""The arguments of `evaluate` and `predict`."""

import numpy as np
from numpy.typing import ArrayLike

from solvers.errors import InputError


def physical_points(
    dimensions: int, t: ArrayLike, x: ArrayLike, y: ArrayLike | None
) -> list[np.ndarray]:
    """t, x and, in 2D, y as finite float64 arrays of one shape."""
    if (y is None) != (dimensions == 1):
        raise InputError(
            f"this problem is {dimensions}D: give {'x and y' if y is None else 'no y'}"
        )
    given = {"t": t, "x": x} if y is None else {"t": t, "x": x, "y": y}
    arrays = [real_array(values, name) for name, values in given.items()]
    try:
        return list(np.broadcast_arrays(*arrays))
    except ValueError:
        shapes = ", ".join(f"{name} {a.shape}" for name, a in zip(given, arrays, strict=True))
        raise InputError(f"shapes do not broadcast: {shapes}") from None


def real_array(values: ArrayLike, name: str) -> np.ndarray:
    """As finite float64 numbers in C order."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{name} has rows of unequal length") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {array.dtype}, not real numbers")
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity")
    return np.asarray(array, float, order="C")


def real_number(value: ArrayLike, name: str, above: float = -np.inf) -> float:
    if (array := real_array(value, name)).size != 1 or not array.item() > above:
        bound = f" above {above:g}" * (above > -np.inf)
        raise InputError(f"{name} is one number{bound}, not {value!r:.60}")
    return array.item()
