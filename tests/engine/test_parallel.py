"""The parallel for-loop over index ranges."""

import dask
import pytest

from daskcluster.engine import map_ranges


def get_ranges(n_items, n_threads):
    with dask.config.set(num_workers=n_threads):
        return map_ranges(lambda index_range: index_range, n_items)


@pytest.mark.parametrize("n_items", [1, 2048, 2049, 100_001])
def test_map_ranges_covers_every_index_in_order(n_items):
    ranges = get_ranges(n_items, n_threads=3)
    assert [index for index_range in ranges for index in index_range] == list(range(n_items))


def test_map_ranges_any_thread_count_gives_the_same_ranges():
    ranges = get_ranges(100_001, n_threads=1)
    assert len(ranges) > 1
    assert ranges == get_ranges(100_001, n_threads=7)
