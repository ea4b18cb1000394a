"""Replacing a target by its temporary output, and recovering from a writer that was killed."""

import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import anndata
import numpy as np
import pytest
import zarr
from helpers import make_blob_data, run_cli, run_python
from store_testing import write_anndata_store

import daskcluster as dc

pytestmark = pytest.mark.usefixtures("tmp_cwd")
requires_sigkill = pytest.mark.skipif(os.name != "posix", reason="sends SIGKILL")

X, TRUE_LABELS = make_blob_data(600, 3)

KILL_BEFORE_TEMPORARY_OUTPUT_RENAME = """
import os, signal, numpy as np, daskcluster as dc
original_replace = os.replace
def replace_or_kill(source, destination):
    if os.path.isdir(source) and ".new-" in os.path.basename(source):
        os.kill(os.getpid(), signal.SIGKILL)
    original_replace(source, destination)
os.replace = replace_or_kill
"""


def kill_between_renames(statement):
    """Run `statement` in a process that is killed after it has renamed its target to the backup."""
    command = [sys.executable, "-c", KILL_BEFORE_TEMPORARY_OUTPUT_RENAME + statement]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL


def test_overwrite_keeps_permissions_of_target():
    dc.to_zarr(X, "out")
    os.chmod("out", 0o700)
    dc.to_zarr(X, "out", overwrite=True)
    assert stat.S_IMODE(os.stat("out").st_mode) == 0o700


def test_overwrite_keeps_user_backup_with_similar_name():
    dc.to_zarr(X, "out")
    os.rename("out", "out.old-20240101")
    dc.to_zarr(X, "out")
    dc.to_zarr(X, "out", overwrite=True)
    assert sorted(os.listdir()) == ["out", "out.old-20240101"]


def test_write_removes_temporary_output_of_killed_writer():
    Path(f"out.csv.new-{'0' * 32}").write_text("row,lab")
    dc.to_csv(TRUE_LABELS, "out.csv")
    assert sorted(os.listdir()) == [".out.csv.daskcluster", "out.csv"]


def test_load_after_swap_interrupted_in_format_1_recovers_temporary_output():
    for suffix, n_clusters in [("old-0123abcd", 2), ("new-4567cdef", 3)]:
        dc.KMeans(n_clusters).fit(X).save("model")
        os.rename("model", f"model.{suffix}")
    assert dc.load("model").n_clusters == 3
    assert os.listdir() == ["model"]


@pytest.mark.slow
def test_store_of_writer_killed_before_commit_is_incomplete_and_replaceable():
    run_python("""
        import os, dask.array as da, numpy as np, daskcluster as dc
        zeros = np.zeros((9, 1), "i4")
        dc.to_zarr(da.from_array(zeros).map_blocks(lambda _: os._exit(0), meta=zeros), "out")
    """)
    assert zarr.open_array("out")[0, 0] < dc.MISSING
    with pytest.raises(ValueError, match="incomplete"):
        dc.open("out")
    dc.to_zarr(X, "out", overwrite=True)
    assert dc.open("out").shape == X.shape


@pytest.mark.slow
@requires_sigkill
def test_next_command_after_kill_between_renames_recovers_result():
    os.mkdir("killed")
    dc.to_zarr(np.zeros((9, 1)), "killed/out")
    kill_between_renames("dc.to_zarr(np.ones((9, 1)), 'killed/out', overwrite=True)")
    assert not os.path.exists("killed/out")
    np.save("X.npy", X)
    # The fit fails, since the recovered result may not be replaced without --overwrite.
    exit_codes = {"info {}/out": 0, "fit kmeans X.npy -o {}/out": 1, "convert {}/out -o copy": 0}
    for index, (command_template, exit_code) in enumerate(exit_codes.items()):
        directory = shutil.copytree("killed", f"copy-{index}")
        assert run_cli(command_template.format(directory)).exit_code == exit_code
        assert os.listdir(directory) == ["out"]
        assert zarr.open_array(f"{directory}/out")[:].all()


@pytest.mark.slow
@requires_sigkill
def test_to_obs_after_kill_between_renames_recovers_column():
    store = write_anndata_store("cells.zarr", X)
    dc.to_obs(TRUE_LABELS, store, "first")
    kill_between_renames("dc.to_obs(np.full(600, 7), 'cells.zarr', 'first', overwrite=True)")
    dc.to_obs(TRUE_LABELS, store, "second")
    obs = anndata.read_zarr(store).obs
    assert obs.astype(int).to_dict("list") == {"first": [7] * 600, "second": TRUE_LABELS.tolist()}
    assert sorted(os.listdir("cells.zarr/obs")) == ["_index", "first", "second", "zarr.json"]
