"""Programs: loops of compiled stages that a back end runs without returning to Python.

A worker claims a task from a queue and repeats the program's stages until they clear the task's
flags. A stage runs if its condition shares a bit with the flags. All threads of the worker finish
a stage before the next begins. A worker is one CPU thread, all CPU threads, one GPU thread block,
or one slot of a batch whose stages are separate GPU launches.

A stage is a compiled function `(worker, *integers)`. Results must not depend on the number of
threads, so a sum is taken in parts whose bounds depend only on the problem.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from solvers.backends.pointers import (
    Pointer,
    Record,
    as_pointer,
    as_record,
    fetch_and_add,
    get_lane_count,
)
from solvers.backends.simd import inline

START = 1  # the flag of a task that has just been claimed
ALWAYS = -1
MAX_ARGUMENT_COUNT = 4
MAX_GRID_COUNT = 6
MAX_LANE_COUNT = 16  # rows in a workspace are padded to a multiple of this
CACHE_LINE_BYTES = 64


def define_record(**fields: Any) -> np.dtype:
    """Return an aligned structured dtype with the given field names and types."""
    return np.dtype(list(fields.items()), align=True)


# The tables for one transform size. Each address is 0 if the device needs no such table.
TRANSFORM_PLAN = define_record(
    size=np.int32,
    pitch=np.int32,  # the stride between lines in the transform buffer
    index_address=np.int64,
    twiddle_address=np.int64,
    scheme_table_address=np.int64,
)

# A transform size with the modes that are retained on it. `spectra.py` has their layout.
GRID = define_record(
    size=np.int32,
    pitch=np.int32,
    index_address=np.int64,
    twiddle_address=np.int64,
    scheme_table_address=np.int64,
    cutoff=np.int32,  # the largest wavenumber along an axis
    row_cutoff=np.int32,  # the same in 2D, and 0 in 1D
    minor_count=np.int32,
    item_count=np.int32,
    minor_reciprocal=np.int64,
    buffer_offset=np.int64,
)

# What all workers of a launch share. The program's own config follows it.
LAUNCH = define_record(
    next_task=np.int64,
    task_count=np.int64,
    work_limit=np.int64,
    dimensions=np.int64,
    plan_address=np.int64,
    plan_count=np.int64,
    values_offset=np.int64,  # from the start of the workspace
    values_stride=np.int64,  # between planes of grid values
)

# The start of a worker's header. Its grids follow, and then the program's own state. `slot` is the
# worker's index in a library's batched FFT, and otherwise 0.
CONTROL = define_record(flags=np.int64, task=np.int64, work_done=np.int64, slot=np.int64)
GRIDS_OFFSET = CONTROL.itemsize
GRID_BYTES = GRID.itemsize
STATE_OFFSET = GRIDS_OFFSET + MAX_GRID_COUNT * GRID_BYTES
CONFIG_OFFSET = LAUNCH.itemsize


class Worker(NamedTuple):
    """One thread's view of its worker. `launch` and `header` point to bytes."""

    launch: Pointer
    header: Pointer
    workspace: Pointer
    buffer: Pointer  # for transforms
    thread_index: int
    thread_count: int


@dataclass(frozen=True)
class Stage:
    """A call of `function(worker, *arguments)`: by one thread if `is_serial`, or else by all.

    Only a serial stage may change the flags.
    """

    function: Callable[..., None]
    arguments: tuple[int, ...] = ()
    condition: int = ALWAYS
    is_serial: bool = False


class Direction(Enum):
    INVERSE = "from the modes in the buffer to planes of values"
    FORWARD = "from planes of values to the modes in the buffer"
    ROUND_TRIP = "to the grid and, after a pointwise product, back to the modes in the buffer"


@dataclass(frozen=True)
class Transform:
    """An unnormalised FFT of one real field or, in 2D, of two.

    Values lie in `field_count` planes from `first_plane` on. If `is_padded`, they cover the first
    half of each axis: the rest is zero going forward, and is dropped going back. `product` is
    a compiled function of one complex vector of values. In 2D its real and imaginary parts are the
    two fields. In 1D they are the values of the one field at even and odd points.
    """

    direction: Direction
    grid_index: int
    field_count: int = 1
    first_plane: int = 0
    is_padded: bool = False
    product: Callable[[Any], Any] | None = None
    condition: int = ALWAYS


