"""Intrinsics that load from and store to arrays, without bounds checks.

In the body of an `@intrinsic`, the parameters are the Numba types of the arguments. The nested
`codegen` function receives their IR values in `args`.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from daskcluster.kernels.simd.llvm_ir import (
    INT32,
    IntrinsicDefinition,
    emit_broadcast,
    emit_concatenation,
    emit_element_pointer,
    emit_float64_extension,
    emit_lane_selection,
    emit_masked_load,
    emit_shuffle,
    emit_vector_pointer,
    make_butterfly_shuffles,
)
from daskcluster.kernels.simd.vector_type import (
    DOUBLES_TYPE,
    PACKET_TYPE,
    Vector,
    get_full_width_type,
)
from daskcluster.kernels.simd.widths import DOUBLE_LANES, REGISTERS_PER_VECTOR
from daskcluster.kernels.target import REGISTER_BYTES

# Arguments of llvm.prefetch: a read, of moderate temporal locality, into the data cache.
_PREFETCH_OPTIONS = [INT32(0), INT32(2), INT32(1)]


@intrinsic
def get_item(typing_context: Any, array: Any, offset: Any) -> IntrinsicDefinition:
    """Return `array.flat[offset]`, without Numba's branch for negative indices."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(emit_element_pointer(context, builder, array, *args))

    return array.dtype(array, types.intp), codegen


@intrinsic
def set_item(typing_context: Any, array: Any, offset: Any, value: Any) -> IntrinsicDefinition:
    """Cast `value` to the array's dtype and assign it to `array.flat[offset]`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], emit_element_pointer(context, builder, array, *args[:2]))

    return types.void(array, types.intp, array.dtype), codegen


@intrinsic
def prefetch(typing_context: Any, array: Any, offset: Any) -> IntrinsicDefinition:
    """Start to load an element into the CPU cache. `offset` may be out of bounds."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = emit_element_pointer(context, builder, array, *args)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [builder.bitcast(pointer, cgutils.voidptr_t), *_PREFETCH_OPTIONS])

    return types.void(array, types.intp), codegen


def _define_load(array_type: Any, vector_type: Vector) -> IntrinsicDefinition:
    """Define an intrinsic `(array, offset)` that loads an unaligned vector of `vector_type`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = emit_vector_pointer(
            context, builder, array_type, args[0], args[1], vector_type.n_lanes
        )
        return builder.load(pointer, align=1)

    return vector_type(array_type, types.intp), codegen


@intrinsic
def load(typing_context: Any, array: Any, offset: Any) -> IntrinsicDefinition:
    """Load a full-width vector of the array's dtype."""
    return _define_load(array, get_full_width_type(array))


@intrinsic
def load_packet(typing_context: Any, array: Any, offset: Any) -> IntrinsicDefinition:
    """Load `PACKET_LANES` elements of a float64 array."""
    return _define_load(array, PACKET_TYPE)


@intrinsic
def load_doubles(typing_context: Any, array: Any, offset: Any) -> IntrinsicDefinition:
    """Load `DOUBLE_LANES` elements of a float32 or float64 array, as float64."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = emit_vector_pointer(context, builder, array, args[0], args[1], DOUBLE_LANES)
        return emit_float64_extension(builder, builder.load(pointer, align=1))

    return DOUBLES_TYPE(array, types.intp), codegen


@intrinsic
def load_masked_doubles(
    typing_context: Any, array: Any, offset: Any, count: Any
) -> IntrinsicDefinition:
    """Load `min(count, DOUBLE_LANES)` elements as float64, with zeros in the remaining lanes."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = emit_vector_pointer(context, builder, array, args[0], args[1], DOUBLE_LANES)
        return emit_float64_extension(builder, emit_masked_load(builder, pointer, args[2]))

    return DOUBLES_TYPE(array, types.intp, types.intp), codegen


@intrinsic
def load_strided(typing_context: Any, array: Any, offset: Any, stride: Any) -> IntrinsicDefinition:
    """Load a full-width vector whose register `i` starts at `offset + i * stride`."""
    vector_type = get_full_width_type(array)
    register_lanes = vector_type.n_lanes // REGISTERS_PER_VECTOR

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array_value, offset, stride = args
        registers = []
        for index in range(REGISTERS_PER_VECTOR):
            start = builder.add(offset, builder.mul(stride, stride.type(index)))
            pointer = emit_vector_pointer(
                context, builder, array, array_value, start, register_lanes
            )
            registers.append(builder.load(pointer, align=1))
        return emit_concatenation(builder, registers)

    return vector_type(array, types.intp, types.intp), codegen


