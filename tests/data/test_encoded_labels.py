"""Dictionary encoding of labels."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from daskcluster import MISSING
from daskcluster.data import NULL_CODE, EncodedLabels


def decode(encoded):
    categories = encoded.categories.tolist()
    return [None if code == NULL_CODE else categories[code] for code in encoded.codes]


@given(arrays(st.sampled_from(["i1", "u1", "i4", "i8", "u8"]), st.integers(1, 30)))
def test_from_array_any_integers_decode_to_the_input(labels):
    encoded = EncodedLabels.from_array(labels)
    assert decode(encoded) == [None if label == MISSING else label for label in labels.tolist()]
    assert encoded.categories.tolist() == sorted(set(encoded.categories.tolist()))


def test_from_array_long_integer_range_omits_unused_categories():
    labels = np.repeat([5, 300, 700], 300)
    encoded = EncodedLabels.from_array(labels)
    assert encoded.categories.tolist() == [5, 300, 700]
    assert decode(encoded) == labels.tolist()


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.array([1.5, np.nan, MISSING]), [1.5, None, None]),
        (np.array([True, False]), [True, False]),
        (np.ma.array([3, 4], mask=[True, False]), [None, 4]),
        (np.array(["b", None, np.nan, pd.NA, b"a"], object), ["b", None, None, None, "a"]),
        (np.array([1, 2.0], object), ["1", "2"]),
    ],
    ids=["float", "bool", "masked", "object", "object-numbers"],
)
def test_from_array_null_values_get_the_null_code(labels, expected):
    assert decode(EncodedLabels.from_array(labels)) == expected


def test_from_array_without_missing_label_keeps_it_as_a_class():
    assert decode(EncodedLabels.from_array(np.array([MISSING, 0]), None)) == [MISSING, 0]


def test_recode_to_more_categories_keeps_labels_and_nulls():
    encoded = EncodedLabels.from_codes(np.array(["z", "b"], object), np.array([0, -1, 1]))
    assert encoded.recode(np.array(["a", "b", "z"])).tolist() == [2, NULL_CODE, 1]
