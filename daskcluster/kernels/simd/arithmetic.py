"""Intrinsics that compute in registers: constants, lanewise functions, reductions and bitmasks.

A *bitmask* is an int64 that represents a set of lanes, with bit `i` for lane `i`.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from daskcluster.kernels.simd.llvm_ir import (
    INT32,
    IntrinsicDefinition,
    emit_broadcast,
    emit_intrinsic_call,
    emit_lane_selection,
)
from daskcluster.kernels.simd.vector_type import (
    DOUBLES_TYPE,
    PACKET_TYPE,
    get_full_width_type,
    make_lanewise_codegen,
)


@intrinsic
def splat(typing_context: Any, array: Any, scalar: Any) -> IntrinsicDefinition:
    """Return a full-width vector of the array's dtype, with `scalar` in every lane."""
    vector_type = get_full_width_type(array)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_broadcast(builder, args[1], vector_type.n_lanes)

    return vector_type(array, array.dtype), codegen


@intrinsic
def splat_packet(typing_context: Any, scalar: Any) -> IntrinsicDefinition:
    """Return `PACKET_LANES` lanes of float64, with `scalar` in every lane."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_broadcast(builder, args[0], PACKET_TYPE.n_lanes)

    return PACKET_TYPE(types.float64), codegen


@intrinsic
def zero_doubles(typing_context: Any) -> IntrinsicDefinition:
    """Return one register of float64 zeros."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_value_type(DOUBLES_TYPE)(None)

    return DOUBLES_TYPE(), codegen


def _make_llvm_codegen(name: str) -> Callable[..., Any]:
    """Return a code generator that applies `llvm.<name>` to vectors and broadcast scalars."""

    def emit(builder: Any, *operands: Any) -> Any:
        return emit_intrinsic_call(builder, name, operands[0].type, list(operands))

    return make_lanewise_codegen(emit)


def _emit_minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@intrinsic
def fma(typing_context: Any, a: Any, b: Any, c: Any) -> IntrinsicDefinition:
    """Return `a * b + c`, rounded once if the processor has FMA. `a` must be a vector."""
    return a(a, b, c), _make_llvm_codegen("fmuladd")


@intrinsic
def sqrt(typing_context: Any, vector: Any) -> IntrinsicDefinition:
    """Return the square root of each lane."""
    return vector(vector), _make_llvm_codegen("sqrt")


@intrinsic
def absolute(typing_context: Any, vector: Any) -> IntrinsicDefinition:
    """Return the absolute value of each lane."""
    return vector(vector), _make_llvm_codegen("fabs")


@intrinsic
def minimum(typing_context: Any, a: Any, b: Any) -> IntrinsicDefinition:
    """Return the lanewise minimum, or `b` where either is NaN. `a` must be a vector."""
    return a(a, b), make_lanewise_codegen(_emit_minimum)


@intrinsic
def maximum(typing_context: Any, a: Any, b: Any) -> IntrinsicDefinition:
    """Return the lanewise maximum, or `b` where either is NaN. `a` must be a vector."""
    return a(a, b), make_lanewise_codegen(_emit_maximum)


@intrinsic
def where(typing_context: Any, mask: Any, if_true: Any, if_false: Any) -> IntrinsicDefinition:
    """Select each lane by the result of a comparison. `if_false` must be a vector."""
    return if_false(mask, if_true, if_false), make_lanewise_codegen(ir.IRBuilder.select)


def _define_reduction(vector_type: Any, combine: Callable[..., Any]) -> IntrinsicDefinition:
    """Define an intrinsic that combines the two halves of a vector until one lane is left."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = args[0]
        while vector.type.count > 1:
            half = vector.type.count // 2
            low_half = emit_lane_selection(builder, vector, range(half))
            high_half = emit_lane_selection(builder, vector, range(half, 2 * half))
            vector = combine(builder, low_half, high_half)
        return builder.extract_element(vector, INT32(0))

    return vector_type.dtype(vector_type), codegen


@intrinsic
def reduce_sum(typing_context: Any, vector: Any) -> IntrinsicDefinition:
    """Return the sum of all lanes."""
    return _define_reduction(vector, ir.IRBuilder.fadd)


@intrinsic
def reduce_min(typing_context: Any, vector: Any) -> IntrinsicDefinition:
    """Return the minimum of all lanes."""
    return _define_reduction(vector, _emit_minimum)


@intrinsic
def reduce_max(typing_context: Any, vector: Any) -> IntrinsicDefinition:
    """Return the maximum of all lanes."""
    return _define_reduction(vector, _emit_maximum)


@intrinsic
def to_bitmask(typing_context: Any, mask: Any) -> IntrinsicDefinition:
    """Convert the result of a vector comparison to a bitmask."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.n_lanes)), ir.IntType(64))

    return types.int64(mask), codegen


@intrinsic
def where_bitmask(
    typing_context: Any, bitmask: Any, if_set: Any, if_clear: Any
) -> IntrinsicDefinition:
    """Select each lane from one of two vectors, by its bit in `bitmask`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lane_bits = builder.trunc(args[0], ir.IntType(if_clear.n_lanes))
        mask = builder.bitcast(lane_bits, ir.VectorType(ir.IntType(1), if_clear.n_lanes))
        return builder.select(mask, args[1], args[2])

    return if_clear(types.int64, if_set, if_clear), codegen


@intrinsic
def find_first_set(typing_context: Any, bitmask: Any) -> IntrinsicDefinition:
    """Return the index of the lowest set bit, or 64 if `bitmask` is 0.

    `bitmask &= bitmask - 1` clears that bit, which is how kernels iterate over a set of lanes.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.false_bit)

    return types.int64(types.int64), codegen


@intrinsic
def count_set_bits(typing_context: Any, bitmask: Any) -> IntrinsicDefinition:
    """Return the number of bits that are set in `bitmask`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.int64), codegen
