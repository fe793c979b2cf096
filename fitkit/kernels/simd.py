"""Pointers and vectors for Numba.

Loops over tens of bins are too short for the automatic vectoriser, whose set-up and remainder
code then take most of the time.

A kernel gets a `pointer` to an array, and then `load`s and `store`s vectors of four doubles or
sixteen singles. Matrices are read in *wide* vectors of eight doubles. Vectors take + − * /,
`larger` and `smaller`, lane by lane, with other vectors or with numbers. Nothing checks an index.

The widest fill the 512 bits of AVX-512, and LLVM splits them on other processors. So no array's
layout depends on the processor, and a table that one machine makes serves another.

Each `@intrinsic` follows Numba's protocol. It is called with the types of its arguments, and
returns its signature and a function `build`, which emits the LLVM instructions.
"""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

from fitkit.kernels.compile import inlined

LANES = 4  # doubles in a vector
WIDE_LANES = 2 * LANES
SINGLE_LANES = 16
CACHE_LINE = 64  # in bytes

Pointer = Any  # what `pointer` returns
intrinsic: Callable[[Any], Callable[..., Any]] = extending.intrinsic  # callers skip argument one
Emitter = Callable[[Any, Any, Any], Any]  # from a builder and two LLVM vectors to a third

_INT = ir.IntType(32)
_ANY_ALIGNMENT = 4  # in bytes: a vector may start at any single or double
_DOUBLE_BYTES = 8
_LN2 = math.log(2.0)

# The layout of a double.
_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023
_ROOT_HALF_TO_ONE = 0x00095F619980C433  # the bits of 1, less those of √½
_TWO_TO_52 = (_EXPONENT_BIAS + _MANTISSA_BITS) << _MANTISSA_BITS  # the bits of 2^52


class _Vector(types.Type):
    """Numba's type of a vector."""

    def __init__(self, element: Any, lanes: int | None = None) -> None:
        self.element = element
        self.lanes = lanes or (SINGLE_LANES if element == types.float32 else LANES)
        super().__init__(name=f"Vector({element}, {self.lanes})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    """Tells Numba that such a value is one LLVM vector, which stays in a register."""

    def __init__(self, manager: Any, kind: _Vector) -> None:
        element = manager.lookup(kind.element).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.lanes))


_WIDE = _Vector(types.float64, WIDE_LANES)


def aligned(array: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line, as a vector that straddles two is slower."""
    memory = np.empty(array.nbytes + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: _Vector) -> Any:
    """A vector as it is, or a number in every lane."""
    if kind == vector:
        return value
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    one = builder.insert_element(empty, context.cast(builder, value, kind, vector.element), _INT(0))
    return pick_lanes(builder, one, [0] * vector.lanes)


def pick_lanes(builder: Any, vector: Any, lanes: Iterable[int], other: Any = None) -> Any:
    """An LLVM vector of some lanes of one, or of two that are laid end to end."""
    lanes = list(lanes)
    mask = ir.Constant(ir.VectorType(_INT, len(lanes)), lanes)
    return builder.shuffle_vector(vector, vector if other is None else other, mask)


def _element(builder: Any, arguments: Any) -> Any:
    """The address of an element, from the arguments (pointer, index)."""
    # Unrolling and vectorising the caller's short loops would slow both them and the compiler.
    builder.function.attributes.add("optsize")
    return builder.gep(arguments[0], [arguments[1]])


def _address(context: Any, builder: Any, arguments: Any, vector: _Vector) -> Any:
    """As `_element`, as the address of a vector."""
    element = _element(builder, arguments)
    return builder.bitcast(element, context.get_value_type(vector).as_pointer())


@intrinsic
def pointer(_: Any, array: Any) -> Any:
    """The first element of a C-contiguous array, which the caller must keep alive."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    if array.layout != "C":
        return None  # Numba then refuses to compile the caller
    return types.CPointer(array.dtype)(array), build


@intrinsic
def shifted(_: Any, data: Any, offset: Any) -> Any:
    """The pointer `offset` elements on."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return _element(builder, arguments)

    return data(data, types.intp), build


@intrinsic
def load(_: Any, data: Any, index: Any) -> Any:
    """The vector that starts at `data[index]`."""
    return _loading(data, _Vector(data.dtype))


@intrinsic
def load_wide(_: Any, data: Any, index: Any) -> Any:
    """The wide vector that starts at `data[index]`."""
    return _loading(data, _WIDE)


def _loading(data: Any, vector: _Vector) -> Any:
    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, arguments, vector), align=_ANY_ALIGNMENT)

    return vector(data, types.intp), build


@intrinsic
def store(_: Any, data: Any, index: Any, value: Any) -> Any:
    """Write a vector, or a number to every lane, at `data[index]`."""
    vector = _WIDE if value == _WIDE else _Vector(data.dtype)

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        lanes = _as_vector(context, builder, arguments[2], value, vector)
        builder.store(lanes, _address(context, builder, arguments, vector), align=_ANY_ALIGNMENT)

    return types.none(data, types.intp, value), build


