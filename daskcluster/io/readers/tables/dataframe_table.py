"""Tables in pandas and Dask dataframes.

A pandas dataframe whose columns have numeric NumPy dtypes is read without pyarrow, so
`pandas_conversion` is imported only where it is needed.

In this module, a *partition* is that of a Dask dataframe, not the row range of a pass.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import dask
import numpy as np
from dask.task_spec import TaskRef

from daskcluster.constants import MIB
from daskcluster.data import ArraySource, find_feature_indices, get_working_dtype, is_wide_integer
from daskcluster.engine import StagedBatch, StagedSource, stage_batches
from daskcluster.errors import InputError
from daskcluster.io.readers.options import ReadOptions, format_list
from daskcluster.io.readers.rows import Rows
from daskcluster.io.readers.tables.base import Table
from daskcluster.io.readers.tables.column_kind import ColumnKind
from daskcluster.runtime import Scratch, open_context

if TYPE_CHECKING:
    from daskcluster.io.readers.tables.row_parser import RowParser

#: The number of rows that are converted to Arrow at a time, and from which types are inferred
_BATCH_ROWS = 2**16
#: The memory that is assumed for computing one partition, since Dask does not know its size
_ASSUMED_PARTITION_BYTES = 256 * MIB


def open_dataframe_table(source: Any) -> Table | None:
    """Return the table of a dataframe or of a stream of Arrow record batches, or else None."""
    if not hasattr(source, "iloc"):
        if hasattr(source, "collect_batches"):  # A lazy Polars frame
            source = source.collect_batches()
        elif not hasattr(source, "__arrow_c_stream__") or _is_single_column(source):
            return None
        from daskcluster.io.readers.tables.arrow_table import open_arrow_table

        return open_arrow_table(source)
    if not hasattr(source, "columns"):
        return None
    return _DaskTable(source) if dask.is_dask_collection(source) else _PandasTable(source)


def _is_single_column(source: Any) -> bool:
    """Return whether an object with the Arrow stream interface is a series or a chunked array."""
    return hasattr(source, "dtype") or hasattr(source, "num_chunks")


class _DataFrameTable(Table):
    """A shallow copy of a dataframe, with its column names as strings."""

    display_name = "The dataframe"

    def __init__(self, dataframe: Any) -> None:
        self.column_names = [str(name) for name in dataframe.columns]
        self.has_header = list(dataframe.columns) != list(range(len(self.column_names)))
        if len(set(self.column_names)) < len(self.column_names):
            raise InputError(f"A column name is repeated in {format_list(self.column_names)}.")
        # With copy-on-write, this is a snapshot: if the user later sorts the dataframe in place,
        # its ids still match the rows of the results.
        self._dataframe = dataframe.copy(deep=False)
        self._dataframe.columns = self.column_names


class _PandasTable(_DataFrameTable):
    """A pandas dataframe, whose features are converted to one array in memory."""

    def open_features(self, options: ReadOptions) -> Rows:
        """Select the features, and convert them to an array."""
        options.check_supported("a dataframe", "features")
        schema = self._select_features(
            options, lambda name: _get_exclusion_reason(self._dataframe[name])
        )
        features = self._dataframe[list(schema.used)]
        if all(_is_numpy_numeric(dtype) for dtype in features.dtypes):
            values = _convert_numeric_columns(features)
            is_wide = [is_wide_integer(dtype) for dtype in features.dtypes]
            int64_features = find_feature_indices(is_wide)
        else:
            from daskcluster.io.readers.tables import pandas_conversion

            parser = pandas_conversion.infer_parser(
                features, _BATCH_ROWS, skip_missing=options.skip_missing
            )
            values = pandas_conversion.parse_dataframe(parser, features, 0, "the dataframe")
            int64_features = parser.int64_features
        return self._make_rows(ArraySource(values), schema, int64_features)

    def _get_column_kind(self, column_name: str) -> ColumnKind:
        return _get_series_kind(self._dataframe[column_name])

    def iter_batches(self, column_names: Sequence[str], *, infer_types: bool) -> Iterator[Any]:
        """Yield the given columns as one Arrow table."""
        from daskcluster.io.readers.tables import pandas_conversion

        yield pandas_conversion.convert_to_arrow_table(self._dataframe[list(column_names)])


class _StagedFeatures(NamedTuple):
    """The copy of a Dask dataframe's features in scratch, and the parser that produced it."""

    source: StagedSource
    parser: RowParser

    def check_row_order(self, partition: Any, start: int) -> None:
        """Raise `InputError` unless a recomputed partition equals the staged rows from `start`."""
        from daskcluster.io.readers.tables import pandas_conversion

        features = partition[list(self.parser.column_names)]
        rows = pandas_conversion.parse_dataframe(self.parser, features, start, "the dataframe")
        staged_rows = self.source.read(start, start + len(partition))
        if not np.array_equal(rows, staged_rows, equal_nan=True):
            raise InputError(
                "The Dask dataframe returns its rows in a different order each time that it is "
                "computed, so its columns cannot be matched with the results. Persist it, or "
                "write it to Parquet first."
            )


