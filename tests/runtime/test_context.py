"""The lifetime of an execution context, and its parallel map."""

import contextvars
import operator
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import pytest
from dask.task_spec import Task, TaskRef

from daskcluster.runtime import open_context, with_context
from daskcluster.runtime.context import get_active_context


@pytest.fixture
def context():
    with dask.config.set(num_workers=4), open_context() as context:
        yield context


def get_thread_id_after_delay(_):
    time.sleep(0.01)
    return threading.get_ident()


def test_open_context_nested_blocks_share_the_outer_context():
    with open_context() as outer_context:
        with open_context() as inner_context:
            assert inner_context is outer_context
        assert get_active_context() is outer_context
    assert get_active_context() is None


def test_open_context_error_ends_the_context():
    with pytest.raises(KeyboardInterrupt), open_context():
        raise KeyboardInterrupt
    assert get_active_context() is None


def test_with_context_each_outermost_call_gets_a_new_context():
    get_context = with_context(get_active_context)
    first_context = get_context()
    assert first_context is not None
    assert get_context() is not first_context


def test_get_active_context_copied_to_another_thread_returns_none(context):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(contextvars.copy_context().run, get_active_context).result() is None


def test_open_context_exit_stops_its_threads():
    with open_context() as context:
        threads = context.map(lambda _: threading.current_thread(), range(4), label="Testing")
        assert all(thread.is_alive() for thread in threads)
    assert not any(thread.is_alive() for thread in threads)


@pytest.mark.parametrize("n_items", [0, 1, 2, 200])
@pytest.mark.parametrize("method", ["map", "imap"])
def test_map_passes_shared_arguments_first_and_keeps_order(context, method, n_items):
    results = getattr(context, method)(
        lambda *args: args, range(n_items), range(5, n_items + 5), shared=("a",), label="Testing"
    )
    assert list(results) == [("a", index, index + 5) for index in range(n_items)]


@pytest.mark.parametrize("item", [TaskRef("six"), Task(None, operator.add, 2, 4)])
def test_map_graph_node_is_replaced_by_its_value(context, item):
    graph = {
        "six": Task("six", operator.mul, 2, 3),
        "unused": Task("unused", operator.truediv, 1, 0),
    }
    assert context.map(operator.neg, [item], graph=graph, label="Testing") == [-6]


def test_map_iterables_of_different_lengths_raise(context):
    with pytest.raises(ValueError, match="shorter"):
        context.map(operator.add, [1, 2], [1], label="Testing")


def test_map_max_threads_limits_only_that_call(context):
    thread_ids = context.map(get_thread_id_after_delay, range(8), label="Testing", max_threads=1)
    assert len(set(thread_ids)) == 1
    barrier = threading.Barrier(4, timeout=30)
    arrival_order = context.map(lambda _: barrier.wait(), range(4), label="Testing")
    assert sorted(arrival_order) == [0, 1, 2, 3]


def test_map_task_larger_than_the_budget_runs_on_one_thread(context):
    thread_ids = context.map(get_thread_id_after_delay, range(8), label="Testing", task_bytes=2**60)
    assert len(set(thread_ids)) == 1


def test_map_failed_task_waits_for_running_tasks_and_context_stays_usable(context):
    barrier = threading.Barrier(2, timeout=30)
    finished_items = []

    def fail_or_finish(item):
        barrier.wait()
        if item == "fail":
            raise OSError("Task failed")
        time.sleep(0.1)
        finished_items.append(item)

    with pytest.raises(OSError, match="Task failed"):
        context.map(fail_or_finish, ["fail", "finish"], label="Testing")
    assert finished_items == ["finish"]
    assert context.map(operator.neg, [1, 2], label="Testing") == [-1, -2]


def test_map_inside_a_task_does_not_deadlock(context):
    def sum_negated(n_items):
        with open_context() as task_context:
            return sum(task_context.map(operator.neg, range(n_items), label="Testing"))

    assert context.map(sum_negated, [3, 4], label="Testing", max_threads=1) == [-3, -6]


def test_imap_computes_one_item_for_each_thread_at_a_time(context):
    computed_items = []
    results = context.imap(computed_items.append, range(10), label="Testing", max_threads=3)
    assert computed_items == []
    next(results)
    assert sorted(computed_items) == [0, 1, 2]
    assert len(list(results)) == 9
