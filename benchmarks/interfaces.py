"""Contenders and helpers that several groups of cases share."""

import atexit
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np

from benchmarks.datasets import get_cluster_count, load_centers
from benchmarks.harness import Result, Workload, append_pass_count

#: Passes `X.zarr` as a path, as a NumPy array that is loaded in the timed work, or as a Dask array.
type InputKind = Literal["path", "numpy", "dask"]

MEMORY_LIMIT_ENVIRONMENT = {"DASK_DASKCLUSTER__MEMORY_LIMIT": "1GB"}


def set_memory_limit(limit: str | None = "1GB") -> None:
    """Set daskcluster's memory limit for the rest of this process."""
    import dask

    dask.config.set({"daskcluster.memory-limit": limit})


def start_cluster(memory_limit: str = "auto", n_workers: int = 2) -> Any:
    """Start a scheduler and single-threaded workers on loopback, and return a client.

    All of them stop when this process exits.
    """
    from distributed import Client

    directory = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, directory)
    scheduler_file = f"{directory}/scheduler.json"
    shared_options = [
        "--host=127.0.0.1",
        "--no-dashboard",
        "--dashboard-address=127.0.0.1:0",
        f"--scheduler-file={scheduler_file}",
    ]
    for arguments in (
        ["scheduler", "--port=0"],
        ["worker", f"--nworkers={n_workers}", "--nthreads=1", f"--memory-limit={memory_limit}"],
    ):
        command = [sys.executable, "-m", "dask", *arguments, *shared_options]
        process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        atexit.register(process.wait)
        atexit.register(process.terminate)
    client = Client(scheduler_file=scheduler_file)
    atexit.register(client.close)
    client.wait_for_workers(n_workers)
    return client


def make_input_opener(input_kind: InputKind, directory: Path) -> Callable[[], Any]:
    """Return a function that opens `X.zarr` as `input_kind`."""
    import dask.array as da
    import zarr

    path = directory / "X.zarr"
    openers = {
        "path": lambda: path,
        "numpy": lambda: zarr.open_array(path)[:],
        "dask": lambda: da.from_zarr(path).rechunk({1: -1}),
    }
    return openers[input_kind]


def run_fit_command(directory: Path, arguments: str) -> Any:
    """Run `daskcluster fit` on `X.zarr` in a new process, and return the stored model."""
    import daskcluster as dc

    output_path = directory / "result.zarr"
    command = [sys.executable, "-m", "daskcluster", "fit", *arguments.split()]
    command += [directory / "X.zarr", "-o", output_path, "--overwrite", "--quiet"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return dc.load(output_path)


def fit_known_centers(directory: Path) -> Any:
    """Return a `KMeans` model whose centers are those that generated the rows."""
    import daskcluster as dc

    centers = load_centers(directory)
    return dc.KMeans(len(centers), init=centers).fit(centers)


def fit_and_write_labels(model: Any, directory: Path) -> Any:
    """Fit `model` to `X.zarr`, write `labels.zarr`, and return the model."""
    import daskcluster as dc

    model.fit(directory / "X.zarr")
    dc.to_zarr(model.labels_, directory / "labels.zarr", overwrite=True)
    return model


def prepare_plain_read(directory: Path) -> Workload:
    """Decode every chunk of `X.zarr` once on two threads: the lower bound for a pass."""
    from concurrent.futures import ThreadPoolExecutor

    import zarr

    array = zarr.open_array(directory / "X.zarr")

    def read_chunks() -> Result:
        with ThreadPoolExecutor(2) as pool:
            sizes = pool.map(lambda index: array.blocks[index].size, np.ndindex(array.cdata_shape))
            return {"n_values_read": sum(sizes)}

    return read_chunks


def prepare_out_of_core_fit(estimator_name: str, directory: Path, **parameters: Any) -> Workload:
    """Fit an estimator under a 1GB memory limit, and write its labels."""
    import daskcluster as dc

    set_memory_limit()
    model = getattr(dc, estimator_name)(**parameters)
    defaults = {"n_clusters": get_cluster_count(directory), "random_state": 0}
    model.set_params(**{name: defaults[name] for name in defaults.keys() & model.get_params()})

    def fit() -> Result:
        fit_and_write_labels(model, directory)
        summary = f"inertia {model.inertia_:.5g}" if hasattr(model, "inertia_") else ""
        return {"summary": summary, "n_passes": model.n_passes_, "has_labels": True}

    return fit


def describe_summary(directory: Path, result: Result, baseline: Result) -> str:
    """Return the contender's own summary, with the ARI of `labels.zarr` if it wrote that."""
    import daskcluster as dc

    summary = append_pass_count(str(result.get("summary", "")), result)
    if "has_labels" not in result:
        return summary
    ari = dc.metrics.adjusted_rand_score(directory / "true_labels.npy", directory / "labels.zarr")
    return f"{summary}, ARI {ari:.4f}"
