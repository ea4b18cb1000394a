"""Axis-aligned bounding boxes.

A box is an array of shape (n_dimensions, 2) with the minimum and maximum of each coordinate.
"""

import numpy as np

from daskcluster.kernels.spatial import RadiusPredicate


def compute_bounds(points: np.ndarray) -> np.ndarray:
    """Return the bounding box of `points`, which have the shape (n_dimensions, n_points)."""
    return np.stack([points.min(axis=1), points.max(axis=1)], axis=1)


def compute_min_box_distances(
    bounds: np.ndarray, other_bounds: np.ndarray, predicate: RadiusPredicate
) -> np.ndarray:
    """Return the smallest distance from the box `bounds` to each box in `other_bounds`.

    `other_bounds` has the shape (..., n_dimensions, 2), and the result has its leading axes.
    Distances are relative to the radius: above 1, the two boxes contain no pair of neighbors.
    """
    with np.errstate(over="ignore"):
        separations = np.maximum(
            other_bounds[..., 0] - bounds[:, 1], bounds[:, 0] - other_bounds[..., 1]
        )
    return predicate.compute_relative_distances(np.maximum(separations, 0))


def compute_max_box_distances(
    bounds: np.ndarray, other_bounds: np.ndarray, predicate: RadiusPredicate
) -> np.ndarray:
    """Return the largest distance from the box `bounds` to each box in `other_bounds`.

    Shapes and units are those of `compute_min_box_distances`. At 1 or below, every point of one
    box is a neighbor of every point of the other.
    """
    extents = np.maximum(other_bounds[..., 1] - bounds[:, 0], bounds[:, 1] - other_bounds[..., 0])
    return predicate.compute_relative_distances(extents)


def find_points_near_box(
    points: np.ndarray, bounds: np.ndarray, predicate: RadiusPredicate
) -> np.ndarray:
    """Return the indices of the points inside `bounds` when it is widened by the radius.

    These include all points that have a neighbor in the box.
    """
    with np.errstate(over="ignore"):
        lower = bounds[:, :1] - predicate.radius
        upper = bounds[:, 1:] + predicate.radius
    return np.flatnonzero(((points >= lower) & (points <= upper)).all(axis=0))
