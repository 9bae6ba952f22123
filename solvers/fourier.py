"""Exact operations on Fourier series, with the arrays of any device.

A spectrum is a batch of normalised real FFTs, (batch, size or 1, size/2+1). Its Nyquist modes have
no value between grid points, and are dropped.
"""

from typing import Any, Protocol

import numpy as np

Array = Any  # NumPy or CuPy, to match `xp`

TINY = np.finfo(float).tiny
TERMS_AT_ONCE = 2**20


class FourierBackend(Protocol):
    """What this module and the initial conditions need of a `Backend`."""

    xp: Any

    def compute_spectrum(self, values: Array) -> Array: ...

    def compute_values(self, spectrum: Array, size: int) -> Array: ...


def list_wavenumbers(size: int, dimensions: int) -> list[np.ndarray]:
    """Return each axis's integer wavenumbers, which broadcast to a spectrum's last two axes."""
    rows = np.r_[: size // 2, -(size // 2) : 0][:, None]
    return [rows, np.arange(size // 2 + 1)[None]][2 - dimensions :]


def resize(xp: Any, spectrum: Array, size: int) -> Array:
    """The spectrum on `size` points of the same period: padded, or cut off."""
    batch, rows, columns = spectrum.shape
    half = min(columns - 1, (size + 1) // 2)
    resized = xp.zeros((batch, size if rows > 1 else 1, size // 2 + 1), spectrum.dtype)
    resized[:, : min(half, rows), :half] = spectrum[:, :half, :half]
    if rows > 1 and half > 1:
        resized[:, 1 - half :, :half] = spectrum[:, 1 - half :, :half]
    return resized


def split_nyquist_modes(xp: Any, known: Array, size: int) -> Array:
    """Return the FFTs of `size` points in a size that holds their Nyquist modes, as cosines."""
    batch, rows, half = known.shape
    last = size // 2
    spectra = xp.zeros((batch, 2 * half if rows > 1 else 1, half + 1), complex)
    spectra[:, :half, :half] = known[:, :half]
    if rows > 1:
        spectra[:, -last:, :half] = known[:, -last:]
    if size % 2 == 0:
        spectra[:, :, last] *= 0.5
        for row in (last, -last) if rows > 1 else ():
            spectra[:, row] *= 0.5
    return spectra


def sample_period(backend: FourierBackend, spectrum: Array, size: int) -> Array:
    """Return values at `size` points of one period. A coarser grid also gets point values."""
    xp, (batch, row_count, column_count) = backend.xp, spectrum.shape
    cutoff = column_count - 2
    if 2 * cutoff < size:
        return backend.compute_values(resize(xp, spectrum, size), size)
    # Each mode joins the one that it equals at those points. The field is the real part of the sum
    # over the columns from 0 on, if all but the first count twice.
    folded_rows = xp.zeros((batch, size if row_count > 1 else 1, cutoff + 1), complex)
    row_cutoff = cutoff if row_count > 1 else 0
    for first in range(-row_cutoff // size * size, row_cutoff + 1, size):
        start, stop = max(first, -row_cutoff), min(first + size, row_cutoff + 1)
        rows = slice(start % row_count, start % row_count + stop - start)
        folded_rows[:, start - first : stop - first] += spectrum[:, rows, :-1]
    folded_rows[..., 0] *= 0.5
    folded = xp.zeros((*folded_rows.shape[:2], size), complex)
    for first in range(0, cutoff + 1, size):
        columns = folded_rows[..., first : first + size]
        folded[..., : columns.shape[2]] += columns
    mirror = xp.asarray(-np.arange(size) % size)
    mirrored = folded[:, mirror[: folded.shape[1]]][..., mirror[: size // 2 + 1]]
    return backend.compute_values(folded[..., : size // 2 + 1] + mirrored.conj(), size)


def evaluate_series(spectrum: np.ndarray, *turns: np.ndarray) -> np.ndarray:
    """Return values (batch, point) on the host. Each axis's `turns` are fractions of the period."""
    batch, row_count, column_count = spectrum.shape
    weighted = spectrum * np.append(1, np.full(column_count - 1, 2))
    values = np.empty((batch, len(turns[0])))
    step = max(TERMS_AT_ONCE // (batch * column_count), 1)
    for first in range(0, values.shape[1], step):
        part = slice(first, first + step)
        terms = weighted
        if row_count > 1:
            rows = np.fft.fftfreq(row_count, 1 / row_count)
            terms = np.exp(2j * np.pi * np.outer(turns[0][part], rows)) @ weighted
        factors = np.exp(2j * np.pi * np.outer(turns[-1][part], np.arange(column_count)))
        values[:, part] = (terms.real * factors.real - terms.imag * factors.imag).sum(axis=2)
    return values


def compute_power(xp: Any, spectrum: Array) -> tuple[Array, Array]:
    """Return a scale (batch,), and each mode's part of the mean square in units of its square."""
    scale = abs(spectrum).max(axis=(1, 2)) + TINY
    scaled = spectrum * (1 / scale)[:, None, None]
    power = scaled.real**2 + scaled.imag**2
    power[..., 1:] *= 2
    return scale, power


def compute_rms(xp: Any, spectrum: Array) -> Array:
    scale, power = compute_power(xp, spectrum)
    return scale * xp.sqrt(power.sum(axis=(1, 2)))


def compute_tail(xp: Any, spectrum: Array) -> Array:
    """Return, for m = 1 … size/2, the fraction of the norm in modes of m or more along an axis."""
    _, power = compute_power(xp, spectrum)
    bands = power.sum(axis=1)
    total = bands.sum(axis=1, keepdims=True) + TINY
    half = bands.shape[1] - 1
    if power.shape[1] > 1:
        by_row = power.sum(axis=2)
        bands[:, 1:] += by_row[:, 1 : half + 1] + by_row[:, : half - 1 : -1]
    return xp.sqrt(bands[:, :0:-1].cumsum(axis=1)[:, ::-1] / total)


def resample(
    xp: Any, spectrum: Array, start: np.ndarray, stride: np.ndarray, count: int, periodic: bool
) -> Array:
    """Values at start + stride·(0 … count−1) along each axis, by the chirp z-transform.

    `start` (batch or 1, dimensions) and `stride` (batch or 1,) are counted in the source's cells.
    The result is (batch, count or 1, count). Unless `periodic`, it is zero outside their box.
    """
    size = 2 * (spectrum.shape[-1] - 1)
    half = size // 2
    lines = spectrum[..., :half]
    if start.shape[1] == 2:
        lines = xp.concatenate([lines[:, half + 1 :], lines[:, :half]], axis=1).swapaxes(1, 2)
        lines = _series(xp, lines, 1 - half, size, start[:, 0], stride, count, periodic)
        lines = lines.swapaxes(1, 2)
    mirrored = xp.asarray(np.append(1.0, np.full(half - 1, 2.0)))  # the modes that rfft omits
    return _series(xp, lines * mirrored, 0, size, start[:, -1], stride, count, periodic).real


def _series(
    xp: Any, lines: Array, first_mode: int, size: int,
    start: np.ndarray, stride: np.ndarray, count: int, periodic: bool,
) -> Array:  # fmt: skip
    """Σₖ lines[..., k] exp(2πi k x/size) as a convolution, using 2jk = j² + k² − (j − k)²."""
    modes = lines.shape[-1]
    last_mode = first_mode + modes - 1
    k = xp.arange(first_mode, last_mode + 1)
    lags = abs(xp.arange(-last_mode, count - first_mode))

    # Phases are fractions of a turn in 64-bit fixed point. Overflow then drops whole turns
    # exactly, where floating point would lose a digit for each factor of ten in j².
    turn = xp.asarray((stride / (2 * size) % 1 * 2.0**64).astype(np.uint64))
    squares = xp.arange(max(last_mode + 1, count - first_mode), dtype=np.uint64) ** 2
    chirp = xp.exp((turn[:, None] * squares).view(np.int64) * (2j * np.pi / 2.0**64))

    start, stride = xp.asarray(start)[:, None], xp.asarray(stride)[:, None]
    # In place: given large temporaries NumPy may swap the factors, which changes the last bit.
    before = xp.exp(start * k * (2j * np.pi / size))
    before *= chirp[:, abs(k)]
    position = start + stride * xp.arange(count)
    after = chirp[:, :count] * (((position >= -0.5) & (position <= size - 0.5)) | periodic)

    from scipy.fft import next_fast_len

    length = next_fast_len(modes + count - 1, real=True)
    product = xp.fft.fft(lines * before[:, None], length)
    product *= xp.fft.fft(chirp[:, lags].conj(), length)[:, None]
    return xp.fft.ifft(product)[..., modes - 1 : modes - 1 + count] * after[:, None]
