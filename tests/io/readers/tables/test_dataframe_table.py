"""Reading pandas and Dask dataframes, and keeping their columns aligned with results."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import is_same_partition
from table_samples import DATAFRAME, X, read_all_rows

import daskcluster as dc

pytestmark = pytest.mark.usefixtures("tmp_cwd")


@pytest.fixture
def dask_dataframe():
    """Return a dataframe whose two clusters are the even and the odd ids."""
    dataframe = pd.DataFrame({"id": range(600), "x": np.arange(600) % 2 * 9.0})
    return dd.from_pandas(dataframe, npartitions=5)


def test_open_integer_feature_selects_by_name_before_position():
    dataframe = pd.DataFrame(X, columns=[1, 2])
    np.testing.assert_array_equal(read_all_rows(dataframe, features=[1]), X[:, :1])


def test_predict_reordered_integer_columns_matches_by_name():
    dataframe = pd.DataFrame(X, columns=[1, 2])
    model = dc.KMeans(4).fit(dataframe)
    np.testing.assert_array_equal(model.predict(dataframe[[2, 1]]), model.labels_)


def test_keep_after_dataframe_is_modified_writes_original_ids():
    dataframe = DATAFRAME.copy()
    labels = dc.KMeans(4).fit(dataframe).labels_
    dataframe["id"] = dataframe["id"].to_numpy()[::-1]
    dc.to_parquet(labels, "out", keep="id", partition_by="label")
    output = pd.read_parquet("out").sort_values("id")
    np.testing.assert_array_equal(output["label"].astype(int), labels)


def test_keep_from_shuffled_dask_dataframe_aligns_ids_with_labels(dask_dataframe):
    merged = dask_dataframe.merge(dask_dataframe[["id"]].repartition(npartitions=3), on="id")
    dc.to_parquet(dc.KMeans(2).fit(merged).labels_, "out.parquet", keep=merged.columns[:1])
    output = pd.read_parquet("out.parquet")
    assert is_same_partition(output["id"] % 2, output["label"])


def test_keep_from_nondeterministic_dask_dataframe_raises(dask_dataframe):
    nondeterministic = dask_dataframe.map_partitions(lambda partition: partition.sample(frac=1))
    labels = dc.KMeans(2).fit(nondeterministic).labels_
    with pytest.raises(ValueError, match="different order each time"):
        dc.to_parquet(labels, "out.parquet", keep="id")


def test_open_dask_dataframe_on_cluster_stages_rows_in_order(client, tmp_cwd):
    with dask.config.set({"daskcluster.scratch": str(tmp_cwd)}):
        rows = read_all_rows(dd.from_pandas(DATAFRAME, npartitions=4))
    np.testing.assert_array_equal(rows, X)
