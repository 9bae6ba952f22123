"""The record of which kernels have agreed with the CPU, on this model of GPU and this driver."""

import hashlib
from collections.abc import Callable, Sequence

import numpy as np

from solvers.backends.base import CPU_HINT, Array, Backend, Kernel
from solvers.backends.cuda.device import CudaDevice, get_kernel_key
from solvers.backends.cuda.kernels import KernelDefinition
from solvers.errors import InputError

ROUNDING_ALLOWANCE = 2000  # in epsilons: a GPU fuses multiplies and adds


class KernelChecks:
    """A passed check is an empty file beside the compiled kernels."""

    def __init__(self, device: CudaDevice) -> None:
        self._device = device
        self._passed: set[Sequence[KernelDefinition]] = set()

    def require_agreement(
        self, subject: str, kernels: tuple[KernelDefinition, ...], measure: Callable[[], float]
    ) -> None:
        """Raise `InputError` unless `measure`, a difference over its limit, was ever at most 1."""
        if kernels in self._passed:
            return
        device = self._device
        identity = repr((device.name, device.driver_version, *map(get_kernel_key, kernels)))
        marker = device.cache_directory / f"{hashlib.sha256(identity.encode()).hexdigest()}.passed"
        if not marker.exists():
            if not (ratio := measure()) <= 1:
                raise InputError(
                    f"on the GPU ({device.name}), {subject} differs from the CPU by {ratio:.1e} "
                    f"times the limit, so its results cannot be trusted: {CPU_HINT}"
                )
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
        self._passed.add(kernels)


def compare_point_kernel(
    backend: Backend, launch_kernel: Callable[[], None],
    body: Kernel, shape: tuple[int, ...], arguments: Sequence[Array],
) -> float:  # fmt: skip
    """Run `body` on both devices. Return the difference in its first argument over the limit."""
    from solvers.backends.cpu import CpuBackend

    on_host = [a if isinstance(a, int | float) else backend.to_host(a) for a in arguments]
    CpuBackend().run_kernel(body, shape, *on_host)
    launch_kernel()
    expected = np.asarray(on_host[0])
    limits = np.finfo(expected.dtype)
    limit = ROUNDING_ALLOWANCE * limits.eps * abs(expected).max() + limits.tiny
    return float(abs(backend.to_host(arguments[0]) - expected).max() / limit)
