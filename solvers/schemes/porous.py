"""Conservative finite volumes for u_t = (u^m)_xx. The unknowns are cell averages.

The flux through a face is the difference of u^m across it. Time goes in the second-order
Runge–Kutta–Legendre steps of Meyer, Balsara and Aslam (2014), whose s explicit stages are stable
for (s² + s − 2)/4 plain steps. u must vanish near the box's ends, and be at most 1 in size.
"""

import math

from solvers.backends.pointers import Pointer, get_lane_count, iterate_strided, synchronize_threads
from solvers.backends.programs import Worker, partition
from solvers.backends.simd import inline
from solvers.backends.vectors import (
    RealVector,
    broadcast,
    ceil,
    get_lane_indices,
    load,
    store,
    where,
)

SCRATCH_PLANE_COUNT = 3


@inline
def count_stages(plain_step_count: float) -> int:
    return max(int(ceil(math.sqrt(4 * plain_step_count + 2.25) - 0.5)), 2)


@inline
def _compute_b(stage: int) -> float:
    return 1 / 3 if stage < 2 else (stage * stage + stage - 2) / (2 * stage * (stage + 1))


@inline
def _compute_potential(u: RealVector, exponent: int) -> RealVector:
    """Odd, so that an undershoot diffuses away too."""
    return u * u * u if exponent == 3 else u * abs(u)


@inline
def _compute_inflow(cell: Pointer, exponent: int) -> RealVector:
    here = _compute_potential(load(cell), exponent)
    left = _compute_potential(load(cell + -1), exponent)
    return (left - here) + (_compute_potential(load(cell + 1), exponent) - here)


@inline
def take_super_step(
    worker: Worker, state: Pointer, scratch: Pointer, plane_size: int,
    size: int, rate: float, exponent: int, stage_count: int,
) -> None:  # fmt: skip
    """Advance the `size` cells of `state` by Δt = rate·Δx², with all of the worker's threads.

    The cells before and after them must be zero, in `state` and in the planes of `scratch`.
    """
    lane_count = get_lane_count(state)
    unit = 4 / (stage_count * stage_count + stage_count - 2)
    first_change = scratch + 2 * plane_size
    last_cell = broadcast(state, size - 1)
    for stage in range(1, stage_count + 1):
        # Each stage overwrites the one before last, which it reads only in its own cell.
        target = state if stage == stage_count else scratch + (stage & 1) * plane_size
        last = state if stage == 1 else scratch + (~stage & 1) * plane_size
        older = state if stage <= 2 else scratch + (stage & 1) * plane_size
        last_weight = (2 * stage - 1) / stage * _compute_b(stage) / _compute_b(stage - 1)
        older_weight = (1 - stage) / stage * _compute_b(stage) / _compute_b(stage - 2)
        change_weight = last_weight * unit * (1 / 3 if stage == 1 else 1)
        first_weight = change_weight * (_compute_b(stage - 1) - 1)
        for index in iterate_strided(*partition(worker, (size + lane_count - 1) // lane_count)):
            cell = index * lane_count
            start = load(state + cell)
            change = rate * _compute_inflow(last + cell, exponent)
            value = start + change_weight * change
            if stage == 1:
                store(first_change + cell, change)
            else:
                value += last_weight * (load(last + cell) - start) + first_weight * load(
                    first_change + cell
                )
                value += older_weight * (load(older + cell) - start)
            is_inside = broadcast(state, cell) + get_lane_indices(state) <= last_cell
            store(target + cell, where(is_inside, value, 0.0))
        synchronize_threads()
