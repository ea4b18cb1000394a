"""Bound squared distances by float16 dot products, which tensor cores compute.

In a `Frame`, write a query as `x = a u` and a target as `c = b v`, where u and v are unit vectors.
Their squared distance is `a^2 + b^2 - 2 a b (u . v)`. If the computed dot product t is within e of
`u . v`, then substituting `t + e` gives a lower bound, and adding `4 a b e` to that gives an upper
bound. For k-means the queries are rows and the targets are centers.

The kernels compute *shifted bounds*, in which `a^2` is replaced by the slightly larger
`(a (1 + 3 e))^2`. Those are never negative, so their bit patterns sort like unsigned integers.
"""

import functools
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from daskcluster.kernels.gpu.device import IS_INTERPRETED, select_device
from daskcluster.kernels.gpu.launch import launch_kernel
from daskcluster.kernels.gpu.unit_vectors import FEATURE_STEP, UnitVectors

QUERY_STEP = 128
TARGET_STEP = 256
N_WARPS = 8

#: Values of `Ranking.second_labels` that are not labels.
PROVED = tl.constexpr(-1)
UNDECIDED = tl.constexpr(-2)

_MAX_PIPELINE_DEPTH = 4
_FLOAT32_SLACK = tl.constexpr(2.0**-20)  # Covers the few float32 roundings in one bound.
# Covers the 8 bits that a center index overwrites, and the rounding of the last addition.
_INDEX_BITS_SLACK = tl.constexpr(1.125 * 2.0**-15)
_UNDERFLOW_SLACK = tl.constexpr(2.0**-100)
_ACCUMULATION_ERROR = tl.constexpr(2.0**-23)  # Per feature. Tensor cores truncate their sums.
_LARGEST_BOUND = tl.constexpr(1e38)  # That of the padding after the last target.


class Ranking(NamedTuple):
    """The progress of a nearest-center search. Each field has the shape (n_rows,)."""

    labels: torch.Tensor  #: int32: the best center so far.
    #: int32: `PROVED` if that center is the nearest, else the only other center that can be, or
    #: else `UNDECIDED`.
    second_labels: torch.Tensor
    #: float64: a lower bound on the distance to every center but the nearest.
    second_distances: torch.Tensor


def rank_centers(rows: UnitVectors, centers: UnitVectors, scale: torch.Tensor) -> Ranking:
    """Rank the centers of each row by their bounds. `scale` is that of their common frame."""
    n_rows, width = rows.directions.shape
    ranking = Ranking(
        rows.norms.new_empty(n_rows, dtype=torch.int32),
        rows.norms.new_empty(n_rows, dtype=torch.int32),
        rows.norms.new_empty(n_rows, dtype=torch.float64),
    )
    launch_kernel(
        write_ranking,
        (triton.cdiv(n_rows, QUERY_STEP),),
        *rows,
        centers.directions,
        centers.norms,
        centers.errors.max(),
        scale,
        *ranking,
        n_rows,
        len(centers.norms),
        width,
        QUERY_STEP,
        TARGET_STEP,
        FEATURE_STEP,
        num_warps=N_WARPS,
        num_stages=get_pipeline_depth(),
    )
    return ranking