@dataclass(frozen=True, eq=False)
class Program:
    """`state_bytes` is the size of the state that its stages keep in a worker's header.

    If `is_cooperative`, its stages call `synchronize_threads`, so a CPU worker is one thread.
    """

    name: str
    dimensions: int
    steps: tuple[Stage | Transform, ...]
    state_bytes: int
    is_cooperative: bool = False

    @property
    def header_bytes(self) -> int:
        return round_up(STATE_OFFSET + self.state_bytes, CACHE_LINE_BYTES)


@dataclass(frozen=True)
class Launch:
    """A program with its tasks and the sizes of its workers' memory, in elements of `dtype`.

    `sizes` are the transform sizes that a task may select, in increasing order. If `fixed_sizes`
    maps grid indices to their only sizes, the stages run one by one with a library's FFT.
    `build_table(size)` returns a scheme's constants for a size.
    """

    program: Program
    dtype: np.dtype
    config: np.ndarray  # the program's record, with no axes
    task_count: int
    workspace_size: int
    sizes: tuple[int, ...] = ()
    fixed_sizes: Mapping[int, int] = field(default_factory=dict)
    plane_count: int = 0
    plane_size: int = 0
    task_points: int = 0  # of a typical task's grid, which decides how many threads share it
    build_table: Callable[[int], np.ndarray] | None = None
    should_stop_early: bool = False  # after about a second, so that the host can report and stop

    @property
    def total_workspace_size(self) -> int:
        return self.values_offset + self.plane_count * self.values_stride

    @property
    def values_offset(self) -> int:
        return round_up(self.workspace_size, MAX_LANE_COUNT)

    @property
    def values_stride(self) -> int:
        return round_up(self.plane_size, MAX_LANE_COUNT)

    def pack_header(self, plan_address: int, work_limit: int) -> np.ndarray:
        """Return the bytes of the `LAUNCH` record and the config."""
        header = np.array(
            (
                0, self.task_count, work_limit if self.should_stop_early else 2**62,
                self.program.dimensions, plan_address, len(self.sizes),
                self.values_offset, self.values_stride,
            ),
            LAUNCH,
        )  # fmt: skip
        return np.frombuffer(header.tobytes() + self.config.tobytes(), np.uint8).copy()


@inline
def round_up(value: int, multiple: int) -> int:
    return (value + multiple - 1) // multiple * multiple


@inline
def get_control(worker: Worker) -> Record:
    return as_record(worker.header, CONTROL)


@inline
def get_launch(worker: Worker) -> Record:
    return as_record(worker.launch, LAUNCH)


@inline
def partition(worker: Worker, count: int) -> tuple[int, int, int]:
    """Return (start, stop, step) of this thread's part of `count` items.

    CPU threads take consecutive items, and GPU threads alternate so that their loads coalesce.
    """
    index, thread_count = worker.thread_index, worker.thread_count
    if get_lane_count(worker.workspace) == 1:
        return index, count, thread_count
    if thread_count == 1:
        return 0, count, 1
    return count * index // thread_count, count * (index + 1) // thread_count, 1


@inline
def is_over_work_limit(worker: Worker) -> bool:
    return get_control(worker).work_done >= get_launch(worker).work_limit


@inline
def claim_task_from(worker: Worker, counter: Pointer) -> None:
    """Give an idle worker the next task, unless none is left or the work limit is reached."""
    control = get_control(worker)
    if control.flags == 0 and not is_over_work_limit(worker):
        control.task = fetch_and_add(counter, 1)
        if control.task < get_launch(worker).task_count:
            control.flags = START


@inline
def claim_task(worker: Worker) -> None:
    claim_task_from(worker, as_pointer(worker.launch, np.int64, 1))


@inline
def copy_record(target: Pointer, source: Pointer, byte_count: int) -> None:
    """Copy `byte_count` bytes, a multiple of 8, between pointers or addresses."""
    target_words = as_pointer(target, np.int64, 1)
    source_words = as_pointer(source, np.int64, 1)
    for index in range(byte_count >> 3):
        target_words[index] = source_words[index]
