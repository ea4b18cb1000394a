"""The mean shift estimator."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning

from daskcluster import io
from daskcluster._validation import check_float_array
from daskcluster.base import (
    N_JOBS,
    POSITIVE_INT,
    RANDOM_STATE,
    ArrayLike,
    Boolean,
    CenterMapsMixin,
    Estimator,
    Interval,
    Options,
    Parameter,
    ParameterTable,
    warn_caller,
    with_checkpoint,
)
from daskcluster.cluster.density import basins, reseeding, seeding
from daskcluster.cluster.density.bandwidth import estimate_mean_shift_bandwidth
from daskcluster.cluster.density.modes import MeanShiftSolver, ModeCandidates
from daskcluster.cluster.density.smoothing import (
    MAX_BANDWIDTH,
    MIN_BANDWIDTH,
    estimate_kernel_sum_resources,
)
from daskcluster.constants import NOISE
from daskcluster.data import Block, Dataset
from daskcluster.engine import (
    Pass,
    PassGenerator,
    ResourceEstimate,
    RowMapSpec,
    map_fitted_rows,
    map_rows,
    open_runner,
)
from daskcluster.errors import InputError
from daskcluster.kernels.density import FLAT_KERNEL, GAUSSIAN_KERNEL, KernelSpec
from daskcluster.primitives import (
    SAMPLE_COPIES,
    NearestCenterIndex,
    Sample,
    check_total_weight_range,
    draw_seed,
    estimate_sample_bytes,
    estimate_search_resources,
)
from daskcluster.primitives.initialization import draw_corrected_sample
from daskcluster.runtime import ProgressStatus, with_context

_KERNEL_KINDS = {"flat": FLAT_KERNEL, "gaussian": GAUSSIAN_KERNEL}
_SAMPLE_ROWS = 8192

# The relative error allowed in Gaussian sums over all rows, and over the sample
_EXACT_RTOL = 1e-12
_SAMPLE_RTOL = 1e-4


class MeanShift(CenterMapsMixin, ClusterMixin, Estimator):
    """Mean shift clustering, which finds one cluster for each mode of a kernel density.

    Each iteration moves every seed to the kernel-weighted mean of the rows around it, in one pass
    for all seeds. With the flat kernel and the same seeds, the modes and the labels are those of
    scikit-learn.

    Parameters
    ----------
    bandwidth : float, optional
        The radius of the flat kernel, or the standard deviation of the Gaussian kernel. The
        default radius is the mean distance within which a sampled row has 30% of the rows,
        ignoring extreme outliers. The default Gaussian has the standard deviation of that ball.
    kernel : {"flat", "gaussian"}, default="flat"
        The kernel that weights the rows in each mean.
    seeds : array-like of shape (n_seeds, n_features), optional
        The initial points. By default, they are chosen according to `bin_seeding`.
    bin_seeding : bool, default=True
        Whether to start from each occupied bin of a grid whose spacing is the bandwidth, instead
        of from each row.
    min_bin_freq : int, default=1
        The number of rows, or the total weight, that a bin needs to receive a seed.
    assign : {"auto", "nearest", "climb"}, default="auto"
        Whether a row is labeled with the nearest mode, or with the mode to which mean shift
        converges from that row. "auto" is "nearest" for the flat kernel and "climb" for the
        Gaussian kernel.
    cluster_all : bool, default=True
        If false, a row that is more than one bandwidth from its mode is noise.
    max_iter : int, default=300
        The maximum number of iterations for each seed.
    random_state : int, RandomState or Generator, optional
        The seed for sampling. By default, a seed is drawn and stored in `seed_`.
    n_jobs : int, optional
        The number of local threads of the fit. -1 and the default mean all cores.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters_, n_features)
        The modes, densest first. Of two modes within one bandwidth, only the denser is kept.
    labels_ : array of shape (n_rows,)
        Each row's cluster, `daskcluster.NOISE` or `daskcluster.MISSING`. It is lazy unless the
        input is in memory.
    exact_ : bool
        False if a sample replaced all rows in selecting the seeds or in labeling with "climb".
    bandwidth_ : float
        The bandwidth that was used.
    n_clusters_ : int
        The number of modes.
    n_seeds_ : int
        The number of seeds that were shifted over all rows.
    n_iter_ : int
        The largest number of iterations for any seed.
    converged_ : bool
        Whether every seed converged within `max_iter` iterations.
    n_passes_ : int
        The number of passes over the input.
    seed_ : int
        The random seed that was used.
    n_rows_used_, n_rows_missing_ : int
        The numbers of rows that were used, and that were skipped for missing values.

    References
    ----------
    D. Comaniciu and P. Meer, "Mean Shift: A Robust Approach Toward Feature Space Analysis", IEEE
    Transactions on Pattern Analysis and Machine Intelligence, 2002.

    Examples
    --------
    >>> MeanShift(bandwidth=2).fit([[0], [1], [2], [10], [11]]).cluster_centers_
    array([[ 1. ],
           [10.5]])
    """

    _parameter_table: ClassVar[ParameterTable] = {
        "bandwidth": Parameter(
            Interval(float, MIN_BANDWIDTH, MAX_BANDWIDTH, closed="both"),
            None,
            help="Radius of the flat kernel, or standard deviation of the Gaussian kernel. By "
            "default, it is estimated from the radius that contains 30% of a sample.",
        ),
        "kernel": Parameter(Options(*_KERNEL_KINDS), help="Kernel that weights each mean."),
        "seeds": Parameter(
            ArrayLike(), None, help="Initial points, of shape (n_seeds, n_features)."
        ),
        "bin_seeding": Parameter(
            Boolean(),
            help="Seed from the occupied bins of a grid whose spacing is the bandwidth, instead "
            "of from every row.",
        ),
        "min_bin_freq": Parameter(
            POSITIVE_INT, help="Minimum number of rows, or total weight, in a bin that gets a seed."
        ),
        "assign": Parameter(
            Options("auto", "nearest", "climb"),
            help="Assign a row to the nearest mode, or to the mode that it converges to. With "
            "auto, the flat kernel uses nearest and the Gaussian kernel uses climb.",
        ),
        "cluster_all": Parameter(
            Boolean(),
            help="If disabled, a row farther than the bandwidth from its mode is noise.",
        ),
        "max_iter": Parameter(Interval(int, 0), help="Maximum number of iterations for each seed."),
        "random_state": RANDOM_STATE,
        "n_jobs": N_JOBS,
    }

    _stored_attributes: ClassVar = {
        "_anchors": "_reference_points",
        "_anchor_weights": "_reference_weights",
        "_anchor_basins": "_reference_labels",
        "_anchor_radii": "_safe_radii",
    }

    def __init__(
        self,
        *,
        bandwidth: float | None = None,
        kernel: str = "flat",
        seeds: Any = None,
        bin_seeding: bool = True,
        min_bin_freq: int = 1,
        assign: str = "auto",
        cluster_all: bool = True,
        max_iter: int = 300,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.bandwidth = bandwidth
        self.kernel = kernel
        self.seeds = seeds
        self.bin_seeding = bin_seeding
        self.min_bin_freq = min_bin_freq
        self.assign = assign
        self.cluster_all = cluster_all
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_jobs = n_jobs

    @with_checkpoint
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Compute the modes and the labels.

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
        self.seed_ = draw_seed(self.random_state)
        seeds = None
        if self.seeds is not None:
            n_seeds = max(np.size(self.seeds) // dataset.n_features, 1)
            seeds = check_float_array("seeds", self.seeds, (n_seeds, dataset.n_features))
        with open_runner(dataset, self._estimate_fit_resources(dataset, seeds)) as runner:
            runner.run_fit(self._fit_modes(dataset, seeds))
            (self.labels_,) = map_fitted_rows(runner, [self._make_label_map(dataset.dtype)])
        self._set_input_attributes(runner)
        if not self.converged_:
            warn_caller(
                f"Some seeds did not converge in max_iter={self.max_iter} iterations. "
                "Increase max_iter.",
                ConvergenceWarning,
            )
        return self

    @with_context
    def predict(self, X: Any) -> Any:
        """Return each row's mode according to `assign`, as an int32 array of shape (n_rows,).

        The result is lazy unless `X` is in memory.
        """
        dataset = self._validate_predict_input(X)
        label_map = self._make_label_map(dataset.dtype)
        return map_rows(dataset, label_map, self._estimate_predict_resources(dataset))

    @property
    def _assigns_by_basin(self) -> bool:
        """Whether rows are labeled by their basin of attraction rather than the nearest mode."""
        return self.assign == "climb" or (self.assign == "auto" and self.kernel == "gaussian")

    @property
    def _min_bin_weight(self) -> int | None:
        """The weight that a bin needs to receive a seed, or None without bin seeding."""
        if not self.bin_seeding:
            return None
        # The default of 1 accepts every occupied bin, even if its weight is below 1.
        return self.min_bin_freq if self.min_bin_freq > 1 else 0

    def _fit_modes(self, dataset: Dataset, seeds: np.ndarray | None) -> PassGenerator[None]:
        """Set all fitted attributes except the labels and those that describe the input."""
        lazy_sample = _LazySample(dataset, self.seed_)
        if self.bandwidth is None:
            sample = yield from lazy_sample.load()
            rng = np.random.default_rng(self.seed_)
            self.bandwidth_ = estimate_mean_shift_bandwidth(sample, _KERNEL_KINDS[self.kernel], rng)
        else:
            self.bandwidth_ = float(self.bandwidth)

        self.exact_ = True
        if seeds is None:
            seeds = yield from self._seed_from_bins(dataset)
        if seeds is None:
            sample = yield from lazy_sample.load()
            seeds = self._seed_from_sample(sample)
            self.exact_ = sample.is_complete
        modes = yield from self._shift_seeds(dataset, seeds)
        self.n_seeds_ = len(seeds)

        missed = None
        if not self.exact_:
            sample = yield from lazy_sample.load()
            missed = yield from self._make_reseeder(dataset, sample).find_missed_modes(modes.points)
            modes = modes.concatenate(missed.modes)
            self.n_seeds_ += missed.n_seeds
        self.cluster_centers_ = modes.select_distinct(self.bandwidth_).points
        self.n_clusters_ = len(self.cluster_centers_)
        self.n_iter_ = modes.n_iter
        self.converged_ = modes.converged

        if self._assigns_by_basin:
            sample = yield from lazy_sample.load()
            if missed is not None:
                sample = reseeding.add_modes_to_sample(sample, missed.modes)
            self._set_reference_points(sample)
            self.exact_ = self.exact_ and sample.is_complete

    def _seed_from_bins(self, dataset: Dataset) -> PassGenerator[np.ndarray | None]:
        """Bin all rows in one pass, and return the centers of the bins with enough weight.

        Return None without `bin_seeding`, with too many features or bins, or if each row has its
        own bin.
        """
        if not self.bin_seeding or dataset.n_features > seeding.MAX_BINNED_FEATURES:
            return None
        bins = yield Pass(seeding.count_bins, self.bandwidth_, status=ProgressStatus("Binning"))
        # If each row has its own bin, scikit-learn starts from the rows themselves.
        if bins.exceeds_limit or len(bins.coordinates) >= dataset.n_rows:
            return None
        return bins.coordinates[bins.weights >= self._min_bin_weight] * self.bandwidth_

    def _seed_from_sample(self, sample: Sample) -> np.ndarray:
        """Return seed rows of `sample`, or if it is incomplete, the modes that they reach on it."""
        seeds = seeding.select_seed_rows(sample, self.bandwidth_, self._min_bin_weight)
        if sample.is_complete or not len(seeds):
            return seeds
        modes = self._make_solver(_SAMPLE_RTOL).fit_on_sample(sample, seeds)
        return modes.select_distinct(self.bandwidth_ / 2).points

    def _shift_seeds(self, dataset: Dataset, seeds: np.ndarray) -> PassGenerator[ModeCandidates]:
        """Run mean shift over all rows from `seeds`, and return the distinct modes.

        Raise `InputError` if there are no seeds, or if no seed has a row within its kernel.
        """
        if not len(seeds):
            raise InputError(
                f"No bin has min_bin_freq={self.min_bin_freq} rows at bandwidth="
                f"{self.bandwidth_:g}. Decrease min_bin_freq or increase the bandwidth."
            )
        modes = yield from self._make_solver(_EXACT_RTOL).fit(seeds, in_memory=dataset.in_memory)
        if not modes.is_valid.any():
            raise InputError(
                f"No row is within bandwidth={self.bandwidth_:g} of any seed. "
                "Pass other seeds or increase the bandwidth."
            )
        with np.errstate(over="ignore"):
            check_total_weight_range(np.exp(modes.log_weights.max()))
        return modes.select_distinct(self.bandwidth_)

    def _set_reference_points(self, sample: Sample) -> None:
        """Store `sample` with its basins, from which other rows are labeled."""
        self._reference_points = sample.values
        self._reference_weights = sample.weights
        self._reference_labels, self._safe_radii = basins.compute_sample_basins(
            sample, self._make_mode_assigner()
        )

    def _make_solver(self, rtol: float) -> MeanShiftSolver:
        """Return a solver whose Gaussian sums have a relative error of at most `rtol`."""
        kernel = KernelSpec(_KERNEL_KINDS[self.kernel], self.bandwidth_**2, rtol)
        return MeanShiftSolver(kernel, self.max_iter)

    def _make_reseeder(self, dataset: Dataset, sample: Sample) -> reseeding.Reseeder:
        """Return the search for the modes of `dataset` that `sample` has missed."""
        return reseeding.Reseeder(
            sample,
            self.bandwidth_,
            sample_solver=self._make_solver(_SAMPLE_RTOL),
            exact_solver=self._make_solver(_EXACT_RTOL),
            min_bin_weight=self._min_bin_weight,
            in_memory=dataset.in_memory,
        )

    def _make_mode_assigner(self) -> basins.SampleModeAssigner:
        """Return the object that runs mean shift on the density of the reference points."""
        return basins.SampleModeAssigner(
            self._reference_points,
            self._reference_weights,
            self.cluster_centers_,
            self._make_solver(_SAMPLE_RTOL),
        )

    def _make_label_map(self, dtype: np.dtype) -> RowMapSpec:
        """Return the map from a block of `dtype` to each row's label."""
        mode_index = NearestCenterIndex(self.cluster_centers_, dtype)
        if self._assigns_by_basin:
            arguments = (
                NearestCenterIndex(self._reference_points, dtype),
                self._reference_labels,
                self._safe_radii,
                self._make_mode_assigner(),
            )
            label_map = RowMapSpec(basins.find_basin_labels, arguments, np.int32)
        else:
            label_map = RowMapSpec(mode_index.find_labels, (), np.int32)
        if self.cluster_all:
            return label_map
        return RowMapSpec(_find_labels_or_noise, (label_map, mode_index, self.bandwidth_), np.int32)

    def _make_loss_map(self, dtype: np.dtype) -> RowMapSpec:
        """Return the map from a block of `dtype` to each row's distance to the nearest mode."""
        mode_index = NearestCenterIndex(self.cluster_centers_, dtype)
        return RowMapSpec(mode_index.compute_distances, (), dtype)

    def _estimate_predict_resources(self, dataset: Dataset) -> ResourceEstimate:
        """Estimate the memory and the arithmetic of labeling rows with the fitted modes."""
        return self._estimate_labeling_resources(dataset, self.n_clusters_)

    def _estimate_labeling_resources(self, dataset: Dataset, n_modes: int) -> ResourceEstimate:
        """Estimate the memory and the arithmetic of labeling rows with `n_modes` modes."""
        if not self._assigns_by_basin:
            return estimate_search_resources(dataset, n_modes)
        n_fitted_references = len(getattr(self, "_reference_points", ()))
        n_references = max(min(_SAMPLE_ROWS, dataset.n_rows), n_fitted_references)
        search = estimate_search_resources(dataset, n_modes + n_references)
        # Shifting a row takes four float64 vectors: two of its position and two of its shift.
        shift_bytes = 4 * 8 * dataset.n_features
        return replace(search, working_bytes_per_row=search.working_bytes_per_row + shift_bytes)

    def _estimate_fit_resources(
        self, dataset: Dataset, seeds: np.ndarray | None
    ) -> ResourceEstimate:
        """Estimate the memory and the arithmetic of `fit` from `seeds`, if they are given."""
        if seeds is not None:
            n_seeds = len(seeds)
        elif dataset.n_features <= seeding.MAX_BINNED_FEATURES:
            n_seeds = min(seeding.MAX_BINS, dataset.n_rows)
        else:
            n_seeds = min(_SAMPLE_ROWS, dataset.n_rows)
        shifting = estimate_kernel_sum_resources(dataset.n_features, n_seeds, with_shifts=True)
        labeling = self._estimate_labeling_resources(dataset, n_modes=1)
        working_bytes = max(shifting.working_bytes_per_row, labeling.working_bytes_per_row)
        sample_bytes = estimate_sample_bytes(dataset, _SAMPLE_ROWS)
        n_sample_copies = SAMPLE_COPIES + 4  # Its trees, and the seeds that start from it
        n_summary_copies = 4  # The seeds, their shifts and two summaries being merged
        client_bytes = n_sample_copies * sample_bytes + n_summary_copies * shifting.summary_bytes
        may_reseed = seeds is None and dataset.n_rows > _SAMPLE_ROWS
        if may_reseed:
            working_bytes += dataset.row_bytes  # Reseeding copies the candidate rows of a block.
            new_modes = estimate_search_resources(dataset, reseeding.MAX_NEW_MODES)
            client_bytes += new_modes.summary_bytes
        return replace(
            shifting,
            working_bytes_per_row=working_bytes,
            output_bytes_per_row=4,  # An int32 label
            sample_bytes=sample_bytes,
            client_bytes=client_bytes,
        )


class _LazySample:
    """A sample that is drawn on first use, since some fits never need one."""

    def __init__(self, dataset: Dataset, random_seed: int) -> None:
        self._dataset = dataset
        self._random_seed = random_seed
        self._sample: Sample | None = None

    def load(self) -> PassGenerator[Sample]:
        """Return the sample. Only the first call yields passes."""
        if self._sample is None:
            self._sample = yield from draw_corrected_sample(
                self._dataset, _SAMPLE_ROWS, 1, self._random_seed
            )
        return self._sample


def _find_labels_or_noise(
    block: Block, label_map: RowMapSpec, mode_index: NearestCenterIndex, radius: float
) -> np.ndarray:
    """Return the labels from `label_map`, with `NOISE` for rows beyond `radius` of their mode."""
    labels = label_map.compute_block(block)
    return np.where(mode_index.compute_distances(block, labels) <= radius, labels, NOISE)
