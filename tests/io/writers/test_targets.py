"""A write never replaces, or lands inside, its own input."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from helpers import make_blob_data, run_cli, run_cli_json, write_zarr
from store_testing import snapshot_directory
from table_samples import CSV_TEXT, write_file

import daskcluster as dc
from daskcluster.io.storage import Location
from daskcluster.io.writers import check_target

pytestmark = pytest.mark.usefixtures("tmp_cwd")

X, TRUE_LABELS = make_blob_data()


@pytest.fixture
def input_paths(tmp_cwd):
    """Write the features and the weights as outputs, which `overwrite=True` could replace."""
    dc.to_zarr(X, "X")
    dc.to_zarr(np.ones(len(X)), "weights")
    return tmp_cwd / "X", tmp_cwd / "weights"


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(
    "target",
    [
        "data/X",
        "data/X/labels",
        "data",
        ".",
        "link",
        "notes.txt",
        "notes.txt/x",
        "other",
        "other/x",
    ],
)
def test_to_zarr_unsafe_target_raises_and_changes_nothing(tmp_cwd, target, overwrite):
    dc.to_zarr(X, "data/X")
    write_zarr("other", X)
    (tmp_cwd / "link").symlink_to(tmp_cwd / "data/X")
    (tmp_cwd / "notes.txt").write_text("user data")
    labels = dc.KMeans(2).fit_predict("data/X")
    snapshot = snapshot_directory(tmp_cwd)
    with pytest.raises(FileExistsError, match="Choose another"):
        dc.to_zarr(labels + 1, target, overwrite=overwrite)
    assert snapshot_directory(tmp_cwd) == snapshot


@pytest.mark.parametrize("is_derived", [False, True], ids=["path", "derived-dask-array"])
@pytest.mark.parametrize(
    "model", [dc.KMeans(2), pytest.param(dc.DBSCAN(), marks=pytest.mark.slow)], ids=repr
)
def test_write_of_model_or_labels_onto_fit_input_raises(tmp_cwd, input_paths, model, is_derived):
    features_path, weights_path = input_paths
    snapshot = snapshot_directory(tmp_cwd)
    source = da.from_zarr(features_path) + 1 if is_derived else features_path
    model.fit(source, sample_weight=weights_path)
    for target in input_paths:
        with pytest.raises(FileExistsError, match="overlaps the input"):
            model.save(target, overwrite=True)
        with pytest.raises(FileExistsError, match="overlaps the input"):
            dc.to_zarr(model.labels_, target, overwrite=True)
    assert snapshot_directory(tmp_cwd) == snapshot


@pytest.mark.slow
@pytest.mark.parametrize("attribute", ["core_sample_indices_", "components_"])
def test_to_zarr_of_core_rows_onto_fit_input_raises(input_paths, attribute):
    features_path, weights_path = input_paths
    model = dc.DBSCAN().fit(features_path, sample_weight=weights_path)
    for target in input_paths:
        with pytest.raises(FileExistsError, match="overlaps the input"):
            dc.to_zarr(getattr(model, attribute), target, overwrite=True)


@pytest.mark.parametrize(
    "url_template", ["file://{}", "local://{}", "{}/../X", "simplecache::file://{}"]
)
def test_check_target_input_under_alias_raises(tmp_cwd, url_template):
    dc.to_zarr(X, "X")
    snapshot = snapshot_directory(tmp_cwd)
    alias = Location.from_url(url_template.format(tmp_cwd / "X"))
    with pytest.raises(FileExistsError, match="overlaps the input"):
        check_target(Location.from_url("X"), overwrite=True, inputs=[alias.url])
    assert snapshot_directory(tmp_cwd) == snapshot


@pytest.mark.parametrize("chunks", [None, {}])
def test_to_zarr_onto_input_opened_by_xarray_raises(tmp_cwd, chunks):
    dc.to_zarr(xr.DataArray(X, dims=["cell", "band"]), "X")
    labels = dc.KMeans(2).fit(xr.open_zarr(tmp_cwd / "X", chunks=chunks)["values"]).labels_
    with pytest.raises(FileExistsError, match="overlaps the input"):
        dc.to_zarr(labels, "X", overwrite=True)


def test_fit_command_onto_input_table_raises():
    path = write_file(CSV_TEXT)
    result = run_cli(f"fit kmeans {path} --keep id -o {path} --overwrite")
    assert "overlaps the input" in result.stderr


def test_to_zarr_onto_member_of_result_raises():
    run_cli_json(f"fit kmeans {write_zarr('X', X)} -o result")
    with pytest.raises(FileExistsError, match="member of the result"):
        dc.to_zarr(TRUE_LABELS, "result/labels", overwrite=True)


def test_to_zarr_beside_input_in_its_group_succeeds():
    zarr.create_group("group").create_array("X", data=X)
    dc.to_zarr(dc.KMeans(2).fit_predict("group/X"), "group/labels")
    assert sorted(zarr.open_group("group")) == ["X", "labels"]


@pytest.mark.parametrize("name", ["keep::x", "ke[e]p", "k*"])
def test_to_zarr_local_name_with_fsspec_syntax_is_literal(name):
    dc.to_zarr(X, "keep")
    dc.to_zarr(X[:9], name)
    dc.to_zarr(X[:5], name, overwrite=True)
    assert dc.open("keep").n_rows == 600
    assert dc.open(name).n_rows == 5


def test_to_zarr_url_with_fsspec_syntax_raises():
    with pytest.raises(FileExistsError, match="interprets as a glob"):
        dc.to_zarr(X, "memory://runs/run[1]")
