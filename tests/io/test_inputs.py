"""`daskcluster.open`: its options, and the matching of later input against a fit."""

import numpy as np
import pandas as pd
import pytest
import zarr
from helpers import make_blob_data, run_python, write_zarr
from reader_helpers import read_all_rows

import daskcluster as dc
from daskcluster.data import Dataset

X, _ = make_blob_data(500, 6, dtype="f4")
DATAFRAME = pd.DataFrame(X, columns=list("abcdef"))


def test_open_array_or_dataset_returns_public_rows():
    for source in (X, Dataset.from_array(X)):
        rows = dc.open(source)
        assert type(rows) is dc.Rows
        assert repr(rows) == "<Rows: 500 x 6 float32>"


@pytest.mark.parametrize("features", [[4, 1], X[0] > 0], ids=["indices", "mask"])
def test_open_features_selects_those_columns(tmp_path, features):
    for source in (X, write_zarr(tmp_path / "X", X)):
        np.testing.assert_array_equal(read_all_rows(source, features=features), X[:, features])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": [6]}, "indices 0 to 5"),
        ({"features": [1, 1]}, "repeated"),
        ({"features": []}, "features is empty"),
        ({"features": [True]}, "mask has 1 entries"),
        ({"features": [False] * 6}, "mask is all False"),
        ({"feature_dim": 2}, "has no dimension 2"),
        ({"select": {"x": 1}}, "select does not apply"),
        ({"missing": "drop"}, "missing must be"),
    ],
)
def test_open_invalid_option_raises(options, message):
    with pytest.raises(ValueError, match=message):
        dc.open(X, **options)


def test_open_dataframe_excludes_identifier_columns():
    id_names = ["id", "User ID", "id_user", "userId", "uuid", "row_no", "Unnamed: 0", "index", ""]
    feature_names = ["grid", "humid", "idle", "rows"]
    rows = dc.open(pd.DataFrame(1, range(2), [*id_names, *feature_names]))
    assert rows.choice.used == tuple(feature_names)
    assert rows.choice.left_out == dict.fromkeys(id_names, "id")


def test_transform_reordered_columns_matches_by_name():
    model = dc.KMeans(4).fit(DATAFRAME)
    reordered = DATAFRAME[list("bacdef")]
    for source in (reordered.assign(z=1), dc.open(reordered)):
        np.testing.assert_array_equal(model.transform(source), model.transform(X))


@pytest.mark.parametrize(
    ("source", "message"),
    [(DATAFRAME.rename(columns={"a": "z"}), "has no 'a'"), (X[:, :5], "5 features")],
    ids=["renamed", "fewer"],
)
def test_predict_other_columns_raises(source, message):
    model = dc.KMeans(4).fit(DATAFRAME)
    with pytest.raises(ValueError, match=message):
        model.predict(source)


@pytest.mark.slow
def test_missing_optional_library_raises_with_the_install_command(tmp_path):
    (tmp_path / "X.csv").write_text("a,b\n1,2\n")
    zarr.create_array(tmp_path / "X", shape=(2, 2), dtype="f4", dimension_names=["lat", "lon"])
    code = """
        import sys
        sys.modules |= dict.fromkeys(["pyarrow", "xarray", "matplotlib", "PIL", "s3fs"])
        from daskcluster import *
        import daskcluster as dc, pandas
        KMeans(1).fit(pandas.DataFrame({"a": [1.0]}))
        for call in ("open('X.csv')", "open('X')", "plot", "quantize('a.png')", "open('s3://a/b')"):
            try:
                eval(f"dc.{call}")
            except ImportError as error:
                print(str(error).partition("with: ")[2])
    """
    extras = ["tables", "grids", "plot", "plot", "s3"]
    output_lines = run_python(code, cwd=tmp_path).splitlines()
    assert output_lines == [f'pip install "daskcluster[{extra}]"' for extra in extras]
