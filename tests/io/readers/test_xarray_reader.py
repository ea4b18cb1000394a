"""Reading gridded data with named dimensions, and returning results on the same grid."""

import shutil

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from helpers import find_nearest_brute_force, is_same_partition, run_cli, run_cli_json
from reader_helpers import make_ocean, read_all_rows, write_ocean
from sklearn.base import clone

import daskcluster as dc

OCEAN, REGIONS = make_ocean()
FEATURE_VARIABLES = OCEAN[["heat", "salt"]]


@pytest.fixture
def ocean_path(tmp_cwd):
    """Write `OCEAN` to "ocean.zarr" in the working directory, and return its path."""
    return write_ocean(OCEAN, tmp_cwd / "ocean.zarr")


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("name", ["heat", "salt"], ids=["packed", "masked"])
def test_read_encoded_variable_by_any_path_decodes_it(tmp_path, zarr_format, name):
    path = write_ocean(OCEAN, tmp_path / "ocean.zarr", zarr_format)
    standalone_path = shutil.copytree(path / name, tmp_path / name)
    expected = read_all_rows(OCEAN[name].values, feature_dim=0)
    for source in (path / name, zarr.open_group(path)[name], standalone_path):
        np.testing.assert_allclose(read_all_rows(source, feature_dim="depth"), expected)
    np.testing.assert_allclose(read_all_rows(path, features=name, feature_dim="depth"), expected)


@pytest.mark.parametrize("container", ["path", "memory", "dask", "unloaded"])
@pytest.mark.parametrize(
    "estimator",
    [
        dc.KMeans(4),
        pytest.param(dc.GaussianMixture(4), marks=pytest.mark.slow),
        pytest.param(dc.DBSCAN(8), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_fit_on_grid_returns_labels_with_its_coordinates(ocean_path, container, estimator):
    if container in ("dask", "unloaded"):
        chunks = {} if container == "dask" else None
        source = xr.open_zarr(ocean_path, chunks=chunks, consolidated=False)
    else:
        source = ocean_path if container == "path" else OCEAN
    rows = dc.open(source, feature_dim="depth")
    assert rows.shape == (120, 10)
    assert rows.choice.left_out == {"crs": "a single value", "edges": "bounds"}

    model = clone(estimator).fit(rows)
    assert isinstance(model.labels_.data, np.ndarray if container == "memory" else da.Array)
    dc.to_zarr(model.labels_, "labels.zarr")
    dc.to_zarr(model.predict(source), "labels.zarr", overwrite=True)
    stored = xr.open_zarr("labels.zarr")["labels"]
    xr.testing.assert_equal(stored, model.labels_)
    xr.testing.assert_equal(stored.lat, OCEAN.lat)
    assert is_same_partition(stored.values.ravel(), REGIONS.ravel())
    np.testing.assert_array_equal(stored == dc.MISSING, REGIONS == dc.MISSING)


def test_open_select_includes_both_ends_and_variables_become_features(ocean_path):
    select = {"depth": slice(0.1, 100), "lat": slice(-30, 52.5), "lon": 72}
    selected = OCEAN[["salt", "heat"]].isel(depth=slice(1, 4), lat=slice(2, 8), lon=[2])
    expected = selected.to_dataarray("column").transpose(..., "column").drop_vars("column")
    for source in (ocean_path, OCEAN):
        rows = dc.open(source, features=["SALT", "heat"], select=select)
        assert rows.feature_names == ("salt", "heat")
        result = dc.StandardScaler(with_mean=False, with_std=False).fit_transform(rows)
        xr.testing.assert_allclose(result, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "heat"}, "dimension is ambiguous.*depth: 5, lat: 12, lon: 10"),
        ({"feature_dim": "time"}, "feature_dim='time' is not a dimension"),
        ({"features": "wind"}, "has no 'wind'. It has .*'heat'"),
        ({"features": ["heat", "edges"]}, "different grids"),
        ({"select": {"lon": slice(330, 350)}}, "ranges from 0 to 324"),
        ({"select": {"depth": "2001-01"}}, "No value of depth"),
        ({"select": {"lon": slice(0, 100, 2)}}, "must have no step"),
        ({"select": {"lon": [0, 36]}}, "Select one value of 'lon'"),
        ({"select": {"time": 0}}, "no dimension 'time'"),
    ],
)
def test_open_ambiguous_or_invalid_option_raises(options, message):
    with pytest.raises(ValueError, match=message):
        dc.open(OCEAN, **options)


def test_predict_data_array_with_reordered_variables_matches_by_name():
    model = dc.KMeans(4).fit(FEATURE_VARIABLES)
    xr.testing.assert_equal(model.predict(OCEAN[["salt", "heat"]].to_dataarray()), model.labels_)


