"""Selection and planning of the silhouette algorithm: linear-time, all pairs, or sampled."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskcluster._validation import check_option, check_positive_int
from daskcluster.data import ArraySource, Block, Dataset
from daskcluster.engine import (
    Pass,
    PassRunner,
    ResourceEstimate,
    RowMapSpec,
    map_fitted_rows,
    to_dask_array,
)
from daskcluster.errors import InputError
from daskcluster.metrics.core.cluster_moments import ClusterMoments, open_cluster_moments
from daskcluster.metrics.core.silhouette_values import (
    BATCH_BYTES,
    SilhouetteBatch,
    SilhouetteHistogram,
    compute_sqeuclidean_silhouettes,
    iter_all_silhouettes,
    iter_query_silhouettes,
)
from daskcluster.primitives import (
    METRIC_ALIASES,
    SAMPLE_COPIES,
    Metric,
    draw_sample,
    draw_seed,
    estimate_sample_bytes,
)
from daskcluster.runtime import ProgressStatus, open_context

DEFAULT_SILHOUETTE_SAMPLE_SIZE = 1000

_PAIRWISE_METRICS = ("euclidean", "manhattan")
# The cosine distance is half the squared Euclidean distance between unit vectors, and a constant
# factor does not change a silhouette.
_LINEAR_TIME_METRICS = ("sqeuclidean", "cosine")

# Work is counted in differences of two coordinates.
_MAX_WORK_PER_THREAD = 2e13  # About twenty minutes.
_MAX_UNSAMPLED_WORK = 2e11  # A few seconds.
_PAIR_OVERHEAD_WORK = 6

_SILHOUETTE_BYTES = 8
_CLIENT_BATCH_COPIES = 4  # The fetched rows, their distance sums, and the means made of those.


@dataclass(frozen=True)
class SilhouetteScorer:
    """A clustering whose moments are known, ready for the silhouette passes.

    It is valid inside the `with` statement of `open_silhouette_scorer`.

    Attributes
    ----------
    runner : PassRunner
    moments : ClusterMoments
    metric_name : {"euclidean", "manhattan", "sqeuclidean", "cosine"}
    sample_size : int or None
        The number of rows to score, or None for all. Each is compared with all rows.
    seed : int
        The seed of the sample.
    """

    runner: PassRunner
    moments: ClusterMoments
    metric_name: str
    sample_size: int | None
    seed: int

    def compute_histogram(self, n_bins: int = 1) -> SilhouetteHistogram:
        """Return the sum and the histogram of the scored rows' silhouettes in each cluster."""
        if self.metric_name in _LINEAR_TIME_METRICS:
            status = ProgressStatus("Computing silhouettes")
            return self.runner.run_pass(
                Pass(_compute_block_histogram, self.moments, n_bins, status=status)
            )
        n_clusters = len(self.moments.labels)
        histograms = (
            SilhouetteHistogram.from_values(batch.silhouettes, batch.codes, n_clusters, n_bins)
            for batch in self.iter_pairwise_batches()
        )
        return functools.reduce(SilhouetteHistogram.merge, histograms)

    def compute_row_values(self) -> Any:
        """Return the silhouette of each input row, or NaN if the row was not scored.

        The result is lazy unless the input is in memory.
        """
        if self.metric_name in _LINEAR_TIME_METRICS:
            row_map = RowMapSpec(_compute_block_silhouettes, (self.moments,), np.float64)
            (lazy_or_computed,) = map_fitted_rows(self.runner, [row_map])
            return lazy_or_computed
        dataset = self.runner.dataset
        silhouettes = np.full(dataset.n_rows, np.nan)
        for batch in self.iter_pairwise_batches():
            silhouettes[batch.row_indices] = batch.silhouettes
        if dataset.in_memory:
            return dataset.wrap_output(silhouettes)
        return dataset.wrap_output(to_dask_array(ArraySource(silhouettes)))

    def iter_pairwise_batches(self) -> Iterator[SilhouetteBatch]:
        """Yield the silhouettes of the scored rows under the Euclidean or Manhattan metric."""
        metric = Metric(self.metric_name)
        if self.sample_size is None:
            return iter_all_silhouettes(self.runner, self.moments, metric)
        sample = self.runner.run_fit(draw_sample(self.runner.dataset, self.sample_size, self.seed))
        return iter_query_silhouettes(
            self.runner, self.moments, sample.values, sample.row_indices, metric
        )


