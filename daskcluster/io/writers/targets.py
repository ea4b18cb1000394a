"""Checking that a target can be written without destroying an input or a user's files."""

import os
import re
from collections.abc import Iterable

import zarr

from daskcluster.errors import OutputError
from daskcluster.io.storage import (
    Location,
    find_foreign_entry,
    find_partly_copied_temporary_output,
    get_metadata,
    lock_location,
    open_node_if_valid,
    read_write_id,
    recover_target,
    resolve_input_location,
)
from daskcluster.runtime import is_resumed_write

_MAX_NAME_BYTES = 214  # File systems allow 255, and a temporary sibling's suffix takes 41.
_FSSPEC_SYNTAX_PATTERN = re.compile(r"[*?[]|::")
_ZARR_METADATA_NAMES = ("zarr.json", ".zarray", ".zgroup")
_FOREIGN_SUFFIXES = (
    *(".arrow", ".feather", ".geojson", ".gpkg", ".gz", ".h5", ".h5ad", ".hdf5", ".json"),
    *(".xlsm", ".npy", ".npz", ".png", ".shp", ".tif", ".tiff", ".xls", ".xlsx", ".zip", ".zst"),
    *(".bvecs", ".fbin", ".fvecs", ".i8bin", ".u8bin"),
)


def has_foreign_suffix(path: str) -> bool:
    """Return whether `path` names a file format in which results are not written.

    Such an output is refused, instead of becoming a Zarr directory with a misleading name.
    """
    return path.lower().endswith(_FOREIGN_SUFFIXES)


def check_target(target: Location, *, overwrite: bool, inputs: Iterable[str] = ()) -> None:
    """Raise `OutputError` if a write to `target` would be rejected. Call it before a long job.

    `inputs` lists the URLs that the job reads. An interrupted commit of `target` is completed.
    """
    check_target_path(target, inputs)
    if find_partly_copied_temporary_output(target):
        with lock_location(target):
            recover_target(target)
    check_replaceable(resolve_input_location(target), overwrite=overwrite)


def check_target_path(target: Location, inputs: Iterable[str]) -> None:
    """Raise `OutputError` if `target` overlaps one of the URLs in `inputs`, or cannot be created.

    A path inside an AnnData store, a Zarr array or a member of another output is rejected too.
    """
    if not target.is_local and _FSSPEC_SYNTAX_PATTERN.search(target.url):
        raise OutputError(
            f"The output URL {target} contains *, ?, [ or ::, which fsspec interprets as a glob "
            "or a chained URL. Choose another output."
        )
    if target.is_local and len(os.fsencode(target.name)) > _MAX_NAME_BYTES:
        raise OutputError(f"The name of {target} exceeds {_MAX_NAME_BYTES} bytes. Shorten it.")
    for url in dict.fromkeys(inputs):
        if target.contains(url) or Location(url).contains(target.url):
            raise OutputError(
                f"The output {target} overlaps the input {url}. Choose another output."
            )
    child = target
    for parent in target.iter_parents():
        _check_parent(target, parent, child.name)
        child = parent
    if target.is_local:
        _check_write_permission(target)


def _check_parent(target: Location, parent: Location, child_name: str) -> None:
    """Raise `OutputError` if a write below ``parent / child_name`` would corrupt `parent`."""
    is_zarr = any((parent / name).exists() for name in _ZARR_METADATA_NAMES)
    node = parent.open_node() if is_zarr else None
    if node is not None and node.attrs.get("encoding-type") == "anndata":
        raise OutputError(
            f"The output {target} would corrupt the AnnData store {parent}. Choose an output "
            "outside it, or add labels with to_obs (--obs)."
        )
    if parent.is_file() or isinstance(node, zarr.Array):
        raise OutputError(
            f"The output {target} lies inside the file or Zarr array {parent}. "
            "Choose another output."
        )
    if child_name in get_metadata(node).get("members", ()):
        raise OutputError(
            f"The output {target} is a member of the result {parent}, whose members cannot be "
            "replaced individually. Choose another output."
        )


def _check_write_permission(target: Location) -> None:
    """Raise `OutputError` if a local target or its nearest existing directory is read-only."""
    directory = next(parent for parent in target.iter_parents() if parent.exists())
    for location in (directory, target):
        if location.exists() and not os.access(location.url, os.W_OK):
            raise OutputError(f"{target} cannot be written: {location} is read-only.")


def check_replaceable(target: Location, *, overwrite: bool) -> bool:
    """Raise `OutputError` unless `target` is absent, empty or an output that may be replaced.

    Return whether it holds an output that the write will replace. A job that resumes from a
    checkpoint may replace its own earlier output without `overwrite`.
    """
    if not target.exists() or (target.is_dir() and not target.list_names()):
        return False
    foreign_entry = find_foreign_entry(target)
    if foreign_entry is not None:
        raise OutputError(
            f"{foreign_entry} exists and is not a daskcluster result, so it is never replaced. "
            "Choose another output, or remove it yourself."
        )
    # An array that a user derives from a result inherits its attribute, but not its name.
    recorded_name = get_metadata(open_node_if_valid(target)).get("name")
    if recorded_name not in (None, target.name):
        raise OutputError(
            f"{target} is a copy of the result {recorded_name!r} and may have been changed, so it "
            "is never replaced. Choose another output, or remove it yourself."
        )
    if not overwrite and not is_resumed_write(read_write_id(target)):
        raise OutputError(f"{target} exists. To replace it, use overwrite=True (--overwrite).")
    if target.url.startswith(("s3://", "s3a://")) and target.parent is None:
        raise OutputError(
            f"{target} is the root of a bucket, which is never replaced. Empty it first."
        )
    return True
