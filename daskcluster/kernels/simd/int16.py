"""Dot products of int16 vectors, which x86 computes twice as fast as those of float32 vectors.

Two consecutive features are packed into one int32, called a *pair*, with the even feature in the
low half. One instruction multiplies both halves of two pairs and adds the products.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from daskcluster.kernels.jit import inline
from daskcluster.kernels.simd.llvm_ir import (
    INT32,
    IntrinsicDefinition,
    emit_broadcast,
    emit_concatenation,
    emit_lane_selection,
    emit_vector_pointer,
)
from daskcluster.kernels.simd.memory import get_item
from daskcluster.kernels.simd.vector_type import Vector
from daskcluster.kernels.target import CPU_FEATURES

_HAS_VNNI = {"avx512f", "avx512vnni"} <= CPU_FEATURES
_VNNI_LANES = 16  # int32 lanes in a 512-bit register

binding.initialize_native_asmparser()  # For the inline assembly in _emit_vnni_products.


@inline
def compute_int16_dot_products(
    row_pairs: np.ndarray, point_pairs: np.ndarray, offset: int, stride: int, like: Any
) -> Any:
    """Return the dot products of the row in each lane with `PANEL_SIZE` points, as four vectors.

    `row_pairs` has shape (n_pairs, n_lanes). Pair `i` of point `j` is the element
    `offset + i * stride + j` of `point_pairs`. Vector `j` of the result is for point `j`, and has
    the type of the floating-point vector `like`.
    """
    sum0 = sum1 = sum2 = sum3 = _make_int32_zeros(like)
    for pair in range(len(row_pairs)):
        rows = _load_like(row_pairs, pair * row_pairs.shape[1], sum0)
        start = offset + pair * stride
        sum0 = _add_pair_products(sum0, rows, get_item(point_pairs, start))
        sum1 = _add_pair_products(sum1, rows, get_item(point_pairs, start + 1))
        sum2 = _add_pair_products(sum2, rows, get_item(point_pairs, start + 2))
        sum3 = _add_pair_products(sum3, rows, get_item(point_pairs, start + 3))
    return (
        _convert_to_float(sum0, like),
        _convert_to_float(sum1, like),
        _convert_to_float(sum2, like),
        _convert_to_float(sum3, like),
    )


@intrinsic
def pack_int16_pairs(typing_context: Any, even: Any, odd: Any) -> IntrinsicDefinition:
    """Round two floating-point vectors to int16, and pack them into one vector of pairs."""
    n_lanes = even.n_lanes
    n_mantissa_bits = 23 if even.dtype == types.float32 else 52

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # Adding this constant rounds to an integer, and leaves that integer in the lowest bits.
        rounding_constant = args[0].type([1.5 * 2.0**n_mantissa_bits] * n_lanes)
        bits_type = ir.VectorType(ir.IntType(even.dtype.bitwidth), n_lanes)
        int32_type = ir.VectorType(INT32, n_lanes)

        def emit_rounding(vector: Any) -> Any:
            bits = builder.bitcast(builder.fadd(vector, rounding_constant), bits_type)
            return builder.trunc(bits, int32_type)

        low_halves, high_halves = map(emit_rounding, args)
        return builder.or_(
            builder.and_(low_halves, int32_type([0xFFFF] * n_lanes)),
            builder.shl(high_halves, int32_type([16] * n_lanes)),
        )

    return Vector(types.int32, n_lanes)(even, odd), codegen


@intrinsic
def _make_int32_zeros(typing_context: Any, like: Any) -> IntrinsicDefinition:
    """Return int32 zeros in as many lanes as the vector `like` has."""
    vector_type = Vector(types.int32, like.n_lanes)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_value_type(vector_type)(None)

    return vector_type(like), codegen


@intrinsic
def _load_like(typing_context: Any, array: Any, offset: Any, like: Any) -> IntrinsicDefinition:
    """Load a vector of the same type as `like`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = emit_vector_pointer(context, builder, array, args[0], args[1], like.n_lanes)
        return builder.load(pointer, align=1)

    return like(array, types.intp, like), codegen


@intrinsic
def _convert_to_float(typing_context: Any, integers: Any, like: Any) -> IntrinsicDefinition:
    """Convert a vector of integers to the type of the floating-point vector `like`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sitofp(args[0], args[1].type)

    return like(integers, like), codegen


@intrinsic
def _add_pair_products(
    typing_context: Any, sums: Any, pairs: Any, scalar_pair: Any
) -> IntrinsicDefinition:
    """Return `sums` plus the dot product of each lane of `pairs` with `scalar_pair`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit = _emit_vnni_products if _HAS_VNNI else _emit_portable_products
        return emit(builder, *args)

    return sums(sums, pairs, types.int32), codegen


def _emit_portable_products(builder: Any, sums: Any, pairs: Any, scalar_pair: Any) -> Any:
    """Multiply and add in the form that LLVM recognizes as the x86 instruction `pmaddwd`."""
    n_halves = 2 * sums.type.count
    int16_type = ir.VectorType(ir.IntType(16), n_halves)
    int32_type = ir.VectorType(INT32, n_halves)
    broadcast_pair = emit_broadcast(builder, scalar_pair, sums.type.count)
    products = builder.mul(
        builder.sext(builder.bitcast(pairs, int16_type), int32_type),
        builder.sext(builder.bitcast(broadcast_pair, int16_type), int32_type),
    )
    even_products = emit_lane_selection(builder, products, range(0, n_halves, 2))
    odd_products = emit_lane_selection(builder, products, range(1, n_halves, 2))
    return builder.add(sums, builder.add(even_products, odd_products))


def _emit_vnni_products(builder: Any, sums: Any, pairs: Any, scalar_pair: Any) -> Any:
    """Multiply and add with `vpdpwssd`, in assembly because LLVM may split it in two."""
    register_type = ir.VectorType(INT32, _VNNI_LANES)
    function_type = ir.FunctionType(register_type, [register_type] * 3)
    broadcast_pair = emit_broadcast(builder, scalar_pair, _VNNI_LANES)
    registers = []
    for start in range(0, sums.type.count, _VNNI_LANES):
        lanes = range(start, start + _VNNI_LANES)
        operands = [
            emit_lane_selection(builder, sums, lanes),
            emit_lane_selection(builder, pairs, lanes),
            broadcast_pair,
        ]
        registers.append(
            builder.asm(
                function_type, "vpdpwssd $3, $2, $0", "=v,0,v,v", operands, side_effect=False
            )
        )
    return emit_concatenation(builder, registers)
