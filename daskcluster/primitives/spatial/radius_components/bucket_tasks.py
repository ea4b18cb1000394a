"""The tasks that find the core rows of one bucket, connect them, and label its rows."""

from typing import NamedTuple

import numpy as np

from daskcluster.constants import NOISE
from daskcluster.kernels.arrays import compress_paths, make_disjoint_sets
from daskcluster.kernels.spatial import (
    add_neighbor_weights,
    build_kdtree,
    make_query_packet,
    rebuild_kdtree,
    union_neighbors,
    update_min_neighbor_labels,
)
from daskcluster.primitives.spatial.bounds import find_points_near_box
from daskcluster.primitives.spatial.buckets import Bucket, ShuffleStore
from daskcluster.primitives.spatial.radius_components import files
from daskcluster.primitives.spatial.records import has_weights, take_weights

_MAX_REPORTED_BOUNDARY_KEYS = 64


class BucketSummary(NamedTuple):
    """What the client needs to know about the local components of one bucket."""

    # The number of core rows in each block of `Bucket.block_starts`
    n_core_by_block: np.ndarray
    # For each block of the shuffle, the first component id whose key is in it or a later one.
    # The last of the n_blocks + 1 entries is the number of components.
    component_offsets: np.ndarray
    # The keys of the components that have a boundary row, or None if there are too many to report
    boundary_keys: np.ndarray | None

    @property
    def has_boundary_core_rows(self) -> bool:
        """Whether any core row is a boundary row, without which the bucket can have no link."""
        return self.boundary_keys is None or len(self.boundary_keys) > 0


def estimate_task_bytes_per_row(record_dtype: np.dtype, n_dimensions: int) -> int:
    """Return the peak memory of a task for each row of its bucket, with a halo of equal size."""
    record_bytes = 5 * record_dtype.itemsize  # The bucket, the halo, and the files to write
    point_bytes = 6 * 8 * n_dimensions  # The points of both, their subsets and their k-d trees
    scalar_bytes = 130  # Weights, masks, indices and union-find arrays
    return record_bytes + point_bytes + scalar_bytes


def write_boundary_rows(store: ShuffleStore, bucket: Bucket) -> None:
    """Copy the boundary rows of `bucket` into one file, which other buckets read as their halo."""
    store.write_file(files.BOUNDARY, bucket.index, store.read_boundary_records(bucket))


def find_local_components(
    store: ShuffleStore, min_weight: float, block_starts: np.ndarray, bucket: Bucket
) -> BucketSummary:
    """Find the core rows of `bucket`, and connect those that are neighbors within it.

    Write the bucket's files COMPONENT_KEYS, COMPONENT_IDS, CORE, BOUNDARY_CORE and
    BORDER_CANDIDATES. A core row has neighbors of total weight at least `min_weight`.
    `block_starts` has the first row index of every block of the shuffle.
    """
    records = store.read_records(bucket)
    points = store.compute_points(records)
    # This sorts `points` in place. The per-row arrays below are in that order, and `order` maps
    # their indices to those of `records`.
    tree, order = build_kdtree(points)
    packet = make_query_packet(tree, store.predicate)
    weights = take_weights(records, order)
    is_boundary = bucket.make_boundary_mask()[order]

    # The kernel stops adding to a row's sum when that reaches min_weight.
    neighbor_weights = np.zeros(len(order))
    add_neighbor_weights(
        packet, weights, points, np.arange(len(order)), neighbor_weights, min_weight
    )
    undecided = np.flatnonzero(is_boundary & (neighbor_weights < min_weight))
    _add_halo_weights(store, bucket, points, undecided, neighbor_weights, min_weight)
    is_core = neighbor_weights >= min_weight
    core = np.flatnonzero(is_core)

    # Each core row is one element of a union-find structure.
    parents = make_disjoint_sets(len(core))
    elements = np.full(len(order), files.NOT_CORE)
    elements[core] = parents
    union_neighbors(packet, elements, points, core, elements, parents)
    del packet, tree, points  # Free them before the files are assembled.

    keys, component_ids = _number_components(
        parents, bucket.compute_row_indices(records)[order[core]]
    )
    id_records = np.empty(len(order), files.COMPONENT_ID_DTYPE)
    id_records["row_offset"] = records["row_offset"]
    id_records["component_id"] = files.NOT_CORE
    id_records["component_id"][order[core]] = component_ids
    store.write_file(files.COMPONENT_KEYS, bucket.index, keys)
    store.write_file(files.COMPONENT_IDS, bucket.index, id_records)

    core_records = files.make_tagged_records(records, order[core], component_ids)
    boundary_core = np.flatnonzero(is_boundary[core])
    store.write_file(files.CORE, bucket.index, core_records)
    store.write_file(files.BOUNDARY_CORE, bucket.index, core_records.take(boundary_core))

    is_candidate = ~is_core
    if not has_weights(records):
        # A row that counted only itself is noise. With weights, that would not follow: it can
        # have a neighbor of weight 0 that is a core row.
        is_candidate &= neighbor_weights > weights
    candidates = order[np.flatnonzero(is_candidate)]
    candidate_records = files.make_tagged_records(records, candidates, tags=candidates)
    store.write_file(files.BORDER_CANDIDATES, bucket.index, candidate_records)

    return _summarize_bucket(bucket, block_starts, id_records, keys, component_ids[boundary_core])


