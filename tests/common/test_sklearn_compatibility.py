"""Code that was written for scikit-learn runs with the import swapped."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
import sklearn.cluster
import sklearn.preprocessing
from helpers import is_same_partition, make_blob_data

import daskcluster as dc
from daskcluster.runtime.executors import ThreadExecutor

X, TRUE_LABELS = make_blob_data(200, 3)
DATAFRAME = pd.DataFrame(X, np.arange(200) * 2, ["a", "b", "c"])


def test_set_output_pandas_matches_sklearn_and_survives_clone():
    scaler = sklearn.clone(dc.StandardScaler().set_output(transform="pandas"))
    reference = sklearn.preprocessing.StandardScaler().set_output(transform="pandas")
    pd.testing.assert_frame_equal(
        scaler.fit_transform(DATAFRAME), reference.fit_transform(DATAFRAME)
    )


@pytest.mark.parametrize(
    ("transformer", "first_name"),
    [(dc.PCA(2), "pca0"), (dc.KMeans(2), "kmeans0"), (dc.Birch(), "birch0")],
)
def test_pipeline_set_output_polars_names_the_columns(transformer, first_name):
    pipeline = dc.make_pipeline(dc.StandardScaler(), transformer).set_output(transform="polars")
    output = pipeline.fit_transform(DATAFRAME)
    assert isinstance(output, pl.DataFrame)
    assert output.columns[0] == first_name


def test_global_transform_output_leaves_lazy_results_lazy():
    with sklearn.config_context(transform_output="pandas"):
        scaler = dc.StandardScaler().fit(X)
        assert isinstance(scaler.transform(X), pd.DataFrame)
        assert isinstance(scaler.transform(da.from_array(X)), da.Array)


@pytest.mark.parametrize("method", ["fit", "fit_predict", "fit_transform"])
def test_pipeline_routes_weights_to_every_step(method):
    weights = np.arange(200.0)
    pipeline = dc.make_pipeline(dc.StandardScaler(), dc.KMeans(4))
    with sklearn.config_context(enable_metadata_routing=True):
        getattr(pipeline, method)(X, sample_weight=weights)
    np.testing.assert_allclose(pipeline[0].mean_, np.average(X, 0, weights))
    assert pipeline.cluster_weights_.sum() == weights.sum()


def test_pipeline_respects_a_declined_weight_request():
    with sklearn.config_context(enable_metadata_routing=True):
        scaler = dc.StandardScaler().set_fit_request(sample_weight=False)
        dc.make_pipeline(scaler, dc.KMeans(4)).fit(X, sample_weight=np.arange(200.0))
    np.testing.assert_allclose(scaler.mean_, X.mean(axis=0))


@pytest.mark.parametrize("metric", ["l1", "l2", "cityblock"])
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("DBSCAN", {"eps": 1.1}),
        ("AgglomerativeClustering", {"n_clusters": 9, "linkage": "average"}),
    ],
)
def test_metric_alias_gives_sklearns_labels(name, parameters, metric):
    model = getattr(dc, name)(metric=metric, **parameters).fit(X)
    reference = getattr(sklearn.cluster, name)(metric=metric, **parameters).fit(X)
    assert is_same_partition(model.labels_, reference.labels_)
    assert model.metric == metric


@pytest.mark.parametrize("estimator_class", [dc.DBSCAN, dc.MeanShift])
def test_n_jobs_sets_the_thread_count(estimator_class, monkeypatch):
    thread_counts = set()
    close = ThreadExecutor.close

    def record_and_close(executor):
        thread_counts.add(executor.n_threads)
        close(executor)

    monkeypatch.setattr(ThreadExecutor, "close", record_and_close)
    dc.make_pipeline(dc.StandardScaler(), estimator_class(n_jobs=5)).fit(X)
    assert thread_counts == {5}


@pytest.mark.parametrize("estimator_class", [dc.KMeans, dc.BisectingKMeans, dc.GaussianMixture])
def test_verbose_reports_progress(estimator_class, capsys):
    estimator_class(4).fit(X)
    assert not capsys.readouterr().err
    estimator_class(4, verbose=1).fit(X)
    assert capsys.readouterr().err
