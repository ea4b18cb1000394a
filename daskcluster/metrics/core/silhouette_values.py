"""The silhouette value of each row: (b - a) / max(a, b).

For a row, a is its mean distance to the other rows of its cluster, and b is the smallest of its
mean distances to another cluster. The only row of a cluster has the value 0.

With squared Euclidean distances, the mean distance to a cluster follows from its mean and
variance, so all values take linear time. With other metrics, a batch of query rows is compared
with every row, in one pass for each batch.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from daskcluster.constants import MIB
from daskcluster.data import Block
from daskcluster.engine import ConcatSummary, Pass, PassRunner, add_fields
from daskcluster.errors import RangeError
from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.distance import sum_distances_by_group
from daskcluster.kernels.silhouette import (
    compute_squared_silhouette_samples,
    fill_silhouette_samples,
)
from daskcluster.metrics.core.cluster_moments import ClusterMoments
from daskcluster.primitives import Metric, as_float64
from daskcluster.runtime import ProgressStatus

BATCH_BYTES = 4 * MIB  #: The size of one pass's query rows and their distance sums.
N_SILHOUETTE_BINS = 200  #: The resolution of a silhouette plot.

_MIN_BATCH_ROWS = 16
_MIN_FLOAT32_SQUARE = 1e-24  # The range of mean squared distances that is safe in float32.
_MAX_FLOAT32_SQUARE = 1e30
# In standard deviations from the origin. float32 rounds a more distant mean too coarsely.
_MAX_FLOAT32_MEAN_NORM = 10
_UNKNOWN_CODE = -1


class SilhouetteBatch(NamedTuple):
    """The silhouette values of some rows. All fields have shape (n_rows,)."""

    row_indices: np.ndarray
    codes: np.ndarray  #: Each row's cluster, as an index into `ClusterMoments.labels`.
    silhouettes: np.ndarray


class SilhouetteHistogram(NamedTuple):
    """The distribution of the silhouette values in each cluster."""

    sums: np.ndarray  #: (n_clusters,)
    histograms: np.ndarray  #: (n_clusters, n_bins): counts in equal bins from -1 to 1.

    @classmethod
    def from_values(
        cls, silhouettes: np.ndarray, codes: np.ndarray, n_clusters: int, n_bins: int
    ) -> Self:
        """Summarize the `silhouettes` of rows whose clusters are `codes`."""
        bins = np.minimum((silhouettes + 1) * (n_bins / 2), n_bins - 1).astype(np.intp)
        counts = np.bincount(codes * n_bins + bins, minlength=n_clusters * n_bins)
        sums = np.bincount(codes, silhouettes, minlength=n_clusters)
        return cls(sums, counts.reshape(n_clusters, n_bins))

    def merge(self, other: Self) -> Self:
        """Return the distribution over the rows of both summaries."""
        return add_fields(self, other)


def compute_sqeuclidean_silhouettes(
    values: np.ndarray, codes: np.ndarray, moments: ClusterMoments
) -> tuple[np.ndarray, np.ndarray]:
    """Compute silhouette values under the squared Euclidean distance, from the moments alone.

    `codes` has the cluster of each row of `values`, as an index into `moments.labels`.

    Returns
    -------
    silhouettes : ndarray of shape (n_rows,)
    distance_sums : ndarray of shape (n_clusters,)
        A by-product: each cluster's sum of unsquared distances from these rows to its mean.
    """
    means = moments.means
    variances = moments.scatters.sum(axis=1) / moments.sizes
    is_near_origin = (np.square(means).sum(axis=1) <= _MAX_FLOAT32_MEAN_NORM**2 * variances).all()
    if not (is_near_origin and _is_in_float32_range(moments)):
        values = as_float64(values)
    silhouettes, distance_sums = compute_squared_silhouette_samples(
        values, codes, means, variances, moments.sizes
    )
    _check_no_overflow(silhouettes)
    return silhouettes, distance_sums


def iter_all_silhouettes(
    runner: PassRunner, moments: ClusterMoments, metric: Metric
) -> Iterator[SilhouetteBatch]:
    """Yield the silhouette values of all rows in order, by comparing all pairs."""
    dataset = runner.dataset
    rows_per_fetch = max(_choose_batch_size(runner, moments), BATCH_BYTES // dataset.row_bytes)
    status = ProgressStatus("Fetching rows")
    for start in range(0, dataset.n_rows, rows_per_fetch):
        fetched = runner.run_pass(
            Pass(_copy_row_range, start, start + rows_per_fetch, status=status)
        )
        values, row_indices = fetched.parts
        yield from iter_query_silhouettes(runner, moments, values, row_indices, metric)


def iter_query_silhouettes(
    runner: PassRunner,
    moments: ClusterMoments,
    values: np.ndarray,
    row_indices: np.ndarray,
    metric: Metric,
) -> Iterator[SilhouetteBatch]:
    """Yield the exact silhouettes of the dataset's rows `row_indices`, which hold `values`."""
    if not _is_in_float32_range(moments):
        values = as_float64(values)
    sizes = as_readonly_contiguous(moments.sizes)
    batch_size = _choose_batch_size(runner, moments)
    status = ProgressStatus("Computing silhouettes")
    for start in range(0, len(values), batch_size):
        queries = values[start : start + batch_size]
        query_indices = row_indices[start : start + batch_size]
        distance_sums, codes = runner.run_pass(
            Pass(_sum_distances, queries, query_indices, moments.labels, metric, status=status)
        )
        mean_distances = as_readonly_contiguous(distance_sums.T / sizes)
        silhouettes = np.empty(len(codes))
        fill_silhouette_samples(mean_distances, as_readonly_contiguous(codes), sizes, silhouettes)
        _check_no_overflow(silhouettes)
        yield SilhouetteBatch(query_indices, codes, silhouettes)


