"""Array arguments as plain integers, which reach compiled code far faster than Python objects do.

An array is its address and its shape, and a float is its bits. A type signature has a dtype's
letter and a count of axes for each argument, as in "f3 l0".
"""

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import pack_array, unpack_tuple
from numba.np.arrayobj import populate_array

from solvers.backends.pointers import cast_address
from solvers.backends.simd import PointerType, intrinsic

INTEGER_CODE = np.dtype(np.int64).char


def pack_arguments(
    arguments: Sequence[Any], get_address: Callable[[Any], int]
) -> tuple[list[int], str]:
    """Return the integers and the type signature."""
    integers, codes = [], []
    for argument in arguments:
        if isinstance(argument, int):
            integers.append(int(argument))
            codes.append(f"{INTEGER_CODE}0")
        elif isinstance(argument, float):
            integers.append(int(np.float64(argument).view(np.int64)))
            codes.append("d0")
        elif argument.flags.c_contiguous:
            integers += (get_address(argument), *argument.shape)
            codes.append(f"{argument.dtype.char}{argument.ndim}")
        else:
            raise ValueError(f"argument {len(codes)} of a kernel is not contiguous")
    return integers, " ".join(codes)


def count_integers(type_signature: str) -> int:
    return sum(1 + int(code[1]) for code in type_signature.split())


def make_array(context: Any, builder: Any, array_type: Any, address: ir.Value, shape: list) -> Any:
    """Return a C-contiguous Numba array at an integer `address`."""
    array = context.make_array(array_type)(context, builder)
    strides = [ir.IntType(64)(max(getattr(array_type.dtype, "bitwidth", 0) // 8, 1))]
    for size in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], size))
    data = cast_address(context, builder, address, PointerType(array_type.dtype, 1))
    populate_array(array, data, pack_array(builder, shape), strides, strides[-1], meminfo=None)
    return array._getvalue()


@intrinsic
def unpack_arguments(typing_context: Any, table: Any, type_signature: Any) -> Any:
    """Rebuild the arguments: from the integers' address on a CPU, or from their tuple on a GPU."""
    if not hasattr(type_signature, "literal_value"):
        return None
    codes = type_signature.literal_value.split()
    scalar_types = [numba.from_dtype(np.dtype(code[0])) for code in codes]
    argument_types = [
        types.Array(dtype, int(code[1]), "C") if int(code[1]) else dtype
        for dtype, code in zip(scalar_types, codes, strict=True)
    ]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if isinstance(table, types.UniTuple):
            integers = iter(unpack_tuple(builder, values[0]))
        else:
            start = builder.inttoptr(values[0], values[0].type.as_pointer())
            indices = map(values[0].type, range(count_integers(type_signature.literal_value)))
            integers = (builder.load(builder.gep(start, [index])) for index in indices)

        def build_argument(argument_type: Any) -> ir.Value:
            first = next(integers)
            if not isinstance(argument_type, types.Array):
                return builder.bitcast(first, context.get_value_type(argument_type))
            shape = [next(integers) for _ in range(argument_type.ndim)]
            return make_array(context, builder, argument_type, first, shape)

        arguments = list(map(build_argument, argument_types))
        return context.make_tuple(builder, signature.return_type, arguments)

    return types.BaseTuple.from_types(argument_types)(table, type_signature), generate
