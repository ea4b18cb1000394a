"""Behavior that CSV files, Parquet files and dataframes share."""

import numpy as np
import pandas as pd
import pytest
from helpers import is_same_partition, run_cli_json, run_python
from sklearn.metrics import adjusted_rand_score
from table_samples import (
    CSV_TEXT,
    DATAFRAME,
    TABLE_FORMATS,
    TRUE_LABELS,
    X,
    make_table_input,
    read_all_rows,
    write_file,
)

import daskcluster as dc
from daskcluster.errors import InputError
from daskcluster.io.readers.tables import open_dataframe_table

pytestmark = pytest.mark.usefixtures("tmp_cwd")


def make_dataframe_with_cell(cell):
    dataframe = DATAFRAME.astype({"y": str})
    dataframe.loc[41, "y"] = cell
    return dataframe


def decode_column(table, column_name):
    return [
        values[index]
        for values, indices in table.iter_dictionary_encoded(column_name)
        for index in indices
    ]


@pytest.mark.parametrize("table_format", TABLE_FORMATS)
def test_open_table_selects_numeric_columns_except_ids(table_format, small_blocks):
    rows = dc.open(make_table_input(table_format))
    assert rows.feature_names == ("x", "y")
    assert rows.choice.left_out == {"id": "id", "town": "text"}
    np.testing.assert_array_equal(rows.sample(999), X)


@pytest.mark.parametrize("table_format", TABLE_FORMATS)
def test_fit_on_table_recovers_clusters(table_format, small_blocks):
    model = dc.KMeans(4).fit(make_table_input(table_format))
    assert is_same_partition(model.labels_, TRUE_LABELS)


@pytest.mark.parametrize("table_format", TABLE_FORMATS)
@pytest.mark.parametrize(("cell", "problem"), [("12 kg", "has a unit"), ("n/a", "missing value")])
def test_open_mostly_numeric_column_names_invalid_cell(table_format, cell, problem):
    source = make_table_input(table_format, make_dataframe_with_cell(cell))
    with pytest.raises(ValueError, match=f"Row 41 of .* '{cell}' in the column 'y'.*{problem}"):
        read_all_rows(source)


@pytest.mark.parametrize("table_format", TABLE_FORMATS)
def test_open_with_missing_skip_omits_row_with_na_string(table_format):
    source = make_table_input(table_format, make_dataframe_with_cell("n/a"))
    np.testing.assert_array_equal(read_all_rows(source, missing="skip"), np.delete(X, 41, axis=0))


@pytest.mark.parametrize("table_format", TABLE_FORMATS)
def test_iter_dictionary_encoded_trims_strings_and_keeps_nulls(table_format):
    dataframe = DATAFRAME.assign(town=[" a", None, "b "] * 100)
    table = dc.open(make_table_input(table_format, dataframe)).table
    assert decode_column(table, "town") == ["a", None, "b"] * 100


@pytest.mark.parametrize(
    ("values", "dtype"), [([3, None, 5], "category"), ([None, None, None], object)]
)
def test_iter_dictionary_encoded_non_string_column_keeps_nulls(values, dtype):
    table = open_dataframe_table(pd.DataFrame({"rating": pd.Series(values, dtype=dtype)}))
    assert decode_column(table, "rating") == values


def test_iter_dictionary_encoded_list_column_raises():
    table = open_dataframe_table(pd.DataFrame({"tags": [[1], [2]]}))
    with pytest.raises(InputError, match=r"'tags' holds list.* not labels"):
        decode_column(table, "tags")


def test_score_command_counts_negative_classes_in_label_column():
    ratings = np.repeat([-2, -1, 0, 1, 2], 10)
    clusters = np.repeat([0, 0, 1, 2, 3], 10)
    pd.DataFrame({"rating": ratings, "cluster": clusters}).to_csv("ratings.csv", index=False)
    scores = run_cli_json("score ratings.csv:cluster --truth ratings.csv:rating")
    assert scores["n_rows_compared"] == 50
    assert scores["adjusted_rand"] == pytest.approx(adjusted_rand_score(ratings, clusters))


@pytest.mark.parametrize("dtype", [int, object, "category"])
def test_adjusted_rand_score_counts_negative_true_classes(dtype):
    ratings = np.repeat([-2, -1, 0, 1, 2], 10)
    clusters = np.repeat([0, 0, 1, 2, 3], 10)
    true_labels = pd.Series(ratings, dtype=dtype) if dtype == "category" else ratings.astype(dtype)
    expected = adjusted_rand_score(ratings, clusters)
    assert dc.metrics.adjusted_rand_score(true_labels, clusters) == pytest.approx(expected)


def test_compare_with_model_as_truth_skips_its_missing_rows():
    model = dc.KMeans(2).fit([[0], [np.nan], [9]])
    assert dc.metrics.compare(model, [0, 0, 1]).n_rows == 2


def test_predict_command_matches_columns_by_name_across_formats():
    fit_report = run_cli_json(
        f"fit gmm {write_file(CSV_TEXT)} --n-components 4 --standardize --probabilities --keep id "
        "-o fit.parquet --save-model model.zarr"
    )
    assert fit_report["columns_used"] == ["x", "y"]
    assert fit_report["columns_left_out"] == {"id": "id", "town": "text"}
    fit_output = pd.read_parquet("fit.parquet")
    assert list(fit_output)[:3] == ["id", "label", "probability_0"]
    DATAFRAME[["y", "id", "x"]].assign(other=1.5).to_parquet("reordered.parquet")
    run_cli_json("predict model.zarr reordered.parquet -o predicted.csv")
    expected = {"row": list(range(300)), "label": fit_output["label"].tolist()}
    assert pd.read_csv("predicted.csv").to_dict("list") == expected


def test_info_command_lists_feature_columns_in_file_order():
    DATAFRAME[["y", "id", "x"]].assign(other=1.5).to_parquet("table.parquet")
    assert run_cli_json("info table.parquet")["columns_used"] == ["y", "x", "other"]


@pytest.mark.slow
def test_import_of_readers_and_writers_needs_no_optional_library():
    output = run_python("""
        import sys
        sys.modules.update(dict.fromkeys(["pyarrow", "PIL"]))  # Importing them now fails.
        import pandas, daskcluster.io.writers, daskcluster as dc
        print(dc.open(pandas.DataFrame({"x": [1.0, 2.0], "y": [3, 4]})).shape)
    """)
    assert output.strip() == "(2, 2)"
