"""Build Dask arrays that read from sources, with one task for each range of rows."""

import itertools
import uuid
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task

from daskcluster.constants import MIB
from daskcluster.data import DaskSource, Source, split_at_boundaries
from daskcluster.engine.lineage import Lineage, attach_lineage
from daskcluster.runtime import TaskGraph

_CHUNK_BYTES = 8 * MIB


def build_dask_array(
    name_prefix: str,
    chunks: Sequence[tuple[int, Any]],
    *,
    graph: TaskGraph,
    row_shape: tuple[int, ...],
    dtype: Any,
    lineage: Lineage,
) -> da.Array:
    """Return a Dask array that is chunked along its rows only.

    Parameters
    ----------
    name_prefix : str
        The name of the tasks in the Dask dashboard.
    chunks : sequence of (int, graph node)
        The number of rows of each chunk, and the node that computes it.
    graph : dict
        The tasks that the nodes depend on. The nodes are added to it in place.
    row_shape : tuple of int
        The shape of one row of the array.
    dtype : dtype-like
        The dtype of the array.
    lineage : Lineage
        The lineage to attach to the array.
    """
    name = f"{name_prefix.strip('_')}-{uuid.uuid4().hex}"
    for index, (_, node) in enumerate(chunks):
        key = (name, index) + (0,) * len(row_shape)
        graph[key] = node.substitute({}, key=key)
    row_counts = tuple(n_rows for n_rows, _ in chunks)
    chunk_lengths = (row_counts, *((length,) for length in row_shape))
    layers = HighLevelGraph({name: MaterializedLayer(graph)}, {name: set()})
    meta = np.empty((0,) * len(chunk_lengths), dtype)
    return attach_lineage(da.Array(layers, name, chunk_lengths, meta=meta), **lineage._asdict())


def to_dask_array(source: Source) -> da.Array:
    """Return `source` as a Dask array.

    Unlike those of `dask.array.from_zarr`, its tasks fail if the store has been deleted, instead
    of returning the fill value.
    """
    if isinstance(source, DaskSource):
        return source.original_array
    max_rows = max(1, _CHUNK_BYTES // source.row_bytes)
    row_ranges = split_at_boundaries(source.shape[0], source.chunk_boundaries, max_rows)
    task_bytes = source.estimate_read_bytes(max(map(len, row_ranges)))
    return build_dask_array(
        "read",
        [(len(rows), source.make_read_task(rows.start, rows.stop)) for rows in row_ranges],
        graph=dict(source.get_graph()),
        row_shape=source.shape[1:],
        dtype=source.dtype,
        lineage=Lineage(source.locations, task_bytes, source.is_local),
    )


def compress_rows(mask: Source, counts: np.ndarray, source: Source | None = None) -> da.Array:
    """Return the rows of `source` for which `mask` is true, as a Dask array of known shape.

    Parameters
    ----------
    mask : Source of shape (n_rows,) and dtype bool
        Its `chunk_boundaries` must be set.
    counts : ndarray of shape (n_chunks,)
        The number of true values in each chunk of `mask`.
    source : Source or None
        With None, the result has the indices of the rows instead.
    """
    boundaries = np.asarray(mask.chunk_boundaries).tolist()
    chunks = []
    for (start, stop), count in zip(itertools.pairwise(boundaries), counts, strict=True):
        if source is None:
            rows: Any = Task(None, np.arange, start, stop)
        else:
            rows = source.make_read_task(start, stop)
        task = Task(None, np.compress, mask.make_read_task(start, stop), rows, axis=0)
        chunks.append((int(count), task))
    # Empty chunks are not read, but a Dask array needs at least one chunk.
    chunks = [(n_rows, task) for n_rows, task in chunks if n_rows] or chunks[:1]

    if source is None:
        lineage = Lineage(mask.locations, is_local=mask.is_local)
        return build_dask_array(
            "row-indices", chunks, graph={}, row_shape=(), dtype=np.int64, lineage=lineage
        )
    n_copies = 2  # The rows that are read, and those that are selected
    lineage = Lineage(
        locations=mask.locations + source.locations,
        task_bytes=n_copies * source.estimate_read_bytes(int(np.diff(boundaries).max())),
        is_local=source.is_local or mask.is_local,
    )
    return build_dask_array(
        "rows",
        chunks,
        graph=dict(source.get_graph()),
        row_shape=source.shape[1:],
        dtype=source.dtype,
        lineage=lineage,
    )
