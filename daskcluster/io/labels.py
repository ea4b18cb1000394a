"""Open cluster or class labels of any type and in any container, and attach them to a dataset."""

import functools
import math
import os
import re
import unicodedata
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
import zarr

from daskcluster.constants import MIB, MISSING
from daskcluster.data import (
    NULL_CODE,
    ArraySource,
    Dataset,
    EncodedLabels,
    Grid,
    MappedSource,
    PlaceholderSource,
    ensure_known_chunks,
    select_columns,
)
from daskcluster.engine import StagedSource, stage_batches
from daskcluster.errors import InputError
from daskcluster.io.aligned import align_with_rows
from daskcluster.io.readers import (
    TABLE_FORMATS,
    ReadOptions,
    Rows,
    ZarrSource,
    detect_file_format,
    format_list,
    get_anndata_encoding,
    make_source,
    normalize_name,
    open_file_source,
    open_file_table,
    open_zarr_values,
    read_h5ad_obs_column,
    resolve_feature_indices,
    split_h5ad_path,
)
from daskcluster.io.readers.tables import Table
from daskcluster.io.storage import Location, check_complete, get_metadata, resolve_input_location
from daskcluster.runtime import open_context

# An integer that fits in int64. pandas writes "1.0" in a column that has missing values.
_INTEGER_PATTERN = re.compile(r"(0|-?[1-9]\d{0,17})(\.0*)?")
# Strings that denote a missing label in CSV. "None" and "-", which denote a missing number, are not
# among them, because they are plausible class names.
_NULL_STRINGS = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
# The table writers repeat the prefix until the name differs from those of the copied columns.
_LABEL_COLUMN_PATTERN = re.compile(r"(daskcluster_)*label")
_MAX_IN_MEMORY_TABLE_BYTES = 16 * MIB  # For a smaller table, a column's codes stay in memory.


class LabelInput(NamedTuple):
    """Labels that have been opened, but not yet aligned with a dataset.

    Attributes
    ----------
    values : Source or xarray.DataArray
        The labels in their stored shape, or their codes if there are `categories`.
    categories : ndarray or None
        The label for each code. Negative codes are null.
    column : str
        The name of the table column that the labels come from, if any.
    is_fit_result : bool
        Whether the labels come from a fitted model, or from a result of `daskcluster fit`.
    missing_label : int or None
        The value that denotes a row without a label.
    """

    values: Any
    categories: np.ndarray | None = None
    column: str = ""
    is_fit_result: bool = False
    missing_label: int | None = MISSING


def attach_labels[DatasetT: Dataset](
    dataset: DatasetT, labels: Any, name: str = "labels"
) -> DatasetT:
    """Return `dataset` with one more label source. Passes skip the rows whose label is null.

    `labels` is anything that `open_labels` accepts. `name` identifies it in error messages.
    """
    label_input = open_labels(labels)
    source = align_with_rows(dataset, label_input.values, name)
    encode: Any = EncodedLabels.from_array
    if label_input.categories is not None:
        encode = functools.partial(EncodedLabels.from_codes, label_input.categories)
    encoded_source = MappedSource(source, (), np.int64, encode, label_input.missing_label)
    return replace(dataset, labels=(*dataset.labels, encoded_source))


def make_label_dataset(**labels_by_name: Any) -> Rows:
    """Return a placeholder dataset, with each argument attached as labels, in order.

    Raise `InputError` if the labels are empty or differ in size.
    """
    label_inputs = {name: open_labels(labels) for name, labels in labels_by_name.items()}
    values_by_name = {name: label_input.values for name, label_input in label_inputs.items()}
    shape = _find_common_shape(values_by_name)
    first_values = next(iter(values_by_name.values()))
    grid = None
    if getattr(first_values, "dims", ()) and first_values.shape == shape:
        grid = Grid(shape, first_values.dims, first_values.coords)
    elif len(shape) > 1:
        grid = Grid(shape)

    rows = Rows(PlaceholderSource(math.prod(shape)), grid=grid)
    for name, label_input in label_inputs.items():
        rows = attach_labels(rows, label_input, name)
    return replace(rows, source=PlaceholderSource(rows.n_rows, rows.labels))