class _QueryDistances(NamedTuple):
    """The summary of a pass that compares query rows with all rows."""

    sums: np.ndarray  #: (n_clusters, n_queries): distances summed over each cluster's rows.
    codes: np.ndarray  #: (n_queries,): the cluster of each query among the summarized rows.

    def merge(self, other: Self) -> _QueryDistances:
        # A query is in exactly one block, and its code is greater than _UNKNOWN_CODE.
        return _QueryDistances(self.sums + other.sums, np.maximum(self.codes, other.codes))


def _sum_distances(
    block: Block, queries: np.ndarray, query_indices: np.ndarray, labels: np.ndarray, metric: Metric
) -> _QueryDistances:
    """Sum each query's distances to the block's rows by cluster, and look up its own cluster."""
    codes = block.labels[0].recode(labels)
    values = np.asarray(block.values, queries.dtype)
    sums = sum_distances_by_group(
        as_readonly_contiguous(queries), values, codes, len(labels), metric.code
    )
    row_indices = block.get_row_indices()
    positions = np.minimum(np.searchsorted(row_indices, query_indices), len(row_indices) - 1)
    is_in_block = row_indices[positions] == query_indices
    return _QueryDistances(sums, np.where(is_in_block, codes[positions], _UNKNOWN_CODE))


def _copy_row_range(block: Block, start: int, stop: int) -> ConcatSummary:
    """Return copies of the values and indices of the block's rows from `start` to `stop`."""
    row_indices = block.get_row_indices()
    first, last = np.searchsorted(row_indices, [start, stop])
    return ConcatSummary([block.values[first:last].copy(), row_indices[first:last].copy()])


def _choose_batch_size(runner: PassRunner, moments: ClusterMoments) -> int:
    """Return the number of queries whose float64 values and distance sums fit in `BATCH_BYTES`."""
    query_bytes = 8 * (runner.dataset.n_features + len(moments.labels))
    return max(_MIN_BATCH_ROWS, BATCH_BYTES // query_bytes)


def _is_in_float32_range(moments: ClusterMoments) -> bool:
    """Return whether float32 can represent the squared distances within and between clusters."""
    scatters = moments.scatters.sum(axis=1)  # Each cluster's sum of squared deviations.
    max_square = scatters.max() + np.square(moments.centered_means).sum(axis=1).max()
    min_variance = (scatters / moments.sizes)[scatters > 0].min(initial=1)
    # For clusters without variance, the magnitude of their means sets the scale of the distances.
    constant_means = abs(moments.means[scatters == 0])
    min_mean = constant_means[constant_means > 0].min(initial=1)
    min_square = min(min_variance, min_mean**2)
    return bool(min_square > _MIN_FLOAT32_SQUARE and max_square < _MAX_FLOAT32_SQUARE)


def _check_no_overflow(silhouettes: np.ndarray) -> None:
    """Raise RangeError if a value is NaN, which only infinite distances cause."""
    if np.isnan(silhouettes.sum()):
        raise RangeError.overflow()
