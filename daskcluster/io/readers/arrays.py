"""Open arrays whose dimensions have no names: NumPy, SciPy sparse, Dask, Zarr and `.npy`."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse
import zarr
from sklearn.utils import check_array

from daskcluster.data import (
    ArraySource,
    DaskNDSource,
    DaskSource,
    DeviceSource,
    FeatureGrid,
    FlattenedNDSource,
    Grid,
    GridSource,
    IndexedNDSource,
    InputSchema,
    NDSource,
    RegionReader,
    Source,
    SparseSource,
    UnnamedColumns,
    check_array_size,
    copy_region,
    fill_masked,
    is_device_array,
    select_columns,
)
from daskcluster.engine import get_lineage, rechunk_if_needed
from daskcluster.errors import InputError
from daskcluster.io.readers.dask_graphs import check_graph_stores, find_input_locations
from daskcluster.io.readers.npy import NpySource
from daskcluster.io.readers.options import ReadOptions
from daskcluster.io.readers.rows import Rows
from daskcluster.io.readers.zarr_source import ZarrSource


def make_source(array: Any, *, ensure_2d: bool = True) -> Source:
    """Return the source for a Zarr, Dask, GPU, sparse or in-memory array.

    In-memory input is validated by scikit-learn's `check_array`, which receives `ensure_2d`, after
    masked entries become NaN. Raise `InputError` if a Dask array reads a damaged daskcluster store.
    """
    if isinstance(array, zarr.Array):
        return ZarrSource(array)
    if isinstance(array, da.Array):
        check_graph_stores(array)
        locations = find_input_locations(array)
        lineage = get_lineage(array)
        return DaskSource(
            array, locations, task_bytes=lineage.task_bytes, is_local=lineage.is_local
        )
    if is_device_array(array):
        return DeviceSource(array)
    if scipy.sparse.issparse(array):
        return SparseSource(array)
    if isinstance(array, np.ma.MaskedArray):
        array = fill_masked(array)
    array = check_array(array, ensure_all_finite=False, ensure_2d=ensure_2d, allow_nd=True)
    return ArraySource(array)


def get_source_name(source: Source) -> str:
    """Return the name of `source` for the start of an error message."""
    return source.locations[0] if source.locations else "The input"


def check_numeric_array(shape: tuple[int, ...], dtype: np.dtype, name: str) -> None:
    """Raise `InputError` if the array `name` is empty or has no real numeric dtype."""
    if dtype.kind not in "biuf":
        raise InputError(f"{name} has {dtype} values, but real numbers are required.")
    if 0 in shape:
        raise InputError(f"{name} is empty: its shape is {shape}.")


def check_same_scale(dtypes_by_file: Mapping[str, np.dtype]) -> None:
    """Raise `InputError` if some parts of a dataset are quantized integers and others are not.

    Integers of 8 or 16 bits stand for floats only with a scale, which the files do not record.
    """
    for file, dtype in dtypes_by_file.items():
        if dtype.kind not in "iu" or dtype.itemsize > 2:
            continue
        for other_file, other_dtype in dtypes_by_file.items():
            if other_dtype.kind == "f":
                raise InputError(
                    f"{file} has {dtype} values, but {other_file} has {other_dtype}, so their "
                    "scales may differ. Convert all files to one dtype."
                )
        return


def open_array(source: Source, options: ReadOptions) -> Rows:
    """Return the rows of an array with two or more dimensions.

    The last axis indexes the features, unless `options` selects others. If several axes remain,
    they form a grid whose cells are the rows.
    """
    name = get_source_name(source)
    ndim = len(source.shape)
    description = f"{name}, which is an array without named dimensions"
    options.check_supported(description, "features", "feature_dim")
    check_numeric_array(source.shape, source.dtype, name)
    check_array_size(source.shape, source.dtype, name)
    if ndim < 2:
        raise InputError(
            f"{name} has the shape {source.shape}, but needs two dimensions: (n_rows, n_features)."
        )
    feature_dim = _resolve_feature_dim(options, ndim, name)
    schema = InputSchema(feature_dim=feature_dim)
    if isinstance(feature_dim, tuple):
        options.check_supported("an array with a tuple as feature_dim", "feature_dim")
        feature_axes = list(feature_dim)
        sizes = {f"dim_{axis}": source.shape[axis] for axis in feature_axes}
        schema = replace(schema, feature_grid=FeatureGrid(sizes, {}))
    else:
        feature_axes = [ndim - 1 if feature_dim is None else feature_dim % ndim]
    grid_shape = tuple(size for axis, size in enumerate(source.shape) if axis not in feature_axes)
    if ndim > 2 or feature_axes == [0]:
        source = _flatten_to_rows(source, feature_axes)
    n_columns = source.shape[1]
    indices = options.select_indices(
        options.with_fitted_indices(n_columns).features, n_columns, name
    )
    if indices is not None:
        schema = replace(schema, unnamed_columns=UnnamedColumns(n_columns, tuple(indices)))
        source = select_columns(source, np.array(indices))
    return Rows(source, choice=schema, grid=Grid(grid_shape) if len(grid_shape) > 1 else None)


def open_array_with_names(source: Source, names: Sequence[str], options: ReadOptions) -> Rows:
    """Return the rows of an array whose columns are `names`. By default, all are features."""
    indices = options.select_indices(options.requested_features, names, get_source_name(source))
    if indices == list(range(len(names))):
        indices = None
    # Names identify these columns, so indices are neither taken from a fit nor recorded for one.
    unindexed_fit = replace(options.fitted_schema, unnamed_columns=UnnamedColumns())
    rows = open_array(
        source, replace(options, features=indices, exclude=None, fitted_schema=unindexed_fit)
    )
    rows = replace(rows, choice=replace(rows.choice, unnamed_columns=UnnamedColumns()))
    selected = names if indices is None else [names[index] for index in indices]
    return rows.with_feature_names(tuple(selected))


def make_nd_source(source: Source, axes: list[int], n_grid_axes: int) -> NDSource:
    """Return a transposed view of `source` that is read by region.

    `axes` lists the stored axes of the `n_grid_axes` grid dimensions, followed by any feature axis.
    Raise `InputError` unless `source` is a Dask, Zarr or in-memory array or one local `.npy` file.
    """
    if isinstance(source, DaskSource):
        return DaskNDSource(source, axes, n_grid_axes)
    read_into: RegionReader
    boundaries = [np.array([0, length]) for length in source.shape]
    if isinstance(source, ZarrSource):
        read_into = source.reference.read_into
        boundaries = source.axis_boundaries
    elif isinstance(source, ArraySource):
        read_into = functools.partial(copy_region, source.array)
    elif isinstance(source, NpySource) and source.location.is_local:
        read_into = source.read_into
    else:
        raise InputError(
            f"{get_source_name(source)} can only be read with the shape (n_rows, n_features)."
        )
    nd_source = IndexedNDSource(
        read_into,
        source.dtype,
        boundaries,
        axes,
        n_grid_axes,
        has_random_access=not isinstance(source, ZarrSource),
    )
    nd_source.inherit_storage(source)
    return nd_source


def _resolve_feature_dim(
    options: ReadOptions, ndim: int, name: str
) -> int | tuple[int, ...] | None:
    """Return the value of `InputSchema.feature_dim`: the requested or fitted axes, if any.

    It is None for the last axis. Another axis is negative for a matrix and non-negative for a grid,
    so that a model that was fitted on one does not transpose the other.
    """
    is_matrix = ndim == 2
    requested = options.feature_dim
    if requested is None:
        match options.fitted_schema.feature_dim:
            case int(axis) if (axis < 0) == is_matrix:
                requested = axis
            case tuple(axes) if len(axes) < ndim:
                are_valid = all(isinstance(axis, int) and axis < ndim for axis in axes)
                requested = axes if are_valid else tuple(range(ndim - len(axes), ndim))
            case _:
                return None
    if isinstance(requested, tuple):
        feature_axes = tuple(_resolve_axis(axis, ndim, name) for axis in requested)
        if not 0 < len(set(feature_axes)) == len(feature_axes) < ndim:
            raise InputError(
                f"feature_dim={requested} must list distinct axes, and leave one of the {ndim} for "
                "the rows."
            )
        return feature_axes
    feature_axis = _resolve_axis(requested, ndim, name)
    if feature_axis == ndim - 1:
        return None
    return feature_axis - ndim if is_matrix else feature_axis


def _resolve_axis(axis: str | int, ndim: int, name: str) -> int:
    """Return the non-negative axis that `axis`, which is a string on the command line, denotes."""
    if str(axis) not in map(str, range(-ndim, ndim)):
        raise InputError(
            f"{name} has no dimension {axis!r}. Its dimensions have no names, so feature_dim must "
            f"be an integer from 0 to {ndim - 1}."
        )
    return int(axis) % ndim


def _flatten_to_rows(source: Source, feature_axes: list[int]) -> Source:
    """Return a matrix with `feature_axes` as its columns and the other axes as its rows.

    Both are flattened in C order. It is first copied to scratch if its chunks span too many rows.
    """
    grid_axes = [axis for axis in range(len(source.shape)) if axis not in feature_axes]
    axes = [*grid_axes, *feature_axes]
    if axes == sorted(axes) and isinstance(source, ArraySource) and source.array.flags.c_contiguous:
        n_features = math.prod(source.shape[len(grid_axes) :])
        return ArraySource(source.array.reshape(-1, n_features))
    variable = make_nd_source(source, axes, len(grid_axes))
    if len(feature_axes) > 1:
        variable = FlattenedNDSource(variable, len(grid_axes))
    return rechunk_if_needed(GridSource([variable], source.locations))
