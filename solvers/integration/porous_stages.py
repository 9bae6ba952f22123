"""The compiled time loop for degenerate diffusion, whose fronts no spectrum resolves.

Cells are a fixed fraction of the solution's width, and merge in pairs as it spreads. Steps are a
fixed fraction of its age, in which a front crosses a few cells. The fine and the coarse run each
advance in segments of equal steps, and are compared at every frame.
"""

import math

import numpy as np

from solvers.backends import Array
from solvers.backends.pointers import Pointer, Record, as_pointer, as_record, iterate_strided
from solvers.backends.programs import (
    CONFIG_OFFSET,
    MAX_LANE_COUNT,
    START,
    STATE_OFFSET,
    Program,
    Stage,
    Worker,
    copy_record,
    define_record,
    get_control,
    is_over_work_limit,
    partition,
)
from solvers.backends.simd import compiled, inline
from solvers.backends.spectra import get_plane
from solvers.backends.vectors import ceil, floor
from solvers.fourier import TINY
from solvers.integration import rendering
from solvers.integration.records import (
    COARSE,
    CONFIG_FIELDS,
    FINE,
    SAMPLE_FIELDS,
    STEP,
    Status,
    get_frame_time,
)
from solvers.integration.rendering import (
    ENERGY,
    INSIDE,
    OUTSIDE,
    RENDER,
    TAIL,
    get_geometry,
    get_render_config,
    get_render_state,
    get_sums,
)
from solvers.integration.snapshots import append_frame, reserve_snapshots
from solvers.integration.transfer import get_save_address
from solvers.schemes.porous import SCRATCH_PLANE_COUNT, count_stages, take_super_step

MIN_CELL_COUNT = 24
SEGMENT_FRACTION = 0.25  # of the age
STABLE_FRACTION = 0.4  # of Δx²/diffusivity: a plain step, with a margin
MAX_WORK = 1e12  # cell stages while the age doubles
NEGLIGIBLE = 1e-13  # of the peak
ERROR_SHARE = 1 / 2  # of the runs' difference: each digit is so expensive that they must be close
SHARED_ERROR = 3  # in units of the fine run's accuracy: what both runs may get wrong alike
TAIL_FACTOR = 0.1  # from the second difference across a front to the modes past the Nyquist mode
PLANE_COUNT = 2 + SCRATCH_PLANE_COUNT
TOO_MANY_STEPS = int(Status.TOO_MANY_STEPS)

POROUS_RUN = define_record(
    origin=float,  # the first cell's centre
    spacing=float,
    time=float,
    age=float,
    accuracy=float,
    unit=float,  # of its values
    size=np.int64,
    # Measured:
    peak=float,
    norm=float,
    mass=float,
    low=float,
    high=float,
    max_spacing=float,
)
POROUS_SAMPLE = define_record(**SAMPLE_FIELDS, lines=(POROUS_RUN, 2), mass=float, first_norm=float)
POROUS_STATE = define_record(
    sample=POROUS_SAMPLE,
    snapshot_address=np.int64,
    snapshot_bytes=np.int64,
    is_advanced=np.int64,
    run=np.int64,  # that takes the next segment
    segment_steps=np.int64,
    stage_count=np.int64,
    rate=float,
)
POROUS_CONFIG = define_record(**CONFIG_FIELDS, exponent=np.int64, first_time=float)
SAMPLE_BYTES = POROUS_SAMPLE.itemsize


@inline
def compute_diffusivity(exponent: int, viscosity: Array, peak: Array) -> Array:
    return exponent * viscosity * (peak * peak if exponent == 3 else peak) + TINY


@inline
def _get_order(exponent: int) -> float:
    """At a front u ∝ distance^(1/(m−1)), so the L² error falls like cells^−order."""
    return 1 / (exponent - 1) + 1 / 2


@inline
def count_cells(exponent: int, accuracy: float) -> float:
    """Return how many cells the solution's width needs."""
    error_constant = 0.22 if exponent == 2 else 0.18
    return max((error_constant / accuracy) ** (1 / _get_order(exponent)), MIN_CELL_COUNT)


