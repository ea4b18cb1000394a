"""Writes that either commit a complete output or leave the target as it was.

A write has three steps:

1. Under the target's lock, complete any interrupted commit, and check that the target may be
   replaced.
2. Without the lock, fill a private temporary output beside the target.
3. Under the lock again, repeat the check and commit: move the temporary output onto the target,
   and remove the temporary outputs of all other writes.

So of several concurrent writes to one target, the first to commit succeeds. The others find their
temporary output removed, which this module calls a *takeover*, and raise `OutputError`.
"""

import contextlib
import errno
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

import zarr

from daskcluster.errors import ClusterError, OutputError
from daskcluster.io.storage import (
    Location,
    find_partly_copied_temporary_output,
    get_metadata,
    get_temporary_location,
    get_write_id,
    lock_location,
    mark_complete,
    open_node_if_valid,
    read_write_id,
    recover_target,
    remove_atomically,
    remove_temporaries,
    replace_remote_store,
    replace_target,
    write_sidecar,
)
from daskcluster.io.writers.targets import check_replaceable, check_target_path
from daskcluster.runtime import get_active_checkpoint, translate_storage_errors


class TemporaryOutput(NamedTuple):
    """The location that a write fills, and the identifier that its nodes carry."""

    location: Location
    write_id: str

    def get_member(self, name: str) -> TemporaryOutput:
        """Return the temporary output of the group member `name`, with the same `write_id`."""
        return TemporaryOutput(self.location / name, self.write_id)


@contextlib.contextmanager
def write_store_atomically(
    target: Location,
    create_root: Callable[[TemporaryOutput], None],
    inputs: Iterable[str],
    *,
    overwrite: bool,
) -> Iterator[TemporaryOutput]:
    """Yield an incomplete Zarr node to fill, and commit it to `target` on success.

    Parameters
    ----------
    target : Location
        Where the complete store is moved.
    create_root : callable
        Writes the root node's metadata, marked incomplete, at the temporary output that it is
        given. A new target gets that metadata at once, as a placeholder that makes other writers
        fail early.
    inputs : iterable of str
        The URLs that `target` must not overlap.
    overwrite : bool
        Whether to replace an existing daskcluster output.
    """
    check_target_path(target, inputs)
    with begin_write(target) as temporary_output:
        with lock_location(target):
            recover_target(target)
            is_replacing = check_replaceable(target, overwrite=overwrite)
            if not is_replacing:
                placeholder = TemporaryOutput(target, temporary_output.write_id)
                if _requires_write_in_place(target):
                    temporary_output = placeholder
                create_root(placeholder)
            if temporary_output.location != target:
                create_root(temporary_output)
        with translate_takeover_errors(temporary_output, target):
            yield temporary_output
        with lock_location(target):
            _commit_store(temporary_output, target, overwrite=overwrite)


def _requires_write_in_place(target: Location) -> bool:
    """Return whether a temporary output could not be moved onto `target`, which is absent or empty.

    An existing local directory may be a mount point, and the root of a bucket has no siblings.
    """
    return target.exists() if target.is_local else target.parent is None


def _commit_store(temporary_output: TemporaryOutput, target: Location, *, overwrite: bool) -> None:
    """Mark a filled temporary Zarr output complete, and move it onto `target`.

    The caller holds the lock. Raises `OutputError` after a takeover, or if `target` may no longer
    be replaced.
    """
    if get_write_id(temporary_output.location.open_node()) != temporary_output.write_id:
        raise make_takeover_error(target)
    is_in_place = temporary_output.location == target
    if not is_in_place:
        is_own_placeholder = get_write_id(open_node_if_valid(target)) == temporary_output.write_id
        check_replaceable(target, overwrite=overwrite or is_own_placeholder)
    incomplete_zarr_json = (temporary_output.location / "zarr.json").read_bytes()
    mark_complete(zarr.open(temporary_output.location.store, mode="r+"), name=target.name)
    if is_in_place:
        remove_temporaries(target)
    elif target.is_local or target.is_file():
        replace_target(temporary_output.location, target, temporary_output.write_id)
    else:
        replace_remote_store(temporary_output.location, target, incomplete_zarr_json)


