"""Building the linkage matrix of weighted points in memory.

Each method has its own algorithm, and none needs the whole distance matrix:

single
    The minimum spanning tree.
average, complete
    The nearest-neighbor chain, with as many cached rows of the distance matrix as memory allows.
centroid
    Merging the nearest means, which a k-d tree finds.
ward
    The same in few dimensions. In more, the nearest-neighbor chain if its rows fit in memory.
divisive
    DIANA's splinter groups.
"""

import numpy as np

from daskcluster.errors import RangeError
from daskcluster.kernels.arrays import compute_scale_exponent
from daskcluster.kernels.distance import HALF_SQUARED_EUCLIDEAN, convert_reduced_distances
from daskcluster.kernels.hierarchical import (
    AVERAGE_LINKAGE,
    COMPLETE_LINKAGE,
    WARD_LINKAGE,
    build_linkage_matrix,
    build_sorted_linkage_matrix,
    estimate_log_bytes_per_point,
    get_distance_row_bytes,
    run_diana,
    run_nn_chain,
)
from daskcluster.primitives import Metric
from daskcluster.primitives.proximity import compute_minimum_spanning_tree, merge_centroids
from daskcluster.runtime import open_context

_CHAIN_LINKAGE_CODES = {"average": AVERAGE_LINKAGE, "complete": COMPLETE_LINKAGE}
_MAX_WARD_KDTREE_FEATURES = 10
_MIN_CACHED_ROWS = 128  # Of the distance matrix. With fewer, recomputing rows dominates the time.
_MIN_WARD_CACHED_ROWS = 2  # Ward's linkage recomputes no rows: it switches to the k-d tree.

# With coordinates scaled to just below 2**100, a squared distance times two sums of weights in this
# range can neither overflow nor, for coordinates of that size, underflow.
_MAX_COORDINATE_EXPONENT = 100
_MAX_WEIGHT_EXPONENT = 350
_MIN_WEIGHT = 2.0**-400


def estimate_linkage_point_bytes(n_features: int, method: str) -> int:
    """Return the bytes for each point that `compute_linkage` needs, without optional caching."""
    coordinate_bytes = 36 * n_features  # 4.5 float64 copies: scaled, reordered and k-d tree bounds
    bookkeeping_bytes = 160  # Weights, merges, nearest neighbors and the linkage matrix
    if method not in _CHAIN_LINKAGE_CODES:
        return coordinate_bytes + bookkeeping_bytes
    merge_log_bytes = estimate_log_bytes_per_point(n_features)
    distance_cache_bytes = 8 * _MIN_CACHED_ROWS
    return coordinate_bytes + bookkeeping_bytes + merge_log_bytes + distance_cache_bytes


def compute_linkage(
    points: np.ndarray, weights: np.ndarray, method: str, metric: Metric
) -> np.ndarray:
    """Return the SciPy linkage matrix of `points`, of shape (n_points - 1, 4).

    `points` has the shape (n_points, n_features) and comes from `metric.embed_dataset`. A weight
    counts as that many copies of its point. `method` is one of those in the module's docstring.
    Raise `RangeError` if a point or a weight is not finite.
    """
    # The kernels search for minima without bounds checks, and would not find one among NaN.
    if not (np.isfinite(points).all() and np.isfinite(weights).all()):
        raise RangeError.overflow("weighted sums of rows")
    weights, weight_exponent = _rescale_weights(weights)
    if metric.is_angular:  # Unit vectors are in range already.
        points, height_exponent = points.astype(np.float64), 0
    else:
        points, height_exponent = rescale_points(points)

    if method == "single":
        linkage_matrix = _compute_single_linkage(points, metric)
    elif method == "divisive":
        with np.errstate(over="ignore"):
            unit_weight = float(np.ldexp(1.0, -weight_exponent))  # The rescaled weight of one copy
        splits = run_diana(points, weights, metric.code, unit_weight)
        linkage_matrix = build_sorted_linkage_matrix(*splits)
    elif method == "centroid":
        linkage_matrix = build_linkage_matrix(*_merge_nearest_means(points, weights, ward=False))
    elif method == "ward":
        linkage_matrix = _compute_ward_linkage(points, weights)
        height_exponent += weight_exponent // 2  # Heights grow with the square root of the weights.
    else:
        linkage_matrix = _compute_chain_linkage(points, weights, method, metric)

    with np.errstate(over="ignore"):
        linkage_matrix[:, 2] = np.ldexp(linkage_matrix[:, 2], height_exponent)
    return linkage_matrix


