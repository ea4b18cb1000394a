"""Assign rows in device memory to the leaves of a tree of 2-means splits."""

import numpy as np
import torch
import triton
import triton.language as tl

from daskcluster.kernels.gpu.arrays import DeviceRows, TieBreaker
from daskcluster.kernels.gpu.device import use_stream
from daskcluster.kernels.gpu.double_precision import bound_rounding_errors
from daskcluster.kernels.gpu.half_precision import UNDECIDED
from daskcluster.kernels.gpu.launch import choose_tile_shape, launch_kernel
from daskcluster.kernels.gpu.transfer import download, upload


def assign_tree_leaves(
    rows: DeviceRows, centers: np.ndarray, children: np.ndarray, break_ties: TieBreaker
) -> np.ndarray:
    """Return the leaves that `daskcluster.kernels.kmeans.assign_tree_leaves` returns.

    `break_ties` labels the rows that are within float64 rounding of a split's hyperplane.
    """
    n_rows, n_features = rows.shape
    row_step, feature_step = choose_tile_shape(n_features)
    with use_stream():
        leaves = rows.tensor.new_zeros(n_rows, dtype=torch.int32)
        if len(children) > 0:
            device_centers = upload(centers)
            device_children = upload(children.astype(np.int64))
            launch_kernel(
                write_leaves,
                (triton.cdiv(n_rows, row_step),),
                rows.tensor,
                device_centers,
                device_children,
                leaves,
                n_rows,
                len(children) + 1,
                n_features,
                row_step,
                feature_step,
            )
        undecided = torch.nonzero(leaves == UNDECIDED.value)[:, 0]
        if len(undecided) > 0:
            rows.label_on_host(undecided, break_ties, leaves)
        return download(leaves)


@triton.jit(do_not_specialize=["n_rows", "n_leaves"])
def write_leaves(
    values: tl.tensor,
    centers: tl.tensor,
    children: tl.tensor,
    leaves: tl.tensor,
    n_rows: tl.tensor,
    n_leaves: tl.tensor,
    n_features: tl.constexpr,
    row_step: tl.constexpr,
    feature_step: tl.constexpr,
) -> None:
    """Move `row_step` rows from the root to the nearer child, until each is a leaf or undecided."""
    rows = tl.program_id(0).to(tl.int64) * row_step + tl.arange(0, row_step)
    nodes = tl.where(rows < n_rows, 2 * n_leaves - 2, 0).to(tl.int64)
    while tl.max(nodes, axis=0) >= n_leaves:
        is_split = nodes >= n_leaves
        first = tl.load(children + 2 * (nodes - n_leaves), is_split, other=0)
        second = tl.load(children + 2 * (nodes - n_leaves) + 1, is_split, other=0)
        sums = tl.zeros([row_step, feature_step], tl.float64)
        magnitudes = tl.zeros([row_step, feature_step], tl.float64)
        for feature_start in range(0, n_features, feature_step):
            features = feature_start + tl.arange(0, feature_step)[None, :]
            mask = is_split[:, None] & (features < n_features)
            tile = tl.load(values + rows[:, None] * n_features + features, mask, other=0)
            left = tl.load(centers + first[:, None] * n_features + features, mask, other=0)
            right = tl.load(centers + second[:, None] * n_features + features, mask, other=0)
            products = (tile.to(tl.float64) - (left * 0.5 + right * 0.5)) * (right - left)
            sums += products
            magnitudes += tl.abs(products)
        sides = tl.sum(sums, axis=1)
        is_decided = tl.abs(sides) > bound_rounding_errors(tl.sum(magnitudes, axis=1), n_features)
        nearer = tl.where(is_decided, tl.where(sides > 0, second, first), UNDECIDED)
        nodes = tl.where(is_split, nearer, nodes)
    tl.store(leaves + rows, nodes.to(tl.int32), rows < n_rows)
