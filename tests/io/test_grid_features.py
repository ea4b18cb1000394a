"""Cells of a grid as features: masks, weights, alignment by coordinates, and center maps."""

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
import xarray as xr
from helpers import is_same_partition, run_cli, run_cli_json
from hypothesis import given, settings
from hypothesis import strategies as st
from reader_helpers import read_all_rows

import daskcluster as dc
from daskcluster.errors import InputError, OutputError

pytestmark = pytest.mark.usefixtures("tmp_cwd")

MAP_OPTIONS = {"feature_dim": ("lat", "lon"), "feature_weights": "cos-latitude"}


def make_regimes():
    """Return 60 time steps that each show one of three patterns, and the pattern of each."""
    rng = np.random.default_rng(0)
    regimes = np.arange(60) % 3
    values = 3 * rng.standard_normal((3, 5, 8))[regimes] + rng.standard_normal((60, 5, 8))
    values[:, 1:3, 2:4] = np.nan
    coords = {
        "time": pd.date_range("2000-01-01", periods=60),
        "lat": np.linspace(-80.1, 80.1, 5),
        "lon": np.arange(0.0, 360, 45),
    }
    return xr.DataArray(values, coords, name="sst", attrs={"units": "K"}), regimes


SST, REGIMES = make_regimes()
IS_OCEAN = SST[0].notnull().values.ravel()
AREAS = np.repeat(np.cos(np.deg2rad(SST.lat.values)), 8)[IS_OCEAN]
OCEAN = SST.values.reshape(60, -1)[:, IS_OCEAN]


def average_by_label(labels):
    return SST.groupby(xr.DataArray(np.asarray(labels), dims="time", name="cluster")).mean()


@pytest.fixture
def model():
    return dc.KMeans(3, random_state=0).fit(dc.open(SST, **MAP_OPTIONS))


@settings(max_examples=25)
@given(
    dims=st.permutations(["time", "lat", "lon"]),
    chunks=st.tuples(st.integers(20, 60), st.integers(1, 5), st.integers(3, 8)),
    container=st.sampled_from(["memory", "dask", "zarr"]),
)
def test_open_any_layout_gives_the_weighted_ocean_cells(dims, chunks, container):
    source = SST.transpose(*dims)
    if container != "memory":
        source = source.chunk(dict(zip(SST.dims, chunks, strict=True)))
    if container == "zarr":
        source.to_zarr("sst.zarr", mode="w", consolidated=False)
        source = "sst.zarr"
    np.testing.assert_allclose(read_all_rows(source, **MAP_OPTIONS), OCEAN * np.sqrt(AREAS))


def test_open_through_scratch_with_wrapping_longitudes_keeps_cell_order(force_staging):
    SST.chunk(time=30, lat=2, lon=3).to_zarr("sst.zarr", consolidated=False)
    rows = read_all_rows("sst.zarr", feature_dim=("lon", "lat"), select={"lon": slice(300, 50)})
    expected = SST.isel(lon=[7, 0, 1]).transpose("time", "lon", "lat").values.reshape(60, -1)
    np.testing.assert_array_equal(rows, expected)


def test_fit_matches_sklearn_on_scaled_cells_and_maps_are_cluster_means(model):
    scaled = OCEAN * np.sqrt(AREAS)
    reference = sklearn.cluster.KMeans(3, init=scaled[:3]).fit(scaled)
    assert is_same_partition(model.labels_, reference.labels_)
    assert model.inertia_ == pytest.approx(reference.inertia_)
    maps = model.get_center_maps()
    xr.testing.assert_allclose(maps, average_by_label(model.labels_))
    assert maps.attrs == {"units": "K"}


@pytest.mark.parametrize("estimator", [dc.KMeans(3), dc.GaussianMixture(3, covariance_type="diag")])
def test_pipeline_maps_are_in_input_units(estimator):
    pipeline = dc.make_pipeline(dc.StandardScaler(), estimator).fit(dc.open(SST, **MAP_OPTIONS))
    xr.testing.assert_allclose(pipeline.get_center_maps(), average_by_label(pipeline.labels_))


def test_weight_of_zero_masks_a_cell_that_is_sometimes_missing():
    with_ice = SST.where((SST.lat < 80) | (SST.time > SST.time[9]))
    weights = with_ice.notnull().all("time")
    rows = read_all_rows(with_ice, feature_dim=("lat", "lon"), feature_weights=weights)
    np.testing.assert_array_equal(rows, OCEAN[:, :-8])


