"""The BIRCH estimator."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from daskcluster._validation import check_enough_rows
from daskcluster.base import (
    NON_NEGATIVE_REAL,
    POSITIVE_INT,
    Interval,
    Parameter,
    ParameterTable,
    Transformer,
    rollback_on_error,
    warn_caller,
    with_checkpoint,
)
from daskcluster.cluster.hierarchical.base import BaseHierarchical
from daskcluster.cluster.hierarchical.leaves import (
    DEFAULT_N_MICRO_CLUSTERS,
    MIN_LEAVES_PER_CLUSTER,
    WeightedLeaves,
)
from daskcluster.cluster.hierarchical.linkage import compute_linkage, estimate_linkage_point_bytes
from daskcluster.cluster.hierarchical.subclusters import CFTreeParams, Subclusters, find_subclusters
from daskcluster.data import Dataset
from daskcluster.engine import ResourceEstimate, RowMapSpec, map_rows, open_runner
from daskcluster.kernels.hierarchical import estimate_cf_tree_bytes
from daskcluster.primitives import (
    Metric,
    NearestCenterIndex,
    check_distance_range,
    estimate_assignment_resources,
)

# The default of max_subclusters is limited both directly and by the number of values in the means.
# A fixed threshold has higher limits, since exceeding them is then an error.
_MAX_ADAPTIVE_VALUES = 2**18
_MAX_FIXED_THRESHOLD_VALUES = 2**20
_MAX_FIXED_THRESHOLD_SUBCLUSTERS = 2**16
_MIN_DEFAULT_SUBCLUSTERS = 256

_MAX_THRESHOLD = 1e150  # The square of a much larger threshold overflows.
_PLANNED_SUMMARY_COPIES = 5  # The planner allows each task this multiple of `summary_bytes`.


class Birch(ClassNamePrefixFeaturesOutMixin, BaseHierarchical, Transformer):
    """BIRCH: summarize the rows as small subclusters in one pass, and join those by Ward's linkage.

    Each block of rows gets its own clustering feature (CF) tree, and the trees are merged. The
    result therefore depends on the row order and the block boundaries, and exact_ is always false.

    Parameters
    ----------
    threshold : float, optional
        The maximum radius of a subcluster: the root-mean-square distance from its rows to its mean.
        By default, it starts at 0 and increases whenever there are more than `max_subclusters`.
    branching_factor : int, default=50
        The maximum number of entries in a node of a CF tree. It must be at least 4.
    n_clusters : int or None, default=3
        The number of clusters at which to cut the Ward tree of the subclusters. With None, each
        subcluster is a cluster.
    max_subclusters : int, optional
        The maximum number of subclusters. The default is 4,096, or 65,536 if `threshold` is set,
        and lower for many features. A `threshold` that gives more subclusters is an error.

    Attributes
    ----------
    subcluster_centers_ : ndarray of shape (n_leaves, n_features)
        The mean of each subcluster. The subclusters are the leaves of the tree.
    subcluster_labels_ : ndarray of shape (n_leaves,)
        The same as `leaf_labels_`, under scikit-learn's name.
    subcluster_scatters_ : ndarray of shape (n_leaves,)
        The weighted sum of squared distances from each subcluster's rows to its mean.
    threshold_ : float
        The final threshold.
    linkage_matrix_ : ndarray of shape (n_leaves - 1, 4)
        The Ward tree, in the format of `scipy.cluster.hierarchy.linkage`.
    children_ : ndarray of shape (n_leaves - 1, 2)
        The first two columns of `linkage_matrix_`, as integers.
    labels_, leaves_ : int32 arrays of shape (n_rows,)
        The cluster and the leaf of each row. They are lazy unless the input is in memory.
    leaf_labels_, leaf_weights_ : ndarrays of shape (n_leaves,)
        The cluster and the total weight of each leaf.
    n_clusters_, n_leaves_ : int
        The number of clusters and of leaves.
    n_passes_ : int
        The number of passes over the input.
    n_rows_used_, n_rows_missing_ : int
        The number of rows that were used, and that were skipped for missing values.
    missing_by_feature_ : ndarray of shape (n_features,)
        The number of missing values in each feature.

    Notes
    -----
    Unlike in scikit-learn, Ward's linkage takes the weights of the subclusters into account.

    References
    ----------
    T. Zhang, R. Ramakrishnan and M. Livny, "BIRCH: an efficient data clustering method for very
    large databases", SIGMOD 1996.

    Examples
    --------
    >>> model = Birch(threshold=1, n_clusters=None).partial_fit([[0], [1]])
    >>> model.partial_fit([[9]]).subcluster_centers_
    array([[0.5],
           [9. ]])
    """

    _parameter_table: ClassVar[ParameterTable] = {
        "threshold": Parameter(
            NON_NEGATIVE_REAL,
            None,
            help="Maximum root-mean-square radius of a subcluster. By default, it starts at 0 and "
            "increases whenever there are more than --max-subclusters.",
        ),
        "branching_factor": Parameter(
            Interval(int, 4), help="Maximum number of entries in a CF tree node; at least 4."
        ),
        "n_clusters": Parameter(
            POSITIVE_INT,
            None,
            help="Number of clusters at which to cut the Ward tree of the subclusters. With "
            "none, each subcluster is a cluster.",
        ),
        "max_subclusters": Parameter(
            POSITIVE_INT,
            None,
            help="Maximum number of subclusters. The default is 4,096, or 65,536 with "
            "--threshold, and lower for many features. A --threshold that exceeds it is an error.",
        ),
    }

    def __init__(
        self,
        *,
        threshold: float | None = None,
        branching_factor: int = 50,
        n_clusters: int | None = 3,
        max_subclusters: int | None = None,
    ) -> None:
        self.threshold = threshold
        self.branching_factor = branching_factor
        self.n_clusters = n_clusters
        self.max_subclusters = max_subclusters

    @with_checkpoint
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the subclusters of `X`, build their tree, and cut it.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), path or URL
            Any input that `daskcluster.open` accepts.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row, which counts as that many copies of it.

        Returns
        -------
        self : Birch
            The fitted estimator.
        """
        self._check_parameters()
        dataset = self._validate_fit_input(X, sample_weight)
        check_enough_rows("n_clusters", self.n_clusters or 1, dataset.n_rows)
        self._fit_subclusters(dataset, previous=None)
        return self

    @rollback_on_error
    def partial_fit(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> Self:
        """Add the rows of `X` to the subclusters, and set `labels_` to the labels of these rows.

        Without `X`, only cut the existing tree again at the current `n_clusters`.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), path or URL, optional
            Any input that `daskcluster.open` accepts.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row, which counts as that many copies of it.

        Returns
        -------
        self : Birch
            The fitted estimator.
        """
        self._check_parameters()
        if X is None:
            self._update_cut()
        elif hasattr(self, "threshold_"):
            dataset = self._validate_predict_input(X, sample_weight)
            self._fit_subclusters(dataset, previous=self._get_subclusters())
        else:
            self._fit_subclusters(self._validate_fit_input(X, sample_weight), previous=None)
        return self

    def transform(self, X: Any) -> Any:
        """Return the Euclidean distance from each row to the center of each subcluster.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), path or URL
            Any input that `daskcluster.open` accepts, with the features of the fit.

        Returns
        -------
        distances : array of shape (n_rows, n_leaves)
            A lazy Dask array unless `X` is in memory.
        """
        dataset = self._validate_predict_input(X)
        index = NearestCenterIndex(self._reference_points, dataset.dtype)
        distance_map = RowMapSpec(index.compute_all_distances, (), dataset.dtype, (self.n_leaves_,))
        estimate = estimate_assignment_resources(dataset, self.n_leaves_)
        return map_rows(dataset, distance_map, estimate)

    @property
    def subcluster_centers_(self) -> np.ndarray:
        """The mean of each subcluster, of shape (n_leaves, n_features)."""
        check_is_fitted(self)
        return self._reference_points

    @property
    def subcluster_labels_(self) -> np.ndarray:
        """The cluster of each subcluster, of shape (n_leaves,)."""
        return self.leaf_labels_

    @property
    def _n_features_out(self) -> int:
        return self.n_leaves_

    def _fit_subclusters(self, dataset: Dataset, previous: Subclusters | None) -> None:
        """Merge the subclusters of `dataset` with `previous`, and set all fitted attributes."""
        params = self._make_tree_params(dataset.n_features)
        if previous is None:
            squared_threshold = min(params.fixed_threshold or 0.0, _MAX_THRESHOLD) ** 2
        else:
            squared_threshold = previous.squared_threshold
        estimate = _estimate_fit_resources(params, dataset.n_features)
        with open_runner(dataset, estimate, use_cache=False) as runner:
            subclusters = runner.run_fit(find_subclusters(dataset, params, squared_threshold))
        if previous is not None:
            subclusters = previous.merge(subclusters)

        means, weights = subclusters.means, subclusters.weights
        check_distance_range(means, 0.0)
        linkage_matrix = compute_linkage(means, weights, "ward", Metric("euclidean"))
        n_clusters = self._limit_n_clusters(len(means))
        self._set_tree(WeightedLeaves(means, means, weights), linkage_matrix, n_clusters)
        self.threshold_ = subclusters.squared_threshold**0.5
        self.subcluster_scatters_ = subclusters.scatters
        self._set_input_attributes(runner)
        self._set_per_row_attributes(runner.dataset)

    def _get_subclusters(self) -> Subclusters:
        """Return the fitted subclusters, with the current parameters."""
        threshold = self.threshold_ if self.threshold is None else self.threshold
        return Subclusters(
            self._make_tree_params(self.n_features_in_),
            min(threshold, _MAX_THRESHOLD) ** 2,
            self._reference_points,
            self.leaf_weights_,
            self.subcluster_scatters_,
        )

    def _update_cut(self) -> None:
        """Cut the fitted tree at `n_clusters`, and relabel the last input if it is known."""
        check_is_fitted(self)
        self._set_leaf_labels(self._limit_n_clusters(self.n_leaves_))
        self.__dict__.pop("labels_", None)
        if hasattr(self, "leaves_"):
            self.labels_ = self.cut(self.n_clusters_)

    def _limit_n_clusters(self, n_subclusters: int) -> int:
        """Return `n_clusters` capped at `n_subclusters`, with a warning if it exceeds that.

        If `n_clusters` is None, return `n_subclusters`.
        """
        if self.n_clusters is None:
            return n_subclusters
        if self.n_clusters > n_subclusters:
            warn_caller(
                f"There are only {n_subclusters} subclusters for n_clusters={self.n_clusters}.",
                ConvergenceWarning,
            )
        return min(self.n_clusters, n_subclusters)

    def _make_tree_params(self, n_features: int) -> CFTreeParams:
        """Return the limits of the CF trees, with the default of `max_subclusters` resolved."""
        if self.threshold is None:
            limit = min(DEFAULT_N_MICRO_CLUSTERS, _MAX_ADAPTIVE_VALUES // n_features)
        else:
            limit = min(_MAX_FIXED_THRESHOLD_SUBCLUSTERS, _MAX_FIXED_THRESHOLD_VALUES // n_features)
        default_max_subclusters = max(
            limit, _MIN_DEFAULT_SUBCLUSTERS, MIN_LEAVES_PER_CLUSTER * (self.n_clusters or 0)
        )
        return CFTreeParams(
            branching_factor=int(self.branching_factor),
            max_subclusters=int(self.max_subclusters or default_max_subclusters),
            fixed_threshold=None if self.threshold is None else float(self.threshold),
        )


def _estimate_fit_resources(params: CFTreeParams, n_features: int) -> ResourceEstimate:
    """Return the resources of the pass that finds the subclusters, and of their Ward tree."""
    tree_bytes = estimate_cf_tree_bytes(n_features, params.branching_factor, params.max_subclusters)
    subcluster_bytes = 8 * params.max_subclusters * (n_features + 2)  # Means, weights and scatters
    merge_bytes = tree_bytes + 4 * subcluster_bytes  # Two summaries and their concatenation
    return ResourceEstimate(
        summary_bytes=merge_bytes // _PLANNED_SUMMARY_COPIES,
        client_bytes=params.max_subclusters * estimate_linkage_point_bytes(n_features, "ward"),
        flops_per_row=1000 * (n_features + 8),  # One descent of the CF tree
        output_bytes_per_row=8,  # The int32 leaf and label
    )
