"""A fake CuPy on NumPy that is at least as strict, to drive the GPU's host code.

Its arrays neither mix with NumPy's nor turn into them. Its FFT plans are unnormalised and check
what cuFFT does not. Kernels run in `emulation.py`. That takes a minute to compile a whole
program, so by default a program's launch is only checked, and the CPU back end does its work.
"""

import operator
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from types import ModuleType, SimpleNamespace

import numpy as np

from solvers.backends.cpu import CpuBackend
from solvers.backends.cuda import CudaBackend
from solvers.backends.cuda.device import WARP_SIZE, CudaDevice
from solvers.backends.cuda.kernels import REGISTERS_PER_PROCESSOR
from solvers.backends.factors import is_factorable
from tests.cuda import emulation

STREAM = 0xCAFE
PROPERTIES = {  # an H100's, but for the number of multiprocessors and the memory
    "name": b"a fake",
    "major": 9,
    "minor": 0,
    "multiProcessorCount": 1,
    "sharedMemPerBlockOptin": 227 * 1024,
    "sharedMemPerMultiprocessor": 228 * 1024,
    "totalGlobalMem": 2**33,
}
CALLS = set()  # (name in CuPy, number of positional arguments, keywords), as they were made
COUNTS = Counter()  # "synchronizations", "launches", "array_calls" and "device_seconds"
THREAD_ORDER = [0]  # of an emulated block that has barriers


class DeviceArray:
    __array_ufunc__ = None  # NumPy's operators then defer to ours, and its functions fail

    def __init__(self, data):
        self._data = np.asarray(data)

    def __array__(self, *arguments, **keywords):
        raise TypeError("implicit conversion to a NumPy array is not allowed")

    def __getattr__(self, name):
        if name in ATTRIBUTES:
            return getattr(self._data, name)
        if name == "data":
            return SimpleNamespace(ptr=self._data.ctypes.data)
        if name in ("real", "imag", "T"):
            return DeviceArray(getattr(self._data, name))
        if name in METHODS:
            return _on_device(f"ndarray.{name}", getattr(self._data, name))
        raise AttributeError(f"the fake has no ndarray.{name}")

    def get(self, stream=None, order="C", out=None, blocking=True):
        """The copy happens only once its event is waited for."""
        assert stream.after_solver, "a copy must wait for the work that made its source"
        assert (out.shape, out.dtype, blocking) == (self.shape, self.dtype, False)
        assert self._data.flags.c_contiguous
        stream.after_solver, stream.pending = False, lambda: np.copyto(out, self._data)

    def __len__(self):
        return len(self._data)

    def __iter__(self):
        return map(DeviceArray, self._data)

    def __getitem__(self, key):
        # CuPy uploads a NumPy array of indices.
        key = DeviceArray(key) if isinstance(key, np.ndarray) else key
        return _apply_on_device(operator.getitem, self, key)

    def __setitem__(self, key, value):
        _apply_on_device(operator.setitem, self, key, value)

    def __bool__(self):
        raise TypeError("a hidden synchronisation: bring the value to the host first")


ATTRIBUTES = "shape dtype size ndim nbytes itemsize flags __dlpack__ __dlpack_device__".split()  # noqa: SIM905
METHODS = "astype conj cumsum fill max min ravel reshape sum swapaxes view".split()  # noqa: SIM905


def _unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError("a NumPy array was used on the device")
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrap, value))
    return value._data if isinstance(value, DeviceArray) else value


@contextmanager
def _account_device_work(kind):
    started = time.perf_counter()
    yield
    COUNTS["device_seconds"] += time.perf_counter() - started
    COUNTS[kind] += 1


def _apply_on_device(function, *operands):
    with _account_device_work("array_calls"):
        result = function(*_unwrap(operands))
    return None if result is None else DeviceArray(result)


def _on_device(name, function, unwrap=_unwrap):
    def call(*arguments, **keywords):
        assert get_current_stream().captured is None, f"{name} within a capture"
        CALLS.add((name, len(arguments), tuple(keywords)))
        keywords = {key: unwrap(value) for key, value in keywords.items()}
        with _account_device_work("array_calls"):
            result = function(*unwrap(arguments), **keywords)
        return None if result is None else DeviceArray(result)

    return call


def _add_operator(name, function):
    setattr(DeviceArray, name, lambda *operands: _apply_on_device(function, *operands))


for _name in "add sub mul truediv mod pow and or".split():  # noqa: SIM905
    _function = getattr(operator, f"__{_name}__")
    _add_operator(f"__{_name}__", _function)
    _add_operator(f"__r{_name}__", lambda a, b, function=_function: function(b, a))
    _add_operator(f"__i{_name}__", getattr(operator, f"__i{_name}__"))
for _name in "abs neg eq ne lt le gt ge".split():  # noqa: SIM905
    _add_operator(f"__{_name}__", getattr(operator, _name))


def _upload(value, dtype=None):
    return (
        np.asarray(value._data, dtype) if isinstance(value, DeviceArray) else np.array(value, dtype)
    )


def _download(a):
    with _account_device_work("synchronizations"):
        return a._data.copy()


def _create_poisoned_array(shape, dtype=float):
    poison = {"f": np.nan, "c": np.nan, "u": emulation.POISON}.get(np.dtype(dtype).kind, -(2**30))
    return np.full(shape, poison, dtype)


