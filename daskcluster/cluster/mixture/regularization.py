"""Lower bounds on variances for `reg_covar=None`, which scale with the data.

The *resolution* of a feature is the spacing of its values, such as 1 for counts. No component may
be narrower than that. `resolution.py` estimates it from a sample.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from daskcluster.cluster.mixture.e_step import SufficientStatistics
from daskcluster.cluster.mixture.parameters import CovarianceType, MixtureParameters, get_diagonals
from daskcluster.cluster.mixture.resolution import Resolution, estimate_resolution
from daskcluster.data import Block, Dataset
from daskcluster.engine import Pass, PassGenerator, run_in_lockstep, run_single_pass
from daskcluster.primitives import Sample, draw_sample
from daskcluster.runtime import ProgressStatus

_MIN_ROWS_PER_VARIANCE = 2
_MIN_ROWS_PER_FEATURE = 4  # For a covariance matrix that is estimated without shrinkage
_MAX_SHRINKAGE = 0.1  # As a fraction of each feature's variance in the component
_MAX_WEIGHT_RATIO = 1e280  # Keeps row counts finite


@dataclass(frozen=True)
class Regularizer:
    """Lower bounds on variances, for repeated values and for components with few rows."""

    resolution: Resolution
    #: The sample weight that counts as one row.
    unit_weight: float

    @classmethod
    def from_sample(cls, sample: Sample, unit_weight: float = 1.0) -> Self:
        """Return a regularizer with the feature resolutions of `sample`, and `unit_weight`."""
        return cls(estimate_resolution(sample.values, sample.weights), unit_weight)

    def adapt_to_sample(self, sample: Sample, weight_scale: float) -> Self:
        """Return a copy whose `unit_weight` suits EM on `sample`.

        The unit is at least the smallest weight in `sample`, because a sampled row counts as one
        row even if it represents several. It is then divided by `weight_scale`, by which the
        caller divides the sample's weights.
        """
        unit_weight = max(self.unit_weight, float(sample.weights.min())) / weight_scale
        return replace(self, unit_weight=max(unit_weight, 1 / _MAX_WEIGHT_RATIO))

    def compute_increments(
        self,
        parameters: MixtureParameters,
        statistics: SufficientStatistics,
        covariance_type: CovarianceType,
    ) -> np.ndarray:
        """Return what to add to the diagonals of `parameters.covariances`, of shape (k or 1, d).

        `statistics` is the E-step from which `parameters` was estimated. The bounds apply to each
        feature's variance given all other features, which also prevents collapse in directions that
        are not axes. An increment equals the bound at a variance of 0, and falls linearly to 0 at
        twice the bound, so well-determined components keep their maximum-likelihood covariances.
        """
        bounds = np.maximum(
            self._compute_resolution_bounds(parameters, covariance_type),
            self._compute_row_count_bounds(parameters, statistics, covariance_type),
        )
        variances = get_diagonals(parameters.covariances)
        if covariance_type.has_matrices and bounds.any():  # "full" or "tied"
            # A conditional variance is the reciprocal of a diagonal entry of the precision.
            with np.errstate(over="ignore"):
                variances = 1 / np.square(parameters.precisions_cholesky).sum(axis=2)
        return np.maximum(bounds - variances / 2, 0)

    def _compute_resolution_bounds(
        self, parameters: MixtureParameters, covariance_type: CovarianceType
    ) -> np.ndarray:
        """Return the bounds that keep components from collapsing onto repeated values."""
        variances = get_diagonals(parameters.covariances)
        bounds = self.resolution.compute_bounds(parameters.means, variances)
        is_varying = self.resolution.non_modal_fractions > 0  # The feature is not constant.
        if covariance_type.is_spherical and is_varying.any():
            # A spherical component collapses only if it does so in every feature.
            bounds = bounds[:, is_varying].min(axis=1, keepdims=True)
        if covariance_type.is_tied:
            return (parameters.weights @ bounds)[None]
        return bounds

    def _compute_row_count_bounds(
        self,
        parameters: MixtureParameters,
        statistics: SufficientStatistics,
        covariance_type: CovarianceType,
    ) -> np.ndarray:
        """Return the bounds for covariances that were estimated from too few rows."""
        variances = get_diagonals(parameters.covariances)
        weights = statistics.component_weights
        if covariance_type.is_tied:
            weights = weights.sum(keepdims=True)
        row_counts = weights * min(statistics.weight_scale / self.unit_weight, _MAX_WEIGHT_RATIO)
        bounds = np.zeros_like(variances)
        if not covariance_type.is_tied and row_counts.min() < _MIN_ROWS_PER_VARIANCE:
            # A single row has no variance, so its bound comes from the other components.
            deficits = np.maximum(1 - row_counts / _MIN_ROWS_PER_VARIANCE, 0)
            bounds = np.outer(deficits, compute_median_variances(parameters.weights, variances))
        if covariance_type.has_matrices:
            # With few rows per feature, the smallest eigenvalues are underestimated or 0.
            required_rows = _MIN_ROWS_PER_FEATURE * variances.shape[1]
            deficits = np.maximum(1 - row_counts / required_rows, 0)
            shrinkage = _MAX_SHRINKAGE * np.square(deficits)
            bounds = np.maximum(bounds, shrinkage[:, None] * variances)
        return bounds


def compute_median_variances(weights: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return each feature's weighted median over the positive `variances` of the components."""
    variances = np.broadcast_to(variances, (len(weights), variances.shape[1]))
    order = np.argsort(variances, axis=0)
    sorted_variances = np.take_along_axis(variances, order, axis=0)
    cumulative_weights = np.cumsum(weights[order] * (sorted_variances > 0), axis=0)
    median_ranks = (cumulative_weights >= cumulative_weights[-1] / 2).argmax(axis=0)
    return np.take_along_axis(sorted_variances, median_ranks[None], axis=0)[0]


