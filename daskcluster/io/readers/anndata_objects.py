"""Open AnnData objects, their views and their backed matrices, without importing anndata."""

from dataclasses import replace
from typing import Any

import numpy as np

from daskcluster.errors import InputError
from daskcluster.io.readers.anndata import make_matrix_source, make_names_unique, parse_mask_path
from daskcluster.io.readers.arrays import make_source, open_array_with_names
from daskcluster.io.readers.options import ReadOptions, format_list
from daskcluster.io.readers.rows import Rows


def is_anndata_object(data: Any) -> bool:
    """Return whether `data` is an `AnnData`, or its attribute `raw`."""
    return type(data).__module__.startswith("anndata") and hasattr(data, "var_names")


def get_backed_node(matrix: Any) -> Any:
    """Return the HDF5 or Zarr node of a matrix that is still in its file, or else None."""
    module = type(matrix).__module__
    if module.startswith("h5py"):
        return matrix
    return getattr(matrix, "group", None) if module.startswith("anndata") else None


def open_anndata_object(adata: Any, options: ReadOptions) -> Rows:
    """Return the rows of `adata.X`, with its gene names."""
    options.check_supported("an AnnData object", "features")
    matrix = adata.X
    if matrix is None:
        raise InputError("The AnnData object has no X. Pass a matrix such as adata.obsm['X_pca'].")
    mask_path = parse_mask_path(options.features)
    if mask_path:
        column = adata.var.get(mask_path.partition("var/")[2])
        if column is None or column.dtype.kind != "b":
            raise InputError(
                f"{mask_path} must be a boolean column. The columns of var are "
                f"{format_list(adata.var.columns)}."
            )
        options = replace(options, features=column.to_numpy(np.bool_, na_value=False))
    node = get_backed_node(matrix)
    source = make_source(matrix) if node is None else make_matrix_source(node)
    return open_array_with_names(source, make_names_unique(adata.var_names), options)
