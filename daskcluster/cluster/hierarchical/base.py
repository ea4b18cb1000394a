"""Base classes of the estimators whose model is a tree."""

import abc
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from daskcluster import io
from daskcluster._validation import check_non_negative, check_positive_int
from daskcluster.base import Estimator, warn_caller
from daskcluster.cluster.hierarchical.leaves import (
    DEFAULT_N_MICRO_CLUSTERS,
    LeafBuilder,
    WeightedLeaves,
)
from daskcluster.cluster.hierarchical.linkage import compute_linkage, estimate_linkage_point_bytes
from daskcluster.constants import MISSING
from daskcluster.data import Block, Dataset
from daskcluster.engine import ResourceEstimate, RowMapSpec, map_rows, open_runner, remap_labels
from daskcluster.errors import InputError
from daskcluster.io.readers import get_grid
from daskcluster.kernels.hierarchical import cut_linkage_matrix
from daskcluster.primitives import (
    Metric,
    NearestCenterIndex,
    check_distance_range,
    draw_seed,
    estimate_search_resources,
)

# The planner allows each task several copies of `summary_bytes`. Tasks that only label rows return
# no summary and share one index of the points, so they need about 1/8 of that.
_SHARED_INDEX_DIVISOR = 8


def get_linkage_matrix(model: Any) -> np.ndarray:
    """Return the `linkage_matrix_` of a fitted `model`, or raise `InputError` if it has none."""
    check_is_fitted(model)
    linkage_matrix = getattr(model, "linkage_matrix_", None)
    if linkage_matrix is None:
        reason = getattr(model, "_no_tree_reason", "")
        raise InputError(f"This {type(model).__name__} has no tree. {reason}".strip())
    return linkage_matrix


class TreeCutMixin(abc.ABC):
    """A mixin that adds `cut` to an estimator with a `linkage_matrix_`."""

    linkage_matrix_: Any

    def cut(
        self, n_clusters: int | None = None, height: float | None = None, *, X: Any = None
    ) -> Any:
        """Return the label of each row when the tree is cut into `n_clusters` or at `height`.

        Parameters
        ----------
        n_clusters : int, optional
            The number of clusters, at most the number of leaves.
        height : float, optional
            Apply only the merges strictly below this height. Set either this or `n_clusters`.
        X : array-like of shape (n_rows, n_features), path or URL, optional
            The rows to label. The default is the input of the fit. A loaded model requires `X`
            unless its tree is exact and covers every usable row of a two-dimensional input.

        Returns
        -------
        labels : int32 array of shape (n_rows,)
            A lazy Dask array unless the rows are in memory.
        """
        check_is_fitted(self)
        leaf_labels = self._get_leaf_labels(n_clusters, height)
        leaves = self._get_fitted_leaves() if X is None else self._predict_leaves(X)
        return remap_labels(leaves, leaf_labels)

    def _get_leaf_labels(self, n_clusters: int | None, height: float | None) -> np.ndarray:
        """Return the label of each leaf when the tree is cut into `n_clusters` or at `height`.

        Raise `InputError` unless exactly one of them is set, and it is valid for this tree.
        """
        linkage_matrix = get_linkage_matrix(self)
        n_leaves = len(linkage_matrix) + 1
        if (n_clusters is None) == (height is None):
            raise InputError("Set either n_clusters or height to cut the tree.")
        if n_clusters is None:
            check_non_negative("height", height)
            # Centroid linkage has inversions: a merge can be lower than an earlier one that it
            # depends on. The running maximum applies it only after that one.
            heights = np.maximum.accumulate(linkage_matrix[:, 2])
            n_clusters = 1 + int(np.count_nonzero(heights >= height))
        check_positive_int("n_clusters", n_clusters)
        if n_clusters > n_leaves:
            raise InputError(
                f"n_clusters={n_clusters} is more than the tree's {n_leaves:,} leaves."
            )
        return cut_linkage_matrix(linkage_matrix, int(n_clusters))

    def _get_fitted_leaves(self) -> Any:
        """Raise `InputError`. Subclasses return the leaf of each row of the fit if they have it."""
        raise InputError(
            "A loaded model does not contain the rows that it was fitted on. Pass them as X."
        )

    @abc.abstractmethod
    def _predict_leaves(self, X: Any) -> Any:
        """Return the leaf of each row of `X`."""


