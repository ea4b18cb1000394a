"""Moving a complete temporary output onto its target, and recovering from an interrupted move.

A write uses up to three temporary siblings of its target, each named ``TARGET.ROLE-WRITE_ID``:

``new``
    The temporary output, which receives the data.
``old``
    The backup: the previous output, between the two renames that swap it with the temporary
    output.
``deleted``
    A directory that is being removed.

An object store cannot rename, so a remote directory is copied over its target instead. A marker in
the target identifies the temporary output until the copy is complete.

The functions that change a target require its lock, except `resolve_input_location`, which
acquires it.
"""

import contextlib
import os
import re
import shutil
import uuid
from collections.abc import Collection
from typing import Any, Literal, NamedTuple

from daskcluster.errors import InputError
from daskcluster.io.storage.location import Location
from daskcluster.io.storage.locks import lock_location
from daskcluster.io.storage.metadata import get_metadata, get_write_id
from daskcluster.io.storage.ownership import find_foreign_entry, open_node_if_valid
from daskcluster.runtime import translate_storage_errors

#: The file in a remote directory whose copy is incomplete. Parquet readers ignore such names.
INCOMPLETE_MARKER = "_daskcluster_incomplete"

_WRITE_ID_LENGTH = 32
# Format 1 used suffixes of 8 digits.
_TEMPORARY_NAME_PATTERN = re.compile(
    r"(?P<target>.+)\.(?P<role>new|old|deleted)-(?P<write_id>[0-9a-f]{8,32})"
)


class _Temporary(NamedTuple):
    """An existing file or directory that has the name of a temporary sibling."""

    location: Location
    target_name: str
    role: str
    write_id: str


class _Swap(NamedTuple):
    """The two siblings that a writer leaves if it is killed between the renames of a swap."""

    temporary_output: Location
    backup: Location


def get_temporary_location(
    target: Location, role: Literal["new", "old", "deleted"], write_id: str
) -> Location:
    """Return the temporary sibling of `target` that has this role in the write `write_id`."""
    return target.with_name(f"{target.name}.{role}-{write_id}")


def replace_target(temporary_output: Location, target: Location, write_id: str) -> None:
    """Move `temporary_output` onto `target`, and remove the temporary siblings of all other writes.

    `write_id` identifies the write of `temporary_output`. The caller checks that `target` may be
    replaced.
    """
    is_directory = temporary_output.is_dir()
    if is_directory and not target.is_local and not target.is_file():
        _replace_remote_directory(temporary_output, target, INCOMPLETE_MARKER, write_id.encode())
    elif not target.exists():
        temporary_output.move_to(target)
    elif not is_directory and not target.is_dir():  # One file replaces another atomically.
        _copy_permissions(target, temporary_output)
        temporary_output.move_to(target)
    else:
        backup = get_temporary_location(target, "old", write_id)
        _swap_with_backup(temporary_output, target, backup)
        remove_atomically(backup, target)
    remove_temporaries(target)


def replace_remote_store(
    temporary_output: Location, target: Location, incomplete_zarr_json: bytes
) -> None:
    """Copy a complete temporary Zarr output over `target`, and remove other writes' temporaries.

    `incomplete_zarr_json` is the temporary output's ``zarr.json`` from before it was marked
    complete. It serves as the marker, so readers reject the target during the copy.
    """
    _replace_remote_directory(temporary_output, target, "zarr.json", incomplete_zarr_json)
    remove_temporaries(target)


def _replace_remote_directory(
    temporary_output: Location, target: Location, marker_name: str, marker_content: bytes
) -> None:
    """Copy `temporary_output` over `target`, and then remove `temporary_output`.

    The marker file in `target` names the temporary output until the copy is complete.
    """
    # A storage error's message continues with "cannot be reached".
    with translate_storage_errors(f"The result is complete at {temporary_output}, but {target}"):
        (target / marker_name).write_bytes(marker_content)
        _finish_remote_copy(temporary_output, target)


def _finish_remote_copy(temporary_output: Location, target: Location) -> None:
    """Copy `temporary_output` over a marked target, replacing its content, and remove the source.

    An interrupted call is safe to repeat.
    """
    marker = target / INCOMPLETE_MARKER
    has_marker_file = marker.exists()
    target.remove(except_name=INCOMPLETE_MARKER if has_marker_file else "zarr.json")
    temporary_output.copy_to(target)  # It replaces `zarr.json` last.
    if has_marker_file:
        target.fs.rm_file(marker.url)
    temporary_output.remove()


def _swap_with_backup(temporary_output: Location, target: Location, backup: Location) -> None:
    """Rename `target` to `backup`, then `temporary_output` to `target`.

    Restore the target on failure.
    """
    _copy_permissions(target, temporary_output)
    try:
        target.move_to(backup)
        temporary_output.move_to(target)
    except BaseException:
        if backup.exists() and not target.exists():
            backup.move_to(target)
        raise


def _copy_permissions(source: Location, destination: Location) -> None:
    """Copy the local mode bits, if both are files or both are directories."""
    if source.is_local and os.path.isdir(source.url) == os.path.isdir(destination.url):
        shutil.copymode(source.url, destination.url)


