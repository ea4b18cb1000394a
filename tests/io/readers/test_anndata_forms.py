"""AnnData as `.h5ad` files, objects, views and backed matrices, with anndata as the reference."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from helpers import make_blob_data, run_cli_json
from reader_helpers import read_all_rows

import daskcluster as dc
from daskcluster.errors import InputError
from daskcluster.io.readers import csc_staging

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning"),
    pytest.mark.usefixtures("tmp_cwd"),
]

X, TRUE_LABELS = make_blob_data(200, 6, dtype="f4")
X[X < 0] = 0
IS_VARIABLE = np.array([True, False, True, True, False, True])
IS_SELECTED = np.arange(200) % 3 > 0

matrix_types = pytest.mark.parametrize(
    "convert", [np.asarray, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix]
)


def make_cells(convert):
    cells = anndata.AnnData(convert(X))
    cells.var_names = ["a", "a", "a-1", "é", "c", "d"]
    cells.var["variable"] = IS_VARIABLE
    cells.obs["type"] = pd.Categorical(np.array(list("wxyz"))[TRUE_LABELS])
    cells.obsm["X_pca"] = X[:, :2] * 2
    cells.obsm["table"] = pd.DataFrame({"u": X[:, 0], "name": "k", "v": 7}, cells.obs_names)
    return cells


@matrix_types
@pytest.mark.parametrize("path", ["cells.h5ad", "compressed.h5ad", "cells.zarr"])
def test_open_stored_cells_reads_every_matrix(convert, path):
    cells = make_cells(convert)
    if path.endswith("zarr"):
        cells.write_zarr(path)
    else:
        cells.write_h5ad(path, compression="gzip" if "compressed" in path else None)
    assert dc.open(path).feature_names == ("a", "a-2", "a-1", "é", "c", "d")
    np.testing.assert_array_equal(read_all_rows(path), X)
    selected = read_all_rows(f"{path}/X", features="var/variable")
    np.testing.assert_array_equal(selected, X[:, IS_VARIABLE])
    np.testing.assert_array_equal(read_all_rows(f"{path}/obsm/X_pca"), X[:, :2] * 2)
    assert read_all_rows(f"{path}/obsm/table").tolist() == [[u, 7] for u in X[:, 0].tolist()]


def test_open_csc_matrix_in_several_column_groups_restores_the_rows(monkeypatch, small_blocks):
    monkeypatch.setattr(csc_staging, "_MAX_GROUP_NNZ", 1)
    make_cells(scipy.sparse.csc_matrix).write_h5ad("cells.h5ad")
    rows = dc.open("cells.h5ad")
    assert len(rows.source._parts) > 1
    np.testing.assert_array_equal(rows.sample(999), X)


@matrix_types
def test_open_objects_and_views_reads_their_values(convert):
    cells = make_cells(convert)
    np.testing.assert_array_equal(read_all_rows(cells, features="var/variable"), X[:, IS_VARIABLE])
    np.testing.assert_array_equal(read_all_rows(cells[IS_SELECTED]), X[IS_SELECTED])
    np.testing.assert_array_equal(read_all_rows(cells[IS_SELECTED].X), X[IS_SELECTED])
    np.testing.assert_array_equal(read_all_rows(cells[:, IS_VARIABLE].X), X[:, IS_VARIABLE])
    embedding = cells[IS_SELECTED].obsm["X_pca"]
    np.testing.assert_array_equal(read_all_rows(embedding), X[IS_SELECTED, :2] * 2)


@matrix_types
@pytest.mark.parametrize("mode", ["r", "r+"])
def test_open_backed_object_reads_its_file_lazily(convert, mode):
    make_cells(convert).write_h5ad("cells.h5ad")
    cells = anndata.read_h5ad("cells.h5ad", backed=mode)
    for source in (cells, cells.X):
        assert not dc.open(source).in_memory
        np.testing.assert_array_equal(read_all_rows(source), X)
    cells.file.close()


def test_predict_matches_the_genes_of_an_object_by_name():
    cells = make_cells(scipy.sparse.csr_matrix)[:, 2:].copy()
    model = dc.KMeans(4).fit(cells)
    np.testing.assert_array_equal(model.predict(cells[:, ::-1]), model.labels_)


def test_commands_read_h5ad_and_its_obs_column():
    make_cells(scipy.sparse.csr_matrix).write_h5ad("cells.h5ad")
    assert run_cli_json("info cells.h5ad")["/obsm/table"] == [200, 3]
    run_cli_json("fit kmeans cells.h5ad --n-clusters 4 -o result.zarr")
    report = run_cli_json("score cells.h5ad result.zarr --truth obs/type")
    assert report["adjusted_rand"] == 1


def test_open_absent_matrix_lists_the_others():
    make_cells(np.asarray).write_h5ad("cells.h5ad")
    with pytest.raises(InputError, match=r"has no obsm/pca.* obsm/X_pca \(200, 2\)"):
        dc.open("cells.h5ad/obsm/pca")


def test_fit_on_cluster_reads_h5ad_on_the_workers(client):
    make_cells(scipy.sparse.csc_matrix).write_h5ad("cells.h5ad")
    model = dc.KMeans(4).fit("cells.h5ad")
    np.testing.assert_array_equal(model.labels_, model.predict(X))