@functools.cache
def get_pipeline_depth() -> int:
    """Return how many pairs of operand tiles the kernels keep in the GPU's shared memory."""
    if IS_INTERPRETED:
        return 1
    shared_bytes = torch.cuda.get_device_properties(select_device()).shared_memory_per_block_optin
    tile_pair_bytes = 2 * FEATURE_STEP * (QUERY_STEP + TARGET_STEP)
    return int(min(shared_bytes // tile_pair_bytes, _MAX_PIPELINE_DEPTH))


@triton.jit
def bound_dot_errors(
    query_errors: tl.tensor, max_target_error: tl.tensor, width: tl.constexpr
) -> tl.tensor:
    """Return e for each query. It is inf if the query or any target is not representable."""
    # By Cauchy-Schwarz, a direction's rounding error changes a dot product by at most its length.
    rounding_errors = 1.01 * (query_errors + max_target_error)
    return rounding_errors + (width * _ACCUMULATION_ERROR + 2 * _FLOAT32_SLACK)


@triton.jit
def _compute_shifts(query_norms: tl.tensor, dot_errors: tl.tensor) -> tl.tensor:
    """Return the term that stands for `a^2` in a shifted bound."""
    enlarged_norms = query_norms * (1 + 3 * dot_errors)
    return enlarged_norms * enlarged_norms + _UNDERFLOW_SLACK


@triton.jit
def compute_shifted_bounds(
    query_pointers: tl.tensor,
    query_norms: tl.tensor,
    dot_errors: tl.tensor,
    target_directions: tl.tensor,
    target_norms: tl.tensor,
    targets: tl.tensor,
    n_targets: tl.tensor,
    width: tl.constexpr,
    feature_step: tl.constexpr,
) -> tl.tensor:
    """Return the shifted lower bounds between a tile of queries and the indices `targets`.

    `query_pointers` has the address of each query's direction.
    """
    features = tl.arange(0, feature_step)
    valid_targets = tl.minimum(targets, n_targets - 1)
    query_tile = query_pointers[:, None] + features[None, :]
    target_tile = (
        target_directions + valid_targets[None, :].to(tl.int64) * width + features[:, None]
    )
    dot_products = tl.zeros([query_norms.shape[0], targets.shape[0]], tl.float32)
    for feature_start in range(0, width, feature_step):
        dot_products = tl.dot(
            tl.load(query_tile + feature_start), tl.load(target_tile + feature_start), dot_products
        )
    norms = tl.load(target_norms + valid_targets)
    squares = tl.where(targets < n_targets, norms * norms * (1 - _FLOAT32_SLACK), _LARGEST_BOUND)
    factors = -2 * query_norms
    products = dot_products * factors[:, None] + (dot_errors * factors)[:, None]
    shifts = _compute_shifts(query_norms, dot_errors)
    return products * norms[None, :] + squares[None, :] + shifts[:, None]


@triton.jit
def convert_to_distance_bounds(
    shifted_bounds: tl.tensor, query_norms: tl.tensor, dot_errors: tl.tensor, scale: tl.tensor
) -> tl.tensor:
    """Return float64 lower bounds on the distances, in the units of the data."""
    excess = _compute_shifts(query_norms, dot_errors) * (1 + _FLOAT32_SLACK) + _UNDERFLOW_SLACK
    excess -= query_norms * query_norms * (1 - _FLOAT32_SLACK)
    squared_bounds = shifted_bounds * (1 - _INDEX_BITS_SLACK) - excess
    is_valid = (squared_bounds > 0) & (dot_errors < 1)
    return tl.sqrt(tl.where(is_valid, squared_bounds, 0).to(tl.float64)) * scale


@triton.jit(do_not_specialize=["row_errors", "n_rows", "n_centers"])
def write_ranking(
    row_directions: tl.tensor,
    row_norms: tl.tensor,
    row_errors: tl.tensor,
    center_directions: tl.tensor,
    center_norms: tl.tensor,
    max_center_error: tl.tensor,
    scale: tl.tensor,
    labels: tl.tensor,
    second_labels: tl.tensor,
    second_distances: tl.tensor,
    n_rows: tl.tensor,
    n_centers: tl.tensor,
    width: tl.constexpr,
    row_step: tl.constexpr,
    center_step: tl.constexpr,
    feature_step: tl.constexpr,
) -> None:
    """Write the fields of `Ranking` for `row_step` rows, from their three lowest bounds.

    A *key* is a shifted bound whose lowest bits are replaced by the center's index within its
    tile. One integer minimum over keys then finds both the lowest bound and its center.
    """
    rows = tl.program_id(0).to(tl.int64) * row_step + tl.arange(0, row_step)
    is_row = rows < n_rows
    rows = tl.minimum(rows, n_rows - 1)  # The last row fills an incomplete tile.
    norms = tl.load(row_norms + rows)
    dot_errors = bound_dot_errors(tl.load(row_errors + rows), tl.load(max_center_error), width)
    columns = tl.arange(0, center_step)

    first_key = tl.full([row_step], _LARGEST_BOUND, tl.float32).to(tl.uint32, bitcast=True)
    second_key = first_key
    third_key = first_key
    first_tile = tl.zeros([row_step], tl.int32)
    second_tile = first_tile
    for tile in range(0, n_centers, center_step):
        bounds = compute_shifted_bounds(
            row_directions + rows * width,
            norms,
            dot_errors,
            center_directions,
            center_norms,
            tile + columns,
            n_centers,
            width,
            feature_step,
        )
        keys = bounds.to(tl.uint32, bitcast=True) & (2**32 - center_step)
        keys |= columns[None, :].to(tl.uint32)
        min_key = tl.zeros([row_step], tl.uint32)
        for _ in tl.static_range(3):
            # Keys below min_key, which have been inserted, wrap around to the highest values.
            key = tl.min(keys - min_key[:, None], axis=1) + min_key
            min_key = key + 1
            third_key = tl.minimum(third_key, tl.maximum(second_key, key))
            second_tile = tl.where(key < second_key, tile, second_tile)
            second_tile = tl.where(key < first_key, first_tile, second_tile)
            second_key = tl.minimum(second_key, tl.maximum(first_key, key))
            first_tile = tl.where(key < first_key, tile, first_tile)
            first_key = tl.minimum(first_key, key)

    label = _decode_label(first_key, first_tile, n_centers, center_step)
    center_norm = tl.load(center_norms + label)
    # A center is excluded if its shifted bound exceeds this, the upper bound of the first center.
    threshold = first_key.to(tl.float32, bitcast=True) * (1 + 2 * _INDEX_BITS_SLACK)
    threshold += 4 * center_norm * (norms * dot_errors + center_norm * _FLOAT32_SLACK)
    threshold += _UNDERFLOW_SLACK
    second_bound = second_key.to(tl.float32, bitcast=True)
    third_bound = third_key.to(tl.float32, bitcast=True)
    is_representable = dot_errors < 1
    second_label = _decode_label(second_key, second_tile, n_centers, center_step)
    second_label = tl.where(is_representable & (third_bound > threshold), second_label, UNDECIDED)
    second_label = tl.where(is_representable & (second_bound > threshold), PROVED, second_label)
    second_distance = convert_to_distance_bounds(second_bound, norms, dot_errors, tl.load(scale))
    tl.store(labels + rows, label, is_row)
    tl.store(second_labels + rows, second_label, is_row)
    tl.store(second_distances + rows, tl.where(second_label == PROVED, second_distance, 0), is_row)


@triton.jit
def _decode_label(
    key: tl.tensor, tile: tl.tensor, n_centers: tl.tensor, center_step: tl.constexpr
) -> tl.tensor:
    """Return the center of `key`. The last center replaces the padding, which NaN can select."""
    return tl.minimum(tile + (key & (center_step - 1)).to(tl.int32), n_centers - 1)
