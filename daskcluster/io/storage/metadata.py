"""The Zarr attribute that identifies a node as written by daskcluster, and as complete.

In this package, a node's *metadata* is the JSON object in that attribute. It is stored as a string,
since xarray cannot write a nested attribute to NetCDF. Its keys are specified in
docs/reference/storage-format.md.
"""

import contextlib
import json
from typing import Any

import numpy as np
import zarr

from daskcluster._version import __version__
from daskcluster.errors import InputError

FORMAT_VERSION = 3
METADATA_ATTRIBUTE = "daskcluster"

ZarrNode = zarr.Array | zarr.Group


def make_incomplete_attributes(kind: str, write_id: str, **entries: Any) -> dict[str, Any]:
    """Return the Zarr attributes of a node that is about to be written.

    Parameters
    ----------
    kind : {"array", "map", "model", "result"}
        What the node holds. A "map" is one per-row result with the coordinates of its grid, and a
        "result" is a model with its per-row results.
    write_id : str
        The identifier that all nodes of this write share.
    **entries
        Further metadata, which depends on `kind`.
    """
    metadata = {
        "format": FORMAT_VERSION,
        "version": __version__,
        "kind": kind,
        "complete": False,
        "write_id": write_id,
        **entries,
    }
    return {METADATA_ATTRIBUTE: json.dumps(metadata)}


def mark_complete(node: ZarrNode, **entries: Any) -> None:
    """Set ``complete`` in the stored metadata of a writable node, and add `entries`."""
    node.attrs[METADATA_ATTRIBUTE] = json.dumps({**get_metadata(node), **entries, "complete": True})


def get_metadata(node: Any) -> dict[str, Any]:
    """Return a copy of the node's metadata. It is empty if `node` has none, or is None."""
    metadata = None if node is None else node.attrs.get(METADATA_ATTRIBUTE)
    if isinstance(metadata, str):  # Formats 1 and 2 store the object itself.
        with contextlib.suppress(ValueError):
            metadata = json.loads(metadata)
    return dict(metadata) if isinstance(metadata, dict) else {}


def get_write_id(node: Any) -> str | None:
    """Return the identifier of the node's write, or None if it has no metadata or has format 1."""
    return get_metadata(node).get("write_id")


def check_complete(node: ZarrNode, name: object) -> None:
    """Raise `InputError` if the node has a newer format, or if its writer did not finish.

    `name` identifies the node in the message. A node that another tool wrote always passes.
    """
    metadata = get_metadata(node)
    if metadata.get("format", FORMAT_VERSION) > FORMAT_VERSION:
        raise InputError(
            f"{name} is in a newer format ({metadata['format']}), written by daskcluster "
            f"{metadata['version']}. Upgrade daskcluster to read it."
        )
    if metadata and not metadata.get("complete"):
        raise InputError(
            f"{name} is incomplete: its writer is still running or was interrupted. "
            "Write it again with overwrite=True (--overwrite)."
        )


def describe_chunk_layout(
    shape: tuple[int, ...], chunk_shape: tuple[int, ...], dtype: np.dtype, fill_value: Any
) -> dict[str, Any]:
    """Return the metadata entry ``chunk_layout`` for an array with these properties.

    An array that matches its entry stores every chunk, so an absent chunk means data loss.
    """
    return {
        "shape": [int(length) for length in shape],
        "chunk_shape": [int(length) for length in chunk_shape],
        "dtype": dtype.name,
        "fill_value": str(dtype.type(fill_value)),
    }


def has_recorded_layout(array: zarr.Array) -> bool:
    """Return whether the array has the chunk layout that its metadata records.

    It does not if another tool has resized it, or has copied the attribute to a derived array.
    xarray does that, omits chunks of fill values, and adds ``_FillValue`` to arrays of floats.
    """
    recorded_layout = get_metadata(array).get("chunk_layout")
    if recorded_layout is None or "_FillValue" in array.attrs:
        return False
    layout = describe_chunk_layout(array.shape, array.chunks, array.dtype, array.fill_value)
    return bool(recorded_layout == layout)


def requires_all_chunks(array: zarr.Array) -> bool:
    """Return whether an absent chunk means data loss, rather than a chunk of fill values."""
    if get_metadata(array).get("format") != 1:
        return has_recorded_layout(array)
    # Format 1 omits chunks of fill values. Labels and indices never equal their fill value.
    is_index_dtype = array.dtype.kind == "i" and array.dtype.itemsize >= 4
    is_unmasked = "_FillValue" not in array.attrs
    return is_index_dtype and is_unmasked and array.fill_value == np.iinfo(array.dtype).min
