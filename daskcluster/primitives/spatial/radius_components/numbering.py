"""Numbering the clusters in the order of their first core rows, as scikit-learn does.

A cluster's label is the rank of its root key, which is the smallest key of its components. There
can be as many keys as rows, so the client never holds them. It only counts the root keys in each
input block, and a prefix sum gives each block's first label. One task for each block then ranks the
keys in that block, and one task for each bucket collects the labels of its components.
"""

from typing import NamedTuple

import numpy as np

from daskcluster.errors import InputError
from daskcluster.primitives.spatial.buckets import ShuffleStore
from daskcluster.primitives.spatial.radius_components import files
from daskcluster.primitives.spatial.radius_components.bucket_tasks import BucketSummary
from daskcluster.primitives.spatial.radius_components.merging import (
    MergedComponents,
    look_up_sorted,
)
from daskcluster.primitives.spatial.shuffle import ShuffleResult

_MAX_CLUSTERS = int(np.iinfo(np.int32).max)
_PROGRESS_LABEL = "Numbering clusters"


class _BlockRankingTask(NamedTuple):
    """The argument of a task that ranks the component keys in one input block."""

    block_index: int
    id_ranges: np.ndarray  # (n_buckets, 2): the component ids whose keys are in this block
    merged_keys: np.ndarray  # The block's keys that are not root keys
    requested_keys: np.ndarray  # The block's root keys whose labels the client needs, ascending
    first_label: int  # The label of the block's smallest root key


class _ComponentLabelTask(NamedTuple):
    """The argument of a task that collects the labels of one bucket's components."""

    bucket_index: int
    ranges: np.ndarray  # (n_blocks, 2): the bucket's range in each block's file BLOCK_LABELS


def number_clusters(
    shuffle: ShuffleResult, summaries: list[BucketSummary], merged: MergedComponents
) -> int:
    """Write every bucket's file COMPONENT_LABELS, and return the number of clusters.

    Raise `InputError` if there are too many clusters for int32 labels.
    """
    store = shuffle.store
    component_offsets = np.stack([summary.component_offsets for summary in summaries])
    key_counts = np.diff(component_offsets)  # (n_buckets, n_blocks)
    root_keys = np.unique(merged.root_keys)
    merged_keys_by_block = _split_by_block(merged.keys, shuffle.index.block_starts)
    root_keys_by_block = _split_by_block(root_keys, shuffle.index.block_starts)

    n_clusters_by_block = key_counts.sum(axis=0) - [len(keys) for keys in merged_keys_by_block]
    first_labels = np.cumsum([0, *n_clusters_by_block]).tolist()
    n_clusters = first_labels[-1]
    if n_clusters > _MAX_CLUSTERS:
        raise InputError(
            f"There are {n_clusters:,} clusters, too many for int32 labels. Increase the radius "
            "(eps or distance_threshold) or min_samples."
        )

    blocks_with_keys = np.flatnonzero(key_counts.any(axis=0)).tolist()
    block_tasks = [
        _BlockRankingTask(
            block_index=block,
            id_ranges=component_offsets[:, block : block + 2].copy(),
            merged_keys=merged_keys_by_block[block],
            requested_keys=root_keys_by_block[block],
            first_label=first_labels[block],
        )
        for block in blocks_with_keys
    ]
    root_labels_by_block = shuffle.map_items(
        _rank_block_keys, block_tasks, label=_PROGRESS_LABEL, shared=(store,)
    )
    root_labels = np.concatenate([np.empty(0, np.int32), *root_labels_by_block])
    merged_labels = root_labels[np.searchsorted(root_keys, merged.root_keys)]
    store.scratch.write(files.MERGED_KEYS, merged.keys)
    store.scratch.write(files.MERGED_LABELS, merged_labels)

    bucket_tasks = [
        _ComponentLabelTask(index, np.stack([stops - key_counts[index], stops], axis=1))
        for index, stops in enumerate(np.cumsum(key_counts, axis=0))
    ]
    shuffle.map_items(_write_component_labels, bucket_tasks, label=_PROGRESS_LABEL, shared=(store,))
    store.scratch.delete([files.MERGED_KEYS, files.MERGED_LABELS])
    store.delete_files(files.BLOCK_LABELS, blocks_with_keys)
    return n_clusters


def _split_by_block(keys: np.ndarray, block_starts: np.ndarray) -> list[np.ndarray]:
    """Return, for each block, those of the ascending `keys` that are indices of its rows."""
    return np.split(keys, np.searchsorted(keys, block_starts[1:]))


def _rank_block_keys(store: ShuffleStore, task: _BlockRankingTask) -> np.ndarray:
    """Write one block's file BLOCK_LABELS, and return the labels of `task.requested_keys`.

    The file's entries for merged keys are meaningless. `_write_component_labels` replaces them.
    """
    keys = store.read_file_ranges(files.COMPONENT_KEYS, task.id_ranges, np.int64)
    root_keys = np.setdiff1d(keys, task.merged_keys, assume_unique=True)
    root_keys.sort()
    labels = task.first_label + np.searchsorted(root_keys, keys)
    store.write_file(files.BLOCK_LABELS, task.block_index, labels.astype(np.int32))
    return (task.first_label + np.searchsorted(root_keys, task.requested_keys)).astype(np.int32)


def _write_component_labels(store: ShuffleStore, task: _ComponentLabelTask) -> None:
    """Write one bucket's file COMPONENT_LABELS."""
    labels = look_up_sorted(
        keys=store.read_file(files.COMPONENT_KEYS, task.bucket_index, np.int64),
        table_keys=store.scratch.read(files.MERGED_KEYS, np.int64),
        table_values=store.scratch.read(files.MERGED_LABELS, np.int32),
        defaults=store.read_file_ranges(files.BLOCK_LABELS, task.ranges, np.int32),
    )
    store.write_file(files.COMPONENT_LABELS, task.bucket_index, labels)
