"""A perceptron's squared error and its gradients, in one pass over blocks of points on a CPU.

A block's activations stay in cache from the forward pass to the backward one. It is float32
throughout. Rows hold a point's features, and are a whole number of panels long, or narrow.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import register_jitable

from solvers.backends.simd import VECTOR_BYTES, Memory, Vector, compiled, emitted

PANEL = 64 if VECTOR_BYTES == 64 else 16  # floats: six rows of them fill the registers
NARROW = VECTOR_BYTES // 2  # the one length that a row may have below that
BLOCK = 96  # points
f32: Any = np.float32

contracted = register_jitable(
    _nrt=False, error_model="numpy", forceinline=True, fastmath={"contract"}
)


@emitted
def _tile(
    rows: int, depth: ir.Value, left: Memory, row_stride: ir.Value, depth_stride: ir.Value,
    right: Memory, start: Memory, start_stride: ir.Value, result: Memory, width: ir.Value,
) -> None:  # fmt: skip
    """result = start + left @ right, for a few rows of a panel."""
    builder = left.builder

    def emit(panel: int) -> None:
        places = range(0, panel, left.lanes)
        starts = [(row + at).load() for row in start.series(start_stride, rows) for at in places]
        sums = [cgutils.alloca_once_value(builder, vector.value) for vector in starts]
        with cgutils.for_range(builder, depth) as loop:
            line = right + builder.mul(loop.index, width)
            vectors = [(line + at).load() for at in places]
            factors = (left + builder.mul(loop.index, depth_stride)).series(row_stride, rows)
            pairs = ((vector, f) for f in map(Memory.broadcast, factors) for vector in vectors)
            for total, (vector, factor) in zip(sums, pairs, strict=True):
                grown = vector.times_plus(factor, Vector(builder, builder.load(total)))
                builder.store(grown.value, total)
        targets = (row + at for row in result.series(width, rows) for at in places)
        for target, total in zip(targets, sums, strict=True):
            target.store(Vector(builder, builder.load(total)))

    if NARROW == PANEL:
        return emit(PANEL)
    with builder.if_else(builder.icmp_signed("<", width, width.type(PANEL))) as branches:
        for branch, panel in zip(branches, (NARROW, PANEL), strict=True):
            with branch:
                emit(panel)


@compiled
def product(
    result: Any, left: Any, row_stride: int, depth_stride: int, right: Any,
    start: Any, start_stride: int, rows: int, depth: int, width: int,
) -> None:  # fmt: skip
    """result = start + left @ right. With a stride of 0, `start` is one row for all."""
    for at in range(0, width, PANEL):
        row = 0
        while row < rows:
            a, b = (left, row * row_stride), (right, at)
            first, c = (start, row * start_stride + at), (result, row * width + at)
            if rows - row >= 6:
                _tile(6, depth, a, row_stride, depth_stride, b, first, start_stride, c, width)
                row += 6
            elif rows - row >= 3:
                _tile(3, depth, a, row_stride, depth_stride, b, first, start_stride, c, width)
                row += 3
            else:
                _tile(1, depth, a, row_stride, depth_stride, b, first, start_stride, c, width)
                row += 1


@contracted
def exp(x: float) -> float:
    """To float32's precision, and inline, since a call would keep its loop from vectorising."""
    x = min(max(x, f32(-80)), f32(80))
    twos = np.rint(x * f32(1.4426950408889634))
    rest = x - twos * f32(0.693359375) + twos * f32(2.12194440054690e-4)  # ln 2, in two parts
    series = f32(1)
    for k in range(7, 0, -1):
        series = f32(1) + series * rest * (f32(1) / f32(k))
    return series * np.int32((np.int32(twos) + 127) << 23).view(f32)


@contracted
def _silu(values: Any, slopes: Any) -> None:
    for k in range(len(values)):
        z = values[k]
        gate = f32(1) / (f32(1) + exp(-z))
        values[k], slopes[k] = z * gate, gate + z * gate * (f32(1) - gate)


