"""Navigating and comparing local paths and URLs."""

import pytest

from daskcluster.io.storage import Location


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("/data/out", ["/data", "/"]),
        ("memory://bucket/data/out", ["memory://bucket/data", "memory://bucket"]),
        ("memory://bucket", []),
    ],
)
def test_iter_parents_ends_at_root_or_bucket(url, expected):
    assert [parent.url for parent in Location(url).iter_parents()] == expected


@pytest.mark.parametrize("url", ["/out", "/data/out", "memory://bucket/out"])
def test_child_of_parent_equals_location(url):
    location = Location(url)
    assert location.parent / location.name == location


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("memory://bucket/out", True),
        ("memory://bucket//out/labels", True),
        ("simplecache::memory://bucket/out", True),
        ("memory://bucket/out2", False),
        ("memory://bucket", False),
        ("/bucket/out", False),
    ],
)
def test_contains_compares_normalized_path_components(url, expected):
    assert Location.from_url("memory://bucket/out").contains(url) is expected


def test_repr_omits_storage_options():
    assert "example-secret" not in repr(Location.from_url("memory://x", {"key": "example-secret"}))