def test_transform_converted_store_with_reordered_variables_matches_by_name(ocean_path):
    model = dc.KMeans(4).fit(FEATURE_VARIABLES)
    run_cli_json("convert ocean.zarr --features salt,heat -o copy.zarr")
    for path in ("copy.zarr", "copy.zarr/values"):
        np.testing.assert_allclose(model.transform(path), model.transform(FEATURE_VARIABLES))


def test_predict_reversed_feature_coordinate_raises():
    model = dc.KMeans(4).fit(dc.open(FEATURE_VARIABLES, feature_dim="depth"))
    with pytest.raises(ValueError, match="order"):
        model.predict(FEATURE_VARIABLES.isel(depth=slice(None, None, -1)))


@pytest.mark.parametrize(
    "rearrange",
    [
        lambda array: array.stack(cell=["lat", "lon"]).assign_coords(labels=7),
        lambda array: array.groupby_bins("lon", 3).mean(),
    ],
    ids=["multi-index", "interval-index"],
)
def test_to_zarr_labels_with_non_numpy_coordinates_round_trip(tmp_path, rearrange):
    source = rearrange(OCEAN.heat.dropna("lat").rename(depth="band"))
    labels = dc.KMeans(2).fit(source).labels_
    dc.to_zarr(labels, tmp_path / "labels.zarr")
    stored = xr.open_zarr(tmp_path / "labels.zarr")["labels"]
    np.testing.assert_array_equal(stored, labels)
    np.testing.assert_array_equal(stored.lat, labels.lat)


def test_lazy_labels_after_store_is_deleted_raise(ocean_path):
    model = dc.KMeans(2).fit(ocean_path)
    shutil.rmtree(ocean_path)
    with pytest.raises(ValueError, match="no longer exists"):
        model.labels_.compute()


@pytest.mark.slow
def test_fit_and_predict_commands_on_grid_write_the_same_labels(ocean_path):
    report = run_cli_json(
        "fit gmm ocean.zarr --n-components 4 --feature-dim depth --select depth=0:100 "
        "--standardize --pca 3 --probabilities --weights cos-latitude -o result.zarr"
    )
    assert (report["grid"], report["n_features_in"]) == ({"lat": 12, "lon": 10}, 8)
    result = xr.open_zarr("result.zarr")
    assert result["probabilities"].sizes == {"lat": 12, "lon": 10, "column": 4}
    assert is_same_partition(result["labels"].values.ravel(), REGIONS.ravel())
    xr.testing.assert_equal(dc.load("result.zarr").labels_, result["labels"])
    run_cli_json("predict result.zarr ocean.zarr --select depth=:100 -o predicted.zarr")
    xr.testing.assert_equal(xr.open_zarr("predicted.zarr")["labels"], result["labels"])


def test_predict_command_on_grid_with_csv_output_fails(ocean_path):
    dc.KMeans(2).fit(ocean_path).save("model.zarr")
    assert "as Zarr" in run_cli("predict model.zarr ocean.zarr -o labels.csv").stderr


def test_convert_command_on_grid_keeps_the_rows(ocean_path):
    run_cli_json("convert ocean.zarr --feature-dim depth -o converted.zarr")
    expected = read_all_rows(ocean_path, feature_dim="depth")
    np.testing.assert_array_equal(read_all_rows("converted.zarr"), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "variables"),
    [
        ("tos.v3.zarr", "--feature-dim time", ["tos"]),
        ("tos.v3.zarr/tos", "--feature-dim time", ["tos"]),
        ("oisst_packed.v2.zarr", "--features sst,anom,err", ["sst", "anom", "err"]),
    ],
)
def test_fit_command_on_public_grid_labels_each_sea_cell(
    tmp_cwd, public_data, name, options, variables
):
    path = public_data / "grids" / name
    run_cli_json(f"fit kmeans {path} {options} -o result.zarr")
    dataset = xr.open_zarr(str(path).removesuffix("/tos"), decode_times=False)
    n_cells = dataset.lat.size * dataset.lon.size
    rows = dataset[variables].to_dataarray().values.reshape(-1, n_cells).T
    is_sea = ~np.isnan(rows).all(axis=1)
    centers = dc.load("result.zarr").cluster_centers_
    expected = np.full(n_cells, dc.MISSING)
    expected[is_sea] = find_nearest_brute_force(rows[is_sea], centers)
    labels = xr.open_zarr("result.zarr")["labels"]
    np.testing.assert_array_equal(labels.values.ravel(), expected)
    np.testing.assert_array_equal(labels.lon, dataset.lon)
