"""NetCDF, `.npz` and vector files, and lists of paths."""

import shutil
import struct
from pathlib import Path

import dask
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
from helpers import make_blob_data, run_cli_json
from reader_helpers import read_all_rows

import daskcluster as dc
from daskcluster.errors import InputError, MemoryLimitError, OutputError

pytestmark = pytest.mark.usefixtures("tmp_cwd")

X = make_blob_data(300, 5, dtype="f4")[0]
BYTES = np.arange(1500).reshape(300, 5).astype("u1")


def write_vectors(path, values):
    if path.endswith("vecs"):
        content = b"".join(struct.pack("<i", len(row)) + row.tobytes() for row in values)
    else:
        content = struct.pack("<II", *values.shape) + values.tobytes()
    Path(path).write_bytes(content)
    return path


@pytest.mark.parametrize(
    ("suffix", "values"),
    [("fvecs", X), ("bvecs", BYTES), ("fbin", X), ("u8bin", BYTES), ("i8bin", BYTES.view("i1"))],
)
def test_read_vector_files_concatenates_their_rows(suffix, values, small_blocks):
    write_vectors(f"part1.{suffix}", values[:170])
    write_vectors(f"part2.{suffix}", values[170:])
    np.testing.assert_array_equal(read_all_rows(f"part*.{suffix}"), values)
    assert run_cli_json(f"info part1.{suffix}")["shape"] == [170, 5]


@pytest.mark.parametrize("suffix", ["fvecs", "fbin"])
def test_open_truncated_vector_file_raises(suffix):
    path = Path(write_vectors(f"a.{suffix}", X))
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(InputError, match="is truncated"):
        dc.open(path)


def test_read_fvecs_with_rows_of_different_lengths_names_the_row():
    path = write_vectors("a.fvecs", [X[0, :3], X[1, :1], X[2]])
    with pytest.raises(InputError, match=r"Row 1 of .* declares 1 values"):
        read_all_rows(path)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: np.savez(path, X=X, y=np.arange(300)),
        lambda path: np.savez_compressed(path, X),
        lambda path: scipy.sparse.save_npz(path, scipy.sparse.csc_array(X)),
    ],
    ids=["with-labels", "compressed", "sparse"],
)
def test_read_npz_returns_its_matrix(write):
    write("a.npz")
    np.testing.assert_array_equal(read_all_rows("a.npz"), X)
    assert run_cli_json("fit kmeans a.npz -o result.zarr")["n_rows_used"] == 300


def test_open_npz_with_two_matrices_lists_them():
    np.savez("a.npz", train=X, test=X[:9])
    with pytest.raises(InputError, match=r"train\.npy \(300, 5\), test\.npy \(9, 5\)"):
        dc.open("a.npz")


def test_open_npz_beyond_the_memory_limit_raises():
    np.savez_compressed("a.npz", np.zeros((5000, 1000)))
    with dask.config.set({"daskcluster.memory-limit": "10MB"}), pytest.raises(MemoryLimitError):
        dc.open("a.npz")


def test_open_list_of_paths_keeps_their_order_and_protects_each():
    Path("directory").mkdir()
    np.save("z.npy", X[:100])
    np.save("directory/a.npy", X[100:])
    paths = [Path("z.npy"), "directory"]
    np.testing.assert_array_equal(read_all_rows(paths), X)
    with pytest.raises(OutputError, match="overlaps the input"):
        dc.to_zarr(dc.KMeans(2).fit(paths).labels_, "directory/labels.zarr")


@pytest.mark.parametrize(
    ("paths", "message"),
    [(["a.npy", "*.npy"], "2 times"), (["a.npy", "b.fbin"], "has the format vectors")],
)
def test_open_list_of_repeated_or_mixed_paths_raises(paths, message):
    np.save("a.npy", X)
    write_vectors("b.fbin", X)
    with pytest.raises(InputError, match=message):
        dc.open(paths)


def test_open_unsupported_format_names_its_conversion():
    Path("a.xls").touch()
    with pytest.raises(InputError, match=r"Save it as \.xlsx"):
        dc.open("a.xls")


@pytest.fixture(params=["standard", "360_day"])
def monthly_field(request):
    """Write one packed NetCDF file for each of three years, and return their values."""
    times = xr.date_range("2000", periods=36, freq="MS", calendar=request.param)
    coords = {"time": times, "lat": [-30.0, 0, 60], "lon": np.arange(0, 360, 45.0)}
    values = np.random.default_rng(0).integers(100, size=(36, 3, 8)) / 2
    values[:, 0, 0] = np.nan
    field = xr.DataArray(values, coords, name="sst")
    encoding = {"sst": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}}
    for year in ("2000", "2001", "2002"):  # Each file counts days from its own first day.
        field.sel(time=year).to_netcdf(f"sst_{year}.nc", encoding=encoding)
    return field


@pytest.mark.parametrize(("path", "last_month"), [("sst_2001.nc", "2001-12"), ("*.nc", "2002-06")])
def test_read_netcdf_selects_dates_and_longitudes(monthly_field, path, last_month):
    select = {"time": slice("2001-03", last_month), "lon": slice(-45, 45)}
    expected = monthly_field.sel(time=select["time"], lon=[315, 0, 45])
    np.testing.assert_array_equal(
        read_all_rows(path, feature_dim="time", select=select),
        read_all_rows(expected.values, feature_dim=0),
    )


@pytest.mark.parametrize("feature_dim", ["time", "variable"])
def test_fit_command_on_netcdf_files_writes_the_labels_of_the_field(monthly_field, feature_dim):
    monthly_field.isel(time=0, lon=1, drop=True).to_netcdf("weights.nc4")
    options = "--n-clusters 2 --random-state 0 --weights weights.nc4 -o result.zarr"
    run_cli_json(f"fit kmeans sst_*.nc --feature-dim {feature_dim} {options}")
    expected = dc.KMeans(2, random_state=0).fit(
        dc.open(monthly_field, feature_dim=feature_dim),
        sample_weight=monthly_field[0, :, 1].drop_vars(["time", "lon"]),
    )
    labels = xr.open_zarr("result.zarr", consolidated=False)["labels"]
    xr.testing.assert_equal(labels, expected.labels_)
    assert run_cli_json("info sst_*.nc")["/sst"] == {"time": 36, "lat": 3, "lon": 8}


def test_open_netcdf_files_on_different_grids_raises(monthly_field):
    monthly_field.sel(time="2001").isel(lat=[0, 2]).to_netcdf("sst_2001.nc")
    with pytest.raises(InputError, match="cannot be read as one NetCDF dataset"):
        dc.open("*.nc", feature_dim="time")


@pytest.mark.parametrize("base_directory", [".", "grid.zarr"])
def test_open_zipped_zarr_reads_the_array_and_protects_the_archive(base_directory):
    xr.Dataset({"a": (("row", "band"), X), "b": ("row", X[:, 0])}).to_zarr(
        "grid.zarr", consolidated=False
    )
    root = "grid.zarr" if base_directory == "." else "."
    shutil.make_archive("../packed.zarr", "zip", root, base_directory)
    path = Path("../packed.zarr.zip").rename("packed.zarr.zip")
    np.testing.assert_array_equal(read_all_rows(path / "a"), X)
    rows = dc.open(path, features="b")
    np.testing.assert_array_equal(rows.sample(999), X[:, :1])
    assert rows.locations[0].startswith(str(path.resolve()))
