"""Interrupting a fit at a known point of its checkpoint."""

import contextlib
from unittest import mock

from daskcluster.runtime import CheckpointStore


@contextlib.contextmanager
def interrupt_after(n_passes):
    """Raise `KeyboardInterrupt` inside the block once it has stored `n_passes` passes."""
    write_pass = CheckpointStore.write_pass
    n_written = 0

    def write_and_interrupt(self, digest, result):
        nonlocal n_written
        write_pass(self, digest, result)
        n_written += 1
        if n_written == n_passes:
            raise KeyboardInterrupt

    with mock.patch.object(CheckpointStore, "write_pass", write_and_interrupt):
        yield
    assert n_written == n_passes
