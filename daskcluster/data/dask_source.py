"""Read rows from Dask arrays."""

import sys
from collections.abc import Mapping
from typing import Any

import dask
import dask.array as da
import numpy as np
import scipy.sparse
from dask.task_spec import List, Task, TaskRef

from daskcluster.data.ranges import find_chunk_range, find_overlaps
from daskcluster.data.source import Source

#: A Dask array with fewer row chunks than this may be partitioned inside its chunks, to keep the
#: threads busy. Dask computes each chunk once, however many partitions depend on it.
MIN_PARTITIONS = 8

# The name prefixes of the graph layers with which Dask and xarray read and rearrange stored values.
_READ_ONLY_LAYER_PREFIXES = (
    "from-zarr-",
    "getitem-",
    "open_dataset-",
    "original-",
    "rechunk-",
    "transpose-",
    "xarray-",
)


class DaskSource(Source):
    """A Dask array of dense or sparse chunks. Unknown chunk sizes are computed on construction.

    Parameters
    ----------
    array : dask.array.Array
    locations : tuple of str
        The paths or URLs that the graph of `array` reads, as far as they are known.
    task_bytes : int
        The memory that computing one chunk takes, or 0 if it is unknown.
    is_local : bool
        Whether the graph can run only in this process.

    Attributes
    ----------
    original_array : dask.array.Array
        `array` with known chunk sizes and with its graph layers intact.
    array : dask.array.Array
        The same array with an optimized graph, whose chunks the read tasks refer to.
    """

    def __init__(
        self,
        array: Any,
        locations: tuple[str, ...] = (),
        *,
        task_bytes: int = 0,
        is_local: bool = False,
    ) -> None:
        array = ensure_known_chunks(array)
        self.original_array = array
        self.array = optimize_graph(array)
        self.shape = array.shape
        self.dtype = array.dtype
        self.locations = locations
        self.task_bytes = task_bytes
        self.is_local = is_local
        self.is_sparse = scipy.sparse.issparse(da.utils.meta_from_array(array))
        self._row_boundaries = np.cumsum([0, *array.chunks[0]])
        self._chunk_keys = self.array.__dask_keys__()
        if np.count_nonzero(array.chunks[0]) >= MIN_PARTITIONS:
            self.chunk_boundaries = np.unique(self._row_boundaries)

    def read(self, start: int, stop: int) -> Any:
        """Compute rows `start:stop` with Dask's current scheduler. Do not call this in a task."""
        return _assemble_rows([[self.array[start:stop].compute()]], 0, stop - start)

    def make_read_task(self, start: int, stop: int) -> Task:
        first, last = find_chunk_range(self._row_boundaries, start, stop)
        # The keys of a one-dimensional array are not nested.
        key_rows = [
            keys if isinstance(keys, list) else [keys] for keys in self._chunk_keys[first:last]
        ]
        chunk_rows = List(*(List(*map(TaskRef, keys)) for keys in key_rows))
        offset = start - int(self._row_boundaries[first])
        return Task(None, _assemble_rows, chunk_rows, offset, stop - start)

    def estimate_read_bytes(self, n_rows: int) -> int:
        n_copies = 2  # The chunks, and the assembled rows
        return n_copies * n_rows * self.row_bytes + self.task_bytes

    def get_graph(self) -> Mapping[Any, Any]:
        return self.array.__dask_graph__()

    @property
    def is_deterministic(self) -> bool:
        graph = self.original_array.__dask_graph__()
        layer_names = getattr(graph, "layers", [self.original_array.name])
        return all(name.startswith(_READ_ONLY_LAYER_PREFIXES) for name in layer_names)


def _assemble_rows(chunk_rows: list[list[Any]], offset: int, n_rows: int) -> Any:
    """Return rows `offset : offset + n_rows` of the chunk grid `chunk_rows[i][j]`."""
    first_chunk = chunk_rows[0][0]
    if scipy.sparse.issparse(first_chunk):
        return _assemble_sparse_rows(chunk_rows, offset, n_rows)
    if len(chunk_rows) == len(chunk_rows[0]) == 1 and len(first_chunk) == n_rows:
        return fill_masked(first_chunk)
    sliced_chunk_rows = []
    n_remaining = n_rows
    for chunks in chunk_rows:
        sliced = [fill_masked(chunk[offset : offset + n_remaining]) for chunk in chunks]
        sliced_chunk_rows.append(sliced)
        n_remaining -= len(sliced[0])
        offset = 0
    if sliced_chunk_rows[0][0].ndim == 2:
        return np.block(sliced_chunk_rows)
    return np.concatenate([sliced[0] for sliced in sliced_chunk_rows])


def _assemble_sparse_rows(chunk_rows: list[list[Any]], offset: int, n_rows: int) -> Any:
    """Return rows `offset : offset + n_rows` of a grid of sparse chunks, in CSR format."""
    boundaries = np.cumsum([0, *(chunks[0].shape[0] for chunks in chunk_rows)])
    sliced_chunk_rows = [
        [chunk.tocsr()[overlap] for chunk in chunk_rows[index]]
        for index, overlap in find_overlaps(boundaries, offset, offset + n_rows)
    ]
    return scipy.sparse.bmat(sliced_chunk_rows, "csr")


def fill_masked(array: np.ndarray) -> np.ndarray:
    """Return `array` as a plain ndarray, with NaN for masked values.

    A masked integer array becomes float64.
    """
    if isinstance(array, np.ma.MaskedArray):
        return np.where(array.mask, np.nan, array.data)
    return np.asarray(array)


def optimize_graph(array: Any) -> Any:
    """Return `array` with an optimized graph, unless it is persisted on a cluster.

    Optimization drops the futures from a graph, and the cluster would then release their data.
    """
    distributed = sys.modules.get("distributed")
    if distributed and distributed.futures_of(array):
        return array
    return dask.optimize(array)[0]


def ensure_known_chunks(array: Any) -> Any:
    """Return `array`, or a copy with computed chunk sizes if its shape is unknown."""
    if np.isnan(array.shape).any():
        return array.copy().compute_chunk_sizes()
    return array