def test_standard_scaler_keeps_feature_weights():
    scaled = dc.StandardScaler().fit_transform(dc.open(SST, **MAP_OPTIONS))
    np.testing.assert_allclose(scaled.var("time"), AREAS)


def test_maps_of_several_variables_and_of_one_dimension():
    dataset = xr.Dataset({"sst": SST, "salt": 2 * SST})
    model = dc.KMeans(3).fit(dc.open(dataset, feature_dim=("lat", "lon")))
    salt = model.get_center_maps().sel(variable="salt", drop=True)
    xr.testing.assert_allclose(salt, 2 * average_by_label(model.labels_))
    np.testing.assert_array_equal(model.predict(dataset[["salt", "sst"]]), model.labels_)

    dc.KMeans(1).fit(dc.open(SST, feature_dim="time")).save("model.zarr")
    series = dc.load("model.zarr").get_center_maps()
    xr.testing.assert_allclose(series.isel(cluster=0, drop=True), SST.mean(["lat", "lon"]))


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda sst: sst[:, ::-1], id="flipped"),
        pytest.param(lambda sst: sst.transpose("lon", "time", "lat"), id="transposed"),
        pytest.param(lambda sst: sst.fillna(5), id="no-land"),
        pytest.param(lambda sst: sst.assign_coords(lat=sst.lat.astype("f4")), id="float32"),
        pytest.param(lambda sst: sst.assign_attrs(units="kelvin"), id="same-units"),
        pytest.param(lambda sst: sst.reindex(lon=np.arange(0, 360, 15)), id="more-cells"),
        pytest.param(
            lambda sst: sst.assign_coords(lon=(sst.lon + 180) % 360 - 180).sortby("lon"),
            id="signed-longitudes",
        ),
        pytest.param(lambda sst: dc.open(sst, feature_dim=("lon", "lat")), id="open-rows"),
        pytest.param(lambda sst: dc.open(sst[:, ::-1], **MAP_OPTIONS), id="weighted-rows"),
        pytest.param(lambda sst: sst.values, id="unnamed-grid"),
        pytest.param(lambda sst: sst.values.reshape(60, -1), id="all-cells"),
        pytest.param(lambda sst: OCEAN, id="ocean-cells"),
    ],
)
def test_loaded_model_aligns_new_input(model, change):
    model.save("model.zarr")
    assert dc.load("model.zarr").score(change(SST)) == pytest.approx(-model.inertia_)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda sst: sst[:, 1:], "no values for 8 of the 36 cells .* lat=-80.1, lon=0.0"),
        (lambda sst: sst.assign_coords(lon=sst.lon + 1), "no values for 36 of the 36"),
        (lambda sst: sst.assign_attrs(units="degC"), "units 'degC', but the fit had 'K'"),
        (lambda sst: sst.rename(lat="y"), r"fit had feature_dim=\('lat', 'lon'\)"),
        (
            lambda sst: dc.open(sst, feature_dim=("lat", "lon"), feature_weights=2),
            "other feature_weights",
        ),
    ],
)
def test_predict_on_other_features_names_the_difference(model, change, message):
    with pytest.raises(InputError, match=message):
        model.predict(change(SST))


def test_describe_reports_unweighted_means(model):
    expected = average_by_label(model.labels_).values.reshape(3, -1)[:, IS_OCEAN]
    np.testing.assert_allclose(dc.describe(SST, model).means, expected)


@pytest.mark.parametrize(
    "weights", [{"b": 4}, pd.Series({"b": 4, "a": 1}), [1, 4], "weights.npy"], ids=str
)
def test_feature_weights_of_a_table_scale_by_square_roots(weights):
    np.save("weights.npy", [1, 4])
    rows = read_all_rows(pd.DataFrame({"a": [1, 2], "b": [3, 4]}), feature_weights=weights)
    assert rows.tolist() == [[1, 6], [2, 8]]


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, -1], "Feature 1 has the weight -1"), ([1], r"shape \(1,\)"), ({"c": 1}, "has no 'c'")],
)
def test_invalid_feature_weights_name_the_cause(weights, message):
    with pytest.raises(InputError, match=message):
        dc.open(pd.DataFrame({"a": [1], "b": [3]}), feature_weights=weights)


