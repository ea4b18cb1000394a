"""How default fits scale with the number of threads. Run `python -m benchmarks.threads`."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import click
import dask
import numpy as np
from dask.system import CPU_COUNT

import daskcluster as dc

_WARMUP_ROWS = 100_000
_MAX_TIMED_RUNS = 3
_TARGET_SECONDS = 3.0


class Workload(NamedTuple):
    """A model, and the unit Gaussians that it is fitted on."""

    description: str
    make_model: Callable[[], Any]
    n_rows: int
    n_features: int
    n_blobs: int
    spread: float  #: The standard deviation of the blobs' centers.

    def make_rows(self) -> np.ndarray:
        """Return the float32 input."""
        rng = np.random.default_rng(0)
        centers = self.spread * rng.standard_normal((self.n_blobs, self.n_features), np.float32)
        X = rng.standard_normal((self.n_rows, self.n_features), np.float32)
        X += centers[rng.integers(self.n_blobs, size=self.n_rows)]
        return X


WORKLOADS = {
    "kmeans-16": Workload(
        "k-means, k=64", lambda: dc.KMeans(64, random_state=0), 4_000_000, 16, 64, 2.0
    ),
    "kmeans-384": Workload(
        "k-means, k=1,000", lambda: dc.KMeans(1000, random_state=0), 400_000, 384, 1000, 0.5
    ),
    "mixture": Workload(
        "Mixture, k=16", lambda: dc.GaussianMixture(16, random_state=0), 4_000_000, 16, 16, 2.0
    ),
    "dbscan": Workload(
        "DBSCAN, eps=0.02", lambda: dc.DBSCAN(0.02, min_samples=10), 10_000_000, 2, 40, 20.0
    ),
    "ward": Workload("Ward, k=16", lambda: dc.AgglomerativeClustering(16), 300_000, 4, 16, 5.0),
}


def measure_fit(workload: Workload, X: np.ndarray, n_threads: int) -> tuple[float, np.ndarray]:
    """Return the shortest time of a few fits, and the labels."""
    durations: list[float] = []
    while len(durations) < _MAX_TIMED_RUNS and sum(durations) < _TARGET_SECONDS:
        with dask.config.set(num_workers=n_threads):
            start_time = time.perf_counter()
            labels = workload.make_model().fit(X).labels_
            durations.append(time.perf_counter() - start_time)
    return min(durations), labels


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option(
    "--threads",
    "thread_counts",
    type=int,
    multiple=True,
    default=[2**exponent for exponent in range(1, CPU_COUNT.bit_length())],
    show_default=True,
)
def main(names: tuple[str, ...], thread_counts: tuple[int, ...]) -> None:
    """Time the workloads NAMES, by default all, and print a Markdown table."""
    header = ["Fit", *(f"{count} threads" for count in thread_counts), "Speed-up", "Labels"]
    click.echo(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for name in names or WORKLOADS:
        workload = WORKLOADS[name]
        X = workload.make_rows()
        workload.make_model().fit(X[:_WARMUP_ROWS])  # This compiles the kernels.
        results = [measure_fit(workload, X, count) for count in thread_counts]
        durations, labels = zip(*results, strict=True)
        n_different = max(np.count_nonzero(other != labels[0]) for other in labels)
        cells = [
            f"{workload.description}, {workload.n_rows:,} x {workload.n_features}",
            *(f"{seconds:.3g} s" for seconds in durations),
            f"{durations[0] / durations[-1]:.1f}x",
            f"{n_different:,} differ" if n_different else "identical",
        ]
        click.echo(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
