"""The program that turns snapshots into stored values and their quality metrics, frame by frame."""

import math
from functools import cache

import numpy as np

from solvers.backends.pointers import (
    Pointer,
    Record,
    as_pointer,
    as_record,
    get_address,
    get_lane_count,
    iterate_strided,
)
from solvers.backends.programs import (
    CONFIG_OFFSET,
    START,
    STATE_OFFSET,
    Direction,
    Program,
    Stage,
    Transform,
    Worker,
    copy_record,
    define_record,
    get_control,
    partition,
)
from solvers.backends.simd import as_int64, compiled, inline
from solvers.backends.spectra import (
    get_grid,
    get_plane,
    locate_item,
    pad_row,
    select_grid,
    store_modes,
)
from solvers.backends.vectors import (
    RealVector,
    broadcast,
    ceil,
    convert,
    get_lane_indices,
    load,
    load_first,
    square_magnitude,
    store_first,
    sum_lanes,
    where,
)
from solvers.integration.grid_sizes import round_up_size
from solvers.integration.records import FRAME, RESAMPLING, SPECTRUM, TINY
from solvers.integration.resampling import (
    COEFFICIENT_PLANE,
    get_result_plane,
    list_resampling_steps,
    store_spline_modes,
)
from solvers.integration.snapshots import FRAME_BYTES
from solvers.integration.transfer import describe_spectrum, find_mode, read_modes, view_spectrum

# The tables that it fills in. The last is what errors are relative to.
ERROR, DRIFT, SPECTRAL_TAIL, EDGE_MASS, MEAN, VARIANCE, REFERENCE_NORM, TABLE_COUNT = range(8)

RENDER, FOLD = 2, 4  # flags
STORED_GRID, DOUBLED_GRID = 0, 1

# Sums are taken in parts, whose number depends only on the size of a frame.
MAX_PART_COUNT = 4096
ENERGY, TAIL, TOTAL, SQUARES, MAGNITUDE, INSIDE, OUTSIDE, SUM_COUNT = range(8)
SUMS_BYTES = 8 * SUM_COUNT * MAX_PART_COUNT

# The stored grid at one time, in physical variables.
FRAME_GEOMETRY = define_record(origin=(float, 2), spacing=float, amplitude=float)
GEOMETRY_BYTES = FRAME_GEOMETRY.itemsize

# What makes a block unusable. Each number is 0 if its fault is absent.
FAULTS = define_record(value_out_of_range=float, is_not_finite=float, leaves_box=float)

RENDER_CONFIG = define_record(
    frames_address=np.int64,
    geometry_address=np.int64,
    rows_address=np.int64,  # for each sample of the batch, its row in the values and the tables
    values_address=np.int64,
    tables_address=np.int64,
    faults_address=np.int64,
    row_count=np.int64,
    first_frame=np.int64,
    frame_count=np.int64,
    min_size=np.int64,  # of the doubled grid: frames outside this range are left to another launch
    max_size=np.int64,
    transform_size=np.int64,  # a library's, which then serves all those frames
    dimensions=np.int64,
    size=np.int64,  # stored points an axis
    cell_count=np.int64,  # in a period, or 0
    itemsize=np.int64,
    part_count=np.int64,
    work_offset=np.int64,
    has_initial_values=np.int64,  # the host has stored the first frame
    is_dirichlet=np.int64,
    norm_floor=float,
    tolerance=float,
    min_value=float,
    max_value=float,
)

RENDER_STATE = define_record(
    resampling=RESAMPLING,
    frame=FRAME,
    source=SPECTRUM,  # the frame's spectrum, or that folded onto the stored grid
    values_address=np.int64,
    shift=float,  # about which the stored values are summed
    scale=float,  # from the workspace's values to the stored ones
    physical_unit=float,
    tail_start=np.int64,
    is_initial=np.int64,
)
FRAME_OFFSET = RENDER_STATE.fields["frame"][1]  # type: ignore[index]


