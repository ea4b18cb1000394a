"""Greedy k-means++ seeding that scales to many centers by choosing them in batches."""

import numpy as np

from daskcluster.data import Block, upload_blocks
from daskcluster.engine import map_ranges
from daskcluster.kernels.kmeans import select_kmeans_plusplus
from daskcluster.primitives.assignment import assign_block
from daskcluster.primitives.nearest_center import NearestCenterIndex
from daskcluster.runtime import open_context

# With more centers than this, sequential seeding would take longer than Lloyd's algorithm.
_MAX_SEQUENTIAL_CENTERS = 512
_FIRST_BATCH_SIZE = 16  # Chosen sequentially.
_CANDIDATES_PER_CENTER = 4
# A batch is at most this divisor's fraction of the centers chosen, and of those that remain.
_BATCH_DIVISOR = 4
_MIN_REMAINING_CENTERS = 64  # Keeps the last batches from shrinking to single centers.


def kmeans_plusplus_batched(
    values: np.ndarray, weights: np.ndarray, n_clusters: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the indices of `n_clusters` rows of `values` to use as initial centers.

    As in greedy k-means++, candidates are drawn in proportion to their weighted squared distance
    to the nearest center, and those that reduce the inertia most are kept. Up to 512 centers are
    chosen one at a time, and more in batches. Indices repeat if there are too few distinct rows.
    """
    if n_clusters <= _MAX_SEQUENTIAL_CENTERS:
        return select_kmeans_plusplus(values, weights, n_clusters, rng)
    chosen = select_kmeans_plusplus(values, weights, _FIRST_BATCH_SIZE, rng)
    rows = _make_search_block(values)
    _, distances = _find_nearest(rows, values[chosen])
    scale = distances.max() or 1  # Keeps squared distances from overflowing or underflowing.
    while len(chosen) < n_clusters:
        costs = weights * np.square(distances / scale)
        if not costs.any():
            break
        batch_size = _choose_batch_size(len(chosen), n_clusters)
        candidates = _draw_candidates(costs, _CANDIDATES_PER_CENTER * batch_size, rng)

        # A row's gain is credited to its nearest candidate only. Two nearby candidates therefore
        # split their gain, and are rarely both chosen.
        labels, candidate_distances = _find_nearest(rows, values[candidates])
        row_gains = np.maximum(costs - weights * np.square(candidate_distances / scale), 0)
        gains = np.bincount(labels, row_gains, minlength=len(candidates))
        n_accepted = max(min(batch_size, int(np.count_nonzero(gains))), 1)
        accepted = candidates[np.argsort(-gains, kind="stable")[:n_accepted]]

        # Only a row that is closer to some candidate than to its center can change.
        affected = np.flatnonzero(candidate_distances < distances)
        _, accepted_distances = _find_nearest(rows, values[accepted], affected)
        distances[affected] = np.minimum(distances[affected], accepted_distances)
        chosen = np.append(chosen, accepted)
    return np.resize(chosen, n_clusters)


def _choose_batch_size(n_chosen: int, n_clusters: int) -> int:
    """Return the number of centers to add next: few at the start and end, and more between."""
    n_remaining = n_clusters - n_chosen
    batch_size = min(n_chosen, max(n_remaining, _MIN_REMAINING_CENTERS)) // _BATCH_DIVISOR
    return min(batch_size, n_remaining)


def _draw_candidates(costs: np.ndarray, n_candidates: int, rng: np.random.Generator) -> np.ndarray:
    """Return sorted row indices, drawn without replacement in proportion to `costs`."""
    n_candidates = min(n_candidates, int(np.count_nonzero(costs)))
    keys = costs / rng.standard_exponential(len(costs))
    return np.sort(np.argpartition(-keys, n_candidates - 1)[:n_candidates])


def _make_search_block(values: np.ndarray) -> Block:
    """Return `values` as a block, on the GPU if the enclosing job runs there."""
    block = Block.from_array(values)
    with open_context() as context:
        if context.has_local_gpu_job:
            return upload_blocks([block], (len(values), values.shape[1]), values.dtype)
    return block


def _find_nearest(
    rows: Block, centers: np.ndarray, row_indices: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the label of and distance to the nearest center, for all rows or for `row_indices`."""
    index = NearestCenterIndex(centers, rows.values.dtype)
    selection = slice(None) if row_indices is None else row_indices
    if rows.is_on_device:  # Searching all rows is faster than copying some of them.
        assignment, _ = assign_block(rows, index)
        return assignment.labels[selection], assignment.distances[selection].astype(np.float64)
    values = rows.values[selection]

    def search_range(row_range: range) -> tuple[np.ndarray, np.ndarray]:
        block = Block.from_array(values[row_range.start : row_range.stop])
        labels = index.find_labels(block)
        return labels, index.compute_distances(block, labels)

    labels, distances = zip(*map_ranges(search_range, len(values)), strict=True)
    return np.concatenate(labels), np.concatenate(distances)
