"""What the tasks of a GPU job do with a partition: read it, upload it, and keep it or free it.

A *resident* partition stays on the device between passes. A *streamed* one is uploaded for one
call. Both limits in this module apply to a whole process, whatever tasks Dask runs in it.
"""

import contextlib
import itertools
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from daskcluster.data import Block, Dataset, read_device_block, upload_blocks

_RESIDENCY_CACHE_KEY = "residency"


@dataclass(frozen=True)
class PartitionReader:
    """The blocks of one partition. Each iteration reads them again, between `read_boundaries`."""

    dataset: Dataset
    read_boundaries: list[int]
    block_rows: int

    def __iter__(self) -> Iterator[Block]:
        row_range = range(self.read_boundaries[0], self.read_boundaries[-1])
        device_block = read_device_block(self.dataset, row_range, self._iter_host_blocks())
        return self._iter_host_blocks() if device_block is None else iter([device_block])

    def _iter_host_blocks(self) -> Iterator[Block]:
        for start, stop in itertools.pairwise(self.read_boundaries):
            yield from self.dataset.iter_blocks(range(start, stop), self.block_rows)


@dataclass(frozen=True, eq=False)
class _Residency:
    """Counts one resident partition of the cache `cache_id` for as long as its block exists."""

    cache_id: str


_condition = threading.Condition()
_residencies: weakref.WeakSet[_Residency] = weakref.WeakSet()
_n_streamed = 0


@dataclass(frozen=True)
class PartitionUploader:
    """Moves partitions to the device, each as a single block.

    Attributes
    ----------
    max_shape : tuple of int
        That of the largest partition. Allocations of one size can always replace each other.
    dtype : numpy.dtype
    max_resident, max_streamed : int
        How many partitions of each kind one process may have on its device at a time.
    """

    max_shape: tuple[int, int]
    dtype: np.dtype
    max_resident: int
    max_streamed: int

    def make_resident(self, blocks: Iterable[Block], cache_id: str) -> Iterable[Block]:
        """Return a partition for the block cache `cache_id` to hold, on the device if possible.

        A worker can be asked for more than `max_resident` partitions, for example those of a
        worker that has died. The excess ones are returned in a form that `apply` can stream.
        """
        residency = _Residency(cache_id)
        with _condition:
            has_room = sum(other.cache_id == cache_id for other in _residencies) < self.max_resident
            if has_room:
                _residencies.add(residency)
        if not has_room:
            return blocks if isinstance(blocks, PartitionReader) else list(blocks)
        block = upload_blocks(blocks, self.max_shape, self.dtype)
        block.cache = {_RESIDENCY_CACHE_KEY: residency}
        return [block]

    def apply[Result](
        self, function: Callable[[Iterable[Block]], Result], blocks: Iterable[Block]
    ) -> Result:
        """Call `function` on a partition on the device, streaming it unless it is resident."""
        if isinstance(blocks, list) and blocks[0].is_on_device:
            return function(blocks)
        with self._wait_for_room():
            return function([upload_blocks(blocks, self.max_shape, self.dtype)])

    @contextlib.contextmanager
    def _wait_for_room(self) -> Iterator[None]:
        """Wait until fewer than `max_streamed` partitions are streamed, and count one more."""
        global _n_streamed
        with _condition:
            _condition.wait_for(lambda: _n_streamed < self.max_streamed)
            _n_streamed += 1
        try:
            yield
        finally:
            with _condition:
                _n_streamed -= 1
                _condition.notify_all()
