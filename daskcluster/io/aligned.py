"""Open inputs that have one value for each row, such as weights, and align them with the rows.

For gridded input, values are matched by dimension name and coordinate if they have those, and are
broadcast along the dimensions that they lack.
"""

import functools
import numbers
import os
from typing import Any

import dask.array as da
import numpy as np
import zarr

from daskcluster.data import (
    ArraySource,
    DaskNDSource,
    DaskSource,
    Dataset,
    DeviceSource,
    Grid,
    GridSource,
    IndexedNDSource,
    NDSource,
    Region,
    Source,
    fill_masked,
    select_columns,
)
from daskcluster.engine import get_lineage, to_dask_array
from daskcluster.errors import InputError
from daskcluster.io.readers import (
    ReadOptions,
    check_numeric_array,
    decode_times,
    get_grid,
    has_encoded_times,
    make_source,
    open_stored_values,
    open_zarr_values,
)
from daskcluster.io.readers.tables import open_dataframe_table
from daskcluster.io.storage import resolve_input_location
from daskcluster.primitives import LATITUDE_NAMES

#: As `sample_weight`, it weights each cell of a regular latitude-longitude grid by its area.
COS_LATITUDE = "cos-latitude"

_DATE_FORMAT = "%Y-%m-%dT%H:%M:%S"


def attach_weights[DatasetT: Dataset](dataset: DatasetT, sample_weight: Any) -> DatasetT:
    """Return `dataset` with `sample_weight` as its weights, or unchanged if that is None.

    `sample_weight` is a number, `COS_LATITUDE`, or a path or array with a number for each row.
    """
    if sample_weight is None:
        return dataset
    return dataset.with_weights(open_sample_weight(dataset, sample_weight))


def open_sample_weight(dataset: Dataset, sample_weight: Any) -> Source:
    """Return a source of shape (n_rows,) with the weight of each row of `dataset`.

    `sample_weight` is a number for all rows, `COS_LATITUDE`, a path, an array, a pandas or xarray
    object, a `Dataset` or a `Source`. Raise `InputError` if it is not numeric or does not match the
    rows.
    """
    return open_row_values(dataset, sample_weight, "sample_weight")


def open_row_values(dataset: Dataset, values: Any, name: str) -> Source:
    """Open `values` as `open_sample_weight` does. Error messages call that parameter `name`."""
    grid = get_grid(dataset)
    if isinstance(values, numbers.Real):
        values = np.broadcast_to(float(values), dataset.n_rows)
    elif isinstance(values, str) and values == COS_LATITUDE:
        values = _compute_latitude_cosines(grid, name)
    values = _open_container(values, grid)
    if not hasattr(values, "dims") and not isinstance(values, Source):
        is_plain_array = isinstance(values, np.ndarray | list)
        values = make_source(values, ensure_2d=False)
        # As in scikit-learn, an in-memory column vector is an error. A stored one is accepted.
        if is_plain_array and values.shape == (dataset.n_rows, 1) and grid is None:
            raise _make_shape_error(dataset, values, name)
    check_numeric_array(values.shape, values.dtype, name)
    return align_with_rows(dataset, values, name)


def align_with_rows(dataset: Dataset, values: Any, name: str) -> Source:
    """Return `values`, a `Source` or DataArray of any dtype, as a source of shape (n_rows,).

    It is matched and broadcast to any grid of `dataset`, and loaded into memory if the tasks could
    not read it otherwise. Raise `InputError`, naming the parameter `name`, if it does not match.
    """
    source = values
    if hasattr(values, "dims"):
        array = _align_coordinates(values, get_grid(dataset), name)
        source = (
            make_source(array) if isinstance(array, da.Array) else ArraySource(np.asarray(array))
        )
    if dataset.in_memory and isinstance(source, DaskSource):
        # In-memory rows are processed locally, but this array may be persisted on a cluster.
        source = ArraySource(fill_masked(source.original_array.compute()))
    if isinstance(source, DeviceSource):  # Blocks have their weights and labels on the host.
        source = ArraySource(source.read(0, source.shape[0]))
    if source.shape == (dataset.n_rows, 1):
        source = select_columns(source, 0)
    if source.shape != (dataset.n_rows,):
        source = _broadcast_to_grid(dataset, source, name)
    if source.is_local and not source.in_memory and not dataset.source.is_local:
        # Workers cannot read this source, so load it and send each task its slice.
        source = ArraySource(np.asarray(to_dask_array(source).compute(scheduler="sync")))
    return source


def _open_container(values: Any, grid: Grid | None) -> Any:
    """Return a `Source` or DataArray for a stored or tabular input, and arrays unchanged."""
    if isinstance(values, str | os.PathLike):
        return open_stored_values(resolve_input_location(values))
    if isinstance(values, zarr.Array):
        return open_zarr_values(values)
    if isinstance(values, Dataset):
        return values.source
    if hasattr(values, "data_vars") and len(values.data_vars) == 1:  # xarray.Dataset
        (variable,) = values.data_vars.values()
        return variable
    if hasattr(values, "to_xarray") and grid is not None and values.index.name in grid.dims:
        return values.squeeze().to_xarray()  # A pandas object that is indexed by a coordinate
    if hasattr(values, "iloc"):
        table = open_dataframe_table(values.to_frame() if values.ndim == 1 else values)
        if table is not None:
            return table.open_features(ReadOptions(skip_missing=True)).source
    return values


