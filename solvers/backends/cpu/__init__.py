"""The CPU back end. Programs and kernels share Numba's threads."""

import math
import mmap
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numba
import numpy as np

from solvers.backends.base import Array, Backend, Kernel, PlanCache
from solvers.backends.complex_grids import plan_library_transform
from solvers.backends.cpu import executor, fft, memory
from solvers.backends.cpu.jobs import run_in_parts
from solvers.backends.cpu.threads import guard_thread_pool, start_thread_pool
from solvers.backends.programs import CACHE_LINE_BYTES, Launch, Stage, claim_task, round_up
from solvers.backends.simd import VECTOR_BYTES, inline
from solvers.backends.stepwise import Call, StepwiseRunner, WorkerMemory

POINTS_PER_THREAD = 8192  # of a task's grid: below this, waking a thread costs more than it saves
MIN_UTILIZATION = 0.7  # of the threads, if each takes whole tasks
WORK_LIMIT = 2**28  # grid points times steps, for each thread of a launch: about two seconds
MIN_CAPACITY = {1: 8192, 2: 192}  # memory that no task touches costs nothing
STEPWISE_POINTS = 2**16  # in a batch of a library's FFTs


def _count_lanes(dtype: np.dtype) -> int:
    return VECTOR_BYTES // dtype.itemsize


def _build_plan(size: int, dimensions: int, dtype: np.dtype) -> tuple[int, Any, Any]:
    return fft.plan_transform(size, dimensions, _count_lanes(dtype))


_plans = PlanCache(_build_plan, memory.copy_aligned, memory.get_address)
_library_plans = PlanCache(plan_library_transform, memory.copy_aligned, memory.get_address)


class CpuBackend(Backend):
    name = model = "cpu"
    xp = np

    def __init__(self) -> None:
        start_thread_pool()
        self.thread_count = numba.get_num_threads()
        self.description = f"cpu ({self.thread_count} threads)"
        self.batch_points = self.thread_count * 2**17
        self.snapshot_bytes = self.thread_count * 2**24

    def run_kernel(self, body: Kernel, shape: tuple[int, ...], *arguments: Array) -> None:
        count = math.prod(shape)
        run_in_parts(_define_loop(body), (*arguments, *shape[1:]), self.thread_count, count, count)

    def get_max_resident_size(self, dimensions: int, dtype: np.dtype) -> int:
        return 0 if self.uses_only_library else 2**30

    def select_capacity(self, size: int, dimensions: int, dtype: np.dtype, task_count: int) -> int:
        capacity = MIN_CAPACITY[dimensions]
        while capacity < size:
            capacity = capacity * 3 // 2 if capacity.bit_count() == 1 else capacity * 4 // 3
        return capacity

    def run_program(self, launch: Launch) -> None:
        if launch.fixed_sizes:
            plan_address, _tables = _library_plans.get_directory(launch)
            count = min(max(STEPWISE_POINTS // launch.task_points, 1), launch.task_count)
            StepwiseRunner(self, self, launch, count).run(launch, plan_address, WORK_LIMIT // count)
            return
        program, dtype = launch.program, launch.dtype
        table = executor.compile_program(program, dtype, _count_lanes(dtype))
        worker_count, thread_count = self._assign_threads(launch)
        plan_address, _tables = _plans.get_directory(launch)
        record = launch.pack_header(plan_address, WORK_LIMIT * thread_count)

        workspace_bytes = round_up(launch.total_workspace_size * dtype.itemsize, CACHE_LINE_BYTES)
        buffer_size = fft.count_buffer_elements(
            launch.sizes, program.dimensions, _count_lanes(dtype), thread_count
        )
        worker_bytes = program.header_bytes + workspace_bytes + buffer_size * dtype.itemsize
        worker_count = self.limit_worker_count(launch, worker_count, worker_bytes)
        scratch = memory.get_scratch(worker_count, worker_bytes)
        scratch[:, : program.header_bytes] = 0
        header = memory.get_address(scratch)
        workspace = header + program.header_bytes
        stride = scratch.strides[0]
        addresses = WorkerMemory(
            memory.get_address(record), header, stride, workspace, stride,
            workspace + workspace_bytes, stride,
        )  # fmt: skip
        with guard_thread_pool():
            executor.run_workers(
                memory.get_address(table), len(table), tuple(addresses), worker_count, thread_count
            )

    def _assign_threads(self, launch: Launch) -> tuple[int, int]:
        """Return the number of workers, and of the threads in each."""
        worker_count = min(self.thread_count, launch.task_count)
        round_count = -(-launch.task_count // self.thread_count)
        shared_count = min(launch.task_points // POINTS_PER_THREAD, self.thread_count)
        is_balanced = launch.task_count / round_count >= MIN_UTILIZATION * shared_count
        if is_balanced or launch.program.is_cooperative:
            return worker_count, 1
        return 1, shared_count

    def bind_stage(self, stage: Stage, launch: Launch, addresses: WorkerMemory, count: int) -> Call:
        table = executor.build_stage_table([stage], launch.dtype, 1)
        is_forced = stage.function is claim_task
        return lambda: executor.run_stage_once(
            memory.get_address(table), tuple(addresses), count, is_forced
        )

    def bind_complex_fft(self, fields: Array) -> Callable[[int], None]:
        from scipy.fft import fftn, ifftn

        axes = tuple(range(1, fields.ndim))

        def transform_fields(sign: int) -> None:
            transform = partial(ifftn, norm="forward") if sign > 0 else fftn
            fields[...] = transform(fields, axes=axes, overwrite_x=True, workers=self.thread_count)

        return transform_fields

    def combine_calls(self, calls: Sequence[Call]) -> Call:
        def run_calls() -> None:
            for call in calls:
                call()

        return run_calls

    def compute_spectrum(self, values: Array) -> Array:
        from scipy.fft import rfftn

        axes = (2,) if values.shape[1] == 1 else (1, 2)
        return rfftn(values, axes=axes, norm="forward", workers=self.thread_count)

    def compute_values(self, spectrum: Array, size: int) -> Array:
        from scipy.fft import irfftn

        axes = (2,) if spectrum.shape[1] == 1 else (1, 2)
        return irfftn(spectrum, (size,) * len(axes), axes, "forward", workers=self.thread_count)

    def allocate_output(self, shape: tuple[int, ...], dtype: str) -> Array:
        """All threads share the page faults, which one would take in storing the first frames."""
        array = np.empty(shape, dtype)
        pages = array.reshape(-1).view(np.uint8)
        page_count = len(pages) // mmap.PAGESIZE
        run_in_parts(
            _touch_pages, (pages, mmap.PAGESIZE), self.thread_count, page_count, 32 * page_count
        )
        return array

    def get_address(self, array: Array) -> int:
        return memory.get_address(array)

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def get_free_bytes(self) -> int:
        return memory.get_free_bytes()


@inline
def _touch_pages(start: int, stop: int, part: int, scratch: Any, pages: Array, stride: int) -> None:
    for page in range(start, stop):
        pages[page * stride] = 0


@cache
def _define_loop(body: Kernel) -> Any:
    def run_loop(start: int, stop: int, part: int, scratch: Any, *arguments: Any) -> None:
        row_count, column_count = arguments[-2:]
        for index in range(start, stop):
            line, j = divmod(np.uint64(index), np.uint64(column_count))
            b, i = divmod(line, np.uint64(row_count))
            body(np.int64(b), np.int64(i), np.int64(j), *arguments[:-2])

    run_loop.__name__ = body.__name__
    return inline(run_loop)
