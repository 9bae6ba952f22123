"""The GPU back end: CuPy arrays and Numba kernels, all on CuPy's current stream."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from solvers.backends.arguments import pack_arguments
from solvers.backends.base import Array, Backend, Kernel
from solvers.backends.cuda.checks import KernelChecks, compare_point_kernel
from solvers.backends.cuda.device import CudaDevice
from solvers.backends.cuda.graphs import BLOCK_SIZE, BLOCKS_PER_PROCESSOR, GraphLauncher
from solvers.backends.cuda.kernels import define_point_kernel, list_kernels
from solvers.backends.cuda.resident import ResidentLauncher
from solvers.backends.programs import Launch

BYTES_PER_BATCH_POINT = 2048  # of the free memory
MAX_BATCH_POINTS = 2**25
POINTS_PER_SUM_PART = 32


@cache
def _open_device(
    cupy: Any, index: int
) -> tuple[CudaDevice, KernelChecks, ResidentLauncher, GraphLauncher]:
    device = CudaDevice(cupy)
    return device, KernelChecks(device), ResidentLauncher(device), GraphLauncher(device)


class CudaBackend(Backend):
    name = "cuda"

    def __init__(self) -> None:
        import cupy
        from cupyx import empty_pinned

        self.xp = cupy
        index = cupy.cuda.runtime.getDevice()
        self.device, self._checks, self._resident, self._graphs = _open_device(cupy, index)
        self.model = f"cuda ({self.device.name})"
        self.description = f"cuda:{self.device.index} ({self.device.name})"
        fitting_points = max(self.get_free_bytes() // BYTES_PER_BATCH_POINT, 2**16)
        self.batch_points = min(1 << fitting_points.bit_length() - 1, MAX_BATCH_POINTS)
        self.snapshot_bytes = 128 * self.batch_points
        self._empty_pinned = empty_pinned
        self._copy_stream = cupy.cuda.Stream(non_blocking=True)

    def run_kernel(self, body: Kernel, shape: tuple[int, ...], *arguments: Array) -> None:
        integers, type_signature = pack_arguments((*arguments, *map(int, shape)), self.get_address)
        definition = define_point_kernel(body, type_signature)
        max_block_count = 4 * BLOCKS_PER_PROCESSOR * self.device.processor_count
        if block_count := min(-(-int(math.prod(shape)) // BLOCK_SIZE), max_block_count):
            kernel = self.device.get_kernel(definition)
            launch_kernel = partial(kernel, (block_count,), (BLOCK_SIZE,), tuple(integers))
            if self.checks_kernels:
                measure = partial(compare_point_kernel, self, launch_kernel, body, shape, arguments)
                self._checks.require_agreement(body.__name__, (definition,), measure)
            launch_kernel()

    def check_program(self, launch: Launch, measure: Callable[[], float]) -> None:
        if self.checks_kernels:
            subject = f"an example in {launch.dtype}"
            self._checks.require_agreement(subject, list_kernels(launch), measure)

    def run_program(self, launch: Launch) -> None:
        (self._graphs if launch.fixed_sizes else self._resident).run(self, launch)

    def get_max_resident_size(self, dimensions: int, dtype: np.dtype) -> int:
        return 0 if self.uses_only_library else self._resident.get_max_size(dimensions, dtype)

    def select_capacity(self, size: int, dimensions: int, dtype: np.dtype, task_count: int) -> int:
        if self.uses_only_library:
            return 0
        return self._resident.select_capacity(size, dimensions, dtype, task_count)

    def count_sum_parts(self, point_count: int, max_count: int) -> int:
        return min(1 + (point_count - 1) // POINTS_PER_SUM_PART, max_count)

    def compute_spectrum(self, values: Array) -> Array:
        axes = (2,) if values.shape[1] == 1 else (1, 2)
        return self.xp.fft.rfftn(values, axes=axes, norm="forward")

    def compute_values(self, spectrum: Array, size: int) -> Array:
        axes = (2,) if spectrum.shape[1] == 1 else (1, 2)
        return self.xp.fft.irfftn(spectrum, (size,) * len(axes), axes, "forward")

    def get_address(self, array: Array) -> int:
        return self.device.get_address(array)

    def to_host(self, array: Array) -> np.ndarray:
        return self.xp.asnumpy(array)

    def start_download(self, array: Array) -> Callable[[], np.ndarray]:
        host = self._empty_pinned(array.shape, array.dtype)
        self._copy_stream.wait_event(self.xp.cuda.get_current_stream().record())
        array.get(stream=self._copy_stream, out=host, blocking=False)
        copied = self._copy_stream.record()

        def wait_for_copy(source: Array = array) -> np.ndarray:  # which keeps the source's memory
            copied.synchronize()
            return host

        return wait_for_copy

    def get_free_bytes(self) -> int:
        free_bytes, _ = self.xp.cuda.runtime.memGetInfo()
        return free_bytes + self.xp.get_default_memory_pool().free_bytes()
