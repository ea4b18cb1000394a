"""Scale rows to unit length, with the same bits as `daskcluster.kernels.arrays.normalize_rows`.

Cosine labels equal the CPU's at ties only if the unit vectors are identical. The kernel therefore
repeats the CPU's operations in the same order, and is compiled without fused multiply-adds.
"""

import torch
import triton
import triton.language as tl

from daskcluster.kernels.arrays import MAX_SQUARED_NORM, MIN_SQUARED_NORM, NORM_UPSCALE
from daskcluster.kernels.gpu.launch import choose_tile_shape, launch_kernel
from daskcluster.kernels.simd import DOUBLE_LANES

_ROW_STEP = 32
_MIN_SQUARED_NORM = tl.constexpr(MIN_SQUARED_NORM)
_MAX_SQUARED_NORM = tl.constexpr(MAX_SQUARED_NORM)
_NORM_UPSCALE = tl.constexpr(NORM_UPSCALE)


def normalize_rows(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor | None:
    """Return the unit vectors of the rows of `values` in `dtype`, or None if a row is zero."""
    n_rows, n_features = values.shape
    result = torch.empty_like(values, dtype=dtype)
    squared_norms = values.new_empty(n_rows, dtype=torch.float64)
    _, feature_step = choose_tile_shape(n_features)
    launch_kernel(
        write_normalized_rows,
        (triton.cdiv(n_rows, _ROW_STEP),),
        values,
        result,
        squared_norms,
        n_rows,
        n_features,
        _ROW_STEP,
        feature_step,
        DOUBLE_LANES.bit_length() - 1,
        enable_fp_fusion=False,
    )
    return result if squared_norms.all() else None


@triton.jit(do_not_specialize=["n_rows"])
def write_normalized_rows(
    values: tl.tensor,
    result: tl.tensor,
    squared_norms: tl.tensor,
    n_rows: tl.tensor,
    n_features: tl.constexpr,
    row_step: tl.constexpr,
    feature_step: tl.constexpr,
    log2_lanes: tl.constexpr,
) -> None:
    """Write the unit vectors of `row_step` rows, and their squared norms after any rescaling."""
    rows = tl.program_id(0).to(tl.int64) * row_step + tl.arange(0, row_step)
    rows = tl.minimum(rows, n_rows - 1)  # The last row fills an incomplete tile.
    row_pointers = values + rows[:, None] * n_features
    scales = tl.full([row_step], 1, tl.float64)
    squared = _compute_squared_norms(row_pointers, scales, n_features, log2_lanes)
    is_small = squared <= tl.full([row_step], _MIN_SQUARED_NORM, tl.float64)
    is_large = squared >= tl.full([row_step], _MAX_SQUARED_NORM, tl.float64)
    if tl.max((is_small | is_large).to(tl.int32), axis=0) > 0:
        upscales = tl.full([row_step], _NORM_UPSCALE, tl.float64)
        scales = tl.where(is_small, upscales, tl.where(is_large, 1 / upscales, scales))
        squared = _compute_squared_norms(row_pointers, scales, n_features, log2_lanes)
    tl.store(squared_norms + rows, squared)

    inverse_norms = 1 / tl.sqrt(squared)
    for feature_start in range(0, n_features, feature_step):
        features = feature_start + tl.arange(0, feature_step)[None, :]
        tile = tl.load(row_pointers + features, features < n_features, other=0).to(tl.float64)
        unit_vectors = tile * scales[:, None] * inverse_norms[:, None]
        tl.store(
            result + rows[:, None] * n_features + features, unit_vectors, features < n_features
        )


@triton.jit
def _compute_squared_norms(
    row_pointers: tl.tensor, scales: tl.tensor, n_features: tl.constexpr, log2_lanes: tl.constexpr
) -> tl.tensor:
    """Sum the scaled squares in the lanes of a CPU register, and then add its halves repeatedly."""
    sums = tl.zeros([scales.shape[0], 2**log2_lanes], tl.float64)
    for feature_start in range(0, n_features, 2**log2_lanes):
        features = feature_start + tl.arange(0, 2**log2_lanes)[None, :]
        tile = tl.load(row_pointers + features, features < n_features, other=0).to(tl.float64)
        scaled = tile * scales[:, None]
        sums += scaled * scaled
    for _ in tl.static_range(log2_lanes):
        sums = tl.sum(tl.reshape(sums, [scales.shape[0], 2, sums.shape[1] // 2]), axis=1)
    return tl.reshape(sums, [scales.shape[0]])
