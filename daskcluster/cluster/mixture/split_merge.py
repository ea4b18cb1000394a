"""Split-and-merge EM, which escapes local optima by doubling the components and halving them."""

import math
from typing import NamedTuple

import numpy as np

from daskcluster.cluster.mixture.em import RELATIVE_JITTER, EMSolver, EMState, get_lower_bound
from daskcluster.cluster.mixture.packing import PackedMixture
from daskcluster.cluster.mixture.parameters import CovarianceType, MixtureParameters, get_diagonals
from daskcluster.cluster.mixture.prediction import predict_labels
from daskcluster.data import Block
from daskcluster.engine import PassGenerator

_MAX_ROUNDS = 6
_MAX_NO_IMPROVEMENT = 2  # Rounds in total, not in a row
_MIN_GAIN_IN_TOLS = 10  # A gain in mean log-likelihood below this many `tol` is no improvement.

_N_MERGE_CANDIDATES = 6  # A component may merge only with its nearest neighbors.
_HALF_NORMAL_MEAN = np.sqrt(2 / np.pi)

# Limits of the test for correlated features
_MAX_TESTED_ROWS = 4096
_MAX_TESTED_FEATURES = 64
_MIN_TESTED_ROWS_PER_COMPONENT = 10
_MAX_SQUARED_CORRELATION = 0.1  # Of one feature with all others, summed


def refine_by_split_merge(
    state: EMState, solver: EMSolver, trial_solver: EMSolver, rng: np.random.Generator
) -> PassGenerator[EMState]:
    """Split and merge the components of `state` while that increases the likelihood.

    Each round splits every component, runs `trial_solver`, merges back to the original number of
    components, and runs `solver`.
    """
    n_components = len(state.parameters.means)
    n_no_improvement = 0
    for _ in range(_MAX_ROUNDS):
        split = split_components(state.parameters, rng)
        split_state = yield from trial_solver.fit(state._replace(parameters=split))
        merged = merge_components(split_state.parameters, n_components, solver.covariance_type)
        trial = yield from solver.fit(state._replace(parameters=merged))
        gain = get_lower_bound(trial) - get_lower_bound(state)
        # A collapsed component has a high likelihood, but it is not a cluster.
        is_accepted = gain > 0 and trial.collapsed_fraction <= state.collapsed_fraction
        if is_accepted:
            state = trial
        if not is_accepted or gain < _MIN_GAIN_IN_TOLS * solver.tol:
            n_no_improvement += 1
        if n_no_improvement == _MAX_NO_IMPROVEMENT:
            break
    return state


def split_components(parameters: MixtureParameters, rng: np.random.Generator) -> MixtureParameters:
    """Split each component in two along a random direction, which favors its long axes.

    The new means are those of the two halves of the Gaussian. The covariances are unchanged.
    """
    n_components, n_features = parameters.means.shape
    cholesky = parameters.covariances_cholesky
    standard_deviations = np.sqrt(get_diagonals(parameters.covariances))
    whitened_offsets = rng.standard_normal((n_components, n_features)) * standard_deviations
    whitened_offsets *= _HALF_NORMAL_MEAN / np.linalg.norm(whitened_offsets, axis=1, keepdims=True)
    if parameters.has_matrices:
        offsets = (cholesky @ whitened_offsets[:, :, None])[:, :, 0]
    else:
        offsets = cholesky * whitened_offsets
    means = np.concatenate([parameters.means + offsets, parameters.means - offsets])
    covariances = parameters.covariances
    if len(covariances) == n_components:  # Otherwise they are tied.
        covariances = np.concatenate([covariances, covariances])
    weights = np.tile(parameters.weights / 2, 2)
    return MixtureParameters.from_covariances(weights, means, covariances)


def merge_components(
    parameters: MixtureParameters, n_components: int, covariance_type: CovarianceType
) -> MixtureParameters:
    """Reduce the mixture to `n_components` by repeatedly merging the pair of lowest cost.

    The cost is proportional to Runnalls's upper bound on the Kullback-Leibler divergence: the
    increase in the weighted sum of the covariances' log-determinants.
    """
    merger = _ComponentMerger(parameters, covariance_type)
    for _ in range(len(parameters.means) - n_components):
        merger.merge_cheapest_pair()
    return merger.get_parameters()


class _MergedPairs(NamedTuple):
    """The Gaussians that have the same weight, mean and covariance as pairs of components."""

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray


