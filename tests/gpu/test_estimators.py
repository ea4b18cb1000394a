"""Whole fits on the GPU against the same fits on the CPU."""

from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from engine_helpers import override_plan
from helpers import assert_fitted_equal, make_blob_data, run_cli_json, run_python, write_zarr
from servers import DaskProcesses

import daskcluster as dc
from daskcluster.engine import gpu_planner
from daskcluster.errors import InputError
from daskcluster.kernels import gpu
from daskcluster.primitives.initialization import initializer, seeding

X, _ = make_blob_data(500, 10, k=6, spread=1.5, dtype="f4")


def make_kmeans(**parameters):
    return dc.KMeans(6, init=X[:6], max_iter=3, tol=0, random_state=0, **parameters)


def set_free_device_memory(monkeypatch, n_bytes):
    _, total_bytes = gpu.measure_device_memory()
    monkeypatch.setattr(gpu, "measure_device_memory", lambda: (n_bytes, total_bytes))
    monkeypatch.setattr(gpu_planner, "_WORKSPACE_BYTES", 0)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("container", ["numpy", "zarr", "dask"])
def test_kmeans_with_weights_and_missing_rows_equals_cpu_fit(
    metric, container, use_gpu, uploads, small_partitions, tmp_path
):
    rows = X.copy()
    rows[50::40] = np.nan
    rows[200:400] = np.nan  # A whole partition.
    if container == "zarr":
        rows = write_zarr(tmp_path / "X.zarr", rows, chunks=(40, 10))
    elif container == "dask":
        rows = da.from_array(rows, (60, 5))
    sample_weight = np.random.default_rng(0).integers(3, size=len(X))
    expected = make_kmeans(metric=metric).fit(rows, sample_weight=sample_weight)
    assert not uploads
    with use_gpu():
        model = make_kmeans(metric=metric).fit(rows, sample_weight=sample_weight)
    assert sum(uploads) == model.n_rows_used_
    assert_fitted_equal(model, expected)


@pytest.mark.parametrize("estimator_class", [dc.KMeans, dc.LBG])
def test_default_fit_repeats_bit_for_bit_and_reaches_cpu_inertia(estimator_class, use_gpu, uploads):
    model = estimator_class(4, random_state=0)
    cpu_inertia = model.fit(X[:200]).inertia_
    with use_gpu():
        expected = estimator_class(4, random_state=0).fit(X[:200])
        assert_fitted_equal(model.fit(X[:200]), expected, rtol=0)
    assert len(uploads) > 2  # The sample is uploaded too.
    assert model.inertia_ == pytest.approx(cpu_inertia, 1e-3)


@pytest.mark.parametrize(
    "parameters",
    [{"init": "k-means++"}, {"init": "random", "n_init": 2}, {"init": X[:6], "max_samples": 99}],
)
def test_kmeans_from_an_incomplete_sample_equals_cpu_fit(
    parameters, use_gpu, small_partitions, monkeypatch
):
    monkeypatch.setattr(initializer, "_MAX_SAMPLE_BYTES", 1)
    monkeypatch.setattr(initializer, "_MIN_SAMPLE_ROWS", 60)
    monkeypatch.setattr(seeding, "_MAX_SEQUENTIAL_CENTERS", 2)
    monkeypatch.setattr(seeding, "_FIRST_BATCH_SIZE", 4)
    expected = dc.KMeans(6, max_iter=2, random_state=0, **parameters).fit(X)
    with use_gpu():
        model = dc.KMeans(6, max_iter=2, random_state=0, **parameters).fit(X)
    assert_fitted_equal(model, expected)


def test_kmeans_empty_cluster_is_relocated_as_on_the_cpu(use_gpu):
    centers = np.vstack([X[:5], np.full(10, 1e3)])
    expected = dc.KMeans(6, init=centers, max_iter=2, random_state=0).fit(X)
    with use_gpu():
        assert_fitted_equal(dc.KMeans(6, init=centers, max_iter=2, random_state=0).fit(X), expected)


def test_bisecting_kmeans_equals_cpu_fit(use_gpu, uploads, small_partitions):
    expected = dc.BisectingKMeans(5, random_state=0).fit(X)
    with use_gpu():
        model = dc.BisectingKMeans(5, random_state=0).fit(X)
        assert sum(uploads) == len(X)
        np.testing.assert_array_equal(model.predict(X), expected.labels_)
    assert_fitted_equal(model, expected, rtol=1e-7)


def test_pipeline_transforms_rows_before_they_are_uploaded(use_gpu, uploads, tmp_path):
    path = write_zarr(tmp_path / "X.zarr", X)

    def fit():
        return dc.make_pipeline(
            dc.PCA(3, random_state=0), dc.KMeans(4, init=X[:4, :3], random_state=0)
        ).fit(path)

    expected = fit()
    with use_gpu():
        assert_fitted_equal(fit(), expected)
    assert uploads


