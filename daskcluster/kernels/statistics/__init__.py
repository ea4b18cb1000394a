"""Sufficient statistics of blocks of rows, and affine transforms.

`cluster_sums` sums rows about their centers, and `group_sums` about the first row of each group.
`moments` computes first and second moments after one of the maps in `affine_maps`, which also
implements PCA's projection. No kernel here calls BLAS, whose threads would compete with Dask's.

`daskcluster.kernels` defines tiles and panels.
"""

from daskcluster.kernels.statistics.affine_maps import (
    DENSE_FACTOR,
    DIAGONAL_FACTOR,
    TRIANGULAR_FACTOR,
    AffineMaps,
    apply_affine_map,
    compute_output_panel,
    is_float32_safe,
    make_affine_maps,
    write_lanes_as_rows,
)
from daskcluster.kernels.statistics.cluster_sums import ClusterSums, accumulate_cluster_sums
from daskcluster.kernels.statistics.group_sums import accumulate_group_sums
from daskcluster.kernels.statistics.moments import (
    MOMENT_STRIP_ROWS,
    MomentStrip,
    MomentSums,
    accumulate_column_sums,
    accumulate_moment_sums,
    add_strip_moments,
    finalize_moment_sums,
    load_tile_weights,
    make_moment_strip,
    make_moment_sums,
    normalize_weights,
    store_tile_in_strip,
)

__all__ = [
    "DENSE_FACTOR",
    "DIAGONAL_FACTOR",
    "MOMENT_STRIP_ROWS",
    "TRIANGULAR_FACTOR",
    "AffineMaps",
    "ClusterSums",
    "MomentStrip",
    "MomentSums",
    "accumulate_cluster_sums",
    "accumulate_column_sums",
    "accumulate_group_sums",
    "accumulate_moment_sums",
    "add_strip_moments",
    "apply_affine_map",
    "compute_output_panel",
    "finalize_moment_sums",
    "is_float32_safe",
    "load_tile_weights",
    "make_affine_maps",
    "make_moment_strip",
    "make_moment_sums",
    "normalize_weights",
    "store_tile_in_strip",
    "write_lanes_as_rows",
]