class _DaskTable(_DataFrameTable):
    """A Dask dataframe, whose features are staged in scratch.

    Its partitions have unknown lengths and may be expensive to compute, as when they are parsed
    from CSV, so passes read the copy instead.
    """

    _staged_features: _StagedFeatures | None = None

    def open_features(self, options: ReadOptions) -> Rows:
        """Select the features from the first rows, and stage them, with a task per partition."""
        from daskcluster.io.readers.tables import pandas_conversion

        options.check_supported("a dataframe", "features")
        head = self._head
        schema = self._select_features(options, lambda name: _get_exclusion_reason(head[name]))
        feature_columns = list(schema.used)
        parser = pandas_conversion.infer_parser(
            head[feature_columns], _BATCH_ROWS, skip_missing=options.skip_missing
        )
        partitions = _list_partitions(self._dataframe[feature_columns])
        with open_context() as context, context.open_scratch(local=False) as scratch:
            batches_by_partition = context.map(
                _stage_partition,
                range(len(partitions)),
                [TaskRef(partition.key) for partition in partitions],
                shared=(scratch, parser),
                label="Reading partitions",
                row_counts=[1] * len(partitions),  # Their lengths are unknown.
                graph=partitions[0].__dask_graph__(),  # All partitions share one graph.
                task_bytes=_ASSUMED_PARTITION_BYTES,
                local=scratch.is_local,
            )
        self.partition_lengths = tuple(
            sum(n_rows for _, n_rows in batches) for batches in batches_by_partition
        )
        staged_batches = list(itertools.chain.from_iterable(batches_by_partition))
        source = StagedSource(scratch, staged_batches, parser.n_features, parser.dtype, ())
        self._staged_features = _StagedFeatures(source, parser)
        return self._make_rows(source, schema, parser.int64_features)

    def iter_batches(self, column_names: Sequence[str], *, infer_types: bool) -> Iterator[Any]:
        """Compute the given columns, and yield each partition as an Arrow table.

        If the features have been staged, they are computed again too, to verify the row order.
        """
        from daskcluster.io.readers.tables import pandas_conversion

        staged_features = self._staged_features
        feature_columns = () if staged_features is None else staged_features.parser.column_names
        computed_columns = list(dict.fromkeys([*column_names, *feature_columns]))
        start = 0
        for delayed_partition in _list_partitions(self._dataframe[computed_columns]):
            partition = delayed_partition.compute()
            if len(partition) == 0:
                continue
            if staged_features is not None:
                staged_features.check_row_order(partition, start)
            start += len(partition)
            yield pandas_conversion.convert_to_arrow_table(partition[list(column_names)])

    def _get_column_kind(self, column_name: str) -> ColumnKind:
        return _get_series_kind(self._head[column_name])

    @functools.cached_property
    def _head(self) -> Any:
        """The first rows of the first nonempty partition, as a pandas dataframe.

        If all columns have numeric NumPy dtypes, nothing is computed and the result has no rows.
        """
        dtypes = self._dataframe.dtypes
        if all(_is_numpy_numeric(dtype) for dtype in dtypes):
            import pandas

            return pandas.DataFrame(columns=self.column_names).astype(dtypes)
        for partition in self._dataframe.to_delayed():
            head = partition.head(_BATCH_ROWS).compute()
            if len(head) > 0:
                break
        return head


def _list_partitions(dataframe: Any) -> list[Any]:
    """Return the partitions of a Dask dataframe as delayed objects, with a deterministic shuffle.

    The other shuffle methods order rows differently each time, but weights and ids are computed
    separately from the features.
    """
    with dask.config.set({"dataframe.shuffle.method": "tasks"}):
        return list(dataframe.to_delayed())


def _stage_partition(
    scratch: Scratch, parser: RowParser, partition_index: int, partition: Any
) -> list[StagedBatch]:
    """Parse a partition in batches, and write them to scratch."""
    from daskcluster.io.readers.tables import pandas_conversion

    source_name = f"partition {partition_index}"
    batches = (
        pandas_conversion.parse_dataframe(
            parser, partition.iloc[start : start + _BATCH_ROWS], start, source_name
        )
        for start in range(0, len(partition), _BATCH_ROWS)
    )
    return stage_batches(scratch, f"partition-{partition_index}", batches)


def _is_numpy_numeric(dtype: Any) -> bool:
    """Return whether a column's dtype is a boolean or numeric NumPy dtype, not a pandas one."""
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _convert_numeric_columns(dataframe: Any) -> np.ndarray:
    """Return numeric NumPy columns as one array, which is cast to floats if their dtypes differ."""
    if dataframe.dtypes.nunique() == 1:
        return dataframe.to_numpy()
    working_dtypes = {get_working_dtype(dtype) for dtype in dataframe.dtypes}
    return dataframe.to_numpy(np.result_type(*working_dtypes))


def _get_series_kind(series: Any) -> ColumnKind:
    if series.dtype.kind != "O":
        return "float" if series.dtype.kind == "f" else "other"
    from daskcluster.io.readers.tables import pandas_conversion

    return pandas_conversion.get_series_kind(series)


def _get_exclusion_reason(series: Any) -> str:
    """Return why a column is not a feature by default, or "" if it is one."""
    if _is_numpy_numeric(series.dtype):
        return ""
    if series.dtype.name == "category":
        return "categories"
    from daskcluster.io.readers.tables import pandas_conversion

    return pandas_conversion.get_series_exclusion_reason(series, _BATCH_ROWS)
