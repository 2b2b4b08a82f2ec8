"""Short vectors for kernels: LLVM's own portable vector type, with Python's operators.

LLVM splits a vector over whatever registers the processor has, so nothing here is tied to one instruction set, and
the results are the same on all of them. A scalar operand is cast to the vector's type and repeated in every lane.
"""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

_INT32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def _permute(builder: Any, value: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(_INT32, len(lanes)), lanes))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, kind, vector.dtype), _INT32(0))
    return _permute(builder, first, [0] * vector.lanes)


def _vector_among(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


def _define_operator(function: Any, symbol: str, compares: bool) -> None:
    @infer_global(function)
    class Typing(AbstractTemplate):
        def generic(self, args: Any, _: Any) -> Any:
            vector = _vector_among(*args)
            return vector and (Vector(types.boolean, vector.lanes) if compares else vector)(*args)

    @lower_builtin(function, Vector, Vector)
    @lower_builtin(function, Vector, types.Number)
    @lower_builtin(function, types.Number, Vector)
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = _vector_among(*signature.args)
        a, b = (_as_vector(context, builder, *pair, vector) for pair in zip(args, signature.args, strict=True))
        real = isinstance(vector.dtype, types.Float)
        if not compares:
            return getattr(builder, f"f{symbol}" if real else symbol)(a, b)
        if real:
            return builder.fcmp_ordered(symbol, a, b)
        return (builder.icmp_signed if vector.dtype.signed else builder.icmp_unsigned)(symbol, a, b)


_ARITHMETIC = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div"}
_BITWISE = {"and_": "and_", "or_": "or_", "xor": "xor", "lshift": "shl", "rshift": "lshr"}  # >> brings in zeros
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}
for _name, _symbol in (_ARITHMETIC | _BITWISE | _COMPARISONS).items():
    _define_operator(getattr(operator, _name), _symbol, compares=_name in _COMPARISONS)


def define_intrinsic(typer: Callable[..., Any]) -> Any:
    """`typer` takes the arguments' types, and gives the result's type and a function that emits the instructions."""

    @functools.wraps(typer)
    def define(_: Any, *kinds: Any) -> Any:
        result, emit = typer(*kinds)
        return result(*kinds), lambda context, builder, _, args: emit(context, builder, *args)

    parameters = inspect.signature(typer).parameters.values()
    context = inspect.Parameter("context", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    define.__signature__ = inspect.Signature([context, *parameters])  # type: ignore[attr-defined]
    return intrinsic(prefer_literal=True)(define)


def _call_llvm(builder: Any, name: str, *args: Any) -> Any:
    """Call the LLVM function of this name that is made for the first argument's vector type."""
    vector = args[0].type
    kind = ir.FunctionType(vector, [arg.type for arg in args])
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _constant(lanes: Any) -> int:
    if not isinstance(lanes, types.IntegerLiteral):
        raise TypingError("lanes must be a constant")
    return lanes.literal_value


def address_of(context: Any, builder: Any, kind: Any, array: Any, at: Any, lanes: int = 0) -> Any:
    """The address of array.flat[at], where `at` is a 64-bit integer."""
    fields = context.make_array(kind)(context, builder, array)
    if lanes and config.BOUNDSCHECK:  # type: ignore[attr-defined]
        for lane in (0, lanes - 1):
            cgutils.do_boundscheck(context, builder, builder.add(at, at.type(lane)), fields.nitems)
    return builder.gep(fields.data, [at])


@define_intrinsic
def load(array: Any, at: Any, lanes: Any) -> Any:
    """array.flat[at : at + lanes] of a contiguous array. `lanes` is a constant."""
    vector = Vector(array.dtype, _constant(lanes))

    def emit(context: Any, builder: Any, values: Any, at: Any, _: Any) -> Any:
        address = address_of(context, builder, array, values, at, vector.lanes)
        return builder.load(builder.bitcast(address, context.get_value_type(vector).as_pointer()), align=1)

    return vector, emit


def _load_lanes(context: Any, builder: Any, array: Any, values: Any, places: list[Any]) -> Any:
    result = ir.Constant(context.get_value_type(Vector(array.dtype, len(places))), ir.Undefined)
    for k, at in enumerate(places):
        result = builder.insert_element(
            result, builder.load(address_of(context, builder, array, values, at, 1)), _INT32(k)
        )
    return result


@define_intrinsic
def gather(array: Any, indexes: Any, at: Any, lanes: Any) -> Any:
    """array.flat[indexes[at : at + lanes]], for unsigned indexes. Plain loads beat most processors' own gather."""
    count = _constant(lanes)

    def emit(context: Any, builder: Any, values: Any, places: Any, at: Any, _: Any) -> Any:
        each = [address_of(context, builder, indexes, places, builder.add(at, at.type(k)), 1) for k in range(count)]
        return _load_lanes(context, builder, array, values, [builder.zext(builder.load(p), at.type) for p in each])

    return Vector(array.dtype, count), emit


@define_intrinsic
def load_strided(array: Any, at: Any, step: Any, lanes: Any) -> Any:
    """array.flat[at : at + lanes * step : step]"""
    count = _constant(lanes)

    def emit(context: Any, builder: Any, values: Any, at: Any, step: Any, _: Any) -> Any:
        places = [builder.add(at, builder.mul(step, at.type(k))) for k in range(count)]
        return _load_lanes(context, builder, array, values, places)

    return Vector(array.dtype, count), emit


@define_intrinsic
def store(array: Any, at: Any, vector: Any) -> Any:
    """array.flat[at : at + lanes] = vector"""
    assert array.dtype == vector.dtype

    def emit(context: Any, builder: Any, values: Any, at: Any, value: Any) -> None:
        address = address_of(context, builder, array, values, at, vector.lanes)
        builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=1)

    return types.void, emit


