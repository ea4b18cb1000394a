"""Command-line fits of stores that are larger than the machine's memory. Needs 50 GB of disk."""

import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import dbscan
from benchmarks.datasets import get_cluster_count, write_blobs
from benchmarks.harness import DASKCLUSTER, Case, Result, Workload, append_pass_count
from benchmarks.interfaces import prepare_plain_read

N_CLUSTERS = 16
EPS = 0.002
_BATCH_ROWS = 2**24
# DBSCAN's labels are verified by brute force inside square windows.
_N_WINDOWS = 100
_WINDOW_SIDE = 30 * EPS
_HASH_GRID_SIDE = 2**12


class WindowCounts(NamedTuple):
    """The outcome of verifying one window."""

    n_rows: int
    n_complete_clusters: int
    n_errors: int


def prepare_command(arguments: str, directory: Path) -> Workload:
    """Run `daskcluster fit` from Zarr to Zarr under a 2GB memory limit."""
    command = [sys.executable, "-m", "daskcluster", "fit", *arguments.split()]
    command += [directory / "X.zarr", "-o", directory / "result.zarr", "--overwrite"]
    command += ["--memory-limit", "2GB", "--json", "--quiet"]
    return lambda: {"n_passes": json.loads(subprocess.check_output(command))["n_passes"]}


def iter_batches(path: Path) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield consecutive row ranges of a Zarr array, with their values."""
    import zarr

    array = zarr.open_array(path)
    for start in range(0, array.shape[0], _BATCH_ROWS):
        row_slice = slice(start, start + _BATCH_ROWS)
        yield row_slice, array[row_slice]


def compare_with_true_labels(directory: Path, result: Result, baseline: Result) -> str:
    """Count the labels that differ from the generator's under the best matching of clusters."""
    from scipy.optimize import linear_sum_assignment

    if "n_passes" not in result:
        return ""
    true_labels = np.load(directory / "true_labels.npy", mmap_mode="r")
    n_clusters = get_cluster_count(directory)
    contingency = np.zeros((n_clusters, n_clusters), np.int64)
    for row_slice, labels in iter_batches(directory / "result.zarr/labels"):
        pair_codes = labels.astype(int) * n_clusters + true_labels[row_slice]
        contingency += np.bincount(pair_codes, minlength=n_clusters**2).reshape(contingency.shape)
    n_matched = contingency[linear_sum_assignment(contingency, maximize=True)].sum()
    n_different = len(true_labels) - n_matched
    return append_pass_count(f"{n_different:,} labels differ from the generator's", result)


