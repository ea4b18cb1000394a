"""Fixtures for the plot tests."""

import pytest

from daskcluster.plot import make_offscreen_axes


@pytest.fixture
def ax():
    """Return new axes that need no display."""
    return make_offscreen_axes()
