"""The bisecting k-means estimator."""

from typing import Any, ClassVar, Self

import numpy as np

from daskcluster.base import (
    NON_NEGATIVE_REAL,
    POSITIVE_INT,
    RANDOM_STATE,
    VERBOSE,
    CentroidTransformer,
    Options,
    Parameter,
    ParameterTable,
    with_checkpoint,
)
from daskcluster.cluster.hierarchical.base import TreeCutMixin
from daskcluster.cluster.hierarchical.bisection_tree import (
    BisectionResult,
    BisectionSolver,
    BisectionTree,
    assign_leaves,
    compute_leaf_distances,
    compute_leaf_sums,
    sort_by_inertia,
)
from daskcluster.engine import Pass, PassRunner, RowMapSpec, open_runner
from daskcluster.primitives import Sample, draw_seed, enable_gpu_path
from daskcluster.primitives.initialization import choose_init_sample_size, draw_corrected_sample
from daskcluster.runtime import ProgressStatus

_N_TREES = 2
# The sample is larger than that of k-means, since no iteration on all rows corrects the splits.
_SAMPLE_SIZE_FACTOR = 2


class BisectingKMeans(TreeCutMixin, CentroidTransformer):
    """Bisecting k-means: repeatedly split one cluster with 2-means, and keep the tree.

    The splits are found on a sample, and the better of two trees is kept. The centers, the inertia
    and the heights are then computed from all rows, so a fit takes three passes for any number of
    clusters. A row is labeled by descending the tree, which need not lead to its nearest center.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of leaves. With fewer distinct rows there are fewer leaves, and a warning.
    init : {"random", "k-means++"}, default="random"
        How the initial rows of a split are drawn. Each trial starts from the best of four short
        runs from such rows.
    n_init : int, default=1
        The number of trials for each split. The one with the lowest inertia is kept.
    max_iter : int, default=300
        The maximum number of iterations for each split.
    tol : float, default=1e-4
        A split has converged when its squared center shifts sum to at most `tol` times the mean
        feature variance of the cluster that is split.
    bisecting_strategy : {"biggest_inertia", "largest_cluster"}, default="biggest_inertia"
        Whether the next cluster to split has the highest inertia or the highest total weight.
    random_state : int, optional
        The seed of the sample and the initial rows. By default, a new seed is drawn.
    verbose : int, default=0
        If nonzero, the fit reports its progress on standard error.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The weighted mean of each cluster's rows.
    cluster_weights_, leaf_weights_ : ndarrays of shape (n_clusters,)
        The total weight of each cluster, under two names.
    labels_, distances_ : arrays of shape (n_rows,)
        The cluster of each row, and the distance to its center. They are lazy unless the input is
        in memory.
    inertia_ : float
        The weighted sum of squared distances from the rows to their centers.
    linkage_matrix_ : ndarray of shape (n_clusters - 1, 4)
        The tree, in the format of `scipy.cluster.hierarchy.linkage`, with the clusters as leaves.
        The height of a node is its inertia.
    node_centers_ : ndarray of shape (2 * n_clusters - 1, n_features)
        The center of each node on the sample, in the numbering of `linkage_matrix_`. A row descends
        to the child whose entry here is nearer.
    exact_ : bool
        Whether the splits were found on all rows.
    n_iter_ : int
        The largest number of iterations that a split took.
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
    M. Steinbach, G. Karypis and V. Kumar, "A comparison of document clustering techniques", KDD
    Workshop on Text Mining, 2000.

    Examples
    --------
    >>> BisectingKMeans(3, random_state=0).fit([[0], [2], [20]]).linkage_matrix_[:, 2:].round()
    array([[  2.,   2.],
           [243.,   3.]])
    """

    _has_gpu_path = True
    _parameter_table: ClassVar[ParameterTable] = {
        "n_clusters": Parameter(POSITIVE_INT, help="Number of clusters."),
        "init": Parameter(
            Options("random", "k-means++"), help="Method that draws the initial centers of a split."
        ),
        "n_init": Parameter(
            POSITIVE_INT, help="Number of trials for each split. The lowest inertia is kept."
        ),
        "max_iter": Parameter(POSITIVE_INT, help="Maximum number of iterations for each split."),
        "tol": Parameter(
            NON_NEGATIVE_REAL,
            help="A split has converged when its squared center shifts sum to at most this "
            "times the mean feature variance of the split cluster.",
        ),
        "bisecting_strategy": Parameter(
            Options("biggest_inertia", "largest_cluster"),
            help="Split the cluster with the highest inertia next, or the highest total weight.",
        ),
        "random_state": RANDOM_STATE,
        "verbose": VERBOSE,
    }
    _height_label = "inertia"

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: str = "random",
        n_init: int = 1,
        max_iter: int = 300,
        tol: float = 1e-4,
        bisecting_strategy: str = "biggest_inertia",
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.bisecting_strategy = bisecting_strategy
        self.random_state = random_state
        self.verbose = verbose

    @with_checkpoint
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Build the tree on a sample of `X`, and compute its clusters on all rows.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), path or URL
            Any input that `daskcluster.open` accepts.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row in the sample, the centers and the inertia.

        Returns
        -------
        self : BisectingKMeans
            The fitted estimator.
        """
        self._check_parameters()
        dataset = self._validate_fit_input(X, sample_weight)
        seed = draw_seed(self.random_state)
        sample_size = _SAMPLE_SIZE_FACTOR * choose_init_sample_size(dataset, self.n_clusters)
        estimate = self._estimate_base_resources(dataset, sample_size)
        with open_runner(dataset, enable_gpu_path(estimate, dataset, self.n_clusters)) as runner:
            sample = runner.run_fit(
                draw_corrected_sample(dataset, sample_size, self.n_clusters, seed)
            )
            runner.progress.start_phase(ProgressStatus("Splitting the sample"))
            tree, _, self.n_iter_ = self._build_best_tree(sample, seed)
            status = ProgressStatus("Computing cluster centers")
            sums = runner.run_pass(Pass(compute_leaf_sums, tree, tree.leaf_centers, status=status))
            tree, self.linkage_matrix_ = sort_by_inertia(tree, sums)
            self.node_centers_ = tree.centers
            self.exact_ = sample.is_complete

            # Moving a center to its mean lowers the inertia by shift @ (sum of residuals).
            cluster_sums = sums.cluster_sums
            shifts = cluster_sums.get_center_shifts()
            inertia = max(cluster_sums.inertia - np.vdot(shifts, cluster_sums.residual_sums), 0.0)
            self._set_centers(
                tree.leaf_centers + shifts, cluster_sums.weight_in_clusters, float(inertia), seed
            )
            self._set_per_row_attributes(runner)
        return self

    @property
    def leaf_weights_(self) -> np.ndarray:
        """The total weight of each leaf, which is `cluster_weights_`."""
        return self.cluster_weights_

    def _build_best_tree(self, sample: Sample, seed: int) -> BisectionResult:
        """Build `_N_TREES` trees on `sample`, and return the one with the lowest inertia."""
        solver = BisectionSolver(
            n_clusters=self.n_clusters,
            init=self.init,
            n_init=self.n_init,
            max_iter=self.max_iter,
            tol=self.tol,
            bisecting_strategy=self.bisecting_strategy,
        )
        results = [
            solver.build_tree(sample, np.random.default_rng([seed, tree_index]))
            for tree_index in range(_N_TREES)
        ]
        return min(results, key=lambda result: result.inertia)

    def _get_tree(self) -> BisectionTree:
        """Return the fitted tree."""
        return BisectionTree(self.node_centers_, self.linkage_matrix_[:, :2].astype(np.intp))

    def _get_fitted_leaves(self) -> Any:
        """Return the leaf of each row of the fit, which is its label."""
        return self.labels_ if hasattr(self, "labels_") else super()._get_fitted_leaves()

    def _predict_leaves(self, X: Any) -> Any:
        """Return the leaf of each row of `X`, which is its label."""
        return self.predict(X)

    def _make_label_map(self, dtype: np.dtype, run: int | None = None) -> RowMapSpec:
        """Return the map from a block to each row's leaf."""
        return RowMapSpec(assign_leaves, (self._get_tree(),), np.int32)

    def _make_loss_map(self, dtype: np.dtype, run: int | None = None) -> RowMapSpec:
        """Return the map from a block to each row's distance from the center of its leaf."""
        return RowMapSpec(compute_leaf_distances, (self._get_tree(), self.cluster_centers_), dtype)

    def _compute_inertia(self, runner: PassRunner) -> float:
        """Return the inertia of the runner's dataset, in one pass."""
        status = ProgressStatus("Scoring")
        sums = runner.run_pass(
            Pass(compute_leaf_sums, self._get_tree(), self.cluster_centers_, status=status)
        )
        return float(sums.cluster_sums.inertia)
