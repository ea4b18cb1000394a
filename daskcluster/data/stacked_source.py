"""Join sources side by side."""

import copy
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse

from daskcluster.data.source import Source, select_coarsest_boundaries


class ColumnStackedSource(Source):
    """The columns of `parts`, which have the same rows and need no Dask graph.

    The parts are all sparse, or all dense. A one-dimensional part is one column.
    """

    def __init__(self, parts: Sequence[Source], locations: tuple[str, ...]) -> None:
        self._parts = parts
        self.shape = (parts[0].shape[0], sum(math.prod(part.shape[1:]) for part in parts))
        self.dtype = np.result_type(*{part.dtype for part in parts})
        self.is_sparse = parts[0].is_sparse
        self.is_local = any(part.is_local for part in parts)
        self.locations = locations
        self.chunk_boundaries = select_coarsest_boundaries(
            [part.chunk_boundaries for part in parts]
        )

    def read(self, start: int, stop: int) -> Any:
        arrays = [part.read(start, stop) for part in self._parts]
        return scipy.sparse.hstack(arrays, "csr") if self.is_sparse else np.column_stack(arrays)

    def restrict_to_rows(self, start: int, stop: int) -> Self:
        restricted = copy.copy(self)
        restricted._parts = [part.restrict_to_rows(start, stop) for part in self._parts]
        restricted.chunk_boundaries = None
        return restricted

    def estimate_read_bytes(self, n_rows: int) -> int:
        part_bytes = sum(part.estimate_read_bytes(n_rows) for part in self._parts)
        return part_bytes + n_rows * self.row_bytes

    @property
    def row_bytes(self) -> int:
        """The total size of a row of each part."""
        return sum(part.row_bytes for part in self._parts)
