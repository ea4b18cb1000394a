"""Assign points to the regions of a binary tree of axis-aligned splits."""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.jit import kernel
from daskcluster.kernels.spatial.kdtree import LOWER, UPPER

_STRIP_POINTS = 512


class SplitTree(NamedTuple):
    """A binary tree that partitions space into regions. The root is node 0.

    From node `i`, a point `x` goes to `children[i, 1]` if `x[features[i]] > thresholds[i]`, and
    otherwise to `children[i, 0]`. A leaf has an infinite threshold and is its own child, so every
    point can take exactly `depth` steps.
    """

    features: np.ndarray  # (n_nodes,)
    thresholds: np.ndarray  # (n_nodes,)
    children: np.ndarray  # (n_nodes, 2)
    regions: np.ndarray  # (n_nodes,): the region index of each leaf
    depth: int

    @property
    def n_regions(self) -> int:
        """The number of regions."""
        return int(self.regions.max()) + 1


def assign_regions(
    split_tree: SplitTree, points: np.ndarray, radius: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort points by region, with each region's interior points before its boundary points.

    A boundary point is within `radius` of a split on the path to its region. `points` has shape
    (n_features, n_points), and is not modified.

    Returns
    -------
    order : ndarray of shape (n_points,)
        The stable permutation that sorts the points.
    offsets : ndarray of shape (2 * n_regions + 1,)
        In `order`, the interior of region `r` starts at `offsets[2 * r]`, and its boundary points
        start at `offsets[2 * r + 1]`.
    bounds : ndarray of shape (n_regions, n_features, 2)
        The lower and upper bounds of each region's points; `(inf, -inf)` if it has none.
    """
    n_features, n_points = points.shape
    n_regions = split_tree.n_regions
    sort_keys = np.zeros(n_points, np.int32)
    order = np.empty(n_points, np.int32)
    is_boundary = np.empty(_STRIP_POINTS, np.int32)
    offsets = np.zeros(2 * n_regions + 2, np.int64)
    bounds = np.empty((n_regions, n_features, 2))
    bounds[..., LOWER] = np.inf
    bounds[..., UPPER] = -np.inf
    _sort_by_region(split_tree, points, radius, sort_keys, is_boundary, offsets, bounds, order)
    return order, offsets[:-1], bounds


@kernel
def _sort_by_region(
    split_tree: SplitTree,
    points: np.ndarray,
    radius: float,
    sort_keys: np.ndarray,
    is_boundary: np.ndarray,
    offsets: np.ndarray,
    bounds: np.ndarray,
    order: np.ndarray,
) -> None:
    """Fill `order`, `offsets` and `bounds` by a counting sort on `2 * region + is_boundary`."""
    n_features, n_points = points.shape
    current_nodes = sort_keys  # Each point's node, until its key replaces that.
    for start in range(0, n_points, _STRIP_POINTS):
        stop = min(start + _STRIP_POINTS, n_points)
        for index in range(_STRIP_POINTS):
            is_boundary[index] = 0

        # The points of a strip descend level by level, so that their dependent loads overlap.
        for _ in range(split_tree.depth):
            for point in range(start, stop):
                node = simd.get_item(current_nodes, point)
                feature = simd.get_item(split_tree.features, node)
                x = simd.get_item(points, feature * n_points + point)
                difference = x - simd.get_item(split_tree.thresholds, node)
                is_near = simd.get_item(is_boundary, point - start) | (abs(difference) <= radius)
                simd.set_item(is_boundary, point - start, is_near)
                child = simd.get_item(split_tree.children, 2 * node + (difference > 0))
                simd.set_item(current_nodes, point, child)

        for point in range(start, stop):
            region = simd.get_item(split_tree.regions, simd.get_item(current_nodes, point))
            key = 2 * region + simd.get_item(is_boundary, point - start)
            simd.set_item(sort_keys, point, key)
            simd.set_item(offsets, key + 2, simd.get_item(offsets, key + 2) + 1)

        for feature in range(n_features):
            for point in range(start, stop):
                x = simd.get_item(points, feature * n_points + point)
                region = simd.get_item(sort_keys, point) >> 1
                bounds_offset = 2 * (region * n_features + feature)
                if x < simd.get_item(bounds, bounds_offset + LOWER):
                    simd.set_item(bounds, bounds_offset + LOWER, x)
                if x > simd.get_item(bounds, bounds_offset + UPPER):
                    simd.set_item(bounds, bounds_offset + UPPER, x)

    # The counts are stored at key + 2, so their prefix sums leave each key's start at key + 1. That
    # entry serves as the write cursor, and ends at the start of the next key.
    for index in range(2, len(offsets)):
        offsets[index] += offsets[index - 1]
    for point in range(n_points):
        cursor = simd.get_item(sort_keys, point) + 1
        simd.set_item(order, simd.get_item(offsets, cursor), point)
        simd.set_item(offsets, cursor, simd.get_item(offsets, cursor) + 1)
