"""The lifetime of the scratch files that hold DBSCAN's lazy results."""

import copy
import errno
import gc
import os
import shutil

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from dbscan_reference import run_dbscan_brute_force
from helpers import make_blob_data, run_python, write_zarr

import daskcluster as dc
from daskcluster.primitives.spatial.radius_components import bucket_tasks, files
from daskcluster.runtime import scratch

X, _ = make_blob_data()
X_LAZY = da.from_array(X, 100)
EXPECTED_LABELS, _ = run_dbscan_brute_force(X, eps=0.5, min_samples=5)


@pytest.fixture
def scratch_root(tmp_path):
    """Return an empty directory that is configured as `daskcluster.scratch`."""
    directory = tmp_path / "scratch"
    directory.mkdir()
    with dask.config.set({"daskcluster.scratch": str(directory)}):
        yield directory


@pytest.mark.parametrize(("eps", "is_lazy"), [(0.6, False), (0.6, True), (1e-9, True)])
def test_saved_model_predicts_after_scratch_is_deleted(
    tmp_path, set_bucket_rows, scratch_root, eps, is_lazy
):
    set_bucket_rows(100)
    model = dc.DBSCAN(eps).fit(write_zarr(tmp_path / "X", X) if is_lazy else X)
    X_new = X + 0.1
    expected = model.predict(X_new)
    model.save(tmp_path / "model")
    del model
    gc.collect()
    assert os.listdir(scratch_root) == []

    loaded = dc.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(da.from_array(X_new, 100)), expected)
    loaded.save(tmp_path / "copy")
    np.testing.assert_array_equal(dc.load(tmp_path / "copy").predict(X_new), expected)


def test_scratch_exists_until_the_last_derived_array_is_collected(scratch_root, set_bucket_rows):
    set_bucket_rows(100)
    derived = copy.deepcopy(dc.DBSCAN().fit(X_LAZY)).labels_[::2] + 1
    gc.collect()
    np.testing.assert_array_equal(derived, EXPECTED_LABELS[::2] + 1)
    del derived
    gc.collect()
    assert os.listdir(scratch_root) == []


def test_fit_leaves_only_the_result_files(scratch_root, set_bucket_rows):
    set_bucket_rows(100)
    model = dc.DBSCAN().fit(X_LAZY)
    file_names = {path.name.split("-")[0] for path in scratch_root.glob("*/*-*")}
    assert file_names == {files.LABELS, files.CORE, files.COMPONENT_LABELS}
    np.testing.assert_array_equal(model.labels_, EXPECTED_LABELS)


def test_scratch_directory_is_accessible_only_to_its_owner(scratch_root):
    model = dc.DBSCAN().fit(X_LAZY)
    (directory,) = scratch_root.iterdir()
    assert directory.stat().st_mode & 0o077 == 0
    del model  # It kept the directory from being deleted.


@pytest.mark.slow
def test_process_exit_deletes_scratch(scratch_root):
    code = """
        import os, sys, dask, dask.array as da, daskcluster as dc
        dask.config.set({"daskcluster.scratch": sys.argv[1]})
        model = dc.DBSCAN().fit(da.ones((9, 2)))
        print(len(os.listdir(sys.argv[1])))
    """
    assert run_python(code, scratch_root) == "1\n"
    assert os.listdir(scratch_root) == []


def test_labels_after_scratch_was_removed_raise(scratch_root):
    model = dc.DBSCAN().fit(X_LAZY)
    shutil.rmtree(scratch_root)
    with pytest.raises(OSError, match="does not exist or is not accessible"):
        model.labels_.compute()


def test_fit_interrupted_deletes_scratch(scratch_root, set_bucket_rows, monkeypatch):
    def raise_interrupt(store, bucket):
        assert os.listdir(scratch_root)
        raise KeyboardInterrupt

    set_bucket_rows(100)
    monkeypatch.setattr(bucket_tasks, "label_bucket_rows", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        dc.DBSCAN().fit(X_LAZY)
    assert os.listdir(scratch_root) == []


def test_fit_on_full_disk_raises_and_deletes_scratch(scratch_root, monkeypatch):
    def open_unless_core_file(path, mode):
        if f"{files.CORE}-" in path:
            raise OSError(errno.ENOSPC, "No space left on device")
        return open(path, mode)

    monkeypatch.setattr(scratch, "open", open_unless_core_file, raising=False)
    with pytest.raises(OSError, match=r"full disk.*daskcluster\.scratch"):
        dc.DBSCAN().fit(X_LAZY)
    assert os.listdir(scratch_root) == []


def test_fit_with_scratch_url_equals_brute_force(tmp_path, set_bucket_rows):
    set_bucket_rows(100)
    with dask.config.set({"daskcluster.scratch": "memory://scratch"}):
        dc.to_zarr(dc.DBSCAN().fit_predict(X_LAZY), tmp_path / "labels")
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "labels")[:], EXPECTED_LABELS)
