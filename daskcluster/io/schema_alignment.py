"""Match the features of new input to the schema of a fit, or name the difference."""

import re
from typing import Any

import numpy as np

from daskcluster.data import FeatureGrid, InputSchema
from daskcluster.errors import InputError
from daskcluster.io.aligned import get_comparable_indexes
from daskcluster.io.features import apply_feature_weights, select_features
from daskcluster.io.readers import (
    Rows,
    format_list,
    is_longitude,
    normalize_name,
    resolve_feature_indices,
)

_COORDINATE_TOLERANCE = 1e-6  # Relative to the largest value. It covers float32 rounding.
_LONGITUDE_PERIOD = 360
# What spellings of one unit differ in, as "degC", "degrees_Celsius" and "°C", or "m s-1" and "m/s"
_UNIT_SYNONYMS = (
    (r"deg(ree)?s?|°", ""),
    (r"celsius", "c"),
    (r"kelvins?", "k"),
    (r"met(er|re)s?", "m"),
    (r"/([a-z]+)\^?(\d)", r"\1-\2"),
    (r"/([a-z]+)", r"\1-1"),
    (r"[\s_.*^]", ""),
)


def align_with_schema(rows: Rows, fitted_schema: InputSchema) -> Rows:
    """Return `rows` with the features of the fit, in the same order and with the same weights.

    Features are matched by position if either side has neither names nor coordinates. Input with
    another number of such features is returned unchanged, for the caller to refuse. Aligning twice
    has no further effect.
    """
    _check_units(rows.choice, fitted_schema)
    if fitted_schema.has_cell_features and fitted_schema.feature_grid is not None:
        rows = _align_cells(rows, fitted_schema.feature_grid)
    else:
        _check_coordinate_order(rows.choice, fitted_schema.coordinate)
        rows = _align_names(rows, fitted_schema.used)
    return _align_weights(rows, fitted_schema.feature_weights)


def _check_units(schema: InputSchema, fitted_schema: InputSchema) -> None:
    """Raise `InputError` if a variable declares other units than it did in the fit."""
    for name, fitted_units in fitted_schema.units.items():
        units = schema.units.get(name, fitted_units)
        if _normalize_units(units) != _normalize_units(fitted_units):
            raise InputError(
                f"In X, {repr(name) if name else 'the variable'} has the units {units!r}, but the "
                f"fit had {fitted_units!r}. Convert its values, and set its attribute 'units' to "
                f"{fitted_units!r}."
            )


def _normalize_units(units: str) -> str:
    units = units.casefold()
    for pattern, replacement in _UNIT_SYNONYMS:
        units = re.sub(pattern, replacement, units)
    return units


def _check_coordinate_order(schema: InputSchema, fitted_coordinate: np.ndarray | None) -> None:
    """Raise `InputError` if the feature coordinate of `schema` is sorted unlike the fit's.

    Different values are allowed, such as the days of another year. A different order, such as
    reversed depths, would silently permute the features.
    """
    coordinate = schema.coordinate
    if fitted_coordinate is None or coordinate is None or len(coordinate) != len(fitted_coordinate):
        return
    if not np.array_equal(fitted_coordinate.argsort(stable=True), coordinate.argsort(stable=True)):
        raise InputError(
            f"In X, {schema.feature_dim!r} is in another order than in the fit. "
            "Sort that dimension as in the input of the fit."
        )


def _align_names(rows: Rows, fitted_names: tuple[str, ...]) -> Rows:
    names = rows.choice.used
    if not fitted_names or not names:
        return rows
    if list(map(normalize_name, fitted_names)) == list(map(normalize_name, names)):
        return rows
    if not rows.feature_names:
        raise InputError(
            f"X has {format_list(names)}, but the fit had {format_list(fitted_names)}."
        )
    return select_features(rows, np.array(resolve_feature_indices(fitted_names, names, "X")))


