"""Fields on even grids, which vanish towards their edges and so are sums of sinc functions.

Places along an axis are counted in cells from its first point.
"""

import math

import numpy as np
import torch
from scipy.special import wofz
from torch import Tensor


def centres(count: int, reach: float) -> np.ndarray:
    """Of so many cells across ±reach."""
    return reach * ((2 * np.arange(count) + 1) / count - 1)


def cube_centres(dimensions: int, count: int, reach: float) -> np.ndarray:
    """The same along each axis: (dimensions, n[, n])."""
    return np.array(np.meshgrid(*[centres(count, reach)] * dimensions, indexing="ij"))


def cells_of(points: Tensor, count: int, reach: float) -> Tensor:
    """The inverse of `centres`, for any points."""
    return (points / reach + 1) * (count / 2) - 0.5


def sinc_weights(cells: Tensor, count: int) -> Tensor:
    """Of each grid point (…, count). It takes one sine for each place, and not for each weight."""
    nearest, nodes = cells.round(), torch.arange(count, dtype=cells.dtype, device=cells.device)
    rest = cells - nearest + 1e-12  # so that a place on a grid point is no 0/0
    sine = torch.sin(math.pi * rest) * (1 - 2 * (nearest % 2)) / math.pi
    offsets = (nearest[..., None] - nodes).add_(rest[..., None])
    return offsets.reciprocal_().mul_(sine[..., None]).mul_(1 - 2 * (nodes % 2))


def values_at(fields: Tensor, cells: Tensor) -> Tensor:
    """Fields (functions, n[, n]) at places (dimensions, functions or 1, points)."""
    first, *others = sinc_weights(cells, fields.shape[1])
    found = first @ fields.reshape(len(fields), fields.shape[1], -1)
    return torch.linalg.vecdot(found, others[0]) if others else found[..., 0]


def along_axes(fields: Tensor, *matrices: Tensor) -> Tensor:
    """With a matrix ([functions,] new points, points) for each axis."""
    if len(matrices) == 1:
        return (fields[:, None] @ matrices[0].mT)[:, 0]
    return matrices[0] @ fields @ matrices[1].mT


def edge_share(fields: Tensor) -> float:
    """The largest size at an edge of fields (functions, n[, n]), over the largest anywhere."""
    edges = [fields.movedim(axis, 0)[[0, -1]].abs().max() for axis in range(1, fields.ndim)]
    return float((torch.stack(edges).max() / fields.abs().max()).nan_to_num(0))


def regridding(source: np.ndarray, target: np.ndarray) -> Tensor:
    """Between even axes. It drops what the target cannot hold, and so keeps the integral."""
    own = source[1] - source[0]
    coarser = max(own, target[1] - target[0])
    return torch.tensor(np.sinc((target[:, None] - source) / coarser) * own / coarser)


def heat_weights(offsets: np.ndarray, age: np.ndarray | float) -> np.ndarray:
    """A grid point's sinc function after heat flow for νt = `age` > 0, in cells."""
    root = np.sqrt(age)
    beyond = wofz(1j * np.pi * root - offsets / (2 * root))  # the waves that the grid lacks
    beyond *= np.exp(-age * np.pi**2 - 1j * np.pi * offsets)
    return (np.exp(-(offsets**2) / (4 * age)) - beyond.real) / (2 * root * np.sqrt(np.pi))