@cache
def build_render_program(dimensions: int, is_periodic: bool) -> Program:
    steps: list[Stage | Transform] = [Stage(open_spectrum, (), START, is_serial=True)]
    if is_periodic:
        plane = 0
        steps += [
            Stage(fold_spectrum, (), FOLD),
            Stage(store_periodic_modes, (), RENDER),
            Transform(Direction.INVERSE, STORED_GRID, 1, plane, condition=RENDER),
        ]
    else:
        plane = get_result_plane(dimensions)
        transforms, stages = list_resampling_steps(DOUBLED_GRID, STORED_GRID, dimensions, RENDER)
        steps += [
            Stage(store_unbounded_modes, (), RENDER),
            *transforms,
            Stage(sum_outside, (), RENDER),
            *stages,
        ]
    steps += [
        Stage(sum_spectrum, (), RENDER),
        Stage(store_values, (plane,), RENDER),
        Stage(close_frame, (), RENDER, is_serial=True),
    ]
    return Program("render", dimensions, tuple(steps), RENDER_STATE.itemsize)


@inline
def get_render_config(worker: Worker) -> Record:
    return as_record(worker.launch + CONFIG_OFFSET, RENDER_CONFIG)


@inline
def get_render_state(worker: Worker) -> Record:
    return as_record(worker.header + STATE_OFFSET, RENDER_STATE)


@inline
def get_geometry(config: Record, frame: Record) -> Record:
    return as_record(config.geometry_address + frame.frame * GEOMETRY_BYTES, FRAME_GEOMETRY)


@inline
def get_sums(worker: Worker, kind: int) -> Pointer:
    """Return the float64 parts of one sum."""
    return as_pointer(worker.workspace, np.float64, 1) + kind * get_render_config(worker).part_count


@inline
def _get_table_index(config: Record, frame: Record) -> int:
    row = as_pointer(config.rows_address, np.int64, 1)[frame.sample]
    return row * config.frame_count + frame.frame - config.first_frame


@inline
def open_frame(worker: Worker) -> None:
    """Read the task's record, and work out where its values go."""
    config = get_render_config(worker)
    state = get_render_state(worker)
    address = config.frames_address + get_control(worker).task * FRAME_BYTES
    copy_record(worker.header + (STATE_OFFSET + FRAME_OFFSET), address, FRAME_BYTES)
    frame = state.frame
    frame_bytes = config.itemsize * config.size * (config.size if config.dimensions == 2 else 1)
    state.values_address = config.values_address + _get_table_index(config, frame) * frame_bytes
    state.is_initial = config.has_initial_values and frame.frame == 0
    volume_root = frame.length if config.dimensions == 2 else math.sqrt(frame.length)
    state.physical_unit = max(frame.norm / volume_root, 1e-290)
    state.scale = state.physical_unit / get_geometry(config, frame).amplitude
    # Sums about the mean do not cancel in the variance, however large that mean is.
    state.shift = frame.mass / (volume_root * volume_root) if config.cell_count else 0.0
    get_control(worker).flags = RENDER


@inline
def get_doubled_size(cutoff: int, dimensions: int) -> int:
    return 2 * round_up_size(2 * cutoff, dimensions)


