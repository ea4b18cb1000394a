"""k-means and neighbor search on a GPU against flash-kmeans and PyTorch.

Run `python -m benchmarks.gpu`. The default size needs 64 GB of device memory and of host memory,
and 30 GB of temporary disk space. Contenders that are compared start from the same CUDA tensor.
"""

import importlib.util
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import click
import dask
import numpy as np
import zarr
from dask.system import CPU_COUNT

import daskcluster as dc
from benchmarks.datasets import get_public_data_directory
from daskcluster.primitives import LloydSolver

SHORT_ITERATIONS = 2
LONG_ITERATIONS = 12
_N_TOPICS = 2000
_BATCH_VALUES = 2**28
_N_CHECKED_ROWS = 200_000
_N_QUERIES = 10_000
_N_NEIGHBORS = 10
_N_CHECKED_QUERIES = 200
_CROP_SIZE = 10
_CHUNK_BYTES = 2**24
_MAX_REPEATED_SECONDS = 2.5

type Tensor = Any  # PyTorch is imported only when a benchmark runs.
#: Takes the rows, the initial centers and the number of iterations, and returns the final centers
#: and labels that the contender has computed for them.
type Fit = Callable[[Tensor, Tensor, int], tuple[np.ndarray, np.ndarray]]


def make_embeddings(n_rows: int, n_features: int) -> Tensor:
    """Return synthetic float32 unit vectors with overlapping topics and a decaying spectrum."""
    import torch

    torch.manual_seed(0)
    scales = torch.arange(1, n_features + 1, device="cuda") ** -0.4
    topics = torch.randn(_N_TOPICS, n_features, device="cuda")
    X = torch.empty(n_rows, n_features, device="cuda")
    for batch in X.split(_BATCH_VALUES // n_features):
        means = topics[torch.randint(_N_TOPICS, (len(batch),), device="cuda")]
        mixed = (0.7 * means + torch.randn_like(means) + 0.5) * scales
        batch.copy_(torch.nn.functional.normalize(mixed))
    return X


def load_image_crops() -> Tensor:
    """Return all 10 x 10 crops of the 14 x 14 Fashion-MNIST images, shuffled, as float32."""
    import torch

    images = np.load(get_public_data_directory() / "real/fashion_mnist_196.npz")["X"]
    window_shape = (_CROP_SIZE, _CROP_SIZE)
    crops = np.lib.stride_tricks.sliding_window_view(
        images.reshape(-1, 14, 14), window_shape, (1, 2)
    )
    rows = np.random.default_rng(0).permutation(crops.reshape(-1, _CROP_SIZE**2))
    return torch.from_numpy(rows).cuda().float()


def measure_seconds[Result](function: Callable[[], Result]) -> tuple[float, Result]:
    """Return the median time of three calls, or of one if that is slow, and the last result."""
    import torch

    durations: list[float] = []
    while len(durations) < 3 and max(durations, default=0) < _MAX_REPEATED_SECONDS:
        torch.cuda.synchronize()
        start_time = time.perf_counter()
        result = function()
        torch.cuda.synchronize()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations), result


def print_row(*cells: str) -> None:
    """Print one row of a Markdown table."""
    click.echo(f"| {' | '.join(cells)} |")


def print_header(title: str, *cells: str) -> None:
    """Print a title, and the header of a Markdown table."""
    click.echo(f"\n{title}\n")
    print_row(*cells)
    print_row(*["---"] * len(cells))


def fit_daskcluster(X: Any, centers: Tensor, n_iterations: int) -> tuple[np.ndarray, np.ndarray]:
    """Run `KMeans` from the given centers."""
    model = dc.KMeans(len(centers), init=centers.cpu().numpy(), max_iter=n_iterations, tol=0).fit(X)
    return model.cluster_centers_, model.labels_