def remove_temporaries(target: Location, write_ids: Collection[str] | None = None) -> None:
    """Remove the temporary siblings of `target` that belong to `write_ids`.

    None selects all writes. A writer that still uses a removed sibling fails.
    """
    for temporary in _list_temporaries(target):
        is_selected = write_ids is None or temporary.write_id in write_ids
        # A shorter suffix may be part of a user's own name, as in `result.old-20240101`.
        if is_selected and len(temporary.write_id) == _WRITE_ID_LENGTH:
            remove_atomically(temporary.location, target)


def remove_atomically(location: Location, target: Location) -> None:
    """Remove `location`, which is `target` or one of its temporary siblings, if it exists.

    A local directory is renamed first, so no reader or running task sees it partly deleted. An
    object store has no atomic removal: see `Location.remove`.
    """
    with contextlib.suppress(FileNotFoundError):
        if location.is_local and os.path.isdir(location.url):
            renamed_location = get_temporary_location(target, "deleted", uuid.uuid4().hex)
            location.move_to(renamed_location)
            location = renamed_location
        location.remove()


def recover_target(target: Location) -> None:
    """Finish a replacement of `target` interrupted after its temporary output was complete."""
    temporary_output = find_partly_copied_temporary_output(target)
    if temporary_output is not None:
        _finish_remote_copy(temporary_output, target)
        return
    swap = _find_interrupted_swap(target)
    if swap is not None:
        swap.temporary_output.move_to(target)
        remove_atomically(swap.backup, target)
        remove_temporaries(target)


def find_partly_copied_temporary_output(target: Location) -> Location | None:
    """Return the complete temporary output whose copy over `target` was interrupted, or None."""
    if target.is_local:
        return None
    marker = target / INCOMPLETE_MARKER
    if marker.exists():
        temporary_output = get_temporary_location(target, "new", marker.read_bytes().decode())
        return temporary_output if temporary_output.exists() else None
    node = open_node_if_valid(target)
    write_id = get_write_id(node)
    if write_id is None or get_metadata(node)["complete"]:
        return None
    temporary_output = get_temporary_location(target, "new", write_id)
    return temporary_output if _is_complete_store(temporary_output, target) else None


def _find_interrupted_swap(target: Location) -> _Swap | None:
    """Return the temporary output and the backup of a swap that stopped between its renames."""
    if target.exists():
        return None
    temporaries = _list_temporaries(target)
    backups = [temporary for temporary in temporaries if temporary.role == "old"]
    temporary_outputs = [temporary for temporary in temporaries if temporary.role == "new"]
    for backup in backups:
        for temporary_output in temporary_outputs:
            swap = _Swap(temporary_output.location, backup.location)
            if len(backup.write_id) == _WRITE_ID_LENGTH:
                is_same_write = temporary_output.write_id == backup.write_id
            else:  # Format 1 gave the two unrelated suffixes, so their content must identify them.
                is_same_write = all(_is_complete_store(location, target) for location in swap)
            if is_same_write:
                return swap
    return None


def _is_complete_store(location: Location, target: Location) -> bool:
    """Return whether `location` is a complete Zarr output for `target`, without foreign files."""
    metadata = get_metadata(open_node_if_valid(location))
    if not metadata.get("complete") or metadata.get("name") != target.name:
        return False
    return find_foreign_entry(location) is None


def list_temporary_output_targets(directory: Location) -> set[str]:
    """Return the names of the targets in `directory` that have a temporary output."""
    temporaries = _list_directory_temporaries(directory)
    return {temporary.target_name for temporary in temporaries if temporary.role == "new"}


def _list_temporaries(target: Location) -> list[_Temporary]:
    """Return the temporary siblings of `target`: none if its directory cannot be listed."""
    directory = target.parent
    if directory is None:
        return []
    try:
        temporaries = _list_directory_temporaries(directory)
    except FileNotFoundError, NotADirectoryError, PermissionError:
        return []
    return [temporary for temporary in temporaries if temporary.target_name == target.name]


def _list_directory_temporaries(directory: Location) -> list[_Temporary]:
    """Return the temporary siblings of all targets in `directory`, sorted by name."""
    temporaries = []
    for name in sorted(directory.list_names()):
        match = _TEMPORARY_NAME_PATTERN.fullmatch(name)
        if match:
            temporaries.append(
                _Temporary(directory / name, match["target"], match["role"], match["write_id"])
            )
    return temporaries


def resolve_input_location(
    path: str | os.PathLike[str] | Location, storage_options: dict[str, Any] | None = None
) -> Location:
    """Return the location of a path to read, after recovering it from an interrupted swap.

    If a local path is absent because a writer was killed while it swapped that path, or a
    directory that contains it, complete the swap first. Raises `InputError` if that fails.
    """
    location = Location.from_url(path, storage_options)
    if not location.is_local or location.exists():
        return location
    target = location  # It becomes the outermost absent directory.
    for parent in location.iter_parents():
        if parent.exists():
            break
        target = parent
    swap = _find_interrupted_swap(target)
    if swap is not None:
        try:
            with lock_location(target):
                recover_target(target)
        except OSError as error:
            raise InputError(
                f"The replacement of {target} was interrupted and cannot be completed "
                f"({error.strerror}). The new result is at {swap.temporary_output}."
            ) from error
    return location
