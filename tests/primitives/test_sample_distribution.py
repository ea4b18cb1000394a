"""The sample is uniform or unbiased, and does not depend on how the input is divided."""

import numpy as np
import pytest
from helpers import chunked_arrays, seeds
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kstest

import daskcluster as dc
from daskcluster.data import Dataset
from daskcluster.engine import ResourceEstimate, open_runner, planner
from daskcluster.primitives.sampling import draw_sample


@given(st.data(), seeds, st.integers(1, 300))
def test_sample_any_chunks_give_the_same_rows(small_blocks, data, seed, sample_size):
    X = np.arange(2000.0)[:, None]
    n_missing_rows = data.draw(st.sampled_from([0, 1900]))
    X[:n_missing_rows] = np.nan
    sample = dc.open(data.draw(chunked_arrays(X))).sample(sample_size, random_state=seed)
    np.testing.assert_array_equal(sample, dc.open(X).sample(sample_size, random_state=seed))
    assert len(np.unique(sample)) == len(sample) == min(sample_size, len(X) - n_missing_rows)


def test_sample_is_uniform_and_independent_between_seeds():
    rows = dc.open(np.linspace(0, 1, 1_000_000)[:, None])
    first_sample = rows.sample(5000, random_state=0)[:, 0]
    second_sample = rows.sample(5000, random_state=1)[:, 0]
    assert kstest(first_sample, "uniform").pvalue > 0.01
    assert len(np.intersect1d(first_sample, second_sample)) < 60


def test_draw_sample_weight_concentrated_in_one_block_gives_the_same_unbiased_sample(monkeypatch):
    X = np.arange(40_000.0)[:, None]
    sample_weight = np.where(X[:, 0] < 2000, 1000.0, 1.0)
    sample_weight[-1] = 1e6
    dataset = Dataset.from_array(X, sample_weight)
    samples = []
    for block_bytes, expected_passes in [(2**30, 1), (2**15, 2)]:
        monkeypatch.setattr(planner, "_MAX_BLOCK_BYTES", block_bytes)
        with open_runner(dataset, ResourceEstimate()) as runner:
            samples.append(runner.run_fit(draw_sample(dataset, 1000, seed=0)))
        assert runner.n_passes == expected_passes
    sample, other_sample = samples
    np.testing.assert_array_equal(sample.row_indices, other_sample.row_indices)
    np.testing.assert_array_equal(sample.weights, other_sample.weights)
    assert sample.weights.sum() == pytest.approx(sample_weight.sum(), rel=0.05)
    assert sample.weights[-1] == 1e6
