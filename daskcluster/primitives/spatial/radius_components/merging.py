"""Joining the local components that have neighboring rows across buckets.

Tasks find *links*: pairs of component keys that are in the same cluster. The client joins them with
union-find, so its memory grows only with the number of components that cross a bucket's boundary.
"""

from typing import NamedTuple, Self

import numpy as np

from daskcluster.kernels.arrays import compress_paths, make_disjoint_sets, union_pairs
from daskcluster.kernels.spatial import build_presorted_kdtree, make_query_packet, union_neighbors
from daskcluster.primitives.spatial.buckets import Bucket, ShuffleStore
from daskcluster.primitives.spatial.radius_components import files
from daskcluster.primitives.spatial.radius_components.bucket_tasks import BucketSummary
from daskcluster.primitives.spatial.shuffle import ShuffleResult

# Each iteration compares every bucket with one slice of its neighbors, nearest first. With a
# large radius, the first ones put most other pairs of buckets in one cluster, so those are skipped.
_NEIGHBOR_SLICES = (slice(0, 1), slice(1, 8), slice(8, None))

_NO_COMMON_ROOT = -1


class MergedComponents(NamedTuple):
    """The components that are in the same cluster as a component with a smaller key."""

    keys: np.ndarray  # Ascending
    root_keys: np.ndarray  # For each of those, the smallest key in its cluster

    @classmethod
    def from_links(cls, links: np.ndarray) -> Self:
        """Join the pairs of keys in `links`, which has the shape (n_links, 2)."""
        keys, pairs = np.unique(links, return_inverse=True)
        parents = make_disjoint_sets(len(keys))
        union_pairs(parents, pairs.reshape(-1, 2))
        compress_paths(parents)  # The root of a set is its smallest element.
        is_merged = parents != np.arange(len(parents))
        return cls(keys[is_merged], keys[parents[is_merged]])

    def to_links(self) -> np.ndarray:
        """Return links from which `from_links` gives the same clusters."""
        return np.stack([self.keys, self.root_keys], axis=1)


class _BucketPairs(NamedTuple):
    """The argument of one task: a bucket, and the buckets to compare it with."""

    bucket_index: int
    other_indices: np.ndarray


def merge_components(shuffle: ShuffleResult, summaries: list[BucketSummary]) -> MergedComponents:
    """Find all local components that are connected across buckets."""
    buckets = shuffle.index.buckets
    merged = MergedComponents.from_links(np.empty((0, 2), np.int64))
    for neighbor_slice in _NEIGHBOR_SLICES:
        tasks = _select_bucket_pairs(buckets, summaries, merged, neighbor_slice)
        new_links = shuffle.map_items(
            _find_links,
            tasks,
            label="Merging components",
            shared=(shuffle.store,),
            row_counts=[buckets[task.bucket_index].n_rows for task in tasks],
        )
        merged = MergedComponents.from_links(np.concatenate([merged.to_links(), *new_links]))
    return merged


def _select_bucket_pairs(
    buckets: list[Bucket],
    summaries: list[BucketSummary],
    merged: MergedComponents,
    neighbor_slice: slice,
) -> list[_BucketPairs]:
    """Return the pairs of buckets that can add a link, within `neighbor_slice` of the neighbors.

    Each pair belongs to the bucket with the higher index. It is skipped if the boundary components
    of both buckets are known to be all in one cluster.
    """
    can_link = np.array([summary.has_boundary_core_rows for summary in summaries])
    roots = np.array([_find_common_root(summary.boundary_keys, merged) for summary in summaries])
    tasks = []
    for bucket in buckets:
        if not can_link[bucket.index]:
            continue
        neighbors = bucket.neighbors
        others = neighbors[(neighbors < bucket.index) & can_link[neighbors]][neighbor_slice]
        if roots[bucket.index] != _NO_COMMON_ROOT:
            others = others[roots[others] != roots[bucket.index]]
        if len(others):
            tasks.append(_BucketPairs(bucket.index, others))
    return tasks


def _find_common_root(keys: np.ndarray | None, merged: MergedComponents) -> int:
    """Return the root key that all of `keys` have so far, or `_NO_COMMON_ROOT`."""
    if keys is None:
        return _NO_COMMON_ROOT
    roots = np.unique(look_up_sorted(keys, merged.keys, merged.root_keys, defaults=keys))
    return int(roots[0]) if len(roots) == 1 else _NO_COMMON_ROOT


def look_up_sorted(
    keys: np.ndarray, table_keys: np.ndarray, table_values: np.ndarray, defaults: np.ndarray
) -> np.ndarray:
    """Return the table's value for each of `keys`, or its entry of `defaults` if it has none.

    `table_keys` must be ascending.
    """
    if not len(table_keys):
        return defaults
    indices = np.minimum(np.searchsorted(table_keys, keys), len(table_keys) - 1)
    return np.where(table_keys[indices] == keys, table_values[indices], defaults)


def _find_links(store: ShuffleStore, pairs: _BucketPairs) -> np.ndarray:
    """Return enough links to join all neighboring components, as (n_links, 2) keys.

    The bucket `pairs.bucket_index` is compared with each of `pairs.other_indices`.
    """
    tagged_dtype = files.make_tagged_dtype(store.record_dtype)
    records = store.read_file(files.BOUNDARY_CORE, pairs.bucket_index, tagged_dtype)
    keys = store.read_file(files.COMPONENT_KEYS, pairs.bucket_index, np.int64)
    points = store.compute_points(records)
    component_ids = records["tag"].astype(np.int64)
    n_local = len(keys)
    parents = make_disjoint_sets(n_local)
    links = []
    packet = None
    for halo in store.iter_halo(files.BOUNDARY_CORE, tagged_dtype, pairs.other_indices, points):
        if packet is None:
            packet = make_query_packet(build_presorted_kdtree(points), store.predicate)
        # Extend the union-find structure by one element for each component of the halo.
        halo_ids, halo_elements = np.unique(halo.records["tag"], return_inverse=True)
        all_parents = np.concatenate([parents, n_local + np.arange(len(halo_ids))])
        union_neighbors(
            packet,
            component_ids,
            halo.points,
            np.arange(len(halo.records)),
            n_local + halo_elements,
            all_parents,
        )
        compress_paths(all_parents)
        parents, halo_roots = all_parents[:n_local], all_parents[n_local:]
        # A root is its set's smallest element, so a linked halo component has a local root.
        is_linked = halo_roots < n_local
        halo_keys = store.read_file(files.COMPONENT_KEYS, halo.bucket_index, np.int64)
        links.append(np.stack([keys[halo_roots[is_linked]], halo_keys[halo_ids[is_linked]]], 1))
    # Two local components are also in one cluster if both link to the same halo component.
    joined = np.flatnonzero(parents != np.arange(n_local))
    links.append(np.stack([keys[parents[joined]], keys[joined]], axis=1))
    return np.concatenate(links)
