"""Emitters of LLVM vector instructions. Numba vectorises loops, but cannot shuffle or transpose.

A function under `@emitted` runs at compile time, and its operations on vectors become LLVM code.
LLVM splits a vector that is wider than the registers. A vector with one lane is a plain float,
which is what a GPU thread uses.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import config
from numba.core.cgutils import get_or_insert_function
from numba.core.codegen import get_host_cpu_features
from numba.extending import register_jitable

# Those of Numba's target.
CPU_FEATURES = set((vars(config)["CPU_FEATURES"] or get_host_cpu_features()).split(","))
VECTOR_BYTES = 64 if "+avx512f" in CPU_FEATURES else 32
SHUFFLE_GROUP_BYTES = 16  # x86 shuffles are cheapest within groups of this size
INT32 = ir.IntType(32)
FUSABLE = ("contract",)  # allows fused multiply-add

intrinsic: Any = extending.intrinsic(prefer_literal=True)

# Compiled code allocates nothing, so it needs no reference counts, and it never raises.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
compiled = register_jitable(**_OPTIONS)
inline = register_jitable(**_OPTIONS, forceinline=True)

# Casts in compiled code, whose results are annotated as Python's numbers.
as_int32: Callable[[Any], int] = cast(Any, np.int32)
as_int64: Callable[[Any], int] = cast(Any, np.int64)
as_float64: Callable[[Any], float] = np.float64


class PointerType(types.Type):
    """The Numba type of an unchecked pointer whose vectors have `lane_count` lanes."""

    def __init__(self, dtype: types.Type, lane_count: int) -> None:
        self.dtype = dtype
        self.lane_count = lane_count
        super().__init__(f"Pointer({dtype}, {lane_count})")


@extending.register_model(PointerType)
class _PointerModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, pointer_type: PointerType) -> None:
        element = manager.lookup(pointer_type.dtype).get_data_type()
        super().__init__(manager, pointer_type, element.as_pointer())


@dataclass(frozen=True)
class Vector:
    """An LLVM vector of floats. The second operand of an operation may be a Python float."""

    builder: ir.IRBuilder
    value: ir.Value

    def __add__(self, other: "Vector | float") -> "Vector":
        return self.wrap(self.builder.fadd(self.value, self._get_operand(other), flags=FUSABLE))

    def __sub__(self, other: "Vector | float") -> "Vector":
        return self.wrap(self.builder.fsub(self.value, self._get_operand(other), flags=FUSABLE))

    def __mul__(self, other: "Vector | float") -> "Vector":
        return self.wrap(self.builder.fmul(self.value, self._get_operand(other), flags=FUSABLE))

    def __truediv__(self, other: "Vector") -> "Vector":
        return self.wrap(self.builder.fdiv(self.value, other.value))

    def __neg__(self) -> "Vector":
        # NVVM has no fneg.
        return self.wrap(self.builder.fsub(self._get_operand(-0.0), self.value))

    def times_plus(self, factor: "Vector | float", term: "Vector") -> "Vector":
        """Return self · factor + term, fused where the processor can."""
        operands = [self.value, self._get_operand(factor), term.value]
        name = f"llvm.fmuladd.{_format_type(self.value.type)}"
        return self.wrap(call_function(self.builder, name, self.value.type, operands))

    def compare(self, operator: str, other: "Vector") -> ir.Value:
        """Return the mask of the lanes in which `self operator other` holds."""
        return self.builder.fcmp_ordered(operator, self.value, other.value)

    def select(self, mask: ir.Value, other: "Vector") -> "Vector":
        """Return this vector's lanes within `mask`, and those of `other` outside it."""
        return self.wrap(self.builder.select(mask, self.value, other.value))

    def shuffle(self, other: "Vector", lanes: Sequence[int]) -> "Vector":
        """Return the given `lanes` of the concatenation of both vectors."""
        return self.wrap(self.builder.shuffle_vector(self.value, other.value, _make_indices(lanes)))

    def wrap(self, value: ir.Value) -> "Vector":
        return Vector(self.builder, value)

    def _get_operand(self, other: "Vector | float") -> ir.Value:
        return other.value if isinstance(other, Vector) else self.value.type(other)


