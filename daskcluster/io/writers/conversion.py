"""Copying any input to Zarr with the chunks that passes read fastest."""

from dataclasses import replace

from daskcluster.constants import MIB
from daskcluster.data import compute_contiguous_chunk_shape
from daskcluster.engine import ResourceEstimate, RowMapSpec, get_block_values, map_rows
from daskcluster.io.readers import Rows
from daskcluster.io.storage import Location
from daskcluster.io.writers.zarr_writer import (
    ArrayWriter,
    GroupWriter,
    NodeWriter,
    is_data_array,
    write_store,
)
from daskcluster.runtime import with_context

_CHUNK_BYTES = 8 * MIB


@with_context
def convert_to_zarr(rows: Rows, target: Location, *, overwrite: bool) -> None:
    """Write the features of `rows` to Zarr, in chunks that hold entire rows.

    The copy keeps the source's dtype, its NaN and infinite values, the feature names and the
    coordinates of a grid. `overwrite` allows replacing an earlier daskcluster output.
    """
    rows = replace(rows, pipeline=replace(rows.pipeline, allow_nonfinite=True))
    dtype = rows.source.dtype
    identity = RowMapSpec(get_block_values, (), dtype, (rows.n_features,))
    values = map_rows(rows, identity, ResourceEstimate())
    writer: NodeWriter
    if is_data_array(values):
        values = values.assign_attrs(columns=rows.choice.used)
        writer = GroupWriter.from_results("map", {"values": values})
    else:
        values_per_chunk = max(_CHUNK_BYTES // dtype.itemsize, values.shape[-1])
        chunk_shape = compute_contiguous_chunk_shape(values.shape, values_per_chunk)
        writer = ArrayWriter(values.rechunk(chunk_shape), column_names=rows.feature_names)
    write_store(writer, target, rows.locations, overwrite=overwrite)