@define_intrinsic
def prefetch(array: Any, at: Any) -> Any:
    """Start to fetch array.flat[at] into the cache. Any position is harmless."""

    def emit(context: Any, builder: Any, values: Any, at: Any) -> None:
        address = builder.bitcast(address_of(context, builder, array, values, at), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])

    return types.void, emit


@define_intrinsic
def filled(like: Any, scalar: Any) -> Any:
    """A vector of the type of `like`, with `scalar` in every lane."""
    return like, lambda context, builder, _, value: _as_vector(context, builder, value, scalar, like)


@define_intrinsic
def lane_numbers(like: Any) -> Any:
    """0, 1, 2, ... in the type of `like`."""
    return like, lambda context, *_: ir.Constant(context.get_value_type(like), list(range(like.lanes)))


@define_intrinsic
def lane(vector: Any, at: Any) -> Any:
    """vector[at]"""
    return vector.dtype, lambda _, builder, value, at: builder.extract_element(value, at)


@define_intrinsic
def pick(vector: Any, places: Any) -> Any:
    """vector[places], for as many places as the vector has lanes."""

    def emit(_: Any, builder: Any, value: Any, at: Any) -> Any:
        result = value
        for k in map(_INT32, range(vector.lanes)):
            result = builder.insert_element(result, builder.extract_element(value, builder.extract_element(at, k)), k)
        return result

    return vector, emit


@define_intrinsic
def where(mask: Any, yes: Any, no: Any) -> Any:
    """As numpy's. One of the choices may be a scalar."""
    vector = _vector_among(yes, no)

    def emit(context: Any, builder: Any, mask: Any, a: Any, b: Any) -> Any:
        a, b = _as_vector(context, builder, a, yes, vector), _as_vector(context, builder, b, no, vector)
        return builder.select(mask, a, b)

    return vector, emit


@define_intrinsic
def bits_of(mask: Any) -> Any:
    """A mask of up to 64 lanes as an integer, with the first lane in the lowest bit."""
    word = ir.IntType(mask.lanes)
    return types.uint64, lambda _, builder, value: builder.zext(builder.bitcast(value, word), ir.IntType(64))


@define_intrinsic
def count_true(mask: Any) -> Any:
    word, int64 = ir.IntType(mask.lanes), ir.IntType(64)
    return types.uint64, lambda _, builder, value: builder.ctpop(builder.zext(builder.bitcast(value, word), int64))


@define_intrinsic
def lowest_bit(bits: Any) -> Any:
    """The position of the lowest set bit of a uint64."""
    return types.int64, lambda _, builder, value: builder.cttz(value, cgutils.false_bit)


