"""Adding columns to an AnnData store while another writer does the same."""

import anndata
import pytest
from helpers import make_blob_data
from store_testing import make_labels_with_side_effect, write_anndata_store

import daskcluster as dc
from daskcluster.errors import OutputError

X, TRUE_LABELS = make_blob_data(600, 3)


@pytest.fixture
def store(tmp_cwd):
    return write_anndata_store("cells.zarr", X)


def test_to_obs_during_write_of_another_column_keeps_both(store):
    labels = make_labels_with_side_effect(lambda: dc.to_obs(TRUE_LABELS, store, "inner"))
    dc.to_obs(labels, store, "outer")
    obs = anndata.read_zarr(store).obs
    assert obs.astype(int).to_dict("list") == {"inner": TRUE_LABELS.tolist(), "outer": [1] * 600}


def test_to_obs_of_column_committed_meanwhile_raises_and_keeps_it(store):
    labels = make_labels_with_side_effect(lambda: dc.to_obs(TRUE_LABELS, store, "cluster"))
    with pytest.raises(OutputError, match=r"--overwrite|taken over"):
        dc.to_obs(labels, store, "cluster")
    assert anndata.read_zarr(store).obs["cluster"].astype(int).tolist() == TRUE_LABELS.tolist()
