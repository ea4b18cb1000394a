"""Transpose a *tile* of rows, so that each feature is one full-width vector and each row a lane."""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.jit import inline
from daskcluster.kernels.simd import ceil_divide, make_aligned_zeros, round_up
from daskcluster.kernels.target import VECTOR_BYTES

_MAX_SCALAR_FEATURES = 4  # Up to here, copying single elements is faster than shuffling registers.
_FEATURE_PADDING = 16  # The size of the largest square that simd.transpose_square writes.


class Tile(NamedTuple):
    """The workspace for one tile of rows. Not thread-safe."""

    columns: np.ndarray  # (n_features padded, n_lanes), in the rows' dtype
    pairs: np.ndarray  # (n_feature_pairs, n_lanes) int32: the columns, quantized to int16
    row_offsets: np.ndarray  # (n_lanes,): the offset of each row in its block
    lane_buffer: np.ndarray  # (2, n_lanes), to access the lanes of a vector one by one

    @property
    def n_lanes(self) -> int:
        """The number of rows in a tile. In compiled code, use `simd.get_lane_count`."""
        return len(self.row_offsets)


def make_tile(values: np.ndarray) -> Tile:
    """Allocate a tile for rows with the dtype and the number of features of `values`."""
    n_features = values.shape[1]
    n_lanes = VECTOR_BYTES // values.itemsize
    n_columns = round_up(n_features, _FEATURE_PADDING)
    workspace = make_aligned_zeros((n_columns + 2, n_lanes), values.dtype)
    pairs = make_aligned_zeros((ceil_divide(n_features, 2), n_lanes), np.int32)
    return Tile(workspace[:n_columns], pairs, np.zeros(n_lanes, np.intp), workspace[n_columns:])


@inline
def transpose_rows(
    values: np.ndarray,
    row_indices: np.ndarray,
    start: int,
    row_offsets: np.ndarray,
    columns: np.ndarray,
) -> None:
    """Write `values[row_indices[start : start + n_lanes]].T` to `columns`.

    If fewer rows are left, the remaining lanes have arbitrary values. `row_offsets` is workspace.
    """
    n_features = values.shape[1]
    n_lanes = simd.get_lane_count(values)
    square_size = simd.get_register_lanes(values)
    n_rows = min(n_lanes, len(row_indices) - start)
    if n_features <= _MAX_SCALAR_FEATURES:
        for lane in range(n_rows):
            offset = simd.get_item(row_indices, start + lane) * n_features
            for feature in range(_MAX_SCALAR_FEATURES):  # LLVM unrolls a constant trip count.
                if feature < n_features:
                    value = simd.get_item(values, offset + feature)
                    simd.set_item(columns, feature * n_lanes + lane, value)
    else:
        for lane in range(n_rows):
            simd.set_item(row_offsets, lane, simd.get_item(row_indices, start + lane) * n_features)
        # Unused lanes are read too, and an offset from an earlier call may be out of bounds.
        for lane in range(n_rows, n_lanes):
            simd.set_item(row_offsets, lane, simd.get_item(row_offsets, 0))
        for lane in range(0, n_rows, square_size):
            for feature in range(0, n_features, square_size):
                offset = feature * n_lanes + lane
                n_remaining = n_features - feature
                simd.transpose_square(
                    values, row_offsets, lane, feature, n_remaining, columns, offset, n_lanes
                )
