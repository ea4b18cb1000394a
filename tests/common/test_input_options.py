"""A fitted model reads new input as it read the input of its fit."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from helpers import make_blob_data, run_cli, run_cli_json, write_zarr
from table_samples import write_file

import daskcluster as dc
from daskcluster.errors import InputError

pytestmark = pytest.mark.usefixtures("tmp_cwd")

X, _ = make_blob_data(60, 2)
GERMAN_TEXT = "sales;age\n" + "950;30\n1.200;40\n12.500;50\n800;33\n" * 3


def fit_save_and_load(rows, model=None):
    """Return a loaded model that was fitted on `rows`, and the labels of the fit."""
    model = (model or dc.KMeans(3, random_state=0)).fit(rows)
    model.save("model.zarr")
    return dc.load("model.zarr"), np.asarray(model.labels_)


@pytest.mark.parametrize("has_scaler", [False, True])
@pytest.mark.parametrize(
    ("text", "options"),
    [
        (GERMAN_TEXT, {"csv_options": {"thousands": ".", "decimal": ","}}),
        ("a,b\n1,2\n-999,-999\n3,4\n8,9\n", {"csv_options": {"na_values": -999}}),
        ("a,b\n1,2\n5,\n3,4\n8,9\n", {"missing": "skip"}),
        ("1.5,20.5\n9.5,2.5\n30.5,7.5\n2.5,21.5\n", {"features": [1, 0]}),
    ],
)
def test_predict_on_the_csv_of_the_fit_gives_its_labels(text, options, has_scaler):
    path = write_file(text)
    pipeline = dc.make_pipeline(dc.StandardScaler(), dc.KMeans(3, random_state=0))
    model, labels = fit_save_and_load(dc.open(path, **options), pipeline if has_scaler else None)
    np.testing.assert_array_equal(model.predict(path), labels)
    run_cli_json(f"predict model.zarr {path} -o labels.csv")
    np.testing.assert_array_equal(pd.read_csv("labels.csv")["label"].fillna(dc.MISSING), labels)


@pytest.mark.parametrize("features", [[1, 0], [2, 0]])
def test_predict_on_an_array_of_the_fit_width_selects_the_fitted_indices(features):
    values = np.column_stack([X, -X[:, 1]])[:, : max(features) + 1]
    model, labels = fit_save_and_load(dc.open(values, features=features))
    np.testing.assert_array_equal(model.predict(values), labels)
    np.testing.assert_array_equal(model.predict(dc.open(values[:, features])), labels)


def test_predict_reuses_the_meaning_of_fill_values():
    path = write_zarr("X.zarr", X, chunks=(10, 2), fill_value=-9999)
    zarr.open_array(path)[:10] = -9999
    model, labels = fit_save_and_load(dc.open(path, fill_values="missing"))
    assert (labels[:10] == dc.MISSING).all()
    np.testing.assert_array_equal(model.predict(path), labels)


def test_predict_with_explicit_missing_error_overrides_the_fit():
    path = write_file("a,b\n1,2\n5,\n3,4\n8,9\n")
    model, _ = fit_save_and_load(dc.open(path, missing="skip"))
    assert "Row 1" in run_cli(f"predict model.zarr {path} --missing error -o labels.csv").output
    with pytest.raises(InputError, match="Row 0 has NaN"):
        model.predict(dc.open([[1, np.nan]]))


def test_predict_on_a_csv_in_another_notation_is_not_misread():
    options = {"thousands": ".", "decimal": ","}
    model = dc.StandardScaler().fit(dc.open(write_file(GERMAN_TEXT), csv_options=options))
    transformed = model.transform(write_file("sales,age\n1.500,2.5\n", "commas.csv"))
    np.testing.assert_allclose(transformed, model.transform([[1.5, 2.5]]))
    with pytest.raises(InputError, match=r"'2\.5' in the column 'age', which has another notation"):
        model.transform(write_file("sales;age\n1;2.5\n", "semicolons.csv"))


def test_predict_on_stacked_features_aligns_them_by_coordinates():
    coords = {"lat": np.float32([-0.1, 0.1, 0.3]), "lon": [10, 20]}
    field = xr.DataArray(np.random.default_rng(0).random((40, 3, 2)), coords, ("time", *coords))
    model, labels = fit_save_and_load(field.stack(cell=("lat", "lon")))
    flipped = field.assign_coords(lat=[-0.1, 0.1, 0.3]).isel(lat=slice(None, None, -1))
    np.testing.assert_array_equal(model.predict(flipped.stack(cell=("lon", "lat"))), labels)
    with pytest.raises(InputError, match=r"has no 'lat=-0\.1,lon=10'"):
        model.predict(field.assign_coords(lon=[30, 40]).stack(cell=("lat", "lon")))


@pytest.mark.parametrize(
    ("first_lines", "csv_options"),
    [
        ("a;b\n1;2;3\n", {"skip_rows": 2}),
        ("", {"header": True}),
        ("Größe\n", {"encoding": "cp1252"}),
    ],
)
def test_predict_reuses_the_layout_only_for_a_file_that_needs_it(first_lines, csv_options):
    header = "400;450;500\n" if "header" in csv_options else "x;y;z\n"
    text = header + "1;5;2\n9;3;7\n8;2;7\n"
    Path("fit.csv").write_text(first_lines + text, "cp1252")
    Path("clean.csv").write_text(text)
    dc.KMeans(2).fit(dc.open("fit.csv", csv_options=csv_options)).save("model.zarr")
    for path in ("fit.csv", "clean.csv"):
        first, second, third = dc.load("model.zarr").predict(path).compute()
        assert first != second == third


def test_predict_never_skips_rows_of_a_file_without_header():
    rows = "1,5\n9,3\n8,2\n7,3\n"
    Path("fit.csv").write_text(f"title\nnote\n{rows}")
    Path("clean.csv").write_text(rows)
    model = dc.KMeans(2).fit(dc.open("fit.csv", csv_options={"skip_rows": 2}))
    assert len(model.predict("fit.csv")) == len(model.predict("clean.csv")) == 4


def test_model_stores_why_columns_were_left_out():
    table = pd.DataFrame({"id": [1, 2], "a": [1.0, 5.0], "b": [2.0, 3.0]})
    dc.KMeans(2).fit(dc.open(table, exclude="b")).save("model.zarr")
    schema = dc.load("model.zarr").input_schema_
    assert (schema.used, schema.left_out) == (("a",), {"id": "id", "b": "excluded"})


def test_predict_reuses_exclude_for_an_array():
    values = np.array([[0.0, np.nan, 1], [9, np.nan, 8], [8, np.nan, 8]])
    with pytest.raises(InputError, match=r"missing in all 3 rows.* exclude"):
        dc.KMeans(2).fit(values)
    model = dc.KMeans(2).fit(dc.open(values, exclude=[1]))
    np.testing.assert_array_equal(model.predict(values), model.labels_)


def test_command_error_names_only_flags_and_is_json_on_request():
    Path("gaps.csv").write_text("a,b\n1,\n2,3\n")
    command = "fit kmeans gaps.csv --n-clusters 1 -o out.csv"
    assert run_cli(command).output.endswith("To exclude such rows, use --missing skip.\n")
    result = run_cli(f"{command} --json")
    assert result.exit_code == 1
    assert json.loads(result.stdout)["error"].startswith("Row 0 of")
    assert run_cli(f"{command} --missing skip").exit_code == 0