@inline
def open_spectrum(worker: Worker) -> None:
    open_frame(worker)
    config = get_render_config(worker)
    state = get_render_state(worker)
    frame = state.frame
    spectrum = frame.spectrum
    geometry = get_geometry(config, frame)
    # The initial data have no modes past their cutoff. A run's last mode stands in for those.
    last_mode = spectrum.cutoff + state.is_initial
    nyquist = int(ceil(min(frame.length / (2 * geometry.spacing), 1e9) - 1e-9))
    state.tail_start = max(min(last_mode, nyquist), 1)
    state.source.address = spectrum.address
    state.source.row_count = spectrum.row_count
    state.source.pitch = spectrum.pitch
    state.source.cutoff = spectrum.cutoff
    if config.cell_count:
        half = config.cell_count >> 1
        select_grid(worker, STORED_GRID, config.cell_count, min(spectrum.cutoff, half))
        if spectrum.cutoff >= half and not state.is_initial:
            address = get_address(worker.workspace + config.work_offset)
            describe_spectrum(state.source, address, half, config.dimensions)
            get_control(worker).flags = RENDER | FOLD
        return
    size = get_doubled_size(spectrum.cutoff, config.dimensions)
    if not config.min_size <= size <= config.max_size:
        get_control(worker).flags = 0
        return
    size = max(size, config.transform_size)
    select_grid(worker, DOUBLED_GRID, size, spectrum.cutoff)
    select_grid(worker, STORED_GRID, config.size, 1)
    state.resampling.weights_offset = config.work_offset
    state.resampling.extent = config.size * geometry.spacing / frame.length
    for axis in range(2):
        state.resampling.start[axis] = (geometry.origin[axis] - frame.origin[axis]) / frame.length


