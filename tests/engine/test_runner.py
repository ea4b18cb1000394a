"""Running passes over a dataset."""

import dask
import numpy as np
import pytest
from engine_helpers import STATUS, collect_row_indices, record_calls, run_index_passes
from helpers import chunked_arrays, make_blob_data, seeds
from hypothesis import given
from hypothesis import strategies as st

import daskcluster as dc
from daskcluster.constants import MIB
from daskcluster.data import Dataset
from daskcluster.engine import Pass, ResourceEstimate, open_runner
from daskcluster.errors import InputError, NoRowsError
from daskcluster.runtime import (
    CheckpointStore,
    activate_checkpoint,
    executors,
    open_context,
)


@given(st.data(), seeds, st.integers(1, 400))
def test_run_fit_any_chunks_visit_each_usable_row_once_in_order(small_blocks, data, seed, n_rows):
    X, _ = make_blob_data(n_rows)
    usable_fraction = data.draw(st.sampled_from([0.02, 0.7, 1]))
    is_usable = np.random.default_rng(seed).random(n_rows) < usable_fraction
    is_usable[-1] = True
    X[~is_usable] = np.nan
    with open_runner(dc.open(data.draw(chunked_arrays(X))), ResourceEstimate()) as runner:
        _, row_indices = runner.run_fit(run_index_passes(2))
    assert row_indices == np.flatnonzero(is_usable).tolist()
    assert runner.row_counts.n_used == is_usable.sum()
    assert runner.row_counts.n_missing == n_rows - is_usable.sum()


@pytest.mark.parametrize(
    ("dataset", "error_class", "message"),
    [
        (Dataset.from_array(np.full((3, 2), np.nan)), NoRowsError, "None of the 3 rows"),
        (Dataset.from_array(np.eye(3), np.zeros(3)), InputError, "Every sample weight is zero"),
    ],
    ids=["missing", "zero-weights"],
)
def test_run_pass_without_usable_rows_raises(dataset, error_class, message):
    with (
        open_runner(dataset, ResourceEstimate()) as runner,
        pytest.raises(error_class, match=message),
    ):
        runner.run_pass(Pass(collect_row_indices, status=STATUS))


@pytest.mark.parametrize(("has_side_effects", "expected_passes"), [(False, 1), (True, 2)])
def test_run_pass_repeated_pass_is_replayed_unless_it_has_side_effects(
    tmp_path, has_side_effects, expected_passes
):
    data_pass = Pass(collect_row_indices, status=STATUS, has_side_effects=has_side_effects)
    with (
        activate_checkpoint(CheckpointStore(str(tmp_path / "checkpoint"), {})),
        open_runner(Dataset.from_array(np.eye(3)), ResourceEstimate()) as runner,
    ):
        runner.run_pass(data_pass)
        summary = runner.run_pass(data_pass)
    assert summary.parts[0].tolist() == [0, 1, 2]
    assert runner.n_passes == expected_passes


def test_open_runner_reserves_client_bytes_until_it_is_closed():
    estimate = ResourceEstimate(client_bytes=500 * MIB)
    with dask.config.set({"daskcluster.memory-limit": "1TB"}), open_context() as context:
        with open_runner(Dataset.from_array(np.eye(3)), estimate):
            assert context.memory.measure_budget().reserved_bytes > 500 * MIB
        assert context.memory.measure_budget().reserved_bytes == 0


@pytest.mark.parametrize("scheduler", ["synchronous", "threads", "processes", dask.get])
def test_fit_any_local_scheduler_gives_the_same_labels(small_blocks, scheduler):
    X, _ = make_blob_data()
    expected = dc.KMeans(4, random_state=0).fit(X)
    with dask.config.set(scheduler=scheduler):
        model = dc.KMeans(4, random_state=0).fit(X)
    np.testing.assert_array_equal(model.labels_, expected.labels_)


def test_fit_with_nested_runners_creates_one_thread_pool(small_blocks, monkeypatch):
    pool_creations = record_calls(monkeypatch, executors, "ThreadPoolExecutor")
    with dask.config.set(num_workers=2):
        dc.KMeans(4, random_state=0).fit(make_blob_data()[0])
    assert len(pool_creations) == 1
