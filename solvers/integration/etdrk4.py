"""Fourth-order exponential time differencing (Krogstad, 2005) for û′ = Lû + N(û), L real.

The linear part is exact, so it sets no limit on the step. Time is counted in steps: L and N are
multiplied by the step. Each stage is the state plus an increment, so that rounded weights cannot
build up a drift.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from solvers.backends.pointers import as_pointer, get_itemsize, get_lane_count, iterate_strided
from solvers.backends.programs import Worker, partition
from solvers.backends.simd import inline
from solvers.backends.spectra import (
    Grid,
    get_grid,
    get_wavenumbers,
    is_redundant,
    locate_item,
    read_item,
)
from solvers.backends.vectors import (
    ComplexVector,
    RealVector,
    broadcast,
    convert,
    load,
    load_complex,
    square_magnitude,
    store,
    where,
)
from solvers.integration.records import (
    ACCEPTED_GRID,
    FIRST_TERM,
    MIDDLE_TERMS,
    STEP_ERRORS,
    WEIGHTS,
    get_accepted,
    get_config,
    get_item,
    get_run,
    get_sample,
    get_state,
    get_trial,
    get_workspace_plane,
)
from solvers.integration.transfer import read_modes, view_spectrum
from solvers.schemes import Scheme

EXPONENT, HALF_PHI1, HALF_PHI2, PHI1, PHI2, PHI3 = range(6)  # the planes from WEIGHTS on
MIN_SERIES_EXPONENT = -40.0  # below this, eʷ is lost in rounding
NOISE_PERIOD = 256


@inline
def _double_argument(
    w: RealVector, phi1: RealVector, phi2: RealVector, phi3: RealVector
) -> tuple[RealVector, RealVector, RealVector]:
    """Return the φ functions at 2w from those at w."""
    return (
        phi1 + w * phi1 * phi1 * 0.5,
        (phi1 * phi1 + phi2 + phi2) * 0.25,
        (phi1 * phi2 + phi2 + phi3 + phi3) * 0.125,
    )


@inline
def compute_phi_functions(
    w: RealVector, itemsize: int
) -> tuple[RealVector, RealVector, RealVector]:
    """Return φ₁ = (eʷ − 1)/w, φ₂ = (φ₁ − 1)/w and φ₃ = (φ₂ − ½)/w for w ≤ 0.

    A series and doubling neither cancel nor, like a call of exp, stop vectorisation.
    """
    small = max(w, MIN_SERIES_EXPONENT) * (1 / 64)
    series = broadcast(w, 1.0)
    for k in range(17 if itemsize == 8 else 10, 3, -1):
        series = 1.0 + series * (small * (1 / k))
    phi3 = series * (1 / 6)
    phi2 = 0.5 + small * phi3
    phi1 = 1.0 + small * phi2
    for _ in range(6):
        phi1, phi2, phi3 = _double_argument(small, phi1, phi2, phi3)
        small += small
    inverse = 1.0 / min(w, MIN_SERIES_EXPONENT)
    far_phi2 = (-inverse - 1.0) * inverse
    is_far = w < MIN_SERIES_EXPONENT
    return (
        where(is_far, -inverse, phi1),
        where(is_far, far_phi2, phi2),
        where(is_far, (far_phi2 - 0.5) * inverse, phi3),
    )


def create_noise_table() -> np.ndarray:
    """Return the random signs with which `_sample_noise` perturbs a run."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], NOISE_PERIOD)
    return np.tile(signs, 2)


@inline
def _sample_noise(grid: Grid, address: int, seed: int, row: int, column: int) -> ComplexVector:
    """Return a real field's pseudo-random modes, of size 1/|k| and with no mean."""
    signs = as_pointer(address, np.float64, grid.buffer)
    signs = signs + ((41 * abs(row) + column + seed) & (NOISE_PERIOD - 1))
    kx, ky = get_wavenumbers(grid, row, column)
    distance = abs(kx) + ky
    size = min(distance, 1.0) / max(distance, 1.0)
    imag_size = -size if row < 0 else size
    return complex(convert(load(signs), kx) * size, convert(load(signs + 101), kx) * imag_size)


