"""Building blocks for Dask task graphs: a tree reduction and a parallel map."""

import functools
import itertools
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from dask.task_spec import DataNode, List, Task, TaskRef

type TaskGraph = dict[Any, Any]  #: Dask graph nodes by key.

_CONCATENATION_FAN_IN = 64


def add_tree_reduction(
    graph: TaskGraph,
    keys: Sequence[Any],
    combine: Callable[[list[Any]], Any],
    fan_in: int,
    finalize: Callable[[Any], Any] | None = None,
) -> Any:
    """Add a reduction over the tasks `keys` to `graph`, in place, and return its root key.

    Each new task calls `combine` with the values of up to `fan_in` consecutive tasks, in order.
    A single key is its own root. If `finalize` is given, the root task applies it to its value.
    """
    name = f"merge-{uuid.uuid4().hex}"
    depth = 0
    while len(keys) > 1:
        groups = list(itertools.batched(keys, fan_in, strict=False))
        keys = [(name, depth, index) for index in range(len(groups))]
        for key, group in zip(keys, groups, strict=True):
            graph[key] = Task(key, combine, List(*map(TaskRef, group)))
        depth += 1
    root_key = keys[0]
    if finalize is not None:
        graph[root_key] = Task(root_key, finalize, graph[root_key].substitute({}, key=name))
    return root_key


def add_map_tasks(
    graph: TaskGraph,
    name: str,
    function: Callable[..., Any],
    shared: tuple[Any, ...],
    arguments: Sequence[tuple[Any, ...]],
) -> list[Any]:
    """Add a task `function(*shared, *args)` to `graph` for each `args`, and return their keys.

    The value of each task is a list with one result, for `add_concatenation`. `name` is the prefix
    of the keys, which Dask's dashboard shows.
    """
    token = uuid.uuid4().hex
    callee: Any = function
    if shared:
        # As a node of its own, it is serialized once instead of once for each task.
        shared_key = f"shared-{token}"
        graph[shared_key] = DataNode(shared_key, functools.partial(function, *shared))
        callee = TaskRef(shared_key)
    keys = [(f"{name}-{token}", index) for index in range(len(arguments))]
    for key, args in zip(keys, arguments, strict=True):
        graph[key] = Task(key, _call_into_list, callee, *args)
    return keys


def add_concatenation(graph: TaskGraph, keys: Sequence[Any]) -> Any:
    """Add tasks to `graph` that concatenate the lists of the tasks `keys`. Return the root key."""
    return add_tree_reduction(graph, keys, _concatenate_lists, _CONCATENATION_FAN_IN)


def _call_into_list(function: Callable[..., Any], *args: Any) -> list[Any]:
    return [function(*args)]


def _concatenate_lists(lists: list[list[Any]]) -> list[Any]:
    return list(itertools.chain.from_iterable(lists))
