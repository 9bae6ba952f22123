"""Sums of sines, given or random, as initial data and as forcing."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from solvers.domain import Domain
from solvers.fourier import Array, FourierBackend, sample_period
from solvers.initial_conditions.profiles import (
    MAX_PIECES,
    InitialConditionConfig,
    Point,
    Profiles,
    list_grid_axes,
    name_terms,
    repeat_rows,
    upload_columns,
)
from solvers.initial_conditions.streams import RandomStreams
from solvers.settings import Count, Finite, Number, Range, Settings

WINDOW_EDGE = 0.01  # the width of a window's edges, as a fraction of the length

Fraction = Annotated[Finite, Field(ge=0, le=1)]
TermCount = Annotated[Count, Field(le=MAX_PIECES)]


@dataclass(frozen=True, eq=False)
class SineSums(Profiles):
    amplitude: np.ndarray  # (sample, term)
    wavenumber: np.ndarray  # (sample, term, axis)
    phase: np.ndarray
    rectified: np.ndarray  # (sample,): if ±1, the sum's absolute value with that sign, and else 0
    window: np.ndarray  # (sample, 2): the ends between which it is kept; the first is 0 for none
    domain: Domain

    def evaluate(self, xp: Any, *x: Array) -> Array:
        total = 0.0
        tables = (upload_columns(xp, t) for t in (self.amplitude, self.wavenumber, self.phase))
        for amplitude, wavenumbers, phase in zip(*tables, strict=True):
            for k, axis in zip(wavenumbers, x, strict=True):
                phase = phase + k * (2 * np.pi / self.domain.length) * axis
            total = total + amplitude * xp.sin(phase)
        return self._rectify_and_window(xp, total, x[0])

    def sample_grids(
        self, backend: FourierBackend, origin: np.ndarray, spacing: np.ndarray, size: int
    ) -> Array:
        """A periodic grid spans one period from 0, where an FFT is faster than the sines."""
        if self.domain.kind != "periodic":
            return super().sample_grids(backend, origin, spacing, size)
        values = sample_period(backend, self.compute_series(backend), size)
        x = list_grid_axes(backend.xp, origin[:1], spacing[:1], size)[0]
        return self._rectify_and_window(backend.xp, values, x)

    def _rectify_and_window(self, xp: Any, values: Array, x: Array) -> Array:
        """`values` is changed in place. `x` is the same for all samples."""
        if len(rectified := np.flatnonzero(self.rectified)):
            sign = upload_columns(xp, self.rectified[rectified])
            values[xp.asarray(rectified)] = sign * abs(values[xp.asarray(rectified)])
        if len(windowed := np.flatnonzero(self.window[:, 0])):
            ends = upload_columns(xp, self.window[windowed])
            rise, fall = (xp.tanh((x - end) / (WINDOW_EDGE * self.domain.length)) for end in ends)
            values[xp.asarray(windowed)] *= (rise - fall) / 2
        return values

    @property
    def _cutoffs(self) -> np.ndarray:
        return np.maximum(abs(self.wavenumber).max(axis=(1, 2)), 1)

    @property
    def _is_smooth(self) -> np.ndarray:
        return (self.rectified == 0) & (self.window[:, 0] == 0)

    @property
    def finest_width(self) -> np.ndarray:
        widest = np.where(self._is_smooth, np.inf, WINDOW_EDGE)
        return self.domain.length * np.minimum(1 / (4 * self._cutoffs), widest)

    def get_series_cutoffs(self) -> np.ndarray:
        is_series = self._is_smooth & (self.domain.kind == "periodic")
        return is_series * np.minimum(self._cutoffs, 2**40).astype(int)

    def compute_series(self, backend: FourierBackend) -> Array:
        """Return the spectra of the sums, before any is rectified or windowed."""
        cutoff = int(self._cutoffs.max())
        row_count = 2 * cutoff + 2 if self.domain.dimensions == 2 else 1
        spectra = np.zeros((len(self), row_count, cutoff + 2), complex)
        coefficients = self.amplitude * np.exp(1j * self.phase) / 2j
        for term, coefficient in enumerate(coefficients.T):
            k = self.wavenumber[:, term].astype(int)
            for sign, values in ((1, coefficient), (-1, coefficient.conj())):
                samples = np.flatnonzero(sign * k[:, -1] >= 0)
                rows = sign * k[samples, 0] % row_count
                spectra[samples, rows, sign * k[samples, -1]] += values[samples]
        return backend.xp.asarray(spectra)

    def get_parameters(self) -> dict[str, np.ndarray]:
        terms = name_terms(amplitude=self.amplitude, wavenumber=self.wavenumber, phase=self.phase)
        start, stop = self.window.T
        return {**terms, "rectified": self.rectified, "window_start": start, "window_stop": stop}


def _create_sums(table: tuple[np.ndarray, ...], domain: Domain) -> SineSums:
    """`table` has the amplitudes, the wavenumbers and the phases."""
    amplitude, wavenumber, phase = table
    count = len(amplitude)
    window = repeat_rows((0, domain.length), count)
    return SineSums(amplitude, wavenumber, phase, np.zeros(count), window, domain)


class Sine(Settings):
    """amplitude · sin(2π wavenumber·x/length + phase)"""

    amplitude: Number
    wavenumber: Point
    phase: Number = 0.0


class Sines(InitialConditionConfig):
    domains = ("periodic", "dirichlet")
    varies = False

    kind: Literal["sines"] = "sines"
    terms: Annotated[tuple[Sine, ...], Field(min_length=1, max_length=MAX_PIECES)]

    def draw_profiles(self, streams: RandomStreams, domain: Domain) -> SineSums:
        return self.create_sums(len(streams), domain)

    def create_sums(self, count: int, domain: Domain) -> SineSums:
        columns = zip(*((t.amplitude, t.wavenumber, t.phase) for t in self.terms), strict=True)
        return _create_sums(tuple(repeat_rows(column, count) for column in columns), domain)

    def check(self, domain: Domain) -> None:
        for term in self.terms:
            if len(term.wavenumber) != domain.dimensions:
                raise ValueError(f"each wavenumber needs {domain.dimensions} component(s)")
            if domain.kind == "periodic" and any(k != round(k) for k in term.wavenumber):
                raise ValueError("a wavenumber on a periodic domain is a whole number")


def _draw_shaping(
    sums: SineSums, streams: RandomStreams, rectified: float, windowed: float
) -> tuple[SineSums, np.ndarray]:
    """Return `sums` with those fractions of them rectified and windowed, and their random signs."""
    is_rectified = streams.draw_fractions() < rectified
    sign = np.where(streams.draw_fractions() < 0.5, -1.0, 1.0)
    is_windowed = streams.draw_fractions() < windowed
    ends = np.transpose([streams.draw_uniform(0.1, 0.45), streams.draw_uniform(0.55, 0.9)])
    window = np.where(is_windowed[:, None], sums.domain.length * ends, sums.window)
    return replace(sums, rectified=np.where(is_rectified, sign, 0.0), window=window), sign


class RandomSines(InitialConditionConfig):
    """`count` sines of random phase. Some sums are rectified with a random sign, or windowed."""

    domains = ("periodic",)
    dimensions = (1,)

    kind: Literal["random-sines"] = "random-sines"
    count: TermCount = 2
    amplitude: Range[Number] = (0.0, 1.0)
    wavenumber: Range[Annotated[Count, Field(le=2**31)]] = (1, 4)
    rectified: Fraction = 0.0
    windowed: Fraction = 0.0

    def draw_profiles(self, streams: RandomStreams, domain: Domain) -> SineSums:
        draws = [
            (
                streams.draw_uniform(*self.amplitude),
                streams.draw_integers(*self.wavenumber),
                2 * np.pi * streams.draw_fractions(),
            )
            for _ in range(self.count)
        ]
        amplitude, wavenumber, phase = np.transpose(draws, (1, 2, 0))
        sums = _create_sums((amplitude, wavenumber[..., None], phase), domain)
        return _draw_shaping(sums, streams, self.rectified, self.windowed)[0]


class PdebenchSines(InitialConditionConfig):
    """PDEBench's family: sine k = 1 … `count` has wavenumber k·s and a random phase.

    s is how often k comes up in `draws` draws, so a sine that is never drawn is a constant. Some
    sums are rectified. All then get a random sign, and some are windowed.
    """

    domains = ("periodic",)
    dimensions = (1,)

    kind: Literal["pdebench-sines"] = "pdebench-sines"
    count: TermCount = 4
    draws: TermCount = 2
    amplitude: Range[Number] = (0.0, 1.0)
    rectified: Fraction = 0.1
    windowed: Fraction = 0.1

    def draw_profiles(self, streams: RandomStreams, domain: Domain) -> SineSums:
        k = np.arange(1.0, self.count + 1)
        counts = sum(streams.draw_integers(1, self.count)[:, None] == k for _ in range(self.draws))
        amplitude = np.transpose([streams.draw_uniform(*self.amplitude) for _ in k])
        phase = 2 * np.pi * np.transpose([streams.draw_fractions() for _ in k])
        sums = _create_sums((amplitude, (k * counts)[..., None], phase), domain)
        sums, sign = _draw_shaping(sums, streams, self.rectified, self.windowed)
        return replace(sums, amplitude=amplitude * sign[:, None])
