"""The limits on the partitions that one process has on its device."""

import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from daskcluster.data import Block, Dataset
from daskcluster.engine.gpu_partitions import PartitionReader, PartitionUploader

X = np.arange(24.0).reshape(8, 3)
READER = PartitionReader(Dataset.from_array(X), [0, 5, 8], block_rows=2)


def download_rows(blocks):
    (block,) = blocks
    assert block.is_on_device
    return block.values.copy()


def test_make_resident_beyond_the_limit_returns_partitions_that_can_be_streamed():
    uploader = PartitionUploader(X.shape, X.dtype, max_resident=1, max_streamed=1)
    resident = uploader.make_resident(READER, "cache")
    excess = [uploader.make_resident(blocks, "cache") for blocks in (READER, iter(READER))]
    assert resident[0].is_on_device
    assert excess[0] is READER
    assert not any(block.is_on_device for block in excess[1])
    for blocks in 2 * [resident, *excess]:
        np.testing.assert_array_equal(uploader.apply(download_rows, blocks), X)
    del resident
    assert uploader.make_resident(READER, "cache")[0].is_on_device


def test_apply_streams_at_most_max_streamed_partitions_at_a_time():
    uploader = PartitionUploader(X.shape, X.dtype, max_resident=0, max_streamed=2)
    running_threads = set()

    def count_running_threads(_):
        running_threads.add(threading.get_ident())
        time.sleep(0.02)
        n_running = len(running_threads)
        running_threads.remove(threading.get_ident())
        return n_running

    with ThreadPoolExecutor(6) as pool:
        counts = pool.map(lambda _: uploader.apply(count_running_threads, READER), range(12))
        assert max(counts) <= 2


def test_pickled_resident_block_is_streamed_from_the_host():
    uploader = PartitionUploader(X.shape, X.dtype, max_resident=1, max_streamed=1)
    blocks = pickle.loads(pickle.dumps(uploader.make_resident([Block.from_array(X)], "pickled")))
    assert not blocks[0].is_on_device
    np.testing.assert_array_equal(uploader.apply(download_rows, blocks), X)
