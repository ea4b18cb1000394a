"""Reading the feature columns of Parquet files by row group."""

import contextlib
import copy
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from daskcluster._optional import require_extra
from daskcluster.constants import MIB
from daskcluster.data import BatchedSource, Source, find_overlaps
from daskcluster.engine import StagedBatch, StagedSource, stage_batches
from daskcluster.errors import InputError
from daskcluster.io.readers.tables.row_parser import RowParser
from daskcluster.io.readers.tables.vector_columns import convert_vectors_to_lists
from daskcluster.io.storage import Location
from daskcluster.runtime import Scratch, open_context, translate_storage_errors

with require_extra("tables"):
    import pyarrow as pa
    import pyarrow.parquet as pq

_LOCAL_BUFFER_BYTES = 2**16  # Pages are larger, so they are read without a copy through it.
_REMOTE_BUFFER_BYTES = MIB
_MAX_BATCH_BYTES = 4 * MIB  # Larger batches need more memory, and are not decoded faster.
_STAGED_BATCH_BYTES = 4 * MIB

# The terms of the memory estimate of one read
_COLUMN_READER_BYTES = 3 * MIB  # Arrow holds a page, a dictionary and a buffer for each column.
_COPIES_PER_BATCH = 3


@dataclass(frozen=True)
class RowGroup:
    """A row group of a Parquet file that has at least one row.

    Attributes
    ----------
    file : Location
        The file.
    column_names : tuple of str
        The feature columns, with the case and whitespace that their names have in this file.
    index : int
        The index of the row group in the file.
    file_row_range : range
        The indices that its rows have in the file.
    file_row_count : int
        The number of rows that the file had when it was opened.
    key_values : mapping of str to pyarrow.Scalar
        The partition keys in the file's path.
    """

    file: Location
    column_names: tuple[str, ...]
    index: int
    file_row_range: range
    file_row_count: int
    key_values: Mapping[str, pa.Scalar]


