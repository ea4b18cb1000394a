"""The Numba type of a SIMD vector, and its arithmetic and comparison operators."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from daskcluster.kernels.simd.llvm_ir import emit_broadcast
from daskcluster.kernels.simd.widths import DOUBLE_LANES, PACKET_LANES
from daskcluster.kernels.target import VECTOR_BYTES


class Vector(types.Type):
    """The Numba type of `n_lanes` numbers of one `dtype`, held in registers.

    A vector may be wider than a register. LLVM splits it for the processor that it compiles for.
    """

    def __init__(self, dtype: types.Type, n_lanes: int) -> None:
        self.dtype = dtype
        self.n_lanes = n_lanes
        super().__init__(f"Vector({dtype} x {n_lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    """Represent a `Vector` as an LLVM vector."""

    def __init__(self, manager: Any, vector_type: Vector) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, vector_type.n_lanes))


DOUBLES_TYPE = Vector(types.float64, DOUBLE_LANES)
PACKET_TYPE = Vector(types.float64, PACKET_LANES)


def get_full_width_type(array_type: types.Array) -> Vector:
    """Return the type of a full-width vector of the array's dtype."""
    return Vector(array_type.dtype, VECTOR_BYTES * 8 // array_type.dtype.bitwidth)


def make_lanewise_codegen(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Return a Numba code generator that calls `emit(builder, *operands)`.

    Scalar operands are first cast and broadcast to the type of the last vector operand.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector_types = [arg_type for arg_type in signature.args if isinstance(arg_type, Vector)]
        vector_type = vector_types[-1]
        operands = []
        for arg_type, value in zip(signature.args, args, strict=True):
            if isinstance(arg_type, Vector):
                operands.append(value)
            else:
                scalar = context.cast(builder, value, arg_type, vector_type.dtype)
                operands.append(emit_broadcast(builder, scalar, vector_type.n_lanes))
        return emit(builder, *operands)

    return codegen


def _register_operator(
    function: Any, emit: Callable[..., Any], result_dtype: types.Type | None = None
) -> None:
    """Define a binary operator between a vector and either a vector of its type or a scalar."""

    def infer_result_type(left: Any, right: Any) -> Vector | None:
        if isinstance(left, Vector) and (right == left or isinstance(right, types.Number)):
            return Vector(result_dtype or left.dtype, left.n_lanes)
        return None

    type_callable(function)(lambda context: infer_result_type)
    for right_type in (Vector, types.Number):
        lower_builtin(function, Vector, right_type)(make_lanewise_codegen(emit))


def _register_comparison(function: Any, symbol: str) -> None:
    """Define a comparison that returns a vector of booleans, which are False for NaN."""

    def emit(builder: Any, left: Any, right: Any) -> Any:
        return builder.fcmp_ordered(symbol, left, right)

    _register_operator(function, emit, types.boolean)


_register_operator(operator.add, ir.IRBuilder.fadd)
_register_operator(operator.sub, ir.IRBuilder.fsub)
_register_operator(operator.mul, ir.IRBuilder.fmul)
_register_operator(operator.truediv, ir.IRBuilder.fdiv)
_register_comparison(operator.lt, "<")
_register_comparison(operator.le, "<=")
_register_comparison(operator.eq, "==")
