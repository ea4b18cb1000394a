"""Resuming the command after an interruption or a signal."""

import os
import subprocess
import sys

import numpy as np
import pytest
import zarr
from checkpoint_helpers import interrupt_after
from helpers import make_blob_data, run_cli, run_cli_json, write_zarr

import daskcluster as dc
from daskcluster.io.writers.zarr_writer import write_region
from daskcluster.runtime import CheckpointStore

X, _ = make_blob_data(40_000, 3, 8, spread=1.5, dtype="f4")
FIT_COMMAND = "fit kmeans X --n-clusters 8 --tol 1e-6 --quiet"
SEEDED_COMMAND = f"{FIT_COMMAND} --random-state 0"
PARQUET_COMMAND = f"{SEEDED_COMMAND} -o out.parquet"

# Runs the command, and sends a signal to its own process after some calls of a function.
SIGNALING_SCRIPT = """
import itertools, os, pkgutil, signal, sys
from daskcluster.cli import main

signal_name, owner_name, function_name, n_calls, *arguments = sys.argv[1:]
owner = pkgutil.resolve_name(owner_name)
original = getattr(owner, function_name)
call_numbers = itertools.count(1)

def call_and_signal(*args, **kwargs):
    original(*args, **kwargs)
    if next(call_numbers) == int(n_calls):
        os.kill(os.getpid(), getattr(signal, signal_name))

setattr(owner, function_name, call_and_signal)
main(arguments)
"""
SIGNAL_POINTS = {
    "fitting": [f"{CheckpointStore.__module__}:CheckpointStore", "write_pass", "4"],
    "writing": [write_region.__module__, write_region.__name__, "1"],
}


@pytest.fixture(autouse=True)
def input_store(tmp_cwd):
    write_zarr("X", X)


def run_interrupted_command(command_line):
    with interrupt_after(n_passes=4):
        return run_cli(command_line)


def test_fit_completed_deletes_its_checkpoint():
    run_cli_json(f"{SEEDED_COMMAND} -o out")
    assert sorted(os.listdir()) == ["X", "out"]


def test_fit_interrupted_names_the_checkpoint_and_requires_resume():
    stderr = run_interrupted_command(PARQUET_COMMAND).stderr
    assert "out.parquet.checkpoint, for --resume" in stderr
    assert "Add --resume" in run_cli(PARQUET_COMMAND).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--max-iter 9", "max_iter=300, not 9"),
        ("--missing skip", "missing='error', not 'skip'"),
        ("--standardize", "not 'StandardScaler + KMeans'"),
    ],
)
def test_resume_different_options_fail_and_keep_the_checkpoint(options, message):
    run_interrupted_command(PARQUET_COMMAND)
    assert message in run_cli(f"{PARQUET_COMMAND} --resume {options}").stderr
    assert run_cli_json(f"{PARQUET_COMMAND} --resume")["passes_resumed"] == 4


def test_resume_gives_the_uninterrupted_result_once():
    expected = run_cli_json(f"{SEEDED_COMMAND} -o expected")
    run_interrupted_command(PARQUET_COMMAND)
    report = run_cli_json(f"{PARQUET_COMMAND} --resume")
    assert report["inertia"] == expected["inertia"]
    assert report["passes_resumed"] == 4
    assert "exists" in run_cli(f"{PARQUET_COMMAND} --resume").stderr


def test_overwrite_discards_the_checkpoint_only_if_the_input_can_be_read(tmp_cwd):
    expected = run_cli_json(PARQUET_COMMAND)
    command_line = f"{PARQUET_COMMAND} --overwrite --checkpoint checkpoints"
    run_interrupted_command(command_line)
    assert "does not exist" in run_cli(command_line.replace(" X ", " absent ")).stderr
    assert len(list(tmp_cwd.glob("checkpoints/out.parquet-*.checkpoint/pass-*"))) == 4
    assert run_cli_json(command_line)["n_passes"] == expected["n_passes"]
    assert os.listdir("checkpoints") == []


def test_fit_checkpoint_inside_the_output_fails():
    assert "inside the output" in run_cli(f"{FIT_COMMAND} -o out --checkpoint out/nested").stderr


def test_resume_after_the_first_of_two_outputs_replays_all_passes(monkeypatch):
    record_write = CheckpointStore.record_write

    def interrupt_second_write(self, write_id):
        if self.has_outputs:
            raise KeyboardInterrupt
        record_write(self, write_id)

    command_line = f"{FIT_COMMAND} -o out --save-model model --resume"
    with monkeypatch.context() as patch:
        patch.setattr(CheckpointStore, "record_write", interrupt_second_write)
        assert run_cli(command_line).exit_code != 0
    assert sorted(os.listdir()) == ["X", "out", "out.checkpoint"]
    assert run_cli_json(command_line)["n_passes"] == 1


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize(
    ("signal_name", "phase", "has_previous_output"),
    [("SIGTERM", "fitting", True), ("SIGKILL", "writing", False), ("SIGKILL", "writing", True)],
)
def test_resume_after_a_signal_gives_the_uninterrupted_result(
    signal_name, phase, has_previous_output
):
    command_line = f"{FIT_COMMAND} -o out --save-model model"
    if has_previous_output:
        run_cli_json("fit kmeans X --n-clusters 2 -o out")
        command_line += " --overwrite"
    arguments = [signal_name, *SIGNAL_POINTS[phase], *command_line.split()]
    process = subprocess.run(
        [sys.executable, "-c", SIGNALING_SCRIPT, *arguments], capture_output=True, check=False
    )
    assert process.returncode != 0
    if has_previous_output:
        assert dc.load("out").labels_.max() == 1
    else:
        assert "incomplete" in run_cli("info out").stderr

    report = run_cli_json(f"{command_line} --resume")
    expected = dc.KMeans(8, tol=1e-6, random_state=report["seed"]).fit("X")
    assert report["passes_resumed"] == (expected.n_passes_ if phase == "writing" else 4)
    np.testing.assert_array_equal(zarr.open_array("out/labels")[:], expected.labels_)
    np.testing.assert_array_equal(dc.load("model").cluster_centers_, expected.cluster_centers_)
    assert sorted(os.listdir()) == ["X", "model", "out"]