def _add_halo_weights(
    store: ShuffleStore,
    bucket: Bucket,
    points: np.ndarray,
    undecided: np.ndarray,
    neighbor_weights: np.ndarray,
    min_weight: float,
) -> None:
    """Add the weights of neighbors in other buckets to `neighbor_weights[undecided]`, in place.

    `undecided` indexes the `points` that are boundary rows and not yet known to be core rows.
    No further bucket is read once all of those sums have reached `min_weight`.
    """
    halos = store.iter_halo(
        files.BOUNDARY, store.record_dtype, bucket.neighbors, points.take(undecided, axis=1)
    )
    for halo in halos:
        tree, order = build_kdtree(halo.points)
        add_neighbor_weights(
            make_query_packet(tree, store.predicate),
            take_weights(halo.records, order),
            points,
            undecided,
            neighbor_weights,
            min_weight,
        )
        undecided = undecided[neighbor_weights[undecided] < min_weight]
        if not len(undecided):
            return


def _number_components(
    parents: np.ndarray, row_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ascending keys of the sets in `parents`, and each element's component id.

    `row_indices` has the input row index of each element. `parents` is compressed in place.
    """
    compress_paths(parents)
    min_row_indices = row_indices.copy()
    np.minimum.at(min_row_indices, parents, row_indices)
    roots = np.flatnonzero(parents == np.arange(len(parents)))
    roots = roots[np.argsort(min_row_indices[roots])]
    id_of_root = np.empty(len(parents), np.int32)
    id_of_root[roots] = np.arange(len(roots))
    return min_row_indices[roots], id_of_root[parents]


def _summarize_bucket(
    bucket: Bucket,
    block_starts: np.ndarray,
    id_records: np.ndarray,
    keys: np.ndarray,
    boundary_component_ids: np.ndarray,
) -> BucketSummary:
    """Return the summary of a bucket, given the component id of each of its boundary core rows."""
    first_records = np.cumsum(bucket.n_rows_by_block) - bucket.n_rows_by_block
    is_core = id_records["component_id"] != files.NOT_CORE
    boundary_keys = keys[np.flatnonzero(np.bincount(boundary_component_ids))]
    return BucketSummary(
        n_core_by_block=np.add.reduceat(is_core, first_records, dtype=np.int32),
        component_offsets=np.append(keys.searchsorted(block_starts), len(keys)).astype(np.int32),
        boundary_keys=boundary_keys if len(boundary_keys) <= _MAX_REPORTED_BOUNDARY_KEYS else None,
    )


def label_bucket_rows(store: ShuffleStore, bucket: Bucket) -> int:
    """Write the file LABELS of `bucket`, and return its number of noise rows.

    A core row gets the label of its component. Any other row gets the lowest label among its core
    neighbors, which is the result of scikit-learn's scan order, or else `NOISE`.
    """
    id_records = store.read_file(files.COMPONENT_IDS, bucket.index, files.COMPONENT_ID_DTYPE)
    component_labels = store.read_file(files.COMPONENT_LABELS, bucket.index, np.int32)
    results = np.empty(len(id_records), files.LABEL_DTYPE)
    results["row_offset"] = id_records["row_offset"]
    results["is_core"] = id_records["component_id"] != files.NOT_CORE
    # NOT_CORE is -1, and so selects the appended entry.
    results["label"] = np.append(component_labels, np.int32(NOISE)).take(id_records["component_id"])

    tagged_dtype = files.make_tagged_dtype(store.record_dtype)
    candidates = store.read_file(files.BORDER_CANDIDATES, bucket.index, tagged_dtype)
    results["label"][candidates["tag"]] = _find_border_labels(store, bucket, candidates)
    store.write_file(files.LABELS, bucket.index, results)
    return int(np.count_nonzero(results["label"] == NOISE))


def _find_border_labels(store: ShuffleStore, bucket: Bucket, candidates: np.ndarray) -> np.ndarray:
    """Return the lowest label among the core neighbors of each candidate, or `NOISE`."""
    points = store.compute_points(candidates)
    min_labels = np.full(len(candidates), np.inf)  # The kernel holds labels in float64 lanes.
    searched_files = [
        (files.CORE, np.array([bucket.index])),
        (files.BOUNDARY_CORE, bucket.neighbors),
    ]
    for file_name, bucket_indices in searched_files:
        for halo in store.iter_halo(file_name, candidates.dtype, bucket_indices, points):
            component_labels = store.read_file(files.COMPONENT_LABELS, halo.bucket_index, np.int32)
            core_labels = component_labels.astype(np.float64).take(halo.records["tag"])
            tree, order = rebuild_kdtree(halo.points)
            nearby = find_points_near_box(points, tree.bounds[0], store.predicate)
            update_min_neighbor_labels(
                make_query_packet(tree, store.predicate),
                core_labels[order],
                points,
                nearby,
                min_labels,
            )
    return np.where(min_labels < np.inf, min_labels, NOISE)
