"""Choosing, from a sample, axis-aligned splits that divide space into regions of equal size.

The size of a region is its number of rows. `kernels.spatial.assign_regions` applies the splits.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskcluster.kernels.spatial import RadiusPredicate, SplitTree, assign_regions
from daskcluster.primitives.spatial.bounds import (
    compute_max_box_distances,
    compute_min_box_distances,
)

_MAX_POINTS_FOR_WIDTHS = 256
_OUTLIER_DIVISOR = 10  # A dimension's width excludes 1/10 of the points at each end.


class _Split(NamedTuple):
    """A test that sends the points with `point[dimension] > threshold` to the upper child."""

    dimension: int
    threshold: float


@dataclass
class _Node:
    """A node under construction. `SplitTree` encodes a leaf as its own child, at infinity."""

    children: tuple[int, int]
    dimension: int = 0
    threshold: float = np.inf
    region: int = 0


def build_split_tree(points: np.ndarray, n_regions: int) -> SplitTree:
    """Return a tree that divides the sample `points` into about `n_regions` equal parts.

    `points` has the shape (n_dimensions, n_points). Identical points are never separated, so the
    tree can have fewer regions than requested, and larger ones.
    """
    points_per_region = points.shape[1] / n_regions
    nodes = [_Node(children=(0, 0))]
    stack = [(nodes[0], points, 0)]
    n_leaves = max_depth = 0
    while stack:
        node, node_points, depth = stack.pop()
        n_parts = round(node_points.shape[1] / points_per_region) if n_regions > 1 else 1
        split = _choose_split(node_points, (n_parts // 2) / n_parts) if n_parts > 1 else None
        if split is None:
            node.region = n_leaves
            n_leaves += 1
            max_depth = max(max_depth, depth)
            continue
        lower, upper = len(nodes), len(nodes) + 1
        nodes += [_Node(children=(lower, lower)), _Node(children=(upper, upper))]
        node.dimension, node.threshold = split
        node.children = (lower, upper)
        is_upper = node_points[split.dimension] > split.threshold
        stack.append((nodes[upper], node_points[:, is_upper], depth + 1))
        stack.append((nodes[lower], node_points[:, ~is_upper], depth + 1))
    return SplitTree(
        np.array([node.dimension for node in nodes]),
        np.array([node.threshold for node in nodes]),
        np.array([node.children for node in nodes]),
        np.array([node.region for node in nodes]),
        max_depth,
    )


def _choose_split(points: np.ndarray, lower_fraction: float) -> _Split | None:
    """Return the split of the widest dimension that has about `lower_fraction` of `points` below.

    Return None if all points are identical.
    """
    dimension = _find_widest_dimension(points)
    coordinates = np.sort(points[dimension])
    candidates = np.flatnonzero(coordinates[1:] > coordinates[:-1])
    if not len(candidates):
        return None
    last_lower = candidates[abs(candidates + 1 - lower_fraction * len(coordinates)).argmin()]
    lower, upper = coordinates[last_lower], coordinates[last_lower + 1]
    midpoint = lower / 2 + upper / 2
    # The midpoint of two adjacent floats can round to `upper`, which would not separate them.
    return _Split(dimension, float(midpoint if midpoint < upper else lower))


def _find_widest_dimension(points: np.ndarray) -> int:
    """Return the dimension with the largest range, ignoring outliers unless only they differ."""
    stride = points.shape[1] // _MAX_POINTS_FOR_WIDTHS + 1
    subsample = np.sort(points[:, ::stride], axis=1)
    n_outliers = subsample.shape[1] // _OUTLIER_DIVISOR
    # Halving before the subtraction prevents overflow.
    half_widths = subsample[:, -n_outliers - 1] / 2 - subsample[:, n_outliers] / 2
    if not half_widths.any():
        half_widths = points.max(axis=1) / 2 - points.min(axis=1) / 2
    return int(half_widths.argmax())


def estimate_compared_pair_fraction(
    tree: SplitTree, points: np.ndarray, predicate: RadiusPredicate
) -> float:
    """Estimate, from the sample `points`, the fraction of all pairs whose distance is needed.

    The pairs between two regions need no distance if the regions' bounding boxes are entirely
    beyond the radius of each other, or entirely within it.
    """
    _, offsets, region_bounds = assign_regions(tree, points, 0.0)
    region_fractions = np.diff(offsets[::2]) / points.shape[1]
    pair_fraction = 0.0
    for fraction, bounds in zip(region_fractions, region_bounds, strict=True):
        min_distances = compute_min_box_distances(bounds, region_bounds, predicate)
        max_distances = compute_max_box_distances(bounds, region_bounds, predicate)
        is_compared = (min_distances <= 1) & (max_distances > 1)
        pair_fraction += fraction * region_fractions[is_compared].sum()
    return pair_fraction
