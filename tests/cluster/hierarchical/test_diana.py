"""DIANA, compared with a direct implementation and with R."""

import numpy as np
import pytest
from helpers import is_same_partition, make_blob_data, seeds
from hierarchy_reference import SCIPY_METRICS, load_r_trees
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist

import daskcluster as dc


def run_diana_brute_force(X, metric):
    """Return the condensed cophenetic distances of DIANA's tree, from the full distance matrix."""
    distances = cdist(X, X, metric)
    heights = np.zeros_like(distances)
    stack = [list(range(len(X)))]
    while stack:
        remaining = stack.pop()
        if len(remaining) < 2:
            continue
        diameter = distances[np.ix_(remaining, remaining)].max()
        splinter = []
        while len(remaining) > 1:
            gains = distances[np.ix_(remaining, remaining)].sum(axis=1) / (len(remaining) - 1)
            gains -= distances[np.ix_(remaining, splinter)].sum(axis=1) / max(len(splinter), 1)
            if splinter and gains.max() <= 0:
                break
            splinter.append(remaining.pop(gains.argmax()))
        heights[np.ix_(remaining, splinter)] = heights[np.ix_(splinter, remaining)] = diameter
        stack += [remaining, splinter]
    return heights[np.triu_indices(len(X), 1)]


def collect_leaf_sets(children):
    """Return the set of leaves under each node, which identifies a tree in any numbering."""
    leaf_sets = [frozenset([leaf]) for leaf in range(len(children) + 1)]
    for left, right in children:
        leaf_sets.append(leaf_sets[left] | leaf_sets[right])
    return set(leaf_sets)


@settings(max_examples=25)
@given(
    seed=seeds,
    metric=st.sampled_from(list(SCIPY_METRICS)),
    n_rows=st.integers(2, 200),
    is_heavy_tailed=st.booleans(),
)
def test_fit_any_rows_equals_brute_force(seed, metric, n_rows, is_heavy_tailed):
    if is_heavy_tailed:
        X = np.random.default_rng(seed).lognormal(0, 2, (n_rows, 9))
    else:
        X, _ = make_blob_data(n_rows, 4, spread=2, seed=seed)
    heights = hierarchy.cophenet(dc.DIANA(1, metric).fit(X).linkage_matrix_)
    expected = run_diana_brute_force(X, SCIPY_METRICS[metric])
    np.testing.assert_allclose(heights, expected, rtol=1e-7, atol=1e-14)


def test_fit_public_data_equals_r_diana(public_data):
    for X, expected in load_r_trees(public_data, divisive=True):
        model = dc.DIANA().fit(X)
        # R numbers rows from -1 downward, and merges from 1 upward.
        merges = np.array(expected["merge"])
        expected_children = np.where(merges < 0, -merges, len(X) + merges) - 1
        assert collect_leaf_sets(model.children_) == collect_leaf_sets(expected_children)
        assert model.divisive_coefficient_ == pytest.approx(expected["coefficient"], abs=1e-6)
        heights = model.linkage_matrix_[:, 2]
        np.testing.assert_allclose(heights, sorted(expected["height"]), rtol=1e-5)


@pytest.mark.parametrize("weight", [1e-300, 1e300])
def test_fit_extreme_uniform_weights_finds_the_blobs(weight):
    X, true_labels = make_blob_data(900, k=3)
    model = dc.DIANA(3).fit(X, sample_weight=np.full(len(X), weight))
    assert is_same_partition(model.labels_, true_labels)
    expected = dc.DIANA(3).fit(X).divisive_coefficient_
    assert model.divisive_coefficient_ == pytest.approx(expected, abs=1e-3)


def test_fit_tiny_values_raises_underflow():
    X, _ = make_blob_data()
    with pytest.raises(ValueError, match="underflow"):
        dc.DIANA().fit(X * 1e-170)
