"""Hive partition keys, streams of Arrow batches, and the partitions of a Dask dataframe."""

import gc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import is_same_partition
from table_samples import DATAFRAME, TRUE_LABELS, X, read_all_rows

import daskcluster as dc

pytestmark = pytest.mark.usefixtures("tmp_cwd")

PARTITIONED = DATAFRAME.assign(
    year=np.repeat([2023, 2024], 150), site=["a/b", "007", None] * 100
).drop(columns="town")


@pytest.mark.parametrize("path", ["sales", "sales/**/*.parquet", "sales/year=*/*/*.parquet"])
def test_hive_keys_are_left_out_by_default_and_can_be_features(path):
    PARTITIONED.to_parquet("sales", partition_cols=["year", "site"])
    left_out = dc.open(path).choice.left_out
    assert left_out == {"id": "id", "year": "partition key", "site": "partition key"}
    rows = read_all_rows(path, features=["id", "year"])
    assert sorted(rows.tolist()) == PARTITIONED[["id", "year"]].to_numpy().tolist()


@pytest.mark.parametrize("keep", [["id", "year", "site"], ["site"]])
def test_hive_keys_are_kept_with_their_types(keep):
    PARTITIONED.to_parquet("sales", partition_cols=["year", "site"])
    dc.to_parquet(dc.KMeans(2).fit("sales").labels_, "out.parquet", keep=keep)
    output = pd.read_parquet("out.parquet")[keep].sort_values(keep, ignore_index=True)
    pd.testing.assert_frame_equal(output, PARTITIONED[keep].sort_values(keep, ignore_index=True))


def test_hive_key_alone_is_a_feature():
    PARTITIONED.to_parquet("sales", partition_cols=["year"])
    assert read_all_rows("sales", features="year").ravel().tolist() == [2023] * 150 + [2024] * 150


@pytest.mark.parametrize(
    "make_stream",
    [
        lambda: pa.Table.from_pandas(DATAFRAME).to_reader(max_chunksize=70),
        lambda: pl.from_pandas(DATAFRAME).lazy().filter(pl.col("id") > 0),
    ],
    ids=["arrow-reader", "polars-lazy"],
)
def test_fit_on_a_stream_gives_lazy_labels_and_kept_columns(make_stream):
    model = dc.KMeans(4).fit(make_stream())
    dc.to_parquet(model.labels_, "out.parquet", keep="town")
    assert pd.read_parquet("out.parquet")["town"].tolist() == DATAFRAME["town"].tolist()
    labels = model.labels_ + 0
    del model
    gc.collect()
    assert is_same_partition(labels.compute(), TRUE_LABELS)


def test_labels_of_a_dask_dataframe_can_be_assigned_to_it():
    dataframe = dd.from_pandas(DATAFRAME, npartitions=7)
    dataframe = dataframe[(dataframe["id"] < 40) | (dataframe["id"] > 150)]  # Some become empty.
    model = dc.KMeans(4).fit(dataframe)
    labeled = dataframe.assign(label=model.labels_).compute()
    np.testing.assert_array_equal(labeled["label"], model.predict(X[labeled.index]))
