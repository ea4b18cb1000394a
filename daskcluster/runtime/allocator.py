"""Bounds on the freed memory that glibc's allocator keeps resident while a job runs.

By default, glibc retains up to 64 MiB of freed memory in each thread's arena. It also serves
allocations of up to 32 MiB from its heaps, where a freed one stays resident and cannot be reused
once a small allocation splits it. Both count against the memory limit.

The settings are process-wide, so a job changes them only while it runs. The exception is the
number of arenas, which glibc reads only once: it is changed only with the setting
`daskcluster.single-malloc-arena`. With any other allocator, these functions do nothing.
"""

import contextlib
import ctypes
import os
import threading

from daskcluster._config import get_option
from daskcluster.constants import MIB

# Parameters of mallopt, from <malloc.h>.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8

_MIN_MMAP_THRESHOLD = MIB
_MAX_MMAP_THRESHOLD = 32 * MIB  # glibc rejects larger values.
_INITIAL_THRESHOLD = 128 * 1024  # glibc's initial value of both thresholds.
_TRIM_THRESHOLD_FACTOR = 2  # The ratio of the two thresholds that glibc itself maintains.

# A heap can retain free space up to the trim threshold at its top, plus one freed allocation.
_RETAINED_ALLOCATIONS = _TRIM_THRESHOLD_FACTOR + 1

_lock = threading.Lock()
_active_job_ids: set[str] = set()


def configure_allocator(job_id: str, max_retained_bytes: int) -> None:
    """Limit the freed memory that a heap retains, until `restore_allocator(job_id)` is called."""
    mmap_threshold = max_retained_bytes // _RETAINED_ALLOCATIONS
    mmap_threshold = min(max(mmap_threshold, _MIN_MMAP_THRESHOLD), _MAX_MMAP_THRESHOLD)
    with _lock:
        _active_job_ids.add(job_id)
        if get_option("single-malloc-arena"):
            _call_glibc("mallopt", _M_ARENA_MAX, 1)
        _set_thresholds(mmap_threshold, _TRIM_THRESHOLD_FACTOR * mmap_threshold)


def restore_allocator(job_id: str) -> None:
    """Restore the process's own thresholds, unless another job has configured them too."""
    with _lock:
        if job_id not in _active_job_ids:
            return
        _active_job_ids.remove(job_id)
        if not _active_job_ids:
            _set_thresholds(*_get_default_thresholds())


def release_free_memory() -> None:
    """Return the free pages of all heaps to the operating system."""
    _call_glibc("malloc_trim", 0)


def _get_default_thresholds() -> tuple[int, int]:
    """Return the mmap and trim thresholds of a process that never calls `mallopt`.

    glibc has no call that reads them. Environment variables, which a Dask nanny sets, make both
    constant. Otherwise glibc raises them as large allocations are freed; `mallopt` disables that
    adjustment, so this returns the values at which it ends.
    """
    settings = [os.environ.get(f"MALLOC_{name}_THRESHOLD_", "") for name in ("MMAP", "TRIM")]
    if not any(settings):
        return _MAX_MMAP_THRESHOLD, _TRIM_THRESHOLD_FACTOR * _MAX_MMAP_THRESHOLD
    mmap_threshold, trim_threshold = (
        int(setting) if setting.isdecimal() else _INITIAL_THRESHOLD for setting in settings
    )
    return mmap_threshold, trim_threshold


def _set_thresholds(mmap_threshold: int, trim_threshold: int) -> None:
    _call_glibc("mallopt", _M_MMAP_THRESHOLD, mmap_threshold)
    _call_glibc("mallopt", _M_TRIM_THRESHOLD, trim_threshold)


def _call_glibc(function_name: str, *args: int) -> None:
    """Call a function of the C library, or do nothing if the platform lacks it."""
    with contextlib.suppress(AttributeError, OSError, TypeError):
        getattr(ctypes.CDLL(None), function_name)(*args)
