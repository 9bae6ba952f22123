"""Compiled functions of arrays, run in parts on Numba's threads."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numba
import numpy as np

from solvers.backends.arguments import make_array, pack_arguments, unpack_arguments
from solvers.backends.cpu.compiling import call_stage, can_cache, compile_c_function
from solvers.backends.cpu.memory import get_address, get_scratch
from solvers.backends.cpu.threads import guard_thread_pool
from solvers.backends.simd import intrinsic

POINTS_PER_THREAD = 32768  # below this, waking a thread costs more than it saves

# `specialize` replaces these in `_run_part`.
FUNCTION: Any = None
TYPE_SIGNATURE = ""


def run_in_parts(
    function: Callable[..., None], arguments: Sequence[Any], thread_count: int,
    item_count: int, point_count: int, scratch_bytes: int = 0,
) -> None:  # fmt: skip
    """Call `function(start, stop, part, scratch, *arguments)` on parts of `item_count` items.

    `point_count` measures the work, and so limits the threads. Each has `scratch_bytes` of
    `scratch`, with the dtype of the first argument.
    """
    integers, type_signature = pack_arguments(arguments, get_address)
    table = np.array(integers)
    part_count = max(min(point_count // POINTS_PER_THREAD, thread_count), 1)
    scratch = get_scratch(part_count, scratch_bytes)
    address = _compile_part(function, type_signature).address
    with guard_thread_pool():
        _run_parts(address, get_address(table), item_count, scratch)


def _run_part(table: int, start: int, stop: int, part: int, scratch: int) -> None:
    arguments = unpack_arguments(table, TYPE_SIGNATURE)
    FUNCTION(start, stop, part, _view_scratch(scratch, arguments[0]), *arguments)


@cache
def _compile_part(function: Callable[..., None], type_signature: str) -> Any:
    return compile_c_function(_run_part, function, TYPE_SIGNATURE=type_signature)


@intrinsic
def _view_scratch(typing_context: Any, address: Any, like: Any) -> Any:
    array_type = like.copy(ndim=1)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return make_array(context, builder, array_type, values[0], [values[0].type(2**40)])

    return array_type(address, like), generate


@numba.njit(parallel=True, cache=can_cache(), nogil=True)
def _run_parts(address: int, table: int, item_count: int, scratch: np.ndarray) -> None:
    part_count = len(scratch)
    first_scratch = np.int64(scratch.ctypes.data)
    if part_count == 1:
        call_stage(address, (table, 0, item_count, 0, first_scratch))
        return
    for index in numba.prange(part_count):
        part = np.int64(index)
        start = item_count * part // part_count
        stop = item_count * (part + 1) // part_count
        call_stage(address, (table, start, stop, part, first_scratch + part * scratch.strides[0]))
