"""The three kinds of GPU kernel: a whole program, one stage of one, and a loop over points."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from solvers.backends.arguments import count_integers, unpack_arguments
from solvers.backends.base import Kernel
from solvers.backends.cuda.block_fft import list_resident_stages
from solvers.backends.pointers import (
    Pointer,
    as_pointer,
    as_record,
    iterate_strided,
    synchronize_threads,
)
from solvers.backends.programs import (
    CONFIG_OFFSET,
    MAX_ARGUMENT_COUNT,
    Launch,
    Program,
    Worker,
    claim_task_from,
    define_record,
    get_control,
    round_up,
)
from solvers.backends.simd import inline
from solvers.backends.stepwise import list_stepwise_steps

REGISTERS_PER_PROCESSOR = 2**16
MAX_REGISTERS = {4: 64, 8: 128}  # of a thread that runs a whole program, by itemsize

STAGE_ROW = define_record(
    condition=np.int16,
    function=np.uint8,
    is_serial=np.uint8,
    arguments=(np.uint8, MAX_ARGUMENT_COUNT),
)
ROW_BYTES = STAGE_ROW.itemsize


class Thread(NamedTuple):
    """A GPU thread's position. `worker` is its block's index along y, and `block` along x."""

    worker: int
    block: int
    block_count: int
    local_index: int
    block_size: int
    shared: Pointer


class KernelDefinition(NamedTuple):
    """`body(thread, integers)`. `max_registers` is 0 for the compiler's choice."""

    name: str
    body: Callable[..., None]
    integer_count: int
    max_registers: int = 0


class ResidentKernel(NamedTuple):
    """Its integers are the addresses of the launch and the workspace, and the workspace's stride.

    A block's shared memory has the header, the launch record with `table` appended, and from
    `buffer_offset` on the transform buffer.
    """

    definition: KernelDefinition
    table: np.ndarray
    buffer_offset: int


def _define_dispatch(functions: Sequence[Callable[..., None]], first: int = 0) -> Any:
    """Return a compiled `(index, worker, arguments)` that calls `functions[index - first]`."""
    if len(functions) == 1:
        (function,) = functions
        argument_count = function.__code__.co_argcount - 1

        def call_function(index: int, worker: Worker, arguments: tuple) -> None:
            function(worker, *arguments[:argument_count])

        return inline(call_function)

    middle = first + len(functions) // 2
    call_lower = _define_dispatch(functions[: middle - first], first)
    call_upper = _define_dispatch(functions[middle - first :], middle)

    def call_either(index: int, worker: Worker, arguments: tuple) -> None:
        if index < middle:
            call_lower(index, worker, arguments)
        else:
            call_upper(index, worker, arguments)

    return inline(call_either)


@inline
def _share_flags(worker: Worker) -> int:
    """Return the flags that the first thread has set, before it can set others."""
    synchronize_threads()
    flags = get_control(worker).flags
    synchronize_threads()
    return flags


