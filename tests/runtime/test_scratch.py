"""The contents and the lifetime of scratch storage."""

import copy
import pickle

import dask
import numpy as np
import pytest

from daskcluster.errors import ScratchError
from daskcluster.runtime import open_context

RECORD_DTYPE = np.dtype([("value", "f8"), ("index", "i4")])
RECORDS = np.array([(index / 2, index) for index in range(10)], RECORD_DTYPE)


@pytest.fixture(autouse=True)
def scratch_root(tmp_path):
    with dask.config.set({"daskcluster.scratch": tmp_path}):
        yield tmp_path


def create_filled_scratch(*, in_memory=False):
    with (
        open_context() as context,
        context.open_scratch(local=True, in_memory=in_memory) as scratch,
    ):
        scratch.write("all", RECORDS)
        scratch.write("even", RECORDS[::2])
    return scratch


@pytest.mark.parametrize("in_memory", [False, True])
def test_read_returns_the_written_records(in_memory):
    scratch = create_filled_scratch(in_memory=in_memory)
    np.testing.assert_array_equal(scratch.read("even", RECORD_DTYPE), RECORDS[::2])


@pytest.mark.parametrize("in_memory", [False, True])
def test_read_ranges_concatenates_ranges_and_skips_empty_ones(in_memory):
    scratch = create_filled_scratch(in_memory=in_memory)
    records = scratch.read_ranges([("all", 7, 9), ("absent", 0, 0), ("even", 1, 3)], RECORD_DTYPE)
    np.testing.assert_array_equal(records, RECORDS[[7, 8, 2, 4]])


def test_read_ranges_past_the_end_of_a_file_raises():
    with pytest.raises(ScratchError, match="does not exist or is not accessible"):
        create_filled_scratch().read_ranges([("all", 5, 11)], RECORD_DTYPE)


def test_directory_is_kept_by_a_deep_copy_but_not_by_a_pickled_copy(scratch_root):
    scratch = copy.deepcopy(create_filled_scratch())
    pickled_copy = pickle.loads(pickle.dumps(scratch))
    np.testing.assert_array_equal(pickled_copy.read("all", RECORD_DTYPE), RECORDS)
    del scratch
    assert list(scratch_root.iterdir()) == []
    with pytest.raises(ScratchError, match=r"does not exist.*model\.save"):
        pickled_copy.read("all", RECORD_DTYPE)


def test_open_scratch_error_in_the_block_deletes_the_directory(scratch_root):
    with (
        pytest.raises(KeyboardInterrupt),
        open_context() as context,
        context.open_scratch(local=True) as scratch,
    ):
        raise KeyboardInterrupt
    assert scratch.directory.startswith(str(scratch_root))
    assert list(scratch_root.iterdir()) == []


def test_open_scratch_unwritable_root_names_the_setting(scratch_root):
    (scratch_root / "file").touch()
    with (
        dask.config.set({"daskcluster.scratch": scratch_root / "file"}),
        pytest.raises(ScratchError, match=r"cannot be written.*Set daskcluster\.scratch"),
    ):
        create_filled_scratch()
