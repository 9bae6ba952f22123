"""The serial stages that take a sample through its steps and frames.

A worker opens a sample, loads its spectra, and then repeats: plan a step, take it, measure it, and
accept or reject it. It suspends the sample at the last frame of a block, and when the launch lacks
the grid, the precision or the memory that the next step needs. The plan is part of the sample's
record, so a suspension never changes a result.
"""

import math

import numpy as np

from solvers.backends.pointers import Pointer, Record, as_pointer, get_lane_count
from solvers.backends.programs import (
    STATE_OFFSET,
    Worker,
    copy_record,
    get_control,
    is_over_work_limit,
)
from solvers.backends.simd import compiled, inline
from solvers.backends.spectra import get_grid_record, select_grid
from solvers.integration.box_control import select_box
from solvers.integration.error_estimate import (
    estimate_rounding_noise,
    get_volume_root,
)
from solvers.integration.grid_control import (
    compute_grid_budget,
    select_grids,
)
from solvers.integration.measurement import (
    get_bins,
)
from solvers.integration.records import (
    ACCEPTED_GRID,
    CLOSE,
    COARSE,
    END_FRAME,
    FINE,
    LOAD,
    MEASURE,
    MIDDLE_FRAME,
    REGRID,
    SAMPLE,
    SAMPLE_OFFSET,
    SAVE,
    STEP,
    UNEVEN_STEP,
    Status,
    get_config,
    get_run,
    get_sample,
    get_state,
)
from solvers.integration.review import MIN_UNIT, review_start, review_step
from solvers.integration.snapshots import reserve_snapshots
from solvers.integration.step_control import (
    limit_step,
    project_step_count,
    schedule_step,
)
from solvers.integration.transfer import count_spectrum_bytes, describe_spectrum, get_save_address
from solvers.schemes.base import DOUBLED_GRID
from solvers.spec import MAX_STEPS

SAMPLE_BYTES = SAMPLE.itemsize
TOO_MANY_POINTS = int(Status.TOO_MANY_POINTS)
TOO_MANY_STEPS = int(Status.TOO_MANY_STEPS)
# What each step adds to the run that is not stored, in rounding errors of the stored run. Both
# runs may round alike, and their difference must still show what an instability makes of that.
PERTURBATION = 0.25
# The work of a step besides its grid points, in grid points.
CPU_STEP_OVERHEAD = 256
GPU_STEP_OVERHEAD = 8192


@inline
def _get_sample_address(worker: Worker) -> int:
    return get_config(worker).samples_address + get_control(worker).task * SAMPLE_BYTES


@inline
def open_sample(worker: Worker) -> None:
    copy_record(
        worker.header + (STATE_OFFSET + SAMPLE_OFFSET), _get_sample_address(worker), SAMPLE_BYTES
    )
    config = get_config(worker)
    sample = get_sample(worker)
    state = get_state(worker)
    state.is_advanced = 0
    state.snapshot_bytes = 0
    state.resampling.weights_offset = config.weights_offset
    is_measured = sample.is_started == 0
    for run in range(2):
        record = get_run(worker, run)
        size = record.size if is_measured and not config.is_periodic else 0
        select_grid(worker, run, size, record.source.cutoff)
    if is_measured:
        mean = as_pointer(get_run(worker, FINE).source.address, np.float64, 1)[0]
        sample.mass = mean * get_volume_root(config, sample.length) ** 2
        sample.mean = mean if config.separates_mean else 0.0
    get_control(worker).flags = LOAD | MEASURE if is_measured else LOAD


@inline
def close_sample(worker: Worker) -> None:
    if get_control(worker).flags & SAVE:
        config = get_config(worker)
        get_sample(worker).has_initial_source = 0
        for run in range(2):
            address = get_save_address(config, get_control(worker).task, run)
            cutoff = get_grid_record(worker, ACCEPTED_GRID + run).cutoff
            describe_spectrum(get_run(worker, run).source, address, cutoff, config.dimensions)
    copy_record(
        _get_sample_address(worker), worker.header + (STATE_OFFSET + SAMPLE_OFFSET), SAMPLE_BYTES
    )
    get_control(worker).flags = 0


@inline
def finish_regrid(worker: Worker) -> None:
    sample = get_sample(worker)
    sample.origin[0] = sample.next_origin[0]
    sample.origin[1] = sample.next_origin[1]
    sample.length = sample.next_length
    sample.needs_regrid = 0
    sample.regrid_count += 1
    get_state(worker).is_advanced = 1
    for run in range(2):
        select_grid(worker, ACCEPTED_GRID + run, 0, get_run(worker, run).cutoff)


