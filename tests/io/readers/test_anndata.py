"""AnnData stores, which the anndata package writes and reads back as the reference."""

import shutil

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from helpers import (
    find_nearest_brute_force,
    is_same_partition,
    make_blob_data,
    run_cli,
    run_cli_json,
)
from reader_helpers import read_all_rows

import daskcluster as dc

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning"),
    pytest.mark.usefixtures("tmp_cwd"),
]

X, TRUE_LABELS = make_blob_data(700, 12, dtype="f4")
X[X < 0] = 0
X[100:400] = 0
IS_HIGHLY_VARIABLE = np.arange(12) % 3 > 0

store_formats = pytest.mark.parametrize(
    ("convert", "zarr_format"),
    [
        pytest.param(scipy.sparse.csr_matrix, 3, id="csr-v3"),
        pytest.param(scipy.sparse.csr_matrix, 2, id="csr-v2", marks=pytest.mark.slow),
        pytest.param(np.asarray, 3, id="dense-v3", marks=pytest.mark.slow),
        pytest.param(np.asarray, 2, id="dense-v2", marks=pytest.mark.slow),
    ],
)


def write_anndata(path, matrix=X, zarr_format=3, genes=slice(None)):
    """Write `matrix[:, genes]` with an embedding, a layer, and columns in `obs` and `var`."""
    adata = anndata.AnnData(matrix, obsm={"X_pca": X[:, :3]}, layers={"dense": X})
    adata.obs["cell_type"] = pd.Categorical(TRUE_LABELS)
    adata.var["highly_variable"] = IS_HIGHLY_VARIABLE
    adata.var_names = [f"gene{index}" for index in range(12)]
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    anndata.io.write_elem(group, "/", adata[:, genes].copy())
    zarr.consolidate_metadata(path)


@pytest.fixture
def numeric_gene_adata():
    """Write a store whose genes are named 5, 7, ..., 27, and are reversed in `raw`."""
    var = pd.DataFrame({"selected": IS_HIGHLY_VARIABLE}, map(str, range(5, 29, 2)))
    adata = anndata.AnnData(X, var=var)
    adata.raw = adata[:, ::-1].copy()
    adata.write_zarr("cells.zarr")
    return adata


@store_formats
def test_read_matrix_returns_the_selected_genes(small_blocks, convert, zarr_format):
    write_anndata("cells.zarr", convert(X), zarr_format)
    for path, features, expected in [
        ("cells.zarr/X", None, X),
        ("cells.zarr/obsm/X_pca", None, X[:, :3]),
        ("cells.zarr/layers/dense", ["gene7", "gene2"], X[:, [7, 2]]),
        ("cells.zarr", "var/highly_variable", X[:, IS_HIGHLY_VARIABLE]),
    ]:
        np.testing.assert_array_equal(read_all_rows(path, features=features), expected)


@store_formats
def test_fit_command_with_obs_adds_a_categorical_column(small_blocks, convert, zarr_format):
    write_anndata("cells.zarr", convert(X), zarr_format)
    run_cli_json("fit kmeans cells.zarr/X --features var/highly_variable --obs kmeans -o result")
    obs = anndata.read_zarr("cells.zarr").obs
    assert list(obs) == ["cell_type", "kmeans"]
    assert list(obs["kmeans"].cat.categories) == list("01234567")
    centers = dc.load("result").cluster_centers_
    expected = find_nearest_brute_force(X[:, IS_HIGHLY_VARIABLE], centers)
    np.testing.assert_array_equal(obs["kmeans"].astype(int), expected)


@store_formats
def test_predict_reordered_genes_matches_by_name(small_blocks, convert, zarr_format):
    write_anndata("cells.zarr", convert(X), zarr_format)
    write_anndata("reversed.zarr", convert(X), genes=slice(None, None, -1))
    dc.KMeans(8).fit(dc.open("cells.zarr/X", features="var/highly_variable")).save("model")
    model = dc.load("model")
    expected = find_nearest_brute_force(X[:, IS_HIGHLY_VARIABLE], model.cluster_centers_)
    np.testing.assert_array_equal(model.predict("reversed.zarr/X"), expected)


def test_read_raw_matrix_with_var_mask_matches_by_name(numeric_gene_adata):
    for features in ("var/selected", numeric_gene_adata.var["selected"]):
        rows = read_all_rows("cells.zarr/raw/X", features=features)
        np.testing.assert_array_equal(rows, X[:, IS_HIGHLY_VARIABLE])