@cache
def define_resident_kernel(program: Program, dtype: np.dtype, config_bytes: int) -> ResidentKernel:
    """Each block claims tasks until none is left. A stage's code appears only once."""
    stages = list_resident_stages(program)
    functions = list(dict.fromkeys(stage.function for stage in stages))
    table = np.zeros(len(stages), STAGE_ROW)
    for row, stage in zip(table, stages, strict=True):
        row["condition"] = stage.condition
        row["function"] = functions.index(stage.function)
        row["is_serial"] = stage.is_serial
        row["arguments"][: len(stage.arguments)] = stage.arguments
    call_stage = _define_dispatch(functions)
    launch_offset = program.header_bytes
    table_offset = launch_offset + CONFIG_OFFSET + config_bytes
    table_end = table_offset + table.nbytes
    buffer_offset = round_up(table_end, 16)
    real_type = dtype.type

    def run_program(thread: Thread, integers: tuple) -> None:
        launch_words = as_pointer(integers[0], np.int64, 1)
        shared_words = as_pointer(thread.shared, np.int64, 1)
        for word in iterate_strided(thread.local_index, table_end >> 3, thread.block_size):
            source = word - (launch_offset >> 3)
            shared_words[word] = launch_words[source] if source >= 0 else 0
        worker = Worker(
            thread.shared + launch_offset,
            thread.shared,
            as_pointer(integers[1] + thread.block * integers[2], real_type, 1),
            as_pointer(thread.shared + buffer_offset, real_type, 1),
            thread.local_index,
            thread.block_size,
        )
        flags = _share_flags(worker)
        while True:
            if flags == 0:
                if thread.local_index == 0:
                    claim_task_from(worker, launch_words)
                flags = _share_flags(worker)
                if flags == 0:
                    return
            for offset in iterate_strided(table_offset, table_end, ROW_BYTES):
                row = as_record(thread.shared + offset, STAGE_ROW)
                if flags & row.condition:
                    values = as_pointer(thread.shared + offset, np.uint8, 1) + (ROW_BYTES - 4)
                    is_serial = row.is_serial != 0
                    if thread.local_index == 0 or not is_serial:
                        call_stage(
                            row.function, worker, (values[0], values[1], values[2], values[3])
                        )
                    if is_serial:
                        flags = _share_flags(worker)
                    else:
                        synchronize_threads()

    definition = KernelDefinition(
        program.name, inline(run_program), 3, MAX_REGISTERS[dtype.itemsize]
    )
    return ResidentKernel(definition, table, buffer_offset)


@cache
def define_stage_kernel(function: Callable[..., None], dtype: np.dtype) -> KernelDefinition:
    """Its integers are a `WorkerMemory`, a condition or 0 for none, and the stage's arguments."""
    argument_count = function.__code__.co_argcount - 1
    real_type = dtype.type

    def run_stage(thread: Thread, integers: tuple) -> None:
        worker = Worker(
            as_pointer(integers[0], np.uint8, 1),
            as_pointer(integers[1] + thread.worker * integers[2], np.uint8, 1),
            as_pointer(integers[3] + thread.worker * integers[4], real_type, 1),
            as_pointer(integers[5] + thread.worker * integers[6], real_type, 1),
            thread.block * thread.block_size + thread.local_index,
            thread.block_count * thread.block_size,
        )
        if integers[7] == 0 or get_control(worker).flags & integers[7]:
            function(worker, *integers[8:])

    return KernelDefinition(function.__name__, inline(run_stage), 8 + argument_count)


def list_kernels(launch: Launch) -> tuple[KernelDefinition, ...]:
    """Return the kernels that run `launch`."""
    if launch.fixed_sizes:
        return _list_stage_kernels(launch.program, launch.dtype)
    return (define_resident_kernel(launch.program, launch.dtype, launch.config.nbytes).definition,)


@cache
def _list_stage_kernels(program: Program, dtype: np.dtype) -> tuple[KernelDefinition, ...]:
    stages = filter(None, list_stepwise_steps(program, lambda transform, sign: None))
    return tuple(dict.fromkeys(define_stage_kernel(stage.function, dtype) for stage in stages))


@cache
def define_point_kernel(body: Kernel, type_signature: str) -> KernelDefinition:
    """Its arguments are those of `body`, then the three sizes of the shape."""

    def run_points(thread: Thread, integers: tuple) -> None:
        arguments = unpack_arguments(integers, type_signature)
        batch_size, row_count, column_count = arguments[-3:]
        index = thread.block * thread.block_size + thread.local_index
        while index < batch_size * row_count * column_count:
            line = np.int64(np.uint64(index) // np.uint64(column_count))
            b = np.int64(np.uint64(line) // np.uint64(row_count))
            body(b, line - b * row_count, index - line * column_count, *arguments[:-3])
            index += thread.block_count * thread.block_size

    return KernelDefinition(body.__name__, inline(run_points), count_integers(type_signature))
