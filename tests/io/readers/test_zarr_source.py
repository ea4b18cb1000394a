"""Reading Zarr arrays."""

import shutil

import numpy as np
import pytest
import zarr
from helpers import find_nearest_brute_force, make_blob_data, write_zarr
from reader_helpers import read_all_rows

import daskcluster as dc
from daskcluster.io.readers import zarr_source

X, _ = make_blob_data(500, 6, dtype="f4")


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"zarr_format": 2, "chunks": (70, 4)},
        {"zarr_format": 2, "chunks": (70, 6), "order": "F"},
        {"chunks": (500, 1)},
        {"chunks": (2000, 20)},
        {"chunks": (3, 6)},
        {"chunks": (10, 2), "shards": (40, 4)},
        {"chunks": (50, 6), "shards": (500, 6)},
    ],
    ids=str,
)
def test_read_any_chunk_layout_returns_the_array(tmp_path, small_blocks, monkeypatch, layout):
    monkeypatch.setattr(zarr_source, "_MAX_REQUEST_BYTES", 1000)
    path = write_zarr(tmp_path / "X.zarr", X, **layout)
    for source in (path, str(path), f"file://{path}", zarr.open_array(path)):
        np.testing.assert_array_equal(read_all_rows(source), X)


def test_read_rectilinear_chunks_returns_the_array(tmp_path, small_blocks):
    with zarr.config.set({"array.rectilinear_chunks": True}):
        path = write_zarr(tmp_path / "X.zarr", X, chunks=[[7, 300, 193], [1, 5]])
        np.testing.assert_array_equal(read_all_rows(path), X)


@pytest.mark.filterwarnings("ignore:Both zarr.json")
def test_read_public_stores_matches_zarr(public_data):
    paths = [
        public_data / "zarr/pbmc68k_reduced.zarr/X",
        public_data / "zarr/pbmc68k_reduced.zarr/obsm/X_pca",
        public_data / "zarr/zarrs/array_blosc_transpose.zarr",
        *(public_data / "zarr/zarr-python-v2").iterdir(),
    ]
    for path in paths:
        np.testing.assert_array_equal(read_all_rows(path), zarr.open_array(path, mode="r")[:])


@pytest.mark.parametrize(
    ("chunks", "shards"), [((1, 6), None), ((7, 1), None), ((2, 2), (20, 6))], ids=str
)
def test_read_many_chunks_is_split_into_bounded_requests(tmp_path, monkeypatch, chunks, shards):
    array = X[:60]
    path = write_zarr(tmp_path / "X", array, chunks=chunks, shards=shards)
    request_sizes = []
    original_get_selection = zarr.Array.get_basic_selection

    def record_request(stored, region, **options):
        request_sizes.append(array[region].size)
        return original_get_selection(stored, region, **options)

    monkeypatch.setattr(zarr_source, "_MAX_CHUNKS_PER_REQUEST", 4)
    monkeypatch.setattr(zarr.Array, "get_basic_selection", record_request)
    np.testing.assert_array_equal(read_all_rows(path), array)
    assert max(request_sizes) <= 4 * np.prod(chunks)


@pytest.mark.parametrize(
    "codec", [zarr.codecs.ZstdCodec(), zarr.codecs.GzipCodec()], ids=["zstd", "gzip"]
)
def test_read_corrupt_chunk_raises_with_its_key(tmp_path, codec):
    path = write_zarr(tmp_path / "X", X, compressors=codec)
    (path / "c/0/0").write_bytes(b"invalid")
    with pytest.raises(ValueError, match=r"chunk c/0/0, which .* of .*X cannot be decoded"):
        read_all_rows(path)


@pytest.mark.parametrize(
    ("child_path", "message"),
    [
        ("", r"is a Zarr group.*nested/points \(5, 2\)"),
        ("vector", "needs two dimensions"),
        ("empty", "is empty"),
        ("complex", "complex64 values"),
    ],
)
def test_open_node_that_is_not_a_real_matrix_raises(tmp_path, child_path, message):
    group = zarr.create_group(tmp_path / "group")
    group.create_array("nested/points", shape=(5, 2), dtype="f4")
    group.create_array("vector", shape=(5,), dtype="f4")
    group.create_array("empty", shape=(0, 2), chunks=(1, 2), dtype="f4")
    group.create_array("complex", shape=(5, 2), dtype="c8")
    with pytest.raises(ValueError, match=message):
        read_all_rows(tmp_path / "group" / child_path)


def test_lazy_labels_of_relative_path_after_chdir_are_computed(tmp_cwd, monkeypatch):
    model = dc.KMeans(4).fit(zarr.open_array(write_zarr("X.zarr", X)))
    monkeypatch.chdir("/")
    expected = find_nearest_brute_force(X, model.cluster_centers_)
    np.testing.assert_array_equal(model.labels_, expected)


def test_lazy_labels_after_array_is_deleted_raise(tmp_path):
    model = dc.KMeans(4).fit(zarr.open_array(write_zarr(tmp_path / "X.zarr", X)))
    shutil.rmtree(tmp_path / "X.zarr")
    with pytest.raises(ValueError, match="no longer exists"):
        model.labels_.compute()
