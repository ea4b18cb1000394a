"""Present several dimensions of an array, such as latitude and longitude, as one feature axis."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from dask.task_spec import Task

from daskcluster.data.nd_source import NDSource
from daskcluster.data.regions import Region, get_region_shape, make_full_region


class FlattenedNDSource(NDSource):
    """`inner` with all axes after the first `n_grid_axes` flattened in C order.

    A chunk spans all but the first of the flattened axes, so that it is a range of features. A
    region must start and stop at the boundaries of such chunks along the feature axis.
    """

    def __init__(self, inner: NDSource, n_grid_axes: int) -> None:
        self._inner = inner
        self._trailing_shape = inner.shape[n_grid_axes + 1 :]
        self._stride = math.prod(self._trailing_shape)
        *grid_boundaries, feature_boundaries = inner.axis_boundaries[: n_grid_axes + 1]
        self.axis_boundaries = [*grid_boundaries, feature_boundaries * self._stride]
        self.dtype = inner.dtype
        self.decode = inner.decode
        self.has_random_access = inner.has_random_access
        self.n_read_copies = inner.n_read_copies + 1  # Reshaping a transposed array copies it.
        self.inherit_storage(inner)

    def read(self, region: Region) -> np.ndarray:
        return self._inner.read(self._unflatten_region(region)).reshape(get_region_shape(region))

    def make_read_task(self, region: Region) -> Task:
        task = self._inner.make_read_task(self._unflatten_region(region))
        return Task(None, np.reshape, task, get_region_shape(region))

    def get_graph(self) -> Mapping[Any, Any]:
        return self._inner.get_graph()

    @property
    def is_deterministic(self) -> bool:
        return self._inner.is_deterministic

    def _unflatten_region(self, region: Region) -> Region:
        *grid_region, features = region
        first_axis = slice(features.start // self._stride, features.stop // self._stride)
        return (*grid_region, first_axis, *make_full_region(self._trailing_shape))
