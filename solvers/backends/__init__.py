"""Arrays, kernel launches and FFT plans. The device is chosen here and nowhere else."""

from importlib.util import find_spec

from solvers.backends.base import Array, Backend, Kernel, kernel
from solvers.errors import InputError

__all__ = ["Array", "Backend", "Kernel", "get_cuda_unavailable_reason", "kernel", "select_backend"]

MIN_COMPUTE_CAPABILITY = {12: (5, 0), 13: (7, 5)}  # that each major version of CUDA compiles for


def get_cuda_unavailable_reason() -> str | None:
    """Return why the CUDA back end cannot run here, or None if it can."""
    if find_spec("cupy") is None or find_spec("numba_cuda") is None:
        return "CuPy or numba-cuda is not installed (see the cuda12 and cuda13 extras)"
    import cupy

    if not cupy.cuda.is_available():
        return "no NVIDIA GPU or driver was found"
    runtime = cupy.cuda.runtime
    properties = runtime.getDeviceProperties(runtime.getDevice())
    toolkit = runtime.runtimeGetVersion() // 1000
    capability = properties["major"], properties["minor"]
    if capability < MIN_COMPUTE_CAPABILITY.get(toolkit, max(MIN_COMPUTE_CAPABILITY.values())):
        hint = ": install the cuda12 extra instead" if toolkit > 12 else ""
        major, minor = capability
        return f"CUDA {toolkit} does not support compute capability {major}.{minor}{hint}"
    return None


def select_backend(device: str | Backend = "auto") -> Backend:
    """Return the back end for "cpu", "cuda" or "auto", which takes a GPU if one is usable."""
    if isinstance(device, Backend):
        return device
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"device must be auto, cpu or cuda, not {device!r}")
    if device != "cpu":
        reason = get_cuda_unavailable_reason()
        if reason is None:
            from solvers.backends.cuda import CudaBackend

            return CudaBackend()
        if device == "cuda":
            raise InputError(f"device cuda was asked for, but {reason}")
    from solvers.backends.cpu import CpuBackend

    return CpuBackend()
