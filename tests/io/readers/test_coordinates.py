"""Selecting dates and longitudes, and aligning weights by date."""

import numpy as np
import pytest
import xarray as xr
from helpers import run_cli_json
from reader_helpers import read_all_rows

import daskcluster as dc
from daskcluster.errors import InputError

pytestmark = pytest.mark.usefixtures("tmp_cwd")


def write_dataset(dataset, path="grid.zarr", **options):
    dataset.to_zarr(path, consolidated=False, **options)
    return path


def make_daily_series(start, n_days, calendar="standard"):
    times = xr.date_range(start, periods=n_days, calendar=calendar, use_cftime=True)
    return xr.Dataset({"a": ("time", np.arange(float(n_days)))}, {"time": times})


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
@pytest.mark.parametrize("bounds", [("2000", "2010"), ("2003-02", None), ("2001-03-05",) * 2])
def test_open_select_dates_gives_the_rows_of_xarray(calendar, bounds):
    dataset = make_daily_series("1995-01-01", 7000, calendar)
    rows = read_all_rows(write_dataset(dataset), select={"time": slice(*bounds)})
    np.testing.assert_array_equal(rows[:, 0], dataset.a.sel(time=slice(*bounds)))


def test_open_select_years_on_decreasing_times_includes_both_years():
    dataset = make_daily_series("1999-01-01", 1500).isel(time=slice(None, None, -1))
    rows = read_all_rows(write_dataset(dataset), select={"time": slice("2000", "2001")})
    np.testing.assert_array_equal(rows[:, 0], np.arange(365, 365 + 731)[::-1])


def test_convert_command_select_years_counts_their_days():
    write_dataset(make_daily_series("1995-01-01", 7000))
    assert run_cli_json("convert grid.zarr --select time=2000:2010 -o a.zarr")["shape"] == [4018, 1]
    assert run_cli_json("convert grid.zarr --select time=20:30 -o b.zarr")["shape"] == [11, 1]


def test_open_select_integer_like_a_year_raises_and_both_remedies_work():
    path = write_dataset(make_daily_series("1995-01-01", 7000))
    with pytest.raises(InputError, match=r"Pass '2000' for the year, or 2000\.0 for the value"):
        dc.open(path, select={"time": 2000})
    assert dc.open(path, select={"time": "2000"}).n_rows == 366
    assert read_all_rows(path, select={"time": 2000.0}).tolist() == [[2000]]


@pytest.mark.parametrize("weights_container", ["path", "decoded"])
def test_fit_weights_whose_times_start_earlier_are_aligned_by_date(weights_container):
    dataset = make_daily_series("2000-01-05", 10)
    weights = write_dataset(make_daily_series("2000-01-01", 20), "weights.zarr")
    if weights_container == "decoded":
        weights = xr.open_zarr(weights, consolidated=False).a
    model = dc.StandardScaler().fit(write_dataset(dataset), sample_weight=weights)
    assert model.mean_[0] == pytest.approx(np.average(range(10), weights=range(4, 14)))


@pytest.mark.parametrize("container", ["path", "memory", "dask"])
@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ((-180, 180), range(0, 360, 10)),
        ((-40, 40), [320, 330, 340, 350, 0, 10, 20, 30, 40]),
        ((340, 10), [340, 350, 0, 10]),
        ((-60, -40), [300, 310, 320]),
        ((10, 30), [10, 20, 30]),
    ],
)
def test_open_select_longitudes_wraps_around(container, bounds, expected, small_blocks):
    longitudes = xr.Variable("x", np.arange(0, 360, 10, "f4"), {"units": "degrees_east"})
    values = np.random.default_rng(0).random((3, 5, 36))
    array = xr.DataArray(values, {"x": longitudes}, ("band", "y", "x"), name="a")
    source = array if container == "memory" else array.chunk(x=7, y=2)
    if container == "path":
        source = write_dataset(source)
    rows = dc.open(source, select={"x": slice(*bounds)})
    expected_array = array.sel(x=list(expected))
    np.testing.assert_array_equal(rows.sample(1000), expected_array.values.reshape(3, -1).T)
    model = dc.KMeans(2, random_state=0).fit(rows, sample_weight=array.x + 1)
    np.testing.assert_array_equal(model.labels_.x, expected)
    assert model.cluster_weights_.sum() == 5 * (np.array(expected) + 1).sum()


def test_open_select_wrapping_feature_dimension_of_a_staged_grid(force_staging):
    values = np.random.default_rng(0).random((40, 8))
    array = xr.DataArray(values, {"lon": np.arange(0, 360, 45)}, ("time", "lon"), name="a")
    path = write_dataset(array.chunk(lon=1))
    rows = read_all_rows(path, feature_dim="lon", select={"lon": slice(-90, 45)})
    np.testing.assert_array_equal(rows, values[:, [6, 7, 0, 1]])
