"""The divisive analysis (DIANA) estimator."""

from typing import Any, ClassVar, Self

import numpy as np

from daskcluster.base import (
    POSITIVE_INT,
    RANDOM_STATE,
    Options,
    Parameter,
    ParameterTable,
    with_checkpoint,
)
from daskcluster.cluster.hierarchical.base import BaseHierarchical
from daskcluster.cluster.hierarchical.leaves import LeafBuilder, compute_max_pairwise_rows
from daskcluster.primitives import CENTER_METRICS, METRIC_ALIASES, Metric


class DIANA(BaseHierarchical):
    """Divisive analysis: repeatedly split the cluster of largest diameter, and keep the tree.

    Up to max_leaves rows, the tree equals that of R's diana, and takes one pass and no distance
    matrix. For more rows, it is built over weighted micro-clusters in three passes, and exact_ is
    false.

    Parameters
    ----------
    n_clusters : int, default=2
        The number of clusters at which to cut the tree.
    metric : {"euclidean", "manhattan", "cosine", "correlation"}, default="euclidean"
        The distance between rows.
    max_leaves : int, optional
        The maximum number of rows for an exact tree, and the number of micro-clusters for larger
        input. By default, the former is 30,000, or less above 32 features, and the latter is 4,096.
    random_state : int, optional
        The seed of the micro-clusters. By default, a new seed is drawn.

    Attributes
    ----------
    divisive_coefficient_ : float
        The weighted mean over the leaves of 1 - d / D, where d is the diameter of the last cluster
        that a leaf belongs to before it is split off, and D is the diameter of all leaves. A value
        near 1 indicates strong structure.
    linkage_matrix_ : ndarray of shape (n_leaves - 1, 4)
        The tree, in the format of `scipy.cluster.hierarchy.linkage`. The height of a node is its
        diameter.
    children_ : ndarray of shape (n_leaves - 1, 2)
        The first two columns of `linkage_matrix_`, as integers.
    labels_, leaves_ : int32 arrays of shape (n_rows,)
        The cluster and the leaf of each row. They are lazy unless the input is in memory.
    leaf_labels_, leaf_weights_ : ndarrays of shape (n_leaves,)
        The cluster and the total weight of each leaf.
    n_clusters_, n_leaves_ : int
        The number of clusters and of leaves.
    exact_ : bool
        Whether the leaves are rows rather than micro-clusters.
    seed_ : int
        The seed that was used. Pass it as `random_state` to repeat the fit.
    n_passes_ : int
        The number of passes over the input.
    n_rows_used_, n_rows_missing_ : int
        The number of rows that were used, and that were skipped for missing values.
    missing_by_feature_ : ndarray of shape (n_features,)
        The number of missing values in each feature.

    Notes
    -----
    A split starts a splinter group with the row of largest mean distance to the others. Rows then
    move to that group for as long as one is closer to it, on average, than to the remaining rows.

    References
    ----------
    L. Kaufman and P. J. Rousseeuw, "Finding Groups in Data", chapter 6, Wiley, 1990.

    Examples
    --------
    >>> model = DIANA(2).fit([[0], [1], [8], [10]])
    >>> model.labels_, model.divisive_coefficient_
    (array([0, 0, 1, 1], dtype=int32), 0.85)
    """

    _parameter_table: ClassVar[ParameterTable] = {
        "n_clusters": Parameter(POSITIVE_INT, help="Number of clusters at which to cut the tree."),
        "metric": Parameter(
            Options(*CENTER_METRICS, aliases=METRIC_ALIASES),
            help="Distance between rows.",
        ),
        "max_leaves": Parameter(
            POSITIVE_INT,
            None,
            help="Maximum number of rows for an exact tree, and the number of micro-clusters for "
            "larger input. The defaults are 30,000 (lower above 32 features) and 4,096.",
        ),
        "random_state": RANDOM_STATE,
    }

    def __init__(
        self,
        n_clusters: int = 2,
        metric: str = "euclidean",
        *,
        max_leaves: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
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
        self : DIANA
            The fitted estimator.
        """
        self._check_parameters()
        dataset = self._validate_fit_input(X, sample_weight)
        builder = LeafBuilder.from_max_leaves(
            self.max_leaves,
            n_clusters=self.n_clusters,
            metric=Metric(self.metric),
            default_max_exact_rows=compute_max_pairwise_rows(dataset.n_features),
        )
        self._fit_linkage(dataset, builder, "divisive", self.n_clusters)
        self.divisive_coefficient_ = self._compute_divisive_coefficient()
        return self

    def _compute_divisive_coefficient(self) -> float:
        """Return the divisive coefficient of the fitted tree, or 0 if all leaves are identical."""
        diameters = self.linkage_matrix_[:, 2]
        if not diameters.any():
            return 0.0
        parent_diameters = np.zeros(2 * self.n_leaves_)
        parent_diameters[self.children_] = diameters[:, None]
        # Normalizing first prevents the products of weights and diameters from overflowing.
        weight_fractions = self.leaf_weights_ / self.leaf_weights_.sum()
        mean_diameter = np.average(parent_diameters[: self.n_leaves_], weights=weight_fractions)
        return float(1 - mean_diameter / diameters[-1])
