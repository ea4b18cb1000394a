"""Escaping spreadsheet formulas in CSV output."""

import csv
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import run_cli_json

import daskcluster as dc

pytestmark = pytest.mark.usefixtures("tmp_cwd")


@pytest.mark.parametrize(
    "data_type",
    [pa.string(), pa.binary(), pa.large_binary(), pa.dictionary(pa.int32(), pa.binary())],
    ids=str,
)
def test_csv_output_escapes_and_counts_formulas_in_kept_column(data_type):
    formulas = ["=1+1", " =1+1", "\n=1+1", "\u00a0@SUM(A1)", "\ufeff+1+1", "\uff1d1", "\tx"]
    literals = ["a=1", " -5", "-1.5e3", "plain"]
    notes = pa.array(formulas + literals).cast(pa.binary()).cast(data_type)
    pq.write_table(pa.table({"x": np.arange(11.0), "=note": notes}), "table.parquet")
    report = run_cli_json(
        "fit kmeans table.parquet --features x --n-clusters 2 --keep =note -o out.csv"
    )
    with open("out.csv", newline="", encoding="utf-8") as file:
        cells = [row[0] for row in csv.reader(file)]
    assert cells == ["'=note", *(f"'{formula}" for formula in formulas), *literals]
    assert report["cells_escaped"] == len(formulas) + 1


def test_to_csv_with_compressed_suffix_raises_and_leaves_no_file():
    with pytest.raises(ValueError, match=r"out\.csv\.gz cannot be written"):
        dc.to_csv([0, 1], "out.csv.gz")
    assert os.listdir() == []
