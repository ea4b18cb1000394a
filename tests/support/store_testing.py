"""Utilities for tests that inspect stores, or interfere with a write in progress."""

import warnings

import dask.array as da
import numpy as np
import zarr


def snapshot_directory(directory):
    """Return a mapping from each path below `directory` to its content, or None for a directory."""
    return {path: path.read_bytes() if path.is_file() else None for path in directory.rglob("*")}


def make_labels_with_side_effect(side_effect):
    """Return 600 lazy labels, all 1, that call `side_effect()` while they are being written."""

    def compute_block(block):
        side_effect()
        return block

    return da.ones(600, dtype=int).map_blocks(compute_block, meta=np.empty(0, int))


def write_anndata_store(path, X):
    """Write `X` as an AnnData store with consolidated metadata, and return `path`."""
    import anndata

    with warnings.catch_warnings(action="ignore"):  # About consolidated metadata in Zarr format 3
        anndata.io.write_elem(zarr.open_group(path), "/", anndata.AnnData(X))
        zarr.consolidate_metadata(path)
    return path