def _compute_latitude_cosines(grid: Grid | None, name: str) -> Any:
    """Return the cosine of the grid's latitude coordinate, as a DataArray."""
    coords = {} if grid is None or grid.coords is None else grid.coords
    for key, coordinate in coords.items():
        if key.lower() in LATITUDE_NAMES or coordinate.attrs.get("standard_name") == "latitude":
            return np.cos(np.deg2rad(coordinate.astype(np.float64)))
    raise InputError(
        f"{name}={COS_LATITUDE!r} requires a coordinate named lat or latitude. Use sample_weight "
        "(--weights) if it is a dimension of the rows, and feature_weights (--feature-weights) if "
        "it is in feature_dim."
    )


def _align_coordinates(values: Any, grid: Grid | None, name: str) -> Any:
    """Return the data of a DataArray at the grid's coordinates, with the grid's dimensions.

    A dimension that `values` lacks has the length 1.
    """
    if grid is None or not grid.dims:
        return values.data
    unknown_dims = set(values.dims) - set(grid.dims)
    if unknown_dims:
        raise InputError(
            f"{name} has the dimension {min(unknown_dims)!r}, but the grid has only {grid.dims}."
        )
    for dim in set(values.indexes) & set(grid.coords.indexes):
        grid_index, index = get_comparable_indexes(grid.coords[dim], values[dim])
        if index.equals(grid_index):
            continue
        if not grid_index.isin(index).all():
            raise InputError(
                f"{name} lacks some of the grid's values of {dim}. "
                "To use part of a grid, pass select (--select)."
            )
        values = values.isel({dim: index.get_indexer(grid_index)})
    return values.variable.set_dims(grid.dims).data


def get_comparable_indexes(first: Any, second: Any) -> tuple[Any, Any]:
    """Return the indexes of two coordinates, as ISO dates if they encode times differently."""
    coordinates = (first, second)
    encodings = {(each.attrs.get("units"), each.attrs.get("calendar")) for each in coordinates}
    are_times = all(has_encoded_times(each) or each.dtype.kind in "MO" for each in coordinates)
    if len(encodings) == 1 or not are_times or not any(map(has_encoded_times, coordinates)):
        return first.to_index(), second.to_index()
    return decode_times(first).strftime(_DATE_FORMAT), decode_times(second).strftime(_DATE_FORMAT)


def _broadcast_to_grid(dataset: Dataset, source: Source, name: str) -> Source:
    """Return `source` broadcast to the grid of `dataset` and flattened, without copying it."""
    grid = get_grid(dataset)
    shape = None if grid is None else _find_broadcastable_shape(source.shape, grid.shape)
    if grid is None or shape is None:
        raise _make_shape_error(dataset, source, name)
    if isinstance(source, ArraySource) and shape == grid.shape:
        return ArraySource(source.array.reshape(-1))

    axes = list(range(len(grid.shape)))
    variable: NDSource
    if isinstance(source, ArraySource):
        read_into = functools.partial(
            _copy_broadcast_region, source.array.reshape(shape), grid.shape
        )
        boundaries = [np.array([0, length]) for length in grid.shape]
        variable = IndexedNDSource(
            read_into, source.dtype, boundaries, axes, len(axes), has_random_access=True
        )
    else:
        array = da.broadcast_to(to_dask_array(source).reshape(shape), grid.shape)
        broadcast_source = DaskSource(array, is_local=get_lineage(array).is_local)
        variable = DaskNDSource(broadcast_source, axes, len(axes))
    return select_columns(GridSource([variable], source.locations), 0)


def _find_broadcastable_shape(
    shape: tuple[int, ...], grid_shape: tuple[int, ...]
) -> tuple[int, ...] | None:
    """Return `shape` with one axis for each axis of the grid, or None if it does not broadcast.

    A vector is assigned to the axis of its length, if there is exactly one such axis.
    """
    if len(shape) == 1 and grid_shape.count(shape[0]) == 1:
        return tuple(length if length == shape[0] else 1 for length in grid_shape)
    if len(shape) != len(grid_shape):
        return None
    pairs = zip(shape, grid_shape, strict=True)
    return shape if all(length in (1, grid_length) for length, grid_length in pairs) else None


def _copy_broadcast_region(
    values: np.ndarray, shape: tuple[int, ...], region: Region, out: np.ndarray
) -> None:
    """Copy `region` of `values`, broadcast to `shape`, into `out`.

    The broadcast is done here, because pickling a broadcast array would materialize it.
    """
    out[...] = np.broadcast_to(values, shape)[region]


def _make_shape_error(dataset: Dataset, source: Source, name: str) -> InputError:
    """Return the error for a `source` whose shape does not match the rows of `dataset`."""
    grid = get_grid(dataset)
    expected = f"{dataset.n_rows} rows" if grid is None else f"a grid of the shape {grid.shape}"
    return InputError(f"{name} has the shape {source.shape}, but the input has {expected}.")
