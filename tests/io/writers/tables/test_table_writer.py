"""Writing results as Parquet and CSV, beside columns of the input."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from table_samples import DATAFRAME, TABLE_FORMATS, TRUE_LABELS, make_table_input, write_file

import daskcluster as dc
from daskcluster.io.readers.tables import parquet_table
from daskcluster.io.writers.tables import joining, partition_writer

pytestmark = pytest.mark.usefixtures("tmp_cwd")


@pytest.mark.parametrize("table_format", TABLE_FORMATS)
def test_keep_from_any_table_aligns_columns_with_labels(table_format, small_blocks, monkeypatch):
    monkeypatch.setattr(joining, "_ROW_GROUP_VALUES", 77)
    source = make_table_input(table_format)
    model = dc.KMeans(4).fit(dc.open(source))
    dc.to_parquet(model.labels_, "labels.parquet", keep=["town", "id"])
    dc.to_csv(model.predict(source), "labels.csv", keep=["town", "id"])
    expected = DATAFRAME[["town", "id"]].assign(label=np.asarray(model.labels_)).to_dict("list")
    assert pd.read_parquet("labels.parquet").to_dict("list") == expected
    assert pd.read_csv("labels.csv", na_filter=False).to_dict("list") == expected


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ([4, 5], {"row": [0, 1], "label": [4, 5]}),
        ([0.5, 1.5], {"row": [0, 1], "value": [0.5, 1.5]}),
        ([[1, 2], [3, 4]], {"row": [0, 1], "column_0": [1, 3], "column_1": [2, 4]}),
    ],
)
def test_to_parquet_without_keep_writes_row_indices_and_default_names(result, expected):
    dc.to_parquet(result, "out.parquet")
    assert pq.read_table("out.parquet").to_pydict() == expected


def test_keep_of_column_named_like_result_prefixes_result():
    dc.to_parquet([4, 5], "out.parquet", keep="label", source=pd.DataFrame({"label": [1, 2]}))
    expected = {"label": [1, 2], "daskcluster_label": [4, 5]}
    assert pq.read_table("out.parquet").to_pydict() == expected


def test_keep_both_label_columns_of_an_earlier_output_preserves_them():
    table = pd.DataFrame({"label": [1, 1], "daskcluster_label": [7, 7]})
    dc.to_parquet(np.array([0, 1]), "out.parquet", keep=list(table), source=table)
    expected = {**table.to_dict("list"), "daskcluster_daskcluster_label": [0, 1]}
    assert pq.read_table("out.parquet").to_pydict() == expected
    assert dc.metrics.contingency_matrix([0, 1], "out.parquet").tolist() == [[1, 0], [0, 1]]


def test_keep_from_csv_preserves_leading_zeros_and_escapes_formulas_only_in_csv():
    path = write_file('zip,sum"); --,x\n007,=1+1,1\n12,-5,2\n3,@me,3\n')
    labels = dc.KMeans(1).fit(dc.open(path, features="x")).labels_
    dc.to_parquet(labels, "out.parquet", keep=["zip", 1])
    dc.to_csv(labels, "out.tsv", keep=["zip", 1])
    parquet_output = pd.read_parquet("out.parquet")
    tsv_output = pd.read_csv("out.tsv", sep="\t", dtype=str)
    assert parquet_output["zip"].tolist() == tsv_output["zip"].tolist() == ["007", "12", "3"]
    assert parquet_output.iloc[:, 1].tolist() == ["=1+1", "-5", "@me"]
    assert tsv_output.iloc[:, 1].tolist() == ["'=1+1", "-5", "'@me"]


def test_keep_from_csv_parts_infers_type_that_fits_all_parts():
    write_file("a,b,c\n1,1,1\n", "part1.csv")
    write_file("a,b,c\n2,2.5,1e5\n", "part2.csv")
    dc.to_parquet([0, 1], "out.parquet", keep=["a", "b", "c"], source="part*.csv")
    assert pq.read_schema("out.parquet").types[:3] == [pa.int64(), pa.float64(), pa.string()]


def test_keep_for_sliced_result_without_source_raises():
    labels = dc.KMeans(4).fit(DATAFRAME).labels_
    with pytest.raises(ValueError, match="pass it as source"):
        dc.to_parquet(labels[:99], "out.parquet", keep="id")


@pytest.mark.parametrize(("row_count", "message"), [(99, "more rows"), (301, "fewer rows")])
def test_keep_from_source_of_other_length_raises(row_count, message):
    with pytest.raises(ValueError, match=message):
        dc.to_parquet(np.resize(TRUE_LABELS, row_count), "out.parquet", keep="id", source=DATAFRAME)


def test_keep_of_large_cells_writes_bounded_row_groups(monkeypatch):
    monkeypatch.setattr(joining, "MAX_BATCH_BYTES", 5000)
    monkeypatch.setattr(parquet_table, "MAX_BATCH_BYTES", 5000)
    dataframe = DATAFRAME.assign(text=[f"{index:x>1000}" for index in range(300)])
    dataframe.to_parquet("table.parquet")
    labels = dc.KMeans(4).fit("table.parquet").labels_
    dc.to_parquet(labels, "out.parquet", keep="text")
    assert pq.read_metadata("out.parquet").num_row_groups >= 30
    expected = {"text": dataframe["text"].tolist(), "label": labels.compute().tolist()}
    assert pd.read_parquet("out.parquet").to_dict("list") == expected


def test_partition_by_nulls_and_special_characters_is_read_back_by_arrow(monkeypatch):
    monkeypatch.setattr(joining, "_ROW_GROUP_VALUES", 50)
    monkeypatch.setattr(partition_writer, "_BATCH_BYTES", 1)
    dataframe = DATAFRAME.assign(town=["a/b", None, "../x=1 %"] * 100)
    labels = dc.KMeans(4).fit(dataframe).labels_
    for _ in range(2):  # The second write must recognize the directory as an output.
        dc.to_parquet(
            labels, "out", keep=["id", "town"], partition_by=["town", "label"], overwrite=True
        )
    output = pyarrow.dataset.dataset("out", partitioning="hive").to_table().sort_by("id")
    expected = pa.table(dataframe[["id", "town"]].assign(label=labels))
    assert output.to_pydict() == expected.to_pydict()


def test_to_parquet_of_a_dict_writes_a_column_for_each_result(tmp_path):
    table = pd.DataFrame({"id": [7, 8, 9], "x": [0.0, 1.0, 9.0]})
    model = dc.KMeans(2).fit(table)
    results = {"label": model.labels_, "distance": model.distances_}
    dc.to_parquet(results, tmp_path / "out.parquet", keep="id")
    output = pd.read_parquet(tmp_path / "out.parquet")
    assert list(output) == ["id", "label", "distance"]
    assert output["distance"].tolist() == [0.5, 0.5, 0]
