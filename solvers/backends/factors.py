"""How the transforms of both devices factor a line into passes."""

from functools import cache

import numpy as np

RADICES = range(2, 9)


@cache
def factorize(size: int) -> list[int] | None:
    """Return radices for as few passes as registers allow, or None for a prime factor above 7."""
    radices = []
    for radix in (7, 5, 3, 8, 4, 2):
        while size % radix == 0:
            radices.append(radix)
            size //= radix
    for wasteful, better in ([3, 2], [6]), ([8, 2], [4, 4]):
        if all(radix in radices for radix in wasteful):
            for radix in wasteful:
                radices.remove(radix)
            radices += better
    # The first is innermost, where a GPU fuses a power of two with the product.
    radices.sort(key=lambda radix: (radix % 4 == 0, radix), reverse=True)
    return radices if size == 1 else None


def is_factorable(size: int) -> bool:
    """Return whether a real line of `size` points has a transform made of those passes."""
    return size >= 4 and size % 2 == 0 and factorize(size) is not None


def list_passes(size: int) -> list[tuple[int, int]]:
    """Return each pass's radix and the span between its points, by increasing span."""
    radices = factorize(size) or []
    return list(zip(radices, np.cumprod([1, *radices]).tolist(), strict=False))


def compute_digit_reversal(size: int) -> np.ndarray:
    """Return the position of each index on the permuted side of the passes."""
    return np.arange(size).reshape((factorize(size) or [])[::-1]).T.ravel()


def compute_roots(exponents: np.ndarray, size: int) -> np.ndarray:
    """Return exp(2πi · exponents/size)."""
    # Reduced to an eighth of a turn first, where the angle's own rounding is smallest.
    quarters = np.round(4 * exponents / size)
    roots = np.exp(2j * np.pi * (exponents - quarters * size / 4) / size)
    return roots * np.array([1, 1j, -1, -1j])[quarters.astype(int) % 4]
