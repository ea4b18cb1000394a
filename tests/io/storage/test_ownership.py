"""Only outputs that daskcluster wrote, under their current name, are ever replaced."""

import csv
import os
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import zarr
from helpers import run_cli, run_cli_json
from store_testing import make_labels_with_side_effect
from table_samples import CSV_TEXT, DATAFRAME, TRUE_LABELS, X, write_file

import daskcluster as dc

pytestmark = pytest.mark.usefixtures("tmp_cwd")


@pytest.fixture
def fit_command():
    """Return a command line that lacks only the name of its output."""
    return f"fit kmeans {write_file(CSV_TEXT)} --keep id -o"


def test_save_onto_model_with_user_file_in_member_raises():
    model = dc.KMeans(2).fit(X)
    model.save("model")
    Path("model/cluster_centers_/notes.txt").write_text("user data")
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        model.save("model", overwrite=True)


@pytest.mark.parametrize("name", ["c/notes.txt", "thesis.partial", "notes.txt"])
def test_overwrite_with_user_file_added_during_write_raises_and_keeps_it(tmp_cwd, name):
    dc.to_zarr(X, "out")
    user_file = tmp_cwd / "out" / name
    labels = make_labels_with_side_effect(lambda: user_file.write_text("user data"))
    with pytest.raises(FileExistsError, match="never replaced"):
        dc.to_zarr(labels, "out", overwrite=True)
    assert user_file.read_text() == "user data"
    assert os.listdir() == ["out"]


def test_overwrite_onto_array_with_copied_attributes_raises():
    dc.to_zarr(X, "out")
    zarr.create_array("derived", data=2 * X, attributes=dict(zarr.open("out").attrs))
    with pytest.raises(FileExistsError, match="a copy of the result 'out'"):
        dc.to_zarr(X, "derived", overwrite=True)


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_fit_command_onto_table_output_requires_overwrite(tmp_cwd, fit_command, output):
    run_cli_json(f"{fit_command} {output}")
    assert "--overwrite" in run_cli(f"{fit_command} {output}").stderr
    assert run_cli_json(f"{fit_command} {output} --overwrite")["output"] == output
    assert not list(tmp_cwd.glob("*.new-*"))


def test_overwrite_onto_user_csv_in_output_format_raises(tmp_cwd, fit_command):
    DATAFRAME.assign(label=1).to_csv("user.csv", index=False, quoting=csv.QUOTE_NONNUMERIC)
    assert "never replaced" in run_cli(f"{fit_command} user.csv --overwrite").stderr
    assert not list(tmp_cwd.glob("*.new-*"))


@pytest.mark.parametrize("name", ["out.parquet", "derived.parquet"])
def test_overwrite_onto_parquet_derived_from_output_raises(tmp_cwd, fit_command, name):
    run_cli_json(f"{fit_command} out.parquet")
    pq.write_table(pq.read_table("out.parquet").append_column("x", [X[:, 0]]), name)
    assert "never replaced" in run_cli(f"{fit_command} {name} --overwrite").stderr
    assert not list(tmp_cwd.glob("*.new-*"))


@pytest.mark.parametrize("name", ["out.csv", "other.csv"])
@pytest.mark.parametrize("header", ['"Region, country",value', '"id",label', '"row","label"'])
def test_overwrite_onto_user_csv_with_any_header_raises(header, name):
    dc.to_csv(TRUE_LABELS, "out.csv")
    content = f"{header}\n1,2\n"
    write_file(content, name)
    with pytest.raises(FileExistsError, match="never replaced"):
        dc.to_csv(TRUE_LABELS, name, overwrite=True)
    assert Path(name).read_text() == content


@pytest.mark.parametrize("write", [dc.to_csv, dc.to_parquet])
def test_overwrite_onto_renamed_copy_of_output_raises(write):
    write(TRUE_LABELS, "out")
    Path("out").copy("reviewed")
    with pytest.raises(FileExistsError, match="never replaced"):
        write(TRUE_LABELS, "reviewed", overwrite=True)
