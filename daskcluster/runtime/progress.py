"""Progress reports on standard error: a bar in a terminal or a notebook, log lines elsewhere."""

import abc
import contextlib
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from daskcluster._config import get_option
from daskcluster.kernels import notify_on_compile

_DEFAULT_DELAY_SECONDS = 1.0  # Unless progress is requested, shorter jobs report nothing.
_LINE_INTERVAL_SECONDS = 5.0  # Between the log lines of one phase.
_MIN_ELAPSED_SECONDS = 1e-9  # Avoids a division by zero.


class ProgressStatus(NamedTuple):
    """The description of a phase, formatted as in `Lloyd, iteration 2, inertia 1234.5`."""

    phase: str
    iteration: int | None = None
    objective: str = ""  #: The name of `value`.
    value: float | None = None

    def __str__(self) -> str:
        iteration = "" if self.iteration is None else f", iteration {self.iteration}"
        objective = "" if self.value is None else f", {self.objective} {self.value:.7g}"
        return self.phase + iteration + objective


class ProgressReporter:
    """Receives the progress of a job. This base class discards it."""

    visible: ClassVar[bool] = False  #: If false, executors skip the work of tracking progress.

    def start_phase(self, status: ProgressStatus, n_rows: int = 0) -> None:
        """Start a phase that processes `n_rows` rows, or an unknown number if that is 0."""

    def advance(self, n_rows: int) -> None:
        """Add `n_rows` to the completed rows of the current phase."""

    @contextlib.contextmanager
    def preserve_phase(self) -> Iterator[None]:
        """Return to the current phase after a block that may start others."""
        yield

    def close(self) -> None:
        """Remove any progress bar from the screen."""


@dataclass
class _Phase:
    """The progress of one phase."""

    status: ProgressStatus
    total_rows: int = 0
    completed_rows: int = 0
    start_time: float = field(default_factory=time.monotonic)

    def format_rate(self) -> str:
        """Return the throughput, or an empty string if no row is complete."""
        if not self.completed_rows:
            return ""
        elapsed_seconds = max(time.monotonic() - self.start_time, _MIN_ELAPSED_SECONDS)
        rate = self.completed_rows / elapsed_seconds
        return f"{rate / 1e6:,.1f}M rows/s" if rate >= 1e6 else f"{rate:,.0f} rows/s"


class _ConsoleReporter(ProgressReporter, abc.ABC):
    """Tracks the current phase, and renders it once `delay_seconds` have passed."""

    visible = True
    _has_reported_compilation: ClassVar[bool] = False

    def __init__(self, console: Console, delay_seconds: float) -> None:
        self._console = console
        self._first_render_time = time.monotonic() + delay_seconds
        self._phase = _Phase(ProgressStatus(""))

    def start_phase(self, status: ProgressStatus, n_rows: int = 0) -> None:
        self._phase = _Phase(status, n_rows)
        self.advance(0)

    def advance(self, n_rows: int) -> None:
        self._phase.completed_rows += n_rows
        if time.monotonic() >= self._first_render_time:
            self._render(self._phase)

    @contextlib.contextmanager
    def preserve_phase(self) -> Iterator[None]:
        phase = self._phase
        try:
            yield
        finally:
            self._phase = phase

    def report_compilation(self) -> None:
        """Explain the delay of compiling kernels, once in each process."""
        if not _ConsoleReporter._has_reported_compilation:
            _ConsoleReporter._has_reported_compilation = True
            self._console.print(
                "Compiling kernels for this machine; later runs load them from a cache."
            )

    @abc.abstractmethod
    def _render(self, phase: _Phase) -> None:
        """Show the state of `phase`."""


class _BarReporter(_ConsoleReporter):
    """Shows a progress bar, which disappears when the reporter is closed."""

    def __init__(self, console: Console, delay_seconds: float) -> None:
        super().__init__(console, delay_seconds)
        self._bar = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[rate]}"),
            console=console,
            transient=True,
            redirect_stdout=False,
        )
        self._task_id = self._bar.add_task("", rate="")

    @contextlib.contextmanager
    def preserve_phase(self) -> Iterator[None]:
        with super().preserve_phase():
            yield
        if self._phase.status.phase:
            self.advance(0)

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def _render(self, phase: _Phase) -> None:
        self._bar.update(
            self._task_id,
            description=str(phase.status),
            total=phase.total_rows or 1,
            completed=min(phase.completed_rows, phase.total_rows),
            rate=phase.format_rate(),
        )
        self._bar.start()


class _LineReporter(_ConsoleReporter):
    """Prints a line when a new kind of phase is first complete, and then at fixed intervals."""

    def __init__(self, console: Console, delay_seconds: float) -> None:
        super().__init__(console, delay_seconds)
        self._last_phase_name = ""
        self._last_line_time = self._first_render_time

    def _render(self, phase: _Phase) -> None:
        now = time.monotonic()
        is_new_phase = phase.status.phase != self._last_phase_name
        is_complete = phase.completed_rows == phase.total_rows
        is_due = phase.completed_rows > 0 and now - self._last_line_time >= _LINE_INTERVAL_SECONDS
        if (is_new_phase and is_complete) or is_due:
            self._last_phase_name = phase.status.phase
            self._last_line_time = now
            print(_format_line(phase), file=sys.stderr, flush=True)


def _format_line(phase: _Phase) -> str:
    if not phase.completed_rows:
        return str(phase.status)
    if phase.total_rows:
        completed = f"{phase.completed_rows / phase.total_rows:.0%}"
    else:
        completed = f"{phase.completed_rows:,} rows"
    return f"{phase.status}: {completed}, {phase.format_rate()}"


@contextlib.contextmanager
def open_progress_reporter(*, is_forced: bool = False) -> Iterator[ProgressReporter]:
    """Yield the reporter that `daskcluster.progress` selects, and close it after the block.

    If the setting is None, progress is shown only in a terminal or a notebook, after a delay.
    `is_forced` has the effect of the setting True.
    """
    setting = is_forced or get_option("progress")
    console = Console(stderr=True, highlight=False, soft_wrap=True)
    is_interactive = console.is_terminal or console.is_jupyter
    is_enabled = is_interactive if setting is None else setting
    if not is_enabled:
        yield ProgressReporter()
        return
    reporter_class = _BarReporter if is_interactive else _LineReporter
    reporter = reporter_class(console, 0 if setting else _DEFAULT_DELAY_SECONDS)
    with contextlib.closing(reporter), notify_on_compile(reporter.report_compilation):
        yield reporter
