"""Inspect the nodes of a Zarr hierarchy: their locations, attributes, parents and children."""

import posixpath
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import zarr
from zarr.storage import FsspecStore, LocalStore, ZipStore

from daskcluster.io.readers.cf_conventions import VALID_RANGE_ATTRIBUTES
from daskcluster.io.readers.options import format_list
from daskcluster.io.storage import Location, RemoteStore, ZarrNode, open_zarr_node

_CF_PACKING_ATTRIBUTES = (
    "scale_factor",
    "add_offset",
    "missing_value",
    "_Unsigned",
    *VALID_RANGE_ATTRIBUTES,
)
_NAN_FILL_VALUES = ("nan", "NaN", "AAAAAAAA+H8=")  # The last is a float64 NaN in base64.


def get_node_locations(node: ZarrNode) -> tuple[str, ...]:
    """Return a tuple of the path or URL of `node`. It is empty for a store without one."""
    store = node.store
    if isinstance(store, LocalStore):
        return (str(Path(store.root, node.path).resolve()),)
    if isinstance(store, ZipStore) and store.path is not None:
        return (str(Path(store.path.resolve(), node.path)),)
    if isinstance(store, FsspecStore):
        url = store.fs.unstrip_protocol(f"{store.path}/{node.path}")
        return (Location.from_url(url).url,)
    return ()


def get_node_name(node: ZarrNode) -> str:
    """Return the name of `node` for the start of an error message."""
    locations = get_node_locations(node)
    return locations[0] if locations else "The Zarr store"


def get_dimension_names(array: zarr.Array) -> tuple[str, ...]:
    """Return the names of the dimensions of `array`, or an empty tuple if any name is missing."""
    names: Any = getattr(array.metadata, "dimension_names", array.attrs.get("_ARRAY_DIMENSIONS"))
    return tuple(names) if names and all(names) else ()


def needs_cf_decoding(array: zarr.Array) -> bool:
    """Return whether `array` is packed, or has values other than NaN to mask.

    These are attributes of the Climate and Forecast (CF) convention. Any `missing_value` counts,
    even NaN.
    """
    # xarray stores `_FillValue` as the fill value in Zarr format 2, and as an attribute in 3.
    is_xarray_format_2 = "_ARRAY_DIMENSIONS" in array.attrs
    format_2_fill_value = array.fill_value if is_xarray_format_2 and array.fill_value else None
    fill_value = array.attrs.get("_FillValue", format_2_fill_value)
    is_masked = fill_value is not None and str(fill_value) not in _NAN_FILL_VALUES
    return is_masked or any(key in array.attrs for key in _CF_PACKING_ATTRIBUTES)


def iter_ancestors(node: ZarrNode) -> Iterator[tuple[zarr.Group, str]]:
    """Yield each group above `node`, nearest first, with the path of `node` relative to it."""
    relative_path = ""
    while (parent := _open_parent(node)) is not None:
        node, child_name = parent
        relative_path = posixpath.join(child_name, relative_path).rstrip("/")
        yield node, relative_path


def _open_parent(node: ZarrNode) -> tuple[zarr.Group, str] | None:
    """Return the parent group and the name of `node` in it, or None if there is no such group.

    If `node` is the root of its store, the parent is looked for in the enclosing directory.
    """
    store = node.store
    parent_path, name = posixpath.split(node.path)
    if not name and isinstance(store, LocalStore):
        root = store.root.resolve()
        name = root.name
        store = LocalStore(root.parent, read_only=True)
    elif not name and isinstance(store, FsspecStore):
        directory, name = posixpath.split(store.path.rstrip("/"))
        if not directory.strip("/"):
            return None
        store = RemoteStore(store.fs, read_only=True, path=directory)
    if not name:
        return None
    try:
        parent = open_zarr_node(store, path=parent_path, zarr_format=node.metadata.zarr_format)
    except OSError, ValueError:  # It does not exist, or access is denied.
        return None
    return (parent, name) if isinstance(parent, zarr.Group) else None


def drop_stale_metadata(group: zarr.Group) -> zarr.Group:
    """Return `group`, without its consolidated metadata if an array has been resized since."""
    if group.metadata.consolidated_metadata is None:
        return group
    options: dict[str, Any] = {"mode": "r", "zarr_format": group.metadata.zarr_format}
    for array in group.array_values():
        if zarr.open_array(group.store, path=array.path, **options).shape != array.shape:
            return zarr.open_group(group.store, path=group.path, use_consolidated=False, **options)
    return group


def list_arrays(group: zarr.Group) -> dict[str, zarr.Array]:
    """Return all arrays below `group`, at any depth, sorted by their relative paths."""
    members = sorted(group.members(max_depth=None), key=lambda member: member[0])
    return {path: node for path, node in members if isinstance(node, zarr.Array)}


def format_array_shapes(shapes: Mapping[str, tuple[int, ...]]) -> str:
    """Format the paths and shapes of arrays for an error message."""
    return format_list((f"{path} {shape}" for path, shape in shapes.items()), str) or "it has none"
