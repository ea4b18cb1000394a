"""The assignment step for a binary tree of centers, on the device that holds the block."""

from typing import cast

import numpy as np

from daskcluster.data import Block
from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.distance import pad_centers
from daskcluster.kernels.kmeans import assign_tree_leaves
from daskcluster.kernels.statistics import ClusterSums, accumulate_cluster_sums


def find_tree_leaves(block: Block, centers: np.ndarray, children: np.ndarray) -> np.ndarray:
    """Return the leaf that each row reaches. `assign_tree_leaves` describes the arguments."""

    def descend_on_cpu(values: np.ndarray) -> np.ndarray:
        return assign_tree_leaves(as_readonly_contiguous(values), centers, children)

    if not block.is_on_device:
        return descend_on_cpu(block.values)
    from daskcluster.kernels import gpu  # This imports PyTorch.

    return gpu.assign_tree_leaves(
        cast(gpu.DeviceRows, block.values), centers, children, descend_on_cpu
    )


def sum_labeled_rows(
    block: Block, labels: np.ndarray, centers: np.ndarray
) -> tuple[np.ndarray, ClusterSums]:
    """Return each row's distance to `centers[labels]`, and the sums for each center."""
    if block.is_on_device:
        from daskcluster.kernels import gpu  # This imports PyTorch.

        device_centers = gpu.DeviceCenters(centers)
        return device_centers.sum_labeled_rows(
            cast(gpu.DeviceRows, block.values), block.sample_weight, labels
        )
    distances = np.empty(len(block.values), block.values.dtype)
    sums = accumulate_cluster_sums(
        block.values, block.sample_weight, labels, pad_centers(centers), distances
    )
    return distances, sums
