"""The straight-line pieces of the FFTs of both devices. Each lane transforms a line of its own."""

import cmath
import math
from collections.abc import Callable
from typing import Any

from numba import types

from solvers.backends.factors import RADICES
from solvers.backends.simd import INT32, Complex, inline, intrinsic
from solvers.backends.vectors import (
    ComplexVector,
    conjugate,
    define_intrinsic,
    multiply_by_i,
)


def emit_dft(points: list[Complex], sign: int) -> list[Complex]:
    """Emit Σⱼ xⱼ exp(±2πi jk/n), for n a power of two times an odd prime, or either."""
    size = len(points)
    if size == 1:
        return points
    roots = [cmath.exp(sign * 2j * cmath.pi * k / size) for k in range(size)]
    if size % 2:
        return _emit_odd_dft(points, roots)
    even = emit_dft(points[::2], sign)
    odd = emit_dft(points[1::2], sign)
    low, high = [], []
    for k, term in enumerate(odd):
        if 4 * k >= size and size % 4 == 0:
            term = term.multiply_by_i(sign)
            k_left = k - size // 4
        else:
            k_left = k
        if 8 * k_left == size:  # the factor 1/√2 fuses with the sum and the difference
            term += term.multiply_by_i(sign)
            low.append(term.times_plus(math.sqrt(0.5), even[k]))
            high.append(term.times_plus(-math.sqrt(0.5), even[k]))
            continue
        if k_left:
            term = term.rotate(roots[k_left].real, roots[k_left].imag)
        low.append(even[k] + term)
        high.append(even[k] - term)
    return low + high


def _emit_odd_dft(points: list[Complex], roots: list[complex]) -> list[Complex]:
    """Terms j and n − j share a cosine and, but for its sign, a sine."""
    size = len(points)
    half = range(1, size // 2 + 1)
    sums = {j: points[j] + points[-j] for j in half}
    differences = {j: points[j] - points[-j] for j in half}
    result = [sum(sums.values(), points[0])] * size
    for k in half:
        cosines = points[0]
        sines = differences[1] * roots[k].imag
        for j in half:
            cosines = sums[j].times_plus(roots[j * k % size].real, cosines)
            if j > 1:
                sines = differences[j].times_plus(roots[j * k % size].imag, sines)
        result[k] = cosines + sines.multiply_by_i(1)
        result[-k] = cosines - sines.multiply_by_i(1)
    return result


@intrinsic
def apply_butterfly(
    typing_context: Any, radix: Any, sign: Any, twiddle_order: Any,
    line: Any, first: Any, stride: Any, skew: Any, twiddles: Any, twiddle_stride: Any,
) -> Any:  # fmt: skip
    """Transform in place the complex vectors i = first + q·stride of `line`, for q < `radix`.

    Vector i lies at i + (i >> skew), unless `skew` is the literal 0. Vector q is multiplied by
    the complex number (q − 1)·twiddle_stride of `twiddles`, conjugated if `sign` is negative:
    before the transform if `twiddle_order` is −1, after it if 1, and never if 0. The first three
    arguments are literals.
    """
    if not all(isinstance(literal, types.Literal) for literal in (radix, sign, twiddle_order)):
        return None
    is_skewed = getattr(skew, "literal_value", None) != 0

    def emit(*operands: Any) -> None:
        memory, index, index_stride, shift, factors, factor_stride = operands[3:]
        builder = memory.builder
        if memory.lanes == 1:
            index, index_stride, shift = (builder.trunc(n, INT32) for n in operands[4:7])
        addresses = []
        for _ in range(radix.literal_value):
            position = builder.add(index, builder.lshr(index, shift)) if is_skewed else index
            addresses.append(memory + builder.mul(position, position.type(2 * memory.lanes)))
            index = builder.add(index, index_stride)
        factors = factors.series(builder.add(factor_stride, factor_stride), len(addresses) - 1)

        def apply_twiddles(points: list[Complex], order: int) -> list[Complex]:
            if order != twiddle_order.literal_value:
                return points
            roots = [factor.broadcast_complex() for factor in factors]
            roots = [root if sign.literal_value > 0 else root.conjugate() for root in roots]
            return [points[0], *(z * root for z, root in zip(points[1:], roots, strict=True))]

        points = apply_twiddles([address.load_complex() for address in addresses], -1)
        points = apply_twiddles(emit_dft(points, sign.literal_value), 1)
        for point, address in zip(points, addresses, strict=True):
            address.store_complex(point)

    arguments = radix, sign, twiddle_order, line, first, stride, skew, twiddles, twiddle_stride
    return define_intrinsic(types.void, arguments, emit)


def dispatch_on_radix(define_pass: Callable[[int], Any]) -> Any:
    """Return a compiled `(radix, arguments)` that calls `define_pass(radix)(*arguments)`."""
    by_2, by_3, by_4, by_5, by_6, by_7, by_8 = map(define_pass, RADICES)

    @inline
    def run_pass(radix: int, arguments: tuple) -> None:
        if radix == 8:
            by_8(*arguments)
        elif radix == 4:
            by_4(*arguments)
        elif radix == 6:
            by_6(*arguments)
        elif radix == 3:
            by_3(*arguments)
        elif radix == 5:
            by_5(*arguments)
        elif radix == 7:
            by_7(*arguments)
        else:
            by_2(*arguments)

    return run_pass


@inline
def apply_real_fft_twiddle(
    mode: ComplexVector, mirror: ComplexVector, root: ComplexVector
) -> tuple[ComplexVector, ComplexVector]:
    """Map modes k and n/2 − k of a real line to those of its pairs of points as complex numbers.

    `root` is exp(2πi k/n). With −conj(root) in its place, this is twice the inverse map.
    """
    even = mode + conjugate(mirror)
    odd = multiply_by_i((mode - conjugate(mirror)) * root)
    return even + odd, conjugate(even - odd)
