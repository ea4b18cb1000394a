"""Find the stored arrays that the graph of a Dask array reads."""

from collections.abc import Iterator
from typing import Any

import dask.array as da
import zarr
from dask.task_spec import DataNode

from daskcluster.data import make_full_region
from daskcluster.engine import get_lineage
from daskcluster.io.readers.zarr_chunks import make_chunk_error
from daskcluster.io.readers.zarr_hierarchy import get_node_locations, get_node_name
from daskcluster.io.storage import check_complete, requires_all_chunks


def find_input_locations(array: Any) -> tuple[str, ...]:
    """Return the paths and URLs that a Dask array or a lazy DataArray reads.

    This finds the inputs of daskcluster's lazy results, and the Zarr arrays that
    `dask.array.from_zarr` or xarray has opened. For other objects, the result is empty.
    """
    if hasattr(array, "dims"):
        array = array.data
    if not isinstance(array, da.Array):
        return ()
    zarr_urls = (url for stored in _iter_zarr_arrays(array) for url in get_node_locations(stored))
    return (*get_lineage(array).locations, *zarr_urls)


def check_graph_stores(array: da.Array) -> None:
    """Raise `InputError` if Dask would read a daskcluster store that lacks chunks."""
    for stored in _iter_zarr_arrays(array):
        name = get_node_name(stored)
        check_complete(stored, name)
        if requires_all_chunks(stored) and stored.nchunks_initialized < stored.nchunks:
            strict_array = stored.with_config({"read_missing_chunks": False})
            error = zarr.errors.ChunkNotFoundError("A chunk is missing.")
            raise make_chunk_error(strict_array, make_full_region(stored.shape), name, error)


def _iter_zarr_arrays(array: da.Array) -> Iterator[zarr.Array]:
    """Yield the Zarr arrays in the graph. Dask and xarray put each in a layer by itself."""
    for layer in getattr(array.__dask_graph__(), "layers", {}).values():
        if not layer.is_materialized() or len(layer) != 1:
            continue
        (node,) = layer.values()
        value = _unwrap_xarray_adapters(node.value if isinstance(node, DataNode) else node)
        if isinstance(value, zarr.Array):
            yield value


def _unwrap_xarray_adapters(value: Any) -> Any:
    """Return the Zarr array behind xarray's lazy indexing and decoding wrappers."""
    while type(value).__module__.startswith("xarray."):
        value = value.get_array() if hasattr(value, "get_array") else getattr(value, "array", None)
    return value
