"""Initial centers on a sample, and the split-and-remove search."""

import numpy as np
import pytest
from helpers import find_nearest_brute_force, is_same_partition, make_blob_data

from daskcluster.primitives import LloydSolver, Sample
from daskcluster.primitives.initialization import (
    CenterInitializer,
    assign_sample,
    compute_cluster_inertias,
    evaluate_splits,
    open_sample_runner,
)
from daskcluster.primitives.initialization.split_remove import refine_by_split_remove


def make_complete_sample(X):
    X.flags.writeable = False
    return Sample(X, np.ones(len(X)), np.arange(len(X)), is_complete=True)


def test_random_partition_centers_are_near_the_mean():
    X, _ = make_blob_data(9000)
    sample = make_complete_sample(X)
    solver = LloydSolver(X.dtype, max_iter=1, tol=0)
    initializer = CenterInitializer("random-partition", 3, solver, seed=0, run=0)
    with open_sample_runner(sample, 3) as runner:
        centers = runner.run_fit(initializer.initialize(sample)).centers
    np.testing.assert_allclose(centers.mean(axis=0), X.mean(axis=0))
    assert 0 < np.ptp(centers, axis=0).max() < 0.1 * X.std(axis=0).max()


def test_evaluate_splits_gain_equals_decrease_in_inertia():
    X = np.array([[-5.0], [-4], [4], [5]])
    sample = make_complete_sample(X)
    centers = np.zeros((1, 1))
    with open_sample_runner(sample, 1) as runner:
        assignment = assign_sample(runner, centers)
    gains, child_centers = evaluate_splits(sample, centers, assignment, np.random.default_rng(0))
    assert sorted(child_centers.ravel()) == pytest.approx([-4.5, 4.5])
    inertia_after_split = 4 * 0.5**2
    assert gains == pytest.approx(
        compute_cluster_inertias(sample, assignment, 1) - inertia_after_split
    )


def test_split_remove_escapes_local_optimum_of_lloyd():
    true_labels = np.repeat([0, 1, 2], 100)
    X = np.array([[0.0], [100], [120]])[true_labels] + np.random.default_rng(0).normal(
        size=(300, 1)
    )
    sample = make_complete_sample(X)
    centers = np.array([[-1.0], [1], [110]])
    solver = LloydSolver(X.dtype, max_iter=100, tol=0)
    with open_sample_runner(sample, 3) as runner:
        local_optimum = runner.run_fit(solver.fit(centers))
        refined = refine_by_split_remove(runner, sample, centers, solver, np.random.default_rng(0))
    assert not is_same_partition(find_nearest_brute_force(X, local_optimum.centers), true_labels)
    assert is_same_partition(find_nearest_brute_force(X, refined.centers), true_labels)