@inline
def compute_max_spacing(
    exponent: int, viscosity: float, accuracy: float, peak: float, norm: float, age: float
) -> float:
    """Fronts that are still thin at `age`, that of the next frame, need finer cells."""
    width = (norm / peak) ** 2
    thinness = min(3 * math.sqrt(compute_diffusivity(exponent, viscosity, peak) * age) / width, 1.0)
    if peak > TINY:
        width *= thinness ** (1 - 1 / (2 * _get_order(exponent)))
    return width / count_cells(exponent, accuracy)


@inline
def is_too_much_work(exponent: int, accuracy: float, size: float) -> bool:
    return not size * count_cells(exponent, accuracy) ** 1.5 <= MAX_WORK


@inline
def _get_config(worker: Worker) -> Record:
    return as_record(worker.launch + CONFIG_OFFSET, POROUS_CONFIG)


@inline
def _get_state(worker: Worker) -> Record:
    return as_record(worker.header + STATE_OFFSET, POROUS_STATE)


@inline
def _get_cells(config: Record, workspace: Pointer, plane: int) -> Pointer:
    return workspace + (plane * config.plane_size + MAX_LANE_COUNT)


@inline
def _copy_cells(target: Pointer, source: Pointer, count: int) -> None:
    for cell in range(count):
        target[cell] = source[cell]


@inline
def open_porous_sample(worker: Worker) -> None:
    config = _get_config(worker)
    state = _get_state(worker)
    address = config.samples_address + get_control(worker).task * SAMPLE_BYTES
    copy_record(worker.header + STATE_OFFSET, address, SAMPLE_BYTES)
    state.snapshot_bytes = state.is_advanced = 0
    for run in range(2):
        cells = _get_cells(config, worker.workspace, run)
        source = as_pointer(state.sample.runs[run].source.address, np.float64, cells)
        _copy_cells(cells, source, state.sample.lines[run].size)
        _measure_line(config, state.sample, state.sample.lines[run], cells)


@inline
def take_segment(worker: Worker) -> None:
    config = _get_config(worker)
    state = _get_state(worker)
    cells = _get_cells(config, worker.workspace, state.run)
    scratch = _get_cells(config, worker.workspace, 2)
    size = state.sample.lines[state.run].size
    for _ in range(state.segment_steps):
        take_super_step(
            worker, cells, scratch, config.plane_size, size,
            state.rate, config.exponent, state.stage_count,
        )  # fmt: skip


@inline
def control_porous_sample(worker: Worker) -> None:
    """Record the frames that both runs have reached, and plan the next segment or suspend."""
    config = _get_config(worker)
    state = _get_state(worker)
    sample = state.sample
    control = get_control(worker)
    if control.flags & STEP:
        line = sample.lines[state.run]
        control.work_done += state.segment_steps * state.stage_count * line.size // 4
        state.is_advanced = 1
        _measure_line(config, sample, line, _get_cells(config, worker.workspace, state.run))
    control.flags = 0
    while sample.frame < config.stop_frame and not (
        state.is_advanced and is_over_work_limit(worker)
    ):
        time = get_frame_time(config, sample.frame)
        state.run = FINE if sample.lines[FINE].time < time else COARSE
        if sample.lines[state.run].time < time:
            control.flags = STEP if _plan_segment(config, state, worker.workspace) else 0
            break
        if not _record_frame(config, state, worker.workspace):
            break
    if control.flags:
        return
    for run in range(2 if state.is_advanced else 0):
        sample.runs[run].source.address = get_save_address(config, control.task, run)
        cells = _get_cells(config, worker.workspace, run)
        target = as_pointer(sample.runs[run].source.address, np.float64, cells)
        _copy_cells(target, cells, sample.lines[run].size)
    copy_record(
        config.samples_address + control.task * SAMPLE_BYTES,
        worker.header + STATE_OFFSET,
        SAMPLE_BYTES,
    )