def draw_sample_and_regularizer(
    dataset: Dataset, sample_size: int, seed: int
) -> PassGenerator[tuple[Sample, Regularizer]]:
    """Draw a sample of `sample_size` rows and derive the regularizer, in the same passes."""
    sampling = draw_sample(dataset, sample_size, seed)
    if dataset.sample_weight is None:
        sample = yield from sampling
        return sample, Regularizer.from_sample(sample)
    weight_pass = Pass(_summarize_weights, status=ProgressStatus("Sampling"))
    sample, summary = yield from run_in_lockstep([sampling, run_single_pass(weight_pass)])
    return sample, Regularizer.from_sample(sample, summary.get_unit_weight())


class _WeightSummary(NamedTuple):
    """Statistics of the positive sample weights."""

    n_rows: int
    log_sum: float
    minimum: float
    are_integers: bool

    def merge(self, other: Self) -> _WeightSummary:
        """Return the summary of both sets of rows."""
        return _WeightSummary(
            self.n_rows + other.n_rows,
            self.log_sum + other.log_sum,
            min(self.minimum, other.minimum),
            self.are_integers and other.are_integers,
        )

    def get_unit_weight(self) -> float:
        """Return the sample weight that counts as one row.

        Integer weights are counts of repeated rows, in units of the smallest. For other weights,
        the unit is their geometric mean.
        """
        if self.are_integers:
            return self.minimum
        return float(np.exp(self.log_sum / self.n_rows))


def _summarize_weights(block: Block) -> _WeightSummary:
    """Return the statistics of the positive weights in `block`."""
    weights = block.get_weights_or_ones()
    weights = weights[weights > 0]
    return _WeightSummary(
        len(weights),
        float(np.log(weights).sum()),
        float(weights.min(initial=np.inf)),
        bool((weights == np.floor(weights)).all()),
    )
