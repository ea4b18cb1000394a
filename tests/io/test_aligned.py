"""Sample weights in every container, and their alignment with a grid."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from helpers import make_blob_data, write_zarr
from reader_helpers import make_ocean, write_ocean

import daskcluster as dc

X, _ = make_blob_data(500, 6, dtype="f4")
OCEAN, _ = make_ocean()
LATITUDE_COSINES = np.cos(np.deg2rad(OCEAN.lat))
SELECT = {"lat": slice(-60, 90)}  # The first 10 latitudes, which makes the grid square


@pytest.mark.parametrize("is_stored", [False, True], ids=["numpy", "zarr"])
def test_fit_sample_weight_in_any_container_gives_the_same_inertia(
    tmp_path, small_blocks, is_stored
):
    sample_weight = np.random.default_rng(0).random(500)
    np.save(tmp_path / "weights.npy", sample_weight)
    containers = [
        sample_weight.tolist(),
        da.from_array(sample_weight, 77),
        write_zarr(tmp_path / "weights", sample_weight, chunks=(33,)),
        tmp_path / "weights.npy",
    ]
    source = write_zarr(tmp_path / "X", X, chunks=(64, 6)) if is_stored else X
    model = dc.KMeans(4, init=X[:4])
    expected = model.fit(X, sample_weight=sample_weight).inertia_
    for container in containers:
        assert model.fit(source, sample_weight=container).inertia_ == pytest.approx(expected)


def test_score_scalar_sample_weight_scales_the_score():
    model = dc.KMeans(4, init=X[:4]).fit(X)
    assert model.score(X, sample_weight=2) == pytest.approx(2 * model.score(X))


@pytest.mark.parametrize("is_stored", [False, True], ids=["xarray", "zarr"])
def test_fit_latitude_weights_in_any_container_broadcast_over_the_grid(tmp_path, is_stored):
    source = write_ocean(OCEAN, tmp_path / "ocean.zarr") / "heat" if is_stored else OCEAN.heat
    rows = dc.open(source, feature_dim="depth", select=SELECT)
    LATITUDE_COSINES.to_dataset(name="w").to_zarr(tmp_path / "weights.zarr", consolidated=False)
    containers = [
        LATITUDE_COSINES,
        LATITUDE_COSINES.chunk(),
        LATITUDE_COSINES.broadcast_like(OCEAN.heat[0]).T,
        LATITUDE_COSINES.values[:10, None],
        tmp_path / "weights.zarr/w",
        "cos-latitude",
    ]
    expected = OCEAN.heat.isel(lat=slice(10)).weighted(LATITUDE_COSINES).mean(["lat", "lon"])
    for container in containers:
        model = dc.KMeans(1).fit(rows, sample_weight=container)
        np.testing.assert_allclose(model.cluster_centers_[0], expected)


@pytest.mark.parametrize(
    ("sample_weight", "message"),
    [
        (LATITUDE_COSINES.values[:10], r"shape \(10,\).*grid of the shape \(10, 10\)"),
        (LATITUDE_COSINES[1:], "lacks some of the grid's values of lat"),
        (LATITUDE_COSINES.rename(lat="time"), "has the dimension 'time'"),
    ],
    ids=["ambiguous-axis", "missing-coordinate", "unknown-dimension"],
)
def test_fit_weights_that_do_not_match_the_grid_raise(sample_weight, message):
    rows = dc.open(OCEAN.heat, feature_dim="depth", select=SELECT)
    with pytest.raises(ValueError, match=message):
        dc.KMeans(1).fit(rows, sample_weight=sample_weight)


def test_fit_cos_latitude_without_a_grid_raises():
    with pytest.raises(ValueError, match="requires a coordinate named lat"):
        dc.KMeans(1).fit(X, sample_weight="cos-latitude")


def test_fit_undecoded_3d_dataset_with_lazy_weights_gives_the_weighted_mean(tmp_path):
    path = write_ocean(OCEAN, tmp_path / "ocean.zarr")
    undecoded = xr.open_zarr(path, mask_and_scale=False, consolidated=False)
    sample_weight = (undecoded.lat**2).chunk()
    model = dc.KMeans(1).fit(undecoded[["heat", "salt"]], sample_weight=sample_weight)
    expected = OCEAN[["heat", "salt"]].weighted(sample_weight).mean().to_dataarray()
    np.testing.assert_allclose(model.cluster_centers_[0], expected)
