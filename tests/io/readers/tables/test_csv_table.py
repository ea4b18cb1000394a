"""Reading CSV and TSV files: dialects, number formats, and the errors for ambiguous files."""

import csv
import gzip
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import is_same_partition, run_cli_json
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.cluster import DBSCAN
from table_samples import CSV_TEXT, DATAFRAME, TRUE_LABELS, X, read_all_rows, write_file

import daskcluster as dc
from daskcluster.io.readers.tables import csv_table, text_file

pytestmark = pytest.mark.usefixtures("tmp_cwd")

SEMICOLON_TEXT = DATAFRAME.to_csv(index=False, sep=";")
R_TEXT = '"x" "y"\n' + "".join(f'"{row}" {x} {y}\n' for row, (x, y) in enumerate(X, 1))
EARTH_RADIUS_METERS = 6_371_008.8


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(SEMICOLON_TEXT, id="semicolons"),
        pytest.param(DATAFRAME.to_csv(index=False, sep="\t"), id="tabs"),
        pytest.param(DATAFRAME.to_csv(), id="index-column"),
        pytest.param("\ufeff" + CSV_TEXT.replace("\n", "\r\n"), id="bom-and-crlf"),
        pytest.param("\n" + CSV_TEXT.replace("\n", "\n\n", 3) + "\n\n", id="blank-lines"),
        pytest.param("Survey of 2020\n\n" + CSV_TEXT, id="title"),
        pytest.param("Survey,,,\n" + CSV_TEXT, id="padded-title"),
        pytest.param("Survey,,,\n\nof plots,,,\n,,,\n" + CSV_TEXT, id="long-padded-title"),
        pytest.param(DATAFRAME.reset_index(names="Unnamed: 0").to_csv(), id="saved-twice"),
        pytest.param(CSV_TEXT + ",,,\n", id="empty-row"),
        pytest.param(CSV_TEXT.replace("\n", "\r\n", 9).replace("5\n", "5\r"), id="mixed-line-ends"),
        pytest.param(CSV_TEXT.replace("\n", "\n  \n", 3) + " \n", id="lines-of-spaces"),
        pytest.param(CSV_TEXT.replace("\n", ",\n", 1), id="header-with-trailing-comma"),
        pytest.param(CSV_TEXT.replace("\n", ",\n").replace(",\n", "\n", 1), id="rows-with-comma"),
        pytest.param(R_TEXT, id="r-table"),
        pytest.param(R_TEXT.replace(" ", "\t"), id="r-table-with-tabs"),
        pytest.param(DATAFRAME[["x", "y"]].to_string(index=False), id="aligned"),
        pytest.param("# " + DATAFRAME[["x", "y"]].to_csv(sep=" ", index=False), id="savetxt"),
        pytest.param(CSV_TEXT.replace("x,town,y", " X ,Town,Y"), id="case-and-spaces"),
    ],
)
def test_open_common_dialect_needs_no_options(content):
    path = write_file(content)
    np.testing.assert_array_equal(read_all_rows(path), X)
    np.testing.assert_array_equal(read_all_rows(path, features=["y", "x"]), X[:, ::-1])


def test_open_file_without_header_reads_all_lines():
    np.savetxt("table.csv", X, delimiter=",")
    np.testing.assert_array_equal(read_all_rows("table.csv"), X)


@pytest.mark.parametrize(
    ("name", "format_string", "delimiter"),
    [("a.txt", "%g", " "), ("a.txt", "%10.3f", ""), ("a.data", "%g", ","), ("a.xyz", "%g", " \t")],
)
def test_open_numbers_in_other_text_files_reads_all_lines(name, format_string, delimiter):
    np.savetxt(name, X, format_string, delimiter)
    np.testing.assert_array_equal(read_all_rows(name), X)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "shift_jis"])
def test_open_with_encoding_decodes_names_and_kept_cells(encoding):
    word = "円" if encoding == "shift_jis" else "€“"
    path = write_file(f"{word},note\n1.5,{word}\n2.5,b\n".encode(encoding))
    rows = dc.open(path, csv_options={"encoding": encoding})
    assert rows.feature_names == (word,)
    dc.to_csv(dc.KMeans(1).fit(rows).labels_, "out.csv", keep="note")
    assert pd.read_csv("out.csv")["note"].tolist() == [word, "b"]


