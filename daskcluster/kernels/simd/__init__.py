"""Explicit SIMD vectors for Numba.

LLVM's auto-vectorizer stops at 256 bits and does not keep several accumulators in registers, so
kernels use these intrinsics instead. They exist only in compiled code. There are three widths:

- A *full-width* vector has `get_lane_count(array)` lanes of the array's dtype, and spans
  `REGISTERS_PER_VECTOR` registers (`splat`, `load`).
- *Doubles* are one register of float64, with `DOUBLE_LANES` lanes (`zero_doubles`, `load_doubles`).
- A *packet* has `PACKET_LANES` lanes of float64 on every processor (`splat_packet`, `load_packet`).

Vectors support `+ - * / < <= ==`. The left operand must be a vector, and a scalar on the right is
broadcast. An `offset` counts elements from the start of a contiguous array, whatever its shape.
Offsets are never checked, not even under `NUMBA_BOUNDSCHECK=1`.

`vector_type` registers the type and its operators, and `widths` defines the sizes. `memory`,
`arithmetic`, `elementary` and `int16` define the intrinsics, using the IR builders in `llvm_ir`.
"""

from daskcluster.kernels.simd.arithmetic import (
    absolute,
    count_set_bits,
    find_first_set,
    fma,
    maximum,
    minimum,
    reduce_max,
    reduce_min,
    reduce_sum,
    splat,
    splat_packet,
    sqrt,
    to_bitmask,
    where,
    where_bitmask,
    zero_doubles,
)
from daskcluster.kernels.simd.elementary import exp, log
from daskcluster.kernels.simd.int16 import compute_int16_dot_products, pack_int16_pairs
from daskcluster.kernels.simd.memory import (
    add_register_sums,
    get_item,
    load,
    load_doubles,
    load_masked_doubles,
    load_packet,
    load_register_sums,
    load_strided,
    prefetch,
    set_item,
    store,
    transpose_square,
)
from daskcluster.kernels.simd.widths import (
    DOUBLE_LANES,
    LANE_INDICES,
    PACKET_LANES,
    PANEL_SIZE,
    REGISTERS_PER_VECTOR,
    ceil_divide,
    get_cache_line_length,
    get_lane_count,
    get_register_lanes,
    make_aligned_zeros,
    round_up,
)

__all__ = [
    "DOUBLE_LANES",
    "LANE_INDICES",
    "PACKET_LANES",
    "PANEL_SIZE",
    "REGISTERS_PER_VECTOR",
    "absolute",
    "add_register_sums",
    "ceil_divide",
    "compute_int16_dot_products",
    "count_set_bits",
    "exp",
    "find_first_set",
    "fma",
    "get_cache_line_length",
    "get_item",
    "get_lane_count",
    "get_register_lanes",
    "load",
    "load_doubles",
    "load_masked_doubles",
    "load_packet",
    "load_register_sums",
    "load_strided",
    "log",
    "make_aligned_zeros",
    "maximum",
    "minimum",
    "pack_int16_pairs",
    "prefetch",
    "reduce_max",
    "reduce_min",
    "reduce_sum",
    "round_up",
    "set_item",
    "splat",
    "splat_packet",
    "sqrt",
    "store",
    "to_bitmask",
    "transpose_square",
    "where",
    "where_bitmask",
    "zero_doubles",
]
