"""Mutual exclusion between writers, through a lock file beside the locked location.

Exclusive file creation works on local and network file systems and in object stores, where
`flock` does not. The kernel does not release such a lock when its owner is killed, so the owner
rewrites the file periodically (a heartbeat), and a waiting process removes a stale lock.

The file holds a JSON object: the owner's ``host``, ``pid`` and random ``token``, and after the
first heartbeat its ``time``.
"""

import contextlib
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from typing import Any

import psutil

from daskcluster.io.storage.location import Location

_HEARTBEAT_SECONDS = 3.0
_STALE_TIMEOUT_SECONDS = 30.0
_LOCAL_POLL_SECONDS = 0.02
_REMOTE_POLL_SECONDS = 0.2
_S3_CONFLICT_CODES = ("PreconditionFailed", "ConditionalRequestConflict")

#: The tokens of the locks that this process holds or is waiting for
_active_tokens: set[str] = set()


@contextlib.contextmanager
def lock_location(location: Location) -> Iterator[None]:
    """Hold the lock of `location`, after waiting for any other owner to release it.

    The lock is not re-entrant. The root of a bucket has no sibling to serve as its lock file, so
    it is not locked.
    """
    if location.parent is None:
        yield
        return
    lock_file = location.with_name(f"{location.name}.daskcluster-lock")
    token = uuid.uuid4().hex
    owner = {"host": _get_host_id(), "pid": os.getpid(), "token": token}
    release_event = threading.Event()
    heartbeat_thread = threading.Thread(
        target=_send_heartbeats, args=(lock_file, owner, release_event), daemon=True
    )
    _active_tokens.add(token)
    try:
        _acquire_lock(lock_file, owner)
        heartbeat_thread.start()
        yield
    finally:
        release_event.set()
        if heartbeat_thread.is_alive():
            heartbeat_thread.join()
        # If storage has failed, the lock file stays, and the next writer finds it stale.
        with contextlib.suppress(Exception):
            if _is_held_by(lock_file, owner):
                lock_file.fs.rm_file(lock_file.url)
        _active_tokens.discard(token)


def _acquire_lock(lock_file: Location, owner: dict[str, Any]) -> None:
    """Poll until the lock file can be created, and remove it whenever it is stale.

    The timeout runs on this process's clock from the last change of the file's content, so the
    clocks of different hosts need not agree.
    """
    last_state = None
    last_change_time = time.monotonic()
    while not _create_exclusively(lock_file, json.dumps(owner).encode()):
        state = _read_state(lock_file)
        if state is None:
            continue
        if state == owner:  # The request succeeded, and was then retried after a lost response.
            return
        if state != last_state:
            last_state = state
            last_change_time = time.monotonic()
        has_timed_out = time.monotonic() - last_change_time > _STALE_TIMEOUT_SECONDS
        is_stale = has_timed_out or _is_owner_dead(state)
        # Read again, since another waiting process may have replaced the stale lock by now.
        if is_stale and _read_state(lock_file) == state:
            with contextlib.suppress(FileNotFoundError):
                lock_file.fs.rm_file(lock_file.url)
        time.sleep(_LOCAL_POLL_SECONDS if lock_file.is_local else _REMOTE_POLL_SECONDS)


def _create_exclusively(lock_file: Location, content: bytes) -> bool:
    """Create the lock file and return True, or return False if it exists."""
    if lock_file.is_local:
        return _create_local_file(lock_file.url, content)
    try:
        lock_file.fs.pipe_file(lock_file.url, content, mode="create")
    except FileExistsError:
        return False
    except OSError as error:
        error_code = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
        if error_code in _S3_CONFLICT_CODES:
            return False
        if error_code != "NotImplemented":
            raise
        # This S3 server has no conditional writes, so the check and the write are not atomic.
        if lock_file.exists():
            return False
        lock_file.write_bytes(content)
    return True


def _create_local_file(path: str, content: bytes) -> bool:
    """Create a file and return True, or return False if it exists. A failed write removes it."""
    try:
        with open(path, "xb", buffering=0) as file:
            try:
                file.write(content)
            except OSError:
                os.remove(path)
                raise
    except FileExistsError:
        return False
    return True


def _send_heartbeats(
    lock_file: Location, owner: dict[str, Any], release_event: threading.Event
) -> None:
    """Rewrite the lock file with the current time until `release_event` is set."""
    while not release_event.wait(_HEARTBEAT_SECONDS):
        with contextlib.suppress(Exception):  # The owner's own requests report a storage failure.
            if _is_held_by(lock_file, owner):
                lock_file.write_bytes(json.dumps({**owner, "time": time.time()}).encode())


def _read_state(lock_file: Location) -> dict[str, Any] | None:
    """Return the lock file's JSON object: None if the file is absent, {} if it does not parse.

    It does not parse while it is being written.
    """
    try:
        return dict(json.loads(lock_file.read_bytes()))
    except FileNotFoundError:
        return None
    except ValueError:
        return {}


def _is_held_by(lock_file: Location, owner: dict[str, Any]) -> bool:
    """Return whether the lock file exists and holds the token of `owner`."""
    state = _read_state(lock_file) or {}
    return bool(state.get("token") == owner["token"])


def _is_owner_dead(state: dict[str, Any]) -> bool:
    """Return whether the owner in `state` is on this host, and has exited or abandoned the lock."""
    if state.get("host") != _get_host_id():
        return False
    if state["pid"] == os.getpid():
        return state["token"] not in _active_tokens
    return not psutil.pid_exists(state["pid"])


def _get_host_id() -> str:
    """Return the host name and, on Linux, the PID namespace, within which PIDs are comparable."""
    pid_namespace = os.path.basename(os.path.realpath("/proc/self/ns/pid"))
    return f"{socket.gethostname()} {pid_namespace}"
