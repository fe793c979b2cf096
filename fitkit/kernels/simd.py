"""Pointers and 256-bit vectors for Numba.

Loops over tens of bins are too short for the automatic vectoriser, whose set-up and remainder
code then take most of the time. LLVM splits these vectors on processors with narrower ones.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

from fitkit.kernels.compile import inlined

LANES = 4  # doubles in a vector
SINGLE_LANES = 8

Pointer = Any  # what `pointer` returns
intrinsic: Callable[[Any], Callable[..., Any]] = extending.intrinsic  # callers skip argument one
_INT = ir.IntType(32)
_LN2 = math.log(2.0)


class _Vector(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(name=f"Vector({element})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        element = manager.lookup(kind.element).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, 256 // kind.element.bitwidth))


def aligned(array: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line, as a vector that straddles two is slower."""
    memory = np.empty(array.nbytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: _Vector) -> Any:
    """A vector as it is, or a number in every lane."""
    if kind == vector:
        return value
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    one = builder.insert_element(empty, context.cast(builder, value, kind, vector.element), _INT(0))
    return builder.shuffle_vector(one, empty, ir.Constant(ir.VectorType(_INT, one.type.count), 0))


def _element(builder: Any, arguments: Any) -> Any:
    # Unrolling and vectorising the caller's short loops would slow both them and the compiler.
    builder.function.attributes.add("optsize")
    return builder.gep(arguments[0], [arguments[1]])


def _address(context: Any, builder: Any, arguments: Any, vector: _Vector) -> Any:
    element = _element(builder, arguments)
    return builder.bitcast(element, context.get_value_type(vector).as_pointer())


@intrinsic
def pointer(_: Any, array: Any) -> Any:
    """The first element of a C-contiguous array, which the caller must keep alive."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return (types.CPointer(array.dtype)(array), build) if array.layout == "C" else None


@intrinsic
def shifted(_: Any, data: Any, offset: Any) -> Any:
    """The pointer `offset` elements on."""
    return data(data, types.intp), lambda _, builder, __, args: _element(builder, args)


@intrinsic
def load(_: Any, data: Any, index: Any) -> Any:
    """The vector that starts at `data[index]`."""
    vector = _Vector(data.dtype)

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, arguments, vector), align=4)

    return vector(data, types.intp), build


@intrinsic
def store(_: Any, data: Any, index: Any, value: Any) -> Any:
    """Write a vector, or a number to every lane, at `data[index]`."""
    vector = _Vector(data.dtype)

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        lanes = _as_vector(context, builder, arguments[2], value, vector)
        builder.store(lanes, _address(context, builder, arguments, vector), align=4)

    return types.none(data, types.intp, value), build


@intrinsic
def zeros(_: Any) -> Any:
    """A vector of doubles to accumulate in."""
    vector = _Vector(types.float64)
    return vector(), lambda context, *_: ir.Constant(context.get_value_type(vector), None)


@intrinsic
def vector(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Four doubles as a vector."""
    kind = _Vector(types.float64)

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        result = ir.Constant(context.get_value_type(kind), ir.Undefined)
        for lane, value in enumerate(arguments):
            result = builder.insert_element(result, value, _INT(lane))
        return result

    return kind(*[types.float64] * LANES), build


@intrinsic
def first_lane(_: Any, vector: Any) -> Any:
    """The number in lane 0."""
    return vector.element(vector), lambda _, b, __, args: b.extract_element(args[0], _INT(0))


@intrinsic
def any_below(_: Any, vector: Any, level: Any) -> Any:
    """Whether a lane is at or below a number."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        levels = _as_vector(context, builder, arguments[1], level, vector)
        bits = ir.IntType(levels.type.count)
        below = builder.bitcast(builder.fcmp_ordered("<=", arguments[0], levels), bits)
        return builder.icmp_unsigned("!=", below, bits(0))

    return types.boolean(vector, level), build


@intrinsic
def _split(_: Any, vector: Any) -> Any:
    """Positive doubles as m 2^e, with m from √½ to √2."""

    def build(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        words, doubles = ir.VectorType(ir.IntType(64), LANES), arguments[0].type
        bits = builder.bitcast(arguments[0], words)
        # The exponent's field, after adding what lies between the bits of √½ and of 1.
        carried = builder.add(bits, words([0x00095F619980C433] * LANES))
        field = builder.lshr(carried, words([52] * LANES))
        power = builder.shl(builder.sub(field, words([1023] * LANES)), words([52] * LANES))
        # Set in the bits of 2^52, an integer becomes a double with no conversion.
        offset = builder.bitcast(builder.or_(field, words([0x433 << 52] * LANES)), doubles)
        exponent = builder.fsub(offset, doubles([2.0**52 + 1023] * LANES))
        mantissa = builder.bitcast(builder.sub(bits, power), doubles)
        return cgutils.pack_array(builder, [mantissa, exponent])

    return types.UniTuple(vector, 2)(vector), build


@inlined
def log(values: Any) -> Any:
    """The logarithm of each lane, which must be positive, by the series of 2 artanh z."""
    mantissa, exponent = _split(values)
    z = (mantissa - 1.0) / (mantissa + 1.0)
    square = z * z
    fourth = square * square
    even = 2 / 3 + fourth * (2 / 7 + fourth * (2 / 11 + fourth * (2 / 15 + fourth * (2 / 19))))
    odd = 2 / 5 + fourth * (2 / 9 + fourth * (2 / 13 + fourth * (2 / 17 + fourth * (2 / 21))))
    return exponent * _LN2 + z * (2.0 + square * (even + square * odd))


@intrinsic
def root(_: Any, vector: Any) -> Any:
    """The square root of each lane."""

    def build(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        kind = arguments[0].type
        name = f"llvm.sqrt.v{kind.count}f{vector.element.bitwidth}"
        function = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(kind, [kind]), name
        )
        return builder.call(function, arguments)

    return vector(vector), build


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _smaller(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def _arithmetic(name: str) -> Any:
    return lambda builder, left, right: getattr(builder, name)(left, right, flags=["contract"])


def _reduction(combine: Any) -> Any:
    @intrinsic
    def reduce(_: Any, vector: Any) -> Any:
        def build(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
            value, count = arguments[0], arguments[0].type.count
            for distance in (4, 2, 1)[count == LANES :]:
                swap = ir.Constant(ir.VectorType(_INT, count), [i ^ distance for i in range(count)])
                value = combine(builder, value, builder.shuffle_vector(value, value, swap))
            return builder.extract_element(value, _INT(0))

        return vector.element(vector), build

    return reduce


total = _reduction(_arithmetic("fadd"))
least = _reduction(_smaller)


def larger(left: Any, right: Any) -> Any:
    """The greater of each pair of lanes."""


def smaller(left: Any, right: Any) -> Any:
    """The lesser of each pair of lanes."""


def _define(function: Any, combine: Any) -> None:
    """Let `function` take two vectors, or a vector and a number."""

    @type_callable(function)
    def typing(_: Any) -> Any:
        return lambda left, right: next((k for k in (left, right) if isinstance(k, _Vector)), None)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        return combine(
            builder, *(_as_vector(context, builder, *p, signature.return_type) for p in pairs)
        )

    for kinds in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
        lower_builtin(function, *kinds)(build)


for _function, _combine in {
    operator.add: _arithmetic("fadd"),
    operator.iadd: _arithmetic("fadd"),
    operator.sub: _arithmetic("fsub"),
    operator.mul: _arithmetic("fmul"),
    operator.truediv: _arithmetic("fdiv"),
    larger: _larger,
    smaller: _smaller,
}.items():
    _define(_function, _combine)
