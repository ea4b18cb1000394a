"""Exact nearest-center and nearest-neighbor search on an NVIDIA GPU, in Triton and PyTorch.

Importing this package requires the extra `gpu`. With `TRITON_INTERPRET=1`, the same code runs
slowly on the CPU, which is how it is tested without a GPU.

- `device` selects the GPU and pools its streams, and `transfer` copies arrays to and from it.
- `launch` starts kernels.
- `arrays` has the device arrays that blocks and summaries hold, and `foreign_array` reads
  those of the user.
- `normalization` scales rows for the cosine metric.
- `unit_vectors` rounds vectors to float16, and `half_precision` bounds their distances with tensor
  cores. `double_precision` decides what those bounds cannot.
- `cluster_sums` sums the rows of each cluster in a reproducible order.
- `nearest_center`, `neighbors` and `tree_descent` combine those steps for one block of rows.
"""

from daskcluster._optional import require_extra

with require_extra("gpu"):
    from daskcluster.kernels.gpu.arrays import DeviceRows, RowUploader
    from daskcluster.kernels.gpu.device import (
        count_devices,
        get_device_uuid,
        get_selected_index,
        measure_device_memory,
        release_device_memory,
        select_device,
    )
    from daskcluster.kernels.gpu.foreign_array import ForeignArray
    from daskcluster.kernels.gpu.nearest_center import DeviceCenters
    from daskcluster.kernels.gpu.neighbors import DeviceQueries
    from daskcluster.kernels.gpu.tree_descent import assign_tree_leaves

__all__ = [
    "DeviceCenters",
    "DeviceQueries",
    "DeviceRows",
    "ForeignArray",
    "RowUploader",
    "assign_tree_leaves",
    "count_devices",
    "get_device_uuid",
    "get_selected_index",
    "measure_device_memory",
    "release_device_memory",
    "select_device",
]
