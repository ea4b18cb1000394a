"""Open variables with named dimensions as rows, from xarray objects or from their Zarr stores.

Some dimensions index the features, and the others form the grid whose cells are the rows.
Importing this module requires xarray.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import zarr

from daskcluster._optional import require_extra
from daskcluster.data import (
    BlockPipeline,
    ConcatenatedNDSource,
    FlattenedNDSource,
    Grid,
    GridSource,
    InputSchema,
    NDSource,
    find_feature_indices,
    is_wide_integer,
)
from daskcluster.engine import rechunk_if_needed
from daskcluster.io.readers.arrays import check_numeric_array
from daskcluster.io.readers.cf_conventions import find_auxiliary_variables
from daskcluster.io.readers.coordinates import resolve_selection
from daskcluster.io.readers.grid_dimensions import (
    describe_features,
    find_grid_dims,
    resolve_feature_dim,
)
from daskcluster.io.readers.identifiers import is_row_number_name
from daskcluster.io.readers.options import ReadOptions
from daskcluster.io.readers.rows import Rows
from daskcluster.io.readers.xarray_decoding import (
    decode_if_needed,
    make_xarray_nd_source,
    make_zarr_nd_source,
    open_decoded_variable,
    open_xarray_group,
)
from daskcluster.io.readers.zarr_hierarchy import get_node_locations

with require_extra("grids"):
    import xarray as xr

#: The Zarr array of each variable, by name, or None if the variables are read through xarray.
type _ZarrArrays = zarr.Group | Mapping[str, zarr.Array] | None

_DEFAULT_VARIABLE_NAME = "values"


def open_xarray_object(data: Any, options: ReadOptions) -> Rows:
    """Return the rows of a Dataset or a DataArray."""
    data = decode_if_needed(data)
    if isinstance(data, xr.DataArray):
        return _open_data_array(data, options)
    return _open_dataset(data, options, "The dataset")


def open_file_dataset(
    dataset: xr.Dataset, options: ReadOptions, locations: tuple[str, ...]
) -> Rows:
    """Return the rows of a lazy dataset that xarray reads from the files `locations`."""
    return _open_dataset(dataset, options, locations[0], locations=locations)


def open_zarr_dataset(group: zarr.Group, options: ReadOptions) -> Rows:
    """Return the rows of a group in which every array has named dimensions."""
    dataset = open_xarray_group(group)
    dataset = dataset[sorted(map(str, dataset.variables))]  # Stores list arrays in any order.
    locations = get_node_locations(group)
    input_name = locations[0] if locations else "The group"
    return _open_dataset(dataset, options, input_name, group, locations)


def open_zarr_variable(
    group: zarr.Group | None, array: zarr.Array, name: str, options: ReadOptions
) -> Rows:
    """Return the rows of one Zarr array, with the coordinates from `group` if that is given."""
    if group is None:
        variable = open_decoded_variable(None, array, name)
    else:
        variable = open_xarray_group(group)[name]
    return _open_data_array(variable, options, {name: array}, get_node_locations(array))


def _open_data_array(
    variable: xr.DataArray,
    options: ReadOptions,
    zarr_arrays: _ZarrArrays = None,
    locations: tuple[str, ...] = (),
) -> Rows:
    """Return the rows of a single variable."""
    name = _DEFAULT_VARIABLE_NAME if variable.name is None else str(variable.name)
    dataset = variable.drop_vars(name, errors="ignore").to_dataset(name=name)
    if options.features is None:
        options = replace(options, features=[name])
    rows = _open_dataset(dataset, options, repr(name), zarr_arrays, locations)
    if rows.choice.used != (name,):
        return rows
    # The name of the array is not a feature name that later input must match.
    return replace(rows, feature_names=None, choice=replace(rows.choice, used=()))


def _open_dataset(
    dataset: xr.Dataset,
    options: ReadOptions,
    input_name: str,
    zarr_arrays: _ZarrArrays = None,
    locations: tuple[str, ...] = (),
) -> Rows:
    """Return the rows of the selected variables and coordinate ranges of `dataset`.

    With `zarr_arrays`, values are read from Zarr directly instead of through xarray. `locations`
    are the input's paths or URLs, by default those that the variables are found to read.
    """
    zarr_options = () if zarr_arrays is None else ("fill_values",)
    options.check_supported("this grid", "features", "feature_dim", "select", *zarr_options)
    schema = _select_variables(dataset, options, input_name)
    variables = {name: dataset[name] for name in schema.used}
    for name, variable in variables.items():
        check_numeric_array(variable.shape, variable.dtype, repr(name))
    feature_dim = resolve_feature_dim(variables, options)
    feature_dims = feature_dim if isinstance(feature_dim, tuple) else (feature_dim,)
    grid_dims = find_grid_dims(variables, feature_dims, input_name)
    dataset = dataset[list(variables)]
    indices = resolve_selection(dataset, options.select or {})

    def open_region(name: str, ranges: Mapping[Any, slice]) -> NDSource:
        variable = variables[name]
        region = tuple(ranges[dim] for dim in variable.dims)
        dims = [dim for dim in (*grid_dims, *feature_dims) if dim in variable.dims]
        axes = [variable.dims.index(dim) for dim in dims]
        if zarr_arrays is None:
            return make_xarray_nd_source(variable, region, axes, len(grid_dims))
        array = zarr_arrays[name]
        return make_zarr_nd_source(
            array, variable, region, axes, len(grid_dims), options.fill_value_meaning
        )

    nd_sources = [
        _open_selected_parts(
            functools.partial(open_region, name),
            {dim: indices[dim] for dim in (*grid_dims, *feature_dims) if dim in variable.dims},
        )
        for name, variable in variables.items()
    ]
    if len(feature_dims) > 1:
        nd_sources = [FlattenedNDSource(source, len(grid_dims)) for source in nd_sources]
    locations = locations or tuple(url for source in nd_sources for url in source.locations)
    int64_features = find_feature_indices(
        [is_wide_integer(source.dtype) for source in nd_sources],
        [source.n_features for source in nd_sources],
    )

    coords = dataset.coords.to_dataset().isel(indices, missing_dims="ignore")
    feature_sizes = {
        dim: np.arange(dataset.sizes[dim])[indices[dim]].size
        for dim in feature_dims
        if dim in dataset.sizes
    }
    schema = replace(schema, feature_dim=feature_dim)
    schema = describe_features(schema, variables, feature_sizes, coords)
    grid_coords = coords.drop_dims([dim for dim in coords.dims if dim not in grid_dims]).coords
    source = rechunk_if_needed(GridSource(nd_sources, locations))
    has_feature_names = len(schema.used) == source.shape[1] and not schema.has_cell_features
    return Rows(
        source,
        pipeline=BlockPipeline(int64_features=int64_features),
        feature_names=schema.used if has_feature_names else None,
        choice=schema,
        grid=Grid(source.grid_shape, grid_dims, grid_coords),
    )


def _open_selected_parts(
    open_region: Callable[[Mapping[Any, slice]], NDSource], indices: Mapping[Any, Any]
) -> NDSource:
    """Return the source of `indices`, which has a slice or an array for each axis, in order.

    An array of indices is read as its runs of consecutive indices.
    """
    for axis, (dim, selected) in enumerate(indices.items()):
        if isinstance(selected, np.ndarray):
            runs = np.split(selected, np.flatnonzero(np.diff(selected) != 1) + 1)
            parts = [
                _open_selected_parts(
                    open_region, {**indices, dim: slice(int(run[0]), int(run[-1]) + 1)}
                )
                for run in runs
            ]
            return ConcatenatedNDSource(parts, axis)
    return open_region(indices)


def _select_variables(dataset: xr.Dataset, options: ReadOptions, input_name: str) -> InputSchema:
    """Decide which data variables provide the features."""
    reasons = {name: _get_exclusion_reason(dataset, name) for name in map(str, dataset.data_vars)}
    roles = find_auxiliary_variables(dataset)
    reasons = {name: roles.get(name, reason) for name, reason in reasons.items()}
    n_usable = sum(not reason for reason in reasons.values())
    if n_usable == 1:
        # The fitted names may be those along the feature dimension of this only variable.
        options = options.drop_fitted_names()
    return options.select_features(list(reasons), reasons.__getitem__, input_name)


def _get_exclusion_reason(dataset: xr.Dataset, name: str) -> str:
    """Return why the variable `name` is not a feature by default, or "" if it is one."""
    if name.endswith(("_bnds", "_bounds")):
        return "bounds"
    if is_row_number_name(name) and dataset[name].dtype.kind != "f":
        return "id"
    if dataset[name].dtype.kind not in "biuf":
        return "not numbers"
    return "" if dataset[name].ndim else "a single value"