@dataclass(frozen=True)
class Complex:
    """A vector of complex numbers, with separate real and imaginary parts."""

    real: Vector
    imag: Vector

    def __add__(self, other: "Complex") -> "Complex":
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: "Complex") -> "Complex":
        return Complex(self.real - other.real, self.imag - other.imag)

    def __neg__(self) -> "Complex":
        return Complex(-self.real, -self.imag)

    def __mul__(self, factor: "Complex | Vector | float") -> "Complex":
        if isinstance(factor, Complex):
            return self.rotate(factor.real, factor.imag)
        return Complex(self.real * factor, self.imag * factor)

    def times_plus(self, factor: float, term: "Complex") -> "Complex":
        real = self.real.times_plus(factor, term.real)
        return Complex(real, self.imag.times_plus(factor, term.imag))

    def conjugate(self) -> "Complex":
        return Complex(self.real, -self.imag)

    def multiply_by_i(self, sign: int) -> "Complex":
        return Complex(-self.imag, self.real) if sign > 0 else Complex(self.imag, -self.real)

    def rotate(self, cos: Vector | float, sin: Vector | float) -> "Complex":
        real = self.real.times_plus(cos, -(self.imag * sin))
        return Complex(real, self.imag.times_plus(cos, self.real * sin))


@dataclass(frozen=True)
class Memory:
    """An address in an array of floats. Offsets and counts are in floats; nothing is checked.

    A complex vector is stored as the vector of its real parts, then that of its imaginary parts.
    """

    builder: ir.IRBuilder
    pointer: ir.Value
    element: ir.Type
    lanes: int

    def __add__(self, offset: ir.Value | int) -> "Memory":
        offset = ir.IntType(64)(offset) if isinstance(offset, int) else offset
        if self.lanes == 1 and offset.type.width > 32:  # a GPU has no 64-bit integer unit
            offset = self.builder.trunc(offset, INT32)
        return replace(self, pointer=self.builder.gep(self.pointer, [offset]))

    def series(self, stride: ir.Value, count: int) -> list["Memory"]:
        return [self + self.builder.mul(stride, stride.type(n)) for n in range(count)]

    def load(self, alignment: int = 0) -> Vector:
        value = self.builder.load(self._vector_pointer, align=alignment or self._itemsize)
        return Vector(self.builder, value)

    def store(self, vector: Vector, alignment: int = 0) -> None:
        self.builder.store(vector.value, self._vector_pointer, align=alignment or self._itemsize)

    def load_first(self, count: ir.Value) -> Vector:
        """Load the first `count` lanes. The others are zero, and their memory is not read."""
        operands = [self._vector_pointer, INT32(4), self._make_mask(count), self._type(None)]
        name = f"llvm.masked.load.{_format_type(self._type)}.p0"
        return Vector(self.builder, call_function(self.builder, name, self._type, operands))

    def store_first(self, vector: Vector, count: ir.Value) -> None:
        """Store the first `count` lanes. A masked store is slow, so a full one is separate."""
        is_full = self.builder.icmp_signed(">=", count, count.type(self.lanes))
        with self.builder.if_else(is_full) as (full, partial):
            with full:
                self.store(vector)
            with partial:
                operands = [vector.value, self._vector_pointer, INT32(4), self._make_mask(count)]
                name = f"llvm.masked.store.{_format_type(self._type)}.p0"
                call_function(self.builder, name, ir.VoidType(), operands)

    def load_complex(self) -> Complex:
        return Complex(self.load(self._pair_alignment), (self + self.lanes).load())

    def store_complex(self, value: Complex) -> None:
        self.store(value.real, self._pair_alignment)
        (self + self.lanes).store(value.imag)

    def broadcast(self) -> Vector:
        """Load one float into all lanes."""
        value = self.builder.load(self.pointer)
        return Vector(self.builder, broadcast_value(self.builder, value, self.lanes))

    def broadcast_complex(self) -> Complex:
        """Load one complex number into all lanes."""
        if self.lanes == 1:
            return self.load_complex()
        return Complex(self.broadcast(), (self + 1).broadcast())

    def _make_mask(self, count: ir.Value) -> ir.Value:
        limit = broadcast_value(self.builder, self.builder.trunc(count, INT32), self.lanes)
        return self.builder.icmp_signed("<", _make_indices(range(self.lanes)), limit)

    @property
    def _itemsize(self) -> int:
        return 4 if isinstance(self.element, ir.FloatType) else 8

    @property
    def _pair_alignment(self) -> int:
        """With one lane this lets NVVM merge both accesses. Given a 2-vector, it can hang."""
        return self._itemsize * (2 if self.lanes == 1 else 1)

    @property
    def _type(self) -> ir.Type:
        return make_vector_type(self.element, self.lanes)

    @property
    def _vector_pointer(self) -> ir.Value:
        return self.builder.bitcast(self.pointer, self._type.as_pointer())


