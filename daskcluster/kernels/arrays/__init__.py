"""General array operations that are missing from NumPy, or slow there.

`layout` transposes columns into rows, `validation` finds non-finite values, `rowwise` transforms
rows, `hashing` derives checksums and random numbers from row indices, `scaling` chooses exact scale
factors, and `union_find` implements disjoint sets. The modules are independent of each other.
"""

from daskcluster.kernels.arrays.hashing import compute_row_checksum, fill_hashed_uniforms
from daskcluster.kernels.arrays.layout import as_row_major, stack_columns
from daskcluster.kernels.arrays.rowwise import (
    MAX_SQUARED_NORM,
    MIN_SQUARED_NORM,
    NORM_UPSCALE,
    compute_column_bounds,
    convert_degrees_to_unit_vectors,
    normalize_rows,
    rescale_rows,
)
from daskcluster.kernels.arrays.scaling import compute_scale_exponent
from daskcluster.kernels.arrays.union_find import (
    compress_paths,
    find_root,
    make_disjoint_sets,
    union_pairs,
    union_roots,
)
from daskcluster.kernels.arrays.validation import (
    ROW_ALL_MISSING,
    ROW_FINITE,
    ROW_PARTIALLY_MISSING,
    classify_rows,
    is_all_finite,
)

__all__ = [
    "MAX_SQUARED_NORM",
    "MIN_SQUARED_NORM",
    "NORM_UPSCALE",
    "ROW_ALL_MISSING",
    "ROW_FINITE",
    "ROW_PARTIALLY_MISSING",
    "as_row_major",
    "classify_rows",
    "compress_paths",
    "compute_column_bounds",
    "compute_row_checksum",
    "compute_scale_exponent",
    "convert_degrees_to_unit_vectors",
    "fill_hashed_uniforms",
    "find_root",
    "is_all_finite",
    "make_disjoint_sets",
    "normalize_rows",
    "rescale_rows",
    "stack_columns",
    "union_pairs",
    "union_roots",
]
