"""The k-medoids estimator."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from daskcluster import io
from daskcluster.base import (
    NON_NEGATIVE_REAL,
    POSITIVE_INT,
    RANDOM_STATE,
    MetricCentroidEstimator,
    Options,
    Parameter,
    ParameterTable,
    with_checkpoint,
)
from daskcluster.cluster.kmedoids import pam
from daskcluster.cluster.kmedoids.candidates import CenterEstimator
from daskcluster.cluster.kmedoids.refinement import choose_candidate_count, refine_medoids
from daskcluster.data import Dataset
from daskcluster.engine import ResourceEstimate, open_runner
from daskcluster.primitives import (
    CENTER_METRICS,
    METRIC_ALIASES,
    Metric,
    NearestCenterIndex,
    draw_seed,
    estimate_search_resources,
    read_rows_by_index,
)
from daskcluster.primitives.initialization import choose_init_sample_size, draw_corrected_sample
from daskcluster.runtime import ProgressStatus


class KMedoids(MetricCentroidEstimator):
    """k-medoids clustering, whose centers are rows of the input.

    The medoids minimize the sum of distances from each row to its nearest medoid. Up to 2,048
    rows, the search is PAM, which ends when no swap of a medoid for a row lowers that sum. For
    larger inputs, swaps are searched on a sample, and each medoid is then refined over all rows
    in two passes per iteration. No distance matrix is computed.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    metric : {"euclidean", "manhattan", "cosine", "correlation"}, default="euclidean"
        The distance between rows. "cosine" is 1 minus the cosine similarity, and "correlation" is
        1 minus the Pearson correlation. These two take one more pass, to read the medoids.
    max_iter : int, default=30
        The maximum number of iterations over all rows.
    tol : float, default=1e-4
        The fit stops when an iteration over all rows would lower the inertia by at most this
        fraction.
    random_state : int, RandomState or Generator, optional
        The seed for sampling and the search. By default, a seed is drawn and stored in `seed_`.

    Attributes
    ----------
    medoid_indices_ : ndarray of shape (n_clusters,)
        The row indices of the medoids in the input. Rows with missing values are counted.
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The rows at `medoid_indices_`, in float64.
    cluster_weights_ : ndarray of shape (n_clusters,)
        The total sample weight of each cluster.
    labels_ : array of shape (n_rows,)
        Each row's cluster, or `daskcluster.MISSING`. It is lazy unless the input is in memory.
    distances_ : array of shape (n_rows,)
        Each row's distance to its medoid. It is lazy unless the input is in memory.
    inertia_ : float
        The weighted sum of `distances_`.
    n_iter_ : int
        The number of iterations over all rows.
    converged_ : bool
        Whether the fit met `tol` within `max_iter` iterations.
    n_passes_ : int
        The number of passes over the input.
    seed_ : int
        The seed that was used.
    n_rows_used_, n_rows_missing_ : int
        The numbers of rows that were used, and that were skipped for missing values.

    References
    ----------
    L. Kaufman and P. J. Rousseeuw, "Finding Groups in Data", Wiley, 1990.

    E. Schubert and P. J. Rousseeuw, "Faster k-Medoids Clustering: Improving the PAM, CLARA, and
    CLARANS Algorithms", SISAP, 2019.

    Examples
    --------
    >>> KMedoids(2).fit([[0], [1], [3], [20], [26], [27]]).medoid_indices_
    array([1, 4])
    """

    _parameter_table: ClassVar[ParameterTable] = {
        "n_clusters": Parameter(POSITIVE_INT, help="Number of clusters."),
        "metric": Parameter(
            Options(*CENTER_METRICS, aliases=METRIC_ALIASES),
            help="Distance between rows.",
        ),
        "max_iter": Parameter(POSITIVE_INT, help="Maximum number of iterations on all rows."),
        "tol": Parameter(
            NON_NEGATIVE_REAL,
            help="Stop when an iteration would lower the cost by at most this fraction.",
        ),
        "random_state": RANDOM_STATE,
    }

    def __init__(
        self,
        n_clusters: int = 8,
        metric: str = "euclidean",
        *,
        max_iter: int = 30,
        tol: float = 1e-4,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    @with_checkpoint
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Compute the medoids and the labels.

        Parameters
        ----------
        X : array-like, dataframe, path or Rows of shape (n_rows, n_features)
            Any input that `daskcluster.open` accepts.
        y : ignored
        sample_weight : array-like of shape (n_rows,), optional
            The non-negative weight of each row.

        Returns
        -------
        self
        """
        self._check_parameters()
        metric = Metric(self.metric)
        original_dataset = io.open(X)
        seed = draw_seed(self.random_state)
        dataset = self._validate_fit_input(original_dataset, sample_weight)
        sample_size = max(
            choose_init_sample_size(dataset, self.n_clusters), pam.MAX_EXHAUSTIVE_ROWS
        )
        with open_runner(dataset, self._estimate_fit_resources(dataset, sample_size)) as runner:
            sample = runner.run_fit(
                draw_corrected_sample(dataset, sample_size, self.n_clusters, seed)
            )
            runner.progress.start_phase(ProgressStatus("Searching the sample"))
            center_estimator = CenterEstimator(sample, metric)
            rng = np.random.default_rng(seed)
            sample_indices = np.sort(pam.search_medoids(center_estimator, self.n_clusters, rng))
            result = runner.run_fit(
                refine_medoids(center_estimator, sample_indices, self.max_iter, self.tol)
            )
            medoids = result.medoids
            n_extra_passes = 0
            if metric.is_angular:  # The search saw unit vectors, not the original rows.
                medoids = read_rows_by_index(original_dataset, result.row_indices)
                n_extra_passes = 1
            weight_in_clusters = result.cluster_costs.weight_in_clusters
            inertia = float(result.cluster_costs.costs.sum())
            self._set_centers(medoids.astype(np.float64), weight_in_clusters, inertia, seed)
            self.medoid_indices_ = result.row_indices
            self.n_iter_ = result.n_iter
            self.converged_ = result.converged
            self._set_per_row_attributes(runner)
            self.n_passes_ += n_extra_passes
        return self

    def _apply_metric_transform(self, dataset: Dataset) -> Dataset:
        """Return `dataset` as unit vectors if the metric is angular, and otherwise unchanged."""
        return Metric(self.metric).embed_dataset(dataset)

    def _make_center_index(self, dtype: np.dtype) -> NearestCenterIndex:
        """Return the medoids as a search index for transformed blocks of `dtype`."""
        metric = Metric(self.metric)
        centers = self.cluster_centers_
        if metric.is_angular:
            # Round the unit vectors like the rows, so that a medoid matches its own row.
            centers = metric.embed_values(centers).astype(dtype)
        return NearestCenterIndex(centers, dtype, metric)

    def _estimate_fit_resources(self, dataset: Dataset, sample_size: int) -> ResourceEstimate:
        """Estimate the memory and the arithmetic of `fit`."""
        n_clusters = self.n_clusters
        base = self._estimate_base_resources(dataset, sample_size)
        search = estimate_search_resources(dataset, n_clusters)
        n_per_cluster = choose_candidate_count(n_clusters, dataset.n_features)
        n_candidates = min(n_clusters * n_per_cluster, dataset.n_rows)
        # A candidate has its values in at most float64, a key, a cluster, an index and a cost.
        candidate_bytes = n_candidates * (8 * dataset.n_features + 32)
        table_bytes = 8 * min(pam.MAX_TABLE_ENTRIES, n_clusters * dataset.n_rows)
        n_candidate_copies = 4  # While two summaries are merged and sorted
        n_table_copies = 16  # The partial sums of the tasks, and temporaries
        return replace(
            base,
            # Selecting candidates copies a block's rows up to twice.
            working_bytes_per_row=search.working_bytes_per_row + 2 * dataset.row_bytes,
            cache_bytes_per_row=0,
            summary_bytes=base.summary_bytes + candidate_bytes,
            client_bytes=(
                base.client_bytes
                + n_candidate_copies * candidate_bytes
                + n_table_copies * table_bytes
            ),
        )
