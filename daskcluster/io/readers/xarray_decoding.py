"""Open xarray variables for reading by region, with CF decoding of scales and missing values.

CF is the Climate and Forecast metadata convention, which defines attributes such as `scale_factor`.
Coordinates are not decoded, so they are written to results exactly as they were stored.
Importing this module requires xarray.
"""

import base64
import functools
import os
import struct
import uuid
from typing import Any

import dask.array as da
import numpy as np
import zarr

from daskcluster._optional import require_extra
from daskcluster.data import (
    Decoder,
    IndexedNDSource,
    NDSource,
    Region,
    RegionReader,
    check_allocation,
    check_array_size,
    clip_boundaries,
    get_working_dtype,
    make_absolute_region,
)
from daskcluster.engine import to_dask_array
from daskcluster.io.readers.arrays import make_nd_source, make_source
from daskcluster.io.readers.cf_conventions import get_valid_range
from daskcluster.io.readers.fill_values import FillValueMeaning, make_fill_value_decoder
from daskcluster.io.readers.zarr_chunks import check_chunks_readable
from daskcluster.io.readers.zarr_hierarchy import get_dimension_names, get_node_name
from daskcluster.io.readers.zarr_source import ZarrSource
from daskcluster.io.storage import get_metadata, get_write_id, requires_all_chunks

with require_extra("grids"):
    import xarray as xr

_NO_TIME_DECODING: dict[str, Any] = {"decode_times": False, "decode_timedelta": False}
_MASK_ATTRIBUTES = ("_FillValue", "missing_value")
_ENCODING_ATTRIBUTES = (*_MASK_ATTRIBUTES, "scale_factor", "add_offset", "_Unsigned")
_INDEX_COPIES = 3  # Of a coordinate, while xarray loads it and builds its index


def decode_if_needed(data: Any) -> Any:
    """Return a Dataset or DataArray, decoded if it was opened with `mask_and_scale=False`."""
    if isinstance(data, xr.DataArray):
        dataset = decode_if_needed(data.to_dataset(name="__values__"))
        return dataset["__values__"].rename(data.name)
    is_encoded = any(
        key in variable.attrs
        for variable in data.data_vars.values()
        for key in _ENCODING_ATTRIBUTES
    )
    return xr.decode_cf(data, decode_coords=False, **_NO_TIME_DECODING) if is_encoded else data


def open_xarray_group(group: zarr.Group) -> xr.Dataset:
    """Open `group` as a Dataset without Dask, after checking its size and its coordinates."""
    for name, array in group.arrays():
        check_array_size(array.shape, array.dtype, get_node_name(array))
        if get_dimension_names(array) == (name,):
            check_allocation(_INDEX_COPIES * array.nbytes, f"the coordinate {name!r}")
    # daskcluster writes every chunk. A copy by xarray has the same metadata under another name,
    # but omits the chunks that equal the fill value.
    metadata = get_metadata(group)
    if get_write_id(group) and metadata.get("name") == os.path.basename(get_node_name(group)):
        for name in metadata.get("coordinates", ()):
            coordinate = group.get(name)
            if isinstance(coordinate, zarr.Array):
                check_chunks_readable(coordinate)
    return xr.open_zarr(
        group.store,
        group=group.path or None,
        chunks=None,
        consolidated=group.metadata.consolidated_metadata is not None,
        zarr_format=group.metadata.zarr_format,
        **_NO_TIME_DECODING,
    )


def open_decoded_variable(group: zarr.Group | None, array: zarr.Array, name: str) -> xr.DataArray:
    """Return `array` as a lazy, decoded DataArray, with the coordinates from `group` if given."""
    if group is None:
        return _open_standalone_variable(array, name)
    variable = open_xarray_group(group)[name]
    if requires_all_chunks(array):  # xarray would not detect a missing chunk.
        return variable.copy(deep=False, data=to_dask_array(ZarrSource(array)))
    return variable.chunk(dict(zip(get_dimension_names(array), array.chunks, strict=True)))


def _open_standalone_variable(array: zarr.Array, name: str) -> xr.DataArray:
    """Return a lazy, decoded DataArray of an array that `xarray.open_zarr` cannot reach."""
    attributes = dict(array.attrs)
    fill_value: Any = attributes.pop("_FillValue", None)
    if array.metadata.zarr_format == 2 and attributes.pop("_ARRAY_DIMENSIONS", None):
        fill_value = array.fill_value
    if isinstance(fill_value, str):  # In Zarr format 3, xarray stores a float64 in base64.
        (fill_value,) = struct.unpack("<d", base64.b64decode(fill_value))
    if fill_value is not None:
        attributes["_FillValue"] = fill_value
    dims = get_dimension_names(array) or [f"dim_{axis}" for axis in range(array.ndim)]
    values = to_dask_array(ZarrSource(array, allow_encoded=True))
    return xr.decode_cf(xr.Dataset({name: (dims, values, attributes)}), **_NO_TIME_DECODING)[name]