@contracted
def gelu(values: Any, slopes: Any) -> None:
    """With the normal distribution of Abramowitz and Stegun, 26.2.17, good to 8e-8."""
    for k in range(len(values)):
        z = values[k]
        density = f32(0.3989422804014327) * exp(f32(-0.5) * z * z)
        t = f32(1) / (f32(1) + f32(0.2316419) * abs(z))
        series = f32(1.781477937) + t * (f32(-1.821255978) + t * f32(1.330274429))
        tail = density * t * (f32(0.319381530) + t * (f32(-0.356563782) + t * series))
        gate = tail if z < 0 else f32(1) - tail
        values[k], slopes[k] = z * gate, gate + z * density


@register_jitable(_nrt=False, fastmath={"reassoc"})
def dot(one: Any, other: Any) -> float:
    total = f32(0)
    for k in range(len(one)):
        total += one[k] * other[k]
    return total


@compiled
def add_scaled(target: Any, factor: float, source: Any) -> None:
    for k in range(len(target)):
        target[k] += factor * source[k]


@compiled
def multiply(target: Any, factors: Any) -> None:
    for k in range(len(target)):
        target[k] *= factors[k]


def scratch_bytes(depth: int, width: int) -> int:
    return 4 * (2 * depth * BLOCK + 1) * width


@compiled
def squared_errors(
    begin: int, end: int, part: int, own: Any,
    inputs: Any, targets: Any, readout: Any, weights: Any, back_weights: Any,
    residuals: Any, gradients: Any, readout_gradients: Any, options: Any,
) -> None:  # fmt: skip
    """Arrays have a first axis of runs. An item is a share of one run's groups of points."""
    groups, shares = targets.shape[1], gradients.shape[1]
    for item in range(begin, end):
        run, share = divmod(item, shares)
        _squared_error(
            groups * share // shares, groups * (share + 1) // shares, own,
            inputs[run], targets[run], readout[run], weights[run], back_weights[run],
            residuals[run], gradients[run, share], readout_gradients[run], options,
        )  # fmt: skip


@compiled
def _squared_error(
    first: int, last: int, own: Any,
    inputs: Any, targets: Any, readout: Any, weights: Any, back_weights: Any,
    residuals: Any, sums: Any, readout_gradients: Any, options: Any,
) -> None:  # fmt: skip
    """Over groups of points, which share a row of `readout`. Gradients are of half the sum.

    `weights` has for each layer a row for each input and then one of biases, and `sums` has their
    gradients. `back_weights` has the layers after the first, with a row for each output. Those and
    `inputs` are flat. `options` are the features, the depth and whether it is GELU.
    """
    features, depth, width, each = options[0], options[1], readout.shape[1], targets.shape[1]
    begin, end, size = each * first, each * last, BLOCK * width
    sums[:] = 0
    zeros = own[2 * depth * size :][:width]
    zeros[:] = 0

    for point in range(begin, end, BLOCK):
        rows = min(BLOCK, end - point)
        source, count, at = inputs[point * features :], features, 0
        for layer in range(depth):
            values, slopes = own[2 * layer * size :][: rows * width], own[(2 * layer + 1) * size :]
            biases = weights[at + count * width :]
            product(values, source, count, 1, weights[at:], biases, 0, rows, count, width)
            if options[2]:
                gelu(values, slopes)
            else:
                _silu(values, slopes)
            source, count, at = values, width, at + (count + 1) * width

        # From here on, a layer's values give way to the gradient with respect to them.
        for row in range(rows):
            group, member = divmod(point + row, each)
            top = source[row * width :][:width]
            residual = residuals[group, member] = dot(top, readout[group]) - targets[group, member]
            add_scaled(readout_gradients[group], residual, top)
            top[:] = 0
            add_scaled(top, residual, readout[group])

        for layer in range(depth - 1, -1, -1):
            change = own[2 * layer * size :][: rows * width]
            multiply(change, own[(2 * layer + 1) * size :])
            below = own[2 * (layer - 1) * size :] if layer else inputs[point * features :]
            count = width if layer else features
            at -= (count + 1) * width
            product(sums[at:], below, 1, count, change, sums[at:], width, count, rows, width)
            for row in range(rows):
                add_scaled(sums[at + count * width :][:width], f32(1), change[row * width :])
            if layer:
                back = back_weights[(layer - 1) * width * width :]
                product(below, change, width, 1, back, zeros, 0, rows, width, width)
