"""The records that the host and the compiled integrator share, and their accessors.

Every sample is solved by two runs in lockstep. Over one step the fine run takes two half steps,
and the coarse run takes one whole step on fewer modes. Their difference estimates the error.
"""

from enum import IntEnum

import numpy as np

from solvers.backends.pointers import Pointer, Record, as_pointer, as_record, get_lane_count
from solvers.backends.programs import CONFIG_OFFSET, STATE_OFFSET, Worker, define_record
from solvers.backends.simd import inline
from solvers.fourier import TINY as TINY

FINE, COARSE = 0, 1  # the runs, which are also the indices of their grids
ACCEPTED_GRID = 4  # the layout of a run's accepted state has this much higher an index
BAND_BITS = 5
BAND_COUNT = 2**BAND_BITS  # of wavenumbers, in which the spectrum is measured
BIN_COUNT = 128  # along an axis, in which the support is measured

# The flags of a task, after `programs.START`.
LOAD, REGRID, STEP, UNEVEN_STEP, MEASURE, MIDDLE_FRAME, END_FRAME, SAVE, CLOSE = (
    2 << bit for bit in range(9)
)


class Status(IntEnum):
    """Why a sample has terminated. Its `required_count` is that of the points or steps."""

    OK = 0
    TOO_MANY_POINTS = 1
    TOO_MANY_STEPS = 2
    UNSTABLE_STEP = 3
    SATURATED = 4  # the runs are decorrelated
    INACCURATE = 5  # an early frame exceeds the tolerance, so the rest would be wasted


# The start of a table of snapshots. Both counts grow atomically.
POOL = define_record(used_bytes=np.int64, frame_count=np.int64)

# A complex128 array (row_count, pitch) whose rows are in FFT order, or `cutoff` float64 values.
SPECTRUM = define_record(address=np.int64, row_count=np.int32, pitch=np.int32, cutoff=np.int64)

# A frame that a sample has reached, on the solver's own grid.
FRAME = define_record(
    spectrum=SPECTRUM,
    sample=np.int32,  # its index in the batch
    frame=np.int32,
    origin=(float, 2),  # the first grid point
    length=float,  # of the box
    error=float,  # estimated, and relative
    first_norm=float,
    mass=float,  # the integral that it should have
    # For choosing the stored grid:
    low=(float, 2),
    high=(float, 2),
    spacing=float,  # the widest that holds it
    norm=float,
    age=float,  # of its finest feature, as a heat kernel
)

RUN = define_record(
    source=SPECTRUM,  # its state while no worker has it
    size=np.int32,  # of the grid, for the next step
    cutoff=np.int32,
    slot=np.int64,  # which of its two spectra in the workspace is the accepted one
    # The factors that make its next step dimensionless:
    diffusion=float,
    drag=float,
    advection=float,
    forcing=float,
)

# What the host reads and writes for any integrator.
SAMPLE_FIELDS = {
    "runs": (RUN, 2),
    "index": np.int32,  # in the batch
    "frame": np.int32,  # the next one to reach
    "status": np.int32,
    "uses_float32": np.int32,
    "step_count": np.int64,  # rejected ones included
    "max_snapshot_cutoff": np.int64,
    "viscosity": float,
    "age": float,  # of its finest feature at t = 0, as a heat kernel: width²/4ν
    "accuracy": float,  # the tolerance that its local decisions aim at
    "time": float,
    "worst_error": float,  # of its frames so far
    "worst_tail": float,  # the largest fraction of a frame's norm in the last retained modes
    "required_count": float,
}

SAMPLE = define_record(
    **SAMPLE_FIELDS,
    origin=(float, 2),
    length=float,
    unit=float,  # the workspace holds the field divided by this power of two
    mean=float,  # at t = 0, if the scheme keeps it apart
    mass=float,  # at t = 0
    first_norm=float,
    start_time=float,
    is_started=np.int32,
    has_initial_source=np.int32,  # the sources still are the initial data, with their mean
    # Of the accepted state:
    rms=float,  # without the mean that is kept apart
    difference=float,  # the RMS of that between the runs
    speed=float,
    tails=(np.float32, BAND_COUNT + 2),  # the fraction of rms² in each band and beyond
    cutoff=np.int64,
    band_width=float,  # in wavenumber
    low=(float, 2),  # the support
    high=(float, 2),
    error=float,  # estimated, in L²
    dropped_rms=float,  # of the modes that a smaller grid has left out of both runs
    dropped_damping=float,  # the slowest rate at which those would have decayed
    step_error=float,  # the RMS that the fine run's last step has added, by its stages
    support_threshold=float,  # a sum of squares in the bins
    edge_fraction=float,  # of the norm, that the support may leave out
    regrid_count=np.int64,
    cropping_error=float,
    cropping_age=float,  # as a heat kernel
    required_wavenumber=float,
    # The next step:
    proposed_step=float,
    min_cutoff=np.int64,  # of the fine run, after a grid that was too coarse
    repeat_count=np.int64,  # of steps to the next frame, for its error
    gain=float,  # on the local error budgets, from the global error
    lasting_error=float,  # the relative error that last updated the gain
    end_time=float,
    next_dropped_rms=float,
    first_step=float,  # of the fine run
    frame_count=np.int32,  # that it reaches: 0, 1, or 2 with one after the first half step
    needs_regrid=np.int32,
    next_origin=(float, 2),
    next_length=float,
)

