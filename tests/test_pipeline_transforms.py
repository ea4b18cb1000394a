"""Pipelines whose first steps are StandardScaler and PCA."""

import dask
import dask.array as da
import numpy as np
import pytest
import sklearn.cluster
import sklearn.pipeline
import sklearn.preprocessing
from helpers import is_same_partition, make_blob_data, write_zarr
from low_rank_data import make_decaying_rows

import daskcluster as dc


def make_projection_pipeline():
    return dc.make_pipeline(dc.StandardScaler(), dc.PCA(2))


@pytest.mark.parametrize("make_pipeline", [dc.make_pipeline, sklearn.pipeline.make_pipeline])
def test_predict_stored_input_fuses_the_steps_and_marks_missing_rows(tmp_path, make_pipeline):
    X, true_labels = make_blob_data(3000, 20, 8)
    X[::9] = X[1, 3] = np.nan
    is_missing = np.isnan(X).any(axis=1)
    rows = dc.open(write_zarr(tmp_path / "X", X), missing="skip")
    pipeline = make_pipeline(dc.StandardScaler(), dc.PCA(10), dc.KMeans(8, random_state=0))
    labels = pipeline.fit(rows).predict(rows)
    assert isinstance(labels, da.Array)
    assert len(labels.dask) <= labels.npartitions + 1
    np.testing.assert_array_equal(labels == dc.MISSING, is_missing)
    assert is_same_partition(labels.compute()[~is_missing], true_labels[~is_missing])


def test_transform_stored_input_computes_nothing(tmp_path):
    def fail_on_compute(*args, **kwargs):
        pytest.fail("transform ran the scheduler.")

    X = make_decaying_rows(100, 4)
    pipeline = make_projection_pipeline().fit(X)
    path = write_zarr(tmp_path / "X", X)
    with dask.config.set(scheduler=fail_on_compute):
        scores = pipeline.transform(path)
    assert isinstance(scores, da.Array)


def test_fit_on_modified_lazy_transform_uses_the_modified_values(tmp_path):
    X = make_decaying_rows(100, 4)
    scores = make_projection_pipeline().fit(X).transform(write_zarr(tmp_path / "X", X))
    scores[:, 0] = 5
    assert dc.StandardScaler().fit(scores).mean_[0] == 5


def test_dbscan_after_pca_equals_scikit_learn_before_and_after_saving(tmp_path):
    X, _ = make_blob_data(2000, 6, 5)
    pipeline = dc.make_pipeline(dc.PCA(2), dc.DBSCAN(0.4)).fit(write_zarr(tmp_path / "X", X))
    expected = sklearn.cluster.DBSCAN(0.4).fit(pipeline[0].transform(X))
    np.testing.assert_array_equal(pipeline.labels_, expected.labels_)
    np.testing.assert_allclose(pipeline.components_, expected.components_)
    pipeline.save(tmp_path / "model")
    core_indices = expected.core_sample_indices_
    labels = dc.load(tmp_path / "model").predict(X[core_indices])
    np.testing.assert_array_equal(labels, expected.labels_[core_indices])


def test_fit_sample_weight_reaches_every_step(tmp_path):
    X = make_decaying_rows(90, 4)
    counts = np.arange(len(X)) % 3
    make_projection_pipeline().fit(X, sample_weight=counts).save(tmp_path / "model")
    expected = make_projection_pipeline().fit(X.repeat(counts, axis=0))
    np.testing.assert_allclose(dc.load(tmp_path / "model").transform(X), expected.transform(X))


def test_save_with_scikit_learn_step_raises_with_its_name(tmp_path):
    pipeline = dc.make_pipeline(sklearn.preprocessing.MinMaxScaler(), dc.KMeans(2))
    pipeline.fit(make_decaying_rows(90, 4))
    with pytest.raises(ValueError, match="MinMaxScaler"):
        pipeline.save(tmp_path / "model")


def test_failed_refit_restores_every_step():
    X, _ = make_blob_data(500)
    pipeline = dc.make_pipeline(dc.StandardScaler(), dc.KMeans(5, random_state=0)).fit(X)
    with pytest.raises(ValueError, match="n_clusters"):
        pipeline.fit(X[:3] + 100)
    np.testing.assert_array_equal(pipeline.predict(X), pipeline.labels_)