@contextlib.contextmanager
def open_silhouette_scorer(
    dataset: Dataset, metric_name: str, sample_size: int | None = None, random_state: Any = None
) -> Iterator[SilhouetteScorer]:
    """Compute the moments of a dataset from `open_clustered_rows`, and yield its scorer.

    A linear-time metric scores all rows, and ignores `sample_size`. With another metric and no
    `sample_size`, InputError is raised before any pass if all pairs would take too long.
    ClusterCountError is raised unless there are from 2 to `n_rows` - 1 clusters.
    """
    check_option(
        "metric", metric_name, (*_PAIRWISE_METRICS, *_LINEAR_TIME_METRICS, *METRIC_ALIASES)
    )
    metric_name = METRIC_ALIASES.get(metric_name, metric_name)
    if sample_size is not None:
        check_positive_int("sample_size", sample_size)

    if metric_name in _LINEAR_TIME_METRICS:
        sample_size = None
        estimate = ResourceEstimate(output_bytes_per_row=_SILHOUETTE_BYTES)
        if metric_name == "cosine":
            dataset = Metric("cosine").embed_dataset(dataset)
    else:
        if sample_size is None:
            _check_all_pairs_work(dataset)
        estimate = _estimate_pairwise_resources(dataset, sample_size)

    with open_cluster_moments(dataset, estimate) as (runner, moments):
        moments.check_cluster_count()
        yield SilhouetteScorer(runner, moments, metric_name, sample_size, draw_seed(random_state))


def choose_silhouette_sample_size(dataset: Dataset) -> int | None:
    """Return None if comparing all pairs takes only seconds, and otherwise a sample size."""
    if _estimate_all_pairs_work(dataset) <= _MAX_UNSAMPLED_WORK:
        return None
    return DEFAULT_SILHOUETTE_SAMPLE_SIZE


def _estimate_pairwise_resources(dataset: Dataset, sample_size: int | None) -> ResourceEstimate:
    """Estimate the resources for comparing `sample_size` rows, or all, with every row."""
    n_queries = min(sample_size or dataset.n_rows, dataset.n_rows)
    sample_bytes = estimate_sample_bytes(dataset, sample_size or 0)
    batch_bytes = _CLIENT_BATCH_COPIES * BATCH_BYTES
    return ResourceEstimate(
        summary_bytes=BATCH_BYTES,
        client_bytes=SAMPLE_COPIES * sample_bytes + batch_bytes + _SILHOUETTE_BYTES * n_queries,
        sample_bytes=sample_bytes,
        flops_per_row=n_queries * dataset.n_features,
    )


def _estimate_all_pairs_work(dataset: Dataset) -> float:
    return float(dataset.n_rows) ** 2 * (dataset.n_features + _PAIR_OVERHEAD_WORK)


def _check_all_pairs_work(dataset: Dataset) -> None:
    """Raise InputError if comparing all pairs of rows exceeds the limit for these threads."""
    with open_context() as context:
        n_threads = context.get_executor(local=dataset.source.is_local).total_threads
    max_work = _MAX_WORK_PER_THREAD * n_threads
    work = _estimate_all_pairs_work(dataset)
    if work > max_work:
        max_rows = int(dataset.n_rows * (max_work / work) ** 0.5)
        raise InputError(
            f"The exact silhouette compares all pairs of the {dataset.n_rows:,} rows, but the "
            f"limit for {n_threads} threads is about {max_rows:,} rows. Use silhouette_estimate, "
            "or the metric 'sqeuclidean' or 'cosine', which take linear time."
        )


def _compute_block_silhouettes(block: Block, moments: ClusterMoments) -> np.ndarray:
    codes = block.labels[0].recode(moments.labels)
    silhouettes, _ = compute_sqeuclidean_silhouettes(block.values, codes, moments)
    return silhouettes


def _compute_block_histogram(
    block: Block, moments: ClusterMoments, n_bins: int
) -> SilhouetteHistogram:
    codes = block.labels[0].recode(moments.labels)
    silhouettes, _ = compute_sqeuclidean_silhouettes(block.values, codes, moments)
    return SilhouetteHistogram.from_values(silhouettes, codes, len(moments.labels), n_bins)
