"""The kernel density estimator."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from daskcluster import io
from daskcluster._validation import check_positive_int
from daskcluster.base import (
    NON_NEGATIVE_REAL,
    Estimator,
    Interval,
    Options,
    Parameter,
    ParameterTable,
    with_checkpoint,
)
from daskcluster.cluster.density import grid
from daskcluster.cluster.density.bandwidth import (
    BANDWIDTH_RULES,
    apply_bandwidth_rule,
    summarize_block,
)
from daskcluster.cluster.density.grid import DensityGrid
from daskcluster.cluster.density.scoring import make_log_density_map
from daskcluster.cluster.density.smoothing import MAX_BANDWIDTH, MIN_BANDWIDTH, SmoothingKernel
from daskcluster.cluster.density.training_data import TrainingData, retain_sources
from daskcluster.data import Block, Dataset, Source
from daskcluster.engine import Pass, ResourceEstimate, RowMapSpec, SumSummary, map_rows, open_runner
from daskcluster.kernels.density import EPANECHNIKOV_KERNEL, FLAT_KERNEL, GAUSSIAN_KERNEL
from daskcluster.primitives import draw_seed
from daskcluster.runtime import ProgressStatus, with_context

_KERNEL_KINDS = {
    "gaussian": GAUSSIAN_KERNEL,
    "epanechnikov": EPANECHNIKOV_KERNEL,
    "tophat": FLAT_KERNEL,
}

_MIN_SAMPLING_POOL_ROWS = 4096


class KernelDensity(DensityMixin, Estimator):
    """Kernel density estimation: the weighted mean of one kernel centered on each row.

    A fit takes one pass. The model consists of its training data. It copies an input that is in
    memory, and reads any other input again each time it is used. Saving the model stores all rows.

    Parameters
    ----------
    bandwidth : float or {"scott", "silverman"}, default=1.0
        The standard deviation of the Gaussian kernel, or the radius of another kernel. A rule
        scales with the features' mean variance, and gives every kernel the same standard deviation.
    kernel : {"gaussian", "epanechnikov", "tophat"}, default="gaussian"
        The smoothing kernel. "tophat" is uniform in a ball.
    rtol : float, default=0
        The relative error that is allowed in a density. It speeds up only the Gaussian kernel.

    Attributes
    ----------
    bandwidth_ : float
        The bandwidth that is used.
    bounds_ : ndarray of shape (n_features, 2)
        The minimum and maximum of each feature.
    mean_ : ndarray of shape (n_features,)
        The weighted mean of each feature.
    total_weight_ : float
        The sum of the sample weights.
    n_passes_ : int
        The number of passes of the fit.
    n_rows_used_, n_rows_missing_ : int
        The numbers of rows that were used, and that were skipped for missing values.

    Notes
    -----
    If the training data is not in memory, each use of the model compares its mean and total weight
    with those of the fit, and raises an error if they differ.

    References
    ----------
    B. W. Silverman, "Density Estimation for Statistics and Data Analysis", Chapman and Hall, 1986.

    Examples
    --------
    >>> model = KernelDensity(kernel="tophat").fit([[0], [1]])
    >>> np.exp(model.score_samples([[-0.5], [0.5]]))
    array([0.25, 0.5 ])
    """

    _parameter_table: ClassVar[ParameterTable] = {
        "bandwidth": Parameter(
            Options(*BANDWIDTH_RULES),
            Interval(float, MIN_BANDWIDTH, MAX_BANDWIDTH, closed="both"),
            help="Standard deviation of the Gaussian kernel, radius of another kernel, or a rule "
            "that estimates it from the mean feature variance.",
        ),
        "kernel": Parameter(
            Options(*_KERNEL_KINDS),
            help="Smoothing kernel. The tophat kernel is uniform in a ball.",
        ),
        "rtol": Parameter(
            NON_NEGATIVE_REAL,
            help="Relative error allowed in a density. It speeds up only the Gaussian kernel.",
        ),
    }

    _stored_attributes: ClassVar = {"_values": "_training_values", "_weights": "_training_weights"}
    _training_values: Source
    _training_weights: Source | None

    def __init__(
        self, *, bandwidth: float | str = 1.0, kernel: str = "gaussian", rtol: float = 0
    ) -> None:
        self.bandwidth = bandwidth
        self.kernel = kernel
        self.rtol = rtol

    @with_checkpoint
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Determine the bandwidth, and retain `X` as the training data.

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
        dataset = io.attach_weights(io.open(X), sample_weight)
        # The model copies an input that is in memory.
        estimate = ResourceEstimate(output_bytes_per_row=dataset.row_bytes)
        with open_runner(dataset, estimate, use_cache=False) as runner:
            status = ProgressStatus("Computing statistics")
            summary = runner.run_pass(Pass(summarize_block, status=status))
        summary.moments.check_range()
        if isinstance(self.bandwidth, str):
            kernel_kind = _KERNEL_KINDS[self.kernel]
            self.bandwidth_ = apply_bandwidth_rule(self.bandwidth, kernel_kind, summary)
        else:
            self.bandwidth_ = float(self.bandwidth)
        self.bounds_ = np.column_stack([summary.minima, summary.maxima])
        self.total_weight_ = summary.moments.total_weight
        self.mean_ = summary.moments.mean
        self._training_values, self._training_weights = retain_sources(dataset)
        self._set_input_attributes(runner)
        return self

    @with_context
    def score_samples(self, X: Any) -> Any:
        """Return the log of the density at each row, as a float64 array of shape (n_rows,).

        Either `X` or the training data must be in memory, or have at most 2**21 values. The
        result is lazy unless `X` is in memory.
        """
        queries = self._validate_predict_input(X)
        log_density_map, estimate = self._make_log_density_map(queries)
        return map_rows(queries, log_density_map, estimate)

    @with_context
    def score(self, X: Any, y: Any = None) -> float:
        """Return the sum of the log densities at the rows of `X`."""
        queries = self._validate_predict_input(X)
        log_density_map, estimate = self._make_log_density_map(queries)
        with open_runner(queries, estimate, use_cache=False) as runner:
            status = ProgressStatus("Scoring")
            (total,) = runner.run_pass(Pass(_sum_row_map, log_density_map, status=status)).parts
        return float(total)

    def evaluate_grid(self, size: Any = None, extent: Any = None) -> DensityGrid:
        """Compute the density on a regular grid of up to three dimensions, in one pass.

        The rows are binned linearly, so the error grows with the square of the ratio of the step
        to the bandwidth. A grid that is too coarse for the kernel, or much finer than necessary,
        is interpolated from another grid.

        Parameters
        ----------
        size : int or sequence of int, optional
            The number of points along each axis. The default is 1,024 for one feature, 256 for
            two and 64 for three.
        extent : array-like of shape (n_features, 2), optional
            The first and last coordinate along each axis. By default, the grid contains all rows,
            with a margin for the kernel.

        Returns
        -------
        axes : list of ndarray
            The coordinates along each feature.
        density : ndarray
            `density[i, j]` is the density at the point `(axes[0][i], axes[1][j])`.
        """
        check_is_fitted(self)
        kernel = self._get_kernel()
        axes = grid.make_axes(size, extent, self.bounds_, kernel)
        return DensityGrid(axes, grid.compute_grid_density(self._get_training_data(), axes, kernel))

    def sample(self, n_samples: int = 1, random_state: Any = None) -> np.ndarray:
        """Draw rows from the density, in one pass.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.
        random_state : int, RandomState or Generator, optional
            The seed. By default, each call draws different rows.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
            The rows, in float64.
        """
        check_is_fitted(self)
        check_positive_int("n_samples", n_samples)
        seed = draw_seed(random_state)
        rng = np.random.default_rng(seed)
        pool = self._get_training_data().draw_sample(max(n_samples, _MIN_SAMPLING_POOL_ROWS), seed)
        if pool.is_complete:
            quantiles = rng.random(n_samples)
        else:
            # The pool was drawn without replacement. Evenly spaced quantiles add no repetitions
            # of their own, so rows repeat as often as in independent draws from all rows.
            draws = rng.integers(self.n_rows_used_, size=n_samples)
            distinct_draws, inverse = np.unique(draws, return_inverse=True)
            n_distinct = len(distinct_draws)
            quantiles = ((rng.permutation(n_distinct) + rng.random()) / n_distinct)[inverse]
        cumulative_weights = np.cumsum(pool.weights)
        indices = np.searchsorted(cumulative_weights, quantiles * cumulative_weights[-1])
        return pool.values[indices] + self._get_kernel().draw_offsets(n_samples, rng)

    def _get_training_data(self) -> TrainingData:
        """Return the rows and the weights that define the density."""
        dataset = Dataset(self._training_values, self._training_weights)
        return TrainingData(dataset, self.total_weight_, self.mean_, self.bounds_, self.bandwidth_)

    def _get_kernel(self) -> SmoothingKernel:
        """Return the kernel with the fitted bandwidth."""
        return SmoothingKernel(_KERNEL_KINDS[self.kernel], self.bandwidth_, self.n_features_in_)

    def _compute_histogram(self, bin_centers: list[np.ndarray]) -> np.ndarray:
        """Return the histogram density of the training data, in one pass.

        `bin_centers` has the evenly spaced centers of the bins along each feature.
        """
        return grid.compute_histogram_density(self._get_training_data(), bin_centers)

    def _make_log_density_map(self, queries: Dataset) -> tuple[RowMapSpec, ResourceEstimate]:
        """Return the function that gives the log density at each query, and its resources."""
        training_data = self._get_training_data()
        return make_log_density_map(training_data, queries, self._get_kernel(), self.rtol)


def _sum_row_map(block: Block, row_map: RowMapSpec) -> SumSummary:
    """Return the sum of the results of `row_map` over the rows of `block`."""
    return SumSummary([row_map.compute_block(block).sum()])