@settings(max_examples=60)
@given(
    cells=st.lists(st.text('ab ,;"\n\r\té', max_size=9), min_size=2, max_size=30),
    separator=st.sampled_from(",;\t"),
    line_end=st.sampled_from(["\n", "\r\n"]),
    block_bytes=st.integers(1, 200),
)
def test_open_any_block_size_gives_the_cells_that_were_written(
    cells, separator, line_end, block_bytes
):
    rows = [(index + 0.5, f"n{cell}", -index) for index, cell in enumerate(cells)]
    with open("table.csv", "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=separator, lineterminator=line_end)
        writer.writerows([("x", "note", "y"), *rows])
    with mock.patch.object(text_file, "BLOCK_BYTES", block_bytes):
        opened = dc.open("table.csv")
        notes = pa.concat_tables(opened.table.iter_batches(["note"], infer_types=False))
    assert opened.sample(99).tolist() == [[x, y] for x, _, y in rows]
    assert notes["note"].to_pylist() == [note for _, note, _ in rows]


def test_open_invalid_cell_in_a_later_block_counts_rows_from_the_start(monkeypatch):
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 100)
    with pytest.raises(ValueError, match=r"Row 2500 of .* 'x7'"):
        dc.open(write_file("a,b\n" + "1,2\n" * 2500 + "1,x7\n" + "1,2\n" * 99))


def test_info_command_lists_the_column_that_exclude_leaves_out():
    path = write_file("x,ticket\n1.5,A/5 21171\n2.5,100\n3.5,101\n")
    report = run_cli_json(f"info {path}")
    assert report["shape"] == [3, 1]
    assert "'A/5 21171'" in report["invalid_columns"]["ticket"]
    report = run_cli_json(f"fit kmeans {path} --n-clusters 2 --exclude ticket -o out.csv")
    assert report["columns_left_out"] == {"ticket": "excluded"}


def test_open_gzip_file_with_glob_and_quote_in_name_reads_it():
    path = write_file(gzip.compress(CSV_TEXT.encode()), "a[1]'s.csv.gz")
    np.testing.assert_array_equal(read_all_rows(path), X)


@pytest.mark.parametrize(
    ("content", "flag", "csv_options"),
    [
        (SEMICOLON_TEXT.replace(".", ","), "--decimal", {"decimal": ","}),
        ("Plot,Size,,Size 2\n" + CSV_TEXT, "--skip-rows", {"skip_rows": 1}),
        (CSV_TEXT.replace("š", "ß").encode("latin-1"), "--encoding", {"encoding": "latin-1"}),
        (CSV_TEXT + "0,none,,none\n", "--na-values", {"na_values": ["none"]}),
    ],
    ids=["decimal-commas", "second-header", "latin-1", "custom-na-value"],
)
def test_open_error_names_option_that_resolves_it(content, flag, csv_options):
    path = write_file(content)
    with pytest.raises(ValueError, match=flag):
        read_all_rows(path)
    np.testing.assert_array_equal(read_all_rows(path, csv_options=csv_options), X)


def test_open_with_numeric_na_value_matches_other_notations():
    path = write_file("NA,EU,on\n1,2,True\n-999.0,3,False\n")
    rows = read_all_rows(path, csv_options={"na_values": -999}, missing="skip")
    assert rows.tolist() == [[1, 2, 1]]