def test_fit_command_with_numeric_gene_names_does_not_take_indices(numeric_gene_adata):
    assert "has no '4'" in run_cli("fit kmeans cells.zarr/X --features 4,5 -o result").stderr


@pytest.mark.parametrize(
    ("path", "features", "message"),
    [
        ("cells.zarr/obs", None, "no numeric features"),
        ("cells.zarr/obsm/X_pca", "var/highly_variable", "no genes"),
        ("cells.zarr/X", "var/variable", "columns of var are 'highly_variable'"),
    ],
    ids=["no-matrix", "mask-for-embedding", "unknown-mask"],
)
def test_open_invalid_path_or_mask_raises(path, features, message):
    write_anndata("cells.zarr", scipy.sparse.csr_matrix(X))
    with pytest.raises(ValueError, match=message):
        dc.open(path, features=features)


def test_read_csr_with_index_out_of_bounds_raises():
    write_anndata("cells.zarr", scipy.sparse.csr_matrix(X))
    zarr.open_array("cells.zarr/X/indices")[5] = 10**6
    with pytest.raises(ValueError, match="damaged"):
        read_all_rows("cells.zarr/X")


def test_fit_command_with_existing_or_invalid_obs_name_changes_nothing(tmp_cwd):
    write_anndata("cells.zarr")
    dc.to_obs(np.zeros(700, int), "cells.zarr", "kmeans")
    for name, message in [
        ("cell_type", "never replaced"),
        ("kmeans", "--overwrite"),
        ("_index", "cannot be"),
        ("../X", "cannot be"),
    ]:
        assert message in run_cli(f"fit kmeans cells.zarr/X --obs {name} -o result").stderr
    assert not (tmp_cwd / "result").exists()
    assert is_same_partition(anndata.read_zarr("cells.zarr").obs["cell_type"], TRUE_LABELS)


def test_fit_command_with_output_inside_the_store_fails(numeric_gene_adata):
    assert "would corrupt" in run_cli("fit pca cells.zarr/X -o cells.zarr/obsm/X_new").stderr


def test_to_obs_with_overwrite_replaces_its_own_column():
    write_anndata("cells.zarr")
    dc.to_obs(np.zeros(700, int), "cells.zarr", "kmeans")
    labels = np.resize([3, dc.NOISE, dc.MISSING, 10], 700)
    dc.to_obs(labels, "cells.zarr", "kmeans", overwrite=True)
    column = anndata.read_zarr("cells.zarr").obs["kmeans"]
    assert list(column.cat.categories) == ["-1", "3", "10"]
    assert column.cat.codes.iloc[:4].tolist() == [1, 0, -1, 2]
    obs_group = zarr.open_group("cells.zarr/obs", use_consolidated=False)
    assert sorted(obs_group) == ["_index", "cell_type", "kmeans"]


def test_to_obs_wrong_length_raises():
    write_anndata("cells.zarr")
    with pytest.raises(ValueError, match=r"3 labels.*700 observations"):
        dc.to_obs([0, 1, 2], "cells.zarr", "kmeans")


def test_to_obs_series_in_another_order_raises(numeric_gene_adata):
    labels = pd.Series(TRUE_LABELS, numeric_gene_adata.obs_names)[::-1]
    with pytest.raises(ValueError, match="order"):
        dc.to_obs(labels, "cells.zarr", "cell_type")


@pytest.mark.slow
@pytest.mark.parametrize("matrix_path", ["obsm/X_pca", "layers/counts"])
def test_fit_command_on_public_store_labels_each_cell(public_data, matrix_path):
    shutil.copytree(public_data / "zarr/pbmc68k_reduced.zarr", "cells.zarr")
    run_cli_json(f"fit kmeans cells.zarr/{matrix_path} --obs kmeans --save-model model.zarr")
    root = zarr.open_group("cells.zarr", use_consolidated=False)  # Zarr 3.1 cannot read `uns`.
    rows = scipy.sparse.csr_array(anndata.io.read_elem(root[matrix_path])).toarray()
    obs = anndata.io.read_elem(root["obs"])
    expected = find_nearest_brute_force(rows, dc.load("model.zarr").cluster_centers_)
    np.testing.assert_array_equal(obs["kmeans"].astype(int), expected)


def test_open_repeated_gene_names_match_var_names_make_unique():
    adata = anndata.AnnData(X[:, :5])
    adata.var_names = ["a", "a", "a-1", "b", "a"]
    adata.write_zarr("cells.zarr")
    adata.var_names_make_unique()
    assert dc.open("cells.zarr/X").feature_names == tuple(adata.var_names)
