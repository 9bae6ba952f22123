"""Estimates of a sample's error, from its measurements and relative to its reference norm."""

import math

import numpy as np

from solvers.backends.pointers import Record
from solvers.backends.simd import as_float64, compiled, inline
from solvers.integration.records import BAND_COUNT, TINY

ERROR_RATIO = 16  # of the coarse run's error to the fine run's, in time and in space

# These are calibrated against converged solutions (docs/solvers.md).
COUPLING_GAIN = 2.3  # on the ratio of a mode's rate of advection to its rate of decay
DECAY_FRACTION = 0.9  # of the viscous rate, that an error is trusted to decay at
TRANSFER_FRACTION = 0.1  # of an error in strongly coupled modes, that reaches other modes
NOISE_GAIN = 0.3  # on the rounding errors of the nonlinear term
MAX_NOISE = 0.1
EDGE_GAIN = 1.5  # on what the support leaves out


@inline
def get_volume_root(config: Record, length: float) -> float:
    """Return the ratio of an L² norm to an RMS."""
    return length if config.dimensions == 2 else math.sqrt(length)


@compiled
def compute_norm(config: Record, sample: Record, rms: float, time: float) -> float:
    mean = sample.mean * math.exp(-config.drag * time) if config.drag else sample.mean
    return math.hypot(rms, mean) * get_volume_root(config, sample.length)


@inline
def get_reference_norm(config: Record, first_norm: float, norm: float) -> float:
    """Return what an error is relative to."""
    return max(norm, config.norm_floor * first_norm) + TINY


@inline
def compute_varying_fraction(config: Record, sample: Record) -> float:
    """Return the norm without the separate mean, over the reference norm."""
    norm = compute_norm(config, sample, sample.rms, sample.time)
    reference = get_reference_norm(config, sample.first_norm, norm)
    return sample.rms * get_volume_root(config, sample.length) / reference


@inline
def get_tail(sample: Record, band: int) -> float:
    return sample.tails[min(band, BAND_COUNT)]


@inline
def find_dominant_band(sample: Record) -> int:
    """Return the first band below which most of the norm lies."""
    band = 1
    while sample.tails[band] > 0.25:
        band += 1
    return band


@inline
def _compute_coupling(config: Record, sample: Record, k: float) -> float:
    """Return how much advection changes modes of wavenumber `k` before they decay, at most 1."""
    damping = sample.viscosity * k * k + 1 / config.end_time
    return min(COUPLING_GAIN * sample.speed * k / damping, 1.0)


@inline
def compute_lasting_fraction(config: Record, sample: Record, k: float, lifetime: float) -> float:
    """Return how much of an error at wavenumber `k` remains after `lifetime`, in any mode."""
    decay = DECAY_FRACTION * sample.viscosity * k * k * lifetime
    surviving = 1 / (1 + decay * (1 + decay * (0.5 + decay / 6)))
    return min(surviving + TRANSFER_FRACTION * _compute_coupling(config, sample, k), 1.0)


@compiled
def estimate_squared_truncation(
    config: Record, sample: Record, band: int, lifetime: float
) -> float:
    """Return the squared error, relative to `sample.rms`, of dropping the modes from `band` on.

    That is what they hold, or what the product of two lower modes would give them. The product
    also sees past the cutoff, and across the gaps of a sparse spectrum. Dropped modes matter less
    if they would decay within `lifetime`.
    """
    dropped = as_float64(get_tail(sample, band))
    k = band * sample.band_width
    coupling = _compute_coupling(config, sample, k)
    if not config.is_linear:
        product = np.float32(0)
        for low in range(max(band - 1 - BAND_COUNT, 0), (band + 1) >> 1):
            product = max(product, sample.tails[low] * sample.tails[band - 1 - low])
        dropped = max(dropped, coupling * coupling * as_float64(product))
    if not lifetime > 0:
        return dropped
    lasting = compute_lasting_fraction(config, sample, k, lifetime)
    return dropped * min(lasting * lasting + coupling * coupling * dropped, 1.0)


@inline
def _convert_to_bands(sample: Record, cutoff: int) -> float:
    return (cutoff + 1) * 2 * math.pi / (sample.length * sample.band_width)


@inline
def get_first_dropped_band(sample: Record, cutoff: int) -> int:
    return min(int(_convert_to_bands(sample, cutoff) + 1e-9), 2 * BAND_COUNT)


@compiled
def estimate_grid_error(config: Record, sample: Record, cutoff: int, lifetime: float) -> float:
    """Return the local error of a run with `cutoff`, relative to `sample.rms`."""
    if not config.order:
        band = get_first_dropped_band(sample, cutoff)
        error = estimate_squared_truncation(config, sample, band, lifetime)
        fraction = min(_convert_to_bands(sample, cutoff) - band, 1.0)
        if fraction > 1e-6 and error > 0:  # the spectrum decays exponentially within the band
            following = estimate_squared_truncation(config, sample, band + 1, lifetime)
            error *= (following / error) ** fraction if following > 0 else 1.0
        return math.sqrt(error)
    phase = sample.band_width * sample.length / (2 * cutoff * config.accurate_phase)
    largest = 0.0
    for band in range(1, BAND_COUNT):
        weight = min(raise_to_order(config, (band + 0.5) * phase), 1.0)
        largest = max(largest, weight * weight * sample.tails[band])
    return math.sqrt(largest)


@inline
def raise_to_order(config: Record, base: float) -> float:
    power = 1.0
    for _ in range(config.order):
        power *= base
    return power


@compiled
def estimate_rounding_noise(config: Record, sample: Record, cutoff: int, step: float) -> float:
    """Return the level of rounding errors in the highest modes, relative to `sample.rms`.

    The derivatives in the nonlinear term amplify those of its product, until diffusion damps them.
    """
    if config.is_linear:
        return config.epsilon
    k = 2 * math.pi * cutoff / sample.length
    duration = 1 / (sample.viscosity * k * k + 1 / math.sqrt(step * config.end_time))
    gain = sample.speed * k * duration
    if config.derivative_count == 2:
        gain *= k * min(sample.speed / (sample.rms + TINY), sample.length)
    return min(config.epsilon * (0.5 + NOISE_GAIN * gain), MAX_NOISE)


@compiled
def estimate_error(config: Record, sample: Record, difference: float, cutoff: int) -> float:
    """Return the stored run's error in L². `difference` is the RMS of that of the two runs."""
    rounding = config.epsilon * (1 + sample.regrid_count)  # which biases both runs alike
    if config.mean_speed:  # in the phase that moves the frames
        rounding += 4e-16 * cutoff * abs(sample.mean) * sample.time / sample.length
    error = config.error_share * difference + sample.step_error
    error += (rounding + EDGE_GAIN * sample.edge_fraction) * sample.rms
    return error * get_error_scale(config, sample, cutoff) + sample.cropping_error


@inline
def get_error_scale(config: Record, sample: Record, cutoff: int) -> float:
    """Return the ratio of the stored values' error in L² to an RMS error.

    The points of a coarser stored grid may fall where the error is largest.
    """
    coarsening = max(2 * cutoff / config.stored_size, 1.0) if config.stored_size else 1.0
    return math.sqrt(coarsening) * get_volume_root(config, sample.length)
