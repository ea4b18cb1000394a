"""Builders of LLVM IR that the intrinsics share.

These functions run at compile time. They append instructions to an llvmlite `IRBuilder`, and their
vector arguments and results are IR values.
"""

from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

INT32 = ir.IntType(32)

#: What the body of a Numba `@intrinsic` returns: the signature and the function that generates the
#: code, or None if the argument types are not supported.
IntrinsicDefinition = tuple[Any, Callable[..., Any]] | None


def emit_shuffle(builder: Any, first: Any, second: Any, lane_indices: Iterable[int]) -> Any:
    """Select `lane_indices` from the concatenation of the vectors `first` and `second`."""
    indices = list(lane_indices)
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(indices))(indices))


def emit_lane_selection(builder: Any, vector: Any, lane_indices: Iterable[int]) -> Any:
    """Select `lane_indices` from one vector."""
    return emit_shuffle(builder, vector, vector, lane_indices)


def emit_concatenation(builder: Any, vectors: list[Any]) -> Any:
    """Concatenate vectors of one type. Their number must be a power of two."""
    while len(vectors) > 1:
        all_lanes = range(2 * vectors[0].type.count)
        vectors = [
            emit_shuffle(builder, first, second, all_lanes)
            for first, second in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    return vectors[0]


def emit_broadcast(builder: Any, scalar: Any, n_lanes: int) -> Any:
    """Copy `scalar` to each of `n_lanes` lanes."""
    undefined = ir.VectorType(scalar.type, 1)(ir.Undefined)
    single_lane = builder.insert_element(undefined, scalar, INT32(0))
    return emit_lane_selection(builder, single_lane, [0] * n_lanes)


def emit_intrinsic_call(builder: Any, name: str, result_type: Any, arguments: list[Any]) -> Any:
    """Call the overload of `llvm.<name>` that returns the floating-point vector `result_type`."""
    element_suffix = "f32" if result_type.element == ir.FloatType() else "f64"
    pointer_suffix = ".p0" if name.startswith("masked") else ""
    full_name = f"llvm.{name}.v{result_type.count}{element_suffix}{pointer_suffix}"
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, full_name)
    return builder.call(function, arguments)


def emit_element_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, offset: Any
) -> Any:
    """Return a pointer to element `offset` of `array`, whose Numba type is `array_type`."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.gep(data, [offset])


def emit_vector_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, offset: Any, n_lanes: int
) -> Any:
    """Return a pointer to the vector of `n_lanes` elements that starts at `offset` in `array`."""
    pointer = emit_element_pointer(context, builder, array_type, array, offset)
    vector_type = ir.VectorType(context.get_data_type(array_type.dtype), n_lanes)
    return builder.bitcast(pointer, vector_type.as_pointer())


def emit_masked_load(builder: Any, pointer: Any, count: Any) -> Any:
    """Load the first `count` lanes at `pointer`, and zeros in the others, which are not read."""
    vector_type = pointer.type.pointee
    n_lanes = vector_type.count
    lane_indices = ir.VectorType(INT32, n_lanes)(list(range(n_lanes)))
    limit = emit_broadcast(builder, builder.trunc(count, INT32), n_lanes)
    mask = builder.icmp_signed("<", lane_indices, limit)
    alignment = INT32(1)
    zeros = vector_type(None)
    return emit_intrinsic_call(
        builder, "masked.load", vector_type, [pointer, alignment, mask, zeros]
    )


def emit_float64_extension(builder: Any, vector: Any) -> Any:
    """Convert a vector of float32 or float64 to float64."""
    float64_type = ir.VectorType(ir.DoubleType(), vector.type.count)
    return vector if vector.type == float64_type else builder.fpext(vector, float64_type)


def make_butterfly_shuffles(n_lanes: int) -> dict[int, tuple[list[int], list[int]]]:
    """Return the lane indices of the shuffles that transpose `n_lanes` vectors of `n_lanes` lanes.

    There is one stage for each `bit` in 1, 2, 4, ... Its two shuffles map the vectors `i` and
    `i + bit` to their replacements, and so swap that bit between the lane and the vector index.
    """
    shuffles = {}
    for stage in range(n_lanes.bit_length() - 1):
        bit = 1 << stage
        low = [n_lanes + lane - bit if lane & bit else lane for lane in range(n_lanes)]
        high = [n_lanes + lane if lane & bit else lane + bit for lane in range(n_lanes)]
        shuffles[bit] = low, high
    return shuffles
