"""A chunk that cannot be decoded is identified in the error."""

import pytest
from helpers import make_blob_data, write_zarr

import daskcluster as dc

X, _ = make_blob_data(60_000, 4, 6, spread=2)


@pytest.mark.parametrize(
    ("shape", "store_options", "chunk_key", "pattern"),
    [
        ((60_000, 4), {"chunks": (7000, 2)}, "c/3/1", r"c/3/1, which holds \[21000:28000, 2:4\]"),
        ((60_000, 4), {"chunks": (7000, 4), "zarr_format": 2}, "8.0", r"8\.0, which"),
        ((60_000, 4), {"chunks": (500, 4), "shards": (20_000, 4)}, "c/1/0", "c/1/0"),
        ((600, 100, 4), {"chunks": (70, 30, 4)}, "c/2/3/0", "c/2/3/0"),
    ],
    ids=["format-3", "format-2", "sharded", "grid"],
)
def test_fit_truncated_chunk_raises_with_its_key(
    tmp_path, shape, store_options, chunk_key, pattern
):
    chunk_path = write_zarr(tmp_path / "X", X.reshape(shape), **store_options) / chunk_key
    chunk_path.write_bytes(chunk_path.read_bytes()[:-9])
    with pytest.raises(ValueError, match=f"The chunk {pattern}.* of .*X cannot be decoded"):
        dc.KMeans(2).fit(tmp_path / "X")
