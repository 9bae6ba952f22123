"""Launching a whole program as one kernel, in which each block takes tasks from start to end."""

import math

import numpy as np

from solvers.backends.base import Backend
from solvers.backends.cuda.block_fft import LINE_SKEW, count_buffer_elements, plan_block_transform
from solvers.backends.cuda.device import WARP_SIZE, CudaDevice
from solvers.backends.cuda.kernels import (
    REGISTERS_PER_PROCESSOR,
    ResidentKernel,
    define_resident_kernel,
)
from solvers.backends.programs import Launch, round_up

MAX_HEADER_BYTES = 5120  # of a block's shared memory, before its transform buffer
DRIVER_SHARED_BYTES = 1024  # that CUDA reserves for each block
MAX_BLOCKS = {1: 16, 2: 4}  # on a multiprocessor, by dimensions
MIN_POINTS_PER_THREAD = 4
WORK_LIMIT = 2**27  # grid points times steps, for each block of a launch: about a second


class ResidentLauncher:
    def __init__(self, device: CudaDevice) -> None:
        self._device = device
        self._plans = device.create_plan_cache(plan_block_transform)

    def get_max_size(self, dimensions: int, dtype: np.dtype, block_count: int = 1) -> int:
        """Return the largest transform with which `block_count` blocks fit on a multiprocessor."""
        device = self._device
        block_bytes = device.processor_shared_bytes // block_count - DRIVER_SHARED_BYTES
        buffer_bytes = max(min(block_bytes, device.block_shared_bytes) - MAX_HEADER_BYTES, 0)
        element_count = buffer_bytes // dtype.itemsize
        if dimensions == 1:
            return (element_count << LINE_SKEW) // (2**LINE_SKEW + 1)
        return (math.isqrt(2 * element_count + 1) - 1) // 2

    def select_capacity(self, size: int, dimensions: int, dtype: np.dtype, task_count: int) -> int:
        """Launches differ in how many blocks share a multiprocessor, by factors of two.

        A few tasks get more memory than they need, so that they do not outgrow their launch.
        """
        block_count = MAX_BLOCKS[dimensions]
        while block_count > 1 and (
            self.get_max_size(dimensions, dtype, block_count) < max(size, 64)
            or block_count // 2 * self._device.processor_count >= task_count
        ):
            block_count //= 2
        return self.get_max_size(dimensions, dtype, block_count)

    def run(self, backend: Backend, launch: Launch) -> None:
        device, dtype, dimensions = self._device, launch.dtype, launch.program.dimensions
        kernel = define_resident_kernel(launch.program, dtype, launch.config.nbytes)
        buffer_size = count_buffer_elements(max(launch.sizes, default=0), dimensions)
        shared_bytes = kernel.buffer_offset + buffer_size * dtype.itemsize
        block_count, block_size = self._assign_threads(launch, kernel, shared_bytes)
        worker_bytes = round_up(launch.total_workspace_size * dtype.itemsize, 256)
        block_count = backend.limit_worker_count(launch, block_count, worker_bytes)
        workspace = device.cupy.empty(block_count * worker_bytes, np.uint8)
        plan_address, _tables = self._plans.get_directory(launch)
        header = launch.pack_header(plan_address, WORK_LIMIT)
        record = device.cupy.asarray(np.concatenate([header, kernel.table.view(np.uint8)]))
        integers = device.get_address(record), device.get_address(workspace), worker_bytes
        run_kernel = device.get_kernel(kernel.definition)
        run_kernel((block_count,), (block_size,), integers, shared_mem=shared_bytes)

    def _assign_threads(
        self, launch: Launch, kernel: ResidentKernel, shared_bytes: int
    ) -> tuple[int, int]:
        """Return the number of blocks and of threads in each, that fill the multiprocessors."""
        device = self._device
        thread_count = REGISTERS_PER_PROCESSOR // kernel.definition.max_registers
        fitting_count = device.processor_shared_bytes // (shared_bytes + DRIVER_SHARED_BYTES)
        needed_count = -(-launch.task_count // device.processor_count)
        local_count = max(min(fitting_count, needed_count, MAX_BLOCKS[1]), 1)
        max_points = max(
            max(launch.sizes, default=0) ** launch.program.dimensions, launch.task_points
        )
        block_size = min(thread_count // local_count, max_points // MIN_POINTS_PER_THREAD)
        block_count = min(local_count * device.processor_count, launch.task_count)
        return block_count, max(block_size // WARP_SIZE, 1) * WARP_SIZE
