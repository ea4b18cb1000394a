"""Passes, inputs and plan overrides for the tests of the engine and the runtime."""

from dataclasses import replace

import dask.array as da

from daskcluster.engine import ConcatSummary, Pass, planner
from daskcluster.runtime import ProgressStatus

STATUS = ProgressStatus("Testing")
_plan_execution = planner.plan_execution


def collect_row_indices(block):
    return ConcatSummary([block.get_row_indices()])


def run_index_passes(n_passes):
    """Yield `n_passes` passes, and return that number and the row indices that the last saw."""
    row_indices = None
    for _ in range(n_passes):
        summary = yield Pass(collect_row_indices, status=STATUS)
        row_indices = summary.parts[0].tolist()
    return n_passes, row_indices


def make_recording_array(X, read_sizes, chunk_rows=100):
    """Return `X` as a Dask array that appends the length of each chunk that is computed."""

    def record_read(chunk):
        read_sizes.append(len(chunk))
        return chunk

    return da.from_array(X, (chunk_rows, -1)).map_blocks(record_read, meta=X[:0])


def override_plan(monkeypatch, **fields):
    """Replace these fields in every `ExecutionPlan` except those of nested jobs."""

    def plan_with_overrides(*args, **kwargs):
        return replace(_plan_execution(*args, **kwargs), **fields)

    monkeypatch.setattr(planner, "plan_execution", plan_with_overrides)


def record_calls(monkeypatch, owner, name):
    """Return a list that receives the positional arguments of every call of `owner.name`."""
    calls = []
    original = getattr(owner, name)

    def record_call(*args, **kwargs):
        calls.append(args)
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, record_call)
    return calls
