"""The costs of replacing medoids with candidate rows, for k-medoids.

`daskcluster.kernels` defines tiles, panels and strips.
"""

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.distance import (
    GroupedPoints,
    Tile,
    compute_distance,
    compute_panel_distances,
    convert_reduced_vector,
    flush_partial_sums,
    make_tile,
    sort_points_by_group,
    transpose_rows,
)
from daskcluster.kernels.jit import kernel
from daskcluster.kernels.simd import PANEL_SIZE, round_up

__all__ = ["accumulate_candidate_costs", "compute_swap_cost_changes"]

# Columns of `row_terms`.
_WEIGHT, _NEAREST_DISTANCE, _SECOND_DISTANCE = range(3)
_N_TERMS = 3


def compute_swap_cost_changes(
    candidates: np.ndarray,
    values: np.ndarray,
    labels: np.ndarray,
    row_terms: np.ndarray,
    n_clusters: int,
    metric_code: int,
) -> np.ndarray:
    """Return the terms of the change in cost from swapping any medoid for any candidate.

    As in Schubert and Rousseeuw's FastPAM, one distance between a row and a candidate serves the
    swaps with all medoids.

    Parameters
    ----------
    candidates : ndarray of shape (n_candidates, n_features)
        The rows that may become medoids.
    values : ndarray of shape (n_rows, n_features)
        The rows whose cost is summed, of the same dtype.
    labels : ndarray of shape (n_rows,)
        The index of each row's nearest medoid.
    row_terms : ndarray of shape (n_rows, 3)
        Each row's weight, and its distances to the nearest and the second-nearest medoid.
    n_clusters : int
        The number of medoids.
    metric_code : int
        The metric.

    Returns
    -------
    changes : ndarray of shape (n_clusters + 1, n_candidates)
        The last row is the change from adding the candidate. Row `i` is the further change from
        then removing medoid `i`.
    """
    n_candidates = len(candidates)
    grouped, order = sort_points_by_group(values, labels)
    sorted_terms = np.zeros((len(grouped.points), _N_TERMS), values.dtype)
    sorted_terms[: len(order)] = row_terms.take(order, axis=0)
    tile = make_tile(candidates)
    changes = np.zeros((n_clusters + 1, round_up(n_candidates, tile.n_lanes)))
    _accumulate_swap_changes(
        candidates, np.arange(n_candidates), tile, grouped, sorted_terms, metric_code, changes
    )
    return changes[:, :n_candidates]


@kernel
def _accumulate_swap_changes(
    candidates: np.ndarray,
    candidate_indices: np.ndarray,
    tile: Tile,
    grouped: GroupedPoints,
    row_terms: np.ndarray,
    metric_code: int,
    changes: np.ndarray,
) -> None:
    """Add to `changes`, a tile of candidates at a time. `row_terms` is sorted like `grouped`."""
    points, flush_groups, strip_size = grouped
    stride = changes.shape[1]
    addition_row = len(changes) - 1
    zeros = simd.splat(candidates, 0)
    for start in range(0, len(points), strip_size):
        for first in range(0, len(candidates), simd.get_lane_count(candidates)):
            transpose_rows(candidates, candidate_indices, first, tile.row_offsets, tile.columns)
            addition_sums = removal_sums = zeros
            for first_point in range(start, min(start + strip_size, len(points)), PANEL_SIZE):
                reduced = compute_panel_distances(tile.columns, points, first_point, metric_code)
                for index in range(PANEL_SIZE):
                    offset = _N_TERMS * (first_point + index)
                    weight = simd.get_item(row_terms, offset + _WEIGHT)
                    nearest = simd.get_item(row_terms, offset + _NEAREST_DISTANCE)
                    second = simd.get_item(row_terms, offset + _SECOND_DISTANCE)
                    distances = convert_reduced_vector(reduced[index], metric_code)
                    # This is the row's change if its own medoid is removed. A decrease also happens
                    # if another medoid is removed, but an increase does not.
                    change = simd.minimum(distances, second) - nearest
                    addition_sums = simd.fma(simd.minimum(change, 0), weight, addition_sums)
                    removal_sums = simd.fma(simd.maximum(change, 0), weight, removal_sums)
                    label = simd.get_item(flush_groups, first_point + index)
                    if label >= 0:
                        flush_partial_sums(tile, removal_sums, changes, label * stride + first)
                        addition_offset = addition_row * stride + first
                        flush_partial_sums(tile, addition_sums, changes, addition_offset)
                        addition_sums = removal_sums = zeros


@kernel
def accumulate_candidate_costs(
    values: np.ndarray,
    sample_weight: np.ndarray,
    labels: np.ndarray,
    candidates: np.ndarray,
    candidate_offsets: np.ndarray,
    metric_code: int,
    costs: np.ndarray,
) -> None:
    """Add to `costs` each candidate's weighted distances to the rows of its own cluster.

    `candidates` comes from `pad_centers`. Those of cluster `i` are the rows from
    `candidate_offsets[i]` to `candidate_offsets[i + 1]`.
    """
    for row, label in enumerate(labels):
        for candidate in range(candidate_offsets[label], candidate_offsets[label + 1]):
            distance = compute_distance(values, row, candidates, candidate, metric_code)
            cost = sample_weight[row] * distance
            simd.set_item(costs, candidate, simd.get_item(costs, candidate) + cost)
