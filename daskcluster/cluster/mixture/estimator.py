"""The Gaussian mixture estimator."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from daskcluster import io
from daskcluster._validation import check_enough_rows, check_positive_int
from daskcluster.base import (
    NON_NEGATIVE_REAL,
    POSITIVE_INT,
    RANDOM_STATE,
    VERBOSE,
    ArrayLike,
    Boolean,
    CenterMapsMixin,
    Estimator,
    Options,
    Parameter,
    ParameterTable,
    warn_caller,
    with_checkpoint,
)
from daskcluster.cluster.mixture import initialization, prediction, resources
from daskcluster.cluster.mixture.e_step import check_weighted_sums
from daskcluster.cluster.mixture.em import MIN_COMPONENT_WEIGHT, EMSolver, EMState
from daskcluster.cluster.mixture.explicit_init import (
    InitialParameters,
    fit_from_means,
    fit_from_state,
)
from daskcluster.cluster.mixture.packing import PackedMixture
from daskcluster.cluster.mixture.parameters import (
    COVARIANCE_TYPES,
    CovarianceType,
    MixtureParameters,
)
from daskcluster.cluster.mixture.regularization import Regularizer, draw_sample_and_regularizer
from daskcluster.constants import MIB
from daskcluster.data import Block, Dataset
from daskcluster.engine import (
    Pass,
    PassGenerator,
    PassRunner,
    ResourceEstimate,
    RowMapSpec,
    map_fitted_rows,
    map_rows,
    open_runner,
)
from daskcluster.errors import InputError
from daskcluster.primitives import GaussianSampler, Sample, draw_sample, draw_seed
from daskcluster.runtime import ProgressStatus, limit_blas_threads, with_context

_MAX_EAGER_SAMPLE_BYTES = 128 * MIB


class GaussianMixture(CenterMapsMixin, DensityMixin, Estimator):
    """Gaussian mixture model, fitted by expectation-maximization (EM).

    Each cluster has its own covariance, and each row has a probability of belonging to each
    cluster. The initial parameters are searched on a sample, in two passes. EM then runs exactly
    over all rows, in one pass per iteration. Memory does not grow with the number of rows.

    Parameters
    ----------
    n_components : int, default=1
        The number of Gaussians.
    covariance_type : {"full", "tied", "diag", "spherical", "tied-spherical"}, default="full"
        A covariance matrix per component, one shared matrix, a diagonal matrix per component, a
        variance per component, or one shared variance.
    assignment : {"soft", "hard"}, default="soft"
        With "hard", each E-step assigns a row entirely to its most probable component.
    tol : float, default=1e-3
        The fit stops when the mean log-likelihood changes by less than this.
    reg_covar : float, optional
        A constant that is added to every variance, as in scikit-learn. By default, variances have
        lower bounds that scale with the data instead. These keep components from collapsing onto
        repeated values (counts, rounded numbers, frequent zeros) or onto a few rows.
    max_iter : int, default=100
        The maximum number of iterations over all rows, and of each EM run on the sample.
    n_init : int, default=1
        The number of restarts, which share each pass. The one of highest likelihood is kept.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
        The initial means: the best of several k-means runs, k-means++ seeds, the means of a random
        assignment, or random rows.
    weights_init : array-like of shape (n_components,), optional
        The initial weights, which must sum to 1.
    means_init : array-like of shape (n_components, n_features), optional
        The initial means. If they are given, the sample is not searched, and EM starts on all rows.
    precisions_init : array-like, optional
        The inverses of the initial covariances, in the shape of `covariances_`.
    random_state : int, RandomState or Generator, optional
        The seed for sampling and initialization. By default, a seed is drawn and stored in `seed_`.
    warm_start : bool, default=False
        Whether `fit` continues from the result of the previous call.
    verbose : int, default=0
        If nonzero, the fit reports its progress on standard error.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
        The mixing weights. All fitted parameters are float64.
    means_ : ndarray of shape (n_components, n_features)
        The means of the components.
    covariances_ : ndarray
        With k components and d features, the shape is (k, d, d) for "full", (d, d) for "tied",
        (k, d) for "diag", (k,) for "spherical" and () for "tied-spherical".
    precisions_, precisions_cholesky_ : ndarray
        The inverses of the covariances and their Cholesky factors, in the same shape.
    labels_ : array of shape (n_rows,)
        Each row's most probable component, or `daskcluster.MISSING`. It is lazy unless the input
        is in memory.
    lower_bounds_ : ndarray of shape (n_iter_,)
        The mean log-likelihood of all rows before each M-step. With hard assignment, it is the
        mean log of the joint density of each row and its most probable component.
    lower_bound_ : float
        The last entry of `lower_bounds_`.
    n_iter_ : int
        The number of iterations of the best run over all rows.
    converged_ : bool
        Whether the best run met `tol` within `max_iter` iterations.
    n_passes_ : int
        The number of passes over the input, for all runs together.
    seed_ : int
        The seed that was used.
    n_rows_used_, n_rows_missing_ : int
        The numbers of rows that were used, and that were skipped for missing values.
    missing_by_feature_ : ndarray of shape (n_features,)
        The number of missing values in each feature.

    References
    ----------
    A. P. Dempster, N. M. Laird and D. B. Rubin, "Maximum Likelihood from Incomplete Data via the
    EM Algorithm", Journal of the Royal Statistical Society B, 1977.

    Examples
    --------
    >>> model = GaussianMixture(2, random_state=0).fit([[0], [2], [100], [106]])
    >>> sorted(model.covariances_.round(3).ravel().tolist())
    [1.0, 9.0]
    """

    _parameter_table: ClassVar[ParameterTable] = {
        "n_components": Parameter(POSITIVE_INT, help="Number of mixture components."),
        "covariance_type": Parameter(
            Options(*COVARIANCE_TYPES),
            help="A covariance matrix per component, one shared matrix, a diagonal matrix per "
            "component, a variance per component, or one shared variance.",
        ),
        "assignment": Parameter(
            Options("soft", "hard"),
            help="With hard, each E-step assigns a row entirely to its most likely component.",
        ),
        "tol": Parameter(
            NON_NEGATIVE_REAL, help="Stop when the mean log-likelihood changes by less than this."
        ),
        "reg_covar": Parameter(
            NON_NEGATIVE_REAL,
            None,
            help="Constant added to every variance, as in scikit-learn. By default, variances "
            "have lower bounds that scale with the data instead.",
        ),
        "max_iter": Parameter(
            POSITIVE_INT, help="Maximum number of EM iterations, on the sample and on all rows."
        ),
        "n_init": Parameter(
            POSITIVE_INT, help="Number of restarts, which share passes. The most likely is kept."
        ),
        "init_params": Parameter(
            Options(*initialization.CENTER_INIT_METHODS),
            help="Initial means: the best of several k-means runs, k-means++ seeds, the means "
            "of a random assignment, or random rows.",
        ),
        "weights_init": Parameter(
            ArrayLike(), None, help="Initial weights, of shape (n_components,)."
        ),
        "means_init": Parameter(
            ArrayLike(),
            None,
            help="Initial means, of shape (n_components, n_features). They replace --init-params.",
        ),
        "precisions_init": Parameter(
            ArrayLike(), None, help="Initial inverse covariances, shaped as --covariance-type says."
        ),
        "random_state": RANDOM_STATE,
        "warm_start": Parameter(Boolean(), help="Continue from the previous fit."),
        "verbose": VERBOSE,
    }

    _per_row_attributes = ("labels_", "probabilities_", "log_densities_")

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        assignment: str = "soft",
        tol: float = 1e-3,
        reg_covar: float | None = None,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.assignment = assignment
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose

    @with_checkpoint
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Estimate the mixture's parameters, and compute the labels.

        Parameters
        ----------
        X : array-like, dataframe, path or Rows of shape (n_rows, n_features)
            Any input that `daskcluster.open` accepts.
        y : ignored
        sample_weight : array-like of shape (n_rows,), optional
            The non-negative weight of each row.

        Returns
        -------
        self
        """
        self._check_parameters()
        is_warm_start = self.warm_start and hasattr(self, "converged_")
        dataset = self._validate_predict_input(X) if is_warm_start else io.open(X)
        dataset = io.attach_weights(dataset, sample_weight)
        check_enough_rows("n_components", self.n_components, dataset.n_rows)
        seed = draw_seed(self.random_state)
        initial = self._validate_initial_parameters(dataset.n_features)
        solver = self._make_solver(dataset.dtype)
        estimate = self._estimate_fit_resources(dataset, is_warm_start=is_warm_start)
        with open_runner(dataset, estimate) as runner, limit_blas_threads():
            if is_warm_start:
                # A loaded model has no `_max_variance_floor`, so its first M-step computes one.
                max_floor = getattr(self, "_max_variance_floor", None)
                state = EMState(self._get_mixture_parameters(), max_variance_floor=max_floor)
                state = runner.run_fit(fit_from_state(dataset, solver, state, self.lower_bound_))
            elif initial.means is not None:
                state = runner.run_fit(fit_from_means(dataset, solver, initial))
            else:
                state = self._sample_and_fit(runner, solver, seed)
            self._set_input_attributes(runner)
            n_weighted_rows = runner.row_counts.n_nonzero_weight
            check_enough_rows("n_components", self.n_components, n_weighted_rows)
            self._set_fitted_attributes(state, seed)
            (self.labels_,) = map_fitted_rows(runner, [self._make_label_map(dataset.dtype)])
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit the mixture to `X`, and return `labels_`. The parameters are those of `fit`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    @with_context
    def predict(self, X: Any) -> Any:
        """Return each row's most probable component, as an int32 array of shape (n_rows,).

        Ties go to the lowest label. The result is lazy unless `X` is in memory.
        """
        return self._map_rows(self._validate_predict_input(X), prediction.predict_labels, np.int32)

    @with_context
    def predict_proba(self, X: Any) -> Any:
        """Return each component's posterior probability, in shape (n_rows, n_components).

        The result is lazy unless `X` is in memory.
        """
        dataset = self._validate_predict_input(X)
        row_shape = (len(self.weights_),)
        return self._map_rows(
            dataset, prediction.compute_responsibilities, dataset.dtype, row_shape
        )

    @with_context
    def score_samples(self, X: Any) -> Any:
        """Return the log of the density at each row, as a float64 array of shape (n_rows,).

        The result is lazy unless `X` is in memory.
        """
        dataset = self._validate_predict_input(X)
        return self._map_rows(dataset, prediction.compute_log_densities, np.float64)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the weighted mean log-likelihood of the rows of `X`."""
        log_likelihood = self._compute_log_likelihood(X, sample_weight)
        return log_likelihood.total / log_likelihood.total_weight

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """Return the Bayesian information criterion on `X`, for which lower is better.

        Weights count as repeated rows.
        """
        log_likelihood = self._compute_log_likelihood(X, sample_weight)
        return self._compute_bic(log_likelihood.total, log_likelihood.total_weight)

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Return the Akaike information criterion on `X`, for which lower is better."""
        log_likelihood = self._compute_log_likelihood(X, sample_weight)
        return 2 * self._count_free_parameters() - 2 * log_likelihood.total

    def sample(self, n_samples: int = 1, *, lazy: bool | None = None) -> tuple[Any, Any]:
        """Draw rows from the mixture, in random order.

        If `random_state` is an integer, repeated calls return the same rows.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.
        lazy : bool, optional
            Whether to return Dask arrays. By default, they are returned if the rows exceed 128 MiB.

        Returns
        -------
        X : array of shape (n_samples, n_features)
            The rows.
        labels : array of shape (n_samples,)
            The component from which each row was drawn.
        """
        check_positive_int("n_samples", n_samples)
        parameters = self._get_mixture_parameters()
        cholesky = parameters.covariances_cholesky
        scales = np.broadcast_to(cholesky, (len(parameters.means), *cholesky.shape[1:]))
        seed = draw_seed(self.random_state)
        sampler = GaussianSampler(parameters.means, scales, seed, parameters.weights)
        if lazy is None:
            lazy = n_samples * parameters.means[0].nbytes > _MAX_EAGER_SAMPLE_BYTES
        if lazy:
            return sampler.draw_lazy(n_samples)
        return sampler.draw_points(range(n_samples)), sampler.draw_labels(range(n_samples))

    @property
    def _covariance_constraints(self) -> CovarianceType:
        """The constraints that `covariance_type` puts on the covariances."""
        return COVARIANCE_TYPES[self.covariance_type]

    def _validate_initial_parameters(self, n_features: int) -> InitialParameters:
        """Check and convert `weights_init`, `means_init` and `precisions_init`."""
        return InitialParameters.from_arguments(
            self.weights_init,
            self.means_init,
            self.precisions_init,
            self._covariance_constraints,
            self.n_components,
            n_features,
        )

    def _make_solver(self, dtype: np.dtype) -> EMSolver:
        """Return the solver for blocks of `dtype`, without a regularizer."""
        return EMSolver(
            dtype,
            self._covariance_constraints,
            self.assignment,
            self.reg_covar,
            self.max_iter,
            self.tol,
        )

    def _sample_and_fit(self, runner: PassRunner, solver: EMSolver, seed: int) -> EMState:
        """Draw a sample, and return the best of the runs that are initialized on it."""
        dataset = runner.dataset
        size = self._get_sample_size(dataset)
        if self.reg_covar is None:
            sample, regularizer = runner.run_fit(draw_sample_and_regularizer(dataset, size, seed))
            solver = replace(solver, regularizer=regularizer)
        else:
            sample = runner.run_fit(draw_sample(dataset, size, seed))
        check_enough_rows("n_components", self.n_components, len(sample.values))
        runner.progress.start_phase(ProgressStatus("Fitting the sample"))
        return runner.run_fit(self._fit_best_run(solver, sample, seed, first_run=0))

    def _fit_from_sample(
        self, dataset: Dataset, sample: Sample, seed: int, first_run: int
    ) -> PassGenerator[None]:
        """Set the fitted parameters by EM, initialized on a sample that other fits share.

        The weights of `dataset` must be 0 or 1. The restarts are numbered from `first_run`, which
        varies their random numbers. `labels_` is not set.
        """
        solver = self._make_solver(dataset.dtype)
        if self.reg_covar is None:
            solver = replace(solver, regularizer=Regularizer.from_sample(sample))
        state = yield from self._fit_best_run(solver, sample, seed, first_run)
        self._set_fitted_attributes(state, seed)

    def _fit_best_run(
        self, solver: EMSolver, sample: Sample, seed: int, first_run: int
    ) -> PassGenerator[EMState]:
        """Run `n_init` restarts with shared passes, and return the one of highest likelihood."""
        initial = self._validate_initial_parameters(sample.values.shape[1])
        initializers = [
            initialization.MixtureInitializer(
                self.init_params, self.n_components, solver, initial, seed, run
            )
            for run in range(first_run, first_run + self.n_init)
        ]
        return initialization.fit_restarts(initializers, sample)

    def _set_fitted_attributes(self, state: EMState, seed: int) -> None:
        """Store the result of EM, and warn if it has empty components or has not converged."""
        parameters = state.parameters
        to_public = self._covariance_constraints.to_public
        self.weights_ = parameters.weights.copy()
        self.means_ = parameters.means.copy()
        self.covariances_ = to_public(parameters.covariances)
        self.precisions_ = to_public(parameters.compute_precisions())
        self.precisions_cholesky_ = to_public(parameters.precisions_cholesky)
        self.lower_bounds_ = np.array(state.lower_bounds)
        self.lower_bound_ = float(state.lower_bounds[-1])
        self.n_iter_ = len(state.lower_bounds)
        self.converged_ = state.converged
        self.seed_ = seed
        self._max_variance_floor = state.max_variance_floor

        n_nonempty = np.count_nonzero(parameters.weights > MIN_COMPONENT_WEIGHT)
        if n_nonempty < self.n_components:
            warn_caller(
                f"Only {n_nonempty} of the {self.n_components} components have rows: there are "
                "too few distinct rows, or an initial mean is far from all rows.",
                ConvergenceWarning,
            )
        if not state.converged:
            warn_caller(
                f"EM did not converge in max_iter={self.max_iter} iterations. "
                "Increase max_iter or tol.",
                ConvergenceWarning,
            )

    def _get_mixture_parameters(self) -> MixtureParameters:
        """Return the fitted parameters in expanded form, with their Cholesky factors.

        Raise `InputError` if `n_components` or `covariance_type` no longer matches their shapes.
        """
        check_is_fitted(self)
        n_components, n_features = self.means_.shape
        covariances = np.asarray(self.covariances_)
        expected_shape = self._covariance_constraints.get_public_shape(n_components, n_features)
        if n_components != self.n_components or covariances.shape != expected_shape:
            raise InputError(
                f"n_components={self.n_components} or covariance_type={self.covariance_type!r} has "
                "changed since the last fit. Restore it, or fit again without warm_start."
            )
        covariances = self._covariance_constraints.to_expanded(covariances, n_features)
        return MixtureParameters.from_covariances(self.weights_, self.means_, covariances)

    def _get_covariances_cholesky(self) -> np.ndarray:
        """Return the lower Cholesky factors of the covariances, in expanded form."""
        return self._get_mixture_parameters().covariances_cholesky

    def _pack_mixture(self, dtype: np.dtype) -> PackedMixture:
        """Return the fitted mixture in the kernels' layout, for blocks of `dtype`."""
        return PackedMixture.from_parameters(self._get_mixture_parameters(), dtype)

    def _make_label_map(self, dtype: np.dtype, run: None = None) -> RowMapSpec:
        """Return the map from a block of `dtype` to each row's label."""
        return RowMapSpec(prediction.predict_labels, (self._pack_mixture(dtype),), np.int32)

    def _make_loss_map(self, dtype: np.dtype, run: None = None) -> RowMapSpec:
        """Return the map from a block of `dtype` to each row's negative log-likelihood."""
        mixture = self._pack_mixture(dtype)
        return RowMapSpec(prediction.compute_negative_log_densities, (mixture,), np.float64)

    def _get_centers(self) -> np.ndarray:
        return self.means_

    def _map_rows(
        self,
        dataset: Dataset,
        function: Callable[[Block, PackedMixture], np.ndarray],
        dtype: DTypeLike,
        row_shape: tuple[int, ...] = (),
    ) -> Any:
        """Apply `function`, whose result for a row has `dtype` and `row_shape`, to each block."""
        with limit_blas_threads():
            spec = RowMapSpec(function, (self._pack_mixture(dataset.dtype),), dtype, row_shape)
            return map_rows(dataset, spec, self._estimate_predict_resources(dataset))

    @with_context
    def _compute_log_likelihood(self, X: Any, sample_weight: Any) -> prediction.LogLikelihood:
        """Return the weighted log-likelihood of `X`, in one pass."""
        dataset = self._validate_predict_input(X, sample_weight)
        estimate = self._estimate_predict_resources(dataset)
        with open_runner(dataset, estimate, use_cache=False) as runner, limit_blas_threads():
            mixture = self._pack_mixture(dataset.dtype)
            log_likelihood: prediction.LogLikelihood = runner.run_pass(
                Pass(prediction.sum_log_likelihood, mixture, status=ProgressStatus("Scoring"))
            )
        if dataset.sample_weight is not None:
            check_weighted_sums(log_likelihood.total, log_likelihood.total_weight)
        return log_likelihood

    def _compute_bic(self, log_likelihood: float, total_weight: float) -> float:
        """Return the BIC for the summed `log_likelihood` of rows with `total_weight`."""
        return float(self._count_free_parameters() * np.log(total_weight) - 2 * log_likelihood)

    def _count_free_parameters(self) -> int:
        """Return the number of free parameters of the fitted mixture."""
        return self._covariance_constraints.count_free_parameters(*self.means_.shape)

    def _get_n_runs(self) -> int:
        """Return the number of restarts."""
        return self.n_init

    def _get_sample_size(self, dataset: Dataset) -> int:
        """Return the number of rows on which the initial parameters are searched."""
        return initialization.choose_mixture_sample_size(
            dataset, self.n_components, self._covariance_constraints
        )

    def _estimate_predict_resources(self, dataset: Dataset) -> ResourceEstimate:
        """Estimate the memory and the arithmetic of a pass that evaluates the mixture."""
        return resources.estimate_e_step_resources(
            dataset, self.n_components, self._covariance_constraints
        )

    def _estimate_fit_resources(
        self, dataset: Dataset, *, is_warm_start: bool = False
    ) -> ResourceEstimate:
        """Estimate the memory and the arithmetic of `fit`."""
        if is_warm_start or self.means_init is not None:
            return resources.estimate_explicit_fit_resources(
                dataset,
                self.n_components,
                self._covariance_constraints,
                has_regularizer=self.reg_covar is None,
            )
        return resources.estimate_sampled_fit_resources(
            dataset,
            self.n_components,
            self._covariance_constraints,
            n_runs=self.n_init,
            n_candidate_starts=initialization.N_CANDIDATE_STARTS,
            sample_size=self._get_sample_size(dataset),
        )
