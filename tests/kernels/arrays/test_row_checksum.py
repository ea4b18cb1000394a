"""The checksum that identifies a fit's input."""

import numpy as np
from helpers import seeds
from hypothesis import given
from hypothesis import strategies as st

from daskcluster.kernels.arrays import compute_row_checksum

N_ROWS = 9
cases = given(seed=seeds, n_features=st.integers(1, 40), dtype=st.sampled_from(["f4", "f8"]))


def make_values_and_row_index(seed, n_features, dtype):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((N_ROWS, n_features)).astype(dtype), rng.integers(1, N_ROWS)


@cases
def test_row_checksum_split_rows_add_up_to_the_whole(seed, n_features, dtype):
    values, split = make_values_and_row_index(seed, n_features, dtype)
    total = compute_row_checksum(values[:split], 0) + compute_row_checksum(values[split:], split)
    assert total % 2**64 == compute_row_checksum(values, 0)


@cases
def test_row_checksum_changed_signs_or_order_give_another_value(seed, n_features, dtype):
    values, row_index = make_values_and_row_index(seed, n_features, dtype)
    negated = values.copy()
    negated[row_index, :2] *= -1
    variants = [negated, np.roll(values, 1, axis=0)]
    if n_features > 1:
        variants.append(np.roll(values, 1, axis=1))
    variant_checksums = [compute_row_checksum(variant, 0) for variant in variants]
    assert compute_row_checksum(values, 0) not in variant_checksums
