"""One GPU: its limits, and its kernels. Numba compiles those and CuPy launches them.

Numba's own launch takes 300 µs, thirty times CuPy's, and it keeps no such kernel on disk.
"""

import os
from functools import cache
from importlib.metadata import version
from pathlib import Path
from threading import Lock
from typing import Any

from solvers.backends.base import Array, PlanBuilder, PlanCache
from solvers.backends.caching import compute_cache_key
from solvers.backends.cuda.kernels import KernelDefinition
from solvers.files import staged

WARP_SIZE = 32

_compile_lock = Lock()


class CudaDevice:
    """CuPy's current device."""

    def __init__(self, cupy: Any) -> None:
        runtime = cupy.cuda.runtime
        self.cupy = cupy
        self.index = runtime.getDevice()
        properties = runtime.getDeviceProperties(self.index)
        self.name = properties["name"].decode()
        self.capability = properties["major"], properties["minor"]
        self.processor_count = properties["multiProcessorCount"]
        self.block_shared_bytes = properties["sharedMemPerBlockOptin"]
        self.processor_shared_bytes = properties["sharedMemPerMultiprocessor"]
        self.total_bytes = properties["totalGlobalMem"]
        self.driver_version = runtime.driverGetVersion()
        self.cache_directory = _get_cache_directory(
            runtime.runtimeGetVersion() // 1000, self.capability
        )
        self.get_kernel = cache(self._load_kernel)

    @staticmethod
    def get_address(array: Array) -> int:
        return array.data.ptr

    def create_plan_cache(self, build_plan: PlanBuilder) -> PlanCache:
        def synchronize() -> None:
            self.cupy.cuda.get_current_stream().synchronize()

        return PlanCache(build_plan, self.cupy.asarray, self.get_address, synchronize)

    def _load_kernel(self, definition: KernelDefinition) -> Any:
        path = self.cache_directory / f"{get_kernel_key(definition)}.cubin"
        with _compile_lock:
            if not path.exists():
                from solvers.backends.cuda.compiling import compile_cubin, compile_ptx

                cubin = compile_cubin(compile_ptx(definition, self.capability), self.capability)
                with staged(path) as temporary_path:
                    temporary_path.write_bytes(cubin)
        kernel = self.cupy.RawModule(path=str(path)).get_function(definition.name)
        kernel.max_dynamic_shared_size_bytes = self.block_shared_bytes
        return kernel


@cache
def get_kernel_key(definition: KernelDefinition) -> str:
    """Return a name that changes with the kernel's code."""
    entry_source = Path(__file__).with_name("compiling.py").read_bytes()
    return (
        f"{definition.name}-{compute_cache_key([definition.body], (definition[2:], entry_source))}"
    )


def _get_cache_directory(toolkit: int, capability: tuple[int, int]) -> Path:
    """Return a directory within CuPy's cache."""
    parent = os.environ.get("CUPY_CACHE_DIR") or Path.home() / ".cupy" / "kernel_cache"
    versions = version("numba"), version("numba-cuda"), toolkit, *capability
    return Path(parent, "selfsim-{}-{}-cuda{}-sm{}{}".format(*versions))
