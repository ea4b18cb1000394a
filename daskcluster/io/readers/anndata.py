"""Read the matrices and annotations of stored AnnData, without the anndata package.

Rows are observations (cells, described by `obs`), and features are variables (genes, described by
`var`). A *node* is a group or an array of Zarr or of h5py, whose interfaces agree in what is used
here.
"""

import itertools
import posixpath
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import zarr

from daskcluster.data import ColumnStackedSource, Source
from daskcluster.errors import InputError
from daskcluster.io.readers.arrays import open_array, open_array_with_names
from daskcluster.io.readers.csc_staging import stage_csc_matrix
from daskcluster.io.readers.csr_source import CsrSource
from daskcluster.io.readers.options import ReadOptions, format_list, resolve_feature_indices
from daskcluster.io.readers.rows import Rows
from daskcluster.io.readers.zarr_hierarchy import (
    format_array_shapes,
    get_node_locations,
    get_node_name,
    iter_ancestors,
)
from daskcluster.io.readers.zarr_source import ZarrSource
from daskcluster.io.storage import Location, ZarrNode

_H5AD_PATH_PATTERN = re.compile(r"(.*?\.h5ad)(?:/(.*))?", re.IGNORECASE)


def get_anndata_encoding(node: Any) -> Any:
    """Return the AnnData element type of `node`, such as "csr_matrix", or None."""
    return node.attrs.get("encoding-type")


def is_anndata_node(node: Any) -> bool:
    """Return whether `node` is the root of an AnnData store, or a matrix that AnnData wrote."""
    encodings = ("anndata", "array", "csr_matrix", "csc_matrix", "dataframe")
    return get_anndata_encoding(node) in encodings


def find_anndata_root(node: ZarrNode) -> tuple[zarr.Group | None, str]:
    """Return the root of the AnnData store that contains `node`, and the path of `node` in it.

    The result is `(None, "")` if there is no such store.
    """
    for candidate, path in itertools.chain([(node, "")], iter_ancestors(node)):
        if isinstance(candidate, zarr.Group) and get_anndata_encoding(candidate) == "anndata":
            return candidate, path
    return None, ""


def list_anndata_matrices(root: Any) -> dict[str, tuple[int, ...]]:
    """Return the path and shape of each matrix that has one row for each observation."""
    paths = ["X", "raw/X"]
    for group_name in ("obsm", "layers"):
        if group_name in root:
            paths += [f"{group_name}/{name}" for name in root[group_name]]
    nodes = {path: root[path] for path in paths if path in root}
    return {path: _get_matrix_shape(node) for path, node in nodes.items() if is_anndata_node(node)}


def list_h5ad_matrices(file: Location) -> dict[str, tuple[int, ...]]:
    """Return `list_anndata_matrices` of an `.h5ad` file."""
    from daskcluster.io.readers.hdf5 import open_hdf5_file

    with open_hdf5_file(file) as root:
        return list_anndata_matrices(root)


def split_h5ad_path(location: Location) -> tuple[Location, str] | None:
    """Return the `.h5ad` file that is or contains `location`, and the path within it, or None."""
    match = _H5AD_PATH_PATTERN.fullmatch(location.url)
    if match is None or replace(location, url=match[1]).is_dir():
        return None
    return replace(location, url=match[1]), match[2] or ""


def open_h5ad_matrix(file: Location, path: str, options: ReadOptions) -> Rows:
    """Return the rows of the matrix at `path` in an `.h5ad` file. An empty path means `X`."""
    from daskcluster.io.readers.hdf5 import open_hdf5_file

    with open_hdf5_file(file) as root:
        return _open_matrix(root, path, options)


def open_anndata_matrix(node: ZarrNode, options: ReadOptions) -> Rows:
    """Return the rows of a matrix in Zarr. The root of a store stands for its `X`."""
    root, path = find_anndata_root(node)
    return (
        _open_unnamed_matrix(node, options) if root is None else _open_matrix(root, path, options)
    )


def make_matrix_source(node: Any) -> Source:
    """Return the source of a dense or sparse matrix. A CSC matrix is copied to scratch."""
    if _is_array(node):
        return _make_array_source(node)
    if "indptr" not in node:
        raise InputError(f"{_get_name(node)} is a group, not a matrix.")
    arrays = {name: _make_array_source(node[name]) for name in ("data", "indices", "indptr")}
    is_csc = get_anndata_encoding(node) == "csc_matrix"
    shape = _get_matrix_shape(node)
    source = CsrSource(**arrays, shape=shape[::-1] if is_csc else shape, name=_get_name(node))
    source.locations = _get_locations(node)
    return stage_csc_matrix(source) if is_csc else source


def _open_matrix(root: Any, path: str, options: ReadOptions) -> Rows:
    """Return the rows of a matrix, with gene names if its columns are genes."""
    path = path or "X"
    if path not in root:
        raise InputError(
            f"{_get_name(root)} has no {path}. Add one of its matrices to the path: "
            f"{format_array_shapes(list_anndata_matrices(root))}."
        )
    var_path = _get_var_path(path)
    if var_path is None or var_path not in root:
        return _open_unnamed_matrix(root[path], options)
    options.check_supported("an AnnData matrix", "features")
    mask_path = parse_mask_path(options.requested_features)
    if mask_path:
        # Select by name, since `raw/X` may have other genes than `var`, or another order.
        mask = _read_gene_mask(root, mask_path)
        gene_names = read_anndata_index(root[posixpath.dirname(mask_path)])
        options = replace(options, features=np.compress(mask, gene_names))
    source = make_matrix_source(root[path])
    return open_array_with_names(source, read_anndata_index(root[var_path]), options)


