"""Unchecked pointers and records for compiled code, on any device.

`pointer[i]` reads or writes one element and `pointer + n` moves by n elements. Unlike an array, a
pointer has no shape and no negative indices, so it is one register and quick to compile.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from solvers.backends.simd import INT32, PointerType, get_memory, intrinsic

Pointer = Any
Record = Any  # a NumPy record, by reference

GLOBAL_ADDRESS_SPACE = 1  # of a GPU


def is_cuda_context(context: Any) -> bool:
    return context.target_name == "cuda"


@infer_global(operator.getitem)
class _GetItem(AbstractTemplate):
    def generic(self, arguments: Any, keywords: Any) -> Any:
        pointer = arguments[0]
        if not isinstance(pointer, PointerType):
            return None
        # Integers widen as they would in arithmetic, so that variables keep one type.
        is_integer = isinstance(pointer.dtype, types.Integer)
        return (types.int64 if is_integer else pointer.dtype)(pointer, types.int64)


@infer_global(operator.setitem)
class _SetItem(AbstractTemplate):
    def generic(self, arguments: Any, keywords: Any) -> Any:
        pointer = arguments[0]
        if isinstance(pointer, PointerType):
            return types.void(pointer, types.int64, pointer.dtype)
        return None


@infer_global(operator.add)
class _Offset(AbstractTemplate):
    def generic(self, arguments: Any, keywords: Any) -> Any:
        pointer = arguments[0]
        return pointer(pointer, types.int64) if isinstance(pointer, PointerType) else None


@lower_builtin(operator.add, PointerType, types.int64)
def _lower_offset(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
    return (get_memory(context, builder, signature.args[0], values[0]) + values[1]).pointer


@lower_builtin(operator.getitem, PointerType, types.int64)
def _lower_getitem(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
    element = builder.load(_lower_offset(context, builder, signature, values))
    return context.cast(builder, element, signature.args[0].dtype, signature.return_type)


@lower_builtin(operator.setitem, PointerType, types.int64, types.Any)
def _lower_setitem(context: Any, builder: Any, signature: Any, values: Any) -> None:
    builder.store(values[2], _lower_offset(context, builder, signature, values))


def _get_element_type(dtype: Any) -> Any:
    """Accept a NumPy scalar class, a dtype or a pointer."""
    return dtype.instance_type if isinstance(dtype, types.NumberClass) else dtype.dtype


def cast_address(context: Any, builder: Any, address: ir.Value, result_type: Any) -> ir.Value:
    byte = ir.IntType(8)
    if isinstance(address.type, ir.IntType) and is_cuda_context(context):
        address = builder.inttoptr(address, byte.as_pointer(GLOBAL_ADDRESS_SPACE))
        address = builder.addrspacecast(address, byte.as_pointer())
    elif isinstance(address.type, ir.IntType):
        address = builder.inttoptr(address, byte.as_pointer())
    return builder.bitcast(address, context.get_value_type(result_type))


@intrinsic
def as_pointer(typing_context: Any, address: Any, dtype: Any, lanes: Any) -> Any:
    """View an integer `address`, or a pointer, as a pointer to `dtype`.

    `lanes` is a literal lane count, or a pointer whose lane count to take.
    """
    lane_count = getattr(lanes, "lane_count", None) or getattr(lanes, "literal_value", None)
    if lane_count is None:
        return None
    result_type = PointerType(_get_element_type(dtype), lane_count)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        return cast_address(context, builder, values[0], result_type)

    return result_type(address, dtype, lanes), generate


@intrinsic
def as_record(typing_context: Any, address: Any, dtype: Any) -> Any:
    """View an integer `address`, or a pointer, as a record of the structured `dtype`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        return cast_address(context, builder, values[0], dtype.dtype)

    return dtype.dtype(address, dtype), generate


@intrinsic
def get_address(typing_context: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        return builder.ptrtoint(values[0], ir.IntType(64))

    return types.int64(pointer), generate


def _make_constant_intrinsic(name: str, get_value: Any) -> Any:
    def resolve(typing_context: Any, pointer: Any) -> Any:
        return types.int64(pointer), lambda *_: ir.IntType(64)(get_value(pointer))

    resolve.__name__ = name
    return intrinsic(resolve)


# Both are compile-time constants, so a branch on them costs nothing.
get_lane_count = _make_constant_intrinsic("get_lane_count", lambda pointer: pointer.lane_count)
get_itemsize = _make_constant_intrinsic("get_itemsize", lambda pointer: pointer.dtype.bitwidth // 8)


@intrinsic
def fetch_and_add(typing_context: Any, pointer: Any, increment: Any) -> Any:
    """Atomically add `increment` to the int64 at `pointer`, and return its previous value."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        return builder.atomic_rmw("add", values[0], values[1], "monotonic")

    return types.int64(pointer, types.int64), generate


@intrinsic
def synchronize_threads(typing_context: Any) -> Any:
    """Wait for all threads of a GPU block. On a CPU the calling stage must have one thread."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        if is_cuda_context(context):
            barrier_type = ir.FunctionType(ir.VoidType(), ())
            name = "llvm.nvvm.barrier0"
            builder.call(cgutils.get_or_insert_function(builder.module, barrier_type, name), ())

    return types.void(), generate


class _StridedRangeType(types.SimpleIteratorType):
    def __init__(self) -> None:
        super().__init__("StridedRange", types.int64)


@register_model(_StridedRangeType)
class _StridedRangeModel(models.StructModel):
    def __init__(self, manager: Any, range_type: Any) -> None:
        index = types.EphemeralPointer(types.int32)
        members = [("index", index), ("stop", types.int32), ("step", types.int32)]
        super().__init__(manager, range_type, members)


@intrinsic
def iterate_strided(typing_context: Any, start: Any, stop: Any, step: Any) -> Any:
    """Iterate like `range` with a positive `step`, in 32 bits and without its division.

    Call it in the `for` statement: its counter lives in the caller's stack frame.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        first, last, stride = (builder.trunc(value, INT32) for value in values)
        iterator = context.make_helper(builder, signature.return_type)
        iterator.index = cgutils.alloca_once_value(builder, first)
        iterator.stop = last
        iterator.step = stride
        return iterator._getvalue()

    return _StridedRangeType()(types.int64, types.int64, types.int64), generate


def _lower_next(context: Any, builder: Any, signature: Any, values: Any, result: Any) -> None:
    iterator = context.make_helper(builder, signature.args[0], values[0])
    index = builder.load(iterator.index)
    result.set_valid(builder.icmp_signed("<", index, iterator.stop))
    result.yield_(builder.sext(index, ir.IntType(64)))
    builder.store(builder.add(index, iterator.step, flags=("nsw",)), iterator.index)


@lower_builtin("iternext", _StridedRangeType)
def _lower_iternext(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
    # Numba's decorator leaves a function of its own module, which numba-cuda would not install.
    return iternext_impl(RefType.UNTRACKED)(_lower_next)(context, builder, signature, values)
