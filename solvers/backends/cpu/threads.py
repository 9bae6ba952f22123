"""Numba's thread pool, which runs every parallel loop of the CPU back end."""

import ctypes
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib import metadata
from threading import Lock

import numba
from threadpoolctl import threadpool_limits

_pool_lock = Lock()


@cache
def start_thread_pool() -> None:
    # Numba prefers TBB, but does not look where pip puts it. Its next choice, OpenMP, waits for
    # every thread, which makes jobs that share cores many times slower, and dies in a fork.
    with _pool_lock:
        for package in metadata.distributions(name="tbb"):
            for file in package.files or ():
                if file.name == "libtbb.so.12":
                    ctypes.CDLL(str(file.locate()))
        with threadpool_limits():  # starting OpenMP would reset PyTorch's thread count
            numba.get_num_threads()


def guard_thread_pool() -> AbstractContextManager[object]:
    """Return a context for a parallel loop. Numba's workqueue layer aborts on two at once."""
    start_thread_pool()
    return _pool_lock if numba.threading_layer() == "workqueue" else nullcontext()
