"""Split ranges of rows, and locate them among chunks.

`boundaries` is always a sorted integer array in which chunk `i` covers the indices from
`boundaries[i]` up to, but excluding, `boundaries[i + 1]`.
"""

import itertools

import numpy as np


def ceil_divide(numerator: int, denominator: int) -> int:
    """Return the quotient rounded up, without converting to float."""
    return -(-numerator // denominator)


def split_evenly(items: range, n_parts: int) -> list[range]:
    """Split `items` into `n_parts` consecutive ranges whose lengths differ by at most 1.

    Examples
    --------
    >>> split_evenly(range(10), 4)
    [range(0, 2), range(2, 5), range(5, 7), range(7, 10)]
    """
    length = len(items)
    return [items[length * i // n_parts : length * (i + 1) // n_parts] for i in range(n_parts)]


def split_into_batches(n_rows: int, max_rows: int) -> list[range]:
    """Split `range(n_rows)` evenly into the fewest ranges of at most `max_rows` rows."""
    return split_evenly(range(n_rows), ceil_divide(n_rows, max_rows))


def split_by_length(row_range: range, max_length: int) -> list[range]:
    """Split a non-empty range into the fewest regular chunks of at most `max_length` rows.

    Unlike with `split_evenly`, all ranges but the last have the same length, as in a Zarr chunk
    grid. A result that is computed in these ranges can thus be stored without rechunking.

    Examples
    --------
    >>> split_by_length(range(10), 3)
    [range(0, 3), range(3, 6), range(6, 9), range(9, 10)]
    """
    n_parts = ceil_divide(len(row_range), max_length)
    length = ceil_divide(len(row_range), n_parts)
    return [row_range[start : start + length] for start in range(0, len(row_range), length)]


def split_at_boundaries(n_rows: int, boundaries: np.ndarray | None, max_rows: int) -> list[range]:
    """Group consecutive chunks into ranges of at most `max_rows` rows.

    A chunk is never split, so one that exceeds `max_rows` becomes a range by itself. If
    `boundaries` is None, `range(n_rows)` may be split anywhere; otherwise `n_rows` is ignored.

    Examples
    --------
    >>> split_at_boundaries(12, np.array([0, 2, 4, 11, 12]), 5)
    [range(0, 4), range(4, 11), range(11, 12)]
    """
    if boundaries is None:
        return split_by_length(range(n_rows), max_rows)
    row_ranges = []
    first = 0
    while first < len(boundaries) - 1:
        max_stop = boundaries[first] + max_rows
        last_fitting = int(np.searchsorted(boundaries, max_stop, side="right")) - 1
        last = max(first + 1, last_fitting)
        row_ranges.append(range(boundaries[first], boundaries[last]))
        first = last
    return row_ranges


def find_chunk_range(boundaries: np.ndarray, start: int, stop: int) -> tuple[int, int]:
    """Return `(first, last)` such that chunks `first:last` cover the indices `start:stop`."""
    first = int(np.searchsorted(boundaries, start, side="right")) - 1
    last = int(np.searchsorted(boundaries, stop))
    return first, last


def find_overlaps(boundaries: np.ndarray, start: int, stop: int) -> list[tuple[int, slice]]:
    """Return the index of each non-empty chunk that overlaps `start:stop`, and the overlap.

    Each overlap is relative to the start of its chunk.

    Examples
    --------
    >>> find_overlaps(np.array([0, 4, 8, 12]), 5, 9)
    [(1, slice(1, 4, None)), (2, slice(0, 1, None))]
    """
    first, last = find_chunk_range(boundaries, start, stop)
    extents = itertools.pairwise(boundaries[first : last + 1].tolist())
    return [
        (index, slice(max(start, low) - low, min(stop, high) - low))
        for index, (low, high) in enumerate(extents, first)
        if low < high
    ]
