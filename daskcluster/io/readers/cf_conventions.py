"""The parts of the CF conventions that xarray leaves to its users.

CF is the Climate and Forecast metadata convention. The functions take xarray objects.
"""

import re
from typing import Any

import numpy as np

_LONGITUDE_NAMES = ("lon", "longitude")
_LONGITUDE_UNITS_PATTERN = re.compile(r"degrees?_?(east|E)")
#: The attributes that name other variables, and why those are not features
_REFERENCE_ATTRIBUTES = {
    "bounds": "bounds",
    "climatology": "bounds",
    "ancillary_variables": "ancillary variable",
    "cell_measures": "cell measure",
}
_FLAG_ATTRIBUTES = ("flag_values", "flag_masks", "flag_meanings")
VALID_RANGE_ATTRIBUTES = ("valid_range", "valid_min", "valid_max")


def is_longitude(coordinate: Any) -> bool:
    """Return whether the name or the attributes of a coordinate denote longitudes in degrees."""
    units = str(coordinate.attrs.get("units", "degrees"))
    if _LONGITUDE_UNITS_PATTERN.fullmatch(units):
        return True
    names = (str(coordinate.name).lower(), coordinate.attrs.get("standard_name"))
    return units.lower().startswith("deg") and any(name in _LONGITUDE_NAMES for name in names)


def has_encoded_times(coordinate: Any) -> bool:
    """Return whether a coordinate holds numbers with units such as "days since 1850-01-01"."""
    return coordinate.dtype.kind in "iuf" and " since " in str(coordinate.attrs.get("units", ""))


def decode_times(coordinate: Any) -> Any:
    """Return the pandas index of a coordinate, as dates if it `has_encoded_times`.

    Raises ValueError if xarray cannot interpret its units in its calendar.
    """
    if not has_encoded_times(coordinate):
        return coordinate.to_index()
    import xarray as xr

    dataset = xr.Dataset(coords={"time": ("time", coordinate.values, coordinate.attrs)})
    return xr.decode_cf(dataset, decode_times=xr.coders.CFDatetimeCoder(use_cftime=True)).indexes[
        "time"
    ]


def find_auxiliary_variables(dataset: Any) -> dict[str, str]:
    """Return the variables that describe other variables or their cells, each with its role."""
    roles = {}
    for name, variable in dataset.variables.items():
        if any(key in variable.attrs for key in _FLAG_ATTRIBUTES):
            roles[str(name)] = "flags"
        if variable.attrs.get("standard_name") in ("cell_area", "cell_thickness"):
            roles[str(name)] = "cell measure"
    for variable in dataset.variables.values():
        for key, role in _REFERENCE_ATTRIBUTES.items():
            # The value is a list of names, which "cell_measures" prefixes with "area:" and so on.
            roles |= dict.fromkeys(str(variable.attrs.get(key, "")).split(), role)
    return roles


def get_valid_range(variable: Any) -> tuple[float, float] | None:
    """Return the bounds on the decoded values of a variable, or None if it has none.

    Arithmetic in xarray keeps attributes but drops the encoding, so a variable without an encoding
    may have other units than its attributes, and has no bounds.
    """
    attributes, encoding = variable.attrs, variable.encoding
    if not encoding or attributes.keys().isdisjoint(VALID_RANGE_ATTRIBUTES):
        return None
    default_range = (attributes.get("valid_min", -np.inf), attributes.get("valid_max", np.inf))
    limits = attributes.get("valid_range", default_range)
    try:
        bounds = np.array(limits, np.float64).reshape(2)
    except ValueError:  # Such attributes are descriptions in words.
        return None
    stored_dtype = np.dtype(encoding.get("dtype", variable.dtype))
    if stored_dtype.kind == "f" and encoding.keys().isdisjoint(("scale_factor", "add_offset")):
        lower, upper = bounds.astype(stored_dtype)
        return float(lower), float(upper)

    if encoding.get("_Unsigned") == "true":
        bounds[np.isfinite(bounds) & (bounds < 0)] += 2.0 ** (8 * stored_dtype.itemsize)
    scale = float(encoding.get("scale_factor", 1))
    # CF requires packed bounds, but some producers give floats in the units of the decoded values.
    are_floats = any(np.asarray(limit).dtype.kind == "f" and np.isfinite(limit) for limit in limits)
    if stored_dtype.kind == "f" or not are_floats:
        bounds = np.sort(bounds * scale + float(encoding.get("add_offset", 0)))
    margin = (
        0 if stored_dtype.kind == "f" else abs(scale) / 2
    )  # It covers the rounding of decoding.
    return float(bounds[0] - margin), float(bounds[1] + margin)
