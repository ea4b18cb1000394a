"""The options that determine where a command runs, and with which resources."""

import contextlib
import functools
import logging
import signal
from collections.abc import Iterator
from typing import Any

import click

from daskcluster.cli.common import Command, add_options
from daskcluster.cli.reporting import print_report
from daskcluster.constants import DEVICES
from daskcluster.errors import ClusterError

_CLIENT_CLOSE_TIMEOUT_SECONDS = 3
_TERMINATION_SIGNAL_NAMES = ("SIGTERM", "SIGHUP")  # Windows has no SIGHUP.

_OPTIONS = (
    click.option(
        "--memory-limit",
        metavar="SIZE",
        help="Maximum resident memory of this process, such as 2GB.",
    ),
    click.option(
        "--threads", type=click.IntRange(1), help="Number of threads. The default is one per core."
    ),
    click.option(
        "--scheduler",
        metavar="ADDRESS",
        envvar="DASK_SCHEDULER_ADDRESS",
        help="Run on the Dask cluster at this address.",
    ),
    click.option(
        "--device",
        type=click.Choice(DEVICES),
        help="Where to run the algorithms that have a GPU path. The default is the CPU.",
    ),
    click.option("--scratch", metavar="PATH", help="Directory or URL for temporary files."),
    click.option("--quiet", is_flag=True, help="Do not report progress."),
)


def run_as_job(command: Command) -> Command:
    """Decorate a command that reads rows: add the job options, and print its report.

    The command itself does not receive these options. It runs with them applied to Dask's
    configuration, in one execution context, and connected to the scheduler if one is given. SIGTERM
    and SIGHUP raise `KeyboardInterrupt` in it. If the GPU was requested, the report says whether
    it was used.
    """

    @functools.wraps(command)
    def wrapper(
        *,
        memory_limit: str | None,
        threads: int | None,
        scheduler: str | None,
        device: str | None,
        scratch: str | None,
        quiet: bool,
        **kwargs: Any,
    ) -> Any:
        import dask.config

        from daskcluster._config import get_option
        from daskcluster.runtime import open_context

        # Unlike the library, the CLI reports progress unless the configuration disables it.
        progress = get_option("progress")
        settings = {
            "daskcluster.device": device,
            "daskcluster.memory-limit": memory_limit,
            "daskcluster.progress": not quiet and (progress is None or progress),
            "daskcluster.scratch": scratch,
            "num_workers": threads,
        }
        with (
            dask.config.set({key: value for key, value in settings.items() if value is not None}),
            _connect_client(scheduler) if scheduler else contextlib.nullcontext(),
            _interrupt_on_termination(),
            open_context() as context,
        ):
            result = command(**kwargs)
            if context.device == "cpu":
                return result
            sections = result if isinstance(result, tuple) else (result,)
            device_used = "gpu" if context.gpu_executor else "cpu (this job has no GPU path)"
            return (*sections, {"device": device_used})

    return add_options(print_report(wrapper), _OPTIONS)


@contextlib.contextmanager
def _connect_client(address: str) -> Iterator[None]:
    """Make the Dask scheduler at `address` the default for the duration of the block."""
    from distributed import Client

    # The client logs a traceback for each attempt to reach a lost scheduler, which a
    # ClusterError already reports.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    try:
        client = Client(address)
    except OSError as error:
        raise ClusterError(f"Cannot connect to a Dask scheduler at {address}: {error}") from error
    try:
        yield
    finally:
        with contextlib.suppress(OSError):  # The scheduler may have stopped.
            client.close(_CLIENT_CLOSE_TIMEOUT_SECONDS)


@contextlib.contextmanager
def _interrupt_on_termination() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on SIGTERM and SIGHUP, as on SIGINT.

    Unwinding the stack deletes scratch files and any incomplete output.
    """
    signals = [number for number in signal.Signals if number.name in _TERMINATION_SIGNAL_NAMES]
    with contextlib.ExitStack() as stack:
        for number in signals:
            # Keep any other disposition, such as nohup's, which ignores SIGHUP.
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
                stack.callback(signal.signal, number, signal.SIG_DFL)
        yield
