"""EM from given parameters: `weights_init`, `means_init`, `precisions_init` or a warm start."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskcluster._validation import check_float_array
from daskcluster.cluster.mixture.e_step import SufficientStatistics
from daskcluster.cluster.mixture.em import MIN_COMPONENT_WEIGHT, EMSolver, EMState
from daskcluster.cluster.mixture.parameters import CovarianceType, MixtureParameters
from daskcluster.cluster.mixture.regularization import draw_sample_and_regularizer
from daskcluster.cluster.mixture.resolution import get_resolution_sample_size
from daskcluster.data import Dataset
from daskcluster.engine import PassGenerator, run_in_lockstep, run_single_pass
from daskcluster.errors import InputError

_WEIGHT_SUM_TOLERANCE = 1e-6
_SYMMETRY_TOLERANCE = 1e-5  # Relative to the largest precision
_MIN_ASSIGNMENT_VARIANCE = 1e-300


@dataclass(frozen=True)
class InitialParameters:
    """The initial parameters that the user has supplied. The others are None."""

    weights: np.ndarray | None
    means: np.ndarray | None
    #: In the expanded form that the `parameters` module defines.
    covariances: np.ndarray | None

    @classmethod
    def from_arguments(
        cls,
        weights_init: Any,
        means_init: Any,
        precisions_init: Any,
        covariance_type: CovarianceType,
        n_components: int,
        n_features: int,
    ) -> Self:
        """Validate the estimator's arguments of the same names, and invert the precisions."""
        weights = None
        if weights_init is not None:
            weights = check_float_array("weights_init", weights_init, (n_components,))
            if (weights < 0).any() or abs(weights.sum() - 1) > _WEIGHT_SUM_TOLERANCE:
                raise InputError(
                    "weights_init must be non-negative and sum to 1, but its minimum is "
                    f"{weights.min():g} and its sum is {weights.sum():.9g}."
                )
            weights = np.maximum(weights, MIN_COMPONENT_WEIGHT)
        means = None
        if means_init is not None:
            means = check_float_array("means_init", means_init, (n_components, n_features))
        covariances = None
        if precisions_init is not None:
            shape = covariance_type.get_public_shape(n_components, n_features)
            precisions = check_float_array("precisions_init", precisions_init, shape)
            covariances = _invert_precisions(covariance_type.to_expanded(precisions, n_features))
        return cls(weights, means, covariances)

    def apply_to(self, state: EMState) -> EMState:
        """Return `state` with the supplied parameters instead of its own."""
        if self.weights is None and self.means is None and self.covariances is None:
            return state
        estimated = state.parameters
        parameters = MixtureParameters.from_covariances(
            estimated.weights if self.weights is None else self.weights,
            estimated.means if self.means is None else self.means,
            estimated.covariances if self.covariances is None else self.covariances,
        )
        return state._replace(parameters=parameters)


def make_nearest_center_state(
    centers: np.ndarray, covariance_type: CovarianceType, feature_scales: np.ndarray | None = None
) -> EMState:
    """Return a mixture whose hard E-step assigns each row to the nearest of `centers`.

    Distances are measured after dividing the features by `feature_scales`, of shape (d,).
    """
    n_components, n_features = centers.shape
    if feature_scales is None:
        # Any common scale gives the same assignment. This one keeps the sums in range.
        scale = np.ptp(centers, axis=0).max() or abs(centers).max() or 1.0
        feature_scales = np.full(n_features, scale)
    with np.errstate(over="ignore"):
        variances = np.maximum(np.square(feature_scales), _MIN_ASSIGNMENT_VARIANCE)
    covariance = np.diag(variances) if covariance_type.has_matrices else variances
    weights = np.full(n_components, 1 / n_components)
    return EMState(MixtureParameters.from_covariances(weights, centers, covariance[None]))


def fit_from_state(
    dataset: Dataset, solver: EMSolver, state: EMState, previous_lower_bound: float = -np.inf
) -> PassGenerator[EMState]:
    """Run EM over all rows of `dataset` from the complete parameters in `state`.

    The first iteration's convergence test compares with `previous_lower_bound`.
    """
    solver, statistics = yield from _run_first_e_step(dataset, solver, state, solver.assignment)
    return (yield from solver.fit(state, previous_lower_bound, statistics))


def fit_from_means(
    dataset: Dataset, solver: EMSolver, initial: InitialParameters
) -> PassGenerator[EMState]:
    """Run EM over all rows of `dataset` from `initial`, which must include the means.

    Weights and covariances that it lacks are estimated from the rows nearest to each mean.
    """
    assert initial.means is not None
    if initial.weights is not None and initial.covariances is not None:
        parameters = MixtureParameters.from_covariances(
            initial.weights, initial.means, initial.covariances
        )
        return (yield from fit_from_state(dataset, solver, EMState(parameters)))
    nearest_center_state = make_nearest_center_state(initial.means, solver.covariance_type)
    solver, statistics = yield from _run_first_e_step(dataset, solver, nearest_center_state, "hard")
    state = initial.apply_to(solver.run_m_step(nearest_center_state, statistics))
    return (yield from solver.fit(state))


def _run_first_e_step(
    dataset: Dataset, solver: EMSolver, state: EMState, assignment: str
) -> PassGenerator[tuple[EMSolver, SufficientStatistics]]:
    """Compute the E-step of `state`, and sample `dataset` for the regularizer in the same pass.

    Return `solver` with that regularizer, if it needs one, and the statistics.
    """
    e_step_pass = solver.make_e_step_pass(state, assignment)
    if solver.reg_covar is not None:
        statistics = yield e_step_pass
        return solver, statistics
    sample_size = get_resolution_sample_size(dataset.n_features)
    fits: list[PassGenerator[Any]] = [
        run_single_pass(e_step_pass),
        # The seed is fixed, so that a fit from given parameters does not depend on `random_state`.
        draw_sample_and_regularizer(dataset, sample_size, seed=0),
    ]
    statistics, (_, regularizer) = yield from run_in_lockstep(fits)
    return replace(solver, regularizer=regularizer), statistics


def _invert_precisions(precisions: np.ndarray) -> np.ndarray:
    """Return the covariances for `precisions`, both in expanded form.

    Raise `InputError` unless the precisions are symmetric and positive definite.
    """
    try:
        # Factorizing the precisions as if they were covariances yields their inverses.
        factorized = MixtureParameters.from_covariances(np.empty(0), np.empty(0), precisions)
    except np.linalg.LinAlgError:
        raise InputError("precisions_init must be positive definite.") from None
    if factorized.has_matrices:
        asymmetry = abs(precisions - precisions.mT).max()
        if asymmetry > _SYMMETRY_TOLERANCE * precisions.max():
            raise InputError("precisions_init must be symmetric.")
    return factorized.compute_precisions()
