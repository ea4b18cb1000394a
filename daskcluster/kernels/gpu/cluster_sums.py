"""Float64 distances and per-cluster sums. No atomic operation is used, so runs repeat exactly.

The rows are sorted by label, and the sorted order is divided into *segments* of equal length, so
that clusters of any sizes keep the GPU evenly loaded. The rows that have both the same label and
the same segment are summed into the *slot* `label + segment`. That index is unique, and the slots
of one cluster are consecutive.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from daskcluster.kernels.gpu.launch import choose_tile_shape, launch_kernel

SEGMENT_ROWS = 256


class ResidualSums(NamedTuple):
    """Float64 statistics of the residuals `x - centers[labels]`."""

    residual_sums: torch.Tensor  #: (n_centers, n_features): weighted.
    weight_in_clusters: torch.Tensor  #: (n_centers,)
    squared_distances: torch.Tensor  #: (n_rows,)


def sum_cluster_residuals(
    values: torch.Tensor, weights: torch.Tensor, labels: torch.Tensor, centers: torch.Tensor
) -> ResidualSums:
    """Sum the rows about `centers[labels]`, reading `values` once."""
    n_rows = len(values)
    n_centers, n_features = centers.shape
    sorted_labels, row_order = labels.sort(stable=True)
    all_labels = torch.arange(n_centers + 1, dtype=labels.dtype, device=labels.device)
    cluster_offsets = torch.searchsorted(sorted_labels, all_labels)

    row_step, feature_step = choose_tile_shape(n_features)
    n_feature_ranges = triton.cdiv(n_features, feature_step)
    n_segments = triton.cdiv(n_rows, SEGMENT_ROWS)
    slot_sums = centers.new_empty((n_centers + n_segments, n_features))
    slot_weights = centers.new_empty(n_centers + n_segments)
    partial_squares = centers.new_empty((n_feature_ranges, n_rows))
    launch_kernel(
        write_slot_sums,
        (n_segments, n_feature_ranges),
        values,
        weights,
        centers,
        sorted_labels,
        row_order,
        cluster_offsets,
        slot_sums,
        slot_weights,
        partial_squares,
        n_rows,
        n_features,
        SEGMENT_ROWS,
        row_step,
        feature_step,
    )
    residual_sums = torch.empty_like(centers)
    weight_in_clusters = centers.new_empty(n_centers)
    launch_kernel(
        write_cluster_sums,
        (n_centers, n_feature_ranges),
        slot_sums,
        slot_weights,
        cluster_offsets,
        residual_sums,
        weight_in_clusters,
        n_features,
        SEGMENT_ROWS,
        4,
        feature_step,
        num_warps=1,
    )
    return ResidualSums(residual_sums, weight_in_clusters, partial_squares.sum(dim=0))


@triton.jit(do_not_specialize=["n_rows"])
def write_slot_sums(
    values: tl.tensor,
    weights: tl.tensor,
    centers: tl.tensor,
    sorted_labels: tl.tensor,
    row_order: tl.tensor,
    cluster_offsets: tl.tensor,
    slot_sums: tl.tensor,
    slot_weights: tl.tensor,
    partial_squares: tl.tensor,
    n_rows: tl.tensor,
    n_features: tl.constexpr,
    segment_rows: tl.constexpr,
    row_step: tl.constexpr,
    feature_step: tl.constexpr,
) -> None:
    """Fill `feature_step` features of one segment's slots, and of its rows' squared distances."""
    segment = tl.program_id(0).to(tl.int64)
    feature_range = tl.program_id(1).to(tl.int64)
    features = tl.program_id(1) * feature_step + tl.arange(0, feature_step)
    is_feature = features < n_features
    start = segment * segment_rows
    segment_stop = tl.minimum(start + segment_rows, n_rows)
    while start < segment_stop:
        label = tl.load(sorted_labels + start).to(tl.int64)
        stop = tl.minimum(tl.load(cluster_offsets + label + 1), segment_stop)
        center = tl.load(centers + label * n_features + features, is_feature, other=0)
        sums = tl.zeros([row_step, feature_step], tl.float64)
        total_weights = tl.zeros([row_step], tl.float64)
        while start < stop:
            positions = start + tl.arange(0, row_step)
            is_row = positions < stop
            rows = tl.load(row_order + positions, is_row, other=0)
            row_weights = tl.load(weights + rows, is_row, other=0)
            mask = is_row[:, None] & is_feature[None, :]
            tile = tl.load(values + rows[:, None] * n_features + features[None, :], mask, other=0)
            residuals = tl.where(mask, tile.to(tl.float64) - center[None, :], 0)
            sums += row_weights[:, None] * residuals
            total_weights += row_weights
            squares = tl.sum(residuals * residuals, axis=1)
            tl.store(partial_squares + feature_range * n_rows + rows, squares, is_row)
            start += row_step
        slot = label + segment
        tl.store(slot_sums + slot * n_features + features, tl.sum(sums, axis=0), is_feature)
        tl.store(slot_weights + slot, tl.sum(total_weights, axis=0), feature_range == 0)
        start = stop


@triton.jit
def write_cluster_sums(
    slot_sums: tl.tensor,
    slot_weights: tl.tensor,
    cluster_offsets: tl.tensor,
    residual_sums: tl.tensor,
    weight_in_clusters: tl.tensor,
    n_features: tl.constexpr,
    segment_rows: tl.constexpr,
    slot_step: tl.constexpr,
    feature_step: tl.constexpr,
) -> None:
    """Add up `feature_step` features of one cluster's slots."""
    label = tl.program_id(0).to(tl.int64)
    features = tl.program_id(1) * feature_step + tl.arange(0, feature_step)
    is_feature = features < n_features
    row_start = tl.load(cluster_offsets + label)
    row_stop = tl.load(cluster_offsets + label + 1)
    start = label + row_start // segment_rows
    stop = tl.where(row_start < row_stop, label + tl.cdiv(row_stop, segment_rows), start)
    sums = tl.zeros([slot_step, feature_step], tl.float64)
    total_weights = tl.zeros([slot_step], tl.float64)
    while start < stop:
        slots = start + tl.arange(0, slot_step)
        is_slot = slots < stop
        mask = is_slot[:, None] & is_feature[None, :]
        sums += tl.load(slot_sums + slots[:, None] * n_features + features[None, :], mask, other=0)
        total_weights += tl.load(slot_weights + slots, is_slot, other=0)
        start += slot_step
    tl.store(residual_sums + label * n_features + features, tl.sum(sums, axis=0), is_feature)
    tl.store(weight_in_clusters + label, tl.sum(total_weights, axis=0), tl.program_id(1) == 0)
