"""Merged moments against NumPy on all rows."""

from dataclasses import replace

import numpy as np
import pytest

from daskcluster.data import Block
from daskcluster.errors import RangeError
from daskcluster.primitives import compute_column_moments, compute_cross_moments

OFFSET = 1e12


def make_block(values, sample_weight):
    sample_weight = sample_weight.copy()
    sample_weight.flags.writeable = False
    return replace(Block.from_array(values), sample_weight=sample_weight)


@pytest.mark.parametrize("compute_moments", [compute_column_moments, compute_cross_moments])
def test_merge_with_large_offset_matches_centered_data(compute_moments):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3)) + OFFSET
    weights = rng.random(300)
    weights[:100] = 0
    first, second, third = (
        compute_moments(make_block(X[rows], weights[rows])) for rows in np.split(np.arange(300), 3)
    )
    moments = first.merge(second).merge(third)

    scatter = weights.sum() * np.cov((X - OFFSET).T, aweights=weights, bias=True)
    expected_scatter = scatter if compute_moments is compute_cross_moments else scatter.diagonal()
    np.testing.assert_allclose(moments.scatter, expected_scatter, rtol=1e-10)
    expected_mean = np.average(X - OFFSET, axis=0, weights=weights)
    np.testing.assert_allclose(moments.origin - OFFSET + moments.shift, expected_mean, rtol=1e-10)
    assert moments.total_weight == pytest.approx(weights.sum())


def test_merge_constant_feature_has_zero_scatter():
    moments = compute_column_moments(Block.from_array(np.full((7, 1), 0.1)))
    assert moments.merge(moments).scatter.tolist() == [0]


def test_merge_overflow_between_blocks_raises():
    low = compute_column_moments(Block.from_array(np.full((2, 1), -1e200)))
    high = compute_column_moments(Block.from_array(np.full((2, 1), 1e200)))
    with pytest.raises(RangeError, match="overflow"):
        low.merge(high)
