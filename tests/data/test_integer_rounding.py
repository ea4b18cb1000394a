"""64-bit integers that float64 would round, such as nanosecond timestamps."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from helpers import is_same_partition, write_zarr

import daskcluster as dc
from daskcluster.errors import RangeError

pytestmark = pytest.mark.usefixtures("tmp_cwd")

TIMESTAMPS = 1_700_000_000_000_000_000 + 100 * np.arange(10)
NANOSECONDS_PER_DAY = 86_400 * 10**9
DAYS = np.repeat(np.arange(3), 300)
X_THREE_DAYS = (np.resize(TIMESTAMPS, 900) + NANOSECONDS_PER_DAY * DAYS)[:, None]


def make_timestamp_input(container):
    """Return `TIMESTAMPS` as the first feature of an array, a dataframe or a file."""
    X = TIMESTAMPS[:, None]
    dataframe = pd.DataFrame({"time": TIMESTAMPS, "level": 0.5})
    match container:
        case "numpy":
            return X
        case "masked":
            return np.ma.masked_equal(X, X[0, 0])
        case "dask":
            return da.from_array(X)
        case "zarr":
            return write_zarr("X", X)
        case "pandas":
            return dataframe
        case "csv":
            dataframe.to_csv("table.csv", index=False)
            return "table.csv"
        case "parquet":
            dataframe.to_parquet("table.parquet", index=False)
            return "table.parquet"


@pytest.mark.parametrize(
    "container", ["numpy", "masked", "dask", "zarr", "pandas", "csv", "parquet"]
)
@pytest.mark.parametrize("model", [dc.DBSCAN(50, min_samples=1), dc.KMeans(2)], ids=str)
def test_fit_close_timestamps_raises_with_the_rounding(container, model):
    with pytest.raises(RangeError, match="rounds to multiples of 256"):
        model.fit(make_timestamp_input(container))


def test_dbscan_after_subtracting_offset_separates_timestamps():
    X = (TIMESTAMPS - TIMESTAMPS.min())[:, None]
    assert dc.DBSCAN(50, min_samples=1).fit(X).n_clusters_ == 10


@pytest.mark.parametrize("model", [dc.KMeans(3), dc.DBSCAN(60e9)], ids=str)
def test_fit_timestamps_on_a_coarse_scale_finds_the_days(small_blocks, model):
    assert is_same_partition(model.fit_predict(X_THREE_DAYS), DAYS)


@pytest.mark.parametrize(
    ("model", "parameter"),
    [
        (dc.DBSCAN(50), "eps"),
        pytest.param(dc.MeanShift(bandwidth=50), "bandwidth", marks=pytest.mark.slow),
        pytest.param(
            dc.AgglomerativeClustering(linkage="single", distance_threshold=50),
            "distance_threshold",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_fit_timestamps_with_a_fine_length_scale_raises(small_blocks, model, parameter):
    with pytest.raises(RangeError, match=f"too coarse for {parameter}=50"):
        model.fit(X_THREE_DAYS)


def test_fit_standardized_timestamps_does_not_compare_eps_with_the_rounding(small_blocks):
    pipeline = dc.make_pipeline(dc.StandardScaler(), dc.DBSCAN(0.1))
    assert is_same_partition(pipeline.fit_predict(write_zarr("X", X_THREE_DAYS)), DAYS)


def test_fit_constant_timestamp_and_large_floats_is_accepted():
    groups = np.arange(60) % 2
    columns = {"group": 1000 * groups, "time": TIMESTAMPS[0], "level": 1e17 + 16 * groups}
    assert is_same_partition(dc.KMeans(2).fit_predict(pd.DataFrame(columns)), groups)


def test_nearest_neighbors_single_timestamp_query_is_accepted():
    X = (TIMESTAMPS + NANOSECONDS_PER_DAY * np.arange(10))[:, None]
    _, indices = dc.nearest_neighbors(X, X[:1], 2)
    assert indices.tolist() == [[0, 1]]
