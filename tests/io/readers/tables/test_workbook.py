"""Excel workbooks, which pandas writes through XlsxWriter."""

from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
from helpers import run_cli, run_cli_json
from table_samples import DATAFRAME, X, read_all_rows

import daskcluster as dc
from daskcluster.errors import InputError, MemoryLimitError
from daskcluster.io.readers.tables import workbook

pytestmark = pytest.mark.usefixtures("tmp_cwd")


def test_open_sheet_with_title_offset_and_dates_gives_the_clean_table():
    with pd.ExcelWriter("book.xlsx") as writer:
        table = DATAFRAME.assign(day=pd.Timestamp("2024-01-31"))
        table.to_excel(writer, sheet_name="data", index=False, startrow=3, startcol=1)
        writer.sheets["data"].write(1, 1, "Survey of plots")
        writer.book.add_worksheet("empty")
    np.testing.assert_array_equal(read_all_rows("book.xlsx"), X)


def test_fit_command_keeps_ids_as_integers():
    DATAFRAME.to_excel("book.xlsx", index=False)
    run_cli_json("fit kmeans book.xlsx --keep id,town -o out.parquet")
    output = pd.read_parquet("out.parquet")
    pd.testing.assert_frame_equal(output[["id", "town"]], DATAFRAME[["id", "town"]])


def test_several_sheets_need_the_option_that_predict_then_reuses():
    with pd.ExcelWriter("book.xlsx") as writer:
        DATAFRAME[:5].to_excel(writer, sheet_name="old", index=False)
        DATAFRAME.to_excel(writer, sheet_name="new", index=False)
    assert "'old', 'new'. Choose one with --sheet" in run_cli("fit kmeans book.xlsx -o a").output
    run_cli_json("fit kmeans book.xlsx --sheet new -o result.zarr")
    assert dc.load("result.zarr").predict("book.xlsx").shape == (300,)


def test_open_workbook_beyond_the_memory_limit_is_refused(monkeypatch):
    DATAFRAME.to_excel("book.xlsx", index=False)
    monkeypatch.setattr(workbook, "_BYTES_PER_XML_BYTE", 10**6)
    with (
        dask.config.set({"daskcluster.memory-limit": "4GB"}),
        pytest.raises(MemoryLimitError, match="a CSV file is not loaded"),
    ):
        dc.open("book.xlsx")


def test_open_damaged_workbook_names_the_format():
    Path("book.xlsx").write_text("x,y\n1,2\n")
    with pytest.raises(InputError, match="cannot be read as an Excel workbook"):
        dc.open("book.xlsx")
