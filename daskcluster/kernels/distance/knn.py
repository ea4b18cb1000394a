"""Exact k-nearest-neighbor search by brute force, for a few queries over a block of rows."""

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.distance.packed_centers import PackedCenters
from daskcluster.kernels.distance.partial_distances import (
    bound_rounding_error,
    compute_partial_distances,
    load_translated_tile,
)
from daskcluster.kernels.distance.row_distances import compute_squared_distance
from daskcluster.kernels.distance.tiles import Tile, make_tile
from daskcluster.kernels.jit import inline, kernel
from daskcluster.kernels.metric_codes import MANHATTAN
from daskcluster.kernels.simd import PANEL_SIZE


def find_nearest_rows(
    values: np.ndarray, queries: PackedCenters, n_neighbors: int, metric_code: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the squared distances and the indices of the rows nearest to each query.

    Both have shape (n_queries, n_neighbors), with the nearest row first and ties going to the
    smaller index. With fewer than `n_neighbors` rows, the last distances are infinite. The metric
    is Manhattan for `MANHATTAN` and Euclidean for any other code, and both are squared.
    """
    n_rows = len(values)
    squared_distances = np.full((len(queries.centers_float64), n_neighbors), np.inf)
    indices = np.zeros(squared_distances.shape, np.int64)
    tile = make_tile(values)
    # Tiles are visited in random order. In sorted data, such as a trajectory, each row could
    # otherwise be nearer than all earlier ones, and would have to be inserted.
    tile_starts = np.random.default_rng(0).permutation(np.arange(0, n_rows, tile.n_lanes))
    _search_tiles(
        values,
        np.arange(n_rows),
        tile_starts,
        queries,
        tile,
        int(metric_code),
        squared_distances,
        indices,
    )
    return squared_distances, indices


@kernel
def _search_tiles(
    values: np.ndarray,
    row_indices: np.ndarray,
    tile_starts: np.ndarray,
    queries: PackedCenters,
    tile: Tile,
    metric_code: int,
    squared_distances: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Insert every row that may be nearer than a query's last neighbor so far.

    The filter is a lower bound on the Euclidean distance, and so on the Manhattan distance too.
    """
    n_lanes = simd.get_lane_count(values)
    n_queries, n_neighbors = squared_distances.shape
    for start in tile_starts:
        row_squared_norms = load_translated_tile(tile, values, row_indices, start, queries.origin)
        # The error has one term in |x|^2, subtracted here, and one in the distance, which is
        # covered by enlarging the threshold.
        min_squared_norms = row_squared_norms - bound_rounding_error(
            row_squared_norms, simd.splat(values, 0), queries
        )
        n_tile_rows = min(n_lanes, len(row_indices) - start)
        valid_lanes = (2 << (n_tile_rows - 1)) - 1  # Avoids a shift by 64 for a full tile.
        for first_query in range(0, n_queries, PANEL_SIZE):
            panel_distances = compute_partial_distances(
                tile.columns, queries.panels, queries.squared_norms, first_query
            )
            for index, partial_distances in enumerate(panel_distances):
                query = first_query + index
                if query >= n_queries:
                    continue
                last_squared = simd.get_item(
                    squared_distances, query * n_neighbors + n_neighbors - 1
                )
                threshold = simd.splat(values, last_squared * (1 + 4 * queries.relative_error))
                not_overflowed = simd.to_bitmask(partial_distances < queries.max_value)
                farther = simd.to_bitmask(threshold < partial_distances + min_squared_norms)
                candidates = valid_lanes & ~(farther & not_overflowed)
                while candidates:
                    _insert_if_nearer(
                        values,
                        start + simd.find_first_set(candidates),
                        queries.centers_float64,
                        query,
                        metric_code,
                        squared_distances,
                        indices,
                    )
                    candidates &= candidates - 1


@inline
def _insert_if_nearer(
    values: np.ndarray,
    row: int,
    queries: np.ndarray,
    query: int,
    metric_code: int,
    squared_distances: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Compute a row's float64 distance, and insert it into the query's sorted neighbor list."""
    if metric_code == MANHATTAN:
        distance = 0.0
        for feature in range(values.shape[1]):
            distance += abs(values[row, feature] - queries[query, feature])
        squared_distance = distance * distance
    else:
        squared_distance = compute_squared_distance(values, row, queries, query)
    key = (squared_distance, row)
    rank = squared_distances.shape[1] - 1
    if key < (squared_distances[query, rank], indices[query, rank]):
        while rank and key < (squared_distances[query, rank - 1], indices[query, rank - 1]):
            squared_distances[query, rank] = squared_distances[query, rank - 1]
            indices[query, rank] = indices[query, rank - 1]
            rank -= 1
        squared_distances[query, rank] = squared_distance
        indices[query, rank] = row
