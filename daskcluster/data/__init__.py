"""Descriptions of input data. Nothing in this package schedules work.

A `Source` reads ranges of rows from an array (source.py, dask_source.py, stacked_source.py), and
`FeatureSource` selects and scales the features of another (feature_source.py). An `NDSource` reads
regions of an n-dimensional array, and `GridSource` presents their cells as rows (nd_source.py,
concatenated_nd_source.py, flattened_nd_source.py). An `InputSchema` records how an input was read
(schema.py, feature_grid.py).

A `Dataset` (dataset.py) combines the sources of the values, weights and labels with a
`BlockPipeline` (block_pipeline.py), which converts and validates stored rows and yields `Block`
objects (block.py) for the kernels. Rows are divided at three levels:

- A *chunk* is the unit of storage, which is decoded as a whole.
- A *partition* is the range of rows that one task reads. It starts and stops at chunk boundaries.
- A *block* is the part of a partition that a kernel processes at one time. Before validation, it
  is called a *batch*.

On a GPU, a block is a whole partition (device_blocks.py). device_source.py reads input that is
in device memory already.

The other modules support these: ranges.py and regions.py have the index arithmetic, grid.py
reshapes results, encoded_labels.py encodes labels, normalization.py has the transforms for angular
metrics, and checksums.py, integer_rounding.py and limits.py have checks on the input.
"""

from daskcluster.data.block import (
    DEVICE_BLOCK_SIZE_DIVISOR,
    Block,
    BlockTransform,
    EvictedRowSums,
    RowCounts,
    get_working_dtype,
)
from daskcluster.data.block_pipeline import BlockPipeline, get_missing_value_hint
from daskcluster.data.checksums import CHECKSUM_MODULUS, BlockChecksums
from daskcluster.data.concatenated_nd_source import ConcatenatedNDSource
from daskcluster.data.dask_source import DaskSource, ensure_known_chunks, fill_masked
from daskcluster.data.dataset import Dataset
from daskcluster.data.device_blocks import is_read_in_place, read_device_block, upload_blocks
from daskcluster.data.device_source import DeviceSource, is_device_array
from daskcluster.data.encoded_labels import NULL_CODE, EncodedLabels, match_categories
from daskcluster.data.feature_grid import VARIABLE_DIM, Coordinate, FeatureGrid
from daskcluster.data.feature_source import FeatureSource
from daskcluster.data.flattened_nd_source import FlattenedNDSource
from daskcluster.data.grid import Grid
from daskcluster.data.integer_rounding import (
    check_integer_rounding,
    find_feature_indices,
    is_wide_integer,
)
from daskcluster.data.limits import (
    check_allocation,
    check_array_size,
    check_chunk_count,
    check_feature_count,
)
from daskcluster.data.nd_source import (
    DaskNDSource,
    Decoder,
    GridSource,
    IndexedNDSource,
    NDSource,
    RegionReader,
    copy_region,
)
from daskcluster.data.normalization import (
    center_and_normalize_block,
    make_zero_norm_error,
    normalize_block,
)
from daskcluster.data.ranges import (
    ceil_divide,
    find_chunk_range,
    find_overlaps,
    split_at_boundaries,
    split_by_length,
    split_evenly,
)
from daskcluster.data.regions import (
    Region,
    clip_boundaries,
    compute_contiguous_chunk_shape,
    find_axis_overlaps,
    get_region_shape,
    group_chunks,
    iter_chunk_overlaps,
    list_chunk_regions,
    make_absolute_region,
    make_full_region,
    make_relative_region,
)
from daskcluster.data.schema import FeatureDim, InputSchema, ParseOptions, UnnamedColumns
from daskcluster.data.source import (
    ArraySource,
    BatchedSource,
    ConcatenatedSource,
    MappedSource,
    PlaceholderSource,
    Source,
    SparseSource,
    select_columns,
)
from daskcluster.data.stacked_source import ColumnStackedSource

__all__ = [
    "CHECKSUM_MODULUS",
    "DEVICE_BLOCK_SIZE_DIVISOR",
    "NULL_CODE",
    "VARIABLE_DIM",
    "ArraySource",
    "BatchedSource",
    "Block",
    "BlockChecksums",
    "BlockPipeline",
    "BlockTransform",
    "ColumnStackedSource",
    "ConcatenatedNDSource",
    "ConcatenatedSource",
    "Coordinate",
    "DaskNDSource",
    "DaskSource",
    "Dataset",
    "Decoder",
    "DeviceSource",
    "EncodedLabels",
    "EvictedRowSums",
    "FeatureDim",
    "FeatureGrid",
    "FeatureSource",
    "FlattenedNDSource",
    "Grid",
    "GridSource",
    "IndexedNDSource",
    "InputSchema",
    "MappedSource",
    "NDSource",
    "ParseOptions",
    "PlaceholderSource",
    "Region",
    "RegionReader",
    "RowCounts",
    "Source",
    "SparseSource",
    "UnnamedColumns",
    "ceil_divide",
    "center_and_normalize_block",
    "check_allocation",
    "check_array_size",
    "check_chunk_count",
    "check_feature_count",
    "check_integer_rounding",
    "clip_boundaries",
    "compute_contiguous_chunk_shape",
    "copy_region",
    "ensure_known_chunks",
    "fill_masked",
    "find_axis_overlaps",
    "find_chunk_range",
    "find_feature_indices",
    "find_overlaps",
    "get_missing_value_hint",
    "get_region_shape",
    "get_working_dtype",
    "group_chunks",
    "is_device_array",
    "is_read_in_place",
    "is_wide_integer",
    "iter_chunk_overlaps",
    "list_chunk_regions",
    "make_absolute_region",
    "make_full_region",
    "make_relative_region",
    "make_zero_norm_error",
    "match_categories",
    "normalize_block",
    "read_device_block",
    "select_columns",
    "split_at_boundaries",
    "split_by_length",
    "split_evenly",
    "upload_blocks",
]
