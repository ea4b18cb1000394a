"""Feature scaling."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin

from daskcluster import io
from daskcluster.base import (
    ArrayLike,
    Boolean,
    Parameter,
    ParameterTable,
    Transformer,
    rollback_on_error,
)
from daskcluster.data import Dataset
from daskcluster.engine import Pass, ResourceEstimate, open_runner, transform_rows
from daskcluster.errors import InputError
from daskcluster.kernels.arrays import rescale_rows
from daskcluster.primitives import Moments, compute_column_moments
from daskcluster.runtime import ProgressStatus

# The coefficients of short rows are repeated up to this length, so that the kernel vectorizes.
_TILED_COEFFICIENT_COUNT = 256
# A feature is constant if its standard deviation is at most this fraction of its mean. Its values
# then differ only in their last bits.
_CONSTANT_TOLERANCE = 4 * np.finfo(np.float64).eps
_MAX_EXACT_INTEGER = 2**53  # In float64
_MOMENT_BYTES_PER_FEATURE = 4 * 8  # The origin, the shift, the scatter and one temporary


class StandardScaler(OneToOneFeatureMixin, Transformer):
    """Standardize each feature to zero mean and unit variance.

    A fit takes one pass, and accumulates in float64. A constant feature is centered but not scaled.
    With `feature_weights`, the variance of each feature becomes its weight instead of 1.

    Parameters
    ----------
    with_mean : bool, default=True
        Whether to subtract the mean.
    with_std : bool, default=True
        Whether to divide by the standard deviation.
    groups : array-like of shape (n_features,), optional
        The group of each feature, as a name or a number. The features of one group, such as the
        depths of a profile, share one scale that makes their mean variance 1. That preserves their
        relative magnitudes.

    Attributes
    ----------
    mean_, var_ : float64 ndarrays of shape (n_features,)
        The weighted mean and variance of each feature.
    scale_ : float64 ndarray of shape (n_features,) or None
        The value by which each feature is divided, or None if `with_std` is false.
    n_samples_seen_ : int or float
        The number of rows used, or their total weight.
    n_passes_ : int
        The number of passes over the input.
    n_rows_used_, n_rows_missing_ : int
        The number of rows that were used, and that were skipped for missing values.
    missing_by_feature_ : ndarray of shape (n_features,)
        The number of missing values in each feature.

    Examples
    --------
    >>> StandardScaler().fit_transform([[0, 7], [10, 7]])
    array([[-1.,  0.],
           [ 1.,  0.]])
    """

    _parameter_table: ClassVar[ParameterTable] = {
        "with_mean": Parameter(Boolean(), help="Subtract the mean."),
        "with_std": Parameter(Boolean(), help="Divide by the standard deviation."),
        "groups": Parameter(
            ArrayLike(), None, help="Group of each feature. The features of a group share a scale."
        ),
    }

    mean_: np.ndarray
    var_: np.ndarray
    n_samples_seen_: float

    def __init__(
        self, *, with_mean: bool = True, with_std: bool = True, groups: Any = None
    ) -> None:
        self.with_mean = with_mean
        self.with_std = with_std
        self.groups = groups

    @rollback_on_error
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Compute the mean and the variance of each feature of `X`.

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
        self : StandardScaler
            The fitted estimator.
        """
        self._check_parameters()
        self._fit_moments(io.attach_weights(io.open(X), sample_weight), previous=None)
        return self

    @rollback_on_error
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Update the means and the variances with the rows of `X`.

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
        self : StandardScaler
            The fitted estimator.
        """
        if not hasattr(self, "mean_"):
            return self.fit(X, sample_weight=sample_weight)
        self._check_parameters()
        previous = Moments(
            total_weight=self.n_samples_seen_,
            origin=self.mean_,
            shift=np.zeros_like(self.mean_),
            scatter=self.var_ * self.n_samples_seen_,
        )
        self._fit_moments(self._validate_predict_input(X, sample_weight), previous)
        return self

    def transform(self, X: Any) -> Any:
        """Standardize the rows of `X`.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), path or URL
            Any input that `daskcluster.open` accepts, with the features of the fit.

        Returns
        -------
        scaled : array of shape (n_rows, n_features)
            A lazy Dask array unless `X` is in memory. An estimator that is fitted on the lazy array
            applies the scaling inside its own passes.
        """
        dataset = self._validate_predict_input(X)
        mean, scale = self._get_mean_and_scale()
        return _rescale_dataset(dataset, origin=mean, factor=1 / scale, offset=np.zeros_like(mean))

    def inverse_transform(self, X: Any) -> Any:
        """Convert standardized rows back to the units of the fit.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), path or URL
            Standardized rows, as any input that `daskcluster.open` accepts.

        Returns
        -------
        rows : array of shape (n_rows, n_features)
            A lazy Dask array unless `X` is in memory.
        """
        dataset = self._validate_inverse_input(X, "n_features_in_")
        mean, scale = self._get_mean_and_scale()
        return _rescale_dataset(dataset, origin=np.zeros_like(mean), factor=scale, offset=mean)

    def _fit_moments(self, dataset: Dataset, previous: Moments | None) -> None:
        """Merge the moments of `dataset` with `previous`, and set all fitted attributes."""
        group_indices = self._encode_groups(dataset.n_features)
        estimate = ResourceEstimate(summary_bytes=_MOMENT_BYTES_PER_FEATURE * dataset.n_features)
        status = ProgressStatus("Computing means and variances")
        with open_runner(dataset, estimate, use_cache=False) as runner:
            moments = runner.run_pass(Pass(compute_column_moments, status=status))
        self._set_input_attributes(runner)
        if previous is not None:
            moments = previous.merge(moments)
        moments.check_range()

        total_weight = moments.total_weight
        is_row_count = total_weight % 1 == 0 and total_weight < _MAX_EXACT_INTEGER
        self.n_samples_seen_ = int(total_weight) if is_row_count else total_weight
        self.mean_ = moments.mean
        self.var_ = moments.scatter / total_weight
        # Scales come from the unweighted features, so that the output keeps the feature weights.
        weights = dataset.choice.feature_weights
        weights = np.ones(dataset.n_features) if weights is None else np.where(weights, weights, 1)
        variances = self.var_ / weights
        group_variances = np.bincount(group_indices, variances) / np.bincount(group_indices)
        deviations = np.sqrt(group_variances)[group_indices]
        is_constant = deviations <= _CONSTANT_TOLERANCE * abs(self.mean_) / np.sqrt(weights)
        self.scale_ = np.where(is_constant, 1.0, deviations) if self.with_std else None

    def _encode_groups(self, n_features: int) -> np.ndarray:
        """Return the index of each feature's group. Without `groups`, each has its own."""
        if self.groups is None:
            return np.arange(n_features)
        groups = np.asarray(self.groups)
        if groups.shape != (n_features,):
            raise InputError(
                f"groups has the shape {groups.shape}, but needs one entry for each of the "
                f"{n_features} features."
            )
        return np.unique_inverse(groups).inverse_indices

    def _get_mean_and_scale(self) -> tuple[np.ndarray, np.ndarray]:
        """Return what `transform` subtracts and divides by, given `with_mean` and `with_std`."""
        mean = self.mean_ if self.with_mean else np.zeros_like(self.mean_)
        scale = np.ones_like(self.mean_) if self.scale_ is None else self.scale_
        return mean, scale


def _rescale_dataset(
    dataset: Dataset, *, origin: np.ndarray, factor: np.ndarray, offset: np.ndarray
) -> Any:
    """Return `(row - origin) * factor + offset` for each row, in the dtype of `dataset`."""
    n_repeats = max(1, _TILED_COEFFICIENT_COUNT // dataset.n_features)
    coefficients = np.tile([origin, factor, offset], n_repeats)
    estimate = ResourceEstimate(summary_bytes=coefficients.nbytes)
    return transform_rows(
        dataset, dataset.n_features, _rescale_values, coefficients, estimate=estimate
    )


def _rescale_values(values: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Return `(values - origin) * factor + offset`, given those three rows in `coefficients`."""
    rescaled = np.empty_like(values)
    rescale_rows(values, coefficients, rescaled)
    return rescaled
