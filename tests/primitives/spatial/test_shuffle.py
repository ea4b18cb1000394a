"""The contract of the spatial shuffle, without any estimator."""

import numpy as np
import pytest
from helpers import make_blob_data
from scipy.spatial.distance import cdist

import daskcluster as dc
from daskcluster.errors import MemoryLimitError
from daskcluster.primitives import Metric
from daskcluster.primitives.spatial import (
    BucketField,
    BucketOrderSource,
    RowOrderSource,
    load_row_order_arrays,
    shuffle_by_region,
)

RADIUS = 0.5
MAX_BUCKET_ROWS = 50
RESULT_DTYPE = np.dtype([("row_offset", np.int32), ("row_index", np.int64)])


def open_shuffle(X, **options):
    return shuffle_by_region(dc.open(X), Metric(), RADIUS, task_bytes_per_row=100, **options)


@pytest.fixture(params=["distinct", "duplicates", "missing"])
def X(request):
    """Return rows, optionally with more copies of one than a bucket holds, or with NaN rows."""
    rows, _ = make_blob_data(500, 2, spread=2)
    if request.param == "duplicates":
        rows[::3] = rows[0]
    elif request.param == "missing":
        rows[:120] = rows[::7] = np.nan
    return rows


@pytest.fixture
def shuffle(X, set_bucket_rows):
    set_bucket_rows(MAX_BUCKET_ROWS)
    with open_shuffle(X) as result:
        yield result


def read_row_indices(store, bucket):
    return bucket.compute_row_indices(store.read_records(bucket))


def write_row_indices(store, bucket):
    records = store.read_records(bucket)
    results = np.empty(len(records), RESULT_DTYPE)
    results["row_offset"] = records["row_offset"]
    results["row_index"] = bucket.compute_row_indices(records)
    store.write_file("result", bucket.index, results)


def test_buckets_contain_each_usable_row_once(X, shuffle):
    buckets = shuffle.index.buckets
    row_indices = np.concatenate([read_row_indices(shuffle.store, bucket) for bucket in buckets])
    values = np.concatenate([shuffle.store.read_records(bucket)["values"] for bucket in buckets])
    np.testing.assert_array_equal(np.sort(row_indices), np.flatnonzero(~np.isnan(X[:, 0])))
    np.testing.assert_array_equal(values, X[row_indices])


def test_buckets_respect_the_size_limit(shuffle):
    assert max(bucket.n_rows for bucket in shuffle.index.buckets) <= MAX_BUCKET_ROWS


def test_read_bounds_contains_the_rows_of_the_bucket(shuffle):
    for bucket in shuffle.index.buckets:
        values = shuffle.store.read_records(bucket)["values"]
        lower, upper = shuffle.store.read_bounds(bucket.index).T
        assert ((lower <= values) & (values <= upper)).all()


def test_iter_halo_of_boundary_rows_yields_all_neighbors_in_other_buckets(X, shuffle):
    store = shuffle.store
    for bucket in shuffle.index.buckets:
        store.write_file("boundary", bucket.index, store.read_boundary_records(bucket))

    def count_neighbors(bucket):
        records = store.read_records(bucket)
        values = records["values"]
        counts = (cdist(values, values) <= RADIUS).sum(axis=1)
        is_boundary = bucket.make_boundary_mask()
        queries = store.compute_points(records[is_boundary])
        for halo in store.iter_halo("boundary", store.record_dtype, bucket.neighbors, queries):
            counts[is_boundary] += (cdist(queries.T, halo.points.T) <= RADIUS).sum(axis=1)
        return counts

    counts = shuffle.map_buckets(count_neighbors, label="Counting")
    row_indices = shuffle.map_buckets(read_row_indices, label="Reading", shared=(store,))
    expected = (cdist(X, X) <= RADIUS).sum(axis=1)
    np.testing.assert_array_equal(np.concatenate(counts), expected[np.concatenate(row_indices)])


def test_row_order_source_reverses_the_shuffle(X, shuffle):
    shuffle.map_buckets(write_row_indices, label="Writing", shared=(shuffle.store,))
    field = BucketField(shuffle.store, "result", RESULT_DTYPE, "row_index")
    source = RowOrderSource(shuffle, field, fill_value=-1)
    expected = np.where(np.isnan(X[:, 0]), -1, np.arange(len(X)))
    np.testing.assert_array_equal(load_row_order_arrays(shuffle, [source])[0], expected)
    start, stop = source.chunk_boundaries[[2, 5]]
    restricted = source.restrict_to_rows(start, stop)
    np.testing.assert_array_equal(restricted.read(start, stop), expected[start:stop])


def test_bucket_order_source_reads_across_buckets(shuffle):
    store = shuffle.store
    shuffle.map_buckets(write_row_indices, label="Writing", shared=(store,))
    row_indices = shuffle.map_buckets(read_row_indices, label="Reading", shared=(store,))
    offsets = np.cumsum([0, *map(len, row_indices)])
    source = BucketOrderSource(BucketField(store, "result", RESULT_DTYPE, "row_index"), offsets)
    np.testing.assert_array_equal(source.read(7, 203), np.concatenate(row_indices)[7:203])


@pytest.mark.parametrize(("bucket_rows", "expected_passes"), [(1000, 1), (50, 2)])
def test_shuffle_draws_a_sample_only_for_several_regions(
    set_bucket_rows, bucket_rows, expected_passes
):
    set_bucket_rows(bucket_rows)
    with open_shuffle(make_blob_data(500, 2)[0]) as shuffle:
        assert shuffle.n_passes == expected_passes


def test_shuffle_reserved_bytes_beyond_the_memory_limit_raises():
    with pytest.raises(MemoryLimitError), open_shuffle(np.eye(3), reserved_bytes=2**60):
        pass