@inline
def fold_spectrum(worker: Worker) -> None:
    """Add each mode to the one that it equals at the stored points."""
    state = get_render_state(worker)
    grid = get_grid(worker, STORED_GRID)
    source = view_spectrum(worker, state.frame.spectrum)
    target = view_spectrum(worker, state.source)
    period = grid.size
    row_cutoff = source.cutoff if grid.is_planar else 0
    column_count = grid.cutoff + 1
    for index in iterate_strided(*partition(worker, target.row_count * column_count)):
        row = as_int64(np.uint32(index) // np.uint32(column_count))
        column = index - row * column_count
        row -= grid.row_cutoff
        first_row = as_int64(np.uint32(row + row_cutoff) % np.uint32(period)) - row_cutoff
        real = imag = 0.0
        for kx in iterate_strided(first_row, row_cutoff + 1, period):
            for ky in iterate_strided(column, source.cutoff + 1, period):
                real += find_mode(source, kx, ky)[0]
                imag += find_mode(source, kx, ky)[1]
            for ky in iterate_strided(period - column, source.cutoff + 1, period):
                real += find_mode(source, -kx, ky)[0]
                imag -= find_mode(source, -kx, ky)[1]
        find_mode(target, row, column)[0] = real
        find_mode(target, row, column)[1] = imag


@inline
def store_periodic_modes(worker: Worker) -> None:
    state = get_render_state(worker)
    grid = get_grid(worker, STORED_GRID)
    source = view_spectrum(worker, state.source)
    scale = 1 / state.physical_unit
    for item in iterate_strided(*partition(worker, grid.item_count)):
        row, column = locate_item(grid, item)
        store_modes(
            grid, row, column, convert(read_modes(source, row, column) * scale, grid.buffer)
        )


@inline
def store_unbounded_modes(worker: Worker) -> None:
    state = get_render_state(worker)
    grid = get_grid(worker, DOUBLED_GRID)
    source = view_spectrum(worker, state.source)
    scale = 1 / state.physical_unit
    for item in iterate_strided(*partition(worker, grid.item_count)):
        row, column = locate_item(grid, item)
        modes = convert(read_modes(source, row, column) * scale, grid.buffer)
        store_spline_modes(grid, row, column, modes)


@inline
def partition_part(worker: Worker, part: int, item_count: int) -> tuple[int, int, int]:
    """Return (start, stop, step) of the items in one part of a sum."""
    part_count = get_render_config(worker).part_count
    if get_lane_count(worker.workspace) == 1:
        return part, item_count, part_count
    return item_count * part // part_count, item_count * (part + 1) // part_count, 1


@inline
def sum_spectrum(worker: Worker) -> None:
    """Sum the squares of all modes, and of those at or past `tail_start` along an axis."""
    state = get_render_state(worker)
    source = view_spectrum(worker, state.frame.spectrum)
    lane_count = get_lane_count(source.values)
    row_cutoff = source.cutoff if source.row_count > 1 else 0
    block_count = source.cutoff // lane_count + 1
    scale = 1 / state.physical_unit
    tail_start = state.tail_start
    zero = broadcast(source.values, 0.0)
    for part in iterate_strided(*partition(worker, get_render_config(worker).part_count)):
        energy = tail = zero
        for item in iterate_strided(
            *partition_part(worker, part, (2 * row_cutoff + 1) * block_count)
        ):
            row = as_int64(np.uint32(item) // np.uint32(block_count)) if row_cutoff else 0
            column = (item - row * block_count) * lane_count
            row -= row_cutoff
            ky = broadcast(zero, column) + get_lane_indices(zero)
            square = square_magnitude(read_modes(source, row, column) * scale)
            square = where(ky < 0.5, square, square + square)
            energy += square
            tail += where(broadcast(zero, tail_start) <= max(ky, abs(row)), square, 0.0)
        get_sums(worker, ENERGY)[part] = sum_lanes(energy)
        get_sums(worker, TAIL)[part] = sum_lanes(tail)


@inline
def sum_outside(worker: Worker) -> None:
    """Sum the squared spline coefficients, apart for those at or past the stored box's edge."""
    config = get_render_config(worker)
    resampling = get_render_state(worker).resampling
    grid = get_grid(worker, DOUBLED_GRID)
    values = get_plane(worker, COEFFICIENT_PLANE)
    lane_count = get_lane_count(values)
    block_count = (grid.size + lane_count - 1) // lane_count
    extent = resampling.extent * (1 - 1 / config.size) * grid.size
    first_row = resampling.start[0] * grid.size
    first_column = resampling.start[as_int64(grid.is_planar)] * grid.size
    zero = broadcast(values, 0.0)
    low = broadcast(zero, first_column)
    high = broadcast(zero, first_column + extent)
    item_count = block_count * (grid.size if grid.is_planar else 1)
    for part in iterate_strided(*partition(worker, config.part_count)):
        inside = outside = zero
        for item in iterate_strided(*partition_part(worker, part, item_count)):
            row = as_int64(np.uint32(item) // np.uint32(block_count))
            column = (item - row * block_count) * lane_count
            position = broadcast(zero, column) + get_lane_indices(zero)
            value = load(values + (row * pad_row(grid.size) + column))
            square = where(position < broadcast(zero, grid.size), value * value, 0.0)
            within = where(low < position, where(position < high, square, 0.0), 0.0)
            if grid.is_planar and not first_row < row < first_row + extent:
                within = zero
            inside += within
            outside += square - within
        get_sums(worker, INSIDE)[part] = sum_lanes(inside)
        get_sums(worker, OUTSIDE)[part] = sum_lanes(outside)


@inline
def _exchange_values(target: Pointer, value: RealVector, count: int, is_stored: bool) -> RealVector:
    """Store the first `count` lanes of `value` unless `is_stored`. Return what is stored there."""
    if is_stored:
        return load_first(target, count)
    store_first(target, convert(value, target), count)
    return convert(value, target)


@inline
def store_values(worker: Worker, plane: int) -> None:
    """Round a plane into the frame's stored values, and sum those in float64."""
    config = get_render_config(worker)
    state = get_render_state(worker)
    source = get_plane(worker, plane)
    single_target = as_pointer(state.values_address, np.float32, source)
    double_target = as_pointer(state.values_address, np.float64, source)
    size = config.size
    lane_count = get_lane_count(source)
    block_count = (size + lane_count - 1) // lane_count
    row_count = size if config.dimensions == 2 else 1
    is_single = config.itemsize == 4
    is_stored = state.is_initial != 0
    scale = broadcast(source, state.scale)
    zero = broadcast(double_target, 0.0)
    shift = broadcast(zero, state.shift)
    has_walls = config.is_dirichlet

    for part in iterate_strided(*partition(worker, config.part_count)):
        total = squares = magnitude = zero
        for item in iterate_strided(*partition_part(worker, part, row_count * block_count)):
            row = as_int64(np.uint32(item) // np.uint32(block_count)) if row_count > 1 else 0
            column = (item - row * block_count) * lane_count
            value = load(source + (row * pad_row(size) + column)) * scale
            if has_walls:
                position = broadcast(value, column) + get_lane_indices(value)
                value = where(
                    min(position, broadcast(value, size - 1) - position) > 0.5, value, 0.0
                )
            offset = row * size + column
            if is_single:
                stored = convert(
                    _exchange_values(single_target + offset, value, size - column, is_stored), zero
                )
            else:
                stored = _exchange_values(double_target + offset, value, size - column, is_stored)
            deviation = stored - shift
            if size - column < lane_count:
                is_inside = get_lane_indices(zero) < broadcast(zero, size - column)
                deviation = where(is_inside, deviation, 0.0)
                stored = where(is_inside, stored, 0.0)
            total += deviation
            squares += deviation * deviation
            magnitude += abs(stored)
        get_sums(worker, TOTAL)[part] = sum_lanes(total)
        get_sums(worker, SQUARES)[part] = sum_lanes(squares)
        get_sums(worker, MAGNITUDE)[part] = sum_lanes(magnitude)


@inline
def _add_parts(sums: Pointer, kind: int, part_count: int) -> float:
    total = 0.0
    for part in range(part_count):
        total += sums[kind * part_count + part]
    return total


@inline
def close_frame(worker: Worker) -> None:
    _write_metrics(get_render_config(worker), get_render_state(worker), get_sums(worker, 0))
    get_control(worker).flags = 0


@compiled
def _write_metrics(config: Record, state: Record, sums: Pointer) -> None:
    frame = state.frame
    geometry = get_geometry(config, frame)
    part_count = config.part_count
    is_planar = config.dimensions == 2
    point_count = config.size * (config.size if is_planar else 1)
    norm_unit = state.physical_unit * (frame.length if is_planar else math.sqrt(frame.length))
    norm = math.sqrt(_add_parts(sums, ENERGY, part_count)) * norm_unit
    reference = max(norm, config.norm_floor * frame.first_norm) + TINY
    deviation = _add_parts(sums, TOTAL, part_count) / point_count
    mean = state.shift + deviation
    variance = max(_add_parts(sums, SQUARES, part_count) / point_count - deviation * deviation, 0.0)
    tail = math.sqrt(_add_parts(sums, TAIL, part_count)) * norm_unit / reference

    drift = edge_mass = 0.0
    if not config.is_dirichlet:  # where heat leaves through the ends
        volume = point_count * geometry.spacing * (geometry.spacing if is_planar else 1.0)
        expected = frame.mass / volume / geometry.amplitude
        magnitude = _add_parts(sums, MAGNITUDE, part_count) / point_count
        drift = norm / reference * abs(mean - expected) / (max(magnitude, abs(expected)) + TINY)
    if not config.cell_count:
        outside = _add_parts(sums, OUTSIDE, part_count)
        edge_mass = math.sqrt(outside / (outside + _add_parts(sums, INSIDE, part_count) + TINY))

    tables = as_pointer(config.tables_address + 8 * _get_table_index(config, frame), np.float64, 1)
    metrics = frame.error, drift, tail, edge_mass, mean, variance, reference
    stride = 8 * config.row_count * config.frame_count
    for table in range(TABLE_COUNT):
        as_pointer(get_address(tables) + table * stride, np.float64, 1)[0] = metrics[table]

    faults = as_record(config.faults_address, FAULTS)
    stored_rms = norm / norm_unit * state.scale
    if 2 * norm >= reference and not config.min_value <= stored_rms <= config.max_value:
        faults.value_out_of_range = stored_rms
    elif not abs(drift + tail + edge_mass + mean + variance) < math.inf:
        faults.is_not_finite = 1.0
    if edge_mass > config.tolerance:
        faults.leaves_box = 1.0
