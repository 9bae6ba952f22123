"""The first spectra of a batch of samples, for the fine and the coarse run."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from solvers.backends import Array, Backend
from solvers.errors import InputError
from solvers.fourier import compute_rms, compute_tail, list_wavenumbers, resize
from solvers.initial_conditions.gaussians import GaussianSums
from solvers.initial_conditions.problems import InitialValueProblems
from solvers.initial_conditions.profiles import upload_columns
from solvers.initial_conditions.steps import StepFunctions
from solvers.integration.error_estimate import ERROR_RATIO
from solvers.integration.grid_sizes import require_grid_limit, round_up_stored_size
from solvers.spec import Spec

START_ACCURACY = 1 / 16  # of a sample's accuracy, that each approximation here aims at
ALIASING_ACCURACY = 1 / 64  # shocks magnify an error in the lowest modes
MARGIN = 0.15  # around data that are only known to vanish outside a box, as a fraction of it
FADE_SHARPNESS = 12
MAX_SAMPLED_SIZE = {1: 2**23, 2: 4096}  # up to which rough data are sampled more finely


class InitialStates(NamedTuple):
    """Some samples' spectra, which are (sample, size or 1, size/2 + 1) with no Nyquist mode."""

    indices: np.ndarray  # in the batch
    fine: Array
    coarse: Array
    cutoffs: np.ndarray | int
    origin: np.ndarray | float = 0.0  # (sample, axis), on an unbounded domain
    length: np.ndarray | float = 0.0
    time: np.ndarray | float = 0.0


def compute_initial_states(
    spec: Spec, backend: Backend, problems: InitialValueProblems, accuracy: np.ndarray
) -> Iterator[InitialStates]:
    """Yield the states of all `problems`, each to its `accuracy`, in groups of one size."""
    profiles = problems.profiles
    if isinstance(profiles, StepFunctions):
        yield from _smooth_jumps(spec, backend, problems, START_ACCURACY * accuracy)
    elif isinstance(profiles, GaussianSums) and spec.domain != "dirichlet":
        yield from _transform_gaussians(spec, backend, profiles, START_ACCURACY * accuracy)
    else:
        cutoffs = profiles.get_series_cutoffs()
        require_grid_limit(2 * cutoffs.max(), spec.space.dimensions)
        octaves = np.frexp(np.maximum(cutoffs, 16))[1] * (cutoffs > 0)
        for octave in np.unique(octaves[cutoffs > 0]):
            indices = np.flatnonzero(octaves == octave)
            spectra = problems.take(indices).profiles.compute_series(backend)
            yield InitialStates(indices, spectra, spectra, cutoffs[indices])
        yield from _sample_until_resolved(
            spec, backend, problems, accuracy, np.flatnonzero(cutoffs == 0)
        )