class _ComponentMerger:
    """The mutable state of `merge_components`. A merged pair keeps the first component's index."""

    def __init__(self, parameters: MixtureParameters, covariance_type: CovarianceType) -> None:
        n_components = len(parameters.means)
        self._covariance_type = covariance_type
        self._weights = parameters.weights.copy()
        self._means = parameters.means.copy()
        untied_shape = (n_components, *parameters.covariances.shape[1:])
        self._covariances = np.broadcast_to(parameters.covariances, untied_shape).copy()
        self._pooled_variances = self._weights @ get_diagonals(self._covariances)
        self._log_determinants = _compute_log_determinants(self._covariances)
        self._is_active = np.ones(n_components, bool)
        self._costs = np.full((n_components, n_components), np.inf)
        for component in range(n_components):
            self._update_costs(component)

    def merge_cheapest_pair(self) -> None:
        """Replace the pair of lowest cost with one component."""
        kept, removed = divmod(int(self._costs.argmin()), len(self._costs))
        merged = self._merge_pairs(kept, np.array([removed]))
        self._weights[kept] = merged.weights[0]
        self._means[kept] = merged.means[0]
        self._covariances[kept] = merged.covariances[0]
        self._log_determinants[kept] = _compute_log_determinants(merged.covariances)[0]
        self._is_active[removed] = False
        self._costs[[kept, removed], :] = np.inf
        self._costs[:, [kept, removed]] = np.inf
        self._update_costs(kept)

    def get_parameters(self) -> MixtureParameters:
        """Return the remaining components. Tied covariances are pooled again."""
        weights = self._weights[self._is_active]
        covariances = self._covariances[self._is_active]
        if self._covariance_type.is_tied:
            covariances = np.tensordot(weights, covariances, 1)[None]
        means = self._means[self._is_active]
        return MixtureParameters.from_covariances(weights, means, covariances)

    def _update_costs(self, component: int) -> None:
        """Compute the costs of merging `component` with each of its nearest neighbors."""
        others = np.flatnonzero(self._is_active)
        others = others[others != component]
        squared_differences = np.square(self._means[others] - self._means[component])
        distances = (squared_differences / self._pooled_variances).sum(axis=1)
        neighbors = others[np.argsort(distances, kind="stable")[:_N_MERGE_CANDIDATES]]
        merged = self._merge_pairs(component, neighbors)
        weighted_log_determinants = self._weights * self._log_determinants
        before = weighted_log_determinants[component] + weighted_log_determinants[neighbors]
        after = merged.weights * _compute_log_determinants(merged.covariances)
        self._costs[component, neighbors] = after - before

    def _merge_pairs(self, component: int, others: np.ndarray) -> _MergedPairs:
        """Return `component` merged with each of `others`, without changing the state.

        If the other component has the fraction f of a pair's weight and the means differ by δ,
        the covariance is (1 - f) Σ₁ + f Σ₂ + f (1 - f) δ δᵀ.
        """
        weights = self._weights[component] + self._weights[others]
        fractions = (self._weights[others] / weights)[:, None]
        differences = self._means[others] - self._means[component]
        means = self._means[component] + fractions * differences
        scaled_differences = fractions * (1 - fractions) * differences
        if self._covariance_type.has_matrices:
            between = scaled_differences[:, :, None] * differences[:, None]
            # For distant means, this rank-one term would absorb `within` and be singular.
            get_diagonals(between)[:] *= 1 + RELATIVE_JITTER
            fractions = fractions[:, None]
        else:
            between = scaled_differences * differences
        if self._covariance_type.is_spherical:
            between = between.mean(axis=1, keepdims=True)
        covariances = self._covariances
        within = (1 - fractions) * covariances[component] + fractions * covariances[others]
        return _MergedPairs(weights, means, within + between)


def _compute_log_determinants(covariances: np.ndarray) -> np.ndarray:
    """Return the log-determinant of each of the expanded `covariances`."""
    if covariances.ndim == 2:
        return np.log(covariances).sum(axis=1)
    return np.linalg.slogdet(covariances).logabsdet


def has_correlated_features(parameters: MixtureParameters, values: np.ndarray) -> bool:
    """Return whether the features of `values` are correlated within most of the components.

    Diagonal covariances then gain likelihood by cutting clusters into slices, so splitting and
    merging would lead away from the clusters. The test takes the median over components, which
    ignores one that is elongated only because it covers two clusters: splitting corrects that.
    """
    n_rows, n_features = values.shape
    row_stride = math.ceil(n_rows / _MAX_TESTED_ROWS)
    feature_stride = math.ceil(n_features / _MAX_TESTED_FEATURES)
    block = Block.from_array(np.ascontiguousarray(values[::row_stride]))
    labels = predict_labels(block, PackedMixture.from_parameters(parameters, values.dtype))
    tested_values = block.values[:, ::feature_stride]
    correlations = [
        _sum_squared_correlations(tested_values[labels == label].astype(np.float64))
        for label in np.flatnonzero(np.bincount(labels) >= _MIN_TESTED_ROWS_PER_COMPONENT)
    ]
    return bool(correlations and np.median(correlations) > _MAX_SQUARED_CORRELATION)


def _sum_squared_correlations(values: np.ndarray) -> float:
    """Return a feature's sum of squared correlations with the others, averaged over features.

    The value expected for independent features is subtracted. Constant features are ignored.
    """
    ranges = np.ptp(values, axis=0)
    is_varying = ranges > 0
    scaled = (values - values[0])[:, is_varying] / ranges[is_varying]
    n_rows, n_features = scaled.shape
    if n_features < 2:
        return 0.0
    observed = np.square(np.corrcoef(scaled, rowvar=False)).sum() / n_features - 1
    expected = (n_features - 1) / (n_rows - 1)
    return float(observed - expected)
