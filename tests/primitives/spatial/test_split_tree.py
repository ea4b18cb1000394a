"""The choice of regions from a sample."""

import numpy as np
import pytest

from daskcluster.kernels.spatial import assign_regions
from daskcluster.primitives import Metric
from daskcluster.primitives.spatial.split_tree import (
    build_split_tree,
    estimate_compared_pair_fraction,
)


def count_points_by_region(points, n_regions):
    _, offsets, _ = assign_regions(build_split_tree(points, n_regions), points, 0.0)
    return np.diff(offsets[::2]).tolist()


@pytest.mark.parametrize("n_regions", [1, 2, 7, 12])
def test_build_split_tree_distinct_points_gives_equal_regions(n_regions):
    points = np.random.default_rng(0).lognormal(size=(3, 840))
    assert count_points_by_region(points, n_regions) == [840 // n_regions] * n_regions


def test_build_split_tree_identical_points_gives_one_region():
    assert count_points_by_region(np.ones((2, 100)), 4) == [100]


def test_build_split_tree_adjacent_floats_are_separated():
    lower = np.nextafter(1.0, 2)  # Its midpoint with the next float rounds upward.
    points = np.repeat([lower, np.nextafter(lower, 2)], 10)[None]
    assert count_points_by_region(points, 2) == [10, 10]


@pytest.mark.parametrize(("radius", "expected"), [(0.1, 0.5), (10, 0), (100.5, 0.5), (1000, 0)])
def test_estimate_compared_pair_fraction_counts_only_undecided_regions(radius, expected):
    points = np.concatenate([np.linspace(0, 1, 50), np.linspace(100, 101, 50)])[None]
    tree = build_split_tree(points, 2)
    predicate = Metric().make_radius_predicate(radius)
    assert estimate_compared_pair_fraction(tree, points, predicate) == expected