# The start of the state of any program that resamples. Positions are fractions of the source box.
RESAMPLING = define_record(
    start=(float, 2),
    extent=float,  # of the target grid, with the cell after its last point
    weights_offset=np.int64,  # in the workspace
)

# What a worker keeps while it has a sample.
STATE = define_record(
    resampling=RESAMPLING,
    sample=SAMPLE,
    trial_unit=float,
    rescaling=float,  # from the accepted state's unit to the step's
    noise=float,
    second_step_ratio=float,  # of the fine run's second half step to its first
    is_advanced=np.int64,  # since it was loaded
    snapshot_address=np.int64,
    snapshot_bytes=np.int64,  # that are reserved there
    sums=(float, (BAND_COUNT, 4)),
)

# What the host sets for any integrator.
CONFIG_FIELDS = {
    "samples_address": np.int64,
    "times_address": np.int64,
    "frame_count": np.int64,
    "stop_frame": np.int64,
    "pool_address": np.int64,
    "frames_address": np.int64,
    "snapshots_address": np.int64,
    "snapshot_capacity": np.int64,  # in bytes
    "save_address": np.int64,
    "save_bytes": np.int64,  # for each run of each task
    "min_sizes": (np.int64, 2),  # that the launch supports, for each run
    "max_sizes": (np.int64, 2),
    "plane_size": np.int64,  # in the workspace: one real number for each mode or cell
    "tolerance": float,
    "storage_rounding": float,
}

CONFIG = define_record(
    **CONFIG_FIELDS,
    # The scheme:
    dimensions=np.int64,
    points_per_mode=np.int64,
    order=np.int64,
    accurate_phase=float,
    is_linear=np.int64,
    is_curl=np.int64,
    separates_mean=np.int64,
    mean_speed=float,
    derivative_count=np.int64,
    # The problem:
    is_periodic=np.int64,
    end_time=float,
    drag=float,
    forcing=SPECTRUM,  # in units of `force`
    force=float,
    norm_floor=float,  # errors are relative to at least this fraction of the first norm
    stored_size=np.int64,  # if it is fixed and the domain is periodic
    # The error estimate:
    stored_run=np.int64,
    error_share=float,  # of the runs' difference, that is charged to the stored run
    fixed_cutoffs=(np.int64, 2),  # 0 where the grid adapts
    fixed_sizes=(np.int64, 2),
    fixed_step=float,
    has_caveat=np.int64,
    fork_time=float,  # up to this, both runs start each step from the stored run's state
    stops_when_saturated=np.int64,
    # The launch:
    uses_float32=np.int64,
    epsilon=float,
    weights_offset=np.int64,
    max_size=np.int64,
    max_resident_size=np.int64,
    noise_address=np.int64,
)

SAMPLE_OFFSET = STATE.fields["sample"][1]  # type: ignore[index]
RUN_BYTES = RUN.itemsize

# The workspace, in planes. A spectrum takes two, and each run has two spectra.
SPECTRA, FIRST_TERM, MIDDLE_TERMS, WEIGHTS, STEP_ERRORS, PLANE_COUNT = 0, 8, 10, 12, 18, 20


@inline
def get_config(worker: Worker) -> Record:
    return as_record(worker.launch + CONFIG_OFFSET, CONFIG)


@inline
def get_state(worker: Worker) -> Record:
    return as_record(worker.header + STATE_OFFSET, STATE)


@inline
def get_sample(worker: Worker) -> Record:
    return as_record(worker.header + (STATE_OFFSET + SAMPLE_OFFSET), SAMPLE)


@inline
def get_run(worker: Worker, run: int) -> Record:
    return as_record(worker.header + (STATE_OFFSET + SAMPLE_OFFSET + run * RUN_BYTES), RUN)


@inline
def get_workspace_plane(worker: Worker, plane: int) -> Pointer:
    return worker.workspace + plane * get_config(worker).plane_size


@inline
def get_accepted(worker: Worker, run: int) -> Pointer:
    return get_workspace_plane(worker, SPECTRA + 4 * run + 2 * get_run(worker, run).slot)


@inline
def get_trial(worker: Worker, run: int) -> Pointer:
    """Return the spectrum that a step advances, which an accepted step then keeps."""
    return get_workspace_plane(worker, SPECTRA + 4 * run + 2 - 2 * get_run(worker, run).slot)


@inline
def get_item(spectrum: Pointer, item: int) -> Pointer:
    return spectrum + 2 * get_lane_count(spectrum) * item


@inline
def get_frame_time(config: Record, frame: int) -> float:
    return as_pointer(config.times_address, np.float64, 1)[frame]
