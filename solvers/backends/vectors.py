"""Real and complex SIMD vectors as Numba values, so that one formula serves both devices.

A vector has the lane count of the pointer that it was loaded from: a register's width on a CPU,
and one on a GPU. Arithmetic, comparisons, `min`, `max`, `abs`, `complex`, `.real` and `.imag` work
lane by lane. A scalar operand takes the vector's precision, so float32 never widens.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import pack_array
from numba.core.typing.templates import (
    AbstractTemplate,
    AttributeTemplate,
    infer_getattr,
    infer_global,
)
from numba.extending import lower_builtin, lower_getattr_generic, models, register_model

from solvers.backends.pointers import is_cuda_context
from solvers.backends.simd import (
    INT32,
    Complex,
    PointerType,
    Vector,
    broadcast_value,
    call_function,
    get_memory,
    inline,
    intrinsic,
    make_vector_type,
)

RealVector = Any
ComplexVector = Any


class VectorType(types.Type):
    """`dtype` is float32 or float64, or boolean for a mask."""

    def __init__(self, dtype: types.Type, lane_count: int, is_complex: bool = False) -> None:
        self.dtype = dtype
        self.lane_count = lane_count
        self.is_complex = is_complex
        super().__init__(f"{'Complex' * is_complex}Vector({dtype}, {lane_count})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        element = manager.lookup(vector_type.dtype).get_value_type()
        part = make_vector_type(element, vector_type.lane_count)
        super().__init__(
            manager, vector_type, _make_pair_type(part) if vector_type.is_complex else part
        )


def _make_pair_type(part: ir.Type) -> ir.Type:
    """NVVM 13.0 can hang where a loop selects between aggregates, such as arrays or tuples."""
    return ir.ArrayType(part, 2) if isinstance(part, ir.VectorType) else ir.VectorType(part, 2)


def _extract_part(builder: Any, pair: ir.Value, index: int) -> ir.Value:
    if isinstance(pair.type, ir.VectorType):
        return builder.extract_element(pair, INT32(index))
    return builder.extract_value(pair, index)


def _unpack(context: Any, builder: Any, numba_type: Any, value: ir.Value, like: Any) -> Any:
    """Return the emitter for an argument. A float scalar becomes a real vector like `like`."""
    if isinstance(numba_type, PointerType):
        return get_memory(context, builder, numba_type, value)
    if not isinstance(numba_type, VectorType):
        value = context.cast(builder, value, numba_type, like.dtype)
        return Vector(builder, broadcast_value(builder, value, like.lane_count))
    if numba_type.is_complex:
        return Complex(*(Vector(builder, _extract_part(builder, value, part)) for part in (0, 1)))
    return Vector(builder, value)


def _pack(builder: Any, result: Any) -> Any:
    if not isinstance(result, Complex):
        return result.value if isinstance(result, Vector) else result
    pair_type = _make_pair_type(result.real.value.type)
    if isinstance(pair_type, ir.ArrayType):
        return pack_array(builder, [result.real.value, result.imag.value])
    pair = builder.insert_element(pair_type(None), result.real.value, INT32(0))
    return builder.insert_element(pair, result.imag.value, INT32(1))


def _register_operation(
    function: Any, arity: int, emit: Callable[..., Any], result_kind: str = "same"
) -> None:
    """Define `function` on vectors. `result_kind` is "same", "mask" or "complex"."""

    def find_vector(arguments: Any) -> Any:
        vectors = [argument for argument in arguments if isinstance(argument, VectorType)]
        return max(vectors, key=lambda vector: vector.is_complex, default=None)

    @infer_global(function)
    class Template(AbstractTemplate):
        def generic(self, arguments: Any, keywords: Any) -> Any:
            if len(arguments) != arity or (like := find_vector(arguments)) is None:
                return None
            dtype = types.boolean if result_kind == "mask" else like.dtype
            is_complex = like.is_complex or result_kind == "complex"
            return VectorType(dtype, like.lane_count, is_complex)(*map(types.unliteral, arguments))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        like = find_vector(signature.args)
        pairs = zip(signature.args, values, strict=True)
        return _pack(builder, emit(context, *(_unpack(context, builder, *p, like) for p in pairs)))

    lower_builtin(function, *[VectorType] * arity)(lower)
    if arity == 2:
        lower_builtin(function, VectorType, types.Number)(lower)
        lower_builtin(function, types.Number, VectorType)(lower)


def _emit_extremum(context: Any, comparison: str, left: Vector, right: Vector) -> Vector:
    if not is_cuda_context(context):  # x86 has one instruction for exactly this
        return left.select(left.compare(comparison, right), right)
    name = {"<": "min", ">": "max"}[comparison]
    suffix = "f" if isinstance(left.value.type, ir.FloatType) else "d"
    operands = [left.value, right.value]
    name = f"llvm.nvvm.f{name}.{suffix}"
    return left.wrap(call_function(left.builder, name, left.value.type, operands))


def _emit_comparison(symbol: str, context: Any, left: Vector, right: Vector) -> Vector:
    return left.compare(symbol, right)


def _emit_product(context: Any, left: Any, right: Any) -> Any:
    return right * left if isinstance(right, Complex) else left * right


for _function in (operator.add, operator.iadd):
    _register_operation(_function, 2, lambda _, left, right: left + right)
for _function in (operator.sub, operator.isub):
    _register_operation(_function, 2, lambda _, left, right: left - right)
for _function in (operator.mul, operator.imul):
    _register_operation(_function, 2, _emit_product)
_register_operation(operator.truediv, 2, lambda _, left, right: left / right)
_register_operation(operator.neg, 1, lambda _, value: -value)
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _register_operation(getattr(operator, _name), 2, partial(_emit_comparison, _symbol), "mask")
_register_operation(min, 2, lambda context, left, right: _emit_extremum(context, "<", left, right))
_register_operation(max, 2, lambda context, left, right: _emit_extremum(context, ">", left, right))
_register_operation(abs, 1, lambda context, value: _emit_extremum(context, ">", value, -value))
_register_operation(complex, 2, lambda _, real, imag: Complex(real, imag), "complex")


@infer_getattr
class _Parts(AttributeTemplate):
    key = VectorType

    def generic_resolve(self, vector: VectorType, name: str) -> Any:  # type: ignore[override]
        is_part = vector.is_complex and name in ("real", "imag")
        return VectorType(vector.dtype, vector.lane_count) if is_part else None


@lower_getattr_generic(VectorType)
def _lower_part(context: Any, builder: Any, vector: Any, value: ir.Value, name: str) -> ir.Value:
    return _extract_part(builder, value, int(name == "imag"))


def define_intrinsic(result_type: Any, argument_types: tuple, emit: Callable[..., Any]) -> Any:
    """Return the signature and code of an intrinsic. `emit` receives emitters.

    An integer argument stays an LLVM integer, and a float becomes a vector of `result_type`.
    """
    # Numba finds the code by the signature, so literals that select the code must stay in it.
    argument_types = tuple(
        types.int64 if type(argument) is types.Integer else argument for argument in argument_types
    )

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [
            value
            if isinstance(argument, types.Integer)
            else _unpack(context, builder, argument, value, result_type)
            for argument, value in zip(argument_types, values, strict=True)
        ]
        return _pack(builder, emit(*operands))

    return result_type(*argument_types), generate


def _get_vector_type(like: Any, is_complex: bool = False) -> VectorType:
    return VectorType(like.dtype, like.lane_count, is_complex)


@intrinsic
def load(typing_context: Any, pointer: Any) -> Any:
    return define_intrinsic(_get_vector_type(pointer), (pointer,), lambda memory: memory.load())


@intrinsic
def load_first(typing_context: Any, pointer: Any, count: Any) -> Any:
    """Load the first `count` ≥ 1 lanes of a real vector. The others are zero."""

    def emit(memory: Any, count: ir.Value) -> Vector:
        return memory.load() if memory.lanes == 1 else memory.load_first(count)

    return define_intrinsic(_get_vector_type(pointer), (pointer, count), emit)


@intrinsic
def load_complex(typing_context: Any, pointer: Any) -> Any:
    """Load a vector of real parts and the vector of imaginary parts after it."""
    return define_intrinsic(
        _get_vector_type(pointer, True), (pointer,), lambda memory: memory.load_complex()
    )


@intrinsic
def store(typing_context: Any, pointer: Any, value: Any) -> Any:
    """Store a real vector as `load` reads it, or a complex one as `load_complex` does."""
    if value.dtype != pointer.dtype:
        return None

    def emit(memory: Any, vector: Any) -> None:
        (memory.store_complex if value.is_complex else memory.store)(vector)

    return define_intrinsic(types.void, (pointer, value), emit)


@intrinsic
def store_first(typing_context: Any, pointer: Any, value: Any, count: Any) -> Any:
    """Store the first `count` ≥ 1 lanes of a real vector."""

    def emit(memory: Any, vector: Vector, count: ir.Value) -> None:
        memory.store(vector) if memory.lanes == 1 else memory.store_first(vector, count)

    return define_intrinsic(types.void, (pointer, value, count), emit)


@intrinsic
def load_interleaved(typing_context: Any, pointer: Any, count: Any) -> Any:
    """Load up to `count` ≥ 1 complex numbers in NumPy's layout. The other lanes are zero."""

    def emit(memory: Any, count: ir.Value) -> Complex:
        if memory.lanes == 1:
            return memory.load_complex()
        builder, lanes = memory.builder, memory.lanes
        float_count = builder.add(count, count)
        low = memory.load_first(float_count)
        high = (memory + lanes).load_first(builder.sub(float_count, count.type(lanes)))
        return Complex(*(low.shuffle(high, range(part, 2 * lanes, 2)) for part in (0, 1)))

    return define_intrinsic(_get_vector_type(pointer, True), (pointer, count), emit)


