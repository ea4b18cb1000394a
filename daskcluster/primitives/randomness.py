"""Seeds, and random numbers that depend only on the seed and the row index.

Hashing the row index makes a random choice independent of how the input is chunked and of the
order in which its blocks are processed.
"""

import numbers
from typing import Any

import numpy as np

from daskcluster.data import Source
from daskcluster.errors import InputError
from daskcluster.kernels.arrays import fill_hashed_uniforms
from daskcluster.runtime import get_active_checkpoint

_SEED_LIMIT = 2**31


def draw_seed(random_state: Any) -> int:
    """Return the integer seed from which a fit derives all of its random numbers.

    An integer `random_state` is the seed itself, and raises InputError if it is negative. A
    generator is advanced by one draw. With None, a checkpointed fit takes the seed of its
    checkpoint, so that resuming repeats the same passes.
    """
    if isinstance(random_state, numbers.Integral):
        if random_state < 0:
            raise InputError(f"random_state must be non-negative, not {random_state}.")
        return int(random_state)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(_SEED_LIMIT))
    checkpoint = get_active_checkpoint()
    if random_state is None and checkpoint is not None:
        return checkpoint.seed
    return int(np.random.default_rng(random_state).integers(_SEED_LIMIT))


def compute_row_uniforms(row_indices: np.ndarray, seed: int) -> np.ndarray:
    """Return a uniform float64 between 0 and 1 for each row, hashed from `seed` and its index."""
    hash_key = np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]
    uniforms = np.empty(len(row_indices))
    fill_hashed_uniforms(hash_key, row_indices, uniforms)
    return uniforms


class HoldoutMaskSource(Source):
    """Sample weights that are 0 for a random `holdout_fraction` of the rows and 1 for the rest."""

    dtype = np.dtype(np.float64)

    def __init__(self, n_rows: int, holdout_fraction: float, seed: int) -> None:
        self.shape = (n_rows,)
        self.holdout_fraction = holdout_fraction
        self.seed = seed

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return the weights of the rows from `start` to `stop`."""
        uniforms = compute_row_uniforms(np.arange(start, stop), self.seed)
        return (uniforms > self.holdout_fraction).astype(self.dtype)

    def estimate_read_bytes(self, n_rows: int) -> int:
        """Return the peak memory of `read`: indices, uniforms, weights and a boolean mask."""
        return (3 * 8 + 1) * n_rows