def make_xarray_nd_source(
    variable: xr.DataArray, region: Region, axes: list[int], n_grid_axes: int
) -> NDSource:
    """Return a source that reads `variable[region]` through xarray.

    `axes` lists the stored axes of the `n_grid_axes` grid dimensions, followed by any feature axis.
    """
    selected = variable.variable[region]
    if selected.chunks is None and not getattr(selected, "_in_memory", True):
        # The variable is still in its file, and `.data` would load all of it.
        chunks = dict.fromkeys(selected.dims, "auto")
        selected = selected.chunk(chunks, name=f"xarray-{uuid.uuid4().hex}")
    array = selected.data if isinstance(selected.data, da.Array) else selected.values
    nd_source = make_nd_source(make_source(array, ensure_2d=False), axes, n_grid_axes)
    _set_decoders(nd_source, variable, [])
    return nd_source


def make_zarr_nd_source(
    array: Any,
    variable: xr.DataArray,
    region: Region,
    axes: list[int],
    n_grid_axes: int,
    fill_values: FillValueMeaning,
) -> NDSource:
    """Return a source that reads `array[region]` from Zarr and decodes it batch by batch.

    `variable` is the same array as xarray has opened it, and provides the CF encoding. `axes` lists
    the stored axes of the `n_grid_axes` grid dimensions, followed by any feature axis.
    """
    source = ZarrSource(array, allow_encoded=True)
    clipped = clip_boundaries(source.axis_boundaries, region)
    boundaries = [axis - extent.start for axis, extent in zip(clipped, region, strict=True)]
    read_into = functools.partial(_read_within_region, source.reference.read_into, region)
    nd_source = IndexedNDSource(read_into, source.dtype, boundaries, axes, n_grid_axes)
    nd_source.inherit_storage(source)
    encoding = {
        key: variable.encoding[key]
        for key in _ENCODING_ATTRIBUTES
        if variable.encoding.get(key) is not None
    }
    _set_decoders(nd_source, variable, _make_decoders(array, encoding, fill_values))
    return nd_source


def _make_decoders(
    array: zarr.Array, encoding: dict[str, Any], fill_values: FillValueMeaning
) -> list[Decoder]:
    """Return the steps that apply `fill_values` and the CF attributes `encoding` to `array`."""
    # In format 2, xarray takes Zarr's fill value for the attribute `_FillValue`.
    has_implicit_marker = array.metadata.zarr_format == 2 and "_FillValue" not in array.attrs
    is_zero_ambiguous = has_implicit_marker and bool(encoding.get("_FillValue") == 0)
    if has_implicit_marker and fill_values == "data":
        encoding = {key: value for key, value in encoding.items() if key != "_FillValue"}
    decoders: list[Decoder] = []
    if _needs_decoding(encoding):
        decoders.append(functools.partial(_decode_batch, encoding))
    is_masked = any(
        np.any(encoding.get(key, np.nan) == array.fill_value) for key in _MASK_ATTRIBUTES
    )
    if is_masked and not (is_zero_ambiguous and fill_values is None):
        return decoders
    decode_fill = make_fill_value_decoder(array, fill_values, is_zero_ambiguous=is_zero_ambiguous)
    return decoders if decode_fill is None else [decode_fill, *decoders]


def _set_decoders(nd_source: NDSource, variable: xr.DataArray, decoders: list[Decoder]) -> None:
    """Have `nd_source` apply `decoders`, and then mask what is outside the valid range."""
    valid_range = get_valid_range(variable)
    if valid_range is not None:
        decoders = [*decoders, functools.partial(_mask_invalid_values, *valid_range)]
    if decoders:
        nd_source.decode = functools.partial(_apply_decoders, decoders)


def _apply_decoders(decoders: list[Decoder], batch: np.ndarray) -> np.ndarray:
    for decode in decoders:
        batch = decode(batch)
    return batch


def _mask_invalid_values(lower: float, upper: float, batch: np.ndarray) -> np.ndarray:
    masked = batch.astype(get_working_dtype(batch.dtype))
    masked[(masked < lower) | (masked > upper)] = np.nan
    return masked


def _needs_decoding(encoding: dict[str, Any]) -> bool:
    """Return whether CF decoding has any effect. It has none if NaN is the only mask."""
    if any(key not in _MASK_ATTRIBUTES for key in encoding):
        return True
    mask_values = np.hstack([encoding.get(key, np.nan) for key in _MASK_ATTRIBUTES])
    return not np.isnan(mask_values).all()


def _read_within_region(
    read_into: RegionReader, outer: Region, region: Region, out: np.ndarray
) -> None:
    """Copy `array[outer][region]` into `out`, where `read_into` reads from `array`."""
    read_into(make_absolute_region(region, outer), out)


def _decode_batch(encoding: dict[str, Any], batch: np.ndarray) -> np.ndarray:
    """Apply the CF attributes `encoding` to a batch of stored rows."""
    dataset = xr.Dataset({"values": (("row", "column"), batch, encoding)})
    return xr.decode_cf(dataset, **_NO_TIME_DECODING)["values"].values
