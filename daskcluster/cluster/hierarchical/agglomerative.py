"""The agglomerative clustering estimator."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskcluster.base import (
    NON_NEGATIVE_REAL,
    POSITIVE_INT,
    RANDOM_STATE,
    CoreRowsMixin,
    Options,
    Parameter,
    ParameterTable,
    with_checkpoint,
)
from daskcluster.cluster.hierarchical.base import BaseHierarchical, get_linkage_matrix
from daskcluster.cluster.hierarchical.leaves import LeafBuilder, compute_max_pairwise_rows
from daskcluster.data import Block, Dataset
from daskcluster.errors import InputError
from daskcluster.kernels import as_readonly_contiguous
from daskcluster.primitives import CENTER_METRICS, METRIC_ALIASES, Metric
from daskcluster.primitives.spatial import MAX_RADIUS, MIN_RADIUS
from daskcluster.primitives.spatial.radius_components import (
    find_radius_components,
    predict_nearest_core_labels,
)

_DEFAULT_N_CLUSTERS = 2

# The default limit on exact trees for the linkages that use a k-d tree, which prunes well only with
# few features. Each table maps a maximum number of features to a maximum number of rows.
_MAX_MEAN_LINKAGE_ROWS = {3: 1_000_000, 5: 500_000, 8: 100_000}
_MAX_KDTREE_ROWS = {
    "single": {3: 4_000_000, 5: 1_000_000, 8: 200_000},
    "ward": _MAX_MEAN_LINKAGE_ROWS,
    "centroid": _MAX_MEAN_LINKAGE_ROWS,
}


class AgglomerativeClustering(CoreRowsMixin, BaseHierarchical):
    """Agglomerative clustering: repeatedly merge the two nearest clusters, and keep the tree.

    Up to max_leaves rows, the tree equals that of SciPy and takes one pass. For more rows, it is
    built over weighted micro-clusters in three passes, and exact_ is false. Single linkage with a
    distance_threshold is exact at any size, but above max_leaves rows it gives labels and no tree.

    Parameters
    ----------
    n_clusters : int, optional
        The number of clusters at which to cut the tree. The default is 2, unless
        `distance_threshold` is set.
    metric : {"euclidean", "manhattan", "cosine", "correlation"}, default="euclidean"
        The distance between rows. Ward and centroid linkage require "euclidean".
    linkage : {"ward", "single", "complete", "average", "centroid"}, default="ward"
        The distance between two clusters. For "ward", it is the square root of twice the increase
        in inertia. For "single", "complete" and "average", it is the minimum, maximum and mean
        distance between their rows. For "centroid", it is the distance between their means.
    distance_threshold : float, optional
        Apply only the merges strictly below this height. It excludes `n_clusters`.
    max_leaves : int, optional
        The maximum number of rows for an exact tree, and the number of micro-clusters for larger
        input. By default, the former is 30,000 to 4 million, depending on the linkage and the
        number of features, and the latter is 4,096.
    random_state : int, optional
        The seed of the micro-clusters. By default, a new seed is drawn.

    Attributes
    ----------
    linkage_matrix_ : ndarray of shape (n_leaves - 1, 4) or None
        The tree, in the format of `scipy.cluster.hierarchy.linkage`. If it is None, the model has
        no attributes that describe leaves or merges, and no `seed_`.
    distances_ : ndarray of shape (n_leaves - 1,)
        The height of each merge.
    children_ : ndarray of shape (n_leaves - 1, 2)
        The first two columns of `linkage_matrix_`, as integers.
    labels_, leaves_ : int32 arrays of shape (n_rows,)
        The cluster and the leaf of each row. They are lazy unless the input is in memory.
    leaf_labels_, leaf_weights_ : ndarrays of shape (n_leaves,)
        The cluster and the total weight of each leaf.
    n_clusters_, n_leaves_ : int
        The number of clusters and of leaves.
    exact_ : bool
        False if the leaves are micro-clusters. Otherwise they are the rows that have no missing
        value and a positive weight, in order.
    seed_ : int
        The seed that was used. Pass it as `random_state` to repeat the fit.
    n_passes_ : int
        The number of passes over the input.
    n_rows_used_, n_rows_missing_ : int
        The number of rows that were used, and that were skipped for missing values.
    missing_by_feature_ : ndarray of shape (n_features,)
        The number of missing values in each feature.

    References
    ----------
    J. H. Ward, "Hierarchical grouping to optimize an objective function", Journal of the American
    Statistical Association 58, 1963.

    D. Müllner, "Modern hierarchical, agglomerative clustering algorithms", arXiv:1109.2378, 2011.

    Examples
    --------
    >>> model = AgglomerativeClustering(linkage="average").fit([[0], [1], [4], [20]])
    >>> model.labels_, model.cut(height=2)
    (array([0, 0, 0, 1], dtype=int32), array([0, 0, 1, 2], dtype=int32))
    """

    _parameter_table: ClassVar[ParameterTable] = {
        "n_clusters": Parameter(
            POSITIVE_INT,
            None,
            help="Number of clusters at which to cut the tree. It is 2 unless this or "
            "--distance-threshold is given.",
        ),
        "metric": Parameter(
            Options(*CENTER_METRICS, aliases=METRIC_ALIASES),
            help="Distance between rows. Ward and centroid linkage require euclidean.",
        ),
        "linkage": Parameter(
            Options("ward", "single", "complete", "average", "centroid"),
            help="Distance between clusters: the increase in inertia; the minimum, maximum or "
            "mean distance between their rows; or the distance between their means.",
        ),
        "distance_threshold": Parameter(
            NON_NEGATIVE_REAL, None, help="Apply only the merges strictly below this height."
        ),
        "max_leaves": Parameter(
            POSITIVE_INT,
            None,
            help="Maximum number of rows for an exact tree, and the number of micro-clusters for "
            "larger input. The defaults are 30,000 to 4 million, depending on the linkage and "
            "the number of features, and 4,096.",
        ),
        "random_state": RANDOM_STATE,
    }
    _no_tree_reason = (
        "With more than max_leaves rows, single linkage at a distance_threshold gives only labels."
    )

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        metric: str = "euclidean",
        linkage: str = "ward",
        distance_threshold: float | None = None,
        max_leaves: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.linkage = linkage
        self.distance_threshold = distance_threshold
        self.max_leaves = max_leaves
        self.random_state = random_state

    @with_checkpoint
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Build the tree of `X`, and cut it.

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
        self : AgglomerativeClustering
            The fitted estimator.
        """
        self._check_parameters()
        dataset = self._validate_fit_input(X, sample_weight)
        has_threshold = self.distance_threshold is not None
        n_clusters = None if has_threshold else self.n_clusters or _DEFAULT_N_CLUSTERS
        builder = LeafBuilder.from_max_leaves(
            self.max_leaves,
            n_clusters=n_clusters or 1,
            metric=Metric(self.metric),
            default_max_exact_rows=_get_default_max_exact_rows(self.linkage, dataset.n_features),
        )
        if self.linkage == "single" and has_threshold and dataset.n_rows > builder.max_exact_rows:
            self._fit_radius_components(dataset)
        else:
            self._fit_linkage(dataset, builder, self.linkage, n_clusters, self.distance_threshold)
        return self

    def predict(self, X: Any) -> Any:
        """Label each row with the cluster of its nearest leaf.

        A model without a tree uses the nearest row of the fit within `distance_threshold` instead,
        and labels a row that has none as `daskcluster.NOISE`.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), path or URL
            Any input that `daskcluster.open` accepts, with the features of the fit.

        Returns
        -------
        labels : int32 array of shape (n_rows,)
            A lazy Dask array unless `X` is in memory.
        """
        check_is_fitted(self)
        if self.linkage_matrix_ is not None:
            return super().predict(X)
        dataset = self._apply_metric_transform(self._validate_predict_input(X))
        return predict_nearest_core_labels(
            dataset, self._get_core_rows(), self._make_radius_metric(), self._compute_radius()
        )

    @property
    def distances_(self) -> np.ndarray:
        """The height of each merge, of shape (n_leaves - 1,)."""
        return get_linkage_matrix(self)[:, 2]

    def _check_parameters(self) -> None:
        """Check the parameter table, and the combinations of parameters."""
        super()._check_parameters()
        if self.linkage in ("ward", "centroid") and Metric(self.metric).name != "euclidean":
            raise InputError(
                f"linkage={self.linkage!r} requires metric='euclidean', not {self.metric!r}. "
                "Use linkage='average' with this metric."
            )
        if self.n_clusters is not None and self.distance_threshold is not None:
            raise InputError("Set either n_clusters or distance_threshold, not both.")

    def _fit_radius_components(self, dataset: Dataset) -> None:
        """Find the clusters of single linkage at `distance_threshold` out of core, without a tree.

        They are the connected components of the radius neighbor graph of all rows. This sets
        the fitted attributes.
        """
        if dataset.sample_weight is not None:
            dataset = dataset.with_transform(_set_unit_weights)
        # Every row has the weight 1 and is its own neighbor, so every row is a core row.
        components = find_radius_components(
            dataset, self._make_radius_metric(), self._compute_radius(), min_weight=1
        )
        self._clear_fitted_attributes()
        self.linkage_matrix_ = None
        self.exact_ = True
        self.labels_ = dataset.wrap_output(components.labels)
        self.n_clusters_ = components.n_clusters
        self._set_core_rows(components.core_rows)
        self._set_input_attributes(components.runner)
        self.n_passes_ = components.n_passes

    def _make_radius_metric(self) -> Metric:
        """Return the metric of the radius search. Correlation is cosine on centered rows."""
        return Metric("cosine" if self.metric == "correlation" else self.metric)

    def _compute_radius(self) -> float:
        """Return the largest distance that is strictly below `distance_threshold`.

        Raise `InputError` if it is outside the range that the spatial shuffle supports.
        """
        radius = float(np.nextafter(self.distance_threshold or 0.0, 0))
        if not MIN_RADIUS <= radius <= MAX_RADIUS:
            raise InputError(
                f"With more than max_leaves rows, single linkage requires a distance_threshold "
                f"between {MIN_RADIUS} and {MAX_RADIUS}, not {self.distance_threshold!r}."
            )
        return radius


def _get_default_max_exact_rows(linkage: str, n_features: int) -> int:
    """Return the maximum number of rows for an exact tree when `max_leaves` is None."""
    for max_features, max_rows in _MAX_KDTREE_ROWS.get(linkage, {}).items():
        if n_features <= max_features:
            return max_rows
    return compute_max_pairwise_rows(n_features)


def _set_unit_weights(block: Block) -> Block:
    """Return `block` without its rows of weight 0, and with a weight of 1 for the others."""
    block = block.drop_zero_weight_rows()
    return replace(block, sample_weight=as_readonly_contiguous(np.ones(len(block.values))))
