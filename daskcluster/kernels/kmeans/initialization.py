"""Select initial centers among rows that are in memory.

The rows are transposed once, into `tiles` of shape (n_tiles, n_features, n_lanes). Per-row arrays
have shape (n_tiles, n_lanes), with zeros in the padding. `min_distances` is the squared distance
from each row to its nearest selected center, and the *potential* is its weighted sum.
"""

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.arrays import compute_scale_exponent
from daskcluster.kernels.jit import inline, kernel
from daskcluster.kernels.simd import PANEL_SIZE, ceil_divide, make_aligned_zeros, round_up
from daskcluster.kernels.target import VECTOR_BYTES

_COORDINATE_EXPONENT = 40  # Rows are scaled to below 2**40, so that squares fit in float32.


def select_kmeans_plusplus(
    values: np.ndarray, sample_weight: np.ndarray, n_clusters: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the indices of `n_clusters` rows, selected by greedy k-means++.

    Each step draws a few candidates with probability proportional to weight times squared distance,
    and selects the one that reduces the potential most. Indices can repeat if there are fewer than
    `n_clusters` distinct rows.
    """
    # scikit-learn's number of candidates, rounded up to complete panels.
    n_candidates = round_up(2 + int(np.log(n_clusters)), PANEL_SIZE)
    tiles, min_distances = _make_tiles(values)
    n_tiles, n_features, _ = tiles.shape
    weights = np.zeros_like(min_distances)
    min_weight = np.finfo(weights.dtype).eps ** 2
    weights.flat[: len(values)] = np.maximum(sample_weight / sample_weight.max(), min_weight)
    selected_rows = np.empty(n_clusters, np.intp)
    selected_rows[0] = rng.choice(len(values), p=sample_weight / sample_weight.sum())
    _select_greedily(
        tiles,
        weights,
        min_distances,
        uniforms=rng.random((n_clusters, n_candidates)),
        selected_rows=selected_rows,
        cumulative_potentials=np.empty(n_tiles),
        candidates=np.empty((n_features, n_candidates), tiles.dtype),
        candidate_rows=np.empty(n_candidates, np.intp),
        gains=np.empty(n_candidates),
    )
    return selected_rows


def select_farthest_first(values: np.ndarray, first_row: int, n_clusters: int) -> np.ndarray:
    """Return `n_clusters` row indices: `first_row`, then each row farthest from those before.

    Indices can repeat if there are fewer than `n_clusters` distinct rows.
    """
    tiles, min_distances = _make_tiles(values)
    selected_rows = np.full(n_clusters, first_row)
    # The potentials are not needed, so any array can serve as the weights.
    unused_potentials = np.empty(len(tiles))
    for index in range(1, n_clusters):
        previous_row = selected_rows[index - 1]
        _add_center(tiles, min_distances, min_distances, previous_row, unused_potentials)
        selected_rows[index] = min_distances.argmax()
    return selected_rows


def _make_tiles(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the scaled `tiles`, and `min_distances` before any center is selected."""
    n_rows, n_features = values.shape
    n_lanes = VECTOR_BYTES // values.itemsize
    n_tiles = ceil_divide(n_rows, n_lanes)
    n_full_tiles, n_remaining = divmod(n_rows, n_lanes)
    n_full_rows = n_full_tiles * n_lanes
    tiles = make_aligned_zeros((n_tiles, n_features, n_lanes), values.dtype)
    tiles[:n_full_tiles] = values[:n_full_rows].reshape(-1, n_lanes, n_features).transpose(0, 2, 1)
    tiles[n_full_tiles:, :, :n_remaining] = values[n_full_rows:].T
    np.ldexp(tiles, -compute_scale_exponent(tiles, _COORDINATE_EXPONENT), out=tiles)
    min_distances = make_aligned_zeros((n_tiles, n_lanes), values.dtype)
    min_distances.flat[:n_rows] = np.finfo(values.dtype).max
    return tiles, min_distances


@inline
def _get_coordinate(tiles: np.ndarray, row: int, feature: int) -> float:
    n_features = tiles.shape[1]
    n_lanes = simd.get_lane_count(tiles)
    return simd.get_item(tiles, (row // n_lanes * n_features + feature) * n_lanes + row % n_lanes)


@kernel
def _add_center(
    tiles: np.ndarray,
    weights: np.ndarray,
    min_distances: np.ndarray,
    row: int,
    cumulative_potentials: np.ndarray,
) -> None:
    """Update `min_distances` for a center at `row`, and write the potential up to each tile."""
    n_features = tiles.shape[1]
    n_lanes = simd.get_lane_count(tiles)
    potential = 0.0
    for tile in range(len(tiles)):
        squared = simd.splat(tiles, 0)
        for feature in range(n_features):
            x = simd.load(tiles, (tile * n_features + feature) * n_lanes)
            differences = x - _get_coordinate(tiles, row, feature)
            squared = simd.fma(differences, differences, squared)
        squared = simd.minimum(squared, simd.load(min_distances, tile * n_lanes))
        simd.store(min_distances, tile * n_lanes, squared)
        potential += simd.reduce_sum(squared * simd.load(weights, tile * n_lanes))
        cumulative_potentials[tile] = potential


@inline
def _sample_row(
    weights: np.ndarray,
    min_distances: np.ndarray,
    cumulative_potentials: np.ndarray,
    uniform: float,
) -> int:
    """Map `uniform`, in [0, 1), to a row with probability proportional to its potential."""
    target = uniform * cumulative_potentials[-1]
    low = 0
    high = len(cumulative_potentials) - 1
    while low < high:
        middle = (low + high) // 2
        if cumulative_potentials[middle] > target:
            high = middle
        else:
            low = middle + 1

    # The lanes are summed in another order than before, so the sum may not pass the target. Take
    # the last lane of positive potential that starts at or below it, or else the first such lane.
    tile = low
    n_lanes = min_distances.shape[1]
    cumulative = cumulative_potentials[tile - 1] if tile else 0.0
    selected_lane = -1
    for lane in range(n_lanes):
        potential = weights[tile, lane] * min_distances[tile, lane]
        if potential > 0 and (cumulative <= target or selected_lane < 0):
            selected_lane = lane
        cumulative += potential
    return int(tile * n_lanes + max(selected_lane, 0))


@inline
def _evaluate_candidate_panel(
    tiles: np.ndarray,
    weights: np.ndarray,
    min_distances: np.ndarray,
    candidates: np.ndarray,
    first_candidate: int,
    gains: np.ndarray,
) -> None:
    """Write to `gains` how much each of `PANEL_SIZE` candidates would reduce the potential."""
    n_features = tiles.shape[1]
    n_lanes = simd.get_lane_count(tiles)
    zeros = simd.splat(tiles, 0)
    gain0 = gain1 = gain2 = gain3 = zeros
    for tile in range(len(tiles)):
        squared0 = squared1 = squared2 = squared3 = zeros
        for feature in range(n_features):
            x = simd.load(tiles, (tile * n_features + feature) * n_lanes)
            offset = feature * candidates.shape[1] + first_candidate
            differences0 = x - simd.get_item(candidates, offset)
            differences1 = x - simd.get_item(candidates, offset + 1)
            squared0 = simd.fma(differences0, differences0, squared0)
            squared1 = simd.fma(differences1, differences1, squared1)
            differences2 = x - simd.get_item(candidates, offset + 2)
            differences3 = x - simd.get_item(candidates, offset + 3)
            squared2 = simd.fma(differences2, differences2, squared2)
            squared3 = simd.fma(differences3, differences3, squared3)
        current = simd.load(min_distances, tile * n_lanes)
        weight = simd.load(weights, tile * n_lanes)
        gain0 = simd.fma(simd.maximum(current - squared0, 0), weight, gain0)
        gain1 = simd.fma(simd.maximum(current - squared1, 0), weight, gain1)
        gain2 = simd.fma(simd.maximum(current - squared2, 0), weight, gain2)
        gain3 = simd.fma(simd.maximum(current - squared3, 0), weight, gain3)
    for index, gain in enumerate((gain0, gain1, gain2, gain3)):
        gains[first_candidate + index] = simd.reduce_sum(gain)


@kernel
def _select_greedily(
    tiles: np.ndarray,
    weights: np.ndarray,
    min_distances: np.ndarray,
    uniforms: np.ndarray,
    selected_rows: np.ndarray,
    cumulative_potentials: np.ndarray,
    candidates: np.ndarray,
    candidate_rows: np.ndarray,
    gains: np.ndarray,
) -> None:
    """Fill `selected_rows[1:]` by greedy k-means++. The four arrays after it are workspace.

    `uniforms`, of shape (n_clusters, n_candidates), has a random number in [0, 1) for each draw.
    """
    n_features, n_candidates = candidates.shape
    for index in range(1, len(selected_rows)):
        _add_center(tiles, weights, min_distances, selected_rows[index - 1], cumulative_potentials)
        for candidate in range(n_candidates):
            uniform = uniforms[index, candidate]
            row = _sample_row(weights, min_distances, cumulative_potentials, uniform)
            candidate_rows[candidate] = row
            for feature in range(n_features):
                candidates[feature, candidate] = _get_coordinate(tiles, row, feature)
        for first in range(0, n_candidates, PANEL_SIZE):
            _evaluate_candidate_panel(tiles, weights, min_distances, candidates, first, gains)
        best = 0
        for candidate in range(1, n_candidates):
            if gains[candidate] > gains[best]:
                best = candidate
        selected_rows[index] = candidate_rows[best]
