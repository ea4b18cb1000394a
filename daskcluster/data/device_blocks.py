"""Make the blocks of a GPU job, each of which holds a whole partition in device memory.

Such a block differs from one on the host only in `values`, which is a `DeviceRows` object.
"""

import functools
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from daskcluster.data.block import Block, RowCounts
from daskcluster.data.block_pipeline import validate_weights
from daskcluster.data.dataset import Dataset
from daskcluster.data.device_source import DeviceSource
from daskcluster.data.normalization import normalize_block
from daskcluster.kernels import as_readonly_contiguous


def upload_blocks(blocks: Iterable[Block], max_shape: tuple[int, int], dtype: np.dtype) -> Block:
    """Concatenate consecutive unlabeled blocks on the device, and free each once it is copied.

    Their values must fit in `max_shape`. A single block that is on the device is returned as it is.
    The result has a `cache`.
    """
    from daskcluster.kernels import gpu

    rows = gpu.RowUploader(max_shape, dtype)
    parts = []
    for block in blocks:
        if block.is_on_device:
            return block
        rows.append(block.values)
        parts.append(replace(block, values=np.empty(0)))
        del block  # It can be a view of a read that should be freed before the next one.
    return Block(
        values=rows.get_rows(),
        sample_weight=_concatenate_weights(parts),
        row_range=range(parts[0].row_range.start, parts[-1].row_range.stop),
        valid_mask=_concatenate_valid_masks(parts),
        row_counts=functools.reduce(RowCounts.merge, (part.row_counts for part in parts)),
        cache={},
    )


def read_device_block(
    dataset: Dataset, row_range: range, host_blocks: Iterable[Block]
) -> Block | None:
    """Return the block `row_range` of a `DeviceSource`, whose rows stay on the device.

    Return None for another source, for a transform other than normalization, and for rows that are
    missing or invalid. The pipeline must then run on the host, where it also raises its errors.
    `host_blocks` is that pipeline's lazy output, which is consumed here only for the checksums and
    the statistics of 64-bit integers.
    """
    source = dataset.source
    pipeline = dataset.pipeline
    if not isinstance(source, DeviceSource) or pipeline.transforms not in ((), (normalize_block,)):
        return None
    rows: Any = source.read_on_device(row_range.start, row_range.stop)
    if rows is not None and pipeline.transforms:
        rows = rows.normalize(dataset.dtype)
    if rows is None:
        return None
    sample_weight = None
    n_nonzero_weight = len(rows)
    if dataset.sample_weight is not None:
        stored_weight = dataset.sample_weight.read(row_range.start, row_range.stop)
        sample_weight = validate_weights(stored_weight, None, row_range)
        n_nonzero_weight = int(np.count_nonzero(sample_weight))
    row_counts = RowCounts(len(rows), n_nonzero_weight, n_missing=0, n_missing_by_feature=0)
    if pipeline.compute_checksums or pipeline.int64_features:
        row_counts = functools.reduce(RowCounts.merge, (block.row_counts for block in host_blocks))
    return Block(rows, sample_weight, row_range, None, row_counts, cache={})


def is_read_in_place(dataset: Dataset) -> bool:
    """Return whether the device blocks of `dataset` are views of the user's array."""
    source = dataset.source
    if not isinstance(source, DeviceSource) or dataset.pipeline.transforms:
        return False
    return source.is_read_in_place()


def _concatenate_weights(blocks: list[Block]) -> np.ndarray | None:
    weights = [block.sample_weight for block in blocks if block.sample_weight is not None]
    return as_readonly_contiguous(np.concatenate(weights)) if weights else None


def _concatenate_valid_masks(blocks: list[Block]) -> np.ndarray | None:
    if all(block.valid_mask is None for block in blocks):
        return None
    masks = [
        np.ones(len(block.row_range), bool) if block.valid_mask is None else block.valid_mask
        for block in blocks
    ]
    return np.concatenate(masks)
