"""Values of stored frames at scattered points, by local Lagrange polynomials on any device.

Frames are first refined spectrally, until a short stencil is as accurate as was asked.
"""

import numpy as np

from solvers.backends import Array, Backend, kernel
from solvers.fourier import compute_tail
from solvers.integration.layout import FieldBatch


class FrameTable:
    """Fields refined onto one grid, over as much of the cube ±`radius` as their boxes cover."""

    def __init__(
        self, fields: FieldBatch, width: int, accuracy: float, dtype: type, radius: float = np.inf
    ) -> None:
        backend = fields.backend
        self.backend, self.width, self.dtype = backend, width, dtype
        xp = backend.xp
        # Between the middle nodes, a mode of θ radians a cell is off by less than (θ/2)^width.
        excess = backend.to_host(compute_tail(xp, fields.spectrum)) / accuracy
        theta = np.arange(2, excess.shape[1] + 2) * (2 * np.pi / fields.size)
        refinement = np.where(excess > 1, theta / 2 * excess ** (1 / width), 1).max(axis=1)
        self.spacing = float((fields.spacing / np.maximum(refinement, 1)).min())

        cells = fields.size if fields.is_periodic else fields.size - 1
        far_edge = fields.origin + cells * fields.spacing[:, None]
        low, high = np.clip([fields.origin.min(axis=0), far_edge.max(axis=0)], -radius, radius)
        self.origin = low - self.spacing * (width // 2)
        size = int((high - low).max() / self.spacing) + width + 2
        shape = (len(fields.spectrum), size ** (len(low) - 1), size)
        backend.require_memory(np.prod(shape) * np.dtype(dtype).itemsize, "interpolation")
        self._nodes = xp.arange(size, dtype=dtype)
        self._table = xp.empty(shape, dtype)
        step = backend.get_batch_size(max(size, fields.size) ** len(low))
        for first in range(0, shape[0], step):
            part = slice(first, first + step)
            self._table[part] = fields.resample(self.origin, np.array(self.spacing), size, part)

    def __call__(self, first_frame: Array, frame_weights: Array, *xi: Array) -> Array:
        """Values at points (groups, count). Each group mixes consecutive frames by its weights."""
        xp, last = self.backend.xp, len(self._nodes) - 1
        stencils: list[Array] = []
        inside: Array = True
        for axis, origin in zip(xi, self.origin.tolist(), strict=True):
            position = (axis.ravel() - origin) / self.spacing
            on_grid = xp.clip(position, 0, last)
            inside = inside & (position == on_grid)
            below = on_grid.astype(np.int32)
            stencils += lagrange_stencils(self.backend, self._nodes, on_grid, below, self.width)
        if len(xi) == 1:
            count = xi[0].size
            stencils = [xp.zeros(count, np.int32), xp.ones((count, 1), self.dtype), *stencils]

        values = xp.empty(xi[0].shape, self.dtype)
        arrays = values, self._table, first_frame, frame_weights, *stencils
        self.backend.run_kernel(gather, (1, *values.shape), *arrays)
        return values * xp.reshape(inside, values.shape)


def lagrange_stencils(
    backend: Backend, nodes: Array, points: Array, below: Array, width: int
) -> tuple[Array, Array]:
    """For each point, its stencil's first node and its weights. `below` is the node before it."""
    xp, width = backend.xp, min(width, len(nodes))
    first = xp.clip(below - (width // 2 - 1), 0, len(nodes) - width).astype(np.int32)
    weights = xp.empty((len(points), width), nodes.dtype)
    points = xp.asarray(points, nodes.dtype)
    backend.run_kernel(lagrange_weight, (1, width, len(points)), weights, nodes, points, first)
    return first, weights


@kernel
def lagrange_weight(
    b: int, own: int, p: int, weights: Array, nodes: Array, points: Array, first: Array
) -> None:
    x, start = points[p], first[p]
    above = beneath = type(x)(1)
    for other in range(weights.shape[1]):
        if other != own:
            above *= x - nodes[start + other]
            beneath *= nodes[start + own] - nodes[start + other]
    weights[p, own] = above / beneath


@kernel
def gather(
    b: int, group: int, j: int, values: Array, table: Array, first_t: Array, weight_t: Array,
    first_x: Array, weight_x: Array, first_y: Array, weight_y: Array,
) -> None:  # fmt: skip
    p = group * values.shape[1] + j
    total = zero = type(weight_t[group, 0])(0)
    for t in range(weight_t.shape[1]):
        for x in range(weight_x.shape[1]):
            line = table[first_t[group] + t, first_x[p] + x, first_y[p] :]
            along_y = zero
            for y in range(weight_y.shape[1]):
                along_y += weight_y[p, y] * line[y]
            total += weight_t[group, t] * weight_x[p, x] * along_y
    values[group, j] = total
