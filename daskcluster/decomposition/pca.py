"""The principal component analysis estimator."""

import numbers
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin

from daskcluster import io
from daskcluster.base import (
    POSITIVE_INT,
    RANDOM_STATE,
    Boolean,
    Interval,
    Options,
    Parameter,
    ParameterTable,
    Transformer,
    with_checkpoint,
)
from daskcluster.data import Block, Dataset
from daskcluster.decomposition.solvers import (
    Eigendecomposition,
    solve_covariance,
    solve_full,
    solve_randomized,
)
from daskcluster.engine import PassRunner, ResourceEstimate, RowMapSpec, transform_rows
from daskcluster.errors import InputError
from daskcluster.kernels.statistics import (
    DENSE_FACTOR,
    AffineMaps,
    apply_affine_map,
    is_float32_safe,
    make_affine_maps,
)
from daskcluster.primitives import as_float64, draw_seed

_MAX_COVARIANCE_FEATURES = 4096
_MAX_FULL_SVD_VALUES = _MAX_COVARIANCE_FEATURES**2
_DEFAULT_ITERATED_POWER = 7

# To reach a fraction of the variance, the randomized solver starts with this many components, and
# runs again with this factor more for as long as they explain too little.
_INITIAL_N_COMPONENTS = 50
_N_COMPONENTS_GROWTH_FACTOR = 4


