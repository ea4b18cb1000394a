"""Memory budgets and reservations. No other module reads the memory limit.

The limit bounds the resident size of the process. A budget is therefore measured, not counted: it
is the limit minus the current resident size, and so includes memory that the caller holds.
"""

import contextlib
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import psutil
from dask.utils import format_bytes, parse_bytes

from daskcluster._config import get_option
from daskcluster.constants import MIB
from daskcluster.errors import InputError, MemoryLimitError
from daskcluster.kernels import is_any_kernel_loaded
from daskcluster.runtime.allocator import (
    configure_allocator,
    release_free_memory,
    restore_allocator,
)

_DEFAULT_FREE_FRACTION = 0.6  # The fraction of free memory that a job may use without a limit.
_WORKER_LIMIT_FRACTION = 0.7  # Above this fraction of its limit, a Dask worker spills to disk.
_FRAGMENTATION_FRACTION = 0.12  # The fraction of a budget that the allocator may retain as free.
_NUMBA_LOAD_BYTES = 64 * MIB
_NUMBA_COMPILE_BYTES = 56 * MIB
_LOW_FREE_BYTES = 8192 * MIB  # Below this, the allocator is configured even if no limit is set.

_LOCAL_HINT = "Raise daskcluster.memory-limit (--memory-limit)."
_WORKER_HINT = (
    f"That is {_WORKER_LIMIT_FRACTION:.0%} of a worker's memory limit. "
    "Give the workers more memory or fewer threads."
)


class _CgroupFiles(NamedTuple):
    """The names under which one version of cgroups reports memory."""

    limit: str
    usage: str
    statistics: str
    reclaimable_key: str  #: The statistic for cached file pages that the kernel can evict.


_CGROUP_VERSIONS = (
    _CgroupFiles("memory.max", "memory.current", "memory.stat", "inactive_file"),
    _CgroupFiles(
        "memory/memory.limit_in_bytes",
        "memory/memory.usage_in_bytes",
        "memory/memory.stat",
        "total_inactive_file",
    ),
)


def _estimate_compiler_bytes() -> int:
    """Return the memory that Numba may still add to this process."""
    return _NUMBA_COMPILE_BYTES + (0 if is_any_kernel_loaded() else _NUMBA_LOAD_BYTES)


@dataclass(frozen=True)
class MemoryBudget:
    """A measurement of how much more memory one process may allocate."""

    limit_bytes: int
    resident_bytes: int
    hint: str  #: How the user can raise `limit_bytes`.
    compiler_bytes: int = field(default_factory=_estimate_compiler_bytes)
    reserved_bytes: int = 0  #: The part of the open reservations that is not yet resident.

    @property
    def committed_bytes(self) -> int:
        """The memory that is in use or set aside."""
        return self.resident_bytes + self.compiler_bytes + self.reserved_bytes

    @property
    def available_bytes(self) -> int:
        """The memory that a job may allocate, allowing for fragmentation. It may be negative."""
        return int((self.limit_bytes - self.committed_bytes) * (1 - _FRAGMENTATION_FRACTION))

    def compute_required_limit(self, n_bytes: int) -> int:
        """Return the limit at which `n_bytes` would be available."""
        return self.committed_bytes + int(n_bytes / (1 - _FRAGMENTATION_FRACTION))

    def make_error(self, n_bytes: int, purpose: str = "", hint: str = "") -> MemoryLimitError:
        """Return the error for a job that needs `n_bytes` more than it has committed.

        `purpose` is a noun phrase that names what needs the memory. `hint` is a sentence that
        offers an alternative to raising the limit.
        """
        required = format_bytes(self.compute_required_limit(n_bytes))
        reason = f" for {purpose}" if purpose else ""
        message = (
            f"This job needs {required} of memory{reason}, including "
            f"{format_bytes(self.resident_bytes)} that the process already uses, but the limit is "
            f"{format_bytes(self.limit_bytes)}. {self.hint} {hint}"
        )
        return MemoryLimitError(message.rstrip())


