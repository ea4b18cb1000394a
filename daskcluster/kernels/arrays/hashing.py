"""Random numbers and checksums that are keyed by row index, and so do not depend on chunking.

Both use the SplitMix64 generator, whose term `i` is a hash of `seed + i * increment`.
"""

import numpy as np

from daskcluster.kernels.jit import as_readonly_contiguous, inline, kernel

_SPLITMIX_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_SPLITMIX_MULTIPLIER_1 = np.uint64(0xBF58476D1CE4E5B9)
_SPLITMIX_MULTIPLIER_2 = np.uint64(0x94D049BB133111EB)


@inline
def _mix_bits(bits: np.uint64) -> np.uint64:
    """Apply SplitMix64's output function."""
    bits = (bits ^ (bits >> np.uint64(30))) * _SPLITMIX_MULTIPLIER_1
    bits = (bits ^ (bits >> np.uint64(27))) * _SPLITMIX_MULTIPLIER_2
    return bits ^ (bits >> np.uint64(31))


@kernel
def fill_hashed_uniforms(seed: np.uint64, row_indices: np.ndarray, out: np.ndarray) -> None:
    """Write the terms `row_indices` of the SplitMix64 sequence to `out`, as floats in (0, 1]."""
    for index in range(len(row_indices)):
        bits = _mix_bits(seed + np.uint64(row_indices[index]) * _SPLITMIX_INCREMENT)
        top_53_bits = np.int64(bits >> np.uint64(11))
        out[index] = (top_53_bits + 1) * 2.0**-53


def compute_row_checksum(values: np.ndarray, first_row: int) -> int:
    """Return a 64-bit checksum of consecutive rows, the first of which has the index `first_row`.

    It is the sum, modulo 2**64, of a hash of each row's bytes and index. So the checksums of
    adjacent blocks add up to the checksum of their concatenation.
    """
    words = as_readonly_contiguous(values.reshape(len(values), -1).view(np.uint32))
    odd_multipliers = np.asarray(np.random.PCG64(0).random_raw(words.shape[1])) | np.uint64(1)
    return int(_sum_row_hashes(words, odd_multipliers, first_row))


@kernel
def _sum_row_hashes(words: np.ndarray, multipliers: np.ndarray, first_row: int) -> np.uint64:
    """Return the sum over rows of a hash of the row index and of `words[row] @ multipliers`."""
    total = np.uint64(0)
    for row in range(len(words)):
        bits = np.uint64(first_row + row) * _SPLITMIX_INCREMENT
        for column in range(len(multipliers)):
            bits += np.uint64(words[row, column]) * multipliers[column]
        total += _mix_bits(bits)
    return total
