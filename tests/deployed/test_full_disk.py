"""Writing to a real file system that runs out of space."""

import os

import numpy as np
import pytest
from helpers import make_blob_data, run_cli, run_cli_json, write_zarr
from hosts import run_command

import daskcluster as dc

X = np.random.default_rng(0).permutation(make_blob_data(400_000, 2, 40, spread=30)[0])


@pytest.fixture
def small_disk(tmp_cwd):
    """Mount a file system of 200 KiB at `small`, beside the input `X`."""
    write_zarr("X", X)
    mount_point = tmp_cwd / "small"
    mount_point.mkdir()
    run_command("mount", "-t", "tmpfs", "-o", "size=200k", "small", mount_point)
    yield mount_point
    run_command("umount", mount_point)


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("output", ["small/out", "small/out.parquet", "small/out.csv"])
def test_output_on_a_full_disk_keeps_previous_result_and_checkpoint(small_disk, output):
    write_zarr("subset", X[:100])
    run_cli_json(f"fit kmeans subset -o {output}")
    expected_files = read_all_files(small_disk)
    command_line = f"fit kmeans X --n-clusters 40 -o {output} --overwrite --checkpoint checkpoints"
    assert f"{output} is full" in run_cli(command_line).stderr
    assert read_all_files(small_disk) == expected_files
    run_command("mount", "-o", "remount,size=20m", small_disk)
    assert run_cli_json(f"{command_line} --resume")["passes_resumed"] > 1


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("fit dbscan X --eps 0.1 -o out --scratch small", "is on a full disk"),
        ("fit kmeans X -o out --checkpoint small", "No space left"),
    ],
    ids=["scratch", "checkpoint"],
)
def test_temporary_files_on_a_full_disk_fail_and_are_deleted(small_disk, command_line, message):
    assert message in run_cli(command_line).stderr
    assert os.listdir(small_disk) == []
    assert sorted(os.listdir()) == ["X", "small"]
    np.testing.assert_array_equal(dc.open("X").sample(len(X)), X)
