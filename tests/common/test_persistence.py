"""Every estimator survives pickling, and `save` followed by `load`."""

import pickle

import numpy as np
import pytest
from helpers import assert_fitted_equal, write_zarr
from sklearn.exceptions import NotFittedError

import daskcluster as dc


def test_pickle_in_memory_fit_keeps_attributes_and_outputs(estimator, blob_data, compute_outputs):
    estimator.fit(blob_data)
    restored = pickle.loads(pickle.dumps(estimator))
    assert_fitted_equal(restored, estimator, rtol=0)
    np.testing.assert_equal(
        compute_outputs(restored, blob_data), compute_outputs(estimator, blob_data)
    )


def test_pickle_zarr_fit_keeps_lazy_attributes(estimator, blob_data, tmp_path):
    estimator.fit(write_zarr(tmp_path / "X.zarr", blob_data))
    assert_fitted_equal(pickle.loads(pickle.dumps(estimator)), estimator, rtol=0)


def test_load_saved_model_keeps_parameters_attributes_and_outputs(
    estimator, blob_data, compute_outputs, tmp_path
):
    estimator.fit(blob_data).save(tmp_path / "model.zarr")
    loaded = dc.load(tmp_path / "model.zarr")

    assert type(loaded) is type(estimator)
    assert loaded.get_params() == estimator.get_params()
    fitted_names = {name for name in vars(estimator) if name.endswith("_")}
    loaded_names = {name for name in vars(loaded) if name.endswith("_")}
    assert loaded_names == fitted_names - set(estimator._per_row_attributes)
    assert_fitted_equal(estimator, loaded, rtol=0)
    np.testing.assert_equal(
        compute_outputs(loaded, blob_data), compute_outputs(estimator, blob_data)
    )


def test_save_unfitted_model_raises_and_writes_nothing(estimator, tmp_path):
    with pytest.raises(NotFittedError):
        estimator.save(tmp_path / "model.zarr")
    assert list(tmp_path.iterdir()) == []


def test_fit_failed_refit_keeps_the_previous_attributes(estimator, blob_data):
    attributes = dict(vars(estimator.fit(blob_data)))
    with pytest.raises(dc.errors.NoRowsError):
        estimator.fit(np.full((20, 5), np.nan))
    assert vars(estimator).keys() == attributes.keys()
    assert all(vars(estimator)[name] is value for name, value in attributes.items())
