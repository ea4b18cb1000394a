"""Concatenating small Arrow batches into larger ones whose size is bounded in bytes.

Arrow limits a batch by its number of rows, but a string or a list can have any size. So
such columns are read a few rows at a time, and the batches are then coalesced.
"""

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from daskcluster.constants import MIB

if TYPE_CHECKING:
    import pyarrow as pa

MAX_BATCH_BYTES = 8 * MIB


def coalesce_batches(
    batches: Iterable[pa.RecordBatch], max_rows: float = math.inf, max_bytes: int = MAX_BATCH_BYTES
) -> Iterator[pa.RecordBatch]:
    """Yield the same rows in batches that end once they reach `max_rows` or `max_bytes`.

    Input batches are never split, so an output batch can exceed either limit.
    """
    import pyarrow as pa

    pending_batches: list[pa.RecordBatch] = []
    row_count = 0
    byte_count = 0
    for batch in batches:
        pending_batches.append(batch)
        row_count += len(batch)
        byte_count += batch.nbytes
        if row_count >= max_rows or byte_count >= max_bytes:
            yield pa.concat_batches(pending_batches)
            pending_batches = []
            row_count = 0
            byte_count = 0
    if pending_batches:
        yield pa.concat_batches(pending_batches)
