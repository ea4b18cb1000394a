"""Copy a matrix that is stored by column (CSC) into scratch, in a form that can be read by row."""

import itertools

import numpy as np

from daskcluster.data import ColumnStackedSource, Source, select_columns
from daskcluster.engine import StagedSource
from daskcluster.io.readers.csr_source import CsrSource
from daskcluster.runtime import Scratch, open_context

_MAX_GROUP_NNZ = 2**24
_BYTES_PER_VALUE = 48  # Of a task: a value and its index as stored, as CSC and as CSR
_INDPTR_COPIES = 2
_BUDGET_DIVISOR = 2  # A task takes at most half of the available memory.

type _ArrayLayouts = dict[str, tuple[int, np.dtype]]  #: The length and dtype of each CSR array


def stage_csc_matrix(transposed: CsrSource) -> Source:
    """Return the rows of a CSC matrix, whose arrays `transposed` reads as CSR.

    Each group of columns is converted to CSR by itself, so every value is read and written once.
    """
    n_columns, n_rows = transposed.shape
    with open_context() as context, context.open_scratch(local=transposed.is_local) as scratch:
        is_local = transposed.is_local or scratch.is_local
        available_bytes = context.get_executor(local=is_local).measure_budget().available_bytes
        max_nnz = min(_MAX_GROUP_NNZ, available_bytes // (_BUDGET_DIVISOR * _BYTES_PER_VALUE))
        group_indices = transposed.indptr.read(0, n_columns) // max(max_nnz, n_rows)
        starts = np.flatnonzero(np.diff(group_indices, prepend=-1)).tolist()
        groups = [range(*bounds) for bounds in itertools.pairwise([*starts, n_columns])]
        layouts = context.map(
            _stage_columns,
            groups,
            shared=(scratch, transposed.restrict_to_rows(0, n_columns)),
            label="Transposing",
            task_bytes=_BYTES_PER_VALUE * max_nnz + _INDPTR_COPIES * 8 * n_rows,
            local=is_local,
        )
    parts = []
    for columns, layout in zip(groups, layouts, strict=True):
        arrays = {
            name: select_columns(
                StagedSource(scratch, [(f"{name}-{columns.start}", length)], 1, dtype, ()), 0
            )
            for name, (length, dtype) in layout.items()
        }
        parts.append(CsrSource(**arrays, shape=(n_rows, len(columns)), name=transposed.name))
    return ColumnStackedSource(parts, transposed.locations)


def _stage_columns(scratch: Scratch, transposed: CsrSource, columns: range) -> _ArrayLayouts:
    matrix = transposed.read(columns.start, columns.stop).T.tocsr()
    arrays = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}
    for name, array in arrays.items():
        scratch.write(f"{name}-{columns.start}", array)
    return {name: (len(array), array.dtype) for name, array in arrays.items()}