class ParquetSource(BatchedSource):
    """The concatenated rows of `row_groups`, which are decoded one batch at a time."""

    def __init__(
        self,
        row_groups: list[RowGroup],
        parser: RowParser,
        locations: tuple[str, ...],
        scratch: Scratch | None,
    ) -> None:
        self._scratch = scratch  # It keeps temporary files alive.
        self.row_groups = row_groups
        self.parser = parser
        self.locations = locations
        row_counts = [len(row_group.file_row_range) for row_group in row_groups]
        #: The index of each row group's first row in this source, followed by the last one's end
        self.row_offsets = np.cumsum([0, *row_counts])
        self.chunk_boundaries = self.row_offsets
        self.shape = (int(self.row_offsets[-1]), parser.n_features)
        self.dtype = parser.dtype
        # Whether only this process can read the files. `Location.is_local` means a local path.
        self.is_local = locations[0].startswith("memory:")

    def iter_batches(self, start: int, stop: int, max_rows: int) -> Iterator[np.ndarray]:
        """Yield the rows from `start` to `stop`, at most `max_rows` at a time."""
        max_rows = max(1, min(max_rows, _MAX_BATCH_BYTES // self.row_bytes))
        overlaps = [
            (self.row_groups[index], row_slice)
            for index, row_slice in find_overlaps(self.row_offsets, start, stop)
        ]
        for _, file_overlaps in itertools.groupby(overlaps, _get_overlap_url):
            row_groups, row_slices = zip(*file_overlaps, strict=True)
            file_start = row_groups[0].file_row_range.start + row_slices[0].start
            file_stop = row_groups[-1].file_row_range.start + row_slices[-1].stop
            yield from self._iter_file_batches(row_groups, range(file_start, file_stop), max_rows)

    def restrict_to_rows(self, start: int, stop: int) -> Self:
        """Return a copy that has only the row groups of these rows, so that a task stays small.

        Row indices are unchanged.
        """
        first_index = int(np.searchsorted(self.row_offsets, start, side="right")) - 1
        stop_index = int(np.searchsorted(self.row_offsets, stop))
        restricted = copy.copy(self)
        restricted.row_groups = self.row_groups[first_index:stop_index]
        restricted.row_offsets = self.row_offsets[first_index : stop_index + 1]
        restricted.chunk_boundaries = restricted.row_offsets
        restricted.locations = ()
        return restricted

    def estimate_read_bytes(self, n_rows: int) -> int:
        """Return the peak memory of reading `n_rows` in batches."""
        partition_bytes = n_rows * self.row_bytes
        reader_bytes = min(partition_bytes, _COLUMN_READER_BYTES * len(self.parser.column_names))
        batch_bytes = min(partition_bytes, _MAX_BATCH_BYTES)
        return reader_bytes + _COPIES_PER_BATCH * batch_bytes

    def _iter_file_batches(
        self, row_groups: Sequence[RowGroup], file_row_range: range, max_rows: int
    ) -> Iterator[np.ndarray]:
        """Yield a range of one file's rows, which lies in the consecutive `row_groups`."""
        first_group = row_groups[0]
        file = first_group.file
        # A row group can be decoded only from its first row.
        batch_start = first_group.file_row_range.start
        with open_parquet_file(file) as parquet_file:
            if parquet_file.metadata.num_rows != first_group.file_row_count:
                raise InputError(f"The input {file} changed its row count after it was opened.")
            group_indices = [row_group.index for row_group in row_groups]
            for columns in iter_column_batches(
                parquet_file,
                first_group.column_names,
                max_rows,
                first_group.key_values,
                group_indices,
            ):
                batch_stop = batch_start + len(columns[0])
                start = max(file_row_range.start, batch_start)
                stop = min(file_row_range.stop, batch_stop)
                if start < stop:
                    row_slice = slice(start - batch_start, stop - batch_start)
                    requested_columns = [
                        convert_vectors_to_lists(column[row_slice]) for column in columns
                    ]
                    yield self.parser.parse_columns(requested_columns, start, file.url)
                if batch_stop >= file_row_range.stop:
                    return
                batch_start = batch_stop
        raise InputError(f"The input {file} changed its row groups after it was opened.")


def _get_overlap_url(overlap: tuple[RowGroup, slice]) -> str:
    row_group, _ = overlap
    return row_group.file.url


def stage_row_groups(source: ParquetSource) -> Source:
    """Copy `source` to scratch in small batches, with one task for each row group.

    A row group can be decoded only from its first row, so one that is too large for a partition
    cannot be split between tasks. The copy can be read from any row.
    """
    batch_rows = max(1, _STAGED_BATCH_BYTES // source.row_bytes)
    row_ranges = [range(*bounds) for bounds in itertools.pairwise(source.row_offsets.tolist())]
    with open_context() as context, context.open_scratch(local=source.is_local) as scratch:
        batches_by_group = context.map(
            _stage_row_group,
            [source.restrict_to_rows(rows.start, rows.stop) for rows in row_ranges],
            row_ranges,
            shared=(scratch, batch_rows),
            label="Staging row groups",
            row_counts=[len(rows) for rows in row_ranges],
            task_bytes=source.estimate_read_bytes(source.shape[0]),
            local=source.is_local or scratch.is_local,
        )
    staged_batches = list(itertools.chain.from_iterable(batches_by_group))
    return StagedSource(scratch, staged_batches, source.shape[1], source.dtype, source.locations)


def _stage_row_group(
    scratch: Scratch, batch_rows: int, source: ParquetSource, row_range: range
) -> list[StagedBatch]:
    """Decode the rows of one row group, and write them to scratch."""
    batches = source.iter_batches(row_range.start, row_range.stop, batch_rows)
    return stage_batches(scratch, f"rows-{row_range.start}", batches)


@contextlib.contextmanager
def open_parquet_file(file: Location) -> Iterator[pq.ParquetFile]:
    """Open a file without read-ahead, and raise `InputError` for Arrow and OS errors."""
    with translate_storage_errors(file), contextlib.ExitStack() as stack:
        try:
            if file.is_local:
                path_or_stream = file.url  # Arrow reads a path without holding the GIL.
            else:
                path_or_stream = stack.enter_context(file.fs.open(file.url, cache_type="none"))
            buffer_size = _LOCAL_BUFFER_BYTES if file.is_local else _REMOTE_BUFFER_BYTES
            yield stack.enter_context(
                pq.ParquetFile(path_or_stream, buffer_size=buffer_size, pre_buffer=False)
            )
        except FileNotFoundError:
            raise InputError(
                f"{file} no longer exists, or is not accessible from this worker."
            ) from None
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{file} cannot be read as Parquet: {error}") from error


def iter_column_batches(
    parquet_file: pq.ParquetFile,
    column_names: Sequence[str],
    batch_rows: int,
    key_values: Mapping[str, pa.Scalar],
    group_indices: list[int] | None = None,
) -> Iterator[list[pa.Array]]:
    """Yield up to `batch_rows` rows at a time, as one array for each of `column_names`, in order.

    The columns in `key_values` are constant. `group_indices` selects row groups, by default all.
    """
    stored_names = [name for name in column_names if name not in key_values]
    for batch in parquet_file.iter_batches(
        batch_size=batch_rows, row_groups=group_indices, columns=stored_names, use_threads=False
    ):
        yield [
            pa.repeat(key_values[name], len(batch)) if name in key_values else batch.column(name)
            for name in column_names
        ]
