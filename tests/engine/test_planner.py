"""Execution plans under a given memory budget."""

import dask
import numpy as np
import pytest
import zarr

import daskcluster as dc
from daskcluster.constants import MIB
from daskcluster.engine import ResourceEstimate
from daskcluster.engine.planner import plan_execution, plan_nested_execution
from daskcluster.errors import MemoryLimitError
from daskcluster.runtime import MemoryBudget, MemoryManager, open_context


def open_empty_store(shape, chunks):
    return dc.open(zarr.create_array({}, shape=shape, chunks=chunks, dtype="f4"))


def make_plan(dataset, estimate, n_threads=4, planner=plan_execution, **options):
    with dask.config.set(num_workers=n_threads), open_context() as context:
        return planner(dataset, estimate, context.get_executor(local=True), **options)


@pytest.fixture
def set_memory_limit(monkeypatch):
    """Return a function that fixes the budget, independently of this process's size."""

    def set_limit(limit_bytes):
        budget = MemoryBudget(limit_bytes, resident_bytes=0, hint="Raise it.", compiler_bytes=0)
        monkeypatch.setattr(MemoryManager, "measure_budget", lambda self: budget)
        return budget

    return set_limit


def test_plan_execution_tiny_chunks_are_grouped_by_bytes():
    dataset = open_empty_store((1_000_000, 10), chunks=(20, 5))
    assert len(make_plan(dataset, ResourceEstimate()).partitions) < 200


@pytest.mark.parametrize("limit_bytes", [20 * MIB, 100 * MIB, 400 * MIB, 4000 * MIB])
def test_plan_execution_tasks_and_cache_fit_in_the_budget(set_memory_limit, limit_bytes):
    budget = set_memory_limit(limit_bytes)
    dataset = open_empty_store((50_000_000, 16), chunks=(10_000, 16))
    plan = make_plan(dataset, ResourceEstimate(client_bytes=5 * MIB))
    cache_bytes = plan.max_cached_rows * dataset.row_bytes
    assert 5 * MIB + plan.n_threads * plan.task_bytes + cache_bytes <= budget.available_bytes + 1
    starts = [partition.start for partition in plan.partitions]
    stops = [partition.stop for partition in plan.partitions]
    assert [*starts, dataset.n_rows] == [0, *stops]
    assert all(start % 10_000 == 0 for start in starts)


def test_plan_execution_low_budget_shrinks_partitions_before_removing_threads(set_memory_limit):
    dataset = open_empty_store((50_000_000, 16), chunks=(10_000, 16))
    plans = []
    for limit_bytes in (4000 * MIB, 300 * MIB, 70 * MIB):
        set_memory_limit(limit_bytes)
        plans.append(make_plan(dataset, ResourceEstimate()))
    ample, reduced, minimal = plans
    assert len(reduced.partitions) > len(ample.partitions)
    assert ample.n_threads == reduced.n_threads == 4
    assert minimal.n_threads < 4


def test_plan_execution_nothing_fits_names_the_largest_term_and_the_hint(set_memory_limit):
    set_memory_limit(100 * MIB)
    dataset = open_empty_store((1000, 4), chunks=(100, 4))
    with pytest.raises(MemoryLimitError, match=r"mostly the fit's state.*Raise it\. Or sample\.$"):
        make_plan(dataset, ResourceEstimate(client_bytes=200 * MIB), memory_hint="Or sample.")


def test_fit_chunk_larger_than_the_limit_raises_before_reading():
    array = zarr.create_array({}, shape=(10**9, 8), chunks=(10**9, 8), dtype="f4")
    with (
        dask.config.set({"daskcluster.memory-limit": "8GB"}),
        pytest.raises(MemoryError, match=r"needs .* GiB.*chunk.*limit is 7.45 GiB.*memory-limit"),
    ):
        dc.KMeans().fit(array)


def test_plan_nested_execution_any_thread_count_gives_the_same_blocks():
    dataset = dc.open(np.zeros((200_000, 2)))
    estimate = ResourceEstimate(flops_per_row=10_000)
    serial = make_plan(dataset, estimate, n_threads=1, planner=plan_nested_execution)
    parallel = make_plan(dataset, estimate, n_threads=16, planner=plan_nested_execution)
    assert len(serial.partitions) > 1
    assert serial.partitions == parallel.partitions
    assert serial.block_rows == parallel.block_rows
