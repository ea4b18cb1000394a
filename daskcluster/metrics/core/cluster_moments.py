"""The label, size, mean and scatter of each cluster.

They are the first pass of every *internal* score, which is one that needs no true labels.
"""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from daskcluster import io
from daskcluster.base import open_with_fitted_features
from daskcluster.constants import MIB, MIN_DISTANCE, NOISE
from daskcluster.data import Block, Dataset, EncodedLabels
from daskcluster.engine import Pass, PassRunner, ResourceEstimate, open_runner
from daskcluster.errors import ClusterCountError, InputError, RangeError
from daskcluster.kernels.statistics import accumulate_group_sums
from daskcluster.primitives import Moments, pool_moments
from daskcluster.runtime import ProgressStatus

logger = logging.getLogger("daskcluster")

# The number of clusters is unknown before the pass. The first plan allows as many as fit in
# _DEFAULT_SUMMARY_BYTES, and at least _MIN_PLANNED_CLUSTERS.
_DEFAULT_SUMMARY_BYTES = MIB
_MIN_PLANNED_CLUSTERS = 256
_REPLAN_HEADROOM = 1.2  # A new plan allows this many times the clusters seen so far.
_OVERHEAD_BYTES = 64  # For each cluster or row: its label, its count or code, and padding.


class ClusterMoments(NamedTuple):
    """The unweighted moments of each non-empty cluster, sorted by label.

    As in `Moments`, a mean is stored in two terms, `origins` and `shifts`, because their sum would
    be rounded.
    """

    labels: np.ndarray  #: (n_clusters,): numbers or strings.
    sizes: np.ndarray  #: (n_clusters,) int64
    origins: np.ndarray  #: (n_clusters, n_features): the first row of each cluster.
    shifts: np.ndarray  #: (n_clusters, n_features): the means minus `origins`.
    scatters: np.ndarray  #: (n_clusters, n_features): sums of squares about the means.

    @classmethod
    def from_labels(cls, values: np.ndarray, labels: EncodedLabels) -> Self:
        """Compute the moments of `values`, of shape (n_rows, n_features), grouped by `labels`.

        Raises RangeError if a sum of squares overflows.
        """
        sums = accumulate_group_sums(values, labels.codes, len(labels.categories))
        is_nonempty = sums[0] > 0
        sizes, origins, sum_x, sum_x2 = (array[is_nonempty] for array in sums)
        if not np.isfinite(sum_x2).all():
            raise RangeError.overflow()
        shifts = sum_x / sizes[:, None]
        scatters = np.maximum(sum_x2 - shifts * sum_x, 0)
        return cls(labels.categories[is_nonempty], sizes, origins, shifts, scatters)

    def merge(self, other: Self) -> ClusterMoments:
        """Return the moments of the rows of both summaries. `check_range` reports any overflow."""
        labels = np.union1d(self.labels, other.labels)
        left = self._expand_to(labels)
        right = other._expand_to(labels)
        # A cluster that one side lacks takes the other side's origin, so their difference is 0.
        left = left._replace(origin=np.where(left.total_weight > 0, left.origin, right.origin))
        right = right._replace(origin=np.where(right.total_weight > 0, right.origin, left.origin))
        pooled = pool_moments(left, right)
        sizes = pooled.total_weight[:, 0]
        return ClusterMoments(labels, sizes, pooled.origin, pooled.shift, pooled.scatter)

    @property
    def n_rows(self) -> int:
        """The number of rows in all clusters."""
        return int(self.sizes.sum())

    @property
    def means(self) -> np.ndarray:
        """The cluster means, of shape (n_clusters, n_features)."""
        return self.origins + self.shifts

    @property
    def centered_means(self) -> np.ndarray:
        """The cluster means minus the mean of all rows, computed without cancellation."""
        relative_means = self.origins - self.origins[self.sizes.argmax()] + self.shifts
        return np.asarray(relative_means - self.sizes @ relative_means / self.n_rows)

    @property
    def between_scatter(self) -> float:
        """The sum over all rows of the squared distance from cluster mean to overall mean."""
        return self.sizes @ np.square(self.centered_means).sum(axis=1)

    def check_range(self) -> None:
        """Raise RangeError if squared distances that a score depends on overflow or underflow.

        A cluster of tiny values among ordinary clusters is accepted, because its internal
        distances are negligible compared with its distances to the others.
        """
        with np.errstate(over="ignore", invalid="ignore"):
            total_scatter = self.scatters.sum() + self.between_scatter
            if not np.isfinite(4 * total_scatter):  # This bounds every squared pairwise distance.
                raise RangeError.overflow()
        is_tiny = self.scatters.sum(axis=1) < self.sizes * MIN_DISTANCE**2
        # Shifts are not squared, so they reveal distinct rows whose scatter has underflowed to 0.
        if is_tiny.all() and self.shifts.any():
            raise RangeError.underflow()
        # Tiny clusters are also indistinguishable if their means differ only in tiny values.
        means = self.means[is_tiny]
        flushed_means = np.where(abs(means) < MIN_DISTANCE, 0, means)
        if (flushed_means != means).any() and _count_unique(flushed_means) < _count_unique(means):
            raise RangeError.underflow()

    def check_cluster_count(self) -> None:
        """Raise ClusterCountError unless there are from 2 to `n_rows` - 1 clusters."""
        if not 1 < len(self.labels) < self.n_rows:
            raise ClusterCountError(
                f"Number of labels is {len(self.labels)}, among {self.n_rows:,} rows that are not "
                "noise. This score needs at least 2 clusters, and fewer clusters than rows."
            )

    def _expand_to(self, labels: np.ndarray) -> Moments:
        """Return one group for each of `labels`, a sorted superset. Absent clusters have zeros."""
        arrays = [self.sizes[:, None], self.origins, self.shifts, self.scatters]
        if len(labels) == len(self.labels):
            return Moments(*arrays)
        positions = np.searchsorted(labels, self.labels)
        expanded_arrays = []
        for array in arrays:
            expanded = np.zeros((len(labels), array.shape[1]), array.dtype)
            expanded[positions] = array
            expanded_arrays.append(expanded)
        return Moments(*expanded_arrays)


