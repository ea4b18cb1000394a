"""The interface of all tables, and the part that file tables share."""

import abc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from daskcluster.data import BlockPipeline, InputSchema, Source, UnnamedColumns
from daskcluster.errors import InputError
from daskcluster.io.readers.identifiers import is_row_number_name
from daskcluster.io.readers.options import ReadOptions, normalize_name
from daskcluster.io.readers.rows import Rows
from daskcluster.io.readers.tables.column_kind import ColumnKind
from daskcluster.io.storage import Location

#: The number of leading rows that decide whether a column of strings holds numbers
HEAD_ROWS = 1000

# The keys under which fsspec's file systems report the size, modification time and entity tag
_FILE_VERSION_KEYS = ("size", "mtime", "ETag", "etag")


class Table(abc.ABC):
    """An input with named columns, of which some are features.

    Attributes
    ----------
    column_names : list of str
        The columns, in order. A table of several files has those of its first file.
    display_name : str
        What error messages call the table.
    locations : tuple of str
        The URLs that the table reads, which no output may overlap.
    has_header : bool
        False if `column_names` are only the indices "0", "1" and so on.
    user_na_values : tuple of str or None
        The value of ``csv_options["na_values"]``, or None if the table is not CSV.
    partition_lengths : tuple of int or None
        For a Dask dataframe whose features are open, the number of rows in each partition.
    """

    column_names: list[str]
    display_name: str
    locations: tuple[str, ...] = ()
    has_header: bool = True
    user_na_values: tuple[str, ...] | None = None
    partition_lengths: tuple[int, ...] | None = None
    #: The column names of all files, with repetitions
    _all_column_names: Sequence[str] = ()

    @abc.abstractmethod
    def open_features(self, options: ReadOptions) -> Rows:
        """Select the feature columns according to `options`, and open them as numeric rows."""

    @abc.abstractmethod
    def iter_batches(self, column_names: Sequence[str], *, infer_types: bool) -> Iterator[Any]:
        """Yield the given columns as Arrow tables, in row order.

        With `infer_types`, a CSV column whose values are all plain numbers gets a numeric type.
        Otherwise it stays text, as written. Other formats have types of their own.
        """

    @abc.abstractmethod
    def _get_column_kind(self, column_name: str) -> ColumnKind:
        """Return whether a column that can be a feature holds lists, floats or other numbers."""

    @property
    def file_bytes(self) -> int:
        """The total size of the table's files, which is 0 for a dataframe."""
        return 0

    def check_unchanged(self) -> None:  # noqa: B027  (only tables in files can change)
        """Raise `InputError` if the table has changed since it was opened."""

    def iter_dictionary_encoded(self, column_name: str) -> Iterator[tuple[list[Any], np.ndarray]]:
        """Yield the distinct values of each batch of a column, and each row's index into them.

        Strings are trimmed, and null is the value None. Raises `InputError` for a nested type.
        """
        from daskcluster.io.readers.tables.arrow_types import encode_as_dictionary

        for batch in self.iter_batches([column_name], infer_types=False):
            yield encode_as_dictionary(batch[column_name].combine_chunks(), column_name)

    def _select_features(
        self, options: ReadOptions, get_exclusion_reason: Callable[[str], str]
    ) -> InputSchema:
        """Select the requested columns, or else all that can be features.

        ``get_exclusion_reason(column_name)`` says why a column is not a feature by default, or
        returns an empty string if it is one. Columns that the first file lacks are reported in
        ``left_out``. If exactly one of the usable columns holds vectors, it is the only default.
        """

        def explain_exclusion(name: str) -> str:
            reason = get_exclusion_reason(name)
            if not reason and is_row_number_name(name) and self._get_column_kind(name) == "other":
                return "id"
            return reason

        if not self.has_header:
            options = options.drop_fitted_names().with_fitted_indices(len(self.column_names))
        schema = options.select_features(self.column_names, explain_exclusion, self.display_name)
        if options.requested_features is None:
            schema = self._prefer_vector_column(schema)
        first_file_names = {normalize_name(name) for name in self.column_names}
        left_out = dict(schema.left_out)
        for name in self._all_column_names:
            if normalize_name(name) not in first_file_names:
                left_out[name] = "not in the first file"
        if not self.has_header:
            indices = map(self.column_names.index, schema.used) if options.selects_features else ()
            columns = UnnamedColumns(len(self.column_names), tuple(indices))
            schema = replace(schema, unnamed_columns=columns)
        return replace(schema, left_out=left_out)

    def _prefer_vector_column(self, schema: InputSchema) -> InputSchema:
        """Return `schema` with only its vector column, if it has exactly one.

        Other numbers beside an embedding are metadata, whose larger scales would dominate it.
        """
        vector_names = [name for name in schema.used if self._get_column_kind(name) == "vector"]
        if len(vector_names) != 1:
            return schema
        other_names = [name for name in schema.used if name not in vector_names]
        left_out = {**schema.left_out, **dict.fromkeys(other_names, "beside a vector column")}
        return InputSchema(tuple(vector_names), left_out)

    def _make_rows(
        self, source: Source, schema: InputSchema, int64_features: tuple[int, ...]
    ) -> Rows:
        """Return the `Rows` of a source that holds the selected columns.

        `int64_features` indexes the features that may hold integers that float64 rounds.
        Raises `InputError` if `source` has no rows.
        """
        n_rows, n_features = source.shape
        if n_rows == 0:
            raise InputError(f"{self.display_name} is empty: it has no rows.")
        feature_names = None
        if not self.has_header:
            schema = replace(schema, used=())
        elif len(schema.used) == n_features:  # A list column expands to unnamed features.
            feature_names = schema.used
        return Rows(
            source,
            pipeline=BlockPipeline(int64_features=int64_features),
            feature_names=feature_names,
            choice=schema,
            table=self,
        )


class FileTable(Table):
    """A table in one or more files.

    The files are read again for the columns that are written beside results, so their versions
    are recorded when the table is opened.
    """

    def __init__(self, files: list[Location], locations: tuple[str, ...]) -> None:
        self.files = files
        self.locations = locations
        self.display_name = files[0].url
        self._file_versions = [_read_file_version(file) for file in files]

    @property
    def file_bytes(self) -> int:
        """The total size of the table's files."""
        return sum(file.fs.size(file.url) for file in self.files)

    def check_unchanged(self) -> None:
        """Raise `InputError` if a file's size, modification time or entity tag has changed."""
        for file, version in zip(self.files, self._file_versions, strict=True):
            if _read_file_version(file) != version:
                raise InputError(
                    f"The input {file} changed after it was opened, so its rows cannot be "
                    "matched with the results. Fit or predict again."
                )


def _read_file_version(file: Location) -> tuple[Any, ...]:
    """Return a value that changes when the file is rewritten."""
    file_info = file.fs.info(file.url)
    return tuple(file_info.get(key) for key in _FILE_VERSION_KEYS)