@cache
def define_preparation(scheme: Scheme) -> Callable[..., None]:
    """Return the stage that computes a run's weights and, unless `is_second`, starts its trial.

    The run that is not stored gets noise at the level of rounding. Without it, an instability
    could amplify a rounding error that both runs share, and their difference would not show it.
    """
    compute_laplacian = scheme.compute_laplacian
    store_inputs = scheme.store_inputs
    is_linear = scheme.load_term is None

    def prepare_step(worker: Worker, run: int, is_second: int) -> None:
        config = get_config(worker)
        state = get_state(worker)
        sample = get_sample(worker)
        grid = get_grid(worker, run)
        source_run = config.stored_run if sample.time <= config.fork_time else run
        source_grid = get_grid(worker, ACCEPTED_GRID + source_run)
        source = get_accepted(worker, source_run)
        trial = get_trial(worker, run)
        weights = get_workspace_plane(worker, WEIGHTS)
        errors = get_workspace_plane(worker, STEP_ERRORS + run)
        plane_size = config.plane_size
        ratio = state.second_step_ratio if is_second else 1.0
        diffusion = broadcast(trial, ratio * get_run(worker, run).diffusion)
        drag = broadcast(trial, ratio * get_run(worker, run).drag)
        rescaling = broadcast(trial, state.rescaling)
        is_noisy = run != config.stored_run
        noise = broadcast(trial, state.noise)
        noise_address = config.noise_address
        seed = 97 * sample.step_count
        cutoff = broadcast(trial, grid.cutoff)
        # Only the grid on which it arose has a Nyquist mode.
        is_resized = source_grid.cutoff != grid.cutoff and 2 * grid.cutoff == grid.size
        source_cutoff = cutoff - 1.0 if is_resized else cutoff

        for item in iterate_strided(*partition(worker, grid.item_count)):
            row, column = locate_item(grid, item)
            if is_redundant(grid, row, column):
                continue
            offset = item * get_lane_count(trial)
            ky = get_wavenumbers(grid, row, column)[1]
            z = diffusion * compute_laplacian(grid, row, column) - drag
            phi1, phi2, phi3 = compute_phi_functions(z * 0.5, get_itemsize(trial))
            phi1 = where(ky <= cutoff, phi1, 0.0)  # which keeps the padding zero
            phi2 = where(ky <= cutoff, phi2, 0.0)
            phi3 = where(ky <= cutoff, phi3, 0.0)
            store(weights + (offset + EXPONENT * plane_size), z)
            store(weights + (offset + HALF_PHI1 * plane_size), phi1 * 0.5)
            store(weights + (offset + HALF_PHI2 * plane_size), phi2)
            phi1, phi2, phi3 = _double_argument(z * 0.5, phi1, phi2, phi3)
            store(weights + (offset + PHI1 * plane_size), phi1)
            store(weights + (offset + PHI2 * plane_size), phi2)
            store(weights + (offset + PHI3 * plane_size), phi3)
            if is_second:
                continue
            modes = read_item(source, source_grid, row, column) * rescaling
            if is_noisy:
                modes += _sample_noise(grid, noise_address, seed, row, column) * noise
            modes = where(ky <= source_cutoff, modes, 0.0)
            store(get_item(trial, item), modes)
            store(errors + offset, broadcast(trial, 0.0))
            if not is_linear:
                store_inputs(grid, row, column, modes)

    return inline(prepare_step)


@inline
def apply_linear_step(worker: Worker, run: int) -> None:
    """Take one exact step of an equation with no nonlinear term."""
    grid = get_grid(worker, run)
    trial = get_trial(worker, run)
    exponents = get_workspace_plane(worker, WEIGHTS + EXPONENT)
    weights = get_workspace_plane(worker, WEIGHTS + PHI1)
    for item in iterate_strided(*partition(worker, grid.item_count)):
        offset = item * get_lane_count(trial)
        z = load(exponents + offset)
        factor = where(z < MIN_SERIES_EXPONENT, broadcast(z, 0.0), 1.0 + z * load(weights + offset))
        store(get_item(trial, item), load_complex(get_item(trial, item)) * factor)


@cache
def define_update(scheme: Scheme) -> Callable[..., None]:
    """Return the stage that turns the nonlinear term of Runge–Kutta `stage` into the next input."""
    load_term = scheme.load_term
    store_inputs = scheme.store_inputs
    assert load_term

    def update_modes(worker: Worker, run: int, stage: int, is_second: int) -> None:
        config = get_config(worker)
        grid = get_grid(worker, run)
        trial = get_trial(worker, run)
        first_terms = get_workspace_plane(worker, FIRST_TERM)
        middle_terms = get_workspace_plane(worker, MIDDLE_TERMS)
        errors = get_workspace_plane(worker, STEP_ERRORS + run)
        all_weights = get_workspace_plane(worker, WEIGHTS)
        plane_size = config.plane_size
        ratio = get_state(worker).second_step_ratio if is_second else 1.0
        advection = broadcast(trial, ratio * get_run(worker, run).advection)
        force = broadcast(trial, ratio * get_run(worker, run).forcing)
        forcing = view_spectrum(worker, config.forcing)

        for item in iterate_strided(*partition(worker, grid.item_count)):
            row, column = locate_item(grid, item)
            if is_redundant(grid, row, column):
                continue
            offset = item * get_lane_count(trial)
            weights = all_weights + offset
            term = load_term(grid, row, column) * advection
            if max(abs(row), column) <= forcing.cutoff:
                term += convert(read_modes(forcing, row, column), trial) * force
            modes = load_complex(get_item(trial, item))
            first_term = term
            if stage == 0:
                store(get_item(first_terms, item), term)
            else:
                first_term = load_complex(get_item(first_terms, item))
            slope = modes * load(weights + EXPONENT * plane_size) + first_term
            change = term - first_term

            if stage <= 1:
                increment = slope * load(weights + HALF_PHI1 * plane_size)
                if stage == 1:
                    increment += change * load(weights + HALF_PHI2 * plane_size)
                    store(get_item(middle_terms, item), change)
                store_inputs(grid, row, column, modes + increment)
                continue
            phi1 = load(weights + PHI1 * plane_size)
            phi2 = load(weights + PHI2 * plane_size)
            middle_change = load_complex(get_item(middle_terms, item))
            if stage == 2:
                store(get_item(middle_terms, item), middle_change + change)
                modes += slope * phi1 + change * (phi2 + phi2)
            else:
                second_difference = change - middle_change
                curvature_weight = 4.0 * load(weights + PHI3 * plane_size) - 2.0 * phi2
                modes += slope * phi1 + change * phi2 + second_difference * curvature_weight
                store(get_item(trial, item), modes)
                # N's second difference is O(h³) and N is O(h), so its square over N stands in for
                # the O(h⁵) error. Unlike an embedded pair this also sees the quadrature error,
                # which dominates weakly nonlinear flow.
                curved = square_magnitude(second_difference)
                fraction = curved / (square_magnitude(first_term) + curved + 1e-30)
                store(errors + offset, load(errors + offset) + phi1 * phi1 * curved * fraction)
            store_inputs(grid, row, column, modes)

    return inline(update_modes)