def iterate_size_groups(
    backend: Backend, sizes: np.ndarray, dimensions: int
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each size above 0 with its indices, in batches that suit array operations."""
    for size in np.unique(sizes[sizes > 0]).tolist():
        indices = np.flatnonzero(sizes == size)
        count = backend.get_batch_size(size**dimensions)
        for first in range(0, len(indices), count):
            yield size, indices[first : first + count]


def _fit_bumps(
    centers: np.ndarray, widths: np.ndarray, accuracy: np.ndarray, period: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the origins, lengths and sizes of grids for bumps exp(−|x − center|²/width²).

    `centers` is (sample, bump, axis) and `widths` (sample, bump).
    """
    e_folds = np.sqrt(7 - np.log(accuracy))  # with a margin, for terms that cancel
    radius = (e_folds[:, None] * widths)[..., None]
    low = (centers - radius).min(axis=1)
    high = (centers + radius).max(axis=1)
    length = np.full(len(low), period) if period else (high - low).max(axis=1)
    spacing = np.pi * widths.min(axis=1) / (2 * e_folds)
    sizes = round_up_stored_size(length / spacing, centers.shape[2])
    return (low + high - length[:, None]) / 2 * (not period), length, sizes


def _transform_gaussians(
    spec: Spec, backend: Backend, profiles: GaussianSums, accuracy: np.ndarray
) -> Iterator[InitialStates]:
    origin, length, sizes = _fit_bumps(profiles.center, profiles.width, accuracy, spec.space.period)
    for size, indices in iterate_size_groups(backend, sizes, spec.space.dimensions):
        box = origin[indices], length[indices]
        spectra = profiles.take(indices).compute_spectra(backend.xp, *box, size)
        yield InitialStates(indices, spectra, spectra, size // 2 - 1, *box)


def _get_first_time(spec: Spec) -> float:
    return next((t + spec.warmup for t in spec.times if t + spec.warmup > 0), np.inf)


def _smooth_jumps(
    spec: Spec, backend: Backend, problems: InitialValueProblems, accuracy: np.ndarray
) -> Iterator[InitialStates]:
    """Start from Burgers' short-time expansion: each jump is an error function at its shock speed.

    Averaging the jumps over cells would cost an error of second order in the first grid. This is
    of fourth order. The coarse run gets a multiple of the terms that it neglects.
    """
    xp, period = backend.xp, spec.space.period
    edges, left, right = problems.list_jumps()
    jumps = right - left
    advected_jumps = jumps * (spec.equation != "heat")  # without advection the expansion is exact
    viscosity = problems.viscosity
    strongest = np.maximum(abs(advected_jumps).max(axis=1), 1e-100)
    extent = period or np.ptp(edges, axis=1)
    # A front's width when it first matters: at a frame, to advection, or to the other fronts.
    at_first_frame = np.sqrt(2 * viscosity * _get_first_time(spec))
    front = np.minimum(np.minimum(at_first_frame, viscosity / strongest), extent / 4)
    peclet = strongest * front / viscosity
    deviation = front * np.minimum(0.5, 2 * (accuracy / peclet) ** 0.25)
    if spec.resolution:
        resolvable = np.sqrt(-2 * np.log(accuracy)) / np.pi * extent / spec.resolution
        deviation = np.minimum(np.maximum(deviation, resolvable), at_first_frame / np.sqrt(2))
    time = deviation**2 / (2 * viscosity)

    centers = edges + (spec.equation != "heat") * (left + right) / 2 * time[:, None]
    # Rarefactions spread faster than heat would, and shocks slower.
    stretch = np.clip(
        advected_jumps * (deviation / (6 * np.sqrt(np.pi) * viscosity))[:, None], -1, 1
    )
    gaps = np.diff(edges, append=edges[:, :1] + (period or np.inf))
    overlap = np.exp(-((gaps / (2 * deviation[:, None])) ** 2))
    neglected = (
        stretch**2 + overlap * abs(np.roll(stretch, -1, 1)) + np.roll(overlap * abs(stretch), 1, 1)
    )
    coarse_stretch = stretch + np.minimum(ERROR_RATIO * 0.5 * neglected, 1)
    fine, coarse = (deviation[:, None] * np.exp(each) for each in (stretch, coarse_stretch))

    origin, length, sizes = _fit_bumps(centers[..., None], np.sqrt(2) * fine, accuracy, period)
    mass = (right[:, : gaps.shape[1] - (not period)] * gaps[:, : gaps.shape[1] - (not period)]).sum(
        1
    )
    turns = (centers - origin) / length[:, None] % 1
    for size, indices in iterate_size_groups(backend, sizes, 1):
        angle = 2 * np.pi * xp.arange(1, size // 2 + 1)
        spectra = xp.zeros((2, len(indices), 1, size // 2 + 1), complex)
        spectra[..., 0, 0] = xp.asarray(mass[indices] / length[indices])
        tables = jumps, turns, fine / length[:, None], coarse / length[:, None], abs(stretch)
        columns = zip(*(upload_columns(xp, table[indices]) for table in tables), strict=True)
        for jump, turn, fine_width, coarse_width, distortion in columns:
            sharp = jump * xp.exp(-1j * angle * turn) / (1j * angle)
            spectra[0, ..., 1:] += sharp * xp.exp(-((angle * fine_width) ** 2) / 2)
            square = (angle * coarse_width) ** 2
            spectra[1, ..., 1:] += sharp * (xp.exp(-square / 2) * (1 + distortion * square**2))
        box = origin[indices], length[indices]
        yield InitialStates(indices, spectra[0], spectra[1], size // 2 - 1, *box, time[indices])


def _sample_until_resolved(
    spec: Spec, backend: Backend, problems: InitialValueProblems,
    accuracy: np.ndarray, members: np.ndarray,
) -> Iterator[InitialStates]:  # fmt: skip
    """Sample any profiles ever more finely, until the modes that will matter stop changing.

    Data with kinks have infinitely many modes, but those that decay early can be left out.
    """
    xp, dimensions, period = backend.xp, spec.space.dimensions, spec.space.period
    origin = np.zeros((len(problems), dimensions))
    length = np.full(len(problems), period, float)
    if (bounds := problems.profiles.bounds) and not period:
        origin = bounds[0] - MARGIN * (bounds[1] - bounds[0])
        length = (1 + 2 * MARGIN) * (bounds[1] - bounds[0]).max(axis=1)
    sizes = np.zeros(len(problems), int)
    min_sizes = 2 * length[members] / problems.profiles.finest_width[members] * (1 - 1e-9)
    sizes[members] = 2 * round_up_stored_size(min_sizes, dimensions)
    # The modes that the first frame is measured in, even if they decay before the next.
    min_cutoffs = np.maximum(sizes // 2, 2 * (spec.store_resolution or spec.resolution or 0))
    max_size = max(MAX_SAMPLED_SIZE[dimensions], 2 * sizes.max())

    while sizes.any():
        for size, indices in iterate_size_groups(backend, sizes.copy(), dimensions):
            if size > max_size:
                raise InputError(
                    f"the initial data of sample {problems.samples[indices[0]]} are too rough for "
                    f"tolerance {spec.tolerance:g}: they jump, or do not vanish or wrap around at "
                    "the edge (smooth them, or raise tolerance)"
                )
            group = problems.take(indices)
            spacing = length[indices] / size
            # All samples share their grid unless their bounds differ.
            rows = slice(
                1 if period or not np.ptp([*origin[indices].T, spacing], axis=1).any() else None
            )
            values = group.sample_grids(backend, origin[indices][rows], spacing[rows], size)
            # The last grid may alias more, if the error estimate then allows it.
            max_aliasing = 1 if 2 * size > max_size else ALIASING_ACCURACY
            spectra, aliasing, mode_counts = _analyze_samples(
                spec,
                backend,
                group,
                xp.asarray(values, float),
                spacing,
                accuracy[indices],
                max_aliasing,
            )
            is_resolved = mode_counts[0] > 0
            sizes[indices] = np.where(
                is_resolved, 0, size * (4 if dimensions == 1 and 4 * size <= max_size else 2)
            )
            if not is_resolved.any():
                continue
            resolved = xp.asarray(np.flatnonzero(is_resolved))
            indices = indices[is_resolved]
            # Every second point alone gives at least four times the aliasing.
            fine = spectra[resolved]
            coarse = resize(xp, aliasing[resolved], size) * (ERROR_RATIO / 4) + fine
            mode_counts = mode_counts[:, is_resolved]
            if period:
                cutoffs = np.maximum(2 * mode_counts[0], min_cutoffs[indices])
                yield InitialStates(indices, fine, coarse, np.minimum(cutoffs, size // 4 - 1))
                continue
            new_sizes = np.minimum(2 * round_up_stored_size(2 * mode_counts[0], dimensions), size)
            for new_size in np.unique(new_sizes).tolist():
                part = np.flatnonzero(new_sizes == new_size)
                fine_part, coarse_part = (
                    _fade_modes(xp, resize(xp, run[xp.asarray(part)], new_size), counts[part])
                    for run, counts in zip((fine, coarse), mode_counts, strict=True)
                )
                box = origin[indices[part]], length[indices[part]]
                cutoffs = np.minimum(2 * mode_counts[0, part], new_size // 2 - 1)
                yield InitialStates(indices[part], fine_part, coarse_part, cutoffs, *box)


def _analyze_samples(
    spec: Spec, backend: Backend, problems: InitialValueProblems,
    values: Array, spacing: np.ndarray, accuracy: np.ndarray, max_aliasing: float,
) -> tuple[Array, Array, np.ndarray]:  # fmt: skip
    """Return the spectra of `values`, how those change on every second point, and mode counts.

    The counts (run, sample) are of the modes that matter to each run, or 0 on too coarse a grid.
    """
    xp, size = backend.xp, values.shape[2]
    spectra = backend.compute_spectrum(values)
    aliasing = resize(xp, backend.compute_spectrum(values[:, ::2, ::2]), size // 2)
    aliasing -= resize(xp, spectra, size // 2)
    surviving, coupling = _estimate_influence(spec, xp, problems, values, spectra, spacing)
    tail = compute_tail(xp, spectra)
    effect = tail * (surviving[:, 1:] + tail * coupling[:, 1:])
    limit = xp.asarray(accuracy[:, None])
    mode_counts = xp.stack(
        [
            (effect > limit * (START_ACCURACY * ratio / 4)).sum(axis=1) + 1
            for ratio in (1, ERROR_RATIO)
        ]
    )
    # Only the aliasing of the modes that matter has to be small.
    relevant = aliasing * surviving[:, None, : size // 4 + 1]
    for k in list_wavenumbers(size // 2, spec.space.dimensions):
        relevant *= xp.asarray(abs(k)) < mode_counts[0, :, None, None]
    is_converged = compute_rms(xp, relevant) <= max_aliasing * limit[:, 0] * compute_rms(
        xp, spectra
    )
    is_resolved = is_converged & (4 * mode_counts[0] <= size)
    return spectra, aliasing, backend.to_host(mode_counts * is_resolved)


def _estimate_influence(
    spec: Spec, xp: Any, problems: InitialValueProblems,
    values: Array, spectra: Array, spacing: np.ndarray,
) -> tuple[Array, Array]:  # fmt: skip
    """Return the fractions (sample, mode) of each mode, and of its square, in the first frame."""
    size = values.shape[2]
    theta = 2 * np.pi * np.fft.rfftfreq(size)
    first_time = _get_first_time(spec)
    diffusion = (
        problems.viscosity / spacing**2 * (first_time if first_time < np.inf else problems.ages)
    )
    # Relative to the slowest mode, which is what the frame is then made of.
    decay = xp.asarray(diffusion[:, None] / 4) * xp.asarray(np.maximum(theta**2 - theta[1] ** 2, 0))
    if not spec.space.period:  # fading a mode out spreads it, and it must not wrap round the box
        margin = size * MARGIN / (1 + 2 * MARGIN)
        decay = xp.minimum(decay, xp.asarray((margin * theta / FADE_SHARPNESS) ** 2 / 2))
    if spec.equation == "heat":
        return xp.exp(-decay), xp.zeros_like(decay)
    if spec.space.dimensions == 1:
        speed = abs(values).max(axis=(1, 2))
    else:  # three times the RMS speed that the values induce as vorticity
        k = np.maximum(np.hypot(*list_wavenumbers(size, 2)), 1) * theta[1]
        speed = 3 * xp.asarray(spacing) * compute_rms(xp, spectra * xp.asarray(1 / k))
    damping = xp.asarray(problems.viscosity / spacing) / xp.maximum(speed, 1e-200)
    damping = damping[:, None] * xp.asarray(theta)
    return xp.exp(-xp.minimum(decay, damping)), 1 / (1 + damping)


def _fade_modes(xp: Any, spectra: Array, mode_counts: np.ndarray) -> Array:
    """Keep modes up to `mode_counts`, and fade smoothly to none at twice that."""
    from scipy.special import ndtr

    distinct, inverse = np.unique(mode_counts, return_inverse=True)
    for k in list_wavenumbers(2 * (spectra.shape[2] - 1), 1 + (spectra.shape[1] > 1)):
        excess = abs(k) / distinct[:, None, None] - 1
        fade = np.where(excess <= 0, 1, ndtr(FADE_SHARPNESS * (0.5 - excess)))
        spectra *= xp.asarray(fade)[xp.asarray(inverse)]
    return spectra