def read_window_rows(
    directory: Path, window_centers: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a superset of the points in all windows, their labels, and every cluster's size."""

    def hash_to_cells(points: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(np.floor(points / _WINDOW_SIDE).astype(np.int32).T % _HASH_GRID_SIDE)

    is_cell_selected = np.zeros((_HASH_GRID_SIDE, _HASH_GRID_SIDE), bool)
    for offset in np.ndindex(3, 3):
        shifted_centers = window_centers + _WINDOW_SIDE * (np.array(offset) - 1)
        is_cell_selected[hash_to_cells(shifted_centers)] = True

    selected_points = []
    selected_labels = []
    cluster_sizes = np.zeros(1, int)
    point_batches = iter_batches(directory / "X.zarr")
    label_batches = iter_batches(directory / "result.zarr/labels")
    for (_, points), (_, labels) in zip(point_batches, label_batches, strict=True):
        is_selected = is_cell_selected[hash_to_cells(points)]
        selected_points.append(points[is_selected].astype(np.float64))
        selected_labels.append(labels[is_selected])
        counts = np.bincount(labels[labels >= 0], minlength=len(cluster_sizes))
        cluster_sizes = np.pad(cluster_sizes, (0, len(counts) - len(cluster_sizes))) + counts
    return np.concatenate(selected_points), np.concatenate(selected_labels), cluster_sizes


def verify_window(
    points: np.ndarray, edge_distances: np.ndarray, labels: np.ndarray, cluster_sizes: np.ndarray
) -> WindowCounts:
    """Compare the DBSCAN `labels` of the points in one window with brute force."""
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial.distance import cdist

    is_neighbor = cdist(points, points, "sqeuclidean") <= EPS * EPS
    is_core = is_neighbor.sum(axis=1) >= dbscan.MIN_SAMPLES
    is_interior = edge_distances > 2 * EPS

    # All core points of a connected component must have one label, which is not noise.
    _, components = connected_components(is_neighbor[is_core][:, is_core])
    core_labels = labels[is_core]
    component_labels = core_labels[np.unique(components, return_index=True)[1]]
    n_errors = (core_labels != component_labels[components]).sum() + (component_labels < 0).sum()

    # Every interior point must have the lowest label among its core neighbors, or be noise.
    no_label = np.iinfo(labels.dtype).max
    neighbor_labels = np.where(is_neighbor[:, is_core], core_labels, no_label)
    lowest_labels = neighbor_labels.min(axis=1, initial=no_label)
    expected_labels = np.where(lowest_labels == no_label, -1, lowest_labels)
    n_errors += (labels != expected_labels)[is_interior].sum()

    # A component that stays away from the edge is a complete cluster, so its label is unique.
    complete_components = np.setdiff1d(components, components[~is_interior[is_core]])
    for label in component_labels[complete_components]:
        is_shared = (component_labels == label).sum() != 1
        if is_shared or (labels == label).sum() != cluster_sizes[label]:
            n_errors += 1
    return WindowCounts(is_interior.sum(), len(complete_components), n_errors)


def compare_with_brute_force(directory: Path, result: Result, baseline: Result) -> str:
    """Verify DBSCAN's labels in windows around the first rows."""
    if "n_passes" not in result:
        return ""
    _, first_batch = next(iter_batches(directory / "X.zarr"))
    window_centers = first_batch[:_N_WINDOWS].astype(np.float64)
    points, labels, cluster_sizes = read_window_rows(directory, window_centers)
    counts = []
    for center in window_centers:
        edge_distances = _WINDOW_SIDE / 2 - np.abs(points - center).max(axis=1)
        is_inside = edge_distances >= 0
        counts.append(
            verify_window(
                points[is_inside], edge_distances[is_inside], labels[is_inside], cluster_sizes
            )
        )
    totals = WindowCounts(*np.sum(counts, axis=0))
    summary = (
        f"{len(cluster_sizes):,} clusters; {totals.n_errors:,} errors in {totals.n_rows:,} rows "
        f"and {totals.n_complete_clusters:,} complete clusters"
    )
    return append_pass_count(summary, result)


CASES = [
    Case(
        "blobs",
        f"32 GB of Zarr, 500,000,000 x 16, k={N_CLUSTERS}, limit 2GB",
        partial(
            write_blobs,
            n_rows=500_000_000,
            n_features=16,
            n_clusters=N_CLUSTERS,
            spread=3,
            file_format="zarr",
        ),
        {
            "k-means": partial(
                prepare_command, f"kmeans --n-clusters {N_CLUSTERS} --random-state 0"
            ),
            "full mixture": partial(
                prepare_command, f"gmm --n-components {N_CLUSTERS} --random-state 0"
            ),
            "plain read": prepare_plain_read,
        },
        compare_with_true_labels,
    ),
    Case(
        "dbscan",
        f"DBSCAN, 1,000,000,000 x 2, blobs, eps={EPS}, limit 2GB",
        partial(dbscan.write_zarr, 1_000_000_000),
        {
            DASKCLUSTER: partial(
                prepare_command, f"dbscan --eps {EPS} --min-samples {dbscan.MIN_SAMPLES}"
            ),
            "plain read": prepare_plain_read,
        },
        compare_with_brute_force,
    ),
]