@contextlib.contextmanager
def write_file_atomically(
    target: Location, inputs: Iterable[str], *, overwrite: bool, has_sidecar: bool = False
) -> Iterator[TemporaryOutput]:
    """Yield a temporary output for a file or a directory, and move it to `target` on success.

    The caller must create ``temporary_output.location``. `inputs` lists the URLs that `target` must
    not overlap, and `overwrite` allows replacing a daskcluster output. With `has_sidecar`, a
    sidecar file records that daskcluster wrote the output. Otherwise, its own metadata must.
    """
    check_target_path(target, inputs)
    with begin_write(target) as temporary_output:
        with lock_location(target):
            recover_target(target)
            check_replaceable(target, overwrite=overwrite)
        yield temporary_output
        with lock_location(target):
            check_replaceable(target, overwrite=overwrite)
            if not temporary_output.location.exists():
                raise make_takeover_error(target)
            if has_sidecar:
                write_sidecar(temporary_output.location, target, temporary_output.write_id)
            replace_target(temporary_output.location, target, temporary_output.write_id)


@contextlib.contextmanager
def begin_write(target: Location) -> Iterator[TemporaryOutput]:
    """Yield the temporary output of a new write, and roll the write back if the `with` body raises.

    It creates the parent directories of a local `target`, but neither creates nor commits the
    temporary output. A full disk raises `OutputError`. The active checkpoint records the write, so
    that a resumed job recognizes its own output.
    """
    write_id = uuid.uuid4().hex
    checkpoint = get_active_checkpoint()
    if checkpoint is not None:
        checkpoint.record_write(write_id)
    temporary_output = TemporaryOutput(get_temporary_location(target, "new", write_id), write_id)
    try:
        with translate_storage_errors(target):
            if target.is_local and target.parent is not None:
                target.fs.makedirs(target.parent.url, exist_ok=True)
            yield temporary_output
    except BaseException as error:
        with contextlib.suppress(Exception):  # Storage may be what has failed.
            _roll_back(temporary_output, target)
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise OutputError(f"The disk of {target} is full. Nothing was written.") from error
        raise


def _roll_back(temporary_output: TemporaryOutput, target: Location) -> None:
    """Remove a failed write's temporary output and placeholder, unless its commit has begun."""
    has_backup = get_temporary_location(target, "old", temporary_output.write_id).exists()
    if has_backup or find_partly_copied_temporary_output(target) == temporary_output.location:
        return  # The next command needs the temporary output to complete the commit.
    remove_atomically(temporary_output.location, target)
    if read_write_id(target) == temporary_output.write_id:
        if not _is_incomplete_store(target):
            return  # The failure came after the commit, so the checkpoint keeps its record.
        remove_atomically(target, target)
    checkpoint = get_active_checkpoint()
    if checkpoint is not None:
        checkpoint.remove_write(temporary_output.write_id)


def discard_incomplete_writes(
    target: Location, inputs: Iterable[str], write_ids: Collection[str] | None
) -> None:
    """Remove the temporary outputs and the placeholder that killed writers have left at `target`.

    Only those of `write_ids` are removed, or those of all writes if it is None. A complete output
    is never removed, and an interrupted commit is completed. Raises `OutputError` if `target`
    overlaps one of the URLs in `inputs`, or could not be replaced even with ``overwrite=True``.
    """
    check_target_path(target, inputs)
    directory = target.parent or target
    if not directory.exists():
        return
    with translate_storage_errors(target), lock_location(target):
        recover_target(target)
        check_replaceable(target, overwrite=True)
        remove_temporaries(target, write_ids)
        is_selected = write_ids is None or get_write_id(open_node_if_valid(target)) in write_ids
        if is_selected and _is_incomplete_store(target):
            remove_atomically(target, target)


def _is_incomplete_store(location: Location) -> bool:
    """Return whether `location` is a Zarr node that daskcluster has not marked complete."""
    return get_metadata(open_node_if_valid(location)).get("complete") is False


@contextlib.contextmanager
def translate_takeover_errors(
    temporary_output: TemporaryOutput, target: Location
) -> Iterator[None]:
    """Raise `OutputError` if the `with` body fails because `temporary_output` was taken over."""
    try:
        yield
    except (ClusterError, FileNotFoundError, zarr.errors.NodeNotFoundError) as error:
        if open_node_if_valid(temporary_output.location) is None:
            raise make_takeover_error(target) from error
        raise


def make_takeover_error(target: Location) -> OutputError:
    """Return the error of a write whose temporary output another writer has removed or replaced."""
    return OutputError(f"Another process has taken over the writing of {target}.")