class PCA(ClassNamePrefixFeaturesOutMixin, Transformer):
    """Principal component analysis: the orthogonal axes of largest variance.

    With up to 4,096 features, or with few rows, the result is exact and takes one pass. Otherwise a
    randomized solver takes at most nine passes. Memory does not grow with the number of rows.

    Parameters
    ----------
    n_components : int or float, optional
        The number of components to keep, or the fraction of the variance, below 1, that they must
        exceed. By default, all are kept.
    whiten : bool, default=False
        Whether to scale each component to unit variance. A component without variance becomes 0.
    svd_solver : {"auto", "full", "covariance_eigh", "randomized"}, default="auto"
        "covariance_eigh" decomposes the covariance matrix, and holds a few matrices of that size.
        "full" decomposes the rows in memory, which keeps the smallest components accurate. For
        large input with more rows than features, it falls back to "covariance_eigh". "randomized"
        is approximate, and requires `n_components`.
    iterated_power : int or "auto", default="auto"
        The randomized solver takes at most `iterated_power + 2` passes. "auto" is 7.
    n_oversamples : int, default=10
        The number of random vectors that the randomized solver uses beyond `n_components`.
    random_state : int, optional
        The seed of the randomized solver. By default, a new seed is drawn.

    Attributes
    ----------
    components_ : float64 ndarray of shape (n_components_, n_features)
        The principal axes, by descending variance. The largest entry of each is positive.
    explained_variance_, explained_variance_ratio_ : ndarrays of shape (n_components_,)
        The variance along each axis, and its fraction of the total variance.
    singular_values_ : ndarray of shape (n_components_,)
        The singular values of the centered rows.
    mean_ : ndarray of shape (n_features,)
        The weighted mean of the rows.
    noise_variance_ : float
        The mean variance of the components that were not kept.
    n_components_, n_samples_ : int
        The number of components, and of usable rows with a positive weight.
    exact_ : bool
        False if the randomized solver was used.
    seed_ : int
        The seed that was used. Pass it as `random_state` to repeat the fit.
    n_passes_ : int
        The number of passes over the input.
    n_rows_used_, n_rows_missing_ : int
        The number of rows that were used, and that were skipped for missing values.
    missing_by_feature_ : ndarray of shape (n_features,)
        The number of missing values in each feature.

    References
    ----------
    C. Musco and C. Musco, "Randomized block Krylov methods for stronger and faster approximate
    singular value decomposition", NeurIPS 2015.

    Examples
    --------
    >>> model = PCA(1).fit([[0, 0], [3, 4], [6, 8]])
    >>> model.components_.round(6), model.explained_variance_.round(6)
    (array([[0.6, 0.8]]), array([25.]))
    """

    _parameter_table: ClassVar[ParameterTable] = {
        "n_components": Parameter(
            POSITIVE_INT,
            Interval(float, 0, 1, closed="neither"),
            None,
            help="Number of components, or the fraction of the variance that they must exceed. "
            "By default, all are kept.",
        ),
        "whiten": Parameter(Boolean(), help="Scale each component to unit variance."),
        "svd_solver": Parameter(
            Options("auto", "full", "covariance_eigh", "randomized"),
            help="The covariance_eigh solver holds a few matrices of n_features squared. The "
            "full solver decomposes small input directly, which keeps the smallest components "
            "accurate. The randomized solver is approximate.",
        ),
        "iterated_power": Parameter(
            Options("auto"),
            Interval(int, 0),
            help="The randomized solver takes at most this many passes plus 2. With auto, it is 7.",
        ),
        "n_oversamples": Parameter(
            POSITIVE_INT, help="Random vectors of the randomized solver beyond --n-components."
        ),
        "random_state": RANDOM_STATE,
    }
    _per_row_attributes = ("scores_",)

    def __init__(
        self,
        n_components: float | None = None,
        *,
        whiten: bool = False,
        svd_solver: str = "auto",
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.random_state = random_state

    @with_checkpoint
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the principal axes of `X`.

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
        self : PCA
            The fitted estimator.
        """
        self._check_parameters()
        dataset = io.attach_weights(io.open(X), sample_weight)
        _check_rank(self._get_requested_component_count(), dataset.n_rows, dataset.n_features)
        solver = self._choose_solver(dataset)
        seed = draw_seed(self.random_state)
        n_earlier_passes = 0
        if solver == "full":
            decomposition, runner = solve_full(dataset)
        elif solver == "covariance_eigh":
            decomposition, runner = solve_covariance(dataset, self._get_requested_component_count())
        else:
            decomposition, runner, n_earlier_passes = self._solve_randomized(dataset, seed)
        self._set_components(decomposition, runner.row_counts.n_nonzero_weight)
        self._set_input_attributes(runner)
        self.n_passes_ += n_earlier_passes
        self.exact_ = solver != "randomized"
        self.seed_ = seed
        return self

    def transform(self, X: Any) -> Any:
        """Project the rows of `X` onto the principal axes.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), path or URL
            Any input that `daskcluster.open` accepts, with the features of the fit.

        Returns
        -------
        scores : array of shape (n_rows, n_components_)
            A lazy Dask array unless `X` is in memory. An estimator that is fitted on the lazy array
            applies the projection inside its own passes.
        """
        dataset = self._validate_predict_input(X)
        scales = self._get_score_scales()
        inverse_scales = np.divide(1, scales, out=np.zeros_like(scales), where=scales > 0)
        return _transform_affine(
            dataset,
            origin=self.mean_,
            matrix=self.components_.T * inverse_scales,
            offset=np.zeros(self.n_components_),
        )

    def inverse_transform(self, X: Any) -> Any:
        """Map scores back to the features of the fit.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_components_), path or URL
            Scores, as any input that `daskcluster.open` accepts.

        Returns
        -------
        rows : array of shape (n_rows, n_features)
            A lazy Dask array unless `X` is in memory.
        """
        dataset = self._validate_inverse_input(X, "n_components_")
        return _transform_affine(
            dataset,
            origin=np.zeros(self.n_components_),
            matrix=self._get_score_scales()[:, None] * self.components_,
            offset=self.mean_,
        )

    def get_covariance(self) -> np.ndarray:
        """Return the covariance matrix that the components and `noise_variance_` imply.

        Returns
        -------
        covariance : ndarray of shape (n_features, n_features)
            The covariance of the probabilistic PCA model.
        """
        excess_variance = np.maximum(self.explained_variance_ - self.noise_variance_, 0)
        noise_covariance = self.noise_variance_ * np.eye(self.n_features_in_)
        return (self.components_.T * excess_variance) @ self.components_ + noise_covariance

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _get_requested_component_count(self) -> int | None:
        """Return `n_components` if it is a number of components, or else None."""
        return int(self.n_components) if isinstance(self.n_components, numbers.Integral) else None

    def _get_requested_variance_fraction(self) -> float | None:
        """Return `n_components` if it is a fraction of the variance, or else None."""
        if self.n_components is None or isinstance(self.n_components, numbers.Integral):
            return None
        return float(self.n_components)

    def _choose_solver(self, dataset: Dataset) -> str:
        """Return the solver that `svd_solver` selects for the shape of `dataset`."""
        n_rows, n_features = dataset.shape
        is_small = n_rows * n_features <= _MAX_FULL_SVD_VALUES
        is_wide = n_rows <= n_features
        if self.svd_solver == "full":
            return "full" if is_small or is_wide else "covariance_eigh"
        if self.svd_solver != "auto":
            return self.svd_solver
        if is_small and is_wide:
            return "full"
        return "covariance_eigh" if n_features <= _MAX_COVARIANCE_FEATURES else "randomized"

    def _solve_randomized(
        self, dataset: Dataset, seed: int
    ) -> tuple[Eigendecomposition, PassRunner, int]:
        """Run the randomized solver until it has found enough components.

        Return the last decomposition, its runner, and the number of passes of the earlier runs.
        Raise `InputError` if `n_components` is None.
        """
        if self.n_components is None:
            raise InputError(
                f"The randomized solver, used here for {dataset.n_features:,} features, requires "
                "n_components. Set it, or use svd_solver='covariance_eigh'."
            )
        is_default_power = self.iterated_power == "auto"
        power = _DEFAULT_ITERATED_POWER if is_default_power else int(self.iterated_power)
        fraction = self._get_requested_variance_fraction()
        max_rank = min(dataset.shape)
        n_components = min(self._get_requested_component_count() or _INITIAL_N_COMPONENTS, max_rank)
        n_earlier_passes = 0
        while True:
            decomposition, runner = solve_randomized(
                dataset,
                n_components,
                n_oversamples=self.n_oversamples,
                max_passes=power + 2,
                seed=seed,
            )
            total_scatter = decomposition.column_moments.scatter.sum()
            if (
                fraction is None
                or decomposition.eigenvalues.sum() >= fraction * total_scatter
                or n_components == max_rank
            ):
                return decomposition, runner, n_earlier_passes
            n_earlier_passes += runner.n_passes
            n_components = min(_N_COMPONENTS_GROWTH_FACTOR * n_components, max_rank)

    def _set_components(self, decomposition: Eigendecomposition, n_samples: int) -> None:
        """Set the fitted attributes from the decomposition of `n_samples` usable rows."""
        moments, eigenvalues, axes = decomposition
        n_features = len(moments.scatter)
        _check_rank(self._get_requested_component_count(), n_samples, n_features)
        max_rank = min(n_samples, n_features)
        total_scatter = moments.scatter.sum()
        ratios = eigenvalues / (total_scatter or 1)
        n_components = min(self._choose_component_count(ratios), max_rank)

        # Bessel's correction counts integer weights as repeated rows. If the weights sum to less
        # than the number of rows, it is that of equal weights.
        total_weight = moments.total_weight
        degrees_of_freedom = total_weight * (1 - 1 / max(total_weight, n_samples))
        eigenvalues = eigenvalues[:n_components]
        self.mean_ = moments.mean
        self.components_ = axes[:n_components].copy()
        self.explained_variance_ = eigenvalues / degrees_of_freedom
        self.explained_variance_ratio_ = ratios[:n_components]
        self.singular_values_ = np.sqrt(eigenvalues)
        self.noise_variance_ = 0.0
        if n_components < max_rank:
            residual_variance = max(total_scatter - eigenvalues.sum(), 0) / degrees_of_freedom
            self.noise_variance_ = float(residual_variance / (max_rank - n_components))
        self.n_components_ = n_components
        self.n_samples_ = n_samples

    def _choose_component_count(self, variance_ratios: np.ndarray) -> int:
        """Return how many of the axes with these descending ratios `n_components` selects."""
        fraction = self._get_requested_variance_fraction()
        if fraction is None:
            return self._get_requested_component_count() or len(variance_ratios)
        if not variance_ratios.any():  # All rows are identical.
            return 1
        n_insufficient = int(np.searchsorted(variance_ratios.cumsum(), fraction, side="right"))
        return min(n_insufficient + 1, len(variance_ratios))

    def _get_score_scales(self) -> np.ndarray:
        """Return the value by which `transform` divides each component."""
        return np.sqrt(self.explained_variance_) if self.whiten else np.ones(self.n_components_)

    def _make_loss_map(self, dtype: np.dtype) -> RowMapSpec:
        """Return the map from a block to each row's reconstruction error."""
        arguments = (self.mean_, self.components_)
        return RowMapSpec(_compute_reconstruction_errors, arguments, np.float64)

    def _estimate_predict_resources(self, dataset: Dataset) -> ResourceEstimate:
        """Return the resources of a pass that computes reconstruction errors."""
        return ResourceEstimate(
            working_bytes_per_row=3 * 8 * dataset.n_features,  # Residuals, scores, reconstruction
            flops_per_row=2 * self.components_.size,
        )


