"""A few problems that between them need about as much of a stored grid as any sample does."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from solvers.backends import select_backend
from solvers.fourier import TINY
from solvers.initial_conditions import File, Function, RandomField
from solvers.initial_conditions.external import FEATURES_ACROSS
from solvers.initial_conditions.problems import InitialValueProblems
from solvers.initial_conditions.series import Modulated
from solvers.initial_conditions.streams import RandomStreams
from solvers.spec import Spec

CALIBRATION_SAMPLE_COUNT = 16
CANDIDATE_COUNT = 1024  # samples that are looked at, of a function or a random field
POINTS_AT_ONCE = 2**18
GAIN = 1.7  # makes the strongest of so many normal draws, about 3.2 deviations, one of 5.5


class _ExtremeStreams(RandomStreams):
    """Its uniform numbers crowd at the ends of their ranges."""

    def draw_uniform(self, low: float, high: float) -> np.ndarray:
        fraction = self.draw_fractions()
        return low + (high - low) * fraction**7 / (fraction**7 + (1 - fraction) ** 7)


def select_calibration_problems(spec: Spec) -> InitialValueProblems:
    initial = spec.initial
    is_unbounded = spec.domain == "unbounded"
    is_external = isinstance(initial, File | Function) and initial.varies
    if not (is_external or (isinstance(initial, RandomField) and is_unbounded)):
        return spec.draw_problems(range(CALIBRATION_SAMPLE_COUNT), _ExtremeStreams)

    viscosities = np.unique(spec.viscosity)
    samples = _select_extreme_samples(spec)
    problems = spec.draw_problems(np.repeat(samples, len(viscosities)))
    profiles = problems.profiles
    is_random = isinstance(initial, RandomField) or (
        isinstance(initial, Function) and initial.takes("rng")
    )
    if is_random and is_unbounded:
        no_coefficients = np.zeros((len(profiles), 0))
        profiles = Modulated(profiles, lambda xp, values, *_: GAIN * values, no_coefficients)
    return replace(problems, profiles=profiles, viscosity=np.tile(viscosities, len(samples)))


def _select_extreme_samples(spec: Spec) -> np.ndarray:
    """Return the samples with the largest magnitude, roughness, extent and mass."""
    initial = spec.initial
    if isinstance(initial, File):
        samples = np.arange(len(initial.array()))
    else:
        # A function that takes the sample's number may have no sample past the last.
        is_listed = isinstance(initial, Function) and initial.takes("sample")
        count = spec.samples if is_listed else CANDIDATE_COUNT
        samples = np.linspace(0, count - 1, min(count, CANDIDATE_COUNT)).astype(int)
    with np.errstate(all="ignore"):  # a sample with NaN is among them, and so is rejected early
        features = [_compute_features(spec, grids) for grids in _iterate_grids(spec, samples)]
    return np.unique(samples[np.hstack(features).argmax(axis=1)])


def _iterate_grids(spec: Spec, samples: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the values (sample, x[, y]) of `samples`, a few at a time."""
    initial, dimensions = spec.initial, spec.space.dimensions
    is_file = isinstance(initial, File)
    size = initial.array().shape[1] if is_file else 2 * FEATURES_ACROSS[dimensions]
    step = max(POINTS_AT_ONCE // size**dimensions, 1)
    for first in range(0, len(samples), step):
        if is_file:
            yield np.asarray(initial.array()[first : first + step], float)
            continue
        profiles = spec.draw_problems(samples[first : first + step]).profiles
        low, high = np.array(profiles.bounds)[:, 0] if profiles.bounds else initial.box(spec.space)
        values = profiles.sample_grids(
            select_backend("cpu"), low[None], (high - low)[:1] / size, size
        )
        yield values.reshape(-1, *(size,) * dimensions)


def _compute_features(spec: Spec, grids: np.ndarray) -> np.ndarray:
    """Return (feature, sample)."""
    space = tuple(range(1, grids.ndim))
    peak = abs(grids).max(space) + TINY
    values = grids / np.expand_dims(peak, space)
    mean = peak * values.mean(space)
    features = [peak, mean, -mean, peak * values.std(space)]
    for axis in space:
        features += [abs(np.diff(values, order, axis)).max(space) for order in (1, 3)]
        if spec.domain == "unbounded":
            lines = np.moveaxis(values, axis, 1).reshape(len(values), values.shape[axis], -1)
            is_inside = (abs(lines) > spec.tolerance).any(axis=2)
            mass = peak[:, None] * lines.sum(axis=2)
            for direction in (1, -1):
                first = np.where(is_inside.any(1), is_inside[:, ::direction].argmax(1), np.inf)
                features += [-first, (-direction * mass[:, ::direction].cumsum(1)).max(1)]
    return np.array(features)