@intrinsic
def store(typing_context: Any, array: Any, offset: Any, vector: Any) -> IntrinsicDefinition:
    """Store a vector of any width in an array of the same dtype."""
    if array.dtype != vector.dtype:
        return None

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = emit_vector_pointer(context, builder, array, args[0], args[1], vector.n_lanes)
        builder.store(args[2], pointer, align=1)

    return types.void(array, types.intp, vector), codegen


@intrinsic
def transpose_square(
    typing_context: Any,
    source: Any,
    row_offsets: Any,
    first_row: Any,
    first_column: Any,
    n_columns: Any,
    target: Any,
    target_offset: Any,
    target_stride: Any,
) -> IntrinsicDefinition:
    """Transpose a square of `get_register_lanes(source)` rows and columns in registers.

    Row `i` of the square is read from `source` at `row_offsets[first_row + i] + first_column`. At
    most `n_columns` elements are read, and the rest are zeros. Column `j` is written to `target` at
    `target_offset + j * target_stride`.
    """
    size = REGISTER_BYTES * 8 // source.dtype.bitwidth

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source_value, offsets_value, first_row, first_column, n_columns = args[:5]
        target_value, target_offset, target_stride = args[5:]

        registers = []
        for index in range(size):
            row = builder.add(first_row, first_row.type(index))
            row_offset = builder.load(
                emit_element_pointer(context, builder, row_offsets, offsets_value, row)
            )
            start = builder.add(row_offset, first_column)
            pointer = emit_vector_pointer(context, builder, source, source_value, start, size)
            registers.append(emit_masked_load(builder, pointer, n_columns))

        for bit, (low_lanes, high_lanes) in make_butterfly_shuffles(size).items():
            for index in range(size):
                if not index & bit:
                    first, second = registers[index], registers[index + bit]
                    registers[index] = emit_shuffle(builder, first, second, low_lanes)
                    registers[index + bit] = emit_shuffle(builder, first, second, high_lanes)

        for index, column in enumerate(registers):
            step = builder.mul(target_stride, target_stride.type(index))
            start = builder.add(target_offset, step)
            pointer = emit_vector_pointer(context, builder, target, target_value, start, size)
            builder.store(column, pointer, align=1)

    intp = types.intp
    return types.void(source, row_offsets, intp, intp, intp, target, intp, intp), codegen


@intrinsic
def load_register_sums(typing_context: Any, array: Any, offset: Any) -> IntrinsicDefinition:
    """Load `DOUBLE_LANES` consecutive registers of float64, and sum register `i` into lane `i`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = emit_vector_pointer(context, builder, array, args[0], args[1], DOUBLE_LANES)
        sums = [
            builder.load(builder.gep(pointer, [INT32(index)]), align=1)
            for index in range(DOUBLE_LANES)
        ]
        for low_lanes, high_lanes in make_butterfly_shuffles(DOUBLE_LANES).values():
            sums = [
                builder.fadd(
                    emit_shuffle(builder, first, second, low_lanes),
                    emit_shuffle(builder, first, second, high_lanes),
                )
                for first, second in zip(sums[::2], sums[1::2], strict=True)
            ]
        return sums[0]

    return DOUBLES_TYPE(array, types.intp), codegen


@intrinsic
def add_register_sums(
    typing_context: Any, array: Any, offset: Any, vector: Any, scale: Any
) -> IntrinsicDefinition:
    """Add `scale` times the sum of the vector's register `i` to the float64 at `offset + i`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array_value, offset, sums, scale = args
        while sums.type.count > REGISTERS_PER_VECTOR:
            even_lanes = emit_lane_selection(builder, sums, range(0, sums.type.count, 2))
            odd_lanes = emit_lane_selection(builder, sums, range(1, sums.type.count, 2))
            sums = builder.fadd(even_lanes, odd_lanes)
        pointer = emit_vector_pointer(
            context, builder, array, array_value, offset, REGISTERS_PER_VECTOR
        )
        scaled_sums = builder.fmul(
            emit_float64_extension(builder, sums),
            emit_broadcast(builder, scale, REGISTERS_PER_VECTOR),
        )
        builder.store(builder.fadd(builder.load(pointer, align=1), scaled_sums), pointer, align=1)

    return types.void(array, types.intp, vector, types.float64), codegen