def test_feature_weights_after_a_lazy_transform_apply_to_its_output():
    dc.to_zarr(OCEAN, "ocean.zarr")
    scores = dc.PCA(2).fit_transform("ocean.zarr")
    model = dc.KMeans(3).fit(dc.open(scores, feature_weights=[9, 1]))
    assert model.score(scores) == pytest.approx(-model.inertia_)
    assert model.score(scores.compute()) == pytest.approx(-model.inertia_)


def test_always_missing_time_step_error_has_a_remedy_that_works():
    SST.where(SST.time != SST.time[7]).to_netcdf("sst.nc")
    output = run_cli("fit kmeans sst.nc --feature-dim time -o a.zarr").output
    assert "as in --feature-dim time,." in output
    assert run_cli_json("fit kmeans sst.nc --feature-dim time, -o a.zarr")["cells_left_out"] == 1


@pytest.mark.parametrize(
    ("output", "open_output"), [("out.nc", xr.open_dataset), ("out.zarr", xr.open_zarr)]
)
def test_fit_command_on_netcdf_files_writes_labels_and_maps(output, open_output):
    SST[:25].to_netcdf("sst-1.nc")
    SST[25:].to_netcdf("sst-2.nc")
    options = "--feature-dim lat --feature-dim lon --feature-weights cos-latitude --n-clusters 3"
    run_cli_json(f"fit kmeans 'sst-*.nc' {options} -o {output}")
    run_cli_json(f"fit kmeans 'sst-*.nc' {options} -o {output} --overwrite")
    with open_output(output) as result:
        assert is_same_partition(result["labels"], REGIMES)
        np.testing.assert_array_equal(result["time"], SST["time"])
        xr.testing.assert_allclose(result["centers"], average_by_label(result["labels"]))
    report = run_cli_json(f"describe 'sst-*.nc' {output} --feature-dim lat,lon")
    assert [cluster["size"] for cluster in report["clusters"]] == [20, 20, 20]


def test_to_netcdf_replaces_neither_a_users_file_nor_reads_its_own_output(model):
    SST.to_netcdf("sst.nc")
    with pytest.raises(OutputError, match="not a daskcluster result"):
        dc.to_netcdf(model.labels_, "sst.nc", overwrite=True)
    dc.to_netcdf(model.labels_, "sst-labels.nc")
    with pytest.raises(InputError, match="is an output of daskcluster"):
        dc.open("sst*.nc", feature_dim="time")


def test_to_netcdf_keeps_two_dimensional_coordinates_and_plain_arrays():
    coords = {"lat": (("y", "x"), np.arange(6.0).reshape(2, 3)), "y": ["a", "b"]}
    labels = xr.DataArray(np.arange(6).reshape(2, 3) - 2, coords, ("y", "x")).chunk(y=1)
    dc.to_netcdf({"labels": labels, "is_core": [True, False]}, "out.nc")
    with xr.open_dataset("out.nc") as result:
        xr.testing.assert_equal(result["labels"], labels)
        assert result["is_core"].values.tolist() == [1, 0]


@pytest.mark.filterwarnings("ignore:Failed to open Zarr store with consolidated")
def test_xarray_converts_a_result_to_netcdf_and_opens_it_as_a_tree():
    SST.to_netcdf("sst.nc")
    run_cli_json("fit kmeans sst.nc --feature-dim time --pca 3 -o result.zarr")
    labels = dc.load("result.zarr").labels_
    xr.open_zarr("result.zarr").to_netcdf("copy.nc")
    np.testing.assert_array_equal(xr.load_dataset("copy.nc")["labels"], labels)
    tree = xr.open_datatree("result.zarr", engine="zarr")
    assert tree["model/step-0/components_"].shape == (3, 60)


def test_fit_on_cluster_gives_the_same_maps(client, model):
    SST.chunk(time=9).to_zarr("sst.zarr", consolidated=False)
    remote = dc.KMeans(3, random_state=0).fit(dc.open("sst.zarr", **MAP_OPTIONS))
    xr.testing.assert_allclose(remote.get_center_maps(), model.get_center_maps())
    np.testing.assert_array_equal(remote.labels_, model.labels_)
