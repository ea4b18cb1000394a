"""What `daskcluster.Pipeline` adds to scikit-learn's: attributes, weights, cuts and saving."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_fitted_equal, make_blob_data

import daskcluster as dc

X, _ = make_blob_data(120, 3, 3)


def test_attributes_describe_the_first_input_and_the_final_result():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    pipeline = dc.make_pipeline(dc.PCA(2), dc.KMeans(3, random_state=0)).fit(frame)
    assert pipeline.feature_names_in_.tolist() == ["a", "b", "c"]
    assert pipeline.cluster_centers_.shape == (3, 2)
    assert pipeline.n_passes_ == pipeline[0].n_passes_ + pipeline[1].n_passes_


def test_fit_sample_weight_reaches_every_enabled_step():
    weights = np.arange(1.0, 121.0)
    steps = [("scale", dc.StandardScaler()), ("disabled", "passthrough"), ("model", dc.KMeans(3))]
    pipeline = dc.Pipeline(steps).fit(X, sample_weight=weights)
    np.testing.assert_allclose(pipeline["scale"].mean_, np.average(X, axis=0, weights=weights))
    assert pipeline.cluster_weights_.sum() == pytest.approx(weights.sum())


def test_cut_new_rows_transforms_them_first():
    X_stretched = X * [1, 1e6, 1]
    pipeline = dc.make_pipeline(dc.StandardScaler(), dc.AgglomerativeClustering()).fit(X_stretched)
    np.testing.assert_array_equal(pipeline.cut(5, X=X_stretched), pipeline.cut(5))


def test_load_saved_pipeline_keeps_its_steps(tmp_path):
    pipeline = dc.make_pipeline(dc.StandardScaler(), dc.KMeans(3, random_state=0)).fit(X)
    pipeline.save(tmp_path / "model.zarr")
    loaded = dc.load(tmp_path / "model.zarr")
    assert list(loaded.named_steps) == ["standardscaler", "kmeans"]
    assert_fitted_equal(pipeline, loaded, rtol=0)
