"""Base classes for the estimators whose model is one center for each cluster."""

import abc
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin
from sklearn.exceptions import ConvergenceWarning

from daskcluster import io
from daskcluster._validation import check_enough_rows
from daskcluster.base.estimator import Estimator, Transformer
from daskcluster.base.features import CenterMapsMixin
from daskcluster.base.user_warnings import warn_caller
from daskcluster.data import Dataset
from daskcluster.engine import (
    Pass,
    PassRunner,
    ResourceEstimate,
    RowMapSpec,
    map_fitted_rows,
    map_rows,
    open_runner,
)
from daskcluster.primitives import (
    LABEL_BYTES,
    SAMPLE_COPIES,
    LloydResult,
    NearestCenterIndex,
    check_distance_range,
    check_weight_range,
    compute_cluster_costs,
    compute_cluster_sums,
    compute_nearest_distances,
    compute_nearest_labels,
    enable_gpu_path,
    estimate_assignment_resources,
    estimate_sample_bytes,
    estimate_search_resources,
)
from daskcluster.runtime import ProgressStatus, with_context

# Sets of centers that a fit holds at once, each counted as one summary. A search on a complete
# sample keeps more sets, and they matter more, since it can have as many centers as rows.
_CENTER_SETS = 4
_CENTER_SETS_FOR_COMPLETE_SAMPLE = 16


class CentroidEstimator(CenterMapsMixin, ClusterMixin, Estimator):
    """Base class for estimators that assign each row to one of `cluster_centers_`.

    A subclass's `fit` opens its input with `_validate_fit_input`, finds the centers, and calls
    `_set_centers` and then `_set_per_row_attributes`.

    By default, a row belongs to the nearest center by Euclidean distance, and the inertia is the
    sum of squared distances. For another rule, override `_make_label_map`, `_make_loss_map`,
    `_compute_inertia` and `_estimate_predict_resources`.
    """

    n_clusters: int

    _per_row_attributes = ("labels_", "distances_")
    #: Whether the label map and `_compute_inertia` accept blocks on a GPU.
    _has_gpu_path = False

    @with_context
    def predict(self, X: Any) -> Any:
        """Assign each row of `X` to a cluster.

        Parameters
        ----------
        X : array-like, dataframe, path or Rows of shape (n_rows, n_features)
            Any input that `daskcluster.open` accepts.

        Returns
        -------
        labels : int32 array of shape (n_rows,)
            Lazy unless `X` is in memory. Ties go to the lowest label, and missing rows have
            `daskcluster.MISSING`.
        """
        dataset = self._apply_metric_transform(self._validate_predict_input(X))
        label_map = self._make_label_map(dataset.dtype)
        return map_rows(dataset, label_map, self._estimate_labeling_resources(dataset))

    @with_context
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the negative inertia of `X` for the fitted centers, in one pass.

        Parameters
        ----------
        X : array-like, dataframe, path or Rows of shape (n_rows, n_features)
            Any input that `daskcluster.open` accepts.
        y : ignored
        sample_weight : array-like of shape (n_rows,), optional
            Non-negative weight of each row.

        Returns
        -------
        score : float
            Higher is better.
        """
        dataset = self._apply_metric_transform(self._validate_predict_input(X, sample_weight))
        estimate = self._estimate_labeling_resources(dataset)
        with open_runner(dataset, estimate, use_cache=False) as runner:
            return -self._compute_inertia(runner)

    def _validate_fit_input(self, X: Any, sample_weight: Any) -> Dataset:
        """Open `X` with its weights and metric transform, and check that it has enough rows."""
        dataset = self._apply_metric_transform(io.attach_weights(io.open(X), sample_weight))
        check_enough_rows("n_clusters", self.n_clusters, dataset.n_rows)
        return dataset

    def _estimate_base_resources(
        self, dataset: Dataset, sample_size: int, n_runs: int = 1
    ) -> ResourceEstimate:
        """Estimate the resources of a fit that draws a sample and runs assignment passes.

        `sample_size` is the maximum number of sampled rows, and `n_runs` the number of restarts
        that share each pass.
        """
        estimate = estimate_assignment_resources(dataset, self.n_clusters, n_runs)
        sample_bytes = estimate_sample_bytes(dataset, sample_size)
        is_sample_complete = dataset.n_rows <= sample_size
        n_center_sets = _CENTER_SETS_FOR_COMPLETE_SAMPLE if is_sample_complete else _CENTER_SETS
        output_bytes_per_row = dataset.dtype.itemsize
        if dataset.in_memory:  # labels_ and distances_ are then both computed during the fit.
            output_bytes_per_row += LABEL_BYTES
        return replace(
            estimate,
            client_bytes=SAMPLE_COPIES * sample_bytes + n_center_sets * estimate.summary_bytes,
            sample_bytes=sample_bytes,
            output_bytes_per_row=output_bytes_per_row,
        )

    def _set_centers(
        self, centers: np.ndarray, weight_in_clusters: np.ndarray, inertia: float, seed: int
    ) -> None:
        """Set `cluster_centers_`, `cluster_weights_`, `inertia_` and `seed_`.

        Raise `RangeError` if the distances or the weights exceed the range of float64.
        """
        check_distance_range(centers, inertia)
        check_weight_range(centers, weight_in_clusters)
        self.cluster_centers_ = centers.copy()
        self.cluster_weights_ = weight_in_clusters
        self.inertia_ = inertia
        self.seed_ = seed

    def _set_lloyd_result(self, result: LloydResult, seed: int) -> None:
        """Set the fitted attributes of the centers and of the iteration that found them."""
        self._set_centers(result.centers, result.sums.weight_in_clusters, result.sums.inertia, seed)
        self.inertia_history_ = np.array(result.inertia_history)
        self.n_iter_ = len(result.inertia_history)
        self.distortion_ = result.sums.distortion
        self.converged_ = result.converged

    def _set_per_row_attributes(self, runner: PassRunner, run: int | None = None) -> None:
        """Set `distances_`, `labels_` and the input attributes, and warn of empty clusters.

        `run` is the index of the best restart, whose labels each block may have cached. With None,
        the labels are recomputed.
        """
        dtype = runner.dataset.dtype
        # Distances come first: computing them caches the assignment that the labels reuse.
        row_maps = [self._make_loss_map(dtype, run), self._make_label_map(dtype, run)]
        self.distances_, self.labels_ = map_fitted_rows(runner, row_maps)
        self._set_input_attributes(runner)

        n_nonempty = int(np.count_nonzero(self.cluster_weights_))
        if n_nonempty < self.n_clusters:
            if getattr(self, "converged_", True):
                cause = self._explain_empty_clusters(n_nonempty)
            else:
                cause = "max_iter was reached before convergence"
            message = f"Only {n_nonempty} of the {self.n_clusters} clusters have rows: {cause}."
            warn_caller(message, ConvergenceWarning)

    def _explain_empty_clusters(self, n_nonempty: int) -> str:
        """Return the reason why a converged fit has only `n_nonempty` clusters with rows."""
        return f"there are only {n_nonempty} distinct rows"

    def _make_center_index(self, dtype: np.dtype) -> NearestCenterIndex:
        """Return an index of the fitted centers for blocks of `dtype`."""
        # A copy, so that lazy results do not change if the user modifies cluster_centers_.
        return NearestCenterIndex(np.array(self.cluster_centers_, np.float64), dtype)

    def _make_label_map(self, dtype: np.dtype, run: int | None = None) -> RowMapSpec:
        """Return the map from a block to each row's label, using any cached by restart `run`."""
        return RowMapSpec(compute_nearest_labels, (self._make_center_index(dtype), run), np.int32)

    def _make_loss_map(self, dtype: np.dtype, run: int | None = None) -> RowMapSpec:
        """Return the map from a block to each row's distance from its center."""
        return RowMapSpec(compute_nearest_distances, (self._make_center_index(dtype), run), dtype)

    def _compute_inertia(self, runner: PassRunner) -> float:
        """Return the objective of the fitted centers on the runner's dataset."""
        index = self._make_center_index(runner.dataset.dtype)
        sums = runner.run_pass(Pass(compute_cluster_sums, index, status=ProgressStatus("Scoring")))
        return float(sums.inertia)

    def _estimate_predict_resources(self, dataset: Dataset) -> ResourceEstimate:
        """Estimate the resources of a pass that applies the fitted model."""
        return estimate_assignment_resources(dataset, len(self.cluster_centers_))

    def _estimate_labeling_resources(self, dataset: Dataset) -> ResourceEstimate:
        """Estimate the resources of `predict` and `score`."""
        estimate = self._estimate_predict_resources(dataset)
        if not self._has_gpu_path:
            return estimate
        return enable_gpu_path(estimate, dataset, len(self.cluster_centers_))


