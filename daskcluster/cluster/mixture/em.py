"""The EM iteration: one pass for the E-step, then the M-step and its regularization.

The *jitter* is a small addition to every variance that keeps covariances positive definite. If
`reg_covar` is None, it is a fraction of that variance plus the *variance floor*, a much smaller
fraction of the feature's total variance. A state's *lower bound* is its mean log-likelihood, as in
scikit-learn.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskcluster.cluster.mixture.e_step import SufficientStatistics, run_e_step
from daskcluster.cluster.mixture.packing import PackedMixture
from daskcluster.cluster.mixture.parameters import CovarianceType, MixtureParameters, get_diagonals
from daskcluster.cluster.mixture.regularization import Regularizer, compute_median_variances
from daskcluster.engine import Pass, PassGenerator
from daskcluster.errors import InputError, RangeError
from daskcluster.runtime import ProgressStatus

#: The weight of a component without rows. It is positive, so that its logarithm is finite.
MIN_COMPONENT_WEIGHT = 1e-300
#: If `reg_covar` is None, each variance grows by this fraction of itself.
RELATIVE_JITTER = 1e-6

_FLOOR_FRACTION = 1e-12  # Of a feature's total variance, added to every component's variance
_ROUNDING_FRACTION = 1e-12  # Of a variance: a smaller addition would be lost to rounding.
_CONSTANT_FEATURE_RATIO = 1e-40  # To the largest total variance
_MIN_TOTAL_VARIANCE = 1e-280  # Below it, the floor would underflow.
_MIN_MEDIAN_VARIANCE = 1e-290  # A smaller median puts no limit on the floor.
_COLLAPSE_RATIO = 4  # A variance below this multiple of the jitter has collapsed.


class EMState(NamedTuple):
    """The parameters of one EM run, with its history."""

    parameters: MixtureParameters
    #: The mean log-likelihood before each M-step.
    lower_bounds: tuple[float, ...] = ()
    converged: bool = False
    #: (d,): the upper limit of each feature's variance floor. The first M-step sets it.
    max_variance_floor: np.ndarray | None = None
    #: The weighted fraction of (component, feature) pairs whose variance is almost 0 before the
    #: regularizer's bounds apply.
    collapsed_fraction: float = 0.0


def get_lower_bound(state: EMState) -> float:
    """Return the latest mean log-likelihood of `state`, by which runs are compared."""
    return state.lower_bounds[-1]


@dataclass(frozen=True)
class EMSolver:
    """The settings and the steps of EM. Each iteration takes one pass."""

    #: The dtype of the blocks.
    dtype: np.dtype
    covariance_type: CovarianceType
    #: "soft" or "hard".
    assignment: str
    reg_covar: float | None
    max_iter: int
    tol: float
    #: If `reg_covar` is None, it must be set before the first M-step.
    regularizer: Regularizer | None = None

    def fit(
        self,
        initial_state: EMState,
        previous_lower_bound: float = -np.inf,
        statistics: SufficientStatistics | None = None,
    ) -> PassGenerator[EMState]:
        """Iterate from `initial_state` until the lower bound changes by less than `tol`.

        The history of `initial_state` is discarded, and the first iteration is compared with
        `previous_lower_bound`. At most `max_iter` iterations run. `statistics` is the E-step of
        `initial_state`, if the caller has already computed it.
        """
        state = initial_state._replace(lower_bounds=(), converged=False)
        for iteration in range(self.max_iter):
            if iteration > 0 or statistics is None:
                statistics = yield self.make_e_step_pass(state, self.assignment)
            state = self.run_m_step(state, statistics)
            lower_bound = get_lower_bound(state)
            if abs(lower_bound - previous_lower_bound) < self.tol:
                return state._replace(converged=True)
            previous_lower_bound = lower_bound
        return state

    def make_e_step_pass(self, state: EMState, assignment: str) -> Pass:
        """Return the pass that computes the `SufficientStatistics` of `state`."""
        n_matrices = self.covariance_type.count_matrices(len(state.parameters.means))
        mixture = PackedMixture.from_parameters(
            state.parameters, self.dtype, allow_shared_whitening=n_matrices == 1
        )
        lower_bound = get_lower_bound(state) if state.lower_bounds else None
        status = ProgressStatus("EM", len(state.lower_bounds) + 1, "log-likelihood", lower_bound)
        return Pass(run_e_step, mixture, n_matrices, assignment, status=status)

    def run_m_step(self, state: EMState, statistics: SufficientStatistics) -> EMState:
        """Return the state after the regularized M-step. `statistics` is the E-step of `state`."""
        is_tied = self.covariance_type.is_tied
        total_weight = statistics.component_weights.sum()
        is_empty = statistics.component_weights == 0
        weights = np.maximum(statistics.component_weights / total_weight, MIN_COMPONENT_WEIGHT)
        means, covariances = _estimate_moments(state.parameters, statistics, self.covariance_type)

        variances = get_diagonals(covariances)  # Writing to this view updates `covariances`.
        np.maximum(variances, 0, out=variances)
        max_variance_floor = state.max_variance_floor
        if self.reg_covar is None and max_variance_floor is None:
            max_variance_floor = _compute_max_variance_floor(weights, variances)
        jitter = self._compute_jitter(weights, means, variances, max_variance_floor)
        variances += jitter
        if not is_tied and is_empty.any():  # An empty component keeps its covariance.
            previous = np.broadcast_to(state.parameters.covariances, covariances.shape)
            covariances[is_empty] = previous[is_empty]
        parameters = self._factorize(weights, means, covariances)

        # The square of a Cholesky diagonal is a feature's variance given the earlier features.
        conditional_variances = np.square(get_diagonals(parameters.covariances_cholesky))
        collapsed_fractions = (conditional_variances < _COLLAPSE_RATIO * jitter).mean(axis=1)

        if self.regularizer is not None:
            increments = self.regularizer.compute_increments(
                parameters, statistics, self.covariance_type
            )
            if not is_tied:
                increments[is_empty] = 0
            if increments.any():
                variances += increments
                parameters = self._factorize(weights, means, covariances)

        return EMState(
            parameters,
            lower_bounds=(*state.lower_bounds, statistics.log_likelihood / total_weight),
            max_variance_floor=max_variance_floor,
            collapsed_fraction=float((weights * collapsed_fractions).sum()),
        )

    def _compute_jitter(
        self,
        weights: np.ndarray,
        means: np.ndarray,
        variances: np.ndarray,
        max_variance_floor: np.ndarray | None,
    ) -> np.ndarray:
        """Return the small addition to `variances` that keeps the covariances positive definite."""
        if self.reg_covar == 0:
            return np.zeros_like(variances)
        if self.reg_covar is not None:
            return np.maximum(self.reg_covar, _ROUNDING_FRACTION * variances)
        assert max_variance_floor is not None
        floor = np.minimum(_compute_variance_floor(weights, means, variances), max_variance_floor)
        if self.covariance_type.is_spherical:
            floor = floor.mean()
        return RELATIVE_JITTER * variances + floor

    def _factorize(
        self, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray
    ) -> MixtureParameters:
        """Return the parameters, increasing the diagonals of `covariances` in place if necessary.

        If features are linearly dependent, rounding can make an eigenvalue slightly negative.
        With `reg_covar=0`, a singular covariance raises `InputError` instead.
        """
        try:
            return MixtureParameters.from_covariances(weights, means, covariances)
        except np.linalg.LinAlgError:
            if self.reg_covar == 0:
                raise InputError(
                    "With reg_covar=0, a covariance became singular: a component has too few "
                    "distinct rows, or features are linearly dependent. Use the default reg_covar."
                ) from None
        variances = get_diagonals(covariances)
        standard_deviations = np.sqrt(variances)
        correlations = covariances / standard_deviations[:, :, None] / standard_deviations[:, None]
        min_eigenvalues = np.linalg.eigvalsh(correlations)[:, :1]
        variances *= 1 + 2 * np.maximum(_ROUNDING_FRACTION - min_eigenvalues, 0)
        return MixtureParameters.from_covariances(weights, means, covariances)


def _estimate_moments(
    previous: MixtureParameters, statistics: SufficientStatistics, covariance_type: CovarianceType
) -> tuple[np.ndarray, np.ndarray]:
    """Return the maximum-likelihood means and covariances.

    `statistics` is in the whitened coordinates y of `previous`. For a component with the mean m
    and the Cholesky factor L, a row is m + L y. The new moments are m + L E[y] and L Cov[y] Lᵀ.
    """
    component_weights = statistics.component_weights
    divisors = np.where(component_weights > 0, component_weights, 1)[:, None]
    mean_y = statistics.sum_y / divisors
    cholesky = previous.covariances_cholesky

    if not covariance_type.has_matrices:
        variances = (statistics.sum_y2 / divisors - np.square(mean_y)) * previous.covariances
        if covariance_type.is_tied:
            variances = (component_weights / component_weights.sum() @ variances)[None]
        if covariance_type.is_spherical:
            variances[:] = variances.mean(axis=1, keepdims=True)
        return previous.means + mean_y * cholesky, variances

    if covariance_type.is_tied:
        covariance_y = (statistics.sum_yy - statistics.sum_y.T @ mean_y) / component_weights.sum()
    else:
        covariance_y = statistics.sum_yy / divisors[:, None] - mean_y[:, :, None] * mean_y[:, None]
    covariances = cholesky @ covariance_y @ cholesky.mT
    means = previous.means + (cholesky @ mean_y[:, :, None])[:, :, 0]
    return means, (covariances + covariances.mT) / 2


def _compute_variance_floor(
    weights: np.ndarray, means: np.ndarray, variances: np.ndarray
) -> np.ndarray:
    """Return a tiny fraction of each feature's total variance, of shape (d,).

    The total variance depends only on the data, so likelihoods remain comparable between fits.
    A constant feature uses the average of the features instead. Raise `RangeError` if that average
    is so small that the floor would underflow.
    """
    reference_mean = means[weights.argmax()]
    offsets = np.where(weights[:, None] > MIN_COMPONENT_WEIGHT, means - reference_mean, 0)
    # By the law of total variance: the variance within components plus that between them.
    total_variances = weights @ (variances + np.square(offsets - weights @ offsets))
    is_constant = total_variances <= _CONSTANT_FEATURE_RATIO * total_variances.max()
    fallback_variance = total_variances.mean() or np.square(reference_mean).mean() or 1.0
    if fallback_variance < _MIN_TOTAL_VARIANCE:
        raise RangeError.underflow("variances")
    return _FLOOR_FRACTION * np.where(is_constant, fallback_variance, total_variances)


def _compute_max_variance_floor(weights: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return the upper limit of each feature's variance floor, of shape (d,).

    Extreme outliers, such as fill values, inflate the total variance. Without this limit, they
    could raise the floor above the variances of the ordinary components.
    """
    medians = compute_median_variances(weights, variances)
    return np.where(medians > _MIN_MEDIAN_VARIANCE, RELATIVE_JITTER * medians, np.inf)
