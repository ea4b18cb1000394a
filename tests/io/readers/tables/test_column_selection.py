"""Which columns are features by default, in files and in each kind of dataframe."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from table_samples import DATAFRAME, TABLE_FORMATS, X, make_table_input, read_all_rows, write_file

import daskcluster as dc

pytestmark = pytest.mark.usefixtures("tmp_cwd")

IDENTIFIER_NAMES = ["Serial No.", "Customer No", "Zip", "Phone", "docid", "InvoiceNo", "No."]
MEASUREMENT_NAMES = ["NO2", "lipid", "paid", "Reynolds number", "phone minutes", "refractive index"]


@pytest.mark.parametrize("table_format", TABLE_FORMATS)
def test_open_leaves_out_identifiers_but_not_similar_names(table_format):
    columns = {name: np.arange(300) + 5 for name in [*IDENTIFIER_NAMES, *MEASUREMENT_NAMES, "row"]}
    dataframe = pd.DataFrame({**columns, "index": X[:, 0]})
    selection = dc.open(make_table_input(table_format, dataframe)).choice
    assert selection.used == (*MEASUREMENT_NAMES, "index")
    assert selection.left_out == dict.fromkeys([*IDENTIFIER_NAMES, "row"], "id")


def test_open_leaves_out_long_codes_with_leading_zeros_but_not_months():
    selection = dc.open(write_file("county,month\n36061,01\n06037,12\n")).choice
    assert selection.left_out == {"county": "id"}


@pytest.mark.parametrize("container", ["parquet", "pandas", "polars"])
def test_open_only_vector_column_provides_the_features(container):
    table = pa.table({"text": ["a"] * 300, "token_count": range(300), "embedding": list(X)})
    pq.write_table(table, "a.parquet")
    source = {"parquet": "a.parquet", "pandas": table.to_pandas(), "polars": pl.from_arrow(table)}
    np.testing.assert_array_equal(read_all_rows(source[container]), X)
    assert dc.open(source[container], features=["token_count", "embedding"]).n_features == 3


@pytest.mark.parametrize("container", ["parquet", "arrow"])
def test_open_tensor_column_flattens_it(container):
    values = np.arange(60.0).reshape(10, 2, 3)
    table = pa.table({"tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(values)})
    pq.write_table(table, "a.parquet")
    rows = read_all_rows("a.parquet" if container == "parquet" else table)
    np.testing.assert_array_equal(rows, values.reshape(10, 6))


@pytest.mark.parametrize("container", ["parquet", "arrow"])
def test_open_spark_vectors_densifies_the_sparse_ones(container, small_blocks):
    vectors = [
        {"type": 0, "size": 3, "indices": [0, 2], "values": [1.0, 2.0]},
        None,
        {"type": 1, "size": None, "indices": None, "values": [3.0, 4.0, 5.0]},
        {"type": 0, "size": 3, "indices": [], "values": []},
        {"type": 0, "size": 3, "indices": [1], "values": [6.0]},
    ]
    table = pa.table({"label": [1.0] * 250, "features": vectors * 50})
    pq.write_table(table, "a.parquet")
    rows = read_all_rows("a.parquet" if container == "parquet" else table)
    np.testing.assert_array_equal(rows, [[1, 0, 2], [3, 4, 5], [0, 0, 0], [0, 6, 0]] * 50)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas], ids=["polars", "arrow"])
def test_arrow_dataframe_follows_the_rules_of_pandas(convert):
    dataframe = DATAFRAME.assign(kind=DATAFRAME["town"].astype("category"))
    assert dc.open(convert(dataframe)).choice == dc.open(dataframe).choice
    model = dc.KMeans(3, random_state=0).fit(convert(dataframe))
    np.testing.assert_array_equal(model.predict(convert(dataframe.iloc[:, ::-1])), model.labels_)
    dc.to_csv(model.labels_, "labels.csv", keep=["id", "town", "kind"])
    written = pd.read_csv("labels.csv", keep_default_na=False)
    assert written["kind"].tolist() == written["town"].tolist() == DATAFRAME["town"].tolist()
    np.testing.assert_array_equal(written["label"], model.labels_)
