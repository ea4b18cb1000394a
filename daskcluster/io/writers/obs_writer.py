"""Adding labels to an AnnData store, as a categorical column of ``obs``.

In AnnData's on-disk format, a categorical column is a group with the arrays ``codes`` and
``categories``. anndata reads only the columns that the attribute ``column-order`` of ``obs`` lists,
so a temporary output inside ``obs`` does not affect readers.
"""

import functools
import json
import os
import re
import uuid
from typing import Any

import dask.array as da
import numpy as np
import zarr

from daskcluster.constants import MISSING, NOISE
from daskcluster.data import list_chunk_regions
from daskcluster.engine import choose_chunk_shape, write_chunks
from daskcluster.errors import InputError, OutputError
from daskcluster.io.readers import find_anndata_root, read_anndata_index
from daskcluster.io.storage import (
    WRITER_SIGNATURE,
    Location,
    describe_chunk_layout,
    get_write_id,
    list_temporary_output_targets,
    lock_location,
    make_incomplete_attributes,
    mark_complete,
    recover_target,
    replace_target,
)
from daskcluster.io.writers.transactions import (
    TemporaryOutput,
    begin_write,
    translate_takeover_errors,
)
from daskcluster.io.writers.zarr_writer import ignore_zarr_spec_warnings, write_region
from daskcluster.runtime import is_resumed_write, with_context

_CODE_DTYPE = np.dtype(np.int32)
_MISSING_CODE = -1
_COLUMN_NAME_PATTERN = re.compile(r"[^\W_][\w .+=-]*")
# Zarr format 2 has no separate checksum codec, so both formats use that of Zstandard.
_COMPRESSORS_BY_ZARR_FORMAT = {
    2: {"id": "zstd", "level": 0, "checksum": True},
    3: {"name": "zstd", "configuration": {"level": 0, "checksum": True}},
}


