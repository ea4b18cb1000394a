"""Validation of rows and weights as blocks are built."""

import dask.array as da
import numpy as np
import pytest
from helpers import is_same_partition, make_blob_data

import daskcluster as dc

X, TRUE_LABELS = make_blob_data(500, 6, dtype="f4")


@pytest.mark.parametrize(
    "convert",
    [np.asarray, np.ma.masked_invalid, lambda X: da.from_array(np.ma.masked_invalid(X), 90)],
    ids=["numpy", "masked", "dask-masked"],
)
def test_fit_all_nan_rows_are_skipped_and_marked_missing(small_blocks, convert):
    X_missing = X.copy()
    X_missing[100:300] = np.nan
    is_valid = ~np.isnan(X_missing[:, 0])
    sample_weight = np.where(is_valid, 1, np.nan)  # The weight of a skipped row is not validated.
    model = dc.KMeans(4, random_state=0).fit(convert(X_missing), sample_weight=sample_weight)
    labels = np.asarray(model.labels_)
    assert (labels[~is_valid] == dc.MISSING).all()
    assert is_same_partition(labels[is_valid], TRUE_LABELS[is_valid])
    assert (model.n_rows_used_, model.n_rows_missing_) == (300, 200)
    np.testing.assert_array_equal(np.isnan(model.distances_), ~is_valid)
    distances = model.transform(convert(X_missing))
    np.testing.assert_array_equal(np.isnan(distances).all(axis=1), ~is_valid)


def test_fit_masked_integer_row_in_dask_array_is_missing():
    masked = np.ma.masked_array(X.astype("i2"))
    masked[3] = np.ma.masked
    assert dc.KMeans(4).fit(da.from_array(masked, 100, asarray=False)).n_rows_missing_ == 1


@pytest.mark.parametrize(("value", "value_name"), [(np.nan, "NaN"), (-np.inf, "inf")])
def test_fit_nonfinite_value_raises_with_row_and_feature(small_blocks, value, value_name):
    X_invalid = X.copy()
    X_invalid[377, 2] = value
    with pytest.raises(ValueError, match=f"Row 377 has {value_name} in feature 2.*skip"):
        dc.KMeans(4).fit(X_invalid)


def test_fit_nonfinite_value_in_grid_raises_with_cell_index():
    X_invalid = X.reshape(20, 25, 6).copy()
    X_invalid[3, 4, 1] = np.nan
    with pytest.raises(ValueError, match=r"Row 79, the cell \(3, 4\), has NaN in feature 1"):
        dc.KMeans(4).fit(X_invalid)


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_fit_nonfinite_value_with_missing_skip_drops_the_row(small_blocks, value):
    X_invalid = X.copy()
    X_invalid[377, 2] = value
    model = dc.KMeans(4).fit(dc.open(X_invalid, missing="skip"))
    assert np.flatnonzero(model.labels_ == dc.MISSING).tolist() == [377]
    assert model.missing_by_feature_.tolist() == [0, 0, 1, 0, 0, 0]


def test_fit_only_missing_rows_raises():
    with pytest.raises(ValueError, match="None of the 9 rows"):
        dc.KMeans(2).fit(np.full((9, 2), np.nan))


@pytest.mark.parametrize(
    ("sample_weight", "message"),
    [
        (np.ones(499), r"shape \(499,\).*500 rows"),
        (np.zeros(500), "weight is zero"),
        (np.where(np.arange(500) == 321, -1, 1), "Row 321 has the weight -1"),
        (np.where(np.arange(500) == 321, np.nan, 1), "Row 321 has the weight nan"),
    ],
    ids=["wrong-length", "all-zero", "negative", "nan"],
)
def test_fit_invalid_sample_weight_raises(small_blocks, sample_weight, message):
    with pytest.raises(ValueError, match=message):
        dc.KMeans(2).fit(X, sample_weight=sample_weight)
