"""Reading NumPy, Dask and sparse arrays."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from helpers import make_blob_data
from reader_helpers import read_all_rows

import daskcluster as dc

X, _ = make_blob_data(500, 6, dtype="f4")
X_CLIPPED = np.where(X > 0, X, 0)

sparse_formats = pytest.mark.parametrize(
    "to_sparse",
    [
        scipy.sparse.csr_matrix,
        scipy.sparse.coo_array,
        lambda X: da.from_array(X, (70, 4)).map_blocks(scipy.sparse.csc_matrix),
    ],
    ids=["csr", "coo", "dask-csc"],
)


def test_fit_dask_array_of_unknown_shape_matches_numpy_and_leaves_it_unchanged():
    mask = (np.arange(500) > 120) & (X[:, 0] > 0)
    filtered = da.from_array(X, (50, 2))[da.from_array(mask, 50)]
    labels = dc.KMeans(2, random_state=0).fit(filtered).labels_
    np.testing.assert_array_equal(labels, dc.KMeans(2, random_state=0).fit_predict(X[mask]))
    assert np.isnan(filtered.shape[0])


def test_read_dask_array_with_an_empty_chunk_returns_the_array():
    np.testing.assert_array_equal(read_all_rows(da.from_array(X[:12], ((0, 6, 6), 6))), X[:12])


@sparse_formats
def test_read_sparse_array_returns_dense_rows(small_blocks, to_sparse):
    np.testing.assert_array_equal(read_all_rows(to_sparse(X_CLIPPED)), X_CLIPPED)


@pytest.mark.slow
@sparse_formats
def test_dbscan_on_sparse_array_matches_dense(small_blocks, to_sparse):
    model = dc.DBSCAN(2).fit(to_sparse(X_CLIPPED))
    expected = dc.DBSCAN(2).fit(X_CLIPPED)
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    np.testing.assert_array_equal(model.components_, expected.components_)


def test_predict_after_fit_with_feature_dim_0_transposes_the_input():
    square = X[:6]
    model = dc.KMeans(2).fit(dc.open(square, feature_dim=0))
    np.testing.assert_array_equal(model.predict(square), model.labels_)