@with_context
def to_obs(
    labels: Any,
    store: str | os.PathLike[str],
    name: str,
    *,
    overwrite: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> None:
    """Add labels to an AnnData store as the categorical column `obs[name]`.

    The categories are "0", "1" and so on, and "-1" if there is noise. A row with the label
    `MISSING` gets no category. Concurrent calls may add different columns to one store.

    Parameters
    ----------
    labels : NumPy array, Dask array or Series of shape (n_obs,)
        One integer for each observation. The index of a Series must equal that of `obs`, unless
        it consists of integers.
    store : path or URL
        The AnnData Zarr store, or a matrix in it.
    name : str
        The name of the column.
    overwrite : bool, default=False
        Whether to replace a column that daskcluster has written, once the new one is complete.
        Other columns are never replaced.
    storage_options : dict, optional
        Options for the fsspec file system of a URL.

    Raises
    ------
    InputError
        If `store` is not AnnData, `name` is invalid, or `labels` does not match the observations.
    OutputError
        If the column exists and may not be replaced.
    """
    has_named_index = hasattr(labels, "iloc") and labels.index.dtype.kind not in "iu"
    obs_names = list(labels.index) if has_named_index else None
    if not isinstance(labels, da.Array):
        labels = np.asarray(labels)
    if labels.ndim != 1 or labels.dtype.kind not in "iu":
        raise InputError(
            "labels must be a one-dimensional array of integers, but has the dtype "
            f"{labels.dtype} and the shape {labels.shape}."
        )
    location = Location.from_url(store, storage_options)
    root = check_obs_column(location, name, len(labels), overwrite=overwrite)
    obs = _open_obs(root)
    if obs_names is not None and obs_names != read_anndata_index(obs):
        raise InputError(
            f"The index of labels has other observations than {root}, or has them in another "
            "order. Reindex the Series by obs_names."
        )
    column = root / "obs" / name
    with begin_write(column) as temporary_output:
        with translate_takeover_errors(temporary_output, column):
            _write_categorical(temporary_output, labels, obs.metadata.zarr_format)
        # The lock also guards `column-order` and the consolidated metadata, which columns share.
        with lock_location(root / "obs"):
            _check_column_replaceable(root, name, overwrite=overwrite)
            replace_target(temporary_output.location, column, temporary_output.write_id)
            _register_column(root, name)


def check_obs_column(location: Location, name: str, n_rows: int, *, overwrite: bool) -> Location:
    """Check that a column of `n_rows` labels can be added to ``obs``, and return the store's root.

    `location` is an AnnData store or a node in it. Interrupted commits of any column are completed
    first. Raises `InputError` or `OutputError` if the column cannot be added.
    """
    root = _find_store_root(location)
    obs = _open_obs(root)
    n_obs = _count_observations(obs)
    if n_rows != n_obs:
        raise InputError(f"There are {n_rows:,} labels, but {root} has {n_obs:,} observations.")
    if not _COLUMN_NAME_PATTERN.fullmatch(name) or name in ("zarr.json", obs.attrs["_index"]):
        raise InputError(
            f"{name!r} cannot be the name of a new column of obs. A name starts with a letter or "
            "a digit, may also contain spaces and _ . + = -, and differs from the index's name."
        )
    _recover_columns(root)
    _check_column_replaceable(root, name, overwrite=overwrite)
    return root


def _find_store_root(location: Location) -> Location:
    """Return the root of the AnnData store that contains `location`, or raise `InputError`."""
    node = location.open_node()
    root_group, node_path = (None, "") if node is None else find_anndata_root(node)
    if root_group is None:
        raise InputError(f"{location} is not an AnnData store, or part of one.")
    if not node_path:
        return location
    return list(location.iter_parents())[node_path.count("/")]


def _open_obs(root: Location) -> Any:
    """Open the group ``obs`` for writing. Consolidated metadata is ignored, as it may be stale."""
    return zarr.open_group((root / "obs").store, mode="r+", use_consolidated=False)


def _count_observations(obs: Any) -> int:
    """Return the length of the index of ``obs``, which is an array, nullable or categorical."""
    index = obs[obs.attrs["_index"]]
    if not isinstance(index, zarr.Array):
        index = index["values"] if "values" in index else index["codes"]
    return index.shape[0]


def _recover_columns(root: Location) -> None:
    """Complete the commit of every column whose writer was killed while committing."""
    column_names = list_temporary_output_targets(root / "obs")
    if not column_names:
        return
    with lock_location(root / "obs"):
        for name in column_names:
            recover_target(root / "obs" / name)
            _register_column(root, name)


def _check_column_replaceable(root: Location, name: str, *, overwrite: bool) -> None:
    """Raise `OutputError` unless the column is absent, or is an output that may be replaced.

    A job that resumes from a checkpoint may replace its own column without `overwrite`.
    """
    column = root / "obs" / name
    if not column.exists():
        return
    node = column.open_node()
    if node is None or WRITER_SIGNATURE not in node.attrs:
        raise OutputError(
            f"{root} has a column {name!r} in obs that was written or rewritten by another "
            "program, so it is never replaced. Choose another name."
        )
    write_id = get_write_id((column / "codes").open_node())
    if not overwrite and not is_resumed_write(write_id):
        raise OutputError(
            f"{root} has a column {name!r} in obs. To replace it, use overwrite=True (--overwrite)."
        )


def _write_categorical(temporary_output: TemporaryOutput, labels: Any, zarr_format: Any) -> None:
    """Write `labels` as a categorical column at `temporary_output`.

    The categories are unknown until all labels are computed. So the labels are written to
    ``codes`` unchanged, and are then replaced there by their indices among the categories.
    """
    group = zarr.create_group(
        temporary_output.location.store,
        zarr_format=zarr_format,
        attributes=_make_encoding_attributes("categorical")
        | {"ordered": False, WRITER_SIGNATURE: True},
    )
    array_options: dict[str, Any] = {
        "compressors": _COMPRESSORS_BY_ZARR_FORMAT[zarr_format],
        "config": {"write_empty_chunks": True},
    }
    chunk_shape = choose_chunk_shape(labels)
    chunk_layout = describe_chunk_layout(labels.shape, chunk_shape, _CODE_DTYPE, _MISSING_CODE)
    codes = group.create_array(
        "codes",
        shape=labels.shape,
        chunks=chunk_shape,
        dtype=_CODE_DTYPE,
        fill_value=_MISSING_CODE,  # So that anndata does not read a deleted chunk as a category
        attributes=_make_encoding_attributes("array")
        | make_incomplete_attributes("array", temporary_output.write_id, chunk_layout=chunk_layout),
        **array_options,
    )
    write_chunks(
        labels, chunk_shape, functools.partial(write_region, temporary_output.get_member("codes"))
    )
    categories = _encode_labels_in_place(codes)
    with ignore_zarr_spec_warnings():
        category_names = group.create_array(
            "categories",
            shape=categories.shape,
            dtype=str,
            attributes=_make_encoding_attributes("string-array"),
            **array_options,
        )
        category_names[:] = categories.astype(str)
    mark_complete(codes)


def _make_encoding_attributes(encoding_type: str) -> dict[str, Any]:
    """Return the attributes by which anndata chooses the reader of an element."""
    return {"encoding-type": encoding_type, "encoding-version": "0.2.0"}


def _encode_labels_in_place(array: Any) -> np.ndarray:
    """Replace the labels in a Zarr array by category codes, and return the sorted categories.

    `NOISE` is a category. `MISSING` and all lower labels get `_MISSING_CODE`.
    """
    regions = list_chunk_regions(array.shape, array.chunks)
    distinct_labels = functools.reduce(np.union1d, (np.unique(array[region]) for region in regions))
    categories = distinct_labels[distinct_labels >= NOISE]
    for region in regions:
        labels = array[region]
        codes = np.searchsorted(categories, labels)
        array[region] = np.where(labels <= MISSING, _MISSING_CODE, codes)
    return categories


def _register_column(root: Location, name: str) -> None:
    """Add a committed column to ``column-order`` and to the consolidated metadata."""
    obs = _open_obs(root)
    if name in obs:
        obs.attrs["column-order"] = list(dict.fromkeys([*obs.attrs["column-order"], name]))
        _update_consolidated_metadata(root, name, obs.metadata.zarr_format)


def _update_consolidated_metadata(root: Location, name: str, zarr_format: int) -> None:
    """Update ``obs`` and the column `name` in the store's consolidated metadata, if it has any.

    anndata reads that metadata instead of the nodes' own. The JSON is edited directly, because
    `zarr.consolidate_metadata` rebuilds all of it, and fails on any dtype in ``uns`` that Zarr
    does not know.
    """
    file = root / ("zarr.json" if zarr_format == 3 else ".zmetadata")
    document = json.loads(file.read_bytes()) if file.exists() else {}
    consolidated = document.get("consolidated_metadata") if zarr_format == 3 else document
    if not consolidated:
        return
    column_path = f"obs/{name}"
    entries = {
        key: entry
        for key, entry in consolidated["metadata"].items()
        if not f"{key}/".startswith(f"{column_path}/")
    }
    for node_path in ("obs", column_path, f"{column_path}/categories", f"{column_path}/codes"):
        entries |= _read_metadata_entries(root, node_path, zarr_format)
    # Zarr expects the members of a group to be consecutive.
    sorted_keys = sorted(entries, key=lambda key: (key.count("/"), key.split("/")))
    consolidated["metadata"] = {key: entries[key] for key in sorted_keys}
    temporary_file = file.with_name(f"{file.name}.{uuid.uuid4().hex}.partial")
    temporary_file.write_bytes(json.dumps(document).encode())
    file.fs.mv(temporary_file.url, file.url)


def _read_metadata_entries(root: Location, node_path: str, zarr_format: int) -> dict[str, Any]:
    """Read a node's metadata files, under the keys that they have in consolidated metadata."""
    if zarr_format == 3:
        files_by_key = {node_path: root / node_path / "zarr.json"}
    else:
        keys = [f"{node_path}/{file_name}" for file_name in (".zarray", ".zattrs", ".zgroup")]
        files_by_key = {key: root / key for key in keys}
    return {
        key: json.loads(file.read_bytes()) for key, file in files_by_key.items() if file.exists()
    }
