"""Input that is in device memory already."""

import gc

import dask
import numpy as np
import pytest
import torch
from helpers import assert_fitted_equal, make_blob_data

import daskcluster as dc
from daskcluster.errors import InputError
from daskcluster.kernels import gpu

X, _ = make_blob_data(300, 10, k=6, spread=1.5, dtype="f4")
WEIGHTS = np.random.default_rng(0).integers(3, size=len(X))

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")


def make_kmeans(**parameters):
    return dc.KMeans(6, init=X[:6], max_iter=3, tol=0, random_state=0, **parameters)


@pytest.fixture
def downloads(monkeypatch):
    """Return a list that receives the shape of each part of an input that is copied to the host."""
    shapes = []
    download_rows = gpu.ForeignArray.download_rows

    def record_and_download(*args):
        values = download_rows(*args)
        shapes.append(values.shape)
        return values

    monkeypatch.setattr(gpu.ForeignArray, "download_rows", record_and_download)
    return shapes


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i2"])
def test_kmeans_on_a_tensor_equals_cpu_fit_without_a_download(
    metric, dtype, to_device, downloads, small_partitions
):
    rows = (8 * X).astype(dtype)
    tensor = to_device(rows)
    model = make_kmeans(metric=metric).fit(tensor, sample_weight=WEIGHTS)
    assert_fitted_equal(model, make_kmeans(metric=metric).fit(rows, sample_weight=WEIGHTS))
    np.testing.assert_array_equal(model.predict(tensor), model.labels_)
    np.testing.assert_array_equal(tensor.cpu(), rows)
    assert not downloads


def test_kmeans_on_a_transposed_bfloat16_tensor_with_gradients_equals_cpu_fit(to_device):
    tensor = to_device(X.T.copy()).bfloat16().requires_grad_().T
    expected = make_kmeans().fit(tensor.detach().float().cpu().numpy())
    assert_fitted_equal(make_kmeans().fit(tensor, sample_weight=to_device(np.ones(300))), expected)


def test_kmeans_downloads_only_the_partition_with_missing_rows(
    to_device, downloads, small_partitions
):
    rows = X.copy()
    rows[[250, 260]] = np.nan
    assert_fitted_equal(make_kmeans().fit(to_device(rows)), make_kmeans().fit(rows))
    assert 0 < sum(n_rows for n_rows, _ in downloads) <= 130


@pytest.mark.parametrize(
    ("value", "message"), [(np.inf, "Row 200 has inf"), (0, "Row 200 is all zeros")]
)
def test_kmeans_on_a_tensor_with_an_invalid_row_names_it(value, message, to_device):
    rows = X.copy()
    rows[200] = value
    with pytest.raises(InputError, match=message):
        make_kmeans(metric="cosine").fit(to_device(rows))


def test_kmeans_with_a_checkpoint_does_not_copy_a_tensor(to_device, uploads, tmp_path):
    with dask.config.set({"daskcluster.checkpoint": str(tmp_path)}):
        model = make_kmeans().fit(to_device(X))
    assert not uploads
    assert_fitted_equal(model, make_kmeans().fit(to_device(X)), rtol=0)


def test_predict_on_open_rows_sees_a_later_missing_row(to_device):
    tensor = to_device(X)
    rows = dc.open(tensor)
    model = make_kmeans().fit(rows)
    tensor[5] = torch.nan
    assert model.predict(rows)[5] == dc.MISSING


def test_nearest_neighbors_searches_a_tensor_in_place(to_device, downloads):
    _, indices = dc.nearest_neighbors(to_device(X), to_device(X[:4]), 3)
    np.testing.assert_array_equal(indices, dc.nearest_neighbors(X, X[:4], 3)[1])
    assert downloads == [(4, 10)]


@pytest.mark.parametrize(
    "make_model",
    [
        lambda: dc.PCA(2, random_state=0),
        lambda: dc.DBSCAN(3.0),
        lambda: dc.GaussianMixture(2, random_state=0),
        lambda: dc.make_pipeline(dc.StandardScaler(), make_kmeans()),
    ],
)
def test_fit_without_a_gpu_path_reads_a_tensor_through_the_host(make_model, to_device):
    assert_fitted_equal(make_model().fit(to_device(X)), make_model().fit(X))


@requires_gpu
def test_kmeans_on_a_cupy_array_equals_cpu_fit(downloads):
    cupy = pytest.importorskip("cupy")
    assert_fitted_equal(make_kmeans().fit(cupy.asarray(X)), make_kmeans().fit(X))
    assert not downloads


@requires_gpu
def test_fit_frees_its_device_memory_without_garbage_collection(use_gpu):
    rows = np.random.default_rng(0).standard_normal((500_000, 10), "f4")
    gc.collect()
    gc.disable()
    try:
        with use_gpu():
            make_kmeans().fit(rows[:1000])
            allocated_bytes = torch.cuda.memory_allocated()
            make_kmeans().fit(rows)
        assert torch.cuda.memory_allocated() - allocated_bytes < rows.nbytes // 2
    finally:
        gc.enable()
