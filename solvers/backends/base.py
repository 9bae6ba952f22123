"""What the numerics may ask of a device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from solvers.backends.factors import is_factorable
from solvers.backends.programs import TRANSFORM_PLAN, Launch
from solvers.backends.simd import inline
from solvers.errors import InputError

Array = Any  # a NumPy or a CuPy array
Kernel = Callable[..., None]
PlanBuilder = Callable[[int, int, np.dtype], tuple[int, np.ndarray, np.ndarray]]

UNCHECKED_BYTES = 2**28  # below this, asking for the free memory could take longer than the work
CPU_HINT = 'use --device cpu (device="cpu" in Python)'
KERNELS: list[Kernel] = []


def kernel(body: Kernel) -> Kernel:
    """Declare `body(b, i, j, *arrays)` as the work on one point, for `Backend.run_kernel`.

    Constants take the arrays' type, as in `type(x)(0.5)`, or float32 would widen.
    """
    KERNELS.append(body)
    return inline(body)


class Backend(ABC):
    """A device: its arrays, kernel launches and FFTs."""

    name: str
    description: str
    model: str  # the description, without what does not affect results
    xp: Any
    batch_points: int  # how many grid points to process in one array operation
    snapshot_bytes: int  # for frames that wait to be rendered
    uses_only_library = False  # for FFTs of any size, in tests and checks
    checks_kernels = True  # against the CPU, when a GPU first uses them

    @abstractmethod
    def run_kernel(self, body: Kernel, shape: tuple[int, ...], *arguments: Array) -> None:
        """Run `body(b, i, j, *arguments)` at every index of a three-axis `shape`.

        The arguments are C-contiguous arrays and, after the first, plain numbers. `body` writes
        every element of the first, from the others alone.
        """

    @abstractmethod
    def run_program(self, launch: Launch) -> None:
        """Run a launch's tasks. A GPU may still be working when this returns."""

    def check_program(self, launch: Launch, measure: Callable[[], float]) -> None:  # noqa: B027
        """Raise `InputError` if the kernels of `launch` are new to a GPU and `measure` exceeds 1.

        `measure` returns their difference from the CPU, over the limit for it.
        """

    @abstractmethod
    def get_max_resident_size(self, dimensions: int, dtype: np.dtype) -> int:
        """Return the most points an axis that a worker transforms itself, without a library."""

    def is_resident(self, size: int, dimensions: int, dtype: np.dtype) -> bool:
        return is_factorable(size) and size <= self.get_max_resident_size(dimensions, dtype)

    @abstractmethod
    def select_capacity(self, size: int, dimensions: int, dtype: np.dtype, task_count: int) -> int:
        """Return the largest transform size of the launch that takes resident tasks of `size`.

        `task_count` is that of all launches in the round.
        """

    def count_sum_parts(self, point_count: int, max_count: int) -> int:
        """Return in how many parts, for its threads to share, a task sums `point_count` values."""
        return min(1 + point_count // 2**16, max_count)

    @abstractmethod
    def compute_spectrum(self, values: Array) -> Array:
        """Return the normalised real FFTs of float64 fields (batch, size or 1, size)."""

    @abstractmethod
    def compute_values(self, spectrum: Array, size: int) -> Array:
        """The inverse of `compute_spectrum`, for a spectrum (batch, size or 1, size/2 + 1)."""

    @abstractmethod
    def get_address(self, array: Array) -> int: ...

    @abstractmethod
    def to_host(self, array: Array) -> np.ndarray: ...

    @abstractmethod
    def get_free_bytes(self) -> int: ...

    def allocate_output(self, shape: tuple[int, ...], dtype: str) -> Array:
        """Return an uninitialised array, all of which is about to be written."""
        return self.xp.empty(shape, dtype)

    def upload_records(self, records: np.ndarray) -> Array:
        """Return the bytes of structured `records` on the device. A CPU shares their memory."""
        return self.xp.asarray(records.reshape(-1).view(np.uint8))

    def download_records(self, memory: Array, dtype: np.dtype) -> np.ndarray:
        return self.to_host(memory).view(dtype)

    def start_download(self, array: Array) -> Callable[[], np.ndarray]:
        """Start a copy to the host beside later work. The result, on any thread, waits for it."""
        host = self.to_host(array)
        return lambda: host

    def get_batch_size(self, point_count: int) -> int:
        """Return how many fields of `point_count` points to process in one array operation."""
        return max(1, self.batch_points // point_count)

    def limit_worker_count(self, launch: Launch, worker_count: int, worker_bytes: int) -> int:
        """Return how many of the workers fit in memory, or raise `InputError` if not even one."""
        if worker_count * worker_bytes <= UNCHECKED_BYTES:
            return worker_count
        self.require_memory(
            worker_bytes, f"a grid of {max(launch.sizes, default=0):,} points an axis"
        )
        return min(worker_count, max(self.get_free_bytes() // (2 * worker_bytes), 1))

    def require_memory(self, byte_count: float, subject: str) -> None:
        free_bytes = self.get_free_bytes()
        if byte_count > free_bytes:
            raise InputError(
                f"{subject} would need {byte_count / 1e9:.3g} GB of {self.name} memory and "
                f"{free_bytes / 1e9:.3g} GB is free: ask for fewer samples or times, "
                "or use generate"
            )


class PlanCache:
    """One device's tables for transforms. `build_plan` returns (pitch, indices, twiddles)."""

    def __init__(
        self, build_plan: PlanBuilder, upload: Callable[[np.ndarray], Array],
        get_address: Callable[[Array], int], synchronize: Callable[[], None] = lambda: None,
    ) -> None:  # fmt: skip
        self._build_plan = build_plan
        self._upload = upload
        self._get_address = get_address
        self._synchronize = synchronize
        self._get_plan = lru_cache(256)(self._create_plan)
        self._get_directory = lru_cache(32)(self._create_directory)

    def get_directory(self, launch: Launch) -> tuple[int, Sequence[Array]]:
        """Return the address of a launch's `TRANSFORM_PLAN` records, and the memory to keep."""
        key = launch.sizes, launch.program.dimensions, launch.dtype, launch.build_table
        return self._get_directory(*key)

    def _create_plan(self, size: int, dimensions: int, dtype: np.dtype, build_table: Any) -> Any:
        pitch, indices, twiddles = self._build_plan(size, dimensions, dtype)
        table = build_table(size) if build_table else np.zeros(0)
        arrays = indices.astype(np.int32), twiddles.astype(dtype), table.astype(dtype)
        arrays = tuple(map(self._upload, arrays))
        return (size, pitch, *map(self._get_address, arrays)), arrays

    def _create_directory(self, sizes: tuple[int, ...], *variant: Any) -> Any:
        plans = [self._get_plan(size, *variant) for size in sizes]
        records = np.array([record for record, _ in plans], TRANSFORM_PLAN)
        directory = self._upload(records.view(np.uint8))
        self._synchronize()  # so that any stream can read them
        return self._get_address(directory), (directory, plans)
