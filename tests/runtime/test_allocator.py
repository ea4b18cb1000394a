"""A library call restores the allocator's settings, and does not change its number of arenas."""

import dask
import pytest

from daskcluster.constants import MIB
from daskcluster.runtime import allocator, open_context

DEFAULT_SETTINGS = {allocator._M_MMAP_THRESHOLD: 32 * MIB, allocator._M_TRIM_THRESHOLD: 64 * MIB}


@pytest.fixture
def settings(monkeypatch):
    """Return the last value that `mallopt` received for each parameter, instead of applying it."""
    values = {}

    def record_call(function_name, *args):
        if function_name == "mallopt":
            parameter, value = args
            values[parameter] = value

    monkeypatch.setattr(allocator, "_call_glibc", record_call)
    monkeypatch.setattr(allocator, "_active_job_ids", set())
    monkeypatch.delenv("MALLOC_MMAP_THRESHOLD_", raising=False)
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)
    return values


def test_context_with_a_limit_lowers_thresholds_until_it_ends(settings):
    with dask.config.set({"daskcluster.memory-limit": "1MB"}), open_context() as context:
        context.memory.measure_budget()
        assert settings == {allocator._M_MMAP_THRESHOLD: MIB, allocator._M_TRIM_THRESHOLD: 2 * MIB}
    assert settings == DEFAULT_SETTINGS


def test_context_without_a_limit_and_with_ample_memory_changes_nothing(settings, monkeypatch):
    monkeypatch.setattr("daskcluster.runtime.memory.measure_free_bytes", lambda: 2**36)
    with open_context() as context:
        context.memory.measure_budget()
    assert settings == {}


def test_configure_allocator_single_malloc_arena_setting_limits_arenas(settings):
    with dask.config.set({"daskcluster.single-malloc-arena": True}):
        allocator.configure_allocator("job", 30 * MIB)
    assert settings[allocator._M_ARENA_MAX] == 1


def test_restore_allocator_concurrent_jobs_restore_after_the_last(settings):
    allocator.configure_allocator("first", 30 * MIB)
    allocator.configure_allocator("second", 30 * MIB)
    allocator.restore_allocator("first")
    assert settings[allocator._M_MMAP_THRESHOLD] == 10 * MIB
    allocator.restore_allocator("second")
    assert settings == DEFAULT_SETTINGS


def test_restore_allocator_under_a_nanny_restores_its_thresholds(settings, monkeypatch):
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    allocator.configure_allocator("job", 30 * MIB)
    allocator.restore_allocator("job")
    assert settings == {allocator._M_MMAP_THRESHOLD: 131072, allocator._M_TRIM_THRESHOLD: 65536}