class Stream:
    """Only plans and kernels may be used in a capture, which records them and runs nothing."""

    local = threading.local()

    def __init__(self, null=False, ptds=False, non_blocking=False, priority=None):
        self.ptr = STREAM + non_blocking
        self.after_solver, self.pending, self.captured = False, None, None

    def __enter__(self):
        self.outer = get_current_stream()
        Stream.local.current = self
        return self

    def __exit__(self, *error):
        Stream.local.current = self.outer

    def begin_capture(self, mode=None):
        assert self.ptr != STREAM, "the default stream cannot be captured"
        self.captured = []

    def end_capture(self):
        calls, self.captured = self.captured, None
        return SimpleNamespace(launch=lambda stream=None: [enqueue(call) for call in calls])

    def synchronize(self):
        COUNTS["synchronizations"] += 1

    def record(self, event=None):
        return SimpleNamespace(stream=self.ptr, synchronize=self.pending)

    def wait_event(self, event):
        self.after_solver = event.stream == STREAM


def get_current_stream():
    return getattr(Stream.local, "current", None) or Stream()


def enqueue(call):
    captured = get_current_stream().captured
    call() if captured is None else captured.append(call)


def empty_pinned(shape, dtype=float, order="C"):
    return _create_poisoned_array(shape, dtype)


class Plan:
    def __init__(self, a, axes):
        assert a._data.flags.c_contiguous
        assert axes == tuple(range(a.ndim))[-len(axes) :], "cuFFT batches over leading axes only"
        self.axes = axes
        self.planned = a.shape, a.dtype

    def fft(self, a, out, direction):
        assert (a.shape, a.dtype) == (out.shape, out.dtype) == self.planned
        assert a._data.flags.c_contiguous
        transform, norm = {1: (np.fft.ifftn, "forward"), -1: (np.fft.fftn, "backward")}[direction]

        def run_transform():
            with np.errstate(all="ignore"):  # an idle worker's buffer holds anything
                out._data[...] = transform(a._data, axes=self.axes, norm=norm)

        enqueue(run_transform)


def get_fft_plan(a, shape=None, axes=None, value_type="C2C"):
    assert (shape, value_type) == (None, "C2C")
    return Plan(a, axes)


def _fake_cupy():
    same_as_numpy = (
        "arange ascontiguousarray clip concatenate exp expm1 from_dlpack log1p maximum minimum "
        "ones reshape searchsorted sign sin sqrt stack tanh where zeros zeros_like"
    )
    cupy = ModuleType("cupy")
    vars(cupy).update({n: _on_device(n, getattr(np, n)) for n in same_as_numpy.split()})
    cupy.array = _on_device("array", np.array, unwrap=lambda value: value)
    cupy.asarray = _on_device("asarray", _upload, unwrap=lambda value: value)
    cupy.empty = _on_device("empty", _create_poisoned_array)
    cupy.asnumpy = _download
    cupy.fft = SimpleNamespace(
        **{
            n: _on_device(f"fft.{n}", getattr(np.fft, n))
            for n in ("fft", "ifft", "rfftn", "irfftn")
        }
    )
    cupy.get_default_memory_pool = lambda: SimpleNamespace(free_bytes=lambda: 0)
    cupy.cuda = SimpleNamespace(
        get_current_stream=get_current_stream,
        Stream=Stream,
        Device=nullcontext,
        runtime=SimpleNamespace(
            streamCaptureModeRelaxed=2,
            getDevice=lambda: 0,
            driverGetVersion=lambda: 13000,
            runtimeGetVersion=lambda: 13000,
            getDeviceCount=lambda: 4,
            getDeviceProperties=lambda device: PROPERTIES,
            memGetInfo=lambda: (8 * 2**30, 8 * 2**30),
        ),
    )
    return cupy


CUPY = _fake_cupy()


def _load_kernel(device, definition):
    def launch(grid, block, args, shared_mem=0):
        (block_size,) = block
        assert all(type(integer) is int for integer in (*grid, *block, *args, shared_mem))
        assert len(args) == definition.integer_count
        assert min(grid) >= 1
        assert block_size == 1 or block_size % WARP_SIZE == 0
        assert block_size * max(definition.max_registers, 64) <= REGISTERS_PER_PROCESSOR
        assert shared_mem <= device.block_shared_bytes
        if not (shared_mem and DELEGATION.is_active):
            arguments = definition, grid, block_size, args, shared_mem, THREAD_ORDER
            with _account_device_work("launches"):
                enqueue(lambda: emulation.run_kernel(*arguments))

    return launch


class _Delegation(threading.local):
    is_active = False


DELEGATION = _Delegation()


class DelegatingBackend(CudaBackend):
    """Its programs run on the CPU back end, in the same memory."""

    def run_program(self, launch):
        if not launch.fixed_sizes:
            DELEGATION.is_active = True
            super().run_program(launch)
            DELEGATION.is_active = False
        elif all(map(is_factorable, launch.sizes)):
            launch = replace(launch, fixed_sizes={})
        with _account_device_work("launches"):
            CpuBackend().run_program(launch)


def create_fake_backend(monkeypatch, is_emulated=False):
    """Return a `CudaBackend` over fakes of all that it calls. `is_emulated` applies to programs."""
    monkeypatch.setattr(CudaDevice, "_load_kernel", _load_kernel)
    monkeypatch.setitem(sys.modules, "cupyx.scipy.fft", SimpleNamespace(get_fft_plan=get_fft_plan))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "cupy", CUPY)
        patch.setitem(sys.modules, "cupyx", SimpleNamespace(empty_pinned=empty_pinned))
        backend = CudaBackend() if is_emulated else DelegatingBackend()
    backend.checks_kernels = False
    return backend
