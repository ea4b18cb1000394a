"""The `Source` interface for reading ranges of rows, and the sources that need no file format.

Sources yield *batches*: dense arrays of consecutive rows that are not yet validated.
`BlockPipeline` turns each batch into one `Block`.
"""

import abc
import copy
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse
from dask.task_spec import DataNode, Task

from daskcluster.data.ranges import find_chunk_range, find_overlaps, split_into_batches

_SPARSE_INDEX_BYTES = 8
_LABEL_READ_BYTES = 16  # For each label of a row: the stored value and its code


class BaseSource:
    """The storage properties that `Source` and `NDSource` share.

    Attributes
    ----------
    dtype : numpy.dtype
        The dtype of the arrays that `read` returns.
    in_memory : bool
        Whether the data is in this process's memory. If so, per-row results are NumPy arrays
        instead of lazy Dask arrays.
    is_local : bool
        Whether the data is inaccessible to other processes, as in a NumPy array or a "memory://"
        store, so that tasks must run on the client's threads. It is False for a file on local disk.
    locations : tuple of str
        The paths or URLs that are read, which no output may overwrite.
    """

    dtype: np.dtype
    in_memory = False
    is_local = False
    locations: tuple[str, ...] = ()

    def get_graph(self) -> Mapping[Any, Any]:
        """Return the Dask graph that read tasks depend on. It is empty for stored data."""
        return {}

    @property
    def is_deterministic(self) -> bool:
        """Whether two reads of unchanged storage agree bit for bit. A user's graph need not."""
        return not self.get_graph()

    def inherit_storage(self, other: BaseSource) -> None:
        """Copy `in_memory`, `is_local` and `locations` from the source that this one reads."""
        self.in_memory = other.in_memory
        self.is_local = other.is_local
        self.locations = other.locations


class Source(BaseSource, abc.ABC):
    """An array that can be read in contiguous ranges of rows.

    A source for a file format sets `shape` and `dtype` and implements `read`. The `make_*_task`
    methods wrap that in Dask tasks. Override them if a task cannot simply call `read`: it needs
    graph inputs or another source's task, or the source is too large to serialize. A format that
    can decode one batch at a time derives from `BatchedSource` instead.

    Attributes
    ----------
    shape : tuple of int
        The shape of the array. The first axis indexes the rows.
    is_sparse : bool
        Whether `read` returns CSR arrays.
    chunk_boundaries : ndarray or None
        The row indices at which a read can start or stop without decoding a chunk twice, including
        0 and `shape[0]`. None means any index.
    """

    shape: tuple[int, ...]
    is_sparse = False
    chunk_boundaries: np.ndarray | None = None

    @abc.abstractmethod
    def read(self, start: int, stop: int) -> Any:
        """Return rows `start:stop` as a NumPy array, or as a CSR array if `is_sparse`."""

    def iter_batches(self, start: int, stop: int, max_rows: int) -> Iterator[np.ndarray]:
        """Return an iterator over rows `start:stop` in dense batches of at most `max_rows` rows."""
        return _iter_dense_batches(self.read(start, stop), max_rows)

    def restrict_to_rows(self, start: int, stop: int) -> Source:
        """Return a source that can read rows `start:stop`, under the same row indices.

        Every read task is serialized with its source. A source whose size grows with the number of
        chunks overrides this to return a copy without the metadata of the other rows.
        """
        return self

    def make_read_task(self, start: int, stop: int) -> Task | DataNode:
        """Return a graph node whose value is `read(start, stop)`."""
        return Task(None, self.restrict_to_rows(start, stop).read, start, stop)

    def make_batches_task(self, start: int, stop: int, max_rows: int) -> Task:
        """Return a task whose value is `iter_batches(start, stop, max_rows)`."""
        return Task(None, _iter_dense_batches, self.make_read_task(start, stop), max_rows)

    def estimate_read_bytes(self, n_rows: int) -> int:
        """Return the peak memory of one read of `n_rows` rows."""
        return n_rows * self.row_bytes

    @property
    def row_bytes(self) -> int:
        """The bytes to budget for one row of a read. By default, the size of a dense row."""
        return self.dtype.itemsize * math.prod(self.shape[1:])


def _iter_dense_batches(values: Any, max_rows: int) -> Iterator[np.ndarray]:
    """Yield `values` in batches of at most `max_rows` rows, densifying one batch at a time."""
    is_sparse = scipy.sparse.issparse(values)
    for batch in split_into_batches(values.shape[0], max_rows):
        rows = slice(batch.start, batch.stop)
        yield values[rows].toarray() if is_sparse else values[rows]


class BatchedSource(Source):
    """A source that decodes one batch at a time, so that a partition is never decoded as a whole.

    Subclasses implement `iter_batches` instead of `read`.
    """

    @abc.abstractmethod
    def iter_batches(self, start: int, stop: int, max_rows: int) -> Iterator[np.ndarray]:
        """Return an iterator over rows `start:stop` in dense batches of at most `max_rows` rows."""

    def read(self, start: int, stop: int) -> np.ndarray:
        return _concatenate_batches(self.iter_batches(start, stop, stop - start))

    def make_read_task(self, start: int, stop: int) -> Task:
        return Task(None, _concatenate_batches, self.make_batches_task(start, stop, stop - start))

    def make_batches_task(self, start: int, stop: int, max_rows: int) -> Task:
        return Task(None, self.restrict_to_rows(start, stop).iter_batches, start, stop, max_rows)


def _concatenate_batches(batches: Iterator[np.ndarray]) -> np.ndarray:
    """Concatenate `batches`. A single batch is returned without a copy."""
    arrays = list(batches)
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