class BaseHierarchical(TreeCutMixin, ClusterMixin, Estimator):
    """An estimator that assigns each row to the leaf of its nearest *reference point*.

    The reference points are the rows of an exact tree, or else the centers of the micro-clusters.
    Each of them is a leaf, except in Chameleon, whose leaves are groups of reference points.
    """

    metric = "euclidean"

    _reference_points: np.ndarray  # (n_points, n_features)
    _point_leaves: np.ndarray | None  # The leaf of each point, or None if each point is a leaf
    _point_row_indices: np.ndarray | None  # The input row of each point, if the tree is exact
    _n_input_rows: int  # 0 unless the attributes above determine the leaf of every input row

    _per_row_attributes = ("labels_", "leaves_")
    _stored_attributes: ClassVar[Mapping[str, str]] = {
        "_points": "_reference_points",
        "_point_leaves": "_point_leaves",
        "_point_rows": "_point_row_indices",
        "_n_rows": "_n_input_rows",
    }

    def predict(self, X: Any) -> Any:
        """Label each row with the cluster of its nearest leaf.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), path or URL
            Any input that `daskcluster.open` accepts, with the features of the fit.

        Returns
        -------
        labels : int32 array of shape (n_rows,)
            A lazy Dask array unless `X` is in memory.
        """
        return remap_labels(self._predict_leaves(X), self.leaf_labels_)

    @property
    def children_(self) -> np.ndarray:
        """The two nodes that each merge joins, of shape (n_leaves - 1, 2)."""
        return get_linkage_matrix(self)[:, :2].astype(np.intp)

    def _apply_metric_transform(self, dataset: Dataset) -> Dataset:
        """Return `dataset` with the row transform that `metric` requires, if any."""
        return Metric(self.metric).embed_dataset(dataset)

    def _validate_fit_input(self, X: Any, sample_weight: Any) -> Dataset:
        """Open `X` with its weights and metric transform."""
        return self._apply_metric_transform(io.attach_weights(io.open(X), sample_weight))

    def _fit_linkage(
        self,
        dataset: Dataset,
        builder: LeafBuilder,
        method: str,
        n_clusters: int | None,
        height: float | None = None,
    ) -> None:
        """Build the leaves and their tree by `method`, cut it, and set all fitted attributes."""
        bytes_per_leaf = estimate_linkage_point_bytes(dataset.n_features, method)
        leaves, dataset = self._fit_leaves(dataset, builder, bytes_per_leaf)
        linkage_matrix = compute_linkage(leaves.means, leaves.weights, method, builder.metric)
        self._set_tree(leaves, linkage_matrix, n_clusters, height)
        self._set_per_row_attributes(dataset)

    def _fit_leaves(
        self, dataset: Dataset, builder: LeafBuilder, bytes_per_leaf: int
    ) -> tuple[WeightedLeaves, Dataset]:
        """Return the leaves, and `dataset` with the checksums that lazy labels verify.

        The fit fails before its first pass if a tree of `bytes_per_leaf` would not fit in memory.
        This deletes all fitted attributes, then sets `seed_` and those that describe the input.
        """
        seed = draw_seed(self.random_state)
        memory_hint = ""
        if min(dataset.n_rows, builder.max_exact_rows) > DEFAULT_N_MICRO_CLUSTERS:
            memory_hint = f"Or set max_leaves={DEFAULT_N_MICRO_CLUSTERS}."
        with open_runner(
            dataset,
            builder.estimate_resources(dataset, bytes_per_leaf),
            use_cache=dataset.n_rows > builder.max_exact_rows,
            has_lazy_results=True,
            memory_hint=memory_hint,
        ) as runner:
            leaves = runner.run_fit(builder.build_leaves(dataset, seed))
        self._clear_fitted_attributes()
        self.seed_ = seed
        self._set_input_attributes(runner)
        return leaves, runner.dataset

    def _clear_fitted_attributes(self) -> None:
        """Delete the results of an earlier fit, which can have had other attributes."""
        stored_names = self._get_stored_attributes().values()
        for name in list(vars(self)):
            if name.endswith("_") or name in stored_names:
                delattr(self, name)

    def _set_tree(
        self,
        leaves: WeightedLeaves,
        linkage_matrix: np.ndarray,
        n_clusters: int | None,
        height: float | None = None,
        point_leaves: np.ndarray | None = None,
    ) -> None:
        """Set the attributes of the tree and of its cut into `n_clusters` or at `height`.

        If the tree's leaves are groups of `leaves.points`, `point_leaves` has each point's group.
        Warn if `n_clusters` separates identical rows.
        """
        max_height = float(linkage_matrix[:, 2].max(initial=0))
        check_distance_range(leaves.points, max_height * max_height)
        self.linkage_matrix_ = linkage_matrix
        self.exact_ = leaves.row_indices is not None
        self.n_leaves_ = len(linkage_matrix) + 1
        if point_leaves is None:
            self.leaf_weights_ = leaves.weights
        else:
            self.leaf_weights_ = np.bincount(point_leaves, leaves.weights)
        self._set_leaf_labels(n_clusters, height)
        self._reference_points = leaves.points
        self._point_leaves = point_leaves
        self._point_row_indices = leaves.row_indices

        n_distinct = 1 + np.count_nonzero(linkage_matrix[:, 2])
        if n_clusters is not None and n_clusters > n_distinct:
            warn_caller(
                f"There are only {n_distinct} distinct rows for n_clusters={n_clusters}, so some "
                "identical rows are in different clusters.",
                ConvergenceWarning,
            )

    def _set_leaf_labels(self, n_clusters: int | None, height: float | None = None) -> None:
        """Cut the tree, and set `leaf_labels_` and `n_clusters_`."""
        self.leaf_labels_ = self._get_leaf_labels(n_clusters, height)
        self.n_clusters_ = int(self.leaf_labels_.max()) + 1

    def _set_per_row_attributes(self, dataset: Dataset) -> None:
        """Set `leaves_` and `labels_` for `dataset`, the input of the fit."""
        row_indices = self._point_row_indices
        has_all_rows = row_indices is not None and len(row_indices) == self.n_rows_used_
        # A model does not store the shape of a grid, so it could not reshape such labels.
        is_grid = get_grid(dataset) is not None
        self._n_input_rows = dataset.n_rows if has_all_rows and not is_grid else 0
        self.leaves_ = self._map_leaves(dataset, row_indices)
        self.labels_ = remap_labels(self.leaves_, self.leaf_labels_)

    def _predict_leaves(self, X: Any) -> Any:
        """Return the leaf of each row of `X`."""
        dataset = self._apply_metric_transform(self._validate_predict_input(X))
        return self._map_leaves(dataset, point_row_indices=None)

    def _map_leaves(self, dataset: Dataset, point_row_indices: np.ndarray | None) -> Any:
        """Return the leaf of each row's nearest reference point, lazily unless it is in memory.

        `point_row_indices` has the row of `dataset` that each reference point is, or is None.
        """
        index = NearestCenterIndex(self._reference_points, dataset.dtype, Metric(self.metric))
        leaf_map = RowMapSpec(
            _assign_leaves, (index, point_row_indices, self._point_leaves), np.int32
        )
        # The callers derive a second array, the labels, from the leaves.
        label_bytes = leaf_map.row_bytes * dataset.n_rows if dataset.in_memory else 0
        estimate = replace(self._estimate_predict_resources(dataset), client_bytes=label_bytes)
        return map_rows(dataset, leaf_map, estimate)

    def _get_fitted_leaves(self) -> Any:
        """Return the leaf of each row of the fit, also for a loaded exact tree."""
        if hasattr(self, "leaves_"):
            return self.leaves_
        if not getattr(self, "_n_input_rows", 0):
            return super()._get_fitted_leaves()
        leaves = np.full(self._n_input_rows, MISSING, np.int32)
        if self._point_leaves is None:
            leaves[self._point_row_indices] = np.arange(self.n_leaves_)
        else:
            leaves[self._point_row_indices] = self._point_leaves
        return leaves

    def _estimate_predict_resources(self, dataset: Dataset) -> ResourceEstimate:
        """Return the resources of a pass that assigns `dataset` to the reference points."""
        estimate = estimate_search_resources(dataset, len(self._reference_points))
        return replace(estimate, summary_bytes=estimate.summary_bytes // _SHARED_INDEX_DIVISOR)


def _assign_leaves(
    block: Block,
    index: NearestCenterIndex,
    point_row_indices: np.ndarray | None,
    point_leaves: np.ndarray | None,
) -> np.ndarray:
    """Return the leaf of the nearest reference point, for each row of `block`.

    If the reference points are rows of the block's dataset, `point_row_indices` gives their
    ascending indices. Such a row is assigned to its own point, even if identical points exist.
    """
    if point_row_indices is None:
        nearest = index.find_labels(block)
    else:
        row_range = block.row_range
        first, stop = np.searchsorted(point_row_indices, [row_range.start, row_range.stop])
        is_point = np.zeros(len(row_range), bool)
        is_point[point_row_indices[first:stop] - row_range.start] = True
        if block.valid_mask is not None:
            is_point = is_point[block.valid_mask]
        nearest = np.empty(len(block.values), np.int32)
        nearest[is_point] = np.arange(first, stop)
        if not is_point.all():
            nearest[~is_point] = index.find_labels(block.select_rows(~is_point))
    return nearest if point_leaves is None else point_leaves.take(nearest)
