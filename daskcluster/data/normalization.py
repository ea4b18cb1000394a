"""Block transforms that reduce angular metrics to the Euclidean one.

For unit vectors x and y, `|x - y|^2 = 2 (1 - cos(x, y))`. The correlation of two rows is the
cosine of the rows after each has been centered on its own mean.
"""

from dataclasses import replace

import numpy as np

from daskcluster.data.block import Block, UndefinedRowsError
from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.arrays import normalize_rows


def normalize_block(block: Block) -> Block:
    """Return `block` with each row scaled to unit length. Raise `InputError` for a zero row."""
    unit_vectors = np.empty_like(block.values)
    if normalize_rows(block.values, unit_vectors) >= 0:
        raise make_zero_norm_error(block)
    return replace(block, values=as_readonly_contiguous(unit_vectors))


def center_and_normalize_block(block: Block) -> Block:
    """Return `block` with zero-mean rows of unit length. Raise `InputError` for a constant row."""
    centered = block.values.astype(np.float64)
    # This makes a constant row exactly zero, whereas subtracting its rounded mean may not.
    centered -= centered[:, :1].copy()
    centered -= centered.mean(axis=1, keepdims=True)
    unit_vectors = np.empty_like(block.values)
    if normalize_rows(as_readonly_contiguous(centered), unit_vectors) >= 0:
        problem = "is constant, so its correlation with other rows is undefined."
        raise UndefinedRowsError.from_mask(block, centered.any(axis=1), problem)
    return replace(block, values=as_readonly_contiguous(unit_vectors))


def make_zero_norm_error(block: Block) -> UndefinedRowsError:
    """Return the error for a block that has a row of zeros, under the cosine metric."""
    problem = "is all zeros, so its cosine distance to other rows is undefined."
    return UndefinedRowsError.from_mask(block, block.values.any(axis=1), problem)
