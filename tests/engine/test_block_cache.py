"""The cache saves reads, and does not change results."""

import numpy as np
import pytest
from engine_helpers import make_recording_array, override_plan
from helpers import assert_fitted_equal, make_blob_data, write_zarr
from sklearn.base import clone

import daskcluster as dc
from daskcluster.engine import planner


def test_cache_all_rows_fit_reads_input_once_and_results_stay_lazy(small_blocks):
    read_sizes = []
    X = make_recording_array(make_blob_data(1000, spread=1)[0], read_sizes)
    model = dc.KMeans(4, init="random", random_state=0).fit(X)
    lazy_results = [model.predict(X), model.transform(X), model.labels_, model.distances_]
    assert model.n_passes_ > 3
    assert sum(read_sizes) == 1000
    lazy_results[0][:10].compute()
    assert sum(read_sizes) == 1100


def test_cache_any_capacity_rereads_only_uncached_rows_and_keeps_result(small_blocks, monkeypatch):
    X, _ = make_blob_data(1000, 13, 30, spread=1)
    distinct_centers = set()
    for max_cached_rows, max_rows_with_block_cache in [
        (9900, 1000),
        (9900, 0),
        (300, 1000),
        (0, 0),
    ]:
        override_plan(
            monkeypatch,
            max_cached_rows=max_cached_rows,
            max_rows_with_block_cache=max_rows_with_block_cache,
        )
        read_sizes = []
        model = dc.KMeans(30, init=X[:30], stop="distortion")
        model.fit(make_recording_array(X, read_sizes))
        n_cached_rows = min(max_cached_rows, len(X))
        assert sum(read_sizes) == n_cached_rows + (len(X) - n_cached_rows) * model.n_passes_
        distinct_centers.add(model.cluster_centers_.tobytes())
    assert len(distinct_centers) == 1


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("scheduler", ["threads", pytest.param("cluster", marks=pytest.mark.slow)])
def test_cache_policy_saves_passes_and_keeps_result(
    request, tmp_path, monkeypatch, scheduler, metric
):
    X = make_blob_data(60_000, 6, 8, spread=0.7, dtype="f4")[0] + 3
    X[100:7000] = np.nan
    sample_weight = np.random.default_rng(0).integers(3, size=len(X))
    model = dc.KMeans(8, init=X[:8], tol=0, metric=metric, random_state=0)
    expected = clone(model).fit(X, sample_weight=sample_weight)
    n_processes = 1
    if scheduler == "cluster":
        n_processes = len(request.getfixturevalue("client").nthreads())
    monkeypatch.setattr(planner, "_MAX_PARTITION_BYTES", 200_000)
    override_plan(monkeypatch, max_cached_rows=16_000 / n_processes)
    model.fit(
        write_zarr(tmp_path / "X", X, chunks=(6000, 6)),
        sample_weight=write_zarr(tmp_path / "weights", sample_weight),
    )
    assert_fitted_equal(model, expected, rtol=1e-11)
    assert 3 * model.n_passes_ <= model.n_iter_