def _find_common_shape(values_by_name: dict[str, Any]) -> tuple[int, ...]:
    """Return the shape with the most axes longer than 1. Raise unless all sizes are equal."""
    (first_name, first_values), *other_items = values_by_name.items()
    shape = tuple(first_values.shape)
    if not math.prod(shape):
        raise InputError(f"There are no labels: {first_name} is empty.")
    if len(shape) == 2 and shape[1] == 1:
        shape = shape[:1]
    for name, values in other_items:
        if math.prod(values.shape) != math.prod(shape):
            raise InputError(f"{name} has the shape {values.shape}, but {first_name} has {shape}.")
        shape = max(shape, tuple(values.shape), key=lambda lengths: sum(n > 1 for n in lengths))
    return shape


def open_labels(labels: Any, missing_label: int | None = MISSING) -> LabelInput:
    """Open the labels in a fitted model, path, Zarr node, array, series or one-column dataframe.

    `missing_label` is the value that denotes a row without a label. It applies only to an in-memory
    array that is masked or not numeric, which is encoded here. The result's own `missing_label`,
    which applies when labels are read, is `MISSING` regardless. A `LabelInput` is returned
    unchanged.
    """
    if isinstance(labels, LabelInput):
        return labels
    if hasattr(labels, "labels_"):
        return open_labels(labels.labels_)._replace(is_fit_result=True)
    if labels is None or hasattr(labels, "fit"):
        raise InputError(
            f"{labels!r} has no labels. Pass a fitted model, its labels_, or the result of predict."
        )
    if isinstance(labels, str | os.PathLike):
        return _open_stored_labels(resolve_input_location(labels))
    if isinstance(labels, zarr.Array | zarr.Group):
        return _open_zarr_labels(labels)
    if hasattr(labels, "to_dask_array"):
        labels = _convert_dask_column(labels)
    if hasattr(labels, "dims"):
        return LabelInput(labels)
    if isinstance(labels, da.Array):
        return LabelInput(make_source(ensure_known_chunks(labels)))
    if dask.is_dask_collection(labels):
        raise TypeError(f"A lazy {type(labels).__name__} cannot be read as labels.")
    return _open_in_memory_labels(labels, missing_label)


def open_true_labels(labels: Any) -> LabelInput:
    """Open ground-truth labels, in which the value `MISSING` is an ordinary class.

    In the labels of a fitted model or of a `daskcluster fit` result, it still denotes no label.
    """
    label_input = open_labels(labels, missing_label=None)
    return label_input if label_input.is_fit_result else label_input._replace(missing_label=None)


def read_label_column(table: Table, name: str) -> LabelInput:
    """Read the column `name` of `table` once, and return it as dictionary-encoded labels.

    The codes are stored in scratch. Labels that are all integers in text form become int64. Warn if
    two labels differ only in case, Unicode form, surrounding whitespace or trailing periods.
    """
    (index,) = resolve_feature_indices(name, table.column_names, table.display_name)
    column = table.column_names[index]
    null_values: set[str | None] = {None}
    if table.user_na_values is not None:  # Only a text format needs strings to denote null.
        null_values.update(_NULL_STRINGS, table.user_na_values)
    codes_by_label: dict[Any, int] = {}

    def encode_label(label: Any) -> int:
        if label in null_values:
            return NULL_CODE
        return codes_by_label.setdefault(label, len(codes_by_label))

    def iter_code_batches() -> Iterator[np.ndarray]:
        for batch_labels, batch_codes in table.iter_dictionary_encoded(column):
            code_map = np.array([encode_label(label) for label in batch_labels], np.int32)
            yield code_map[batch_codes][:, None]

    in_memory = table.file_bytes < _MAX_IN_MEMORY_TABLE_BYTES
    with (
        open_context() as context,
        context.open_scratch(local=False, in_memory=in_memory) as scratch,
    ):
        batches = stage_batches(scratch, "labels", iter_code_batches())
    _warn_about_similar_labels(
        column, [label for label in codes_by_label if isinstance(label, str)]
    )
    codes = select_columns(StagedSource(scratch, batches, 1, np.int32, table.locations), 0)
    categories = _parse_integer_categories(np.array(list(codes_by_label), object))
    return LabelInput(codes, categories, column)


def read_default_label_column(table: Table) -> LabelInput:
    """Read the label column that daskcluster has written to `table`, or else its only column."""
    return read_label_column(table, find_default_label_column(table))


def find_default_label_column(table: Table) -> str:
    """Return the name of the column that `read_default_label_column` reads."""
    names = table.column_names
    candidates = [name for name in names if _LABEL_COLUMN_PATTERN.fullmatch(normalize_name(name))]
    if not candidates and len(names) > 1:
        raise InputError(
            f"{table.display_name} has no column 'label'. It has {format_list(names)}. "
            "Pass the column itself, or on the command line FILE:COLUMN."
        )
    # The written column follows any input column that is also named "label".
    return (candidates or names)[-1]


