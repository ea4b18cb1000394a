"""Initial parameters for EM over all rows: several starts from centers, improved on a sample.

A *run* is one of the `n_init` restarts. Within a run, a *start* is one candidate initial mixture,
and a *trial* is a few EM iterations on the sample, by which starts are compared.
"""

from dataclasses import dataclass, replace

import numpy as np

from daskcluster.cluster.mixture.e_step import check_weighted_sums, compute_weight_scale
from daskcluster.cluster.mixture.em import EMSolver, EMState, get_lower_bound
from daskcluster.cluster.mixture.explicit_init import InitialParameters, make_nearest_center_state
from daskcluster.cluster.mixture.parameters import CovarianceType, MixtureParameters
from daskcluster.cluster.mixture.resources import estimate_e_step_resources
from daskcluster.cluster.mixture.split_merge import has_correlated_features, refine_by_split_merge
from daskcluster.constants import MIB
from daskcluster.data import Block, Dataset
from daskcluster.engine import PassGenerator, open_runner, run_in_lockstep
from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.kmeans import select_kmeans_plusplus
from daskcluster.primitives import LloydSolver, Sample, compute_column_moments
from daskcluster.primitives.initialization import CenterInitializer, choose_init_sample_size

#: The method of `CenterInitializer` for each value of `init_params`.
CENTER_INIT_METHODS = {
    "kmeans": "auto",
    "k-means++": "k-means++",
    "random": "random-partition",
    "random_from_data": "random",
}

_N_LLOYD_STARTS = 2
#: The starts that `init_params="kmeans"` compares: the initializer's centers, plain k-means runs,
#: and k-means++ on standardized features.
N_CANDIDATE_STARTS = 1 + _N_LLOYD_STARTS + 1

_MAX_SAMPLE_BYTES = 32 * MIB  # For the rows beyond the sample size of k-means
_MIN_ROWS_PER_DIMENSION = 8  # In each component, for a reliable covariance
_SAMPLE_SIZE_MARGIN = 4  # The components differ in size.
_TRIAL_ITERATIONS = 8
_SAMPLE_TOL_FACTOR = 0.1  # EM on the sample is cheap, so it runs to a tighter tolerance.
_MIN_RELATIVE_WEIGHT = 1e-200


def choose_mixture_sample_size(
    dataset: Dataset, n_components: int, covariance_type: CovarianceType
) -> int:
    """Return the sample size of k-means, increased if covariance matrices need more rows."""
    n_dimensions = covariance_type.count_matrices(n_components) * dataset.n_features
    required_rows = _SAMPLE_SIZE_MARGIN * _MIN_ROWS_PER_DIMENSION * n_dimensions
    max_rows = _MAX_SAMPLE_BYTES // (dataset.n_features * dataset.dtype.itemsize)
    return max(choose_init_sample_size(dataset, n_components), min(required_rows, max_rows))


