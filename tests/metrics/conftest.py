"""Fixtures for the tests of scores."""

import pytest

from daskcluster.engine import PassRunner


@pytest.fixture
def recorded_passes(monkeypatch):
    """Return a list to which every pass is appended when it runs."""
    passes = []
    run_pass = PassRunner.run_pass

    def record_and_run_pass(runner, pass_, *args, **kwargs):
        passes.append(pass_)
        return run_pass(runner, pass_, *args, **kwargs)

    monkeypatch.setattr(PassRunner, "run_pass", record_and_run_pass)
    return passes
