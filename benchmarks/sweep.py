"""Time every operation through every interface, at three sizes and in both precisions."""

import contextlib
import fnmatch
import io
import itertools
import os
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click
import dask
import dask.array as da
import zarr

import daskcluster as dc
from benchmarks.interfaces import start_cluster
from benchmarks.operations import OPERATIONS, Inputs, Operation, write_data
from daskcluster.cli import main as daskcluster_command
from daskcluster.kernels import notify_on_compile

ROW_COUNTS = (1000, 100_000, 1_000_000)
DTYPES = ("f4", "f8")
PARTS = ("threads", "cluster", "startup")
INTERFACES = {
    "threads": ("NumPy", "scikit-learn", "Zarr", "Dask", "command"),
    "cluster": ("Zarr", "Dask", "command"),
}
_MAX_REPEATS = 3
_MIN_TOTAL_SECONDS = 0.1


def measure_seconds(workload: Callable[[], Any]) -> float:
    """Return the shortest time of a few runs, ignoring those in which a kernel was compiled."""
    durations: list[float] = []
    while len(durations) < _MAX_REPEATS and sum(durations) < _MIN_TOTAL_SECONDS:
        has_compiled = threading.Event()
        start_time = time.perf_counter()
        with notify_on_compile(has_compiled.set):
            workload()
        if not has_compiled.is_set():
            durations.append(time.perf_counter() - start_time)
    return min(durations)


def open_array(interface: str, path: str) -> Any:
    """Return the Zarr array at `path` in the form that `interface` takes."""
    if interface == "Zarr":
        return os.path.abspath(path)
    if interface == "Dask":
        return da.from_zarr(os.path.abspath(path))
    return zarr.open_array(path)[:]


def make_scikit_learn_namespace() -> Any:
    """Return scikit-learn's estimators and metrics under the names that daskcluster uses."""
    from sklearn import cluster, decomposition, metrics, mixture, neighbors, preprocessing

    modules = (cluster, decomposition, mixture, neighbors, preprocessing)
    members = {name: getattr(module, name) for module in modules for name in module.__all__}
    return SimpleNamespace(**members, metrics=metrics)


def get_arguments(operation: Operation) -> list[str]:
    """Return the command-line arguments that run `operation`."""
    return f"{operation.command} --quiet".split()


def run_command(operation: Operation) -> None:
    """Run the command in this process, and discard its output."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        daskcluster_command(get_arguments(operation), standalone_mode=False)


def run_function(operation: Operation, inputs: Inputs) -> None:
    """Run the operation in Python, and write its result if that is lazy."""
    result = operation.run(inputs)
    if isinstance(result, da.Array):
        dc.to_zarr(result, "output.zarr", overwrite=True)


def time_operations(
    operations: list[Operation], interface: str, n_rows: int
) -> Iterator[tuple[str, float]]:
    """Yield the name and time of each operation on the data in the working directory."""
    is_peer = interface == "scikit-learn"
    inputs = Inputs(
        make_scikit_learn_namespace() if is_peer else dc,
        open_array(interface, "X.zarr"),
        open_array(interface, "true_labels.zarr"),
    )
    for operation in operations:
        if n_rows > (operation.max_peer_rows if is_peer else operation.max_rows):
            continue
        if interface != "command":
            yield operation.name, measure_seconds(partial(run_function, operation, inputs))
        elif operation.command:
            yield operation.name, measure_seconds(partial(run_command, operation))


@contextlib.contextmanager
def use_temporary_data(n_rows: int, dtype: str) -> Iterator[None]:
    """Change into a temporary directory that contains the input."""
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        write_data(Path(), n_rows, dtype)
        yield


def print_interface_times(operations: list[Operation], part: str) -> None:
    """Print the time of each operation for each dtype, size and interface of `part`."""
    for dtype, n_rows in itertools.product(DTYPES, ROW_COUNTS):
        with use_temporary_data(n_rows, dtype):
            # Load all kernels at the first size, and later those for a different chunk shape.
            warmup_operations = operations if n_rows == ROW_COUNTS[0] else operations[:1]
            list(time_operations(warmup_operations, "Zarr", n_rows))
            for interface in INTERFACES[part]:
                for name, seconds in time_operations(operations, interface, n_rows):
                    click.echo(f"{name};{part};{interface};{n_rows};{dtype};{seconds:.3g}")


def print_startup_times(operations: list[Operation]) -> None:
    """Print the time of each command in a new process, with an empty and a warm kernel cache."""
    n_rows = ROW_COUNTS[0]
    dtype = DTYPES[0]
    with use_temporary_data(n_rows, dtype):
        for operation in operations:
            if not operation.command or operation.command.startswith("predict"):
                continue
            command = [sys.executable, "-m", "daskcluster", *get_arguments(operation)]
            with tempfile.TemporaryDirectory() as cache_directory:
                environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
                run_process = partial(
                    subprocess.run, command, env=environment, capture_output=True, check=True
                )
                for state in ("empty cache", "warm cache"):
                    seconds = measure_seconds(run_process)
                    click.echo(f"{operation.name};threads;{state};{n_rows};{dtype};{seconds:.3g}")


@click.command()
@click.argument("patterns", nargs=-1)
@click.option("--part", "parts", multiple=True, type=click.Choice(PARTS), default=PARTS)
def main(patterns: tuple[str, ...], parts: tuple[str, ...]) -> None:
    """Time the operations that match PATTERNS, by default all, and print CSV.

    If an operation uses a model, the patterns must also match that model's fit.
    """
    operations = [
        operation
        for operation in OPERATIONS
        if any(fnmatch.fnmatch(operation.name, pattern) for pattern in patterns or ["*"])
    ]
    warnings.simplefilter("ignore")
    dask.config.set({"daskcluster.progress": False})
    click.echo("operation;executor;interface;rows;dtype;seconds")
    for part in parts:
        if part == "startup":
            print_startup_times(operations)
            continue
        with start_cluster() if part == "cluster" else contextlib.nullcontext():
            print_interface_times(operations, part)


if __name__ == "__main__":
    main()
