"""Gaussian random fields, drawn as Fourier series, so that they depend on no grid."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from solvers.domain import Domain
from solvers.fourier import Array, evaluate_series, resize
from solvers.initial_conditions.profiles import E_FOLDS, InitialConditionConfig, Profiles
from solvers.initial_conditions.series import FourierSeries, Modulated
from solvers.initial_conditions.streams import RandomStreams
from solvers.settings import Count, Positive

MAX_MODES = {1: 2**16, 2: 512}
WINDOWS_A_PERIOD = 6  # the window is down to 1e-4 where the field begins to repeat


def _compute_wavenumbers(modes: int, period: float, dimensions: int) -> tuple[Array, Array]:
    size = 2 * modes + 2
    across = np.fft.fftfreq(size if dimensions == 2 else 1, period / size)[:, None]
    return 2 * np.pi * across, 2 * np.pi * np.fft.rfftfreq(size, period / size)[None]


def _draw_filtered_noise(
    streams: RandomStreams, deviation: np.ndarray, normalize: Callable[[Array], Array] | None = None
) -> np.ndarray:
    """Return spectra with independent normal coefficients of these standard deviations."""
    from scipy.fft import rfft2

    row_count, column_count = deviation.shape
    deviation = deviation.copy()
    deviation[:, -1] = 0
    if row_count > 1:
        deviation[row_count // 2] = 0

    def filter_noise(noise: np.ndarray) -> np.ndarray:
        spectra = rfft2(noise, norm="ortho")
        spectra *= deviation
        return normalize(spectra) if normalize else spectra

    return streams.draw_normal((row_count, 2 * (column_count - 1)), filter_noise)


class RandomField(InitialConditionConfig):
    """Covariance prefactor·(−Δ + shift)^−exponent and no mean, up to `modes` waves a period."""

    domains = ("periodic", "unbounded")

    kind: Literal["random-field"] = "random-field"
    exponent: Annotated[Positive, Field(le=50)] = 2.5
    shift: Positive = 1.0
    prefactor: Positive | None = None  # by default, the one that gives a variance of 1
    modes: Count = 8
    window: Positive | None = None  # on unbounded domains, it is multiplied by exp(−|x|²/window²)

    def check(self, domain: Domain) -> None:
        if (self.window is None) == (domain.kind == "unbounded"):
            raise ValueError("a random field has a window if, and only if, its domain is unbounded")
        if self.modes > (limit := MAX_MODES[domain.dimensions]):
            raise ValueError(f"initial.modes is at most {limit} in {domain.dimensions}D")

    def draw_profiles(self, streams: RandomStreams, domain: Domain) -> Profiles:
        window = self.window or 0.0
        dimensions = domain.dimensions
        period = domain.period or WINDOWS_A_PERIOD * window
        kx, ky = _compute_wavenumbers(self.modes, period, dimensions)
        squared = kx**2 + ky**2 + self.shift
        squared[0, 0] = squared[:, -1] = squared[self.modes + 1 : self.modes + 2] = np.inf
        if self.prefactor:
            variance = self.prefactor * squared**-self.exponent / period**dimensions
        else:
            variance = (squared / squared.min()) ** -self.exponent
            variance /= 2 * variance.sum() - variance[:, 0].sum()
        spectra = _draw_filtered_noise(streams, np.sqrt(variance))
        series = FourierSeries(spectra, (0.0,) * dimensions, period, fills_domain=not window)
        if not window:
            return series

        def fade(xp: Any, values: Array, coefficients: Array, *x: Array) -> Array:
            return values * xp.exp(-sum(axis**2 for axis in x) / window**2)

        box = (-E_FOLDS * window,) * dimensions, (E_FOLDS * window,) * dimensions
        return Modulated(series, fade, np.zeros((len(series), 0)), box)


class RandomVelocity(InitialConditionConfig):
    """The vorticity of noise with a log-normal filter in wavenumber, as jax-cfd starts from."""

    domains = ("periodic",)
    dimensions = (2,)

    kind: Literal["random-velocity"] = "random-velocity"
    peak_wavenumber: Annotated[Positive, Field(ge=1, le=MAX_MODES[2] / 16)] = 4.0
    top_speed: Positive = 1.0

    def draw_profiles(self, streams: RandomStreams, domain: Domain) -> FourierSeries:
        from scipy.fft import irfft2

        modes = int(16 * self.peak_wavenumber)  # where the filter is down to 2e-7
        kx, ky = _compute_wavenumbers(modes, domain.period, 2)
        k = np.hypot(kx, ky)
        k[0, 0] = np.inf
        peak = 2 * np.pi * self.peak_wavenumber / domain.period

        def normalize(spectra: np.ndarray) -> np.ndarray:
            components = (resize(np, spectra * (1j * axis / k**2), 4 * modes) for axis in (kx, ky))
            speed = np.hypot(*(irfft2(component, norm="forward") for component in components))
            return spectra * (self.top_speed / speed.max(axis=(1, 2), keepdims=True))

        spectra = _draw_filtered_noise(streams, np.exp(-2 * np.log(k / peak) ** 2), normalize)
        return FourierSeries(spectra, (0.0, 0.0), domain.period, fills_domain=True)


class GaussianProcess(InitialConditionConfig):
    """amplitude times a process with kernel exp(−(x−x′)²/2ℓ²), conditioned to zero at both ends."""

    domains = ("dirichlet",)

    kind: Literal["gaussian-process"] = "gaussian-process"
    length_scale: Positive = 0.5
    amplitude: Positive = 0.5

    def check(self, domain: Domain) -> None:
        if not 1e-3 <= self.length_scale / domain.length <= 10:
            raise ValueError("length_scale must be from 0.001 to 10 times the length")

    def draw_profiles(self, streams: RandomStreams, domain: Domain) -> Modulated:
        scale = self.length_scale
        period = domain.length + 9 * scale  # so long that its images are below rounding
        _, k = _compute_wavenumbers(int(2 * period / scale) + 1, period, 1)
        variance = np.sqrt(2 * np.pi) * scale / period * np.exp(-((k * scale) ** 2) / 2)
        spectra = _draw_filtered_noise(streams, self.amplitude * np.sqrt(variance))

        def compute_kernel(xp: Any, distance: Array) -> Array:
            return xp.exp(-((distance / scale) ** 2) / 2)

        def condition(xp: Any, values: Array, weights: Array, x: Array) -> Array:
            left = weights[0] * compute_kernel(xp, x)
            return values - (left + weights[1] * compute_kernel(xp, x - domain.length))

        # Matheron's rule: subtract what the values at the ends predict.
        ends = evaluate_series(spectra, np.array([0, domain.length / period]))
        correlation = compute_kernel(np, domain.length)
        weights = (ends - correlation * ends[:, ::-1]) / (1 - correlation**2)
        return Modulated(FourierSeries(spectra, (0.0,), period, False), condition, weights)