def _count_unique(points: np.ndarray) -> int:
    return len(np.unique(points, axis=0))


def open_clustered_rows(X: Any, labels: Any) -> Dataset:
    """Open `X` with one label for each row, skipping noise and rows without a label.

    `labels` may be a fitted model. If it has no `labels_`, it predicts the labels of `X`.
    `X` is read as in the fit, unless it has other features of the same rows.
    """
    if hasattr(labels, "predict") and not hasattr(labels, "labels_"):
        X = open_with_fitted_features(X, labels)
        labels = labels.predict(X)
    elif hasattr(labels, "labels_") and not isinstance(X, Dataset):
        with contextlib.suppress(InputError):
            X = open_with_fitted_features(X, labels)
    return io.attach_labels(io.open(X), labels).with_transform(_drop_noise)


def _drop_noise(block: Block) -> Block:
    is_noise = block.labels[0].match_label(NOISE)
    if is_noise is None or not is_noise.any():
        return block
    return block.select_rows(~is_noise)


@contextlib.contextmanager
def open_cluster_moments(
    dataset: Dataset, estimate: ResourceEstimate | None = None, *, use_cache: bool = True
) -> Iterator[tuple[PassRunner, ClusterMoments]]:
    """Compute the moments of a dataset from `open_clustered_rows`, and yield them with the runner.

    The runner is planned for `estimate`, the caller's later passes, and for summaries with an entry
    for each cluster. If there are more clusters than planned, which usually shows in the first
    block, the pass is aborted and planned again. Set `use_cache` to False if no pass follows.

    Raises ClusterCountError if every row is noise, and RangeError if squares are out of range.
    """
    estimate = estimate or ResourceEstimate()
    float64_row_bytes = 8 * dataset.n_features
    cluster_bytes = 3 * float64_row_bytes + _OVERHEAD_BYTES  # An origin, a shift and a scatter.
    max_clusters = max(_DEFAULT_SUMMARY_BYTES // cluster_bytes, _MIN_PLANNED_CLUSTERS)
    status = ProgressStatus("Computing cluster moments")
    while True:
        summary_bytes = min(max_clusters, dataset.n_rows) * cluster_bytes
        planned_estimate = replace(
            estimate,
            working_bytes_per_row=float64_row_bytes + _OVERHEAD_BYTES,
            summary_bytes=max(estimate.summary_bytes, summary_bytes),
        )
        with open_runner(dataset, planned_estimate, use_cache=use_cache) as runner:
            try:
                summary = runner.run_pass(Pass(_summarize_block, max_clusters, status=status))
            except _TooManyClustersError as error:
                (n_clusters,) = error.args
                max_clusters = max(int(_REPLAN_HEADROOM * n_clusters), 2 * max_clusters)
                continue
            if summary is None:
                raise ClusterCountError("Every row is noise, so there is no cluster to score.")
            summary.moments.check_range()
            _log_noise(runner.row_counts.n_used, summary.moments.n_rows)
            yield runner, summary.moments
            return


def _log_noise(n_rows: int, n_clustered: int) -> None:
    if n_clustered < n_rows:
        logger.info("Excluded as noise: %.3g%% of the rows", 100 * (n_rows - n_clustered) / n_rows)


class _TooManyClustersError(Exception):
    """There are more clusters than the memory plan allows. The argument is the number seen."""


class _BoundedMoments(NamedTuple):
    """`ClusterMoments` that raise `_TooManyClustersError` before they outgrow the memory plan."""

    moments: ClusterMoments
    max_clusters: int

    def merge(self, other: Self) -> _BoundedMoments:
        labels = np.union1d(self.moments.labels, other.moments.labels)
        _check_max_clusters(len(labels), self.max_clusters)
        return _BoundedMoments(self.moments.merge(other.moments), self.max_clusters)


def _summarize_block(block: Block, max_clusters: int) -> _BoundedMoments:
    labels = block.labels[0]
    _check_max_clusters(len(labels.categories), max_clusters)
    return _BoundedMoments(ClusterMoments.from_labels(block.values, labels), max_clusters)


def _check_max_clusters(n_clusters: int, max_clusters: int) -> None:
    if n_clusters > max_clusters:
        raise _TooManyClustersError(n_clusters)
