"""Brute-force distance computations and nearest-neighbor searches.

There are two ways to compute distances, both on `tiles` of rows that are transposed so that each
vector lane is one row:

- `partial_distances` expands the squared Euclidean distance into dot products with the centers in
  `packed_centers`, or their int16 form in `quantized_centers`. This is fast, but digits cancel, so
  an error bound selects the pairs to recompute in float64. `nearest_center`, `knn` and
  `center_distances` work this way.
- `pairwise` sums the differences directly, for any metric, and `manhattan` builds on it.
  `point_columns` does the same for one query against many points, and `row_distances` for one pair.

`daskcluster.kernels` defines tiles, panels, packets and strips.
"""

from daskcluster.kernels.distance.center_distances import compute_center_distances
from daskcluster.kernels.distance.knn import find_nearest_rows
from daskcluster.kernels.distance.manhattan import find_nearest_manhattan
from daskcluster.kernels.distance.nearest_center import (
    find_nearest_centers,
    find_nearest_with_bounds,
)
from daskcluster.kernels.distance.packed_centers import PackedCenters, pack_centers, pad_centers
from daskcluster.kernels.distance.pairwise import (
    GroupedPoints,
    compute_panel_distances,
    convert_reduced_distances,
    convert_reduced_vector,
    find_two_nearest,
    flush_partial_sums,
    pad_points,
    sort_points_by_group,
    sum_distances_by_group,
)
from daskcluster.kernels.distance.partial_distances import (
    bound_rounding_error,
    compute_partial_distances,
    load_translated_tile,
)
from daskcluster.kernels.distance.point_columns import (
    compute_column_distances,
    make_padded_array,
    make_point_columns,
)
from daskcluster.kernels.distance.row_distances import (
    assign_child_centers,
    compute_assigned_distances,
    compute_distance,
    compute_squared_distance,
)
from daskcluster.kernels.distance.tiles import Tile, make_tile, transpose_rows
from daskcluster.kernels.metric_codes import EUCLIDEAN, HALF_SQUARED_EUCLIDEAN, MANHATTAN

__all__ = [
    "EUCLIDEAN",
    "HALF_SQUARED_EUCLIDEAN",
    "MANHATTAN",
    "GroupedPoints",
    "PackedCenters",
    "Tile",
    "assign_child_centers",
    "bound_rounding_error",
    "compute_assigned_distances",
    "compute_center_distances",
    "compute_column_distances",
    "compute_distance",
    "compute_panel_distances",
    "compute_partial_distances",
    "compute_squared_distance",
    "convert_reduced_distances",
    "convert_reduced_vector",
    "find_nearest_centers",
    "find_nearest_manhattan",
    "find_nearest_rows",
    "find_nearest_with_bounds",
    "find_two_nearest",
    "flush_partial_sums",
    "load_translated_tile",
    "make_padded_array",
    "make_point_columns",
    "make_tile",
    "pack_centers",
    "pad_centers",
    "pad_points",
    "sort_points_by_group",
    "sum_distances_by_group",
    "transpose_rows",
]
