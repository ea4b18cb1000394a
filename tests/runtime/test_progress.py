"""Progress reports on standard error."""

import dask
import pytest
from helpers import make_blob_data

import daskcluster as dc
from daskcluster.runtime import ProgressStatus, open_context, progress

X, _ = make_blob_data(spread=1)


@pytest.fixture
def enable_progress(monkeypatch):
    monkeypatch.setattr(progress, "_LINE_INTERVAL_SECONDS", 0)
    with dask.config.set({"daskcluster.progress": True}):
        yield


def test_progress_default_without_a_terminal_prints_nothing(capsys):
    dc.KMeans(4, init=X[:4]).fit(X)
    assert capsys.readouterr().err == ""


def test_progress_enabled_without_a_terminal_prints_lines(capsys, enable_progress):
    dc.KMeans(4, init=X[:4]).fit(X)
    captured = capsys.readouterr()
    assert captured.out == ""
    for expected_text in ("Lloyd, iteration 2, inertia ", "100%", "rows/s"):
        assert expected_text in captured.err


def test_progress_enabled_in_a_terminal_draws_a_bar(capsys, monkeypatch, enable_progress):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    dc.KMeans(4).fit(X)
    stderr = capsys.readouterr().err
    assert "\x1b[" in stderr
    assert "Sampling" in stderr


def test_preserve_phase_continues_the_outer_phase(capsys, enable_progress):
    with open_context() as context:
        context.progress.start_phase(ProgressStatus("Outer"), n_rows=10)
        context.progress.advance(2)
        with context.progress.preserve_phase():
            context.map(abs, [1, 2], label="Inner", row_counts=[3, 1])
        context.progress.advance(3)
    lines = [line.partition(",")[0] for line in capsys.readouterr().err.splitlines()]
    assert lines[0] == "Outer: 20%"
    assert lines[-2:] == ["Inner: 100%", "Outer: 50%"]
