"""Exact search for the rows of a block that are nearest to each of some queries."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.tokenize import normalize_token

from daskcluster.data import Block
from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.distance import PackedCenters, find_nearest_rows, pack_centers
from daskcluster.primitives.metric import Metric
from daskcluster.runtime import LockedCachedProperty

_UNIT_VECTOR_METRICS = ("cosine", "haversine")


@dataclass(frozen=True, eq=False)
class NearestRowSearch:
    """Queries that are compared with every row of a block, on the device that holds the block.

    Attributes
    ----------
    queries : ndarray of shape (n_queries, n_features)
        Like the blocks, they must have passed `Metric.validate_block`.
    dtype : numpy.dtype
        The dtype of the blocks.
    metric : Metric
        One of `SPATIAL_METRICS`.
    """

    queries: np.ndarray
    dtype: np.dtype
    metric: Metric

    @property
    def has_gpu_path(self) -> bool:
        """Whether `find_nearest_rows` accepts blocks on a GPU."""
        return self.metric.name in ("euclidean", "cosine")

    def find_nearest_rows(self, block: Block, n_neighbors: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the squared distances and the positions in `block` of each query's nearest rows.

        Both have the shape (n_queries, n_neighbors), with the nearest row first and ties going to
        the earlier row. With fewer than `n_neighbors` rows, the last distances are infinite.
        `Metric.convert_squared_distances` converts the distances to the metric's units.
        """
        if block.is_on_device:
            return self._device_queries.find_nearest_rows(block.values, n_neighbors)
        points = self._embed_rows(block.values)
        return find_nearest_rows(points, self._packed_queries, n_neighbors, self.metric.code)

    def _embed_rows(self, values: np.ndarray) -> np.ndarray:
        """Return float64 unit vectors for cosine and haversine, and otherwise `values` itself."""
        if self.metric.name in _UNIT_VECTOR_METRICS:
            return as_readonly_contiguous(self.metric.compute_points(values).T)
        return values

    @LockedCachedProperty
    def _packed_queries(self) -> PackedCenters:
        has_unit_vectors = self.metric.name in _UNIT_VECTOR_METRICS
        dtype = np.dtype(np.float64) if has_unit_vectors else self.dtype
        return pack_centers(self._embed_rows(self.queries), dtype)

    @LockedCachedProperty
    def _device_queries(self) -> Any:
        from daskcluster.kernels import gpu  # This imports PyTorch.

        return gpu.DeviceQueries(self._embed_rows(self.queries), normalize=self.metric.is_angular)

    # The cached layouts belong to one process, so pickles and tokens leave them out.

    def __reduce__(self) -> tuple[Any, ...]:
        return NearestRowSearch, (self.queries, self.dtype, self.metric)

    def __dask_tokenize__(self) -> Any:
        return normalize_token((self.queries.copy(), self.dtype, self.metric))