def _convert_dask_column(column: Any) -> da.Array:
    """Return a Dask series, or a Dask dataframe with one column, as a Dask array."""
    if column.ndim > 1:
        if len(column.columns) > 1:
            raise InputError(f"Labels must be one column, not {format_list(column.columns)}.")
        column = column[column.columns[0]]
    if not isinstance(column.dtype, np.dtype):  # A nullable, categorical or Arrow dtype
        column = column.astype(float if column.dtype.kind in "biuf" else object)
    return column.to_dask_array(lengths=True)


def _open_in_memory_labels(labels: Any, missing_label: int | None) -> LabelInput:
    """Open a pandas series or an array-like. Anything but plain numbers is encoded now."""
    if hasattr(labels, "factorize"):
        codes, categories = labels.factorize()
        return LabelInput(ArraySource(codes), np.asarray(categories))
    array = np.asanyarray(labels)
    if array.dtype.kind in "biuf" and not np.ma.is_masked(array):
        return LabelInput(ArraySource(np.asarray(array)))
    # Without the object dtype, a NaN in a list of strings would become the string "nan".
    items = array if isinstance(labels, np.ndarray) else np.array(labels, object)
    encoded = EncodedLabels.from_array(items, missing_label, infer_numeric=True)
    return LabelInput(ArraySource(encoded.codes.reshape(array.shape)), encoded.categories)


def _open_stored_labels(location: Location) -> LabelInput:
    """Open the labels in a Zarr store, in `.npy`, NetCDF or `.h5ad` files, or in a table."""
    h5ad_path = split_h5ad_path(location)
    if h5ad_path is not None:
        file, path = h5ad_path
        labels = _open_in_memory_labels(read_h5ad_obs_column(file, path.removeprefix("obs/")), None)
        if labels.categories is None:
            return labels
        return labels._replace(categories=_parse_integer_categories(labels.categories))
    node = location.open_node()
    if node is not None:
        return _open_zarr_labels(node, location)
    if detect_file_format(location) not in TABLE_FORMATS:
        return LabelInput(open_file_source(location))
    return read_default_label_column(open_file_table(location, ReadOptions()))


def _open_zarr_labels(node: Any, location: Location | None = None) -> LabelInput:
    """Open a Zarr array, an AnnData column, or the labels in a result of `daskcluster fit`."""
    check_complete(node, location or "The store")
    encoding = get_anndata_encoding(node)
    if encoding == "categorical":
        categories = _parse_integer_categories(node["categories"][:])
        return LabelInput(ZarrSource(node["codes"]), categories)
    if str(encoding).startswith("nullable"):
        values = np.ma.array(node["values"][:], mask=node["mask"][:])
        return _open_in_memory_labels(values, missing_label=None)
    if isinstance(node, zarr.Group) and get_metadata(node).get("kind") == "result":
        if "labels" not in node:
            raise InputError(f"{location or 'The result'} has no labels.")
        return LabelInput(open_zarr_values(node["labels"]), is_fit_result=True)
    return LabelInput(open_zarr_values(node))


def _parse_integer_categories(categories: np.ndarray) -> np.ndarray:
    """Return `categories` as int64 if all are integers in text form, and otherwise unchanged.

    Text files and AnnData store cluster labels as strings, including `NOISE` and `MISSING`.
    """
    labels = categories.tolist()
    if all(isinstance(label, str) and _INTEGER_PATTERN.fullmatch(label) for label in labels):
        return np.array([int(label.partition(".")[0]) for label in labels], np.int64)
    return categories


def _warn_about_similar_labels(column: str, labels: list[str]) -> None:
    """Warn once if two labels are equal after normalization.

    Normalization removes differences in case, Unicode form, surrounding whitespace and trailing
    periods. Such labels are not merged, because they may differ on purpose, as gene names do.
    """
    labels_by_key: dict[str, str] = {}
    for label in labels:
        key = normalize_name(unicodedata.normalize("NFKC", label)).rstrip(".")
        similar_label = labels_by_key.setdefault(key, label)
        if similar_label != label:
            warnings.warn(
                f"The column {column!r} has both {similar_label!r} and {label!r}, which count as "
                "two different labels.",
                stacklevel=2,
            )
            return