def _check_rank(n_components: int | None, n_samples: int, n_features: int) -> None:
    """Raise `InputError` if data of this shape cannot have `n_components` principal axes."""
    if n_samples < 2:
        raise InputError(f"PCA requires at least two usable rows, but n_samples={n_samples}.")
    if n_components is not None and n_components > min(n_samples, n_features):
        raise InputError(
            f"n_components={n_components} is more than the smaller of n_samples={n_samples} and "
            f"n_features={n_features}."
        )


def _compute_reconstruction_errors(block: Block, mean: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Return the distance from each row to the subspace that `axes` span at `mean`."""
    residuals = block.values - mean
    residuals -= residuals @ axes.T @ axes
    return np.sqrt(np.einsum("ij,ij->i", residuals, residuals))


def _transform_affine(
    dataset: Dataset, *, origin: np.ndarray, matrix: np.ndarray, offset: np.ndarray
) -> Any:
    """Return `(row - origin) @ matrix + offset` for each row, in the dtype of `dataset`."""
    is_in_range = is_float32_safe(np.append(origin, offset), matrix[None])
    dtype = dataset.dtype if is_in_range else np.float64
    affine_map = make_affine_maps(origin[None], matrix[None], dtype, DENSE_FACTOR, offset)
    estimate = ResourceEstimate(summary_bytes=affine_map.factors.nbytes, flops_per_row=matrix.size)
    return transform_rows(dataset, matrix.shape[1], _project_values, affine_map, estimate=estimate)


def _project_values(values: np.ndarray, affine_map: AffineMaps) -> np.ndarray:
    """Apply `affine_map` in its own dtype, and return the result in that of `values`."""
    if affine_map.offsets.dtype == values.dtype:
        return apply_affine_map(values, affine_map)
    with np.errstate(over="ignore"):  # `transform_rows` reports the row that overflows.
        return apply_affine_map(as_float64(values), affine_map).astype(values.dtype)
