"""Aligned host memory, and how much is available."""

import ctypes
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import psutil

from solvers.backends.programs import CACHE_LINE_BYTES, round_up

MAX_CACHED_SCRATCH_BYTES = 2**28

_local = threading.local()


def get_address(array: np.ndarray) -> int:
    """Read the first member of NumPy's C struct. `array.ctypes` is slower than a small kernel."""
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value


def allocate_aligned(byte_count: int) -> np.ndarray:
    """Return zeros that start at a cache line, so that no vector straddles two."""
    memory = np.zeros(byte_count + CACHE_LINE_BYTES, np.uint8)
    start = -get_address(memory) % CACHE_LINE_BYTES
    return memory[start : start + byte_count]


def copy_aligned(array: np.ndarray) -> np.ndarray:
    copy = allocate_aligned(array.nbytes).view(array.dtype)
    copy[...] = array
    return copy


def get_scratch(row_count: int, row_bytes: int) -> np.ndarray:
    """Return this thread's scratch bytes (row_count, at least row_bytes), with any contents.

    It is reused, since fresh pages cost more than a small solve.
    """
    row_bytes = round_up(max(row_bytes, 1), CACHE_LINE_BYTES)
    scratch = getattr(_local, "scratch", None)
    if scratch is None or len(scratch) < row_count * row_bytes:
        scratch = allocate_aligned(row_count * row_bytes)
        _local.scratch = scratch if len(scratch) <= MAX_CACHED_SCRATCH_BYTES else None
    return scratch[: row_count * row_bytes].reshape(row_count, row_bytes)


def get_free_bytes() -> int:
    used_bytes = psutil.Process().memory_info().rss
    return min(psutil.virtual_memory().available, _read_job_limit() - used_bytes)


@cache
def _read_job_limit() -> int:
    """Return the memory that a container or a batch scheduler allows this process."""
    limits = [sys.maxsize]
    groups = Path("/proc/self/cgroup")
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controller, group = line.split(":", 2)
        if name := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller):
            for level in (Path(group), *Path(group).parents):
                with suppress(OSError, ValueError):  # no limit there
                    path = Path(f"/sys/fs/cgroup/{controller}{level}/{name}")
                    limits.append(int(path.read_text()))
    return min(limits)
