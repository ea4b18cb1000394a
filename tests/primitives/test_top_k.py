"""TopK against sorting all rows."""

import numpy as np
import pandas as pd
from helpers import seeds
from hypothesis import given
from hypothesis import strategies as st

from daskcluster.data import Block
from daskcluster.primitives import TopK


@given(seed=seeds, k=st.integers(1, 5), n_rows=st.integers(1, 3000))
def test_merge_grouped_equals_stable_sort(seed, k, n_rows):
    rng = np.random.default_rng(seed)
    groups = rng.geometric(0.4, n_rows)
    keys = rng.integers(-25, 25, size=n_rows).astype(float)
    values = rng.random((n_rows, 2))
    left, right = (
        TopK.from_groups(k, keys[rows], groups[rows], rows, values[rows])
        for rows in np.split(np.arange(n_rows), [n_rows // 3])
    )
    top = left.merge(right)

    table = pd.DataFrame({"group": groups, "negated_key": -keys})
    expected = table.sort_values(["group", "negated_key"], kind="stable").groupby("group").head(k)
    np.testing.assert_array_equal(top.row_indices, expected.index)
    np.testing.assert_array_equal(top.values, values[expected.index])
    np.testing.assert_array_equal(top.ranks, expected.groupby("group").cumcount())


@given(seed=seeds, k=st.integers(1, 40), n_rows=st.integers(1, 100))
def test_merge_blocks_equals_stable_sort_of_positive_keys(seed, k, n_rows):
    rng = np.random.default_rng(seed)
    keys = rng.integers(5, size=n_rows).astype(float)
    block = Block.from_array(rng.random((n_rows, 2)))
    is_left = np.arange(n_rows) < n_rows // 3
    left = TopK.from_block(block.select_rows(is_left), keys[is_left], k)
    right = TopK.from_block(block.select_rows(~is_left), keys[~is_left], k)
    top = left.merge(right)

    order = np.argsort(-keys, kind="stable")[: np.count_nonzero(keys)]
    expected_rows = np.sort(order[:k])
    np.testing.assert_array_equal(top.row_indices, expected_rows)
    np.testing.assert_array_equal(top.values, block.values[expected_rows])
    assert top.max_dropped_key == keys[order[k:]].max(initial=0)


def test_split_by_group_includes_empty_groups():
    top = TopK.from_groups(2, np.array([1.0, 3, 2, 9]), np.array([0, 0, 0, 2]), np.arange(4))
    assert [rows.tolist() for rows in top.split_by_group(4)] == [[1, 2], [], [3], []]
