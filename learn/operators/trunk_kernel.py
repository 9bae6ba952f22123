"""`Trunk.squared_error` and its gradients on a CPU, a function's points at a time, in cache.

A layer's jets are three blocks of rows, one after the other: values, slopes and changes.
"""

from typing import Any

from learn.models.fused_kernel import add_scaled, contracted, dot, exp, f32, product
from solvers.backends.simd import compiled


def scratch_bytes(points: int, depth: int, width: int) -> int:
    return 4 * ((2 * depth + 2) * 3 * points + 4) * width


@contracted
def _forward(outputs: Any, sums: Any, bias: Any, film: Any, row: int, block: int) -> None:
    gain, shift = film[0], film[1]
    z, z_x, z_d = sums[row:], sums[block + row :], sums[2 * block + row :]
    y, y_x, y_d = outputs[row:], outputs[block + row :], outputs[2 * block + row :]
    for k in range(len(gain)):
        doubled = f32(2) * ((f32(1) + gain[k]) * (z[k] + bias[k]) + shift[k])
        y[k] = f32(1) - f32(2) / (f32(1) + exp(doubled))
    for k in range(len(gain)):
        y_x[k] = (f32(1) - y[k] * y[k]) * (f32(1) + gain[k]) * z_x[k]
    for k in range(len(gain)):
        flat, scale = f32(1) - y[k] * y[k], f32(1) + gain[k]
        y_d[k] = scale * (flat * z_d[k] + f32(2) * y[k] * y_x[k] * z_x[k])


@contracted
def _backward(
    wanted: Any, outputs: Any, sums: Any, bias: Any, film: Any, row: int, block: int,
    found: Any, bias_gradient: Any, film_gradient: Any,
) -> None:  # fmt: skip
    """From the gradient of the `outputs` to that of the `sums`, in `found`.

    Each loop writes one array, or its checks for overlap would keep it from vectorising.
    """
    gain, y = film[0], outputs[row:]
    z, z_x, z_d = sums[row:], sums[block + row :], sums[2 * block + row :]
    g, g_x, g_d = wanted[row:], wanted[block + row :], wanted[2 * block + row :]
    f, f_x, f_d = found[row:], found[block + row :], found[2 * block + row :]
    for k in range(len(gain)):
        slope, change = (f32(1) + gain[k]) * z_x[k], (f32(1) + gain[k]) * z_d[k]
        bend = g_d[k] * slope * slope * (f32(1) - f32(3) * y[k] * y[k])
        bend -= y[k] * (g_x[k] * slope + g_d[k] * change)
        f[k] = (f32(1) - y[k] * y[k]) * (g[k] + f32(2) * bend)
    for k in range(len(gain)):
        slope = (f32(1) + gain[k]) * z_x[k]
        f_x[k] = (f32(1) - y[k] * y[k]) * (g_x[k] + f32(4) * g_d[k] * y[k] * slope)
    for k in range(len(gain)):
        f_d[k] = (f32(1) - y[k] * y[k]) * g_d[k]
    gain_gradient = film_gradient[0]
    for k in range(len(gain)):
        gain_gradient[k] += f[k] * (z[k] + bias[k]) + f_x[k] * z_x[k] + f_d[k] * z_d[k]
    add_scaled(film_gradient[1], f32(1), f)
    for part in (f, f_x, f_d):
        for k in range(len(gain)):
            part[k] *= f32(1) + gain[k]
    add_scaled(bias_gradient[: len(gain)], f32(1), f)


@compiled
def squared_error(
    begin: int, end: int, part: int, own: Any,
    jets: Any, film: Any, mix: Any, targets: Any, weights: Any, back_weights: Any,
    residuals: Any, gradients: Any, film_gradients: Any,
) -> None:  # fmt: skip
    """Gradients are of half the sum, with a row of `gradients` for each thread.

    `weights` has for each layer a row for each input and one of biases, and then a row for each
    output. `back_weights` has the hidden layers after the first, with a row for each output.
    """
    (_, depth, _, width), (_, points, outputs) = film.shape, targets.shape
    rows, block, totals = 3 * points, points * width, gradients[part]
    features, size = jets.shape[1] // rows, 3 * block
    wanted, found = own[2 * depth * size :][:size], own[(2 * depth + 1) * size :][:size]
    spare = own[(2 * depth + 2) * size :]
    zeros, mixed, back = spare[:width], spare[width : 2 * width], spare[2 * width : 3 * width]
    zeros[:] = 0

    for function in range(begin, end):
        source, inputs, at = jets[function], features, 0
        for layer in range(depth):
            sums, results = own[2 * layer * size :], own[(2 * layer + 1) * size :]
            product(sums, source, inputs, 1, weights[at:], zeros, 0, rows, inputs, width)
            bias = weights[at + inputs * width :]
            for row in range(0, block, width):
                _forward(results, sums, bias, film[function, layer], row, block)
            source, inputs, at = results, width, at + (inputs + 1) * width

        wanted[:] = 0
        for point in range(points):
            mixed[:], back[:] = 0, 0
            for order in range(3):
                add_scaled(
                    mixed, mix[function, order, point], source[order * block + point * width :]
                )
            for output in range(outputs):
                readout = weights[at + output * width :]
                residual = dot(mixed, readout) - targets[function, point, output]
                residuals[function, point, output] = residual
                add_scaled(totals[at + output * width :][:width], residual, mixed)
                add_scaled(back, residual, readout)
            for order in range(3):
                into = wanted[order * block + point * width :][:width]
                add_scaled(into, mix[function, order, point], back)

        for layer in range(depth - 1, -1, -1):
            sums, results = own[2 * layer * size :], own[(2 * layer + 1) * size :]
            below = own[(2 * layer - 1) * size :] if layer else jets[function]
            inputs = width if layer else features
            at -= (inputs + 1) * width
            bias, bias_gradient = weights[at + inputs * width :], totals[at + inputs * width :]
            for row in range(0, block, width):
                _backward(
                    wanted, results, sums, bias, film[function, layer], row, block,
                    found, bias_gradient, film_gradients[function, layer],
                )  # fmt: skip
            product(totals[at:], below, 1, inputs, found, totals[at:], width, inputs, rows, width)
            if layer:
                transposed = back_weights[(layer - 1) * width * width :]
                product(wanted, found, width, 1, transposed, zeros, 0, rows, width, width)