class MemoryManager:
    """The memory limit of this process for one execution context, and its open reservations."""

    def __init__(self) -> None:
        self._job_id = uuid.uuid4().hex
        self._setting = get_option("memory-limit")
        # The committed size at the innermost open reservation, including that reservation.
        self._min_committed_bytes = 0

    def measure_budget(self) -> MemoryBudget:
        """Measure how much more this process may allocate, and configure the allocator for it.

        Raises `InputError` if `daskcluster.memory-limit` is not a valid size.
        """
        if self._setting is None:
            # The default is not cached: other processes may take memory during a long call.
            free_bytes = measure_free_bytes()
            resident_bytes = _get_resident_bytes()
            limit_bytes = resident_bytes + int(_DEFAULT_FREE_FRACTION * free_bytes)
            needs_allocator_limit = free_bytes < _LOW_FREE_BYTES
        else:
            limit_bytes = _parse_limit(self._setting)
            resident_bytes = measure_resident_bytes()
            needs_allocator_limit = True
        budget = MemoryBudget(limit_bytes, resident_bytes, _LOCAL_HINT)
        if needs_allocator_limit:
            _configure_allocator_for(budget, self._job_id)
        unallocated_bytes = max(self._min_committed_bytes - budget.committed_bytes, 0)
        return replace(budget, reserved_bytes=unallocated_bytes)

    def check_available(self, n_bytes: int, purpose: str, *, hint: str = "") -> None:
        """Raise `MemoryLimitError` unless `n_bytes` are available. Nothing stays reserved.

        In the message, the noun phrase `purpose` names what needs the memory, and the sentence
        `hint` offers an alternative to raising the limit.
        """
        with self.reserve(n_bytes, purpose, hint=hint):
            pass

    @contextlib.contextmanager
    def reserve(self, n_bytes: int, purpose: str, *, hint: str = "") -> Iterator[None]:
        """Set memory aside for allocations inside the block, so that no plan relies on it.

        Growth of the resident size inside the block is counted against the reservation first, so
        memory that is reserved and then allocated is not subtracted from a budget twice.

        Parameters
        ----------
        n_bytes : int
            The amount to reserve.
        purpose : str
            A noun phrase for the error message, such as "the contingency table".
        hint : str, optional
            A sentence for the error message that offers an alternative to raising the limit.

        Raises
        ------
        MemoryLimitError
            If fewer than `n_bytes` are available.
        """
        previous_min_committed_bytes = self._min_committed_bytes
        if n_bytes > 0:
            budget = self.measure_budget()
            if n_bytes > budget.available_bytes:
                raise budget.make_error(n_bytes, purpose, hint)
            self._min_committed_bytes = budget.compute_required_limit(n_bytes)
        try:
            yield
        finally:
            self._min_committed_bytes = previous_min_committed_bytes

    def close(self) -> None:
        """Restore the allocator's settings."""
        restore_allocator(self._job_id)


def measure_worker_budget(job_id: str, worker_limit_bytes: int | None) -> MemoryBudget:
    """Measure the budget of this process as a Dask worker, and configure the allocator for it.

    A worker without a limit is treated as if its limit were all the memory that it can get.
    """
    resident_bytes = measure_resident_bytes()
    worker_limit_bytes = worker_limit_bytes or resident_bytes + measure_free_bytes()
    limit_bytes = int(_WORKER_LIMIT_FRACTION * worker_limit_bytes)
    budget = MemoryBudget(limit_bytes, resident_bytes, _WORKER_HINT)
    # This also makes workers faster: a nanny has glibc mmap every allocation over 128 KiB.
    _configure_allocator_for(budget, job_id)
    return budget


def measure_resident_bytes() -> int:
    """Return the resident size of this process, after releasing the allocator's free pages."""
    release_free_memory()
    return _get_resident_bytes()


def measure_free_bytes(
    cgroup_root: Path = Path("/sys/fs/cgroup"), membership_file: Path = Path("/proc/self/cgroup")
) -> int:
    """Return the minimum of the free memory of the machine and of this process's cgroups."""
    cgroup_directories = {cgroup_root}
    with contextlib.suppress(OSError, IndexError):  # The process is in no version 2 cgroup.
        own_cgroup = Path(membership_file.read_text().split("0::/")[1].splitlines()[0])
        cgroup_directories |= {cgroup_root / path for path in (own_cgroup, *own_cgroup.parents)}
    free_bytes = int(psutil.virtual_memory().available)
    for directory in cgroup_directories:
        for files in _CGROUP_VERSIONS:
            with contextlib.suppress(OSError, ValueError):  # It does not exist, or has no limit.
                free_bytes = min(free_bytes, _read_cgroup_free_bytes(directory, files))
    return free_bytes


def _read_cgroup_free_bytes(directory: Path, files: _CgroupFiles) -> int:
    limit_bytes = int((directory / files.limit).read_text())
    used_bytes = int((directory / files.usage).read_text())
    statistics = (directory / files.statistics).read_text().split()
    reclaimable_bytes = int(statistics[statistics.index(files.reclaimable_key) + 1])
    return limit_bytes - used_bytes + reclaimable_bytes


def _parse_limit(setting: str | float) -> int:
    try:
        return parse_bytes(setting)
    except ValueError:
        raise InputError(
            f"daskcluster.memory-limit is {setting!r}, not a size such as '2GB'."
        ) from None


def _get_resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


def _configure_allocator_for(budget: MemoryBudget, job_id: str) -> None:
    configure_allocator(job_id, int(_FRAGMENTATION_FRACTION * budget.available_bytes))
