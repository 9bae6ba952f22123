"""The mean over points of a chain of 1D convolutions with GELU, and its gradients, on a CPU.

A row holds a point's channels, and rows of zeros lie beyond both ends. The inputs of one point are
then a run of memory, so a convolution is a product whose rows overlap.
"""

from typing import Any

from learn.models.fused_kernel import NARROW, add_scaled, f32, gelu, multiply, product
from solvers.backends.simd import compiled

TAPS, MARGIN = 5, 2


@compiled
def padded(channels: int) -> int:
    return channels if channels == 1 else -(-channels // NARROW) * NARROW


def scratch_bytes(width: int) -> int:
    return 4 * (2 * TAPS * width + 2) * width


@compiled
def forward(
    begin: int, end: int, part: int, own: Any,
    profiles: Any, weights: Any, scale: Any, channels: Any, kept: Any, means: Any,
) -> None:  # fmt: skip
    """`weights` has each layer's (output, input, tap), to be scaled, and then its biases.

    `kept` (layer, profile, 2, flat) gets each layer's values and slopes. `profiles` have margins.
    """
    points, at = profiles.shape[1] - 2 * MARGIN, 0
    for layer in range(len(channels) - 1):
        inputs, outputs = channels[layer], channels[layer + 1]
        stride, width = padded(inputs), padded(outputs)
        biases = own[TAPS * stride * width :]
        own[: (TAPS * stride + 1) * width] = 0
        for output in range(outputs):
            biases[output] = weights[at + outputs * inputs * TAPS + output]
            for source in range(inputs):
                for tap in range(TAPS):
                    weight = weights[at + (output * inputs + source) * TAPS + tap]
                    own[(tap * stride + source) * width + output] = weight * scale[0]
        at += outputs * (inputs * TAPS + 1)

        for profile in range(begin, end):
            below = kept[layer - 1, profile, 0] if layer else profiles[profile]
            values, slopes = _within(kept[layer, profile], points, width)
            product(values, below, stride, 1, own, biases, 0, points, TAPS * stride, width)
            gelu(values, slopes)

    for profile in range(begin, end):
        means[profile] = 0
        for row in range(MARGIN, MARGIN + points):
            add_scaled(means[profile], f32(1) / f32(points), kept[-1, profile, 0][row * width :])


@compiled
def backward(
    begin: int, end: int, part: int, own: Any,
    profiles: Any, weights: Any, scale: Any, channels: Any, kept: Any, wanted: Any, gradients: Any,
) -> None:  # fmt: skip
    """From the gradient `wanted` of the means, with a row of `gradients` for each thread.

    A layer's values in `kept` give way to the gradient with respect to them.
    """
    points, at = profiles.shape[1] - 2 * MARGIN, len(weights)
    for profile in range(begin, end):
        top, _ = _within(kept[-1, profile], points, padded(channels[-1]))
        top[:] = 0
        for row in range(points):
            into = top[row * padded(channels[-1]) :][: channels[-1]]
            add_scaled(into, f32(1) / f32(points), wanted[profile])

    for layer in range(len(channels) - 2, -1, -1):
        inputs, outputs = channels[layer], channels[layer + 1]
        stride, width = padded(inputs), padded(outputs)
        size, at = TAPS * stride * width, at - outputs * (inputs * TAPS + 1)
        own[: 2 * size + width + stride] = 0
        sums, bias_sums, zeros = own[size:], own[2 * size :][:width], own[2 * size + width :]
        for output in range(outputs):
            for source in range(inputs):
                for tap in range(TAPS):
                    weight = weights[at + (output * inputs + source) * TAPS + tap]
                    own[((TAPS - 1 - tap) * width + output) * stride + source] = weight * scale[0]

        for profile in range(begin, end):
            change, slopes = _within(kept[layer, profile], points, width)
            multiply(change, slopes)
            below = kept[layer - 1, profile, 0] if layer else profiles[profile]
            product(sums, below, 1, stride, change, sums, width, TAPS * stride, points, width)
            for row in range(points):
                add_scaled(bias_sums, f32(1), change[row * width :])
            if layer:
                into, around = below[MARGIN * stride :], kept[layer, profile, 0]
                product(into, around, width, 1, own, zeros, 0, points, TAPS * width, stride)

        found = gradients[part, at:]
        for output in range(outputs):
            found[outputs * inputs * TAPS + output] = bias_sums[output]
            for source in range(inputs):
                for tap in range(TAPS):
                    total = sums[(tap * stride + source) * width + output]
                    found[(output * inputs + source) * TAPS + tap] = total * scale[0]


@compiled
def _within(pair: Any, points: int, width: int) -> tuple[Any, Any]:
    """The values and slopes between the margins, which it clears."""
    values, margin, size = pair[0], MARGIN * width, points * width
    values[:margin] = 0
    values[margin + size : 2 * margin + size] = 0
    return values[margin : margin + size], pair[1][:size]
