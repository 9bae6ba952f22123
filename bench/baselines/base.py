"""What the baseline solvers have in common: JAX, and their settings."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the GPU is shared with CuPy

import equinox
import jax

BaselineRun = Callable[[], list[Any]]  # gives frames (sample, time, space…), in chunks of samples


class BaselineSettings(NamedTuple):
    size: int  # of the grid
    order: int = 4
    steps: int = 1  # for each frame
    box: float = 0.0  # its length, where it stands in for the plane
    chunk: int = 0  # on a CPU, the samples to vmap over at once; 0 for all
    threads: bool = False  # on a CPU, whether each core takes chunks of its own
    cfl: float = 0.0  # for finite volumes, which choose their own steps


def bind_batches(
    solve_sample: Callable[..., Any], initial_values: np.ndarray, settings: BaselineSettings,
    device: str, *shared: Any,
) -> BaselineRun:  # fmt: skip
    """Bind `solve_sample(values, *shared)` under jit and vmap, with its inputs on the device."""
    jax_device = jax.devices(device)[0]
    is_float64 = initial_values.dtype == float
    sample_count = len(initial_values)
    chunk_size = settings.chunk if device == "cpu" and settings.chunk else sample_count
    compiled = _vectorize(solve_sample, len(shared))
    with jax.enable_x64(is_float64):
        chunks = [
            jax.device_put(initial_values[first : first + chunk_size], jax_device)
            for first in range(0, sample_count, chunk_size)
        ]

    def solve_chunk(chunk: Any) -> Any:
        with jax.enable_x64(is_float64), jax.default_device(jax_device):
            return compiled(chunk, *shared).block_until_ready()

    def run_baseline() -> list[Any]:
        with ThreadPoolExecutor(numba.get_num_threads() if settings.threads else 1) as threads:
            return list(threads.map(solve_chunk, chunks))

    return run_baseline


@cache
def _vectorize(solve_sample: Callable[..., Any], shared_count: int) -> Any:
    axes = 0, *[None] * shared_count
    return equinox.filter_jit(equinox.filter_vmap(solve_sample, in_axes=axes))
