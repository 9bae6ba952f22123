"""Small programs that run one part of the integrator by itself: a transform, a term or a step."""

from dataclasses import replace
from functools import cache

import numpy as np

from solvers.backends import select_backend
from solvers.backends.pointers import as_pointer, as_record, iterate_strided
from solvers.backends.programs import (
    CONFIG_OFFSET,
    MAX_LANE_COUNT,
    Direction,
    Launch,
    Program,
    Stage,
    Transform,
    define_record,
    get_control,
    partition,
)
from solvers.backends.simd import inline
from solvers.backends.spectra import (
    count_plane_elements,
    get_grid,
    get_plane,
    is_redundant,
    load_modes,
    locate_item,
    pad_row,
    select_grid,
    store_modes,
)
from solvers.integration.grid_sizes import get_max_cutoff
from solvers.schemes.base import DOUBLED_GRID
from solvers.schemes.porous import SCRATCH_PLANE_COUNT, take_super_step

GRID_CONFIG = define_record(size=np.int64, cutoff=np.int64, address=np.int64)
POROUS_CONFIG = define_record(
    size=np.int64, address=np.int64, rate=float, exponent=np.int64, stage_count=np.int64,
    step_count=np.int64,
)  # fmt: skip


@inline
def _select_grids(worker):
    config = as_record(worker.launch + CONFIG_OFFSET, GRID_CONFIG)
    select_grid(worker, 0, config.size, config.cutoff)
    select_grid(worker, DOUBLED_GRID, 2 * config.size, config.size - 1)


@inline
def _copy_planes(worker, field_count, is_output):
    grid = get_grid(worker, 0)
    address = as_record(worker.launch + CONFIG_OFFSET, GRID_CONFIG).address
    values = as_pointer(address, worker.workspace, 1)
    point_count = grid.size * (grid.size if grid.is_planar else 1)
    for field in range(field_count):
        plane = get_plane(worker, field)
        for index in iterate_strided(*partition(worker, point_count)):
            offset = index // grid.size * pad_row(grid.size) + index % grid.size
            if is_output:
                values[field * point_count + index] = plane[offset]
            else:
                plane[offset] = values[field * point_count + index]


@inline
def _finish_task(worker):
    get_control(worker).flags = 0


@inline
def _square_values(z):
    return complex(z.real * z.real, z.imag * z.imag)


def _build_grid_program(dimensions, field_count, steps):
    """Return a program that applies `steps` to the spectra of its fields."""
    steps = (
        Stage(_select_grids, is_serial=True),
        Stage(_copy_planes, (field_count, False)),
        Transform(Direction.FORWARD, 0, field_count),
        *steps,
        Transform(Direction.INVERSE, 0, field_count),
        Stage(_copy_planes, (field_count, True)),
        Stage(_finish_task, is_serial=True),
    )
    return Program("test", dimensions, steps, 0)


def _run_grid_program(backend, program, values, cutoff, **options):
    size = values.shape[-1]
    values = backend.xp.array(values)
    config = np.array((size, cutoff, backend.get_address(values)), GRID_CONFIG)
    plane_size = count_plane_elements(size, program.dimensions)
    launch = Launch(program, values.dtype, config, 1, 0, (size,), {}, 3, plane_size, 1)
    backend.run_program(replace(launch, **options))
    return backend.to_host(values)


@cache
def _build_squaring_program(dimensions, field_count):
    round_trip = Transform(Direction.ROUND_TRIP, 0, field_count, product=_square_values)
    return _build_grid_program(dimensions, field_count, [round_trip])


def square_low_modes(backend, fields, cutoff, **options):
    """Return P((P f)²) for `fields` (field, space…), where P is an unnormalised FFT and back.

    P keeps the modes up to `cutoff`. `options` replace fields of the launch.
    """
    program = _build_squaring_program(fields.ndim - 1, len(fields))
    return _run_grid_program(backend, program, fields, cutoff, **options)


@cache
def _build_term_program(scheme):
    store_inputs = scheme.store_inputs
    load_term = scheme.load_term

    def exchange_modes(worker, is_output):
        grid = get_grid(worker, 0)
        scale = 1 / (grid.size * (grid.size if grid.is_planar else 1))
        for item in iterate_strided(*partition(worker, grid.item_count)):
            row, column = locate_item(grid, item)
            if is_redundant(grid, row, column):
                continue
            weight = 0.5 if 2 * column == grid.size else 1.0  # of the Nyquist mode in the state
            if is_output:
                store_modes(grid, row, column, load_term(grid, row, column) * (scale / weight))
            else:
                store_inputs(grid, row, column, load_modes(grid, row, column) * (scale * weight))

    stage = inline(exchange_modes)
    steps = [Stage(stage, (False,)), *scheme.list_steps(0), Stage(stage, (True,))]
    return _build_grid_program(scheme.dimensions, 1, steps)


def compute_nonlinear_term(backend, scheme, values):
    """Return the term N of `scheme` at the grid points, for `values` on a box of length 2π."""
    size = len(values)
    cutoff = get_max_cutoff(size, scheme.points_per_mode, scheme.order)
    options = {"sizes": (size, 2 * size), "build_table": scheme.build_table}
    if not backend.is_resident(2 * size, scheme.dimensions, values.dtype):
        options["fixed_sizes"] = {0: size, DOUBLED_GRID: 2 * size}
    return _run_grid_program(backend, _build_term_program(scheme), values, cutoff, **options)


@inline
def _take_porous_steps(worker):
    config = as_record(worker.launch + CONFIG_OFFSET, POROUS_CONFIG)
    state = as_pointer(config.address, np.float64, worker.workspace) + MAX_LANE_COUNT
    plane_size = config.size + 2 * MAX_LANE_COUNT
    for _ in range(config.step_count):
        take_super_step(
            worker, state, state + plane_size, plane_size,
            config.size, config.rate, config.exponent, config.stage_count,
        )  # fmt: skip


POROUS_PROGRAM = Program(
    "test", 1, (Stage(_take_porous_steps), Stage(_finish_task, is_serial=True)), 0, True
)


def take_porous_steps(cells, rate, exponent, stage_count, step_count):
    """Return `cells` after `step_count` steps of Δt = rate·Δx² on the CPU."""
    memory = np.zeros((1 + SCRATCH_PLANE_COUNT, len(cells) + 2 * MAX_LANE_COUNT))
    state = memory[0, MAX_LANE_COUNT:-MAX_LANE_COUNT]
    state[:] = cells
    values = len(cells), memory.ctypes.data, rate, exponent, stage_count, step_count
    launch = Launch(POROUS_PROGRAM, memory.dtype, np.array(values, POROUS_CONFIG), 1, 0)
    select_backend("cpu").run_program(launch)
    return state
