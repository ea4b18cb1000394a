"""Translate the option `select` from coordinate values to indices."""

import numbers
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from daskcluster.errors import InputError
from daskcluster.io.readers.cf_conventions import decode_times, has_encoded_times, is_longitude

_LONGITUDE_PERIOD = 360
_DATE_PATTERN = re.compile(r"\d{4}(-\d.*)?")
_YEAR_RANGE = range(1000, 3000)


def format_sizes(sizes: Mapping[Any, int]) -> str:
    """Format the names and lengths of dimensions for an error message."""
    return ", ".join(f"{dim}: {size}" for dim, size in sizes.items())


def resolve_selection(dataset: Any, select: Mapping[str, Any]) -> dict[Any, slice | np.ndarray]:
    """Return the indices to read along each dimension of an xarray object.

    `select` maps some of the dimensions to a coordinate value, or to a slice of coordinate values
    that includes both ends. The indices are a slice, except for longitudes that wrap around.
    """
    indices: dict[Any, Any] = {dim: slice(0, size) for dim, size in dataset.sizes.items()}
    for dim, selection in select.items():
        if dim not in indices:
            raise InputError(
                f"There is no dimension {dim!r} to select, only {format_sizes(dataset.sizes)}."
            )
        indices[dim] = _resolve_dimension(dataset, dim, selection)
    return indices


def _resolve_dimension(dataset: Any, dim: str, selection: Any) -> slice | np.ndarray:
    """Return the indices along `dim` that `selection` covers, of which there is at least one."""
    if isinstance(selection, list | tuple):
        raise InputError(f"Select one value of {dim!r}, or a range as slice(first, last).")
    if not isinstance(selection, slice):
        selection = slice(selection, selection)
    if selection.step is not None:
        raise InputError(f"The selection of {dim!r} must have no step, but has {selection.step!r}.")
    coordinate = dataset[dim]
    index = dataset.get_index(dim)
    units = f" {coordinate.attrs['units']}" if "units" in coordinate.attrs else ""
    bounds = [bound for bound in (selection.start, selection.stop) if bound is not None]
    if has_encoded_times(coordinate) and _are_dates(dim, bounds):
        index, units = _decode_index(coordinate), ""
        selection = slice(*(bound and str(bound) for bound in (selection.start, selection.stop)))
    is_circular = dim in dataset.coords and is_longitude(coordinate) and len(bounds) == 2
    if not (is_circular or index.is_monotonic_increasing or index.is_monotonic_decreasing):
        raise InputError(f"The coordinate {dim!r} must be monotonic to be selected from.")

    find_indices = _find_longitude_indices if is_circular else _find_indices
    try:
        indices = find_indices(index, selection.start, selection.stop)
    except TypeError, ValueError, KeyError:  # The values cannot be compared with the coordinate.
        indices = np.empty(0, np.intp)
    if len(indices) == 0:
        raise InputError(
            f"No value of {dim} is between {selection.start} and {selection.stop}. "
            f"It ranges from {index[0]} to {index[-1]}{units}."
        )
    is_contiguous = (np.diff(indices) == 1).all()
    return slice(int(indices[0]), int(indices[-1]) + 1) if is_contiguous else indices


def _are_dates(dim: str, bounds: list[Any]) -> bool:
    """Return whether the bounds on a time coordinate are dates, and not in its stored units."""
    if bounds and all(
        isinstance(bound, numbers.Integral) and bound in _YEAR_RANGE for bound in bounds
    ):
        raise InputError(
            f"The selection of {dim!r} has {bounds[0]}, which can be a year or a value in the "
            f"stored units. Pass '{bounds[0]}' for the year, or {bounds[0]}.0 for the value."
        )
    return all(
        not isinstance(bound, numbers.Real) and _DATE_PATTERN.fullmatch(str(bound))
        for bound in bounds
    )


def _decode_index(coordinate: Any) -> Any:
    try:
        return decode_times(coordinate)
    except ValueError:
        raise InputError(
            f"The units {coordinate.attrs['units']!r} of {coordinate.name} cannot be converted to "
            "dates. Select values in those units, with a decimal point, such as 1200.0."
        ) from None


def _find_indices(index: Any, first: Any, last: Any) -> np.ndarray:
    """Return the indices of a monotonic pandas index from the value `first` through `last`.

    Either value may be None. For a decreasing index, they may be given in either order.
    """
    if index.dtype.kind in "iuf":
        # Rounding to the dtype of the index makes 0.1 select float32(0.1).
        convert = index.dtype.type if index.dtype.kind == "f" else float
        first = None if first is None else convert(first)
        last = None if last is None else convert(last)
    if index.is_monotonic_increasing:
        return np.arange(len(index))[index.slice_indexer(first, last)]
    if first is not None and last is not None and first > last:
        first, last = last, first
    return np.arange(len(index))[::-1][index[::-1].slice_indexer(first, last)][::-1]


def _find_longitude_indices(index: Any, first: Any, last: Any) -> np.ndarray:
    """Return the indices of the longitudes from `first` eastward through `last`, modulo 360.

    They keep the direction of `index`. If that is westward, the ends may be in either order.
    """
    west, east = float(first), float(last)
    is_westward = len(index) > 1 and index.is_monotonic_decreasing
    if is_westward and west > east:
        west, east = east, west
    if east - west >= _LONGITUDE_PERIOD:
        return np.arange(len(index))
    # This covers the rounding of a stored longitude, and that of the modulo operations.
    tolerance = 2 * _LONGITUDE_PERIOD * float(np.finfo(np.result_type(index.dtype, "f4")).eps)
    width = (east - west) % _LONGITUDE_PERIOD + 2 * tolerance
    offsets = (index.to_numpy(np.float64) - west + tolerance) % _LONGITUDE_PERIOD
    indices = np.flatnonzero(offsets <= width)
    indices = indices[np.argsort(offsets[indices], kind="stable")]
    return indices[::-1] if is_westward else indices
