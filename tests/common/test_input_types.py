"""Every estimator gives the same result for the same values in any container."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from helpers import assert_fitted_equal, write_zarr
from sklearn.base import clone

import daskcluster as dc


@pytest.mark.parametrize("container", ["dask", "zarr", "npy"])
def test_fit_lazy_input_equals_numpy_fit(estimator, blob_data, container, tmp_path):
    if container == "dask":
        X = da.from_array(blob_data, chunks=((70, 0, 1, 79), (2, 1)))
    elif container == "zarr":
        X = write_zarr(tmp_path / "X.zarr", blob_data, chunks=(64, 2))
    else:
        X = tmp_path / "X.npy"
        np.save(X, blob_data)
    assert_fitted_equal(clone(estimator).fit(X), estimator.fit(blob_data))


def test_predict_lazy_input_equals_numpy_output(estimator, blob_data, compute_outputs):
    expected = compute_outputs(estimator.fit(blob_data), blob_data)
    outputs = compute_outputs(estimator, da.from_array(blob_data, chunks=(64, 3)))
    for method, output in outputs.items():
        np.testing.assert_allclose(output, expected[method], rtol=1e-9, atol=1e-12, err_msg=method)


def test_predict_reordered_columns_matches_by_name(estimator, blob_data, compute_outputs):
    frame = pd.DataFrame(blob_data, columns=["a", "b", "c"])
    estimator.fit(frame)
    assert estimator.feature_names_in_.tolist() == ["a", "b", "c"]
    np.testing.assert_equal(
        compute_outputs(estimator, frame[["c", "a", "b"]]), compute_outputs(estimator, frame)
    )


def test_fit_missing_rows_are_counted_and_labeled_missing(estimator, blob_data):
    blob_data[[0, 77]] = np.nan
    estimator.fit(blob_data)
    assert (estimator.n_rows_used_, estimator.n_rows_missing_) == (148, 2)
    if hasattr(estimator, "labels_"):
        assert np.flatnonzero(estimator.labels_ == dc.MISSING).tolist() == [0, 77]
