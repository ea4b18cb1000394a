"""Reshape per-row results to the grid whose cells the rows are."""

import itertools
import math
import uuid
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from daskcluster.constants import MIB
from daskcluster.data.regions import compute_contiguous_chunk_shape

_CHUNK_BYTES = 8 * MIB


@dataclass(frozen=True, eq=False)
class Grid:
    """The sample dimensions of gridded input. Row `i` is the cell with the flat C-order index `i`.

    Attributes
    ----------
    shape : tuple of int
        The shape of the input without its feature dimension.
    dims : tuple of str
        The names of the dimensions. Empty if they have none.
    coords : xarray.Coordinates or None
        The coordinates, if there are `dims`.
    """

    shape: tuple[int, ...]
    dims: tuple[str, ...] = ()
    coords: Any = None

    def reshape_result(self, result: Any) -> Any:
        """Replace the row axis of a NumPy or Dask array with the dimensions of the grid.

        If the dimensions have names, the result is a DataArray. The second axis of `result`, if
        any, becomes the dimension "column", or "feature" if the grid uses that name.
        """
        if isinstance(result, da.Array):
            array = _reshape_dask_array(result, self.shape)
        else:
            array = result.reshape(*self.shape, *result.shape[1:])
        if not self.dims:
            return array
        import xarray

        column_dim = "feature" if "column" in self.dims else "column"
        data_array = xarray.DataArray(array, self.coords, (*self.dims, column_dim)[: array.ndim])
        data_array.name = None  # xarray has copied the key name of the Dask array.
        return data_array


def _reshape_dask_array(array: da.Array, grid_shape: tuple[int, ...]) -> da.Array:
    """Reshape the first axis of `array` to `grid_shape`, in chunks of at most `_CHUNK_BYTES`.

    `dask.array.reshape` chunks only the first axis of the grid, so its chunks have no size bound.
    """
    row_shape = array.shape[1:]
    shape = (*grid_shape, *row_shape)
    max_rows = max(1, _CHUNK_BYTES // (array.dtype.itemsize * math.prod(row_shape)))
    grid_chunk_shape = compute_contiguous_chunk_shape(grid_shape, max_rows)
    chunks = da.core.normalize_chunks((*grid_chunk_shape, *row_shape), shape)
    chunk_shapes = list(itertools.product(*chunks))

    # Each output chunk is contiguous in C order, so it is one reshaped range of rows.
    row_counts = tuple(math.prod(chunk_shape[: len(grid_shape)]) for chunk_shape in chunk_shapes)
    array = array.rechunk((row_counts, *row_shape))
    name = f"grid-{uuid.uuid4().hex}"
    layer: Any = {}
    for flat_index, chunk_index in enumerate(np.ndindex(*map(len, chunks))):
        key = (name, *chunk_index)
        rows = TaskRef((array.name, flat_index) + (0,) * len(row_shape))
        layer[key] = Task(key, np.reshape, rows, chunk_shapes[flat_index])
    graph = HighLevelGraph.from_collections(name, layer, [array])
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(shape), array.dtype))