def _reduce(builder: Any, value: Any, merge: Callable[[Any, Any], Any]) -> Any:
    while (half := value.type.count // 2) > 0:
        value = merge(_permute(builder, value, [*range(half)]), _permute(builder, value, [*range(half, 2 * half)]))
    return builder.extract_element(value, _INT32(0))


@define_intrinsic
def total(vector: Any) -> Any:
    """The sum of the lanes, added in a fixed order."""
    real = isinstance(vector.dtype, types.Float)
    return vector.dtype, lambda _, builder, value: _reduce(builder, value, builder.fadd if real else builder.add)


@define_intrinsic
def largest(vector: Any) -> Any:
    """The largest lane, of floats or signed integers."""

    def emit(_: Any, builder: Any, value: Any) -> Any:
        compare = builder.fcmp_ordered if isinstance(vector.dtype, types.Float) else builder.icmp_signed
        return _reduce(builder, value, lambda a, b: builder.select(compare(">", a, b), a, b))

    return vector.dtype, emit


def _two_parts(vector: Any, first: range, second: range) -> Any:
    result = types.UniTuple(Vector(vector.dtype, vector.lanes // 2), 2)

    def emit(context: Any, builder: Any, value: Any) -> Any:
        return context.make_tuple(builder, result, [_permute(builder, value, [*part]) for part in (first, second)])

    return result, emit


@define_intrinsic
def unzip(vector: Any) -> Any:
    """vector[0::2], vector[1::2]"""
    return _two_parts(vector, range(0, vector.lanes, 2), range(1, vector.lanes, 2))


@define_intrinsic
def halves(vector: Any) -> Any:
    """The inverse of `join`."""
    return _two_parts(vector, range(vector.lanes // 2), range(vector.lanes // 2, vector.lanes))


@define_intrinsic
def join(first: Any, second: Any) -> Any:
    """One vector after the other."""
    lanes = ir.Constant(ir.VectorType(_INT32, 2 * first.lanes), [*range(2 * first.lanes)])
    return Vector(first.dtype, 2 * first.lanes), lambda _, builder, a, b: builder.shuffle_vector(a, b, lanes)


@define_intrinsic
def interleave(even: Any, odd: Any) -> Any:
    """The inverse of `unzip`."""
    order = [half * even.lanes + at for at in range(even.lanes) for half in (0, 1)]
    lanes = ir.Constant(ir.VectorType(_INT32, len(order)), order)
    return Vector(even.dtype, len(order)), lambda _, builder, a, b: builder.shuffle_vector(a, b, lanes)


def _element(kind: Any) -> Any:
    """The type that a numpy scalar type, an array or a vector stands for."""
    return kind.instance_type if isinstance(kind, types.NumberClass) else kind.dtype


@define_intrinsic
def reinterpret(vector: Any, dtype: Any) -> Any:
    """The same bits as another type, as numpy's `view`."""
    old, new = (getattr(kind, "bitwidth", 1) for kind in (vector.dtype, _element(dtype)))  # a mask has a bit a lane
    result = Vector(_element(dtype), vector.lanes * old // new)
    return result, lambda context, builder, value, _: builder.bitcast(value, context.get_value_type(result))


@define_intrinsic
def convert(vector: Any, dtype: Any) -> Any:
    """As numpy's `astype`, for values that fit. `vectormath.round_to_integer` is quicker from float64."""
    source, result = vector.dtype, Vector(_element(dtype), vector.lanes)
    grows = result.dtype.bitwidth > source.bitwidth
    if isinstance(source, types.Float):
        operation = "fptosi" if isinstance(result.dtype, types.Integer) else "fpext" if grows else "fptrunc"
    elif isinstance(result.dtype, types.Float):
        operation = "sitofp"
    else:
        operation = ("sext" if source.signed else "zext") if grows else "trunc"

    def emit(context: Any, builder: Any, value: Any, _: Any) -> Any:
        return value if result == vector else getattr(builder, operation)(value, context.get_value_type(result))

    return result, emit


@define_intrinsic
def absolute(vector: Any) -> Any:
    return vector, lambda _, builder, value: _call_llvm(builder, "fabs", value)


@define_intrinsic
def count_bits(vector: Any) -> Any:
    """As numpy's `bitwise_count`, but in the vector's own type."""
    return vector, lambda _, builder, value: _call_llvm(builder, "ctpop", value)


@define_intrinsic
def integer_zeros(like: Any) -> Any:
    """Zeros as wide as the lanes of `like`, so that its comparisons can be counted in them without moving a lane."""
    result = Vector(types.Integer.from_bitwidth(like.dtype.bitwidth), like.lanes)
    return result, lambda context, *_: ir.Constant(context.get_value_type(result), None)


@define_intrinsic
def polynomial(x: Any, coefficients: Any) -> Any:
    """As numpy's `polyval`: the highest power comes first."""

    def emit(context: Any, builder: Any, value: Any, factors: Any) -> Any:
        terms = [_as_vector(context, builder, c, coefficients.dtype, x) for c in cgutils.unpack_tuple(builder, factors)]
        return functools.reduce(lambda so_far, term: _call_llvm(builder, "fmuladd", so_far, value, term), terms)

    return x, emit
