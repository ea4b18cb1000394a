"""Divide the dimensions of xarray variables into those of the features and those of the rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from daskcluster._optional import require_extra
from daskcluster.data import VARIABLE_DIM, Coordinate, FeatureGrid, InputSchema
from daskcluster.errors import InputError
from daskcluster.io.readers.coordinates import format_sizes
from daskcluster.io.readers.options import ReadOptions, format_list
from daskcluster.io.storage import get_metadata

with require_extra("grids"):
    import xarray as xr

type _Variables = Mapping[str, xr.DataArray]

_FEATURE_DIM_NAMES = {
    "band",
    "bands",
    "channel",
    "channels",
    "column",
    "component",
    "feature",
    "features",
    "variable",
    "wavelength",
}
_SPATIAL_DIM_NAMES = {
    "lat",
    "latitude",
    "lon",
    "longitude",
    "x",
    "y",
    "rlat",
    "rlon",
    "nlat",
    "nlon",
}


def describe_features(
    schema: InputSchema, variables: _Variables, feature_sizes: dict[str, int], coords: xr.Dataset
) -> InputSchema:
    """Return `schema` with the units, names and coordinates of the features.

    `feature_sizes` has the lengths of the feature dimensions within the selected region, and
    `coords` the coordinates of that region.
    """
    units = {
        name if len(variables) > 1 else "": str(variable.attrs["units"])
        for name, variable in variables.items()
        if "units" in variable.attrs
    }
    feature_grid = _make_feature_grid(variables, feature_sizes, coords)
    schema = replace(schema, units=units, feature_grid=feature_grid)
    if schema.has_cell_features:
        return schema
    return _add_feature_coordinate(schema, variables, coords)


def _make_feature_grid(
    variables: _Variables, sizes: dict[str, int], coords: xr.Dataset
) -> FeatureGrid | None:
    """Return the grid of the features, or None unless all variables have all its dimensions."""
    if not all(sizes.keys() <= set(variable.dims) for variable in variables.values()):
        return None
    # The levels of a stacked dimension are coordinates of their own.
    stacked_dims = [dim for dim in sizes if getattr(coords.indexes.get(dim), "nlevels", 1) > 1]
    coordinates = {
        str(name): Coordinate.from_xarray(coordinate.variable)
        for name, coordinate in coords.coords.items()
        if coordinate.dims and set(coordinate.dims) <= sizes.keys() and name not in stacked_dims
    }
    if len(variables) == 1 and sizes:
        return FeatureGrid(sizes, coordinates)
    if VARIABLE_DIM in sizes:
        return None
    names = Coordinate((VARIABLE_DIM,), np.array(list(variables), object), {})
    return FeatureGrid(
        {VARIABLE_DIM: len(variables), **sizes}, {VARIABLE_DIM: names, **coordinates}
    )


def _add_feature_coordinate(
    schema: InputSchema, variables: _Variables, coords: xr.Dataset
) -> InputSchema:
    """Return `schema` with the names or the coordinate along its feature dimension, if any."""
    is_single_variable = len(variables) == 1
    if is_single_variable:
        (variable,) = variables.values()
        column_names = get_metadata(variable).get("columns")  # Written by `daskcluster convert`
        if column_names:
            return replace(schema, used=tuple(column_names))
    index = coords.indexes.get(schema.feature_dim)
    if index is None:
        return schema
    if is_single_variable and index.nlevels > 1:
        return replace(schema, used=_name_stacked_features(index))
    if index.dtype.kind in "iufM":
        return replace(schema, coordinate=np.nan_to_num(index.values.astype(np.float64)))
    if is_single_variable and index.inferred_type == "string" and index.is_unique:
        return replace(schema, used=tuple(index))
    return schema


def _name_stacked_features(index: Any) -> tuple[str, ...]:
    """Return names such as "lat=5,lon=10" for a MultiIndex, which are the same in any level order.

    Six digits make a float32 coordinate match its float64 form. More are used if that is necessary
    to tell the values apart. Without unique entries, the result is empty.
    """
    labels_by_level = []
    for level in sorted(index.names):
        values = index.get_level_values(level)
        labels = [f"{value:.6g}" if values.dtype.kind in "iuf" else str(value) for value in values]
        if len(set(labels)) < values.nunique():
            labels = list(map(str, values))
        labels_by_level.append([f"{level}={label}" for label in labels])
    return tuple(map(",".join, zip(*labels_by_level, strict=True))) if index.is_unique else ()


def resolve_feature_dim(variables: _Variables, options: ReadOptions) -> str | tuple[str, ...]:
    """Return the feature dimensions: the requested ones, the fitted ones, or an inferred one."""
    sizes = {
        str(dim): size for variable in variables.values() for dim, size in variable.sizes.items()
    }
    dims = list(sizes)
    fitted_dim = options.fitted_schema.feature_dim
    requested_dim = options.feature_dim
    if requested_dim is None and (fitted_dim in dims or _are_dimensions(fitted_dim, dims)):
        requested_dim = fitted_dim

    def make_error(problem: str) -> InputError:
        return InputError(
            f"{problem} The dimensions of {format_list(variables)} are {format_sizes(sizes)}. Pass "
            f"one or several as feature_dim (--feature-dim), or {VARIABLE_DIM!r} for one feature "
            "from each variable."
        )

    def find_dim(dim: str | int) -> str:
        if dim in (*dims, VARIABLE_DIM):
            return str(dim)
        if str(dim) in map(str, range(-len(dims), len(dims))):
            return dims[int(dim)]
        raise make_error(f"feature_dim={dim!r} is not a dimension.")

    if isinstance(requested_dim, tuple):
        feature_dims = tuple(map(find_dim, requested_dim))
        if not feature_dims or len(set(feature_dims)) < len(feature_dims):
            raise make_error(f"feature_dim={requested_dim} must list distinct dimensions.")
        for name, variable in variables.items():
            if not set(feature_dims) <= set(variable.dims):
                raise InputError(
                    f"{name!r} lacks a dimension of feature_dim={requested_dim}: it has "
                    f"{format_sizes(variable.sizes)}. Leave it out with exclude (--exclude)."
                )
        return feature_dims
    if requested_dim is not None:
        return find_dim(requested_dim)
    inferred_dim = _infer_feature_dim(dims, len(variables))
    if inferred_dim is not None:
        return inferred_dim
    if fitted_dim == VARIABLE_DIM:
        return VARIABLE_DIM
    if fitted_dim is None:
        raise make_error("The feature dimension is ambiguous.")
    raise make_error(f"The fit had feature_dim={fitted_dim!r}, which this input lacks.")


def _are_dimensions(feature_dim: Any, dims: list[str]) -> bool:
    return isinstance(feature_dim, tuple) and set(feature_dim) <= set(dims)


def _infer_feature_dim(dims: list[str], n_variables: int) -> str | None:
    """Return the feature dimension that `dims` imply, or None if it is ambiguous.

    It is "variable" for several variables or fewer than two dimensions. Otherwise, it is the only
    one in `_FEATURE_DIM_NAMES`, or else the last, if that is unnamed or the non-spatial second of
    two.
    """
    if n_variables > 1 or len(dims) < 2:
        return VARIABLE_DIM
    candidates = [dim for dim in dims if dim.lower() in _FEATURE_DIM_NAMES]
    if len(candidates) == 1:
        return candidates[0]
    is_unnamed = dims[-1].startswith("dim_")
    is_matrix = len(dims) == 2 and dims[-1].lower() not in _SPATIAL_DIM_NAMES
    return dims[-1] if is_unnamed or is_matrix else None


def find_grid_dims(
    variables: _Variables, feature_dims: tuple[str, ...], input_name: str
) -> tuple[str, ...]:
    """Return the dimensions other than `feature_dims`, in the order of the first variable.

    Raise `InputError` if they differ among the variables, or if there are none.
    """
    grid_dims, *other_grid_dims = (
        tuple(str(dim) for dim in variable.dims if dim not in feature_dims)
        for variable in variables.values()
    )
    if any(set(dims) != set(grid_dims) for dims in other_grid_dims):
        shapes = [f"{name} ({format_sizes(array.sizes)})" for name, array in variables.items()]
        raise InputError(
            f"{input_name} has variables on different grids: {format_list(shapes, str)}. Select "
            "among them with features (--features), or pass the dimension that differs as "
            "feature_dim."
        )
    if not grid_dims:
        raise InputError(
            f"With feature_dim={format_list(feature_dims)}, no dimension remains for the rows."
        )
    return grid_dims
