"""Vector widths, and the padding and alignment of arrays that are read as vectors."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from daskcluster.kernels.simd.llvm_ir import IntrinsicDefinition
from daskcluster.kernels.target import REGISTER_BYTES, VECTOR_BYTES

#: Number of centers (or points, or outputs) in a *panel*. An inner loop processes one panel against
#: one vector of rows, with an accumulator for each member. Such loops are unrolled by hand, so
#: changing this value alone would break them.
PANEL_SIZE = 4
REGISTERS_PER_VECTOR = VECTOR_BYTES // REGISTER_BYTES
DOUBLE_LANES = REGISTER_BYTES // 8
PACKET_LANES = 32

#: 0.0, 1.0, 2.0, ... The comparison `load_packet(LANE_INDICES, 0) < count` masks `count` lanes.
LANE_INDICES = np.arange(float(PACKET_LANES))

_CACHE_LINE_BYTES = 64


def ceil_divide(dividend: int, divisor: int) -> int:
    """Return `dividend / divisor`, rounded up."""
    return -(-dividend // divisor)


def round_up(count: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is at least `count`."""
    return ceil_divide(count, multiple) * multiple


def make_aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Return zeros that start at a cache line boundary, so that no register spans two lines."""
    n_bytes = np.dtype(dtype).itemsize * math.prod(shape)
    buffer = np.zeros(n_bytes + _CACHE_LINE_BYTES, np.uint8)
    address = buffer.__array_interface__["data"][0]
    return np.ndarray(shape, dtype, buffer, -address % _CACHE_LINE_BYTES)


def _define_element_count(array_type: Any, n_bytes: int) -> IntrinsicDefinition:
    """Define an intrinsic whose constant result is the number of array elements in `n_bytes`."""
    n_elements = n_bytes * 8 // array_type.dtype.bitwidth

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_constant(types.intp, n_elements)

    return types.intp(array_type), codegen


@intrinsic
def get_lane_count(typing_context: Any, array: Any) -> IntrinsicDefinition:
    """Return the number of lanes in a full-width vector of the array's dtype, as a constant."""
    return _define_element_count(array, VECTOR_BYTES)


@intrinsic
def get_register_lanes(typing_context: Any, array: Any) -> IntrinsicDefinition:
    """Return the number of the array's elements that fit in one register, as a constant."""
    return _define_element_count(array, REGISTER_BYTES)


@intrinsic
def get_cache_line_length(typing_context: Any, array: Any) -> IntrinsicDefinition:
    """Return the number of the array's elements that fit in one cache line, as a constant."""
    return _define_element_count(array, _CACHE_LINE_BYTES)
