"""Join parts of one n-dimensional array, such as both ends of a range that wraps around."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from dask.task_spec import List, Task

from daskcluster.data.nd_source import NDSource
from daskcluster.data.ranges import find_overlaps
from daskcluster.data.regions import Region


class ConcatenatedNDSource(NDSource):
    """Parts of one array, concatenated along `axis`. They differ only in their extent along it."""

    def __init__(self, parts: Sequence[NDSource], axis: int) -> None:
        first = parts[0]
        self._parts = parts
        self._axis = axis
        self._part_boundaries = np.cumsum([0, *(part.shape[axis] for part in parts)])
        chunk_lengths = np.concatenate([np.diff(part.axis_boundaries[axis]) for part in parts])
        axis_boundaries = list(first.axis_boundaries)
        axis_boundaries[axis] = np.append(0, np.cumsum(chunk_lengths))
        self.axis_boundaries = axis_boundaries
        self.dtype = first.dtype
        self.decode = first.decode
        self.has_random_access = first.has_random_access
        self.n_read_copies = first.n_read_copies + 1
        self.inherit_storage(first)

    def read(self, region: Region) -> np.ndarray:
        arrays = [part.read(part_region) for part, part_region in self._iter_overlaps(region)]
        return np.concatenate(arrays, self._axis)

    def make_read_task(self, region: Region) -> Task:
        tasks = [part.make_read_task(overlap) for part, overlap in self._iter_overlaps(region)]
        return Task(None, np.concatenate, List(*tasks), self._axis)

    def get_graph(self) -> Mapping[Any, Any]:
        return {key: task for part in self._parts for key, task in part.get_graph().items()}

    @property
    def is_deterministic(self) -> bool:
        return all(part.is_deterministic for part in self._parts)

    def _iter_overlaps(self, region: Region) -> Iterator[tuple[NDSource, Region]]:
        """Yield each part that overlaps `region`, with the overlap in its own indices."""
        axis = self._axis
        extent = region[axis]
        for index, overlap in find_overlaps(self._part_boundaries, extent.start, extent.stop):
            yield self._parts[index], (*region[:axis], overlap, *region[axis + 1 :])
