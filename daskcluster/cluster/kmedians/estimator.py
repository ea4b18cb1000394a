"""The k-medians estimator."""

from typing import Any, ClassVar, Self

import numpy as np

from daskcluster._validation import check_float_array
from daskcluster.base import (
    NON_NEGATIVE_REAL,
    POSITIVE_INT,
    RANDOM_STATE,
    ArrayLike,
    MetricCentroidEstimator,
    Options,
    Parameter,
    ParameterTable,
    with_checkpoint,
)
from daskcluster.cluster.kmedians.histogram import COLLECTED_VALUE_BYTES, estimate_histogram_bytes
from daskcluster.cluster.kmedians.initialization import initialize_centers
from daskcluster.cluster.kmedians.solver import KMediansSolver
from daskcluster.data import Dataset
from daskcluster.engine import ResourceEstimate, open_runner
from daskcluster.primitives import Metric, NearestCenterIndex, draw_seed
from daskcluster.primitives.initialization import choose_init_sample_size


class KMedians(MetricCentroidEstimator):
    """k-medians clustering, which minimizes the sum of Manhattan distances to the centers.

    Each iteration assigns all rows to their nearest centers, and moves each center to the exact
    weighted median of each feature. Outliers affect medians less than the means of `KMeans`.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    init : {"auto"} or array-like of shape (n_clusters, n_features), default="auto"
        The initial centers. "auto" runs k-medians on a sample, once from k-means++ seeds under
        the Manhattan distance and once from k-means centers, and keeps the better result.
    max_iter : int, default=300
        The maximum number of iterations over all rows.
    tol : float, default=1e-4
        The fit stops when no center moves by more than `tol` times the mean distance between
        that center and its rows.
    random_state : int, RandomState or Generator, optional
        The seed for sampling and initialization. By default, a seed is drawn and stored in `seed_`.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The centers, in float64.
    cluster_weights_ : ndarray of shape (n_clusters,)
        The total sample weight of each cluster.
    labels_ : array of shape (n_rows,)
        Each row's cluster, or `daskcluster.MISSING`. It is lazy unless the input is in memory.
    distances_ : array of shape (n_rows,)
        Each row's Manhattan distance to its center. It is lazy unless the input is in memory.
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

    Notes
    -----
    An iteration takes one pass if the sample predicts the medians closely enough, and otherwise
    two or three. If exactly half of a cluster's weight lies on either side of two adjacent
    values, the median is their mean, as in `numpy.median`.

    Examples
    --------
    >>> KMedians(1).fit([[0, 5], [1, 7], [2, 6], [900, 8]]).cluster_centers_
    array([[1.5, 6.5]])
    """

    _parameter_table: ClassVar[ParameterTable] = {
        "n_clusters": Parameter(POSITIVE_INT, help="Number of clusters."),
        "init": Parameter(
            Options("auto"),
            ArrayLike(),
            help="Initial centers, of shape (n_clusters, n_features). With auto, the better of "
            "Manhattan-distance seeding and k-means.",
        ),
        "max_iter": Parameter(POSITIVE_INT, help="Maximum number of iterations on all rows."),
        "tol": Parameter(
            NON_NEGATIVE_REAL,
            help="Stop when no center shifts by more than this times its mean row distance.",
        ),
        "random_state": RANDOM_STATE,
    }

    metric = "manhattan"

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    @with_checkpoint
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Compute the centers and the labels.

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
        dataset = self._validate_fit_input(X, sample_weight)
        seed = draw_seed(self.random_state)
        init_centers = None
        if not isinstance(self.init, str):
            shape = (self.n_clusters, dataset.n_features)
            init_centers = check_float_array("init", self.init, shape)
        with open_runner(dataset, self._estimate_fit_resources(dataset)) as runner:
            centers, sample_solver = runner.run_fit(
                initialize_centers(dataset, self.n_clusters, init_centers, seed)
            )
            n_rows = runner.row_counts.n_used
            solver = KMediansSolver(self.max_iter, self.tol, sample_solver, n_rows)
            result = runner.run_fit(solver.fit(centers))
            self._set_centers(result.centers, result.weight_in_clusters, result.inertia, seed)
            self.n_iter_ = result.n_iter
            self.converged_ = result.converged
            self._set_per_row_attributes(runner)
        return self

    def _make_center_index(self, dtype: np.dtype) -> NearestCenterIndex:
        """Return the fitted centers as a Manhattan search index for blocks of `dtype`."""
        return NearestCenterIndex(self.cluster_centers_, dtype, Metric(self.metric))

    def _estimate_fit_resources(self, dataset: Dataset) -> ResourceEstimate:
        """Estimate the memory and the arithmetic of `fit`."""
        n_features = dataset.n_features
        sample_size = choose_init_sample_size(dataset, self.n_clusters)
        initialization = self._estimate_base_resources(dataset, sample_size)
        bin_bytes, collected_bytes = estimate_histogram_bytes(self.n_clusters * n_features)
        collected_bytes = min(collected_bytes, COLLECTED_VALUE_BYTES * dataset.n_rows * n_features)
        label_bytes = 4
        float64_bytes = 8
        row_overhead_bytes = 48  # Labels, weights, distances and row indices
        search_flops = 4 * self.n_clusters * n_features
        binning_flops = 64 * n_features
        return ResourceEstimate(
            # Every value of a block may be collected, and copied to float64.
            working_bytes_per_row=(
                (COLLECTED_VALUE_BYTES + float64_bytes) * n_features + row_overhead_bytes
            ),
            cache_bytes_per_row=label_bytes,
            output_bytes_per_row=label_bytes + float64_bytes,
            # A task collects only its part of the values, unless a prediction was far off.
            summary_bytes=bin_bytes + collected_bytes // 4,
            # Merging summaries and resolving medians copy the bins and the collected values.
            client_bytes=4 * bin_bytes + 2 * collected_bytes + initialization.client_bytes,
            sample_bytes=initialization.sample_bytes,
            flops_per_row=search_flops + binning_flops,
        )
