"""Writes that fail, race or resume leave exactly one complete result."""

import errno
import functools
import os
import shutil

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from helpers import make_blob_data, race_writers, run_cli, run_cli_json, run_python, write_zarr
from store_testing import make_labels_with_side_effect, snapshot_directory

import daskcluster as dc
from daskcluster.engine import chunk_writer
from daskcluster.io import writers
from daskcluster.io.storage import Location

pytestmark = pytest.mark.usefixtures("tmp_cwd")

X, TRUE_LABELS = make_blob_data(600, 3)
RACE_TRIALS = 10


def raise_zero_division(block):
    raise ZeroDivisionError


def run_until_write(command_line, function_name):
    """Run a command, and interrupt it when it calls this function of `daskcluster.io.writers`."""

    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writers, function_name, interrupt)
        assert run_cli(command_line).exit_code != 0


def test_to_zarr_onto_output_without_overwrite_raises_and_keeps_it(tmp_cwd):
    dc.to_zarr(X, "out")
    snapshot = snapshot_directory(tmp_cwd)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        dc.to_zarr(X, "out")
    assert snapshot_directory(tmp_cwd) == snapshot


@pytest.mark.parametrize("target", ["existing", "new"])
def test_to_zarr_with_failing_task_changes_nothing(tmp_cwd, target):
    dc.to_zarr(X, "existing")
    snapshot = snapshot_directory(tmp_cwd)
    failing_array = da.zeros(9).map_blocks(raise_zero_division, meta=np.empty(0))
    with pytest.raises(ZeroDivisionError):
        dc.to_zarr(failing_array, target, overwrite=True)
    assert snapshot_directory(tmp_cwd) == snapshot


def test_to_zarr_on_full_disk_names_cause_and_leaves_nothing(monkeypatch):
    def raise_disk_full(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(zarr.Array, "__setitem__", raise_disk_full)
    with pytest.raises(OSError, match=r"The disk of .*out is full"):
        dc.to_zarr(X, "out")
    assert os.listdir() == []


def test_to_zarr_into_existing_empty_directory_keeps_that_directory():
    os.mkdir("out")
    inode = os.stat("out").st_ino
    dc.to_zarr(X, "out")
    assert os.stat("out").st_ino == inode
    np.testing.assert_array_equal(dc.open("out").sample(600), X)


@pytest.mark.parametrize("directory", [".", pytest.param("memory://races", marks=pytest.mark.slow)])
@pytest.mark.parametrize("overwrite", [False, True])
def test_to_zarr_racing_threads_leave_one_writers_values(monkeypatch, directory, overwrite):
    def write_value(target, value):
        dc.to_zarr(np.full((600, 1), value), target, overwrite=overwrite)

    monkeypatch.setattr(chunk_writer, "_DEFAULT_CHUNK_BYTES", 800)
    for trial in range(RACE_TRIALS):
        target = f"{directory}/out-{overwrite}-{trial}"
        committed_values = race_writers(functools.partial(write_value, target))
        # With overwrite=True, a writer that begins after the other's commit succeeds too.
        assert len(committed_values) == 1 or (overwrite and committed_values)
        (stored_value,) = np.unique(dc.open(target).sample(600))
        assert stored_value in committed_values
    # Temporary outputs, backups and lock files all have a suffix.
    assert all("." not in name for name in Location.from_url(directory).list_names())


def test_to_csv_racing_threads_leave_one_writers_values():
    def write_value(target, value):
        dc.to_csv(np.full(600, value), target)

    for trial in range(RACE_TRIALS):
        target = f"out-{trial}.csv"
        committed_values = race_writers(functools.partial(write_value, target))
        assert pd.read_csv(target)["label"].unique().tolist() == committed_values


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_to_zarr_racing_processes_leave_one_writers_values():
    output = run_python(f"""
        import multiprocessing, numpy as np
        from daskcluster import to_zarr
        from daskcluster.engine import chunk_writer

        chunk_writer._DEFAULT_CHUNK_BYTES = 800
        context = multiprocessing.get_context("fork")

        def write_value(target, value, barrier, committed_values):
            barrier.wait()
            try:
                to_zarr(np.full(600, value), target)
                committed_values.put(value)
            except FileExistsError:
                committed_values.put(0)

        for trial in range({RACE_TRIALS}):
            barrier = context.Barrier(2)
            committed_values = context.SimpleQueue()
            for value in (1, 2):
                arguments = (str(trial), value, barrier, committed_values)
                context.Process(target=write_value, args=arguments).start()
            print(committed_values.get() + committed_values.get())
    """)
    for trial, committed_value in enumerate(output.split()):
        assert np.unique(zarr.open_array(str(trial))[:]).tolist() == [int(committed_value)]
    assert len(os.listdir()) == RACE_TRIALS


def test_resume_of_fit_without_saved_passes_replaces_own_output():
    command_line = f"fit dbscan {write_zarr('X', X)} --eps 2 -o out --save-model model --resume"
    run_until_write(command_line, "write_model")
    assert run_cli_json(command_line)["n_clusters"] == 4
    assert sorted(os.listdir()) == ["X", "model", "out"]


def test_resume_during_write_of_another_job_raises():
    command_line = f"fit kmeans {write_zarr('X', X)} --n-clusters 4 -o out --resume"
    run_until_write(command_line, "write_result")
    results = []
    labels = make_labels_with_side_effect(lambda: results.append(run_cli(command_line)))
    with dask.config.set(scheduler="sync"):
        dc.to_zarr(labels, "out")
    assert "use --overwrite" in results[0].stderr
    assert zarr.open_array("out")[:].all()


def test_stalled_job_does_not_replace_result_of_its_resumed_job(monkeypatch):
    command_line = f"fit kmeans {write_zarr('X', X)} --n-clusters 4 -o out --resume"
    write_result = writers.write_result

    def resume_and_then_write(*args, **kwargs):
        monkeypatch.setattr(writers, "write_result", write_result)
        assert run_cli_json(command_line)["passes_resumed"] > 0
        write_result(*args, **kwargs)

    monkeypatch.setattr(writers, "write_result", resume_and_then_write)
    assert run_cli(command_line).exit_code == 1
    assert dc.load("out").n_clusters == 4


@pytest.mark.parametrize("output", ["out.zarr", "out.csv", "out.parquet"])
def test_resume_replaces_own_output_but_not_that_of_another_fit(output):
    command_line = (
        f"fit kmeans {write_zarr('X', X)} --n-clusters 4 -o {output} --save-model model --resume"
    )
    run_until_write(command_line, "write_model")
    shutil.copytree(f"{output}.checkpoint", "checkpoint-backup")
    assert run_cli_json(command_line)["passes_resumed"] > 0

    shutil.rmtree("model")
    run_cli_json(f"fit gmm X --n-components 2 -o {output} --checkpoint elsewhere --overwrite")
    os.rename("checkpoint-backup", f"{output}.checkpoint")
    assert "use --overwrite" in run_cli(command_line).stderr
    assert len(dc.metrics.compare(TRUE_LABELS, output).clusters) == 2
