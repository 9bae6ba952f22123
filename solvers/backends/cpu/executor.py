"""Running programs on the CPU: one compiled driver calls any sequence of compiled stages."""

from collections.abc import Iterable, Iterator
from functools import cache

import numba
import numpy as np

from solvers.backends.cpu import fft
from solvers.backends.cpu.compiling import call_stage, can_cache, compile_stage
from solvers.backends.pointers import Pointer, as_pointer, as_record
from solvers.backends.programs import (
    CONTROL,
    MAX_ARGUMENT_COUNT,
    Direction,
    Program,
    Stage,
    Transform,
    claim_task,
)
from solvers.backends.simd import as_int64, inline
from solvers.backends.spectra import define_product

# The columns of a stage table. The arguments follow.
ADDRESS, CONDITION, IS_SERIAL, FIRST_ARGUMENT = range(4)
COLUMN_COUNT = FIRST_ARGUMENT + MAX_ARGUMENT_COUNT


def build_stage_table(stages: Iterable[Stage], dtype: np.dtype, lane_count: int) -> np.ndarray:
    return np.array(
        [
            (
                compile_stage(stage.function, dtype, lane_count).address,
                stage.condition,
                stage.is_serial,
                *(*stage.arguments, 0, 0, 0, 0)[:MAX_ARGUMENT_COUNT],
            )
            for stage in stages
        ]
    )


@cache
def compile_program(program: Program, dtype: np.dtype, lane_count: int) -> np.ndarray:
    """Return a program's stage table, which starts with the stage that claims a task."""
    stages = [Stage(claim_task, is_serial=True)]
    for step in program.steps:
        if isinstance(step, Stage):
            stages.append(step)
        else:
            stages += _expand_transform(step, program.dimensions, dtype, lane_count)
    return build_stage_table(stages, dtype, lane_count)


def _expand_transform(
    step: Transform, dimensions: int, dtype: np.dtype, lane_count: int
) -> Iterator[Stage]:
    options = fft.PAIR * (step.field_count == 2) + fft.PADDED * step.is_padded
    operand = step.first_plane
    if step.product:
        operand = compile_stage(define_product(step.product), dtype, lane_count).address
    phases = {
        Direction.INVERSE: [fft.INVERSE_COLUMNS, fft.ROWS + fft.TO_VALUES],
        Direction.FORWARD: [fft.ROWS + fft.FROM_VALUES, fft.FORWARD_COLUMNS],
        Direction.ROUND_TRIP: [fft.INVERSE_COLUMNS, fft.ROWS, fft.FORWARD_COLUMNS],
    }[step.direction]
    if dimensions == 1 and step.direction is not Direction.INVERSE:
        phases.append(fft.UNPACK)
    function = fft.transform_plane if dimensions == 2 else fft.transform_line
    for phase in phases:
        yield Stage(function, (step.grid_index, phase + options, operand), step.condition)


@inline
def _get_addresses(memory: tuple, worker_index: int) -> tuple[int, int, int, int]:
    return (
        memory[0],
        memory[1] + worker_index * memory[2],
        memory[3] + worker_index * memory[4],
        memory[5] + worker_index * memory[6],
    )


@inline
def _call_row(row: Pointer, addresses: tuple, thread_index: int, thread_count: int) -> None:
    values = row + FIRST_ARGUMENT
    arguments = (thread_index, thread_count, values[0], values[1], values[2], values[3])
    call_stage(row[ADDRESS], addresses + arguments)


@inline
def _run_stages(table: int, stage_count: int, addresses: tuple) -> None:
    control = as_record(addresses[1], CONTROL)
    for index in range(stage_count):
        row = as_pointer(table, np.int64, 1) + index * COLUMN_COUNT
        if control.flags & row[CONDITION]:
            _call_row(row, addresses, 0, 1)


@inline
def _acquire_task(table: int, addresses: tuple) -> bool:
    """Return whether the worker has a task, after claiming one if it had none."""
    control = as_record(addresses[1], CONTROL)
    if not control.flags:
        _call_row(as_pointer(table, np.int64, 1), addresses, 0, 1)
    return control.flags != 0


@numba.njit(parallel=True, cache=can_cache(), nogil=True)
def run_workers(
    table: int, stage_count: int, memory: tuple, worker_count: int, threads_per_worker: int
) -> None:
    """Run the stage table at address `table` until no task is left.

    Either `worker_count` or `threads_per_worker` must be 1.
    """
    if threads_per_worker == 1:
        for worker_index in numba.prange(worker_count):
            addresses = _get_addresses(memory, as_int64(worker_index))
            while _acquire_task(table, addresses):
                _run_stages(table, stage_count, addresses)
        return
    while _acquire_task(table, _get_addresses(memory, 0)):
        for index in range(stage_count):
            row_address = table + 8 * COLUMN_COUNT * index
            if not _is_parallel_and_due(row_address, memory):
                _run_stages(row_address, 1, _get_addresses(memory, 0))
                continue
            for thread_index in numba.prange(threads_per_worker):
                _run_thread(row_address, memory, as_int64(thread_index), threads_per_worker)


@inline
def _is_parallel_and_due(row_address: int, memory: tuple) -> bool:
    row = as_pointer(row_address, np.int64, 1)
    return as_record(memory[1], CONTROL).flags & row[CONDITION] != 0 and not row[IS_SERIAL]


@inline
def _run_thread(row_address: int, memory: tuple, thread_index: int, thread_count: int) -> None:
    row = as_pointer(row_address, np.int64, 1)
    _call_row(row, _get_addresses(memory, 0), thread_index, thread_count)


@numba.njit(cache=can_cache(), nogil=True)
def run_stage_once(row_address: int, memory: tuple, worker_count: int, is_forced: bool) -> None:
    """Run one row of a stage table for each worker whose flags select it, or all if forced."""
    for worker_index in range(worker_count):
        addresses = _get_addresses(memory, worker_index)
        if is_forced:
            _call_row(as_pointer(row_address, np.int64, 1), addresses, 0, 1)
        else:
            _run_stages(row_address, 1, addresses)