class ArraySource(Source):
    """A NumPy array. Reads return views."""

    in_memory = True
    is_local = True

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self.shape = array.shape
        self.dtype = array.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.array[start:stop]

    def make_read_task(self, start: int, stop: int) -> DataNode:
        # In-memory weights can accompany stored rows on a cluster. Each task gets only its slice.
        return DataNode(None, self.read(start, stop))

    def estimate_read_bytes(self, n_rows: int) -> int:
        return 0


class SparseSource(Source):
    """A SciPy sparse array or matrix, converted to CSR."""

    in_memory = True
    is_local = True
    is_sparse = True

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix.tocsr()
        self.shape = matrix.shape
        self.dtype = matrix.dtype
        self._max_row_nnz = int(np.diff(self.matrix.indptr).max(initial=0))

    def read(self, start: int, stop: int) -> Any:
        return self.matrix[start:stop]

    def estimate_read_bytes(self, n_rows: int) -> int:
        max_nnz = min(n_rows * self._max_row_nnz, self.matrix.nnz)
        n_copies = 2  # Slicing CSR copies: once for the partition, and once for the batch.
        return n_copies * max_nnz * (self.dtype.itemsize + _SPARSE_INDEX_BYTES)


class PlaceholderSource(Source):
    """A single feature of zeros, for a dataset that consists of labels only.

    The planner sizes partitions by a dataset's main source, so the placeholder takes its storage
    properties, chunk boundaries and row size from `label_sources`.
    """

    dtype = np.dtype(np.float32)

    def __init__(self, n_rows: int, label_sources: Sequence[Source] = ()) -> None:
        self.shape = (n_rows, 1)
        self._n_labels = len(label_sources)
        if label_sources:
            self.in_memory = all(source.in_memory for source in label_sources)
            self.is_local = all(source.is_local for source in label_sources)
        boundaries = [source.chunk_boundaries for source in label_sources]
        self.chunk_boundaries = select_coarsest_boundaries(boundaries)

    def read(self, start: int, stop: int) -> np.ndarray:
        return np.zeros((stop - start, 1), self.dtype)

    def restrict_to_rows(self, start: int, stop: int) -> Source:
        return PlaceholderSource(self.shape[0])

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize + _LABEL_READ_BYTES * self._n_labels


def select_coarsest_boundaries(candidates: Sequence[np.ndarray | None]) -> np.ndarray | None:
    """Return the candidate with the fewest chunks, or None if no candidate is an array."""
    arrays = [boundaries for boundaries in candidates if boundaries is not None]
    return min(arrays, key=len, default=None)


class MappedSource(Source):
    """A source whose reads return `function(inner.read(start, stop), *args)`.

    `function` must return one row for each input row, with the shape `row_shape` and with `dtype`.
    """

    def __init__(
        self,
        inner: Source,
        row_shape: tuple[int, ...],
        dtype: Any,
        function: Callable[..., Any],
        *args: Any,
    ) -> None:
        self.inner = inner
        self.function = function
        self.args = args
        self.shape = (inner.shape[0], *row_shape)
        self.dtype = np.dtype(dtype)
        self.chunk_boundaries = inner.chunk_boundaries
        self.is_sparse = inner.is_sparse
        self.inherit_storage(inner)

    def read(self, start: int, stop: int) -> Any:
        return self.function(self.inner.read(start, stop), *self.args)

    def make_read_task(self, start: int, stop: int) -> Task:
        return Task(None, self.function, self.inner.make_read_task(start, stop), *self.args)

    def estimate_read_bytes(self, n_rows: int) -> int:
        n_copies = 2  # The output of `function`, and one temporary array
        return self.inner.estimate_read_bytes(n_rows) + n_copies * n_rows * self.row_bytes

    def get_graph(self) -> Mapping[Any, Any]:
        return self.inner.get_graph()

    @property
    def is_deterministic(self) -> bool:
        return self.inner.is_deterministic

    @property
    def row_bytes(self) -> int:
        """The size of a row of `inner`, scaled up if `dtype` is wider. It ignores `row_shape`.

        All columns of `inner` are read, even if `function` keeps only a few.
        """
        widening_factor = max(1, self.dtype.itemsize // self.inner.dtype.itemsize)
        return self.inner.row_bytes * widening_factor


def select_columns(source: Source, columns: np.ndarray | int) -> Source:
    """Return a source of `array[:, columns]`, which is one-dimensional if `columns` is an int."""
    key = (slice(None), columns)
    return MappedSource(source, np.shape(columns), source.dtype, operator.getitem, key)


class ConcatenatedSource(Source):
    """Dense sources that need no Dask graph, concatenated along the rows."""

    def __init__(self, parts: Sequence[Source], locations: tuple[str, ...]) -> None:
        self._parts = parts
        self._part_boundaries = np.cumsum([0, *(part.shape[0] for part in parts)])
        self.shape = (int(self._part_boundaries[-1]), *parts[0].shape[1:])
        self.dtype = np.result_type(*{part.dtype for part in parts})
        self.is_local = any(part.is_local for part in parts)
        self.locations = locations

    def read(self, start: int, stop: int) -> np.ndarray:
        return _concatenate_batches(
            self._parts[index].read(overlap.start, overlap.stop)
            for index, overlap in find_overlaps(self._part_boundaries, start, stop)
        )

    def restrict_to_rows(self, start: int, stop: int) -> Self:
        first, last = find_chunk_range(self._part_boundaries, start, stop)
        restricted = copy.copy(self)
        restricted._parts = self._parts[first:last]
        restricted._part_boundaries = self._part_boundaries[first : last + 1]
        restricted.locations = ()
        return restricted

    def estimate_read_bytes(self, n_rows: int) -> int:
        n_copies = 2  # The parts, and their concatenation
        return n_copies * n_rows * self.row_bytes