def rescale_points(points: np.ndarray) -> tuple[np.ndarray, int]:
    """Return `points` divided by 2**exponent, in float64, and that exponent.

    The exponent is chosen so that squared distances do not overflow.
    """
    exponent = compute_scale_exponent(points, _MAX_COORDINATE_EXPONENT)
    return np.ldexp(points, -exponent, dtype=np.float64), exponent


def _rescale_weights(weights: np.ndarray) -> tuple[np.ndarray, int]:
    """Return `weights` divided by 2**exponent, and that exponent, which is even.

    A weight below about 1e-225 of the largest is raised to that, so that none is 0.
    """
    exponent = compute_scale_exponent(weights, _MAX_WEIGHT_EXPONENT) // 2 * 2
    return np.maximum(np.ldexp(weights, -exponent), _MIN_WEIGHT), exponent


def _compute_single_linkage(points: np.ndarray, metric: Metric) -> np.ndarray:
    """Return the linkage matrix whose merges are the edges of the minimum spanning tree."""
    edges, reduced_distances = compute_minimum_spanning_tree(points, metric.code)
    order = np.argsort(reduced_distances)
    heights = convert_reduced_distances(reduced_distances.take(order), metric.code)
    return build_linkage_matrix(edges.take(order, axis=0), heights)


def _compute_chain_linkage(
    points: np.ndarray, weights: np.ndarray, method: str, metric: Metric
) -> np.ndarray:
    """Return the linkage matrix of average or complete linkage."""
    n_cached_rows = _choose_cached_row_count(points, method, _MIN_CACHED_ROWS)
    merges = run_nn_chain(points, weights, metric.code, _CHAIN_LINKAGE_CODES[method], n_cached_rows)
    assert merges is not None  # Only Ward's linkage can run out of cached rows.
    return build_sorted_linkage_matrix(*merges)


def _compute_ward_linkage(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the linkage matrix of Ward's linkage."""
    if points.shape[1] > _MAX_WARD_KDTREE_FEATURES:
        n_cached_rows = _choose_cached_row_count(points, "ward", _MIN_WARD_CACHED_ROWS)
        merges = run_nn_chain(points, weights, HALF_SQUARED_EUCLIDEAN, WARD_LINKAGE, n_cached_rows)
        if merges is not None:
            # A cost is half the increase in inertia, and a height is sqrt(2 * increase).
            pairs, costs = merges
            return build_sorted_linkage_matrix(pairs, 2 * np.sqrt(costs))
    return build_linkage_matrix(*_merge_nearest_means(points, weights, ward=True))


def _choose_cached_row_count(points: np.ndarray, method: str, min_rows: int) -> int:
    """Return `min_rows` plus the rows of the distance matrix that fit in the unused memory."""
    n_points, n_features = points.shape
    required_bytes = n_points * estimate_linkage_point_bytes(n_features, method)
    unused_bytes = max(_measure_available_bytes() - required_bytes, 0)
    return min(min_rows + unused_bytes // get_distance_row_bytes(n_points), n_points)


def _measure_available_bytes() -> int:
    """Return the memory that this process can still allocate under its limit."""
    with open_context() as context:
        return context.memory.measure_budget().available_bytes


def _merge_nearest_means(
    points: np.ndarray, weights: np.ndarray, *, ward: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the merges of centroid or Ward's linkage, as pairs of points, and their heights."""
    # A k-d tree cannot separate identical points, so they are merged first, at height 0. Sorting
    # by a random projection makes them adjacent.
    direction = np.random.default_rng(0).random(points.shape[1])
    order = np.einsum("ij,j->i", points, direction).argsort()
    is_first_copy = np.append(True, np.diff(points[order], axis=0).any(axis=1))
    duplicate_pairs = np.column_stack([order[:-1], order[1:]])[~is_first_copy[1:]]
    distinct = order[is_first_copy]
    distinct_weights = np.add.reduceat(weights[order], np.flatnonzero(is_first_copy))
    pairs, heights = merge_centroids(points[distinct], distinct_weights, ward=ward)
    return (
        np.concatenate([duplicate_pairs, distinct[pairs]]),
        np.append(np.zeros(len(duplicate_pairs)), heights),
    )
