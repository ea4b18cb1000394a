"""Write the input files of the benchmark cases, and read them back.

A data directory contains `X.npy` or `X.zarr`. For clustered data it also contains `centers.npy`
and `true_labels.npy`.
"""

import os
from pathlib import Path
from typing import Any, Literal

import numpy as np


def write_blobs(
    directory: Path,
    *,
    n_rows: int,
    n_features: int,
    n_clusters: int,
    spread: float,
    dtype: str = "f4",
    file_format: Literal["npy", "zarr"] = "npy",
) -> None:
    """Write unit Gaussians whose centers have the standard deviation `spread`.

    A Zarr array gets Zarr's default chunks.
    """
    import zarr

    rng = np.random.default_rng(0)
    centers = (spread * rng.standard_normal((n_clusters, n_features))).astype(dtype)
    np.save(directory / "centers.npy", centers)
    true_labels = np.lib.format.open_memmap(
        directory / "true_labels.npy", "w+", np.min_scalar_type(n_clusters), (n_rows,)
    )

    def draw_rows(start: int, stop: int) -> np.ndarray:
        true_labels[start:stop] = rng.integers(n_clusters, size=stop - start)
        noise = rng.standard_normal((stop - start, n_features), dtype)
        return centers[true_labels[start:stop]] + noise

    if file_format == "npy":
        np.save(directory / "X.npy", draw_rows(0, n_rows))
        return
    array = zarr.create_array(directory / "X.zarr", shape=(n_rows, n_features), dtype=dtype)
    for start in range(0, n_rows, array.chunks[0]):
        stop = min(start + array.chunks[0], n_rows)
        array[start:stop] = draw_rows(start, stop)


def get_public_data_directory() -> Path:
    """Return the directory of the public datasets, which are not in the repository."""
    if "DASKCLUSTER_TEST_DATA" not in os.environ:
        raise SystemExit("Set DASKCLUSTER_TEST_DATA to the directory of the public datasets.")
    return Path(os.environ["DASKCLUSTER_TEST_DATA"])


def write_public_dataset(
    directory: Path, *, name: str, n_clusters: int = 1, dtype: str = "f4"
) -> None:
    """Write the public dataset `name` in shuffled order. Its first rows stand in for centers."""
    archive = np.load(get_public_data_directory() / f"real/{name}.npz")
    X = np.random.default_rng(0).permutation(archive["X"] * archive.get("scale", 1)).astype(dtype)
    np.save(directory / "X.npy", X)
    np.save(directory / "centers.npy", X[:n_clusters])


def open_rows(directory: Path) -> Any:
    """Return the rows as a memory-mapped or Zarr array, without loading them."""
    import zarr

    npy_path = directory / "X.npy"
    if npy_path.exists():
        return np.load(npy_path, mmap_mode="r")
    return zarr.open_array(directory / "X.zarr")


def load_rows(directory: Path) -> np.ndarray:
    """Load `X.npy` into memory."""
    return np.load(directory / "X.npy")


def load_centers(directory: Path) -> np.ndarray:
    """Load the centers that generated the rows."""
    return np.load(directory / "centers.npy")


def get_cluster_count(directory: Path) -> int:
    """Return the number of clusters that a contender should find."""
    return len(load_centers(directory))
