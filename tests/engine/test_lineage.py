"""The record of what a per-row result was computed from."""

import gc
import pickle
import weakref

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import make_blob_data, write_zarr

import daskcluster as dc
from daskcluster.engine import attach_lineage, get_lineage

X, _ = make_blob_data(60, 3)


class FakeTable:
    """A stand-in for an input table, which unlike `object()` can be weakly referenced."""


@pytest.fixture
def path(tmp_path):
    return write_zarr(tmp_path.resolve() / "X", X, chunks=(20, 3))


def test_numpy_result_of_dataframe_has_the_table_and_is_a_plain_array():
    labels = dc.KMeans(2).fit(pd.DataFrame(X, columns=list("abc"))).labels_
    assert get_lineage(labels).table.column_names == list("abc")
    assert type(labels) is np.ndarray
    assert labels.flags.writeable
    labels.flags.writeable = False
    labels.flags.writeable = True  # NumPy allows this only if the base is a writable buffer.


@pytest.mark.parametrize("make_array", [np.arange, da.arange])
@pytest.mark.parametrize(
    "derive",
    [
        lambda x: x[::-1],
        lambda x: x + 1,
        lambda x: x.copy(),
        lambda x: pickle.loads(pickle.dumps(x)),
    ],
    ids=["slice", "arithmetic", "copy", "pickle"],
)
def test_derived_array_has_no_table(make_array, derive):
    table = FakeTable()
    result = attach_lineage(make_array(5), table=table)
    assert get_lineage(derive(result)).table is None
    assert get_lineage(result).table is table


@pytest.mark.parametrize("make_array", [np.arange, da.arange])
def test_deleted_result_releases_its_table(make_array):
    table = FakeTable()
    get_table = weakref.ref(table)
    result = attach_lineage(make_array(5), table=table)
    del table
    assert get_table() is not None
    del result
    gc.collect()
    assert get_table() is None


def test_derived_or_pickled_dask_array_keeps_locations_and_task_bytes(path):
    result = dc.StandardScaler().fit_transform(path)
    expected = get_lineage(result)
    assert expected.locations == (str(path),)
    assert expected.task_bytes > 0
    for derived in (result[5:] + 1, pickle.loads(pickle.dumps(result))):
        assert get_lineage(derived) == expected._replace(dataset=None)


def test_open_lazy_transform_reads_its_input_without_the_graph(path):
    result = dc.StandardScaler().fit_transform(path)
    rows = dc.open(result)
    assert not rows.get_graph()
    np.testing.assert_array_equal(rows.sample(60), result)


def test_open_lazy_transform_after_assignment_reads_the_new_values(path):
    result = dc.StandardScaler().fit_transform(path)
    result[0] = 7.0
    assert dc.open(result).sample(60)[0].tolist() == [7, 7, 7]


def test_open_data_of_lazy_grid_transform_has_no_dimension_names():
    grid = xr.DataArray(X.reshape(6, 10, 3), dims=["lat", "lon", "band"]).chunk()
    result = dc.StandardScaler().fit_transform(grid)
    assert dc.open(result).grid.dims == ("lat", "lon")
    assert dc.open(result.data).grid.dims == ()


def test_annotated_result_on_a_cluster_is_computed(path, client):
    result = dc.StandardScaler().fit_transform(path)
    assert get_lineage(result).dataset is not None
    # Without optimization, the annotations reach the scheduler.
    values = client.compute(result, optimize_graph=False).result()
    np.testing.assert_allclose(values, (X - X.mean(axis=0)) / X.std(axis=0))