def _open_unnamed_matrix(node: Any, options: ReadOptions) -> Rows:
    """Return the rows of a matrix or a dataframe whose columns are not genes."""
    name = _get_name(node)
    if parse_mask_path(options.features):
        raise InputError(f"{name} has no genes to select. Use X or one of the layers.")
    if get_anndata_encoding(node) != "dataframe":
        return open_array(make_matrix_source(node), options)

    def get_exclusion_reason(column_name: str) -> str:
        column = node[column_name]
        return "" if _is_array(column) and column.dtype.kind in "biuf" else "not plain numbers"

    options.check_supported("an AnnData dataframe", "features")
    schema = options.select_features(list(node.attrs["column-order"]), get_exclusion_reason, name)
    for column_name in filter(get_exclusion_reason, schema.used):
        raise InputError(f"The column {column_name!r} of {name} does not hold plain numbers.")
    columns = [_make_array_source(node[column_name]) for column_name in schema.used]
    source = ColumnStackedSource(columns, _get_locations(node))
    return Rows(source, feature_names=schema.used, choice=schema)


def _is_array(node: Any) -> bool:
    return hasattr(node, "dtype")


def _make_array_source(array: Any) -> Source:
    if isinstance(array, zarr.Array):
        return ZarrSource(array)
    from daskcluster.io.readers.hdf5 import Hdf5Source

    return Hdf5Source(array)


def _get_locations(node: Any) -> tuple[str, ...]:
    if isinstance(node, ZarrNode):
        return get_node_locations(node)
    return (Location.from_url(node.file.filename).url,)


def _get_name(node: Any) -> str:
    if isinstance(node, ZarrNode):
        return get_node_name(node)
    return f"{node.file.filename}{node.name}".rstrip("/")


def _get_matrix_shape(node: Any) -> tuple[int, ...]:
    if get_anndata_encoding(node) == "dataframe":
        index = node[node.attrs["_index"]]
        values = index if _is_array(index) else index["values"]
        return values.shape[0], len(node.attrs["column-order"])
    return node.shape if _is_array(node) else tuple(map(int, node.attrs["shape"]))


def read_anndata_index(dataframe: Any) -> list[str]:
    """Return the index of `obs` or `var`, made unique."""
    return make_names_unique(read_anndata_column(dataframe[dataframe.attrs["_index"]]).data)


def make_names_unique(index: Iterable[Any]) -> list[str]:
    """Return the names as `AnnData.var_names_make_unique` changes them.

    Each repetition of a name gets the next suffix "-1", "-2", ... that gives an unused name.
    """
    stored_names = list(map(str, index))
    reserved_names = set(stored_names)
    next_suffixes: dict[str, int] = {}
    names = []
    for name in stored_names:
        if name not in next_suffixes:
            next_suffixes[name] = 1
            names.append(name)
            continue
        while f"{name}-{next_suffixes[name]}" in reserved_names:
            next_suffixes[name] += 1
        names.append(f"{name}-{next_suffixes[name]}")
        reserved_names.add(names[-1])
    return names


def get_obs_column(node: ZarrNode, name: str) -> Any:
    """Return the Zarr node of the column `name` of `obs`, in the store that contains `node`."""
    root, _ = find_anndata_root(node)
    if root is None:
        raise InputError(f"{get_node_name(node)} is not an AnnData store, so it has no obs.")
    return _find_obs_column(root, name)


def read_h5ad_obs_column(file: Location, name: str) -> np.ma.MaskedArray:
    """Load the column `name` of `obs` from an `.h5ad` file."""
    from daskcluster.io.readers.hdf5 import open_hdf5_file

    with open_hdf5_file(file) as root:
        return read_anndata_column(_find_obs_column(root, name))


def _find_obs_column(root: Any, name: str) -> Any:
    column_names = list(root["obs"].attrs["column-order"])
    (index,) = resolve_feature_indices(name, column_names, f"The obs of {_get_name(root)}")
    return root["obs"][column_names[index]]


def _get_var_path(matrix_path: str) -> str | None:
    """Return the path of the dataframe that describes the columns of a matrix, if there is one."""
    if matrix_path == "raw/X":
        return "raw/var"
    if matrix_path == "X" or "layers/" in matrix_path:
        return "var"
    return None


def parse_mask_path(features: Any) -> str | None:
    """Return `features` if it names a column of `var`, such as "var/highly_variable", or None.

    A list or tuple of one such path gives that path.
    """
    if isinstance(features, list | tuple) and len(features) == 1:
        (features,) = features
    if isinstance(features, str) and features.startswith(("var/", "raw/var/")):
        return features
    return None


def read_anndata_column(column: Any) -> np.ma.MaskedArray:
    """Return the values of a plain, categorical or nullable column, with its nulls masked."""
    if get_anndata_encoding(column) == "categorical":
        codes = column["codes"][:]
        return np.ma.array(read_anndata_column(column["categories"]).data[codes], mask=codes < 0)
    if not _is_array(column):
        return np.ma.array(read_anndata_column(column["values"]).data, mask=column["mask"][:])
    is_hdf5_text = hasattr(column, "asstr") and column.dtype.kind in "OS"
    return np.ma.array(np.asarray((column.asstr() if is_hdf5_text else column)[:]))


def _read_gene_mask(root: Any, path: str) -> np.ndarray:
    """Return the boolean column at `path`, with False for null values."""
    var_path, name = posixpath.split(path)
    column_names = list(root[var_path].attrs["column-order"]) if var_path in root else []
    if name not in column_names:
        raise InputError(
            f"There is no {path}. The columns of {var_path} are {format_list(column_names)}."
        )
    column = read_anndata_column(root[path])
    if column.dtype != np.bool_:
        raise InputError(f"{path} must be a boolean column to select genes.")
    return column.filled(fill_value=False)
