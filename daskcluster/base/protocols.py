"""What `daskcluster.inspection`, `daskcluster.plot` and the CLI require of an estimator.

The protocols are structural: an estimator supports a feature by defining the methods, without
inheriting from them. The names start with an underscore because they are not part of the user
API. Outside an estimator's own package, only the methods declared here and on `Estimator` may
be called.
"""

from typing import Any, Protocol, runtime_checkable

import numpy as np

from daskcluster.data import Dataset
from daskcluster.engine import PassGenerator, PassRunner, ResourceEstimate, RowMapSpec
from daskcluster.primitives import Sample


@runtime_checkable
class SupportsRowLoss(Protocol):
    """A model that scores how poorly it explains each row. `outliers` requires this."""

    def _validate_predict_input(self, X: Any, /) -> Dataset:
        """Open `X` with the features of the fit."""

    def _apply_metric_transform(self, dataset: Dataset, /) -> Dataset:
        """Return `dataset` as the loss map needs it."""

    def _make_loss_map(self, dtype: np.dtype, /) -> RowMapSpec:
        """Return the map from a block of `dtype` to each row's loss, where higher is worse."""

    def _estimate_predict_resources(self, dataset: Dataset, /) -> ResourceEstimate:
        """Estimate the memory and the arithmetic of a pass that applies the loss map."""


@runtime_checkable
class SupportsJointFit(Protocol):
    """An estimator that can share a sample and passes with other fits. `select_k` requires this.

    A run is one restart. Run indices are unique among the fits that share passes, because they
    select both the random stream of a run and its entries in each block's cache.
    """

    def _check_parameters(self) -> None:
        """Raise `InputError` if a parameter is invalid."""

    def _apply_metric_transform(self, dataset: Dataset, /) -> Dataset:
        """Return `dataset` as the passes need it."""

    def _estimate_fit_resources(self, dataset: Dataset, /) -> ResourceEstimate:
        """Estimate the memory and the arithmetic of this fit alone."""

    def _get_sample_size(self, dataset: Dataset, /) -> int:
        """Return the number of sampled rows that the initialization needs."""

    def _get_n_runs(self) -> int:
        """Return the number of restarts."""

    def _fit_from_sample(
        self, dataset: Dataset, sample: Sample, seed: int, first_run: int, /
    ) -> PassGenerator[Any]:
        """Initialize on `sample`, fit on `dataset`, and set the model's own fitted attributes.

        The weights of `dataset` are 0 or 1. The runs are numbered from `first_run`. Return the
        value of `run` for the two maps below: the index of the best run, or None if the estimator
        caches no labels.
        """

    def _make_label_map(self, dtype: np.dtype, run: Any, /) -> RowMapSpec:
        """Return the map from a block of `dtype` to each row's label."""

    def _make_loss_map(self, dtype: np.dtype, run: Any, /) -> RowMapSpec:
        """Return the map from a block of `dtype` to each row's loss.

        The loss is the negative log-likelihood for a `SupportsBIC` model, and otherwise the
        distance to the nearest center.
        """

    def _set_input_attributes(self, runner: PassRunner, /) -> None:
        """Set the fitted attributes that describe the input."""


@runtime_checkable
class SupportsBIC(Protocol):
    """A probabilistic model, which `select_k` ranks by the Bayesian information criterion."""

    def _compute_bic(self, log_likelihood: float, total_weight: float, /) -> float:
        """Return the criterion for the summed log-likelihood of rows with `total_weight`."""


@runtime_checkable
class SupportsTreeCut(Protocol):
    """A model with a `linkage_matrix_`. `plot.dendrogram` requires this.

    It may also have `_height_label`, a string that says what the heights of merges measure.
    """

    def _get_leaf_labels(self, n_clusters: int | None, height: float | None, /) -> np.ndarray:
        """Return each leaf's label when the tree is cut into `n_clusters` or at `height`."""


@runtime_checkable
class SupportsCovariances(Protocol):
    """A mixture, for which `plot.clusters` draws ellipses."""

    def _get_covariances_cholesky(self) -> np.ndarray:
        """Return the lower Cholesky factor of each component's covariance.

        The shape is (n_components, n_features, n_features), or (n_components, n_features) for
        diagonal factors. The first axis has length 1 if all components share one covariance.
        """


@runtime_checkable
class SupportsDensityGrid(Protocol):
    """A density estimate that retains its input. `plot.density` requires this."""

    def evaluate_grid(self, size: Any, extent: Any, /) -> tuple[Any, np.ndarray]:
        """Return the coordinates of a regular grid along each feature, and the densities on it.

        `size` is the number of points along each feature, and `extent` the limits of the grid.
        """

    def _compute_histogram(self, bin_centers: list[np.ndarray], /) -> np.ndarray:
        """Return the histogram of the fit's input as a density, on evenly spaced bins."""


@runtime_checkable
class SupportsCartesian(Protocol):
    """A model that accepts the haversine metric. `daskcluster score` requires this for it."""

    def _to_cartesian(self, dataset: Dataset, /) -> Dataset:
        """Convert latitudes and longitudes to three-dimensional points, in meters."""
