"""Splitting ranges of rows, and locating them among chunks."""

import itertools
import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from daskcluster.data import find_overlaps, split_at_boundaries, split_by_length, split_evenly

chunk_lengths = st.lists(st.integers(1, 9), min_size=1, max_size=12)


def concatenate(ranges):
    return list(itertools.chain.from_iterable(ranges))


@given(st.integers(0, 50), st.integers(0, 60), st.integers(1, 12))
def test_split_evenly_any_range_gives_parts_of_nearly_equal_length(start, length, n_parts):
    items = range(start, start + length)
    parts = split_evenly(items, n_parts)
    lengths = [len(part) for part in parts]
    assert concatenate(parts) == list(items)
    assert len(parts) == n_parts
    assert max(lengths) - min(lengths) <= 1


@given(st.integers(1, 200), st.integers(1, 50))
def test_split_by_length_any_range_gives_the_fewest_regular_chunks(n_rows, max_length):
    parts = split_by_length(range(n_rows), max_length)
    assert concatenate(parts) == list(range(n_rows))
    assert len(parts) == math.ceil(n_rows / max_length)
    assert all(len(part) == len(parts[0]) for part in parts[:-1])
    assert len(parts[-1]) <= len(parts[0]) <= max_length


@given(chunk_lengths, st.integers(1, 20))
def test_split_at_boundaries_exceeds_max_rows_only_for_a_single_chunk(lengths, max_rows):
    boundaries = np.cumsum([0, *lengths])
    chunks = [range(*pair) for pair in itertools.pairwise(boundaries)]
    parts = split_at_boundaries(sum(lengths), boundaries, max_rows)
    assert concatenate(parts) == list(range(sum(lengths)))
    for part in parts:
        assert part.stop in boundaries
        assert len(part) <= max_rows or part in chunks


@given(st.lists(st.integers(0, 6), min_size=1, max_size=10).filter(any), st.data())
def test_find_overlaps_with_empty_chunks_selects_the_requested_rows(lengths, data):
    boundaries = np.cumsum([0, *lengths])
    start = data.draw(st.integers(0, sum(lengths) - 1))
    stop = data.draw(st.integers(start + 1, sum(lengths)))
    chunks = [range(*pair) for pair in itertools.pairwise(boundaries)]
    parts = [chunks[index][overlap] for index, overlap in find_overlaps(boundaries, start, stop)]
    assert concatenate(parts) == list(range(start, stop))
    assert all(parts)
