"""Copying a table to Zarr with `daskcluster convert`."""

import numpy as np
import pytest
import zarr
from helpers import run_cli_json
from table_samples import DATAFRAME, write_file

import daskcluster as dc

pytestmark = pytest.mark.usefixtures("tmp_cwd")


def test_convert_partly_missing_row_keeps_nan():
    path = write_file("a,b\n1,\n2,3\n")
    run_cli_json(f"convert {path} -o out.zarr")
    np.testing.assert_array_equal(zarr.open_array("out.zarr")[:], [[1, np.nan], [2, 3]])


def test_convert_table_writes_chunks_of_entire_rows():
    DATAFRAME.assign(other=1.5).to_parquet("table.parquet")
    run_cli_json("convert table.parquet -o out.zarr")
    assert zarr.open_array("out.zarr").chunks == (300, 3)


def test_predict_on_converted_table_matches_columns_by_name():
    DATAFRAME.to_parquet("train.parquet")
    run_cli_json("fit kmeans train.parquet --n-clusters 4 --standardize -o result.zarr")
    DATAFRAME[["y", "id", "x"]].assign(other=1.5).to_parquet("reordered.parquet")
    run_cli_json("convert reordered.parquet -o reordered.zarr")
    model = dc.load("result.zarr")
    np.testing.assert_array_equal(model.predict("reordered.zarr"), model.labels_)