def _align_cells(rows: Rows, fitted_grid: FeatureGrid) -> Rows:
    """Return the features of `rows` at the coordinates of the fitted features."""
    grid = rows.choice.feature_grid
    fitted_cells = fitted_grid.get_cell_indices()
    if grid is None:  # A matrix has either all cells, or only the features.
        has_all_cells = rows.n_features == fitted_grid.n_cells != len(fitted_cells)
        is_stored = not rows.pipeline.transforms
        return select_features(rows, fitted_cells) if has_all_cells and is_stored else rows
    is_unnamed = not grid.coords or not fitted_grid.coords
    if grid.sizes.keys() == fitted_grid.sizes.keys():
        cells = _find_cells(grid, fitted_grid)
    elif is_unnamed and grid.shape == fitted_grid.shape:
        cells = fitted_cells
    elif is_unnamed and grid.shape == fitted_cells.shape:  # As `daskcluster convert` writes them
        return rows
    else:
        raise InputError(
            f"The features of X have the dimensions {dict(grid.sizes)}, but those of the fit had "
            f"{dict(fitted_grid.sizes)}."
        )
    feature_by_cell = np.full(grid.n_cells, -1)
    feature_by_cell[grid.get_cell_indices()] = np.arange(rows.n_features)
    indices = np.where(cells < 0, -1, feature_by_cell[cells])
    if indices.min() < 0:
        raise InputError(
            f"X has no values for {np.count_nonzero(indices < 0):,} of the {len(indices):,} cells "
            f"of the fit, such as {fitted_grid.format_cell(fitted_cells[indices.argmin()])}."
        )
    return select_features(rows, indices)


def _find_cells(grid: FeatureGrid, fitted_grid: FeatureGrid) -> np.ndarray:
    """Return the flat index in `grid` of each fitted feature's cell, or -1 if it has none."""
    coords, fitted_coords = grid.make_xarray_coords(), fitted_grid.make_xarray_coords()
    fitted_indices = np.unravel_index(fitted_grid.get_cell_indices(), fitted_grid.shape)
    indices_by_dim = dict(zip(fitted_grid.sizes, fitted_indices, strict=True))
    for dim, size in grid.sizes.items():
        if dim in coords.indexes and dim in fitted_coords.indexes:
            indexer = _match_coordinate(coords[dim], fitted_coords[dim])
            indices_by_dim[dim] = indexer[indices_by_dim[dim]]
        elif size != fitted_grid.sizes[dim]:
            raise InputError(
                f"In X, {dim!r} has the length {size}, but it had {fitted_grid.sizes[dim]} in the "
                "fit, and has no coordinate to match it by."
            )
    indices = np.array([indices_by_dim[dim] for dim in grid.sizes])
    cells = np.ravel_multi_index(tuple(indices), grid.shape, mode="clip")
    return np.where((indices < 0).any(axis=0), -1, cells)


def _match_coordinate(coordinate: Any, fitted_coordinate: Any) -> np.ndarray:
    """Return the index in `coordinate` of each fitted value, or -1 if it is absent."""
    index, fitted_index = get_comparable_indexes(coordinate, fitted_coordinate)
    if index.equals(fitted_index):
        return np.arange(len(index))
    is_numeric = index.dtype.kind in "iuf" and fitted_index.dtype.kind in "iuf"
    tolerance = None
    if is_numeric:
        index, fitted_index = index.astype(np.float64), fitted_index.astype(np.float64)
        is_float = "f" in (coordinate.dtype.kind, fitted_coordinate.dtype.kind)
        tolerance = _COORDINATE_TOLERANCE * np.abs(fitted_index).max() if is_float else 0.0
        if is_longitude(coordinate):
            index, fitted_index = index % _LONGITUDE_PERIOD, fitted_index % _LONGITUDE_PERIOD
    # A global grid can repeat its first longitude at the end.
    positions = np.flatnonzero(~index.duplicated())
    positions = positions[index[positions].argsort()]
    method = "nearest" if is_numeric else None
    indexer = index[positions].get_indexer(fitted_index, method, tolerance=tolerance)
    return np.where(indexer < 0, -1, positions[indexer])


def _align_weights(rows: Rows, fitted_weights: np.ndarray | None) -> Rows:
    """Apply the feature weights of the fit, unless `rows` has them already."""
    weights = rows.choice.feature_weights
    if fitted_weights is not None and len(fitted_weights) != rows.n_features:
        return rows
    if weights is None:
        return rows if fitted_weights is None else apply_feature_weights(rows, fitted_weights)
    if fitted_weights is None or not np.allclose(weights, fitted_weights, rtol=1e-4, atol=1e-12):
        raise InputError(
            "X was opened with other feature_weights than the input of the fit. Omit that option: "
            "a model applies its own."
        )
    return rows