@inline
def control_sample(worker: Worker) -> None:
    """Act on what the other stages have just done, and set the flags for the next round."""
    config = get_config(worker)
    state = get_state(worker)
    sample = get_sample(worker)
    control = get_control(worker)
    fine_grid = get_grid_record(worker, FINE)
    bins = get_bins(worker)
    is_accepted = True
    if control.flags & STEP:
        point_count = np.int64(fine_grid.size) * (fine_grid.size if fine_grid.row_cutoff else 1)
        overhead = GPU_STEP_OVERHEAD if get_lane_count(worker.workspace) == 1 else CPU_STEP_OVERHEAD
        control.work_done += (3 if config.is_periodic else 16) * point_count + overhead
        is_accepted = review_step(config, state, bins, fine_grid.size, fine_grid.cutoff)
        state.is_advanced |= is_accepted
    elif control.flags & MEASURE and not review_start(
        config, state, bins, fine_grid.size, fine_grid.cutoff
    ):
        return  # to load it again, in another unit
    for run in range(2 if is_accepted else 0):
        get_run(worker, run).slot ^= 1
        select_grid(worker, ACCEPTED_GRID + run, 0, get_grid_record(worker, run).cutoff)
    is_finished = sample.status != 0 or sample.frame == config.frame_count
    if control.flags & MEASURE and not is_finished:
        _plan_step(config, sample, bins, fine_grid.size if is_accepted else 0)

    if is_finished or sample.status != 0:
        control.flags = CLOSE
    elif (state.is_advanced and is_over_work_limit(worker)) or not _can_step(config, state):
        control.flags = SAVE | CLOSE if state.is_advanced else CLOSE
    else:
        control.flags = _set_up_step(config, state)
        for run in range(2):
            record = get_run(worker, run)
            select_grid(worker, run, record.size, record.cutoff)
            if not config.is_periodic:
                select_grid(worker, run + DOUBLED_GRID, 2 * record.size, record.size - 1)


@compiled
def _plan_step(config: Record, sample: Record, bins: Pointer, size: int) -> None:
    """Choose the next step, box and grids, or else a status.

    `bins` are from a grid of `size`, which is 0 if they describe a rejected step.
    """
    sample.next_length = sample.length
    schedule_step(config, sample, limit_step(config, sample))
    step = sample.end_time - sample.time
    if not step > 0:  # every step has been rejected
        sample.status = TOO_MANY_STEPS
        sample.required_count = math.inf
        return
    if size and not config.is_periodic:
        select_box(config, sample, bins, size)
    fine = sample.runs[FINE]
    noise = estimate_rounding_noise(config, sample, fine.cutoff, step)
    is_too_noisy = noise > compute_grid_budget(config, sample)
    if sample.uses_float32 and is_too_noisy and not config.has_caveat:
        sample.uses_float32 = 0
        noise = 0.0
    select_grids(config, sample, noise)
    max_step = limit_step(config, sample)  # on the new grids
    if max_step < step:
        schedule_step(config, sample, max_step)

    size = max(fine.size, sample.runs[COARSE].size)
    step_count = 2 * sample.step_count + project_step_count(config, sample)
    if size > config.max_size:
        sample.status = TOO_MANY_POINTS
        sample.required_count = size
    elif not step_count <= MAX_STEPS:
        sample.status = TOO_MANY_STEPS
        sample.required_count = step_count


@compiled
def _can_step(config: Record, state: Record) -> bool:
    """Return whether this launch can take the planned step, and reserve its snapshots if so."""
    sample = state.sample
    if sample.frame >= config.stop_frame or sample.uses_float32 != config.uses_float32:
        return False
    for run in range(2):
        if not config.min_sizes[run] <= sample.runs[run].size <= config.max_sizes[run]:
            return False
    cutoff = sample.runs[config.stored_run].cutoff
    byte_count = sample.frame_count * count_spectrum_bytes(cutoff, config.dimensions)
    return reserve_snapshots(config, state, byte_count)


@compiled
def _set_up_step(config: Record, state: Record) -> int:
    """Compute the factors of the planned step, and return its flags."""
    sample = state.sample
    step = sample.end_time - sample.time
    magnitude = max(sample.rms + config.force * step, 1e-6 * sample.difference)
    unit = sample.unit
    while magnitude > 16 * unit:
        unit *= 16
    while magnitude > 0 and 16 * magnitude < unit and unit > MIN_UNIT:
        unit /= 16
    state.trial_unit = unit
    state.rescaling = sample.unit / unit
    state.noise = PERTURBATION * config.epsilon / config.error_share * magnitude / unit

    flags = STEP | MEASURE
    first_step = step / 2
    state.second_step_ratio = 1.0
    if abs(sample.first_step - first_step) > 1e-4 * sample.accuracy * step:
        flags |= UNEVEN_STEP
        first_step = sample.first_step
        state.second_step_ratio = (step - first_step) / first_step
    wavenumber = 2 * math.pi / sample.next_length
    for run in range(2):
        record = sample.runs[run]
        duration = first_step if run == FINE else step
        point_count = float(record.size) * (record.size if config.dimensions == 2 else 1)
        record.diffusion = sample.viscosity * wavenumber * wavenumber * duration
        record.drag = config.drag * duration
        record.advection = duration * unit * (1.0 if config.is_curl else wavenumber) / point_count
        record.forcing = config.force * duration / unit

    if sample.needs_regrid:
        flags |= REGRID
        state.resampling.extent = sample.next_length / sample.length
        for axis in range(2):
            state.resampling.start[axis] = (
                sample.next_origin[axis] - sample.origin[axis]
            ) / sample.length
    if sample.frame_count:
        flags |= END_FRAME | (MIDDLE_FRAME if sample.frame_count == 2 else 0)
    return flags
