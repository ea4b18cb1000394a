"""The k-means estimator."""

from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from daskcluster._validation import check_enough_rows, check_float_array
from daskcluster.base import (
    NON_NEGATIVE_REAL,
    POSITIVE_INT,
    RANDOM_STATE,
    VERBOSE,
    ArrayLike,
    CentroidTransformer,
    Options,
    Parameter,
    ParameterTable,
    warn_caller,
    with_checkpoint,
)
from daskcluster.data import Dataset
from daskcluster.engine import (
    Pass,
    PassGenerator,
    PassRunner,
    ResourceEstimate,
    open_runner,
    run_in_lockstep,
)
from daskcluster.errors import InputError
from daskcluster.primitives import (
    LloydResult,
    LloydSolver,
    Metric,
    NearestCenterIndex,
    Sample,
    compute_cluster_sums,
    draw_sample,
    draw_seed,
    enable_gpu_path,
)
from daskcluster.primitives.initialization import (
    INIT_METHODS,
    RANDOM_INIT_METHODS,
    CenterInitializer,
    choose_init_sample_size,
)
from daskcluster.runtime import ProgressStatus

_DEFAULT_RANDOM_RESTARTS = 10


class _BestRun(NamedTuple):
    """The restart with the lowest inertia."""

    run: int  #: Its number, under which the blocks have cached its last assignment.
    result: LloydResult