@pytest.mark.parametrize("has_host_cache", [True, False])
@pytest.mark.parametrize("free_bytes", [0, 110_000])
def test_kmeans_with_little_device_memory_streams_to_the_same_bits(
    free_bytes, has_host_cache, use_gpu, uploads, small_partitions, monkeypatch, tmp_path
):
    path = write_zarr(tmp_path / "X.zarr", X, chunks=(25, 10))
    with use_gpu(), dask.config.set(num_workers=1):
        expected = make_kmeans().fit(path)
        assert sum(uploads) == len(X)
        uploads.clear()
        set_free_device_memory(monkeypatch, free_bytes)
        if not has_host_cache:
            override_plan(monkeypatch, max_cached_rows=0)
        model = make_kmeans().fit(path)
    if free_bytes == 0:
        assert sum(uploads) == model.n_passes_ * len(X)
    else:
        assert len(X) < sum(uploads) < model.n_passes_ * len(X)
    assert_fitted_equal(model, expected, rtol=0)


def test_predict_lazy_labels_use_the_device_of_the_call(use_gpu, uploads, tmp_path):
    model = dc.KMeans(6, random_state=0).fit(X)
    with use_gpu():
        labels = model.predict(write_zarr(tmp_path / "X.zarr", X, chunks=(100, 10)))
    np.testing.assert_array_equal(labels.compute(), model.labels_)
    assert sum(uploads) == len(X)


def test_lazy_labels_of_a_changed_input_raise(use_gpu, small_partitions, tmp_path):
    path = write_zarr(tmp_path / "X.zarr", X, chunks=(40, 10))
    with use_gpu():
        model = make_kmeans().fit(path)
    zarr.open_array(path)[300, 0] += 1
    with pytest.raises(InputError, match="changed after the fit"):
        model.labels_.compute()


def test_kmeans_resumes_from_a_checkpoint_to_the_same_bits(use_gpu, small_partitions, tmp_path):
    with use_gpu():
        expected = make_kmeans().fit(X)
        with dask.config.set({"daskcluster.checkpoint": str(tmp_path)}):
            interruption = mock.patch.object(dc.KMeans, "_set_lloyd_result", side_effect=EOFError)
            with interruption, pytest.raises(EOFError):
                make_kmeans().fit(X)
            model = make_kmeans().fit(X)
    assert model.n_passes_ == 1
    assert_fitted_equal(model, expected, rtol=0)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_nearest_neighbors_with_duplicates_equals_cpu_result(
    metric, use_gpu, uploads, small_partitions
):
    rows = np.vstack([X[:150], X[:150]])
    rows[7] = np.nan
    expected_distances, expected_indices = dc.nearest_neighbors(rows, X[-9:], 5, metric=metric)
    with use_gpu():
        distances, indices = dc.nearest_neighbors(rows, X[-9:], 5, metric=metric)
    assert sum(uploads) == len(rows) - 1
    np.testing.assert_array_equal(indices, expected_indices)
    np.testing.assert_allclose(distances, expected_distances, 1e-12)


def test_suggest_eps_cosine_ignores_duplicates_as_on_the_cpu(use_gpu):
    rows = np.vstack([np.repeat(X[:20], 6, axis=0), X[20:30]])
    expected = dc.suggest_eps(rows, metric="cosine")
    with use_gpu():
        assert dc.suggest_eps(rows, metric="cosine") == pytest.approx(expected, 1e-12)


def test_fit_command_with_device_option_writes_cpu_labels(tmp_cwd, uploads):
    np.save("X.npy", X)
    np.save("centers.npy", X[:6])
    report = run_cli_json(
        "fit kmeans X.npy --n-clusters 6 --init centers.npy --device gpu -o result.zarr"
    )
    assert uploads
    assert report["device"] == "gpu"
    expected = dc.KMeans(6, init=X[:6]).fit(X).labels_
    np.testing.assert_array_equal(dc.load("result.zarr").labels_, expected)


def test_fit_command_without_a_gpu_path_reports_the_cpu(tmp_cwd, uploads):
    np.save("X.npy", X)
    report = run_cli_json("fit kmedians X.npy --n-clusters 2 --device gpu -o result.zarr")
    assert not uploads
    assert report["device"] == "cpu (this job has no GPU path)"


def test_fit_without_a_gpu_path_logs_one_warning(use_gpu, caplog):
    with use_gpu():
        make_kmeans().fit(X)
        dc.make_pipeline(dc.StandardScaler(), dc.KMedians(2)).fit(X)
    (message,) = caplog.messages
    assert "this fit of Pipeline has no GPU path" in message


def test_kmeans_on_a_cluster_equals_cpu_fit(use_gpu, tmp_path):
    def get_device_state():
        from daskcluster.kernels.gpu import device, transfer

        return device._device is not None and not transfer._idle_channels.empty()

    path = write_zarr(tmp_path / "X.zarr", X, chunks=(50, 10))
    expected = make_kmeans().fit(path)
    expected_labels = expected.labels_.compute()
    processes = DaskProcesses(tmp_path)
    processes.worker_memory_limit = "4GB"  # The CUDA libraries take a part of it.
    with processes, processes.connect(2) as client, use_gpu():
        model = make_kmeans().fit(path)
        assert list(client.run(get_device_state).values()) == [True, True]
        np.testing.assert_array_equal(model.labels_.compute(), expected_labels)
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_, 1e-12)


def test_fit_without_a_cuda_device_names_it(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("DASK_DASKCLUSTER__DEVICE", "gpu")
    output = run_python("""
        import daskcluster as dc
        from daskcluster.errors import DeviceError
        try:
            dc.KMeans(1).fit([[0.0]])
        except DeviceError as error:
            print(error)
    """)
    assert "PyTorch finds no CUDA device" in output