@intrinsic
def store_interleaved(typing_context: Any, pointer: Any, value: Any, count: Any) -> Any:
    """Store up to `count` ≥ 1 lanes of a complex vector in NumPy's layout."""

    def emit(memory: Any, vector: Complex, count: ir.Value) -> None:
        if memory.lanes == 1:
            memory.store_complex(vector)
            return
        builder, lanes = memory.builder, memory.lanes
        for start in (0, lanes):
            order = [(start + lane) // 2 + lane % 2 * lanes for lane in range(lanes)]
            float_count = builder.sub(builder.add(count, count), count.type(start))
            (memory + start).store_first(vector.real.shuffle(vector.imag, order), float_count)

    return define_intrinsic(types.void, (pointer, value, count), emit)


@intrinsic
def broadcast(typing_context: Any, like: Any, value: Any) -> Any:
    """Return `value` in every lane of a real vector like the pointer or vector `like`."""
    result_type = _get_vector_type(like)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        scalar, scalar_type = values[1], types.unliteral(value)
        if isinstance(scalar_type, types.Integer):  # a GPU converts 64-bit integers slowly
            scalar = context.cast(builder, scalar, scalar_type, types.int32)
            scalar_type = types.int32
        return _unpack(context, builder, scalar_type, scalar, result_type).value

    return result_type(like, types.unliteral(value)), generate


@intrinsic
def get_lane_indices(typing_context: Any, like: Any) -> Any:
    """Return the real vector 0, 1, 2…"""
    result_type = _get_vector_type(like)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        indices = [float(lane) for lane in range(like.lane_count)]
        return context.get_value_type(result_type)(indices if like.lane_count > 1 else 0.0)

    return result_type(like), generate


def _map_parts(function: Callable[[Vector], Vector], vector: Any) -> Any:
    if isinstance(vector, Complex):
        return Complex(function(vector.real), function(vector.imag))
    return function(vector)


@intrinsic
def convert(typing_context: Any, value: Any, like: Any) -> Any:
    """Convert a real or complex vector to the precision of the pointer or vector `like`."""
    element = ir.FloatType() if like.dtype == types.float32 else ir.DoubleType()
    target = make_vector_type(element, like.lane_count)

    def convert_part(part: Vector) -> Vector:
        is_widening = like.dtype.bitwidth > value.dtype.bitwidth
        cast = part.builder.fpext if is_widening else part.builder.fptrunc
        return part if like.dtype == value.dtype else part.wrap(cast(part.value, target))

    result_type = _get_vector_type(like, value.is_complex)
    return define_intrinsic(
        result_type, (value, like), lambda vector, _: _map_parts(convert_part, vector)
    )


@intrinsic
def reverse_lanes(typing_context: Any, value: Any) -> Any:
    def reverse(part: Vector) -> Vector:
        return part.shuffle(part, range(value.lane_count)[::-1])

    return define_intrinsic(value, (value,), lambda vector: _map_parts(reverse, vector))


@intrinsic
def where(typing_context: Any, mask: Any, value: Any, other: Any) -> Any:
    """Return `value` within `mask` and `other` outside it. `other` may be a float."""

    def emit(mask: Vector, inside: Any, outside: Any) -> Any:
        if isinstance(outside, Complex):
            real = inside.real.select(mask.value, outside.real)
            return Complex(real, inside.imag.select(mask.value, outside.imag))
        return _map_parts(lambda part: part.select(mask.value, outside), inside)

    return define_intrinsic(value, (mask, value, other), emit)


@intrinsic
def sum_lanes(typing_context: Any, value: Any) -> Any:
    """Return the sum of a real vector's lanes, in a fixed order."""

    def emit(vector: Vector) -> ir.Value:
        width = value.lane_count // 2
        while width:
            vector += vector.shuffle(vector, [lane ^ width for lane in range(value.lane_count)])
            width //= 2
        if value.lane_count == 1:
            return vector.value
        return vector.builder.extract_element(vector.value, INT32(0))

    return define_intrinsic(value.dtype, (value,), emit)


@intrinsic
def conjugate(typing_context: Any, value: Any) -> Any:
    return define_intrinsic(value, (value,), lambda vector: vector.conjugate())


@intrinsic
def multiply_by_i(typing_context: Any, value: Any) -> Any:
    return define_intrinsic(value, (value,), lambda vector: vector.multiply_by_i(1))


@intrinsic
def square_magnitude(typing_context: Any, value: Any) -> Any:
    def emit(vector: Complex) -> Vector:
        return vector.real * vector.real + vector.imag * vector.imag

    return define_intrinsic(_get_vector_type(value), (value,), emit)


@intrinsic
def floor(typing_context: Any, value: Any) -> Any:
    """Round a scalar down to a float64. `math.floor` has another type on each device."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        name = "llvm.nvvm.floor.d" if is_cuda_context(context) else "llvm.floor.f64"
        return call_function(builder, name, ir.DoubleType(), list(values))

    return types.float64(types.float64), generate


@inline
def ceil(value: float) -> float:
    return -floor(-value)
