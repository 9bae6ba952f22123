"""Stages and kernels as C functions, each compiled and cached on its own."""

from collections.abc import Callable
from functools import cache
from threading import RLock
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import unpack_tuple

from solvers.backends.caching import compute_cache_key, specialize
from solvers.backends.pointers import as_pointer
from solvers.backends.programs import Worker
from solvers.backends.simd import VECTOR_BYTES, intrinsic

# `specialize` replaces these in `_run_stage`.
FUNCTION: Any = None
DTYPE: Any = None
LANE_COUNT = ARGUMENT_COUNT = 0

COMPILE_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
_compile_lock = RLock()


@cache
def can_cache() -> bool:
    """Numba refuses to cache if neither the install nor the home directory is writable."""
    try:
        numba.njit(cache=True)(lambda: None)
    except RuntimeError:
        return False
    return True


def compile_c_function(
    template: Callable[..., None], function: Callable[..., None], **constants: object
) -> Any:
    """Compile `template`, whose parameters are integers, with `function` as its FUNCTION."""
    name = (
        f"{function.__name__}_{compute_cache_key([template, function], (constants, VECTOR_BYTES))}"
    )
    signature = types.void(*[types.int64] * template.__code__.co_argcount)
    specialized = specialize(template, name, FUNCTION=function, **constants)
    with _compile_lock:
        return numba.cfunc(signature, cache=can_cache(), **COMPILE_OPTIONS)(specialized)


def _run_stage(
    launch: int, header: int, workspace: int, buffer: int, thread_index: int, thread_count: int,
    first: int, second: int, third: int, fourth: int,
) -> None:  # fmt: skip
    worker = Worker(
        as_pointer(launch, np.uint8, 1),
        as_pointer(header, np.uint8, 1),
        as_pointer(workspace, DTYPE, LANE_COUNT),
        as_pointer(buffer, DTYPE, LANE_COUNT),
        thread_index,
        thread_count,
    )
    FUNCTION(worker, *(first, second, third, fourth)[:ARGUMENT_COUNT])


@cache
def compile_stage(function: Callable[..., None], dtype: np.dtype, lane_count: int) -> Any:
    """Return a stage as a C function, whose `address` suits `call_stage`."""
    argument_count = function.__code__.co_argcount - 1
    return compile_c_function(
        _run_stage, function, DTYPE=dtype.type, LANE_COUNT=lane_count, ARGUMENT_COUNT=argument_count
    )


@intrinsic
def call_stage(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address` with a tuple of integers."""
    tuple_type = types.UniTuple(types.int64, len(arguments))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        function_type = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * len(arguments))
        function = builder.inttoptr(values[0], function_type.as_pointer())
        builder.call(function, unpack_tuple(builder, values[1]))

    return types.void(types.int64, tuple_type), generate
