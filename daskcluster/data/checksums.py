"""Detect that the input has changed between a fit and the computation of its lazy results."""

from typing import NamedTuple, Self

import numpy as np

CHECKSUM_MODULUS = 2**64


class BlockChecksums(NamedTuple):
    """The checksums of the stored values in consecutive blocks, starting at row 0."""

    stops: np.ndarray  # (n_blocks,) int64: the row index at which each block ends
    checksums: np.ndarray  # (n_blocks,) uint64

    @classmethod
    def from_block(cls, row_range: range, checksum: int) -> Self:
        """Return the checksums of the single block `row_range`."""
        return cls(np.array([row_range.stop], np.int64), np.array([checksum], np.uint64))

    def merge(self, other: Self) -> BlockChecksums:
        """Append `other`, whose first block must start where the last block of `self` stops."""
        return BlockChecksums(*map(np.concatenate, zip(self, other, strict=True)))

    @property
    def boundaries(self) -> np.ndarray:
        """The row index at which each block starts, followed by the number of rows."""
        return np.append(0, self.stops)

    def get_checksum(self, row_range: range) -> int | None:
        """Return the checksum of `row_range`, or None unless it consists of whole blocks."""
        first = np.searchsorted(self.stops, row_range.start, side="right")
        last = np.searchsorted(self.stops, row_range.stop)
        start = self.stops[first - 1] if first else 0
        if start != row_range.start or self.stops[last] != row_range.stop:
            return None
        # Checksums are additive over rows, and the sum wraps at CHECKSUM_MODULUS.
        return int(self.checksums[first : last + 1].sum())
