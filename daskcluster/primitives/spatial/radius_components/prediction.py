"""Labeling new rows by their nearest core rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from daskcluster.constants import MIB, NOISE
from daskcluster.data import Block, Dataset, Source
from daskcluster.engine import ResourceEstimate, RowMapSpec, map_rows
from daskcluster.errors import InputError
from daskcluster.kernels.spatial import (
    QueryPacket,
    RadiusPredicate,
    build_kdtree,
    make_query_packet,
    rebuild_kdtree,
    update_min_neighbor_labels,
    update_nearest_labels,
)
from daskcluster.primitives.metric import Metric
from daskcluster.primitives.spatial.bounds import (
    compute_bounds,
    compute_min_box_distances,
    find_points_near_box,
)

# Both are sizes of float64 points. Query blocks are large, since each reads all core rows near it.
_CORE_BATCH_BYTES = 4 * MIB
_QUERY_BLOCK_BYTES = 32 * MIB
_SEARCH_FLOPS_PER_DIMENSION = 5000


class CoreRows(NamedTuple):
    """The core rows of a clustering, bucket by bucket. They can be larger than memory."""

    values: Source  # (n_core, n_features)
    labels: Source  # (n_core,)
    bucket_offsets: np.ndarray  # (n_buckets + 1,): the row at which each bucket starts
    bucket_bounds: np.ndarray  # (n_buckets, n_dimensions, 2)


class _CoreBatch(NamedTuple):
    """Some core rows, prepared for a search by the queries that can be near them."""

    packet: QueryPacket  # The k-d tree of the core rows, and the workspace to search it
    labels: np.ndarray  # In the order of that tree, as float64 for the kernels
    query_indices: np.ndarray  # The query points within the radius of the tree's bounding box


def predict_nearest_core_labels(
    dataset: Dataset, core_rows: CoreRows, metric: Metric, radius: float
) -> Any:
    """Return the label of each row's nearest core row within `radius`, or else `NOISE`.

    Ties go to the lowest label. The result is lazy unless `dataset` is in memory.
    """
    predicate = metric.make_radius_predicate(radius)
    label_map = RowMapSpec(_find_nearest_core_labels, (core_rows, metric, predicate), np.int32)
    estimate = _estimate_resources(metric.get_n_dimensions(dataset.n_features))
    return map_rows(dataset.with_transform(metric.validate_block), label_map, estimate)


def _estimate_resources(n_dimensions: int) -> ResourceEstimate:
    """Return the resources of `_find_nearest_core_labels`."""
    point_bytes = 8 * n_dimensions
    label_bytes = 16  # The lowest and the highest label
    scalar_bytes = label_bytes + 56  # Also distances, indices and the result
    return ResourceEstimate(
        # The query points, their k-d tree and temporary subsets of them
        working_bytes_per_row=4 * point_bytes + scalar_bytes,
        summary_bytes=2 * _CORE_BATCH_BYTES,
        flops_per_row=_SEARCH_FLOPS_PER_DIMENSION * n_dimensions,
        max_block_rows=max(1, _QUERY_BLOCK_BYTES // (point_bytes + label_bytes)),
    )


def _find_nearest_core_labels(
    block: Block, core_rows: CoreRows, metric: Metric, predicate: RadiusPredicate
) -> np.ndarray:
    """Return the label of the nearest core row within the radius, for each row of `block`."""
    points = metric.compute_points(block.values)
    # This sorts `points` in place, so that the queries in one packet are close to each other.
    order = build_kdtree(points)[1]
    n_rows = len(order)

    # Most rows have core neighbors in one cluster at most, and need no nearest neighbor search.
    # For those, the lowest label among the neighbors equals the highest.
    labels, negated_max_labels = np.full((2, n_rows), np.inf)
    for batch in _iter_core_batches(core_rows, points, np.arange(n_rows), metric, predicate):
        queries = batch.query_indices
        update_min_neighbor_labels(batch.packet, batch.labels, points, queries, labels)
        queries = queries[labels[queries] < np.inf]
        update_min_neighbor_labels(batch.packet, -batch.labels, points, queries, negated_max_labels)

    ambiguous = np.flatnonzero(labels < -negated_max_labels)
    labels[ambiguous] = np.inf
    distances = np.full(n_rows, predicate.limit)
    second_distances = np.zeros(n_rows)  # Zeros disable the search for the second nearest row.
    for batch in _iter_core_batches(core_rows, points, ambiguous, metric, predicate):
        update_nearest_labels(
            batch.packet,
            batch.labels,
            points,
            batch.query_indices,
            distances,
            labels,
            second_distances,
        )

    result = np.empty(n_rows, np.int32)
    result[order] = np.where(labels < np.inf, labels, NOISE)
    return result


def _iter_core_batches(
    core_rows: CoreRows,
    points: np.ndarray,
    query_indices: np.ndarray,
    metric: Metric,
    predicate: RadiusPredicate,
) -> Iterator[_CoreBatch]:
    """Yield the core rows that can be neighbors of `points[:, query_indices]`, in batches."""
    if not len(query_indices):
        return
    has_all_points = len(query_indices) == points.shape[1]
    queries = points if has_all_points else points.take(query_indices, axis=1)
    for values, labels in _read_nearby_core_rows(core_rows, compute_bounds(queries), predicate):
        tree, order = rebuild_kdtree(metric.compute_points(values))
        nearby = find_points_near_box(queries, tree.bounds[0], predicate)
        if len(nearby):
            packet = make_query_packet(tree, predicate)
            yield _CoreBatch(packet, labels[order].astype(np.float64), query_indices[nearby])


def _read_nearby_core_rows(
    core_rows: CoreRows, bounds: np.ndarray, predicate: RadiusPredicate
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the values and labels of the buckets within the radius of `bounds`, in batches.

    Raise `InputError` if chunks of a saved model's core rows are missing.
    """
    batch_rows = max(1, _CORE_BATCH_BYTES // (8 * len(bounds)))
    distances = compute_min_box_distances(bounds, core_rows.bucket_bounds, predicate)
    for index in np.flatnonzero(distances <= 1):
        bucket_start, bucket_stop = core_rows.bucket_offsets[index : index + 2].tolist()
        for start in range(bucket_start, bucket_stop, batch_rows):
            stop = min(start + batch_rows, bucket_stop)
            values = core_rows.values.read(start, stop)
            labels = core_rows.labels.read(start, stop)
            # Zarr reads a deleted chunk as its fill value, which is negative or NaN.
            if labels.min() < 0 or np.isnan(values).any():
                raise InputError("The model is damaged: some of its core rows are missing.")
            yield values, labels
