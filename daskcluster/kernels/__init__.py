"""Compiled loops over NumPy arrays.

Kernels are serial, release the GIL and allocate nothing. They import neither Dask nor Zarr: work is
parallelized above this package, by calling a kernel on separate blocks or index ranges. Most
kernels are private, behind a Python function that allocates the outputs and the workspace.

A block of rows is called `values`. It is a contiguous float32 or float64 array of shape
(n_rows, n_features). Kernels check neither shapes nor bounds.

All modules use these terms:

- A *lane* is one element of a SIMD vector. An *offset* is an index into a flattened array.
- A *tile* is `n_lanes` rows, transposed so that each feature is one vector and each row one lane.
  The transposed array is called `columns` (see `distance.tiles`).
- A *panel* is `PANEL_SIZE` (four) consecutive centers, points or outputs. An inner loop combines
  one tile with one panel, and gives four vectors: one for each member, with one lane for each row.
- A *packet* is a vector of `PACKET_LANES` (32) float64 lanes, each for one point or query.
- A *strip* is a range of consecutive rows or points that stays in the CPU cache.

Import kernels from their subpackage or module. Each imports only those in earlier lines:

- `jit`, `cache`, `target`, `metric_codes`: decorators, the disk cache, and shared constants.
- `simd`: explicit vectors.
- `arrays`: transposition, validation, hashing and union-find.
- `spatial`: k-d trees and radius queries.
- `distance`: brute-force distances and nearest neighbors.
- `statistics`: cluster sums, moments and affine maps.
- `density`, `hierarchical`, `kmeans`, `kmedians`, `kmedoids`, `mixture`, `proclus`, `silhouette`:
  one for each family of algorithms.
- `gpu`: the assignment step of k-means in Triton. Its conventions differ from those above.
"""

from daskcluster.kernels.jit import as_readonly_contiguous, is_any_kernel_loaded, notify_on_compile
from daskcluster.kernels.target import VECTOR_BYTES

__all__ = ["VECTOR_BYTES", "as_readonly_contiguous", "is_any_kernel_loaded", "notify_on_compile"]
