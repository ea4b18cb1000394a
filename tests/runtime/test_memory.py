"""Memory budgets and reservations."""

import dask
import pytest

from daskcluster.constants import MIB
from daskcluster.errors import InputError, MemoryLimitError
from daskcluster.runtime import memory, open_context


@pytest.fixture
def set_resident_bytes(monkeypatch):
    """Return a function that simulates the size of this process, which starts at 200 MiB."""

    def set_size(n_bytes):
        monkeypatch.setattr(memory, "_get_resident_bytes", lambda: n_bytes)

    set_size(200 * MIB)
    return set_size


@pytest.fixture
def manager(set_resident_bytes):
    with dask.config.set({"daskcluster.memory-limit": "1GiB"}), open_context() as context:
        yield context.memory


def measure_available_bytes(manager):
    return manager.measure_budget().available_bytes


def test_reserve_nested_reservations_add_up_and_end_with_their_blocks(manager):
    initial_bytes = measure_available_bytes(manager)
    with manager.reserve(100 * MIB, "a table"):
        with manager.reserve(50 * MIB, "an index"):
            assert measure_available_bytes(manager) == pytest.approx(initial_bytes - 150 * MIB)
        assert measure_available_bytes(manager) == pytest.approx(initial_bytes - 100 * MIB)
    assert measure_available_bytes(manager) == initial_bytes


def test_reserve_allocated_memory_is_not_counted_twice(manager, set_resident_bytes):
    with manager.reserve(100 * MIB, "a table"):
        expected_bytes = measure_available_bytes(manager)
        set_resident_bytes(300 * MIB)
        assert measure_available_bytes(manager) == expected_bytes
        set_resident_bytes(400 * MIB)
        assert measure_available_bytes(manager) < expected_bytes


def test_reserve_error_in_the_block_releases_the_reservation(manager):
    initial_bytes = measure_available_bytes(manager)
    with pytest.raises(KeyboardInterrupt), manager.reserve(100 * MIB, "a table"):
        raise KeyboardInterrupt
    assert measure_available_bytes(manager) == initial_bytes


def test_check_available_one_byte_too_many_names_purpose_limit_and_hint(manager):
    available_bytes = measure_available_bytes(manager)
    manager.check_available(available_bytes, "a table")
    message = r"for a table, including 200.00 MiB .* limit is 1.00 GiB.*memory-limit.* Or sample\.$"
    with pytest.raises(MemoryLimitError, match=message):
        manager.check_available(available_bytes + 1, "a table", hint="Or sample.")


def test_measure_budget_default_limit_follows_the_free_memory(set_resident_bytes, monkeypatch):
    monkeypatch.setattr(memory, "measure_free_bytes", lambda: 1000 * MIB)
    with open_context() as context:
        assert context.memory.measure_budget().limit_bytes == 800 * MIB
        monkeypatch.setattr(memory, "measure_free_bytes", lambda: 100 * MIB)
        assert context.memory.measure_budget().limit_bytes == 260 * MIB


def test_measure_budget_invalid_setting_raises():
    with (
        dask.config.set({"daskcluster.memory-limit": "plenty"}),
        open_context() as context,
        pytest.raises(InputError, match="memory-limit is 'plenty'"),
    ):
        context.memory.measure_budget()


def test_measure_free_bytes_parent_cgroup_with_a_limit_bounds_the_result(tmp_path):
    membership_file = tmp_path / "cgroup"
    membership_file.write_text("0::/pod/container\n")
    for cgroup, limit in [("pod", "1000"), ("pod/container", "max")]:
        (tmp_path / cgroup).mkdir()
        contents = {"max": limit, "current": "700", "stat": "anon 600\ninactive_file 100\n"}
        for name, text in contents.items():
            (tmp_path / cgroup / f"memory.{name}").write_text(text)
    assert memory.measure_free_bytes(tmp_path, membership_file) == 400