class MetricCentroidEstimator(CentroidEstimator):
    """Base class for centers under any metric, whose inertia sums unsquared distances."""

    @abc.abstractmethod
    def _make_center_index(self, dtype: np.dtype) -> NearestCenterIndex:
        """Return an index of the fitted centers, with the model's metric, for blocks of `dtype`."""

    def _make_label_map(self, dtype: np.dtype, run: int | None = None) -> RowMapSpec:
        return RowMapSpec(self._make_center_index(dtype).find_labels, (), np.int32)

    def _make_loss_map(self, dtype: np.dtype, run: int | None = None) -> RowMapSpec:
        return RowMapSpec(self._make_center_index(dtype).compute_distances, (), dtype)

    def _compute_inertia(self, runner: PassRunner) -> float:
        index = self._make_center_index(runner.dataset.dtype)
        sums = runner.run_pass(Pass(compute_cluster_costs, index, status=ProgressStatus("Scoring")))
        return float(sums.costs.sum())

    def _estimate_predict_resources(self, dataset: Dataset) -> ResourceEstimate:
        return estimate_search_resources(dataset, len(self.cluster_centers_))


class CentroidTransformer(ClassNamePrefixFeaturesOutMixin, CentroidEstimator, Transformer):
    """Base class for Euclidean centroid estimators that also have `transform`."""

    @with_context
    def transform(self, X: Any) -> Any:
        """Compute the Euclidean distance from each row of `X` to each center.

        Parameters
        ----------
        X : array-like, dataframe, path or Rows of shape (n_rows, n_features)
            Any input that `daskcluster.open` accepts.

        Returns
        -------
        distances : array of shape (n_rows, n_clusters)
            Lazy unless `X` is in memory. Missing rows have NaN.
        """
        dataset = self._apply_metric_transform(self._validate_predict_input(X))
        index = self._make_center_index(dataset.dtype)
        row_shape = (len(self.cluster_centers_),)
        distance_map = RowMapSpec(index.compute_all_distances, (), dataset.dtype, row_shape)
        return map_rows(dataset, distance_map, self._estimate_predict_resources(dataset))

    @property
    def _n_features_out(self) -> int:
        """The number of columns of `transform`, for `get_feature_names_out`."""
        return len(self.cluster_centers_)