def make_vector_type(element: ir.Type, lane_count: int) -> ir.Type:
    return element if lane_count == 1 else ir.VectorType(element, lane_count)


def broadcast_value(builder: ir.IRBuilder, value: ir.Value, lane_count: int) -> ir.Value:
    if lane_count == 1:
        return value
    empty = ir.VectorType(value.type, lane_count)(None)
    first = builder.insert_element(empty, value, INT32(0))
    return builder.shuffle_vector(first, empty, _make_indices([0] * lane_count))


def get_memory(context: Any, builder: ir.IRBuilder, numba_type: Any, value: ir.Value) -> Memory:
    """Return the memory at a pointer, or at a tuple (array, offset)."""
    if isinstance(numba_type, PointerType):
        element = context.get_data_type(numba_type.dtype)
        return Memory(builder, value, element, numba_type.lane_count)
    array_type = numba_type[0]
    array = context.make_array(array_type)(context, builder, builder.extract_value(value, 0))
    lane_count = 8 * VECTOR_BYTES // array_type.dtype.bitwidth
    start = Memory(builder, array.data, context.get_data_type(array_type.dtype), lane_count)
    return start + builder.extract_value(value, 1)


def transpose(rows: list[Vector]) -> list[Vector]:
    """Transpose a square of vectors: swap blocks of shuffle groups, then interleave within them."""
    size = len(rows)
    rows = list(rows)
    group = SHUFFLE_GROUP_BYTES // (
        4 if isinstance(rows[0].value.type.element, ir.FloatType) else 8
    )
    block = size // 2
    while block >= group:
        low = [lane - block + size if lane & block else lane for lane in range(size)]
        high = [lane + size if lane & block else lane + block for lane in range(size)]
        for row in (row for row in range(size) if not row & block):
            upper, lower = rows[row], rows[row + block]
            rows[row] = upper.shuffle(lower, low)
            rows[row + block] = upper.shuffle(lower, high)
        block //= 2
    low = [lane // group * group + lane % group // 2 + lane % 2 * size for lane in range(size)]
    high = [lane + group // 2 for lane in low]
    for _ in range(group.bit_length() - 1):
        firsts = [row for row in range(size) if row % group < group // 2]
        rows = [rows[n].shuffle(rows[n + group // 2], half) for n in firsts for half in (low, high)]
    return rows


def emitted(emit: Callable[..., None]) -> Any:
    """Make `emit` callable from compiled code, by the annotations of its parameters.

    A `Memory` is passed as a pointer or as (array, offset), an `int` or `bool` as a literal, and
    an `ir.Value` as any integer.
    """
    parameters = inspect.signature(emit).parameters.values()

    @wraps(emit)
    def resolve(typing_context: Any, *argument_types: types.Type) -> Any:
        pairs = [(p.annotation, t) for p, t in zip(parameters, argument_types, strict=True)]
        if not all(isinstance(t, types.Literal) for kind, t in pairs if kind in (int, bool)):
            return None

        def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
            def unpack(annotation: type, numba_type: Any, value: ir.Value) -> Any:
                if annotation is Memory:
                    return get_memory(context, builder, numba_type, value)
                if annotation is ir.Value:
                    return context.cast(builder, value, numba_type, types.int64)
                return numba_type.literal_value

            emit(*(unpack(*pair, value) for pair, value in zip(pairs, values, strict=True)))

        return types.void(*argument_types), generate

    first = inspect.Parameter("typing_context", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    resolve.__signature__ = inspect.Signature([first, *parameters])  # type: ignore[attr-defined]
    return intrinsic(resolve)


def call_function(
    builder: ir.IRBuilder, name: str, result_type: ir.Type, operands: list[ir.Value]
) -> ir.Value:
    function_type = ir.FunctionType(result_type, [operand.type for operand in operands])
    return builder.call(get_or_insert_function(builder.module, function_type, name), operands)


def _make_indices(values: Sequence[int]) -> ir.Constant:
    return ir.VectorType(INT32, len(values))(list(values))


def _format_type(llvm_type: ir.Type) -> str:
    if isinstance(llvm_type, ir.VectorType):
        return f"v{llvm_type.count}{llvm_type.element.intrinsic_name}"
    return llvm_type.intrinsic_name
