"""Initial centers for k-means, chosen on a sample and then checked against all rows."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskcluster._validation import check_enough_rows
from daskcluster.constants import MIB
from daskcluster.data import Dataset
from daskcluster.engine import PassGenerator, PassRunner, open_runner
from daskcluster.kernels.kmeans import select_farthest_first
from daskcluster.kernels.statistics import ClusterSums
from daskcluster.primitives.assignment import enable_gpu_path, estimate_assignment_resources
from daskcluster.primitives.initialization.sample_correction import correct_sample
from daskcluster.primitives.initialization.seeding import kmeans_plusplus_batched
from daskcluster.primitives.initialization.split_remove import assign_sample, refine_by_split_remove
from daskcluster.primitives.lloyd import LloydSolver
from daskcluster.primitives.nearest_center import NearestCenterIndex
from daskcluster.primitives.sampling import Sample, draw_sample

INIT_METHODS = ("auto", "k-means++", "farthest", "random", "random-partition")
RANDOM_INIT_METHODS = ("random", "random-partition")

_DEFAULT_SAMPLE_ROWS = 32_768
_SAMPLE_ROWS_PER_CLUSTER = 256
_MAX_SAMPLE_BYTES = 32 * MIB
_MIN_SAMPLE_ROWS = 1024  # This and the next take precedence over _MAX_SAMPLE_BYTES.
_MIN_SAMPLE_ROWS_PER_CLUSTER = 4

_MIN_ROWS_PER_CLUSTER_TO_REFINE = 16  # With fewer sampled rows, refinement only fits noise.
_MAX_CORRECTION_PASSES = 4
_MAX_REINIT_INERTIA_RATIO = 0.999  # New centers must beat the old ones to justify another pass.
_MIN_CORRECTION_CENTERS = 8  # The range of centers that draw_corrected_sample tests with.
_MAX_CORRECTION_CENTERS = 256


class Initialization(NamedTuple):
    """The result of `CenterInitializer.initialize`."""

    centers: np.ndarray  #: (n_clusters, n_features) float64
    sums: ClusterSums | None  #: Of all rows, if a pass has computed them for `centers`.
    sample: Sample  #: With any corrections.


@dataclass(frozen=True)
class CenterInitializer:
    """The initialization of one k-means run.

    Attributes
    ----------
    method : {"auto", "k-means++", "farthest", "random", "random-partition"}
        See the `init` parameter of `KMeans`.
    n_clusters : int
    solver : LloydSolver
        Provides the dtype and the metric.
    seed : int
    run : int
        The number of this restart. It selects the random stream and the entry in block caches.
    """

    method: str
    n_clusters: int
    solver: LloydSolver
    seed: int
    run: int

    def initialize(self, sample: Sample) -> PassGenerator[Initialization]:
        """Choose centers on `sample`, and again if a test on all rows finds it unrepresentative.

        The test is Lloyd's first pass, so it costs no extra pass unless it fails. It is skipped
        for a complete sample and for the random methods.
        """
        centers = self._choose_centers(sample)
        if sample.is_complete or self.method in RANDOM_INIT_METHODS:
            return Initialization(centers, None, sample)
        for attempt in range(_MAX_CORRECTION_PASSES):
            with open_sample_runner(sample, self.n_clusters) as runner:
                assignment = assign_sample(runner, centers)
            index = NearestCenterIndex(centers, self.solver.dtype)
            sample, sums, needs_reinit = yield from correct_sample(
                sample, assignment, index, self.run, seed=self.seed + 1 + attempt
            )
            new_centers = None
            if needs_reinit or self.method == "farthest":  # Any outlier can be the farthest row.
                new_centers = self._reinitialize(sample, centers)
            if new_centers is None:
                return Initialization(centers, sums, sample)
            centers = new_centers
        return Initialization(centers, None, sample)

    def _choose_centers(self, sample: Sample) -> np.ndarray:
        """Return the centers that `method` chooses for `sample`."""
        rng = np.random.default_rng([self.seed, self.run])
        metric = self.solver.metric
        if self.method == "random-partition":
            means = _compute_random_partition_means(sample, self.n_clusters, rng)
            return metric.project_centers(means, fallback=sample.values[: self.n_clusters])
        centers = sample.values[self._choose_rows(sample, rng)].astype(np.float64)
        if not self._should_refine(sample):
            return metric.project_centers(centers, fallback=centers)
        with open_sample_runner(sample, self.n_clusters) as runner:
            return refine_by_split_remove(runner, sample, centers, self.solver, rng).centers

    def _choose_rows(self, sample: Sample, rng: np.random.Generator) -> np.ndarray:
        """Return the positions in `sample` of the rows that become centers."""
        if self.method in ("auto", "k-means++"):
            return kmeans_plusplus_batched(sample.values, sample.weights, self.n_clusters, rng)
        # The rows with the lowest keys are a weighted sample without replacement.
        keys = rng.standard_exponential(len(sample.values)) / sample.weights
        if self.method == "random":
            return np.argsort(keys, kind="stable")[: self.n_clusters]
        # Corrections only append rows, so the first center is almost always the same afterward.
        return select_farthest_first(sample.values, int(keys.argmin()), self.n_clusters)

    def _reinitialize(self, sample: Sample, centers: np.ndarray) -> np.ndarray | None:
        """Return new centers for a corrected sample, or None if `centers` should be kept."""
        if not self._should_refine(sample):
            new_centers = self._choose_centers(sample)
            return None if np.array_equal(new_centers, centers) else new_centers
        baseline_solver = replace(self.solver, max_iter=20, tol=1e-4, stop="inertia")
        rng = np.random.default_rng([self.seed, self.run, len(sample.values)])
        with open_sample_runner(sample, self.n_clusters) as runner:
            baseline = runner.run_fit(baseline_solver.fit(centers))
            refined = refine_by_split_remove(runner, sample, baseline.centers, self.solver, rng)
        if refined.sums.inertia < _MAX_REINIT_INERTIA_RATIO * baseline.sums.inertia:
            return refined.centers
        return None

    def _should_refine(self, sample: Sample) -> bool:
        """Return whether to follow k-means++ with the split-and-remove search."""
        min_rows = _MIN_ROWS_PER_CLUSTER_TO_REFINE * self.n_clusters
        return self.method == "auto" and (sample.is_complete or len(sample.values) >= min_rows)


def choose_init_sample_size(dataset: Dataset, n_clusters: int) -> int:
    """Return the number of rows to sample for initialization.

    The size does not depend on the memory limit, so that the limit never changes the result.
    """
    row_bytes = dataset.n_features * dataset.dtype.itemsize
    max_size = max(_MAX_SAMPLE_BYTES // row_bytes, _MIN_SAMPLE_ROWS)
    preferred_size = max(_DEFAULT_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER * n_clusters)
    return max(min(preferred_size, max_size), _MIN_SAMPLE_ROWS_PER_CLUSTER * n_clusters)


def draw_corrected_sample(
    dataset: Dataset, size: int, n_clusters: int, seed: int
) -> PassGenerator[Sample]:
    """Draw a sample that also represents small groups of distant rows.

    This is for algorithms with an initialization of their own. The sample is corrected against
    k-means++ centers, which are then discarded. Raises InputError if it has fewer than
    `n_clusters` rows.
    """
    sample = yield from draw_sample(dataset, size, seed)
    check_enough_rows("n_clusters", n_clusters, len(sample.values))
    if sample.is_complete:
        return sample
    n_centers = min(max(n_clusters, _MIN_CORRECTION_CENTERS), _MAX_CORRECTION_CENTERS)
    solver = LloydSolver(dataset.dtype, max_iter=1, tol=0)
    initializer = CenterInitializer("k-means++", n_centers, solver, seed, run=0)
    initialization = yield from initializer.initialize(sample)
    return initialization.sample


def open_sample_runner(sample: Sample, n_clusters: int) -> AbstractContextManager[PassRunner]:
    """Open a runner for k-means passes over `sample`, nested in the runner of the full dataset."""
    estimate = estimate_assignment_resources(sample.dataset, n_clusters)
    estimate = enable_gpu_path(estimate, sample.dataset, n_clusters)
    return open_runner(sample.dataset, estimate, nested=True)


def _compute_random_partition_means(
    sample: Sample, n_clusters: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the weighted means of a random partition of the sample into equal parts."""
    labels = rng.permutation(len(sample.values)) % n_clusters
    sums = np.zeros((n_clusters, sample.values.shape[1]))
    np.add.at(sums, labels, sample.values * sample.weights[:, None])
    return sums / np.bincount(labels, sample.weights)[:, None]