@compiled
def _measure_line(config: Record, sample: Record, line: Record, cells: Pointer) -> None:
    peak = total = squares = 0.0
    for cell in range(line.size):
        peak = max(peak, abs(cells[cell]))
        total += cells[cell]
        squares += cells[cell] * cells[cell]
    first, last = line.size // 4, line.size - 1 - line.size // 4  # for a field of zeros
    if squares > 0:
        first, last = 0, line.size - 1
        limit = line.accuracy**2 * squares
        outside = cells[first] ** 2
        while outside < limit:
            first += 1
            outside += cells[first] ** 2
        outside = cells[last] ** 2
        while outside < limit:
            last -= 1
            outside += cells[last] ** 2
    line.low = line.origin + (first - 0.5) * line.spacing
    line.high = line.origin + (last + 0.5) * line.spacing
    line.peak = max(peak * line.unit, TINY)
    line.norm = math.sqrt(squares * line.spacing) * line.unit
    line.mass = total * line.spacing * line.unit
    norm = line.norm if squares > 0 else TINY * math.sqrt(line.size * line.spacing)
    next_time = max(
        get_frame_time(config, min(sample.frame, config.frame_count - 1)), config.first_time
    )
    line.max_spacing = compute_max_spacing(
        config.exponent, sample.viscosity, line.accuracy, line.peak, norm, line.age + next_time
    )


@compiled
def _plan_segment(config: Record, state: Record, workspace: Pointer) -> bool:
    """Move `state.run` to the cells of its next segment. Return False if they do not fit."""
    sample = state.sample
    line = sample.lines[state.run]
    exponent = config.exponent
    merged = 2 if 2 * line.spacing <= line.max_spacing else 1
    spacing = merged * line.spacing
    diffusivity = compute_diffusivity(exponent, sample.viscosity, line.peak)
    plain_step = STABLE_FRACTION * spacing**2 / diffusivity
    age = line.age + line.time
    cells_a_step = 3.0 if exponent == 2 else 10.0
    max_step = max(cells_a_step * age / count_cells(exponent, line.accuracy), plain_step)
    frame_time = get_frame_time(config, sample.frame)
    remaining = frame_time - line.time
    segment_count = max(ceil(remaining / max(SEGMENT_FRACTION * age, 32 * plain_step)), 1.0)
    duration = remaining / segment_count

    margin = 2 * math.sqrt(diffusivity * duration) + 6 * spacing  # no front goes farther
    cell_count = ceil((line.high - line.low + 2 * margin) / spacing)
    if is_too_much_work(exponent, line.accuracy, cell_count):
        sample.status = TOO_MANY_STEPS
        sample.required_count = cell_count
        return False
    size = int(cell_count)
    sample.runs[state.run].size = max(size, line.size)
    if size > config.max_sizes[state.run]:
        return False

    # The new cells are whole old ones, in units of the peak.
    cells = _get_cells(config, workspace, state.run)
    scratch = _get_cells(config, workspace, 2)
    first = int(
        floor(((line.low + line.high - size * spacing) / 2 - line.origin) / line.spacing + 0.5)
    )
    for cell in range(size):
        total = 0.0
        for old in range(
            max(first + merged * cell, 0), min(first + merged * (cell + 1), line.size)
        ):
            total += cells[old] * line.unit / line.peak
        scratch[cell] = total / merged if abs(total) > NEGLIGIBLE else 0.0
    _copy_cells(cells, scratch, size)
    for plane in range(PLANE_COUNT):
        if plane == state.run or plane >= 2:
            _get_cells(config, workspace, plane)[-1] = 0
            for cell in range(size, size + MAX_LANE_COUNT + 1):
                _get_cells(config, workspace, plane)[cell] = 0
    line.origin += first * line.spacing + (spacing - line.spacing) / 2
    line.spacing = spacing
    line.size = size
    line.unit = line.peak
    line.time = frame_time if segment_count <= 1 else line.time + duration

    state.segment_steps = max(int(ceil(duration / max_step)), 1)
    step = duration / state.segment_steps
    state.stage_count = count_stages(step / plain_step)
    state.rate = diffusivity / exponent * step / spacing**2
    sample.step_count += state.segment_steps
    return True


@inline
def _interpolate_cells(cells: Pointer, size: int, position: float) -> float:
    """Join the values by straight lines: a Fourier series would ring beyond a front."""
    if not 0 <= position < size - 1:
        return 0.0
    below = int(position)
    return cells[below] + (position - below) * (cells[below + 1] - cells[below])


