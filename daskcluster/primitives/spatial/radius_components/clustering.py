"""The sequence of rounds that finds the radius components, and its result."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskcluster.constants import MISSING
from daskcluster.data import Dataset
from daskcluster.engine import (
    PassRunner,
    TransformedSource,
    compress_rows,
    take_rows,
    to_dask_array,
)
from daskcluster.primitives.metric import Metric
from daskcluster.primitives.spatial.gather import (
    BucketField,
    BucketOrderSource,
    RowOrderSource,
    load_row_order_arrays,
)
from daskcluster.primitives.spatial.radius_components import bucket_tasks, files
from daskcluster.primitives.spatial.radius_components.bucket_tasks import BucketSummary
from daskcluster.primitives.spatial.radius_components.merging import merge_components
from daskcluster.primitives.spatial.radius_components.numbering import number_clusters
from daskcluster.primitives.spatial.radius_components.prediction import CoreRows
from daskcluster.primitives.spatial.records import make_record_dtype
from daskcluster.primitives.spatial.shuffle import ShuffleResult, shuffle_by_region


@dataclass(frozen=True)
class RadiusComponents:
    """The result of `find_radius_components`.

    Attributes
    ----------
    labels : int32 array of shape (n_rows,)
        Each row's cluster, `NOISE` or `MISSING`. It is lazy unless the input is in memory.
    core_mask : bool array of shape (n_rows,)
        Whether each row is a core row. It is lazy if `labels` is.
    core_rows : CoreRows
        The core rows in scratch storage, for `predict_nearest_core_labels`.
    n_clusters, n_noise : int
        The number of clusters and of noise rows.
    runner : PassRunner
        The closed runner of the shuffle, which has the row counts.
    n_passes : int
        The number of passes over the input.
    """

    labels: Any
    core_mask: Any
    core_rows: CoreRows
    n_clusters: int
    n_noise: int
    runner: PassRunner
    n_passes: int
    _dataset: Dataset
    _core_mask_source: RowOrderSource
    _n_core_by_block: np.ndarray

    def select_core_rows(self) -> tuple[Any, Any]:
        """Return the indices and the input values of the core rows, in the order of the input.

        Both are lazy unless the input is in memory.
        """
        if self._dataset.in_memory:
            indices = np.flatnonzero(self.core_mask)
            return indices, take_rows(self._dataset, indices)
        mask, counts = self._core_mask_source, self._n_core_by_block
        values = TransformedSource(self._dataset)
        return compress_rows(mask, counts), compress_rows(mask, counts, values)


def find_radius_components(
    dataset: Dataset, metric: Metric, radius: float, min_weight: float
) -> RadiusComponents:
    """Cluster `dataset` by the connected components of its core rows, in one or two passes.

    Rows are neighbors at a distance of at most `radius`, in the units of `metric`. A core row has
    neighbors with a total weight of at least `min_weight`, counting itself. Clusters are numbered
    in the order of their first core rows, and a border row joins the lowest one next to it.
    """
    task_bytes_per_row = bucket_tasks.estimate_task_bytes_per_row(
        make_record_dtype(dataset), metric.get_n_dimensions(dataset.n_features)
    )
    with shuffle_by_region(
        dataset,
        metric,
        radius,
        task_bytes_per_row=task_bytes_per_row,
        reserved_bytes=_estimate_result_bytes(dataset),
    ) as shuffle:
        summaries = _find_all_local_components(shuffle, min_weight)
        n_clusters = number_clusters(shuffle, summaries, merge_components(shuffle, summaries))
        n_noise = _label_all_rows(shuffle)

        label_source = _open_result_field(shuffle, "label", fill_value=MISSING)
        core_mask_source = _open_result_field(shuffle, "is_core", fill_value=False)
        labels: Any
        core_mask: Any
        if dataset.in_memory:
            labels, core_mask = load_row_order_arrays(shuffle, [label_source, core_mask_source])
            shuffle.delete_bucket_files(files.LABELS)
        else:
            labels, core_mask = to_dask_array(label_source), to_dask_array(core_mask_source)
    return RadiusComponents(
        labels=labels,
        core_mask=core_mask,
        core_rows=_open_core_rows(shuffle, summaries),
        n_clusters=n_clusters,
        n_noise=n_noise,
        runner=shuffle.runner,
        n_passes=shuffle.n_passes,
        # With the checksums, lazy core rows detect an input that changed after the shuffle.
        _dataset=replace(dataset, checksums=shuffle.runner.dataset.checksums),
        _core_mask_source=core_mask_source,
        _n_core_by_block=_count_core_rows_by_block(shuffle, summaries),
    )


def _estimate_result_bytes(dataset: Dataset) -> int:
    """Return the memory of the per-row results, including those of `select_core_rows`."""
    if not dataset.in_memory:
        return 0
    label_bytes, mask_bytes, index_bytes = 4, 1, 8
    value_bytes = max(dataset.source.row_bytes, dataset.row_bytes)
    return dataset.n_rows * (label_bytes + mask_bytes + index_bytes + value_bytes)


def _find_all_local_components(shuffle: ShuffleResult, min_weight: float) -> list[BucketSummary]:
    """Find the core rows and local components of every bucket, and return their summaries.

    This deletes the shuffled rows and the files BOUNDARY, which no later round reads.
    """
    store, block_starts = shuffle.store, shuffle.index.block_starts
    shuffle.map_buckets(
        bucket_tasks.write_boundary_rows, label="Collecting boundary rows", shared=(store,)
    )
    summaries = shuffle.map_buckets(
        bucket_tasks.find_local_components,
        label="Finding core rows",
        shared=(store, min_weight, block_starts),
    )
    store.delete_block_files(block_starts)
    shuffle.delete_bucket_files(files.BOUNDARY)
    return summaries


def _label_all_rows(shuffle: ShuffleResult) -> int:
    """Write the files LABELS, delete the intermediate files, and return the noise row count."""
    noise_counts = shuffle.map_buckets(
        bucket_tasks.label_bucket_rows, label="Labeling rows", shared=(shuffle.store,)
    )
    shuffle.delete_bucket_files(
        files.COMPONENT_KEYS, files.COMPONENT_IDS, files.BOUNDARY_CORE, files.BORDER_CANDIDATES
    )
    return sum(noise_counts)


def _open_result_field(shuffle: ShuffleResult, field_name: str, fill_value: Any) -> RowOrderSource:
    """Return one field of the files LABELS in row order, with `fill_value` for missing rows."""
    field = BucketField(shuffle.store, files.LABELS, files.LABEL_DTYPE, field_name)
    return RowOrderSource(shuffle, field, fill_value)


def _open_core_rows(shuffle: ShuffleResult, summaries: list[BucketSummary]) -> CoreRows:
    """Return the contents of the files CORE, with component ids translated to labels."""
    store = shuffle.store
    tagged_dtype = files.make_tagged_dtype(store.record_dtype)
    offsets = np.cumsum([0, *(summary.n_core_by_block.sum() for summary in summaries)])
    values = BucketField(store, files.CORE, tagged_dtype, "values")
    component_ids = BucketField(store, files.CORE, tagged_dtype, "tag")
    return CoreRows(
        values=BucketOrderSource(values, offsets),
        labels=BucketOrderSource(component_ids, offsets, lookup_file_name=files.COMPONENT_LABELS),
        bucket_offsets=offsets,
        bucket_bounds=shuffle.index.bounds,
    )


def _count_core_rows_by_block(shuffle: ShuffleResult, summaries: list[BucketSummary]) -> np.ndarray:
    """Return the number of core rows in each input block."""
    index = shuffle.index
    counts = np.zeros(len(index.block_starts), np.int64)
    for bucket, summary in zip(index.buckets, summaries, strict=True):
        counts[index.find_block_indices(bucket)] += summary.n_core_by_block
    return counts