def fit_pytorch(
    precision: str, X: Tensor, centers: Tensor, n_iterations: int
) -> tuple[np.ndarray, np.ndarray]:
    """Run Lloyd's algorithm with batched matrix products in the precision "ieee" or "tf32"."""
    import torch

    def assign_rows(means: Tensor) -> Tensor:
        squared_norms = means.square().sum(dim=1)
        batches = X.split(2 * _BATCH_VALUES // len(means))
        return torch.cat(
            [torch.addmm(squared_norms, batch, means.T, alpha=-2).argmin(1) for batch in batches]
        )

    torch.backends.cuda.matmul.fp32_precision = precision
    labels = assign_rows(centers)
    for _ in range(n_iterations):
        counts = torch.bincount(labels, minlength=len(centers))[:, None]
        sums = torch.zeros_like(centers).index_add_(0, labels, X)
        centers = torch.where(counts > 0, sums / counts, centers)
        labels = assign_rows(centers)
    return centers.cpu().numpy(), labels.cpu().numpy()


def fit_flash_kmeans(
    dtype_name: str, X: Tensor, centers: Tensor, n_iterations: int
) -> tuple[np.ndarray, np.ndarray]:
    """Run flash-kmeans on rows of the given dtype, and label them with the final centers."""
    import torch
    from flash_kmeans import batch_kmeans_Euclid
    from flash_kmeans.assign_euclid_triton import euclid_assign_triton

    dtype = getattr(torch, dtype_name)
    rows = X.to(dtype)[None]
    _, means, _ = batch_kmeans_Euclid(
        rows, len(centers), max_iters=n_iterations, tol=0, init_centroids=centers.to(dtype)[None]
    )
    squared_norms = torch.linalg.vector_norm(rows, dim=-1).square()
    labels = euclid_assign_triton(rows, means, squared_norms)
    return means[0].float().cpu().numpy(), labels[0].cpu().numpy()


def check_labels(X: Tensor, centers: np.ndarray, labels: np.ndarray) -> str:
    """Compare the last rows' labels with float64 brute force, and report their mean inertia."""
    import torch

    means = torch.from_numpy(centers).cuda().double()
    batches = X[-_N_CHECKED_ROWS:].split(_BATCH_VALUES // len(means))
    nearest = [torch.cdist(batch.double(), means).min(dim=1) for batch in batches]
    distances, expected = map(torch.cat, zip(*nearest, strict=True))
    n_wrong = np.count_nonzero(expected.cpu().numpy() != labels[-_N_CHECKED_ROWS:])
    return f"inertia {distances.square().mean():.6g} per row, {n_wrong:,} wrong labels"


def compare_lloyd(X: Tensor, n_clusters: int) -> None:
    """Time fits from the first rows. An iteration is the difference between two fits' lengths."""
    import torch

    contenders: dict[str, Fit] = {
        "daskcluster": fit_daskcluster,
        "PyTorch, float32": partial(fit_pytorch, "ieee"),
        "PyTorch, TF32": partial(fit_pytorch, "tf32"),
    }
    if importlib.util.find_spec("flash_kmeans"):
        for dtype_name in ("float32", "float16"):
            contenders[f"flash-kmeans, {dtype_name}"] = partial(fit_flash_kmeans, dtype_name)
    print_header(
        f"Lloyd's algorithm, {len(X):,} x {X.shape[1]}, k={n_clusters:,}",
        *("Contender", f"{LONG_ITERATIONS} iterations", "Time / first"),
        *("One iteration", "Time / first", "Result"),
    )
    baseline = None
    for name, fit in contenders.items():
        fit_from_first_rows = partial(fit, X, X[:n_clusters])
        fit_from_first_rows(1)  # This compiles the kernels.
        short_seconds, _ = measure_seconds(partial(fit_from_first_rows, SHORT_ITERATIONS))
        seconds, result = measure_seconds(partial(fit_from_first_rows, LONG_ITERATIONS))
        iteration_seconds = (seconds - short_seconds) / (LONG_ITERATIONS - SHORT_ITERATIONS)
        baseline = baseline or (seconds, iteration_seconds)
        torch.cuda.empty_cache()
        print_row(
            name,
            *(f"{seconds:.3g} s", f"{seconds / baseline[0]:.2f}x"),
            *(f"{1000 * iteration_seconds:.0f} ms", f"{iteration_seconds / baseline[1]:.2f}x"),
            check_labels(X, *result),
        )
        torch.cuda.empty_cache()


def time_default_fit(X: Tensor, n_clusters: int) -> None:
    """Time a default fit, and the part of it before the first update of the centers."""
    lloyd_start_times = []
    fit_lloyd = LloydSolver.fit

    def record_and_fit(*args: Any) -> Any:
        lloyd_start_times.append(time.perf_counter())
        return fit_lloyd(*args)

    dc.KMeans(n_clusters, max_iter=1, random_state=0).fit(X)  # This compiles the kernels.
    with mock.patch.object(LloydSolver, "fit", record_and_fit):
        start_time = time.perf_counter()
        model = dc.KMeans(n_clusters, random_state=0).fit(X)
        seconds = time.perf_counter() - start_time
    init_seconds = lloyd_start_times[-1] - start_time  # Earlier calls are for the sample.
    print_header(
        f"Default fit, {len(X):,} x {X.shape[1]}, k={n_clusters:,}",
        *("Time", "Initialization", "Iterations", "Result"),
    )
    print_row(
        f"{seconds:.3g} s",
        f"{init_seconds:.3g} s ({init_seconds / seconds:.0%})",
        str(model.n_iter_),
        check_labels(X, model.cluster_centers_, model.labels_),
    )


def search_with_pytorch(precision: str, X: Tensor, queries: Tensor) -> np.ndarray:
    """Return the indices of the nearest rows, by batched matrix products and `topk`."""
    import torch

    torch.backends.cuda.matmul.fp32_precision = precision
    batch_rows = 2 * _BATCH_VALUES // len(queries)
    scores, indices = [], []
    for start in range(0, len(X), batch_rows):
        batch = X[start : start + batch_rows]
        partial_distances = torch.addmm(batch.square().sum(dim=1), queries, batch.T, alpha=-2)
        nearest = partial_distances.topk(min(_N_NEIGHBORS, len(batch)), largest=False, sorted=False)
        scores.append(nearest.values)
        indices.append(start + nearest.indices)
    positions = torch.cat(scores, dim=1).topk(_N_NEIGHBORS, largest=False).indices
    return torch.cat(indices, dim=1).gather(1, positions).cpu().numpy()


def compare_neighbors(X: Tensor) -> None:
    """Time an exact search for the neighbors of the last rows among the others."""
    import torch

    rows, queries = X[:-_N_QUERIES], X[-_N_QUERIES:]
    checked_queries = queries[:_N_CHECKED_QUERIES].double()
    expected = torch.from_numpy(search_in_float64(rows, checked_queries)).cuda()

    def measure_distances(indices: Tensor) -> Tensor:
        return (rows[indices] - checked_queries[:, None]).square().sum(dim=2)

    contenders = {
        "daskcluster": lambda: dc.nearest_neighbors(rows, queries, _N_NEIGHBORS)[1],
        "PyTorch, float32": partial(search_with_pytorch, "ieee", rows, queries),
        "PyTorch, TF32": partial(search_with_pytorch, "tf32", rows, queries),
    }
    print_header(
        f"{_N_NEIGHBORS} neighbors of {_N_QUERIES:,} queries among {len(rows):,} x {X.shape[1]}",
        *("Contender", "Time", "Time / first", "Result"),
    )
    dc.nearest_neighbors(rows[:_N_QUERIES], queries, _N_NEIGHBORS)  # This compiles the kernels.
    baseline_seconds = None
    for name, search in contenders.items():
        seconds, indices = measure_seconds(search)
        baseline_seconds = baseline_seconds or seconds
        found = torch.from_numpy(indices[:_N_CHECKED_QUERIES]).cuda()
        n_wrong = int((measure_distances(found) != measure_distances(expected)).sum())
        result = f"{n_wrong} of {found.numel():,} ranks wrong"
        print_row(name, f"{seconds:.3g} s", f"{seconds / baseline_seconds:.2f}x", result)
        torch.cuda.empty_cache()


def search_in_float64(X: Tensor, queries: Tensor) -> np.ndarray:
    """Return the indices of the rows nearest to a few float64 queries."""
    import torch

    batches = X.split(_BATCH_VALUES // X.shape[1])
    distances = torch.cat([torch.cdist(queries, batch.double()).cpu() for batch in batches], dim=1)
    return distances.topk(_N_NEIGHBORS, largest=False).indices.numpy()


def compare_host_input(X: Tensor, n_clusters: int) -> None:
    """Time one pass over Zarr and over NumPy against decoding the chunks on the same threads."""
    model = dc.KMeans(n_clusters, init=X[:n_clusters].cpu().numpy(), max_iter=1).fit(X)
    expected_score = model.score(X)
    chunk_rows = _CHUNK_BYTES // (4 * X.shape[1])
    chunks = [slice(start, start + chunk_rows) for start in range(0, len(X), chunk_rows)]
    host_rows = np.empty(X.shape, np.float32)
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(CPU_COUNT) as pool:
        chunk_shape = (chunk_rows, X.shape[1])
        array = zarr.create_array(Path(directory), shape=X.shape, chunks=chunk_shape, dtype="f4")

        def write_chunk(rows: slice) -> None:
            host_rows[rows] = array[rows] = X[rows].cpu().numpy()

        def read_chunks() -> float:
            list(pool.map(lambda rows: len(array[rows]), chunks))
            return np.nan

        def score_on(device: str, rows: Any) -> float:
            with dask.config.set({"daskcluster.device": device}):
                return model.score(rows)

        list(pool.map(write_chunk, chunks))
        contenders = {
            "plain read of Zarr": read_chunks,
            "`score` from Zarr": partial(score_on, "gpu", array),
            "`score` from NumPy": partial(score_on, "gpu", host_rows),
        }
        print_header(
            f"One pass, {len(X):,} x {X.shape[1]}, k={n_clusters:,}, {CPU_COUNT} threads",
            *("Contender", "Time", "Time / first", "Result"),
        )
        score_on("gpu", host_rows[:chunk_rows])  # This compiles the kernels.
        baseline_seconds = None
        for name, run_pass in contenders.items():
            seconds, score = measure_seconds(run_pass)
            baseline_seconds = baseline_seconds or seconds
            error = abs(score / expected_score - 1)
            result = "" if np.isnan(score) else f"differs from the tensor's score by {error:.0e}"
            print_row(name, f"{seconds:.3g} s", f"{seconds / baseline_seconds:.2f}x", result)


BENCHMARKS: dict[str, Callable[[Tensor, int], None]] = {
    "lloyd": compare_lloyd,
    "default-fit": time_default_fit,
    "neighbors": lambda X, _: compare_neighbors(X),
    "host-input": compare_host_input,
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--rows", "n_rows", default=10_000_000, show_default=True)
@click.option("--features", "n_features", default=768, show_default=True)
@click.option("--n-clusters", default=4096, show_default=True)
@click.option("--images", is_flag=True, help="Use crops of Fashion-MNIST instead of embeddings.")
def main(
    *, names: tuple[str, ...], n_rows: int, n_features: int, n_clusters: int, images: bool
) -> None:
    """Run the benchmarks NAMES, by default all, and print a Markdown table for each."""
    import torch

    X = load_image_crops() if images else make_embeddings(n_rows, n_features)
    for name in names or BENCHMARKS:
        torch.cuda.empty_cache()
        BENCHMARKS[name](X, n_clusters)


if __name__ == "__main__":
    main()