def test_open_with_thousands_separator_parses_grouped_digits():
    path = write_file("a;b\n1.000,5;2\n3;4\n")
    assert read_all_rows(path, csv_options={"decimal": ",", "thousands": "."})[0, 0] == 1000.5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param("", "is empty", id="no-bytes"),
        pytest.param("x,y\n", "is empty", id="only-header"),
        pytest.param(
            "name\nAnn\nBo\n", r"no numeric features. It has 'name' \(text\)", id="only-text"
        ),
        pytest.param("x,y\n1,2\n3,4,5\n6,7\n8,9\n", "--separator", id="early-extra-cell"),
        pytest.param("x,y\n" + "1,2\n" * 9 + "9,18\n", "total of the others", id="totals-row"),
        pytest.param(
            "x,y,z\n" + "1,2,a\n" * 30_000 + '1,2,"a\n' + "1,2,a\n" * 5,
            "Line 30002 .* quote that is not closed",
            id="late-open-quote",
        ),
        pytest.param(
            "x,y\n" + "1,2\n" * 30_000 + "1,5,2\n", "Line 30002 .* 3 cells", id="late-extra-cell"
        ),
        pytest.param("x,y\n" + "1,2\n" * 30_000 + "1\n", "Line 30002 ", id="late-missing-cell"),
        pytest.param("1,5;2,25\n3,5;4,75\n", "'1,5'.*--decimal", id="decimal-commas"),
        pytest.param(
            "n,x,y\n" + "a,1,2\n" * 3 + "c,5,6,hello\n" + "d,7,8,9\n" * 9,
            "--skip-rows 4",
            id="skipped-data",
        ),
        pytest.param(
            "country,2019,2020\nChad,7,3\nPeru,5,1\n", "--header or --no-header", id="year-names"
        ),
        pytest.param(pd.DataFrame(X).to_csv(), "--header or --no-header", id="index-names"),
        pytest.param("1,NA,3\n4,5,6\n7,8,9\n", "Row 0 .*missing value", id="na-in-first-row"),
        pytest.param("x,y\n1,$2.50\n3,$4\n", "'y', which has a currency symbol", id="currency"),
        pytest.param("x,y\n1,5\n2,6\n3,2024-01-31\n", "'y', which is a date", id="date"),
        pytest.param(
            'x,y,size\n1,2,"5 in\n3,4,a\n5,6,"7 in\n', "Line 2 .* not closed", id="stray-quotes"
        ),
        pytest.param("x,y\n1,2\n".encode("utf-16"), "--encoding.* utf-16", id="utf-16"),
    ],
)
def test_open_invalid_or_ambiguous_file_names_cause(content, message):
    with pytest.raises(ValueError, match=message):
        read_all_rows(write_file(content))


@pytest.mark.parametrize(
    ("content", "csv_options", "message"),
    [
        (CSV_TEXT, {"encoding": "utf-9"}, "not the name of an encoding"),
        ("1,5\n2,5\n", {"decimal": ","}, "Pass --separator"),
        (CSV_TEXT, {"thousands": "."}, "must differ from thousands='.'"),
        (CSV_TEXT, {"delimiter": ","}, "not 'delimiter'"),
    ],
    ids=["unknown-encoding", "decimal-is-separator", "decimal-is-thousands", "unknown-option"],
)
def test_open_with_unsuitable_csv_options_names_cause(content, csv_options, message):
    with pytest.raises(ValueError, match=message):
        read_all_rows(write_file(content), csv_options=csv_options)


def test_open_column_that_becomes_numeric_after_head_raises(monkeypatch):
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 8000)
    dataframe = pd.DataFrame({"x": np.ones(9000), "late": ["pending"] * 1500 + ["1"] * 7500})
    with pytest.raises(ValueError, match=r"'late'.*mostly numbers"):
        dc.open(write_file(dataframe.to_csv(index=False)))


def test_open_headerless_files_of_different_widths_raises():
    write_file("5,2\n", "a.csv")
    write_file("5,2,3\n", "b.csv")
    with pytest.raises(ValueError, match="other columns"):
        dc.open("*.csv")


def test_fit_after_file_is_deleted_reads_staged_rows(tmp_cwd, monkeypatch):
    monkeypatch.setattr(csv_table, "_MAX_IN_MEMORY_BYTES", 0)
    rows = dc.open(write_file(CSV_TEXT))
    (tmp_cwd / "table.csv").unlink()
    assert is_same_partition(dc.KMeans(4).fit(rows).labels_, TRUE_LABELS)


@pytest.mark.slow
def test_fit_command_on_geonames_matches_sklearn_and_keeps_column(public_data):
    path = public_data / "geo/geonames_cities1000.csv"
    run_cli_json(
        f"fit dbscan {path} --features lon,lat --metric haversine --eps 9000 --keep cc -o out.csv"
    )
    towns = pd.read_csv(path, na_filter=False)
    output = pd.read_csv("out.csv", na_filter=False)
    reference = DBSCAN(9000 / EARTH_RADIUS_METERS, metric="haversine")
    expected = reference.fit_predict(np.radians(towns[["lat", "lon"]]))
    np.testing.assert_array_equal(output["label"], expected)
    assert output["cc"].equals(towns["cc"])
