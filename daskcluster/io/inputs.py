"""`daskcluster.open`, which turns any supported input into `Rows`."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from daskcluster.data import Dataset, FeatureDim, check_feature_count, is_wide_integer
from daskcluster.engine import get_lineage
from daskcluster.errors import InputError
from daskcluster.io.features import attach_feature_weights, drop_missing_features
from daskcluster.io.readers import (
    NO_FITTED_SCHEMA,
    ReadOptions,
    Rows,
    dispatch_reader,
    format_exclusions,
    format_list,
    get_source_name,
    open_stored_values,
)
from daskcluster.io.schema_alignment import align_with_schema
from daskcluster.io.storage import resolve_input_location
from daskcluster.runtime import with_context

logger = logging.getLogger("daskcluster")

# Every task carries the feature names for its error messages, unless there are more than this.
_MAX_FEATURE_NAMES_IN_TASKS = 1024


def open(
    source: Any,
    *,
    features: Any = None,
    exclude: Any = None,
    feature_dim: FeatureDim | list[str | int] = None,
    feature_weights: Any = None,
    select: Mapping[str, Any] | None = None,
    missing: Literal["error", "skip"] = "error",
    csv_options: Mapping[str, Any] | None = None,
    fill_values: Literal["missing", "data"] | None = None,
    storage_options: dict[str, Any] | None = None,
) -> Rows:
    """Open data as a matrix of shape (n_rows, n_features), without loading it.

    Estimators call this on their input. Call it yourself to set its options, or to reuse its work
    in several fits.

    Parameters
    ----------
    source : path, URL, list of paths, array, dataframe, xarray object or Rows
        A path or URL names a Zarr array or group, or a file, directory or glob of `.npy`, `.npz`,
        vector, NetCDF, Parquet or CSV files. A list of paths concatenates such files.
    features : names, indices or boolean mask, optional
        The columns, variables or genes to use. For an AnnData store it can also be the path of a
        boolean column, such as "var/highly_variable". By default, all numeric columns or variables
        are used, except identifiers and coordinate bounds.
    exclude : names or indices, optional
        The columns, variables or genes to leave out.
    feature_dim : str, int, or a tuple of those, optional
        The dimension of a grid that indexes the features. Each cell of the other dimensions is one
        row. "variable" makes each variable of a dataset one feature. With a tuple such as
        `("lat", "lon")`, the features are the cells of those dimensions, except cells that are
        missing in every row. If there are any, finding them takes one pass.
    feature_weights : array-like, dict, DataArray, path or "cos-latitude", optional
        The weight of each feature in squared distances. Values are multiplied by its square root
        as they are read. A dict gives weights by name, with 1 for the other features.
    select : dict, optional
        A coordinate value, or a range that includes both ends, for some dimensions of a grid:
        `{"depth": slice(0, 1000)}`. Times can be dates such as "1990-06", and longitudes wrap
        around.
    missing : {"error", "skip"}, default="error"
        What to do with a row that has inf, or NaN in only some features. A row that is all NaN is
        always skipped. Skipped rows get the label `daskcluster.MISSING`.
    csv_options : dict, optional
        For a text file or a workbook, any of "separator", "decimal", "thousands", "header",
        "skip_rows", "na_values", "encoding" and "sheet".
    fill_values : {"missing", "data"}, optional
        What the fill value of a Zarr array means. Without this, reading an ambiguous one raises an
        error: a nonzero value if chunks may be absent, or 0 in a grid of Zarr format 2.
    storage_options : dict, optional
        Passed to the fsspec file system of a URL.

    Returns
    -------
    Rows
        The input in the form that every estimator accepts as `X`.

    Notes
    -----
    Input that is slow to read by rows is copied to scratch storage once, by this call. That applies
    to CSV files, Dask dataframes, and grids or Parquet files whose chunks span too many rows.

    Examples
    --------
    >>> open([[1.0, 2.0], [3.0, float("nan")]], missing="skip").sample(5)
    array([[1., 2.]])
    """
    if missing not in ("error", "skip"):
        raise InputError(f"missing must be 'error' or 'skip', not {missing!r}.")
    if fill_values not in ("missing", "data", None):
        raise InputError(f"fill_values must be 'missing', 'data' or None, not {fill_values!r}.")
    options = ReadOptions(
        features=features,
        exclude=exclude,
        feature_dim=tuple(feature_dim) if isinstance(feature_dim, list) else feature_dim,
        feature_weights=feature_weights,
        select=select or None,
        skip_missing=missing == "skip",
        csv_options=csv_options or None,
        fill_values=fill_values,
        storage_options=storage_options,
    )
    return open_with_options(source, options)


@with_context
def open_with_options(data: Any, options: ReadOptions) -> Rows:
    """Open `data` as `open` does, with the options given as `ReadOptions`.

    A `Dataset` is not opened again: only `skip_missing` and `feature_weights` apply to it, and the
    other options raise `InputError`. Unless the options select features, the rows are aligned with
    `fitted_schema`.
    """
    fitted_schema = options.fitted_schema
    changes_features = options.selects_features or fitted_schema.unnamed_columns.feature_indices
    if not changes_features and options.select is None and options.feature_weights is None:
        # A lazy transform is applied to each block of its input, instead of through its graph.
        transformed_dataset = get_lineage(data).dataset
        if transformed_dataset is not None:
            data = transformed_dataset
    if isinstance(data, Dataset):
        options.check_supported("rows that are open already")
        skip_missing = data.pipeline.skip_missing or options.skip_missing
        pipeline = replace(data.pipeline, skip_missing=skip_missing)
        parsing = replace(data.choice.parsing, skip_missing=skip_missing)
        schema = replace(data.choice, parsing=parsing)
        rows = replace(Rows.from_dataset(data), pipeline=pipeline, choice=schema)
    else:
        rows = _read_rows(data, options)
        uses_fitted_cells = fitted_schema.has_cell_features and not options.selects_features
        if rows.choice.has_cell_features and not uses_fitted_cells:
            rows = drop_missing_features(rows)
    if options.feature_weights is not None:
        rows = attach_feature_weights(rows, options.feature_weights)
    if fitted_schema is NO_FITTED_SCHEMA or options.selects_features:
        return rows
    return align_with_schema(rows, fitted_schema)


def _read_rows(data: Any, options: ReadOptions) -> Rows:
    """Open `data` with its reader, and complete the settings that no reader sets."""
    rows = dispatch_reader(data, options)
    check_feature_count(rows.n_features, get_source_name(rows.source))
    if rows.choice.left_out:
        excluded = format_exclusions(rows.choice.left_out)
        logger.info("Using %s. Excluded: %s", format_list(rows.choice.used), excluded)
    int64_features = rows.pipeline.int64_features
    # A masked array has been converted to floats by now, so its own dtype is checked too.
    if is_wide_integer(rows.source.dtype) or is_wide_integer(getattr(data, "dtype", None)):
        int64_features = range(rows.n_features)
    feature_names = rows.feature_names or ()
    pipeline = replace(
        rows.pipeline,
        skip_missing=options.skip_missing,
        feature_names=feature_names if rows.n_features <= _MAX_FEATURE_NAMES_IN_TASKS else (),
        grid_shape=rows.grid.shape if rows.grid else (),
        int64_features=int64_features,
    )
    parsing = replace(
        rows.choice.parsing, skip_missing=options.skip_missing, fill_values=options.fill_values
    )
    schema = replace(rows.choice, is_order_explicit=options.has_feature_order, parsing=parsing)
    return replace(rows, pipeline=pipeline, choice=schema)


def read_small_array(path: str) -> np.ndarray:
    """Load all of a stored array that fits in memory, such as initial centers."""
    stored = open_stored_values(resolve_input_location(path))
    if hasattr(stored, "dims"):
        return stored.values
    if not stored.shape:
        raise InputError(f"{path} contains a scalar, but an array is required.")
    return stored.read(0, stored.shape[0])
