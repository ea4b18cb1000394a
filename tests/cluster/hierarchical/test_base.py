"""Cutting a fitted tree, and labeling new rows."""

import pickle

import dask
import numpy as np
import pytest
import xarray as xr
from helpers import find_nearest_brute_force, is_same_partition, make_blob_data
from scipy.cluster import hierarchy
from sklearn.base import clone

import daskcluster as dc

ESTIMATORS = [
    dc.AgglomerativeClustering(3),
    dc.DIANA(3),
    dc.Chameleon(3),
    dc.Birch(),
    dc.BisectingKMeans(3),
]
N_MISSING_CELLS = 30
X_GRID, TRUE_GRID_LABELS = make_blob_data(600, 3, 3, spread=40)
X_GRID[:N_MISSING_CELLS] = np.nan
TRUE_GRID_LABELS[:N_MISSING_CELLS] = dc.MISSING
MISSING_ROW_INDEX = 7


@pytest.fixture(scope="module", params=ESTIMATORS, ids=str)
def grid_model(request):
    """Return a model that was fitted on `X_GRID` as a lazy grid of 20 x 30 cells."""
    grid = xr.DataArray(X_GRID.reshape(20, 30, 3), dims=["y", "x", "band"]).chunk(y=7)
    return clone(request.param).fit(dc.open(grid, feature_dim="band"))


@pytest.fixture
def rows_with_missing_row():
    X, _ = make_blob_data()
    X[MISSING_ROW_INDEX] = np.nan
    return X


def test_fit_gives_a_valid_linkage_matrix(grid_model):
    assert hierarchy.is_valid_linkage(grid_model.linkage_matrix_)


def test_cut_lazy_grid_gives_lazy_grid_of_labels(grid_model):
    labels = grid_model.cut(2)
    assert labels.dims == ("y", "x")
    assert dask.is_dask_collection(labels)
    assert labels.dtype == np.int32
    assert set(labels.values.ravel()) == {dc.MISSING, 0, 1}


def test_cut_at_the_true_count_finds_the_blobs(grid_model):
    assert is_same_partition(grid_model.cut(3).values.ravel(), TRUE_GRID_LABELS)


def test_cut_loaded_model_with_rows_equals_cut_of_the_fit(grid_model, tmp_path):
    grid_model.save(tmp_path / "model")
    labels = dc.load(tmp_path / "model").cut(2, X=X_GRID)
    np.testing.assert_array_equal(labels, grid_model.cut(2).values.ravel())


def test_cut_loaded_grid_model_without_rows_raises(grid_model, tmp_path):
    grid_model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="Pass them as X"):
        dc.load(tmp_path / "model").cut(2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({}, "either"), ({"n_clusters": 601}, "leaves"), ({"height": -1}, "height")],
)
def test_cut_invalid_arguments_raise(grid_model, arguments, message):
    with pytest.raises(ValueError, match=message):
        grid_model.cut(**arguments)


def test_cut_restored_exact_tree_needs_no_rows(rows_with_missing_row, tmp_path):
    model = dc.DIANA().fit(rows_with_missing_row)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(dc.load(tmp_path / "model").cut(9), model.cut(9))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).cut(9), model.cut(9))


def test_predict_exact_tree_gives_label_of_nearest_fitted_row(rows_with_missing_row):
    model = dc.DIANA().fit(rows_with_missing_row)
    X_new, _ = make_blob_data(seed=1)
    usable_rows = np.delete(rows_with_missing_row, MISSING_ROW_INDEX, axis=0)
    usable_labels = np.delete(model.labels_, MISSING_ROW_INDEX)
    expected = usable_labels[find_nearest_brute_force(X_new, usable_rows)]
    np.testing.assert_array_equal(model.predict(X_new), expected)


def test_children_of_unfitted_model_is_absent():
    assert not hasattr(dc.DIANA(), "children_")
