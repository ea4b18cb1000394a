"""Finding input files, and reading `.npy` files."""

import numpy as np
import pytest
import zarr
from helpers import is_same_partition, make_blob_data, run_cli_json
from reader_helpers import read_all_rows

import daskcluster as dc
from daskcluster.engine import chunk_writer

X, _ = make_blob_data(500, 6, dtype="f4")


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["<f4", ">f8", "i2"])
def test_read_npy_of_any_order_and_dtype_returns_the_array(tmp_path, small_blocks, order, dtype):
    np.save(tmp_path / "X.npy", X.astype(dtype, order=order))
    np.testing.assert_array_equal(read_all_rows(tmp_path / "X.npy"), X.astype(dtype))


def test_read_npy_directory_or_glob_concatenates_in_natural_order(tmp_path, small_blocks):
    for number, part in zip((1, 2, 9, 10, 100), np.split(X, [7, 7, 90, 333]), strict=True):
        np.save(tmp_path / f"part{number}.npy", part)
    np.save(tmp_path / ".part0.npy", X)  # A hidden file is ignored.
    for path in (tmp_path, tmp_path / "part*.npy"):
        np.testing.assert_array_equal(read_all_rows(path), X)


def test_open_npy_directory_with_different_widths_raises(tmp_path):
    np.save(tmp_path / "part1.npy", X)
    np.save(tmp_path / "part3.npy", X[:, :2])
    with pytest.raises(ValueError, match=r"part3.npy has the shape \(500, 2\)"):
        dc.open(tmp_path)


@pytest.mark.parametrize(
    ("name", "message"),
    [("notes.doc", "is not Zarr, and has no file that ends in .csv"), ("X.npy", "not a .npy file")],
)
def test_open_file_of_unknown_format_raises(tmp_path, name, message):
    (tmp_path / name).write_text("1,2,3,4,5,6")
    with pytest.raises(ValueError, match=message):
        dc.open(tmp_path / name)


def test_open_truncated_npy_raises(tmp_path):
    path = tmp_path / "X.npy"
    np.save(path, X)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="is truncated"):
        dc.open(path)


def test_open_nonexistent_path_raises_and_creates_nothing(tmp_path):
    with pytest.raises(FileNotFoundError, match="does not exist"):
        dc.open(tmp_path / "nonexistent")
    assert not (tmp_path / "nonexistent").exists()


def test_fit_command_on_nd_npy_writes_labels_in_the_grid_shape(tmp_cwd, monkeypatch):
    monkeypatch.setattr(chunk_writer, "_DEFAULT_CHUNK_BYTES", 100)
    rows, true_labels = make_blob_data(2 * 30 * 10)
    np.save("grid.npy", rows.T.reshape(3, 2, 30, 10))
    run_cli_json("fit kmeans grid.npy --feature-dim 0 --n-clusters 4 -o result.zarr")
    labels = zarr.open_array("result.zarr/labels")
    assert (labels.shape, labels.chunks) == ((2, 30, 10), (1, 2, 10))
    assert is_same_partition(labels[:].ravel(), true_labels)
    np.testing.assert_array_equal(dc.load("result.zarr").predict("grid.npy"), labels[:])
