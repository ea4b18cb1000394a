"""The lock file that serializes commits to one target."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import daskcluster as dc
from daskcluster.io.storage import Location, lock_location, locks

pytestmark = pytest.mark.usefixtures("tmp_cwd")


def test_lock_of_unresponsive_host_expires(monkeypatch):
    monkeypatch.setattr(locks, "_STALE_TIMEOUT_SECONDS", 0.05)
    Path("out.daskcluster-lock").write_text('{"host": "another", "pid": 1, "token": "0"}')
    dc.to_zarr([1, 2], "out")
    assert os.listdir() == ["out"]


def test_lock_is_released_when_block_raises():
    def fail_while_locked():
        with lock_location(Location.from_url("out")):
            assert os.listdir() == ["out.daskcluster-lock"]
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        fail_while_locked()
    assert os.listdir() == []


@pytest.mark.slow
def test_lock_with_heartbeat_outlasts_stale_timeout(monkeypatch):
    monkeypatch.setattr(locks, "_HEARTBEAT_SECONDS", 0.01)
    monkeypatch.setattr(locks, "_STALE_TIMEOUT_SECONDS", 1.0)
    location = Location.from_url("out")
    acquired_event = threading.Event()

    def acquire_lock():
        with lock_location(location):
            acquired_event.set()

    with ThreadPoolExecutor(1) as pool, lock_location(location):
        pool.submit(acquire_lock)
        assert not acquired_event.wait(1.5)
    assert acquired_event.is_set()