@dataclass(frozen=True)
class MixtureInitializer:
    """Chooses the initial parameters of one run."""

    #: The value of `init_params`.
    method: str
    n_components: int
    solver: EMSolver
    initial_parameters: InitialParameters
    seed: int
    #: The index of the restart, which varies the random numbers.
    run: int

    def initialize(self, sample: Sample) -> PassGenerator[EMState]:
        """Choose centers, and return the mixture that EM reaches on `sample`.

        Only the check of the centers against all rows yields passes.
        """
        weight_scale = compute_weight_scale(sample.weights)
        solver = self._make_sample_solver(sample, weight_scale)
        centers, sample = yield from self._choose_centers(sample, weight_scale)
        rng = np.random.default_rng([self.seed, self.run, 1])

        assignment = "soft" if self.method == "random" else "hard"
        starts = [_init_from_centers(centers, solver, assignment)]
        # Without regularization, one trial with a singular covariance would fail the whole fit.
        should_search = self.method == "kmeans" and self.n_components > 1 and solver.reg_covar != 0
        if should_search:
            for start_index in range(_N_LLOYD_STARTS):
                starts.append(self._init_from_lloyd(sample, solver, rng, start_index))
            starts.append(self._init_from_standardized_seeds(sample, solver, rng))

        estimate = estimate_e_step_resources(
            sample.dataset, self.n_components, solver.covariance_type
        )
        with open_runner(sample.dataset, estimate, nested=True) as runner:
            state = runner.run_fit(self._select_best_start(starts, solver))
            if should_search and self._should_split_and_merge(state, sample):
                trial_solver = replace(_limit_to_trial(solver), tol=0)
                state = runner.run_fit(refine_by_split_merge(state, solver, trial_solver, rng))
        if sample.is_complete:
            return state
        return self._widen_undersampled_components(state, len(sample.values))

    def _make_sample_solver(self, sample: Sample, weight_scale: float) -> EMSolver:
        """Return the solver for `sample`, whose weights will be divided by `weight_scale`."""
        regularizer = self.solver.regularizer
        if regularizer is not None:
            regularizer = regularizer.adapt_to_sample(sample, weight_scale)
        tol = _SAMPLE_TOL_FACTOR * self.solver.tol
        return replace(self.solver, tol=tol, regularizer=regularizer)

    def _make_lloyd_solver(self) -> LloydSolver:
        """Return the solver for the short k-means runs on the sample."""
        return LloydSolver(self.solver.dtype, max_iter=20, tol=1e-4)

    def _choose_centers(
        self, sample: Sample, weight_scale: float
    ) -> PassGenerator[tuple[np.ndarray, Sample]]:
        """Return initial centers, and the sample with its weights divided by `weight_scale`.

        The initializer may add rows from distant groups that `sample` missed.
        """
        initializer = CenterInitializer(
            CENTER_INIT_METHODS[self.method],
            self.n_components,
            self._make_lloyd_solver(),
            self.seed,
            self.run,
        )
        if sample.is_complete:
            result = yield from initializer.initialize(_rescale_weights(sample, weight_scale))
            return result.centers, result.sample
        # The initializer compares the sample's weights with the input's, so it needs their scale.
        check_weighted_sums(float(sample.weights.max()) * len(sample.weights))
        result = yield from initializer.initialize(sample)
        return result.centers, _rescale_weights(result.sample, weight_scale)

    def _init_from_lloyd(
        self, sample: Sample, solver: EMSolver, rng: np.random.Generator, start_index: int
    ) -> PassGenerator[EMState]:
        """Start from one plain k-means run with k-means++ seeds."""
        indices = select_kmeans_plusplus(sample.values, sample.weights, self.n_components, rng)
        seeds = sample.values[indices].astype(np.float64)
        result = yield from self._make_lloyd_solver().fit(seeds, start_index)
        return (yield from _init_from_centers(result.centers, solver, "hard"))

    def _init_from_standardized_seeds(
        self, sample: Sample, solver: EMSolver, rng: np.random.Generator
    ) -> PassGenerator[EMState]:
        """Start from k-means++ seeds on standardized features.

        The features of largest scale dominate k-means, whereas a mixture uses all of them.
        """
        moments = compute_column_moments(Block.from_array(sample.values))
        scales = np.sqrt(moments.scatter / moments.total_weight)
        if solver.regularizer is not None:
            # A mostly constant feature has a small deviation, so its rare values would become
            # outliers and be drawn as seeds. Measure the deviation over the non-modal rows instead.
            fractions = solver.regularizer.resolution.non_modal_fractions
            scales /= np.sqrt(np.maximum(fractions, 1 / len(sample.values)))
        scales[scales == 0] = scales.max() or 1
        standardized = ((sample.values - moments.mean) / scales).astype(solver.dtype)
        indices = select_kmeans_plusplus(
            as_readonly_contiguous(standardized), sample.weights, self.n_components, rng
        )
        seeds = sample.values[indices].astype(np.float64)
        return (yield from _init_from_centers(seeds, solver, "hard", scales))

    def _select_best_start(
        self, starts: list[PassGenerator[EMState]], solver: EMSolver
    ) -> PassGenerator[EMState]:
        """Choose among `starts` by successive halving, and run EM to convergence from the best.

        The best k-means centers do not always lead to the best mixture. Each round runs a few
        iterations from every remaining start, and discards the half of lower likelihood.
        """
        states = yield from run_in_lockstep(starts)
        states = [self.initial_parameters.apply_to(state) for state in states]
        trial_solver = _limit_to_trial(solver)
        while len(states) > 1:
            trials = [_fit_unless_converged(trial_solver, state) for state in states]
            states = yield from run_in_lockstep(trials)
            states = sorted(states, key=get_lower_bound, reverse=True)[: len(states) // 2]
        return (yield from _fit_unless_converged(solver, states[0]))

    def _should_split_and_merge(self, state: EMState, sample: Sample) -> bool:
        """Return whether a higher likelihood on `sample` is evidence of better clusters.

        It is not with too few rows per component, or with diagonal covariances on correlated
        features.
        """
        n_rows, n_features = sample.values.shape
        if n_rows < self.n_components * self._get_min_rows_per_component(n_features):
            return False
        if self.solver.covariance_type.has_matrices:
            return True
        return not has_correlated_features(state.parameters, sample.values)

    def _get_min_rows_per_component(self, n_features: int) -> int:
        """Return the number of rows from which a component's covariance is reliable."""
        covariance_type = self.solver.covariance_type
        if covariance_type.has_matrices and not covariance_type.is_tied:
            return _MIN_ROWS_PER_DIMENSION * n_features
        return _MIN_ROWS_PER_DIMENSION

    def _widen_undersampled_components(self, state: EMState, n_sampled_rows: int) -> EMState:
        """Add part of the pooled covariance to each component that has too few sampled rows.

        Such a component is too narrow for its rows outside the sample, and would lose them.
        """
        parameters = state.parameters
        min_rows = self._get_min_rows_per_component(parameters.means.shape[1])
        missing_fractions = 1 - parameters.weights * n_sampled_rows / min_rows
        if self.solver.covariance_type.is_tied or missing_fractions.max() <= 0:
            return state
        pooled_covariance = np.tensordot(parameters.weights, parameters.covariances, 1)
        additions = np.multiply.outer(np.maximum(missing_fractions, 0), pooled_covariance)
        widened = MixtureParameters.from_covariances(
            parameters.weights, parameters.means, parameters.covariances + additions
        )
        return state._replace(parameters=widened)


def fit_restarts(initializers: list[MixtureInitializer], sample: Sample) -> PassGenerator[EMState]:
    """Run EM over all rows from each initializer's start, and return the best final state.

    The runs advance in lockstep, so that each pass serves all of them.
    """
    runs = [_initialize_and_fit(initializer, sample) for initializer in initializers]
    states = yield from run_in_lockstep(runs)
    return max(states, key=get_lower_bound)


def _initialize_and_fit(initializer: MixtureInitializer, sample: Sample) -> PassGenerator[EMState]:
    """Initialize one run on `sample`, and run EM over all rows."""
    state = yield from initializer.initialize(sample)
    return (yield from initializer.solver.fit(state))


def _init_from_centers(
    centers: np.ndarray, solver: EMSolver, assignment: str, feature_scales: np.ndarray | None = None
) -> PassGenerator[EMState]:
    """Estimate one component from the rows around each center, in one pass.

    With "hard" `assignment`, those are the rows nearest to the center, after dividing the features
    by `feature_scales`. With "soft", every row contributes by its responsibility.
    """
    nearest_center_state = make_nearest_center_state(
        centers, solver.covariance_type, feature_scales
    )
    statistics = yield solver.make_e_step_pass(nearest_center_state, assignment)
    return solver.run_m_step(nearest_center_state, statistics)


def _rescale_weights(sample: Sample, weight_scale: float) -> Sample:
    """Divide the weights of `sample` by `weight_scale`, keeping all of them positive."""
    return replace(sample, weights=np.maximum(sample.weights / weight_scale, _MIN_RELATIVE_WEIGHT))


def _limit_to_trial(solver: EMSolver) -> EMSolver:
    """Return `solver`, limited to the few iterations of a trial."""
    return replace(solver, max_iter=min(_TRIAL_ITERATIONS, solver.max_iter))


def _fit_unless_converged(solver: EMSolver, state: EMState) -> PassGenerator[EMState]:
    """Continue EM from `state`, or return it if it has converged."""
    if state.converged:
        return state
    return (yield from solver.fit(state))