class KMeans(CentroidTransformer):
    """K-means clustering, which minimizes the sum of squared distances to the nearest center.

    The initial centers are chosen on a sample, which takes one pass. Lloyd's algorithm then runs
    exactly on all rows, with one pass for each iteration. Memory use does not grow with the number
    of rows.

    Parameters
    ----------
    n_clusters : int, default=8
        Number of clusters.
    init : {"auto", "k-means++", "farthest", "random", "random-partition"} or array, default="auto"
        Initialization method. "auto" is greedy k-means++ followed by a local search that splits
        the clusters with the largest gain and removes the centers with the lowest cost.
        "farthest" repeatedly takes the row farthest from the centers chosen so far. "random" takes
        random rows, and "random-partition" the means of a random assignment. An array of shape
        (n_clusters, n_features) gives the initial centers.
    n_init : int or "auto", default="auto"
        Number of restarts. They share each pass, and the one with the lowest inertia is kept.
        "auto" means 10 for the two random methods, and otherwise 1.
    max_iter : int, default=300
        Maximum number of iterations on all rows.
    tol : float, default=1e-4
        Tolerance of the stopping rule.
    stop : {"shift", "distortion"}, default="shift"
        Stopping rule. "shift" stops when the squared displacements of the centers sum to at most
        `tol` times the mean variance of the features, as in scikit-learn. "distortion" stops when
        the relative decrease in `distortion_` is less than `tol`.
    metric : {"euclidean", "cosine"}, default="euclidean"
        With "cosine", rows and centers are normalized to unit length (spherical k-means). All
        distances are then Euclidean distances between those unit vectors, so a squared distance
        is twice the cosine distance.
    max_samples : int, optional
        If given, fit on a sample of this many rows and then label all rows. This takes two passes.
    random_state : int, optional
        Seed for the sample and the initialization. By default, one is drawn and stored in `seed_`.
    verbose : int, default=0
        If nonzero, the fit reports its progress on standard error.

    Attributes
    ----------
    cluster_centers_ : float64 array of shape (n_clusters, n_features)
        Coordinates of the centers.
    labels_ : int32 array of shape (n_rows,)
        Label of each row. Lazy unless the input is in memory. Missing rows have
        `daskcluster.MISSING`.
    distances_ : array of shape (n_rows,)
        Distance from each row to its center. Lazy unless the input is in memory.
    cluster_weights_ : array of shape (n_clusters,)
        Number of rows in each cluster, or their total `sample_weight`.
    inertia_ : float
        Weighted sum of squared distances over all rows.
    distortion_ : float
        Weighted sum of distances over all rows.
    inertia_history_ : array of shape (n_iter_,)
        Inertia after each iteration. With `max_samples`, it is estimated from the sample.
    n_iter_ : int
        Number of iterations of the best restart.
    n_passes_ : int
        Number of passes over all rows, for all restarts together.
    converged_ : bool
        False if the best restart stopped at `max_iter`.
    seed_ : int
        Seed that reproduces the fit when passed as `random_state`.
    n_rows_used_, n_rows_missing_ : int
        Numbers of rows that were used, and that were skipped for missing values.
    missing_by_feature_ : array of shape (n_features,)
        For each feature, the number of partially missing rows that lack it.

    References
    ----------
    S. Lloyd, "Least squares quantization in PCM", IEEE Transactions on Information Theory, 1982.

    D. Arthur and S. Vassilvitskii, "k-means++: the advantages of careful seeding", SODA 2007.

    G. Hamerly, "Making k-means even faster", SDM 2010.

    Examples
    --------
    >>> model = KMeans(2, random_state=0).fit([[0, 0], [0, 2], [9, 0], [9, 2]])
    >>> sorted(model.cluster_centers_.tolist()), model.inertia_
    ([[0.0, 1.0], [9.0, 1.0]], 4.0)
    """

    _has_gpu_path = True
    _parameter_table: ClassVar[ParameterTable] = {
        "n_clusters": Parameter(POSITIVE_INT, help="Number of clusters."),
        "init": Parameter(
            Options(*INIT_METHODS),
            ArrayLike(),
            help="Initialization method, or the initial centers, of shape (n_clusters, "
            "n_features). The auto method is greedy k-means++ followed by local search.",
        ),
        "n_init": Parameter(
            Options("auto"),
            POSITIVE_INT,
            help="Number of restarts, which share passes. The lowest inertia is kept. With auto, "
            "it is 10 for the two random methods and 1 otherwise.",
        ),
        "max_iter": Parameter(POSITIVE_INT, help="Maximum number of iterations on all rows."),
        "tol": Parameter(NON_NEGATIVE_REAL, help="Tolerance of the stopping rule."),
        "stop": Parameter(
            Options("shift", "distortion"),
            help="Stop when the squared center shifts sum to at most --tol times the mean "
            "feature variance, or when the relative decrease in distortion is below --tol.",
        ),
        "metric": Parameter(
            Options("euclidean", "cosine"),
            help="With cosine, rows and centers are normalized to unit length.",
        ),
        "max_samples": Parameter(
            POSITIVE_INT, None, help="Fit on a sample of this many rows, then label all rows."
        ),
        "random_state": RANDOM_STATE,
        "verbose": VERBOSE,
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "auto",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        stop: str = "shift",
        metric: str = "euclidean",
        max_samples: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.stop = stop
        self.metric = metric
        self.max_samples = max_samples
        self.random_state = random_state
        self.verbose = verbose

    @with_checkpoint
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Compute the centers of `X`.

        Parameters
        ----------
        X : array-like, dataframe, path or Rows of shape (n_rows, n_features)
            Any input that `daskcluster.open` accepts.
        y : ignored
        sample_weight : array-like of shape (n_rows,), optional
            Non-negative weight of each row.

        Returns
        -------
        self
        """
        self._check_parameters()
        dataset = self._validate_fit_input(X, sample_weight)
        seed = draw_seed(self.random_state)
        init_centers = self._validate_init_centers(dataset)
        estimate = enable_gpu_path(self._estimate_fit_resources(dataset), dataset, self.n_clusters)
        with open_runner(dataset, estimate) as runner:
            if self.max_samples is None or self.max_samples >= dataset.n_rows:
                best = self._fit_all_rows(runner, init_centers, seed)
            else:
                best = self._fit_subsample(runner, self.max_samples, init_centers, seed)
            check_enough_rows("n_clusters", self.n_clusters, runner.row_counts.n_nonzero_weight)
            self._set_lloyd_result(best.result, seed)
            self._set_per_row_attributes(runner, best.run)
        return self

    def _fit_all_rows(
        self, runner: PassRunner, init_centers: np.ndarray | None, seed: int
    ) -> _BestRun:
        """Run Lloyd's algorithm on the runner's dataset, from `init_centers` or by `init`."""
        dataset = runner.dataset
        if init_centers is not None:
            solver = self._make_solver(dataset)
            centers = solver.metric.project_centers(init_centers, fallback=init_centers)
            return _BestRun(0, runner.run_fit(solver.fit(centers)))
        sample = runner.run_fit(draw_sample(dataset, self._get_sample_size(dataset), seed))
        check_enough_rows("n_clusters", self.n_clusters, len(sample.values))
        runner.progress.start_phase(ProgressStatus("Initializing centers"))
        return runner.run_fit(self._run_restarts(dataset, sample, seed, first_run=0))

    def _fit_subsample(
        self, runner: PassRunner, size: int, init_centers: np.ndarray | None, seed: int
    ) -> _BestRun:
        """Fit on `size` sampled rows, then compute the cluster sums of all rows."""
        subsample = runner.run_fit(draw_sample(runner.dataset, size, seed)).dataset
        runner.progress.start_phase(ProgressStatus("Fitting the sample"))
        estimate = self._estimate_fit_resources(subsample)
        estimate = enable_gpu_path(estimate, subsample, self.n_clusters)
        with open_runner(subsample, estimate, nested=True) as subsample_runner:
            result = self._fit_all_rows(subsample_runner, init_centers, seed + 1).result
        index = NearestCenterIndex(result.centers, runner.dataset.dtype)
        run = 0  # The blocks cache this assignment, which labels_ and distances_ then reuse.
        status = ProgressStatus("Scoring")
        sums = runner.run_pass(Pass(compute_cluster_sums, index, run, status=status))
        return _BestRun(run, result._replace(sums=sums))

    def _fit_from_sample(
        self, dataset: Dataset, sample: Sample, seed: int, first_run: int
    ) -> PassGenerator[int]:
        """Fit with a sample and passes that other fits share, and return the best run's number.

        The runs are numbered from `first_run`. Per-row attributes such as `labels_` are not set.
        """
        best = yield from self._run_restarts(dataset, sample, seed, first_run)
        self._set_lloyd_result(best.result, seed)
        return best.run

    def _run_restarts(
        self, dataset: Dataset, sample: Sample, seed: int, first_run: int
    ) -> PassGenerator[_BestRun]:
        """Run all restarts with shared passes, numbered from `first_run`, and return the best."""
        solver = self._make_solver(dataset)
        runs = range(first_run, first_run + self._get_n_runs())
        fits = [
            _initialize_and_fit(
                CenterInitializer(self.init, self.n_clusters, solver, seed, run), sample
            )
            for run in runs
        ]
        results = yield from run_in_lockstep(fits)
        candidates = map(_BestRun, runs, results, strict=True)
        return min(candidates, key=lambda candidate: candidate.result.sums.inertia)

    def _make_solver(self, dataset: Dataset) -> LloydSolver:
        return LloydSolver(dataset.dtype, self.max_iter, self.tol, self.stop, Metric(self.metric))

    def _get_sample_size(self, dataset: Dataset) -> int:
        """Return the number of rows to sample for the initialization."""
        return choose_init_sample_size(dataset, self.n_clusters)

    def _get_n_runs(self) -> int:
        """Return the number of restarts that `n_init` and `init` imply."""
        if not isinstance(self.init, str):
            return 1
        if self.n_init == "auto":
            return _DEFAULT_RANDOM_RESTARTS if self.init in RANDOM_INIT_METHODS else 1
        return int(self.n_init)

    def _estimate_fit_resources(self, dataset: Dataset) -> ResourceEstimate:
        """Estimate the memory and work of `fit`."""
        init_sample_size = self._get_sample_size(dataset) if isinstance(self.init, str) else 0
        subsample_size = self.max_samples or 0
        estimate = self._estimate_base_resources(
            dataset, init_sample_size + subsample_size, self._get_n_runs()
        )
        # The fit on the subsample runs on the client, and caches its assignments there.
        cache_bytes = min(subsample_size, dataset.n_rows) * estimate.cache_bytes_per_row
        return replace(estimate, client_bytes=estimate.client_bytes + cache_bytes)

    def _apply_metric_transform(self, dataset: Dataset, /) -> Dataset:
        return Metric(self.metric).embed_dataset(dataset)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if not isinstance(self.init, str) and self.n_init not in ("auto", 1):
            warn_caller(
                f"n_init={self.n_init} is ignored: with an array as init, there is one run.",
                RuntimeWarning,
            )
        if self.max_samples is not None and self.max_samples < self.n_clusters:
            raise InputError(
                f"max_samples={self.max_samples} is less than n_clusters={self.n_clusters}."
            )

    def _validate_init_centers(self, dataset: Dataset) -> np.ndarray | None:
        """Return `init` as a float64 array, or None if it names a method."""
        if isinstance(self.init, str):
            return None
        centers = check_float_array("init", self.init, (self.n_clusters, dataset.n_features))
        if self.metric == "cosine" and not centers.any(axis=1).all():
            raise InputError(
                "A center in init is all zeros, so it has no direction for metric='cosine'."
            )
        return centers

    def _explain_empty_clusters(self, n_nonempty: int) -> str:
        explanation = super()._explain_empty_clusters(n_nonempty)
        return f"{explanation} in the sample" if self.max_samples else explanation


def _initialize_and_fit(
    initializer: CenterInitializer, sample: Sample
) -> PassGenerator[LloydResult]:
    """Run one restart: choose the initial centers, then iterate."""
    initialization = yield from initializer.initialize(sample)
    centers, sums = initialization.centers, initialization.sums
    del initialization  # Release this restart's corrected copy of the sample.
    return (yield from initializer.solver.fit(centers, initializer.run, sums))