@intrinsic
def zeros(_: Any) -> Any:
    """A vector of doubles to accumulate in."""
    vector = _Vector(types.float64)

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return ir.Constant(context.get_value_type(vector), None)

    return vector(), build


@intrinsic
def twice(_: Any, vector: Any) -> Any:
    """A wide vector that has this one in both halves."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return pick_lanes(builder, arguments[0], 2 * list(range(LANES)))

    return _WIDE(vector), build


@intrinsic
def spread(_: Any, data: Any, index: Any) -> Any:
    """A wide vector with `data[index]` in one half, and the next number in the other."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        address = _address(context, builder, arguments, _Vector(types.float64, 2))
        pair = builder.load(address, align=_DOUBLE_BYTES)
        return pick_lanes(builder, pair, [0] * LANES + [1] * LANES)

    return _WIDE(data, types.intp), build


@intrinsic
def add_halves(_: Any, wide: Any) -> Any:
    """The sum of the two halves of a wide vector."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        first = pick_lanes(builder, arguments[0], range(LANES))
        return builder.fadd(first, pick_lanes(builder, arguments[0], range(LANES, WIDE_LANES)))

    return _Vector(types.float64)(wide), build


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

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.extract_element(arguments[0], _INT(0))

    return vector.element(vector), build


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

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        doubles = arguments[0].type
        words = ir.VectorType(ir.IntType(64), LANES)
        mantissa_bits = words([_MANTISSA_BITS] * LANES)
        bits = builder.bitcast(arguments[0], words)
        # After this addition, the exponent's field steps at √½ instead of at 1.
        carried = builder.add(bits, words([_ROOT_HALF_TO_ONE] * LANES))
        field = builder.lshr(carried, mantissa_bits)
        power = builder.shl(builder.sub(field, words([_EXPONENT_BIAS] * LANES)), mantissa_bits)
        # Set in the bits of 2^52, an integer becomes a double with no conversion, which AVX2 lacks.
        offset = builder.bitcast(builder.or_(field, words([_TWO_TO_52] * LANES)), doubles)
        exponent = builder.fsub(offset, doubles([2.0**_MANTISSA_BITS + _EXPONENT_BIAS] * LANES))
        mantissa = builder.bitcast(builder.sub(bits, power), doubles)
        return cgutils.pack_array(builder, [mantissa, exponent])

    return types.UniTuple(vector, 2)(vector), build


@inlined
def log(values: Any) -> Any:
    """The logarithm of each lane, which must be positive. LLVM would call libm for each.

    ln(m 2^e) = e ln 2 + 2 (z + z³/3 + z⁵/5 + ...), for z = (m − 1) / (m + 1). As |z| < 0.172, the
    terms up to z²¹ reach the last bit. They are summed in two chains, which run side by side.
    """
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

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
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


def _arithmetic(instruction: Callable[..., Any]) -> Emitter:
    """An instruction of the builder, which LLVM may fuse into a multiply-add."""
    return lambda builder, left, right: instruction(builder, left, right, flags=["contract"])


def _reduction(combine: Emitter) -> Any:
    """The intrinsic that combines all the lanes of a vector into one number."""

    @intrinsic
    def reduce(_: Any, vector: Any) -> Any:
        def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            value = arguments[0]
            count = value.type.count
            # Each round combines every lane with the one at half the last distance.
            distance = count // 2
            while distance:
                swapped = pick_lanes(builder, value, [i ^ distance for i in range(count)])
                value = combine(builder, value, swapped)
                distance //= 2
            return builder.extract_element(value, _INT(0))

        return vector.element(vector), build

    return reduce


total = _reduction(_arithmetic(ir.IRBuilder.fadd))  # the sum of the lanes
min_lane = _reduction(_smaller)  # the smallest of the lanes


def larger(left: Any, right: Any) -> Any:
    """The greater of each pair of lanes. It exists only in compiled code."""


def smaller(left: Any, right: Any) -> Any:
    """The lesser of each pair of lanes. It exists only in compiled code."""


def _define(function: Any, combine: Emitter) -> None:
    """Let `function` take two vectors, or a vector and a number, in compiled code."""

    def result_type(left: Any, right: Any) -> _Vector | None:
        if isinstance(left, _Vector):
            return left
        return right if isinstance(right, _Vector) else None

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = (
            _as_vector(context, builder, value, kind, signature.return_type)
            for value, kind in zip(arguments, signature.args, strict=True)
        )
        return combine(builder, left, right)

    type_callable(function)(lambda _: result_type)
    for kinds in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
        lower_builtin(function, *kinds)(build)


_define(operator.add, _arithmetic(ir.IRBuilder.fadd))
_define(operator.iadd, _arithmetic(ir.IRBuilder.fadd))
_define(operator.sub, _arithmetic(ir.IRBuilder.fsub))
_define(operator.mul, _arithmetic(ir.IRBuilder.fmul))
_define(operator.truediv, _arithmetic(ir.IRBuilder.fdiv))
_define(larger, _larger)
_define(smaller, _smaller)