@compiled
def _record_frame(config: Record, state: Record, workspace: Pointer) -> bool:
    """Compare the runs and take a snapshot of the fine one. Return False if the pool is full."""
    sample = state.sample
    fine = sample.lines[FINE]
    coarse = sample.lines[COARSE]
    if not reserve_snapshots(config, state, 8 * (fine.size | 1) + 8):
        return False
    fine_cells = _get_cells(config, workspace, FINE)
    coarse_cells = _get_cells(config, workspace, COARSE)
    snapshot = as_pointer(state.snapshot_address, np.float64, 1)
    squares = 0.0
    for cell in range(fine.size):
        position = (fine.origin + cell * fine.spacing - coarse.origin) / coarse.spacing
        other = _interpolate_cells(coarse_cells, coarse.size, position) * (coarse.unit / fine.unit)
        squares += (fine_cells[cell] - other) ** 2
        snapshot[cell] = fine_cells[cell] * fine.unit if abs(fine_cells[cell]) > NEGLIGIBLE else 0.0
    error = 0.0
    if fine.time > 0:
        difference = math.sqrt(squares * fine.spacing) * fine.unit / (fine.norm + TINY)
        cropped = abs(fine.mass - sample.mass) / (sample.mass + TINY)
        error = ERROR_SHARE * difference + SHARED_ERROR * fine.accuracy + cropped

    frame = append_frame(config, sample, error, fine.size)
    frame.spectrum.address = state.snapshot_address
    frame.spectrum.cutoff = fine.size
    frame.origin[0] = fine.origin
    frame.length = fine.size * fine.spacing
    frame.first_norm = frame.norm = fine.norm
    frame.mass = sample.mass
    frame.low[0] = fine.low
    frame.high[0] = fine.high
    frame.spacing = fine.max_spacing
    frame.age = fine.age + fine.time
    state.snapshot_bytes = 0
    return True


POROUS_PROGRAM = Program(
    "integrate_porous_medium",
    1,
    (
        Stage(open_porous_sample, (), START, is_serial=True),
        Stage(take_segment, (), STEP),
        Stage(control_porous_sample, is_serial=True),
    ),
    POROUS_STATE.itemsize,
    is_cooperative=True,
)


@inline
def interpolate_snapshot(worker: Worker) -> None:
    """Write a snapshot's values at the stored points to plane 0, and take the renderer's sums."""
    config = get_render_config(worker)
    state = get_render_state(worker)
    frame = state.frame
    geometry = get_geometry(config, frame)
    cells = as_pointer(frame.spectrum.address, np.float64, 1)
    size = frame.spectrum.cutoff
    spacing = frame.length / size
    start = (geometry.origin[0] - frame.origin[0]) / spacing
    stride = geometry.spacing / spacing
    scale = 1 / state.physical_unit
    plane = get_plane(worker, 0)
    for part in iterate_strided(*partition(worker, config.part_count)):
        tail = inside = outside = 0.0
        for point in iterate_strided(part, config.size, config.part_count):
            position = start + point * stride
            plane[point] = _interpolate_cells(cells, size, position) * scale
            left = _interpolate_cells(cells, size, position - stride) * scale
            right = _interpolate_cells(cells, size, position + stride) * scale
            tail += (TAIL_FACTOR * (left + right - 2 * plane[point])) ** 2
        for cell in iterate_strided(part, size, config.part_count):
            square = (cells[cell] * scale) ** 2
            is_inside = start < cell < start + (config.size - 1) * stride
            inside += square if is_inside else 0.0
            outside += 0.0 if is_inside else square
        get_sums(worker, ENERGY)[part] = (inside + outside) / size
        get_sums(worker, TAIL)[part] = tail * stride / size
        get_sums(worker, INSIDE)[part] = inside
        get_sums(worker, OUTSIDE)[part] = outside


POROUS_RENDER_PROGRAM = Program(
    "render_porous_medium",
    1,
    (
        Stage(rendering.open_frame, (), START, is_serial=True),
        Stage(interpolate_snapshot, (), RENDER),
        Stage(rendering.store_values, (0,), RENDER),
        Stage(rendering.close_frame, (), RENDER, is_serial=True),
    ),
    rendering.RENDER_STATE.itemsize,
)
