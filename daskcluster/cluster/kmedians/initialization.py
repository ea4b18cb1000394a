"""Initial centers for k-medians, chosen on a sample."""

import numpy as np

from daskcluster._validation import check_enough_rows
from daskcluster.data import Dataset
from daskcluster.engine import PassGenerator
from daskcluster.kernels.distance import MANHATTAN, sum_distances_by_group
from daskcluster.primitives import LloydSolver, Sample, SampleKMedians, as_float64, draw_sample
from daskcluster.primitives.initialization import (
    CenterInitializer,
    choose_init_sample_size,
    kmeans_plusplus_batched,
)

_MAX_SAMPLE_ITERATIONS = 30
_N_SEEDING_TRIALS = 8  # Candidate rows for each center in greedy k-means++
_MAX_CLUSTERS_FOR_SEARCH = 1024  # More clusters are initialized by k-means++ alone.


def initialize_centers(
    dataset: Dataset, n_clusters: int, init_centers: np.ndarray | None, seed: int
) -> PassGenerator[tuple[np.ndarray, SampleKMedians]]:
    """Draw a sample, and return the initial centers and a solver for that sample.

    Unless `init_centers` is given, k-medians runs on the sample from Manhattan k-means++ seeds and
    from k-means centers, and the result with the lower inertia is returned.

    With more than `_MAX_CLUSTERS_FOR_SEARCH` clusters, the centers are plain k-means++ seeds. Raise
    `InputError` if the sample has fewer than `n_clusters` rows.
    """
    sample = yield from draw_sample(dataset, choose_init_sample_size(dataset, n_clusters), seed)
    check_enough_rows("n_clusters", n_clusters, len(sample.values))
    if init_centers is not None:
        return init_centers, SampleKMedians(sample)
    if n_clusters > _MAX_CLUSTERS_FOR_SEARCH:
        rng = np.random.default_rng(seed)
        indices = kmeans_plusplus_batched(sample.values, sample.weights, n_clusters, rng)
        return sample.values[indices].astype(np.float64), SampleKMedians(sample)

    lloyd = LloydSolver(dataset.dtype, max_iter=1, tol=0)
    kmeans = yield from CenterInitializer("auto", n_clusters, lloyd, seed, run=0).initialize(sample)
    sample = kmeans.sample  # It now includes any distant groups that the first sample missed.
    sample_solver = SampleKMedians(sample)
    seed_centers = _seed_by_manhattan_distance(sample, n_clusters, seed)
    seeded_centers, seeded_inertia = sample_solver.fit(seed_centers, _MAX_SAMPLE_ITERATIONS)
    kmeans_centers, kmeans_inertia = sample_solver.fit(kmeans.centers, _MAX_SAMPLE_ITERATIONS)
    centers = kmeans_centers if kmeans_inertia < seeded_inertia else seeded_centers
    return centers, sample_solver


def _seed_by_manhattan_distance(sample: Sample, n_clusters: int, seed: int) -> np.ndarray:
    """Return `n_clusters` sampled rows, chosen by greedy k-means++ with Manhattan distances.

    The distances are not squared, so a few outliers rarely receive a center.
    """
    rng = np.random.default_rng([seed, 1])
    values = as_float64(sample.values)
    nearest_distances = np.full(len(values), np.inf)
    draw_weights = sample.weights
    center_indices = []
    for _ in range(n_clusters):
        trials = rng.choice(len(values), _N_SEEDING_TRIALS, p=draw_weights / draw_weights.sum())
        # With one group per trial, the sums are the (n_trials, n_rows) pairwise distances.
        distances = sum_distances_by_group(
            values, values[trials], np.arange(len(trials)), len(trials), MANHATTAN
        )
        distances = np.minimum(distances, nearest_distances)
        best_trial = np.einsum("ij,j->i", distances, sample.weights).argmin()
        center_indices.append(trials[best_trial])
        nearest_distances = distances[best_trial]
        if nearest_distances.any():
            draw_weights = sample.weights * nearest_distances
        else:  # Every row coincides with a center.
            draw_weights = sample.weights
    return np.asarray(values[center_indices])
