"""The checkpoint directory of one job, which stores the summary of every completed pass.

A fit is a deterministic sequence of passes, so replaying it against the stored summaries restores
its state. A summary is named by a digest of its pass and of the input, so a fit that takes a
different path never receives the summary of another pass.

The directory contains:

- `settings.json`: the job's settings and its seed.
- `input-N.npz`: the fingerprint of the input of the job's N-th pass runner.
- `pass-DIGEST.npz`: the summary of one pass.
- `output-WRITE_ID.npz`: an empty marker for an output that the job has begun to write.
"""

import contextlib
import itertools
import json
import os
import re
import secrets
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from dask.tokenize import tokenize

from daskcluster._version import __version__
from daskcluster.errors import CheckpointError, StorageError
from daskcluster.runtime.filesystem import get_filesystem, translate_storage_errors
from daskcluster.runtime.serialization import read_record, write_record

_HEADER_FILE = "settings.json"
_ENTRY_FILE_PATTERN = re.compile(r"(input|pass|output)-[0-9a-f]+\.npz")
_OBJECT_ADDRESS_PATTERN = re.compile(r" at 0x[0-9a-f]+")
_RESTART_HINT = "To start over, delete that directory, or pass --overwrite without --resume."

# Larger settings are stored as digests.
_MAX_LITERAL_ARRAY_SIZE = 12
_MAX_LITERAL_LENGTH = 200
_DIGEST_LENGTH = 12


class CheckpointStore:
    """Reads and writes the checkpoint of one job. The first entry creates the directory.

    Call `resume` or `restart` to decide what happens to the entries of an earlier run.

    Parameters
    ----------
    url : str
        The path or URL of the directory.
    settings : mapping
        The job's parameters by name. `resume` requires them to equal those of the earlier run.

    Attributes
    ----------
    seed : int
        The seed to use for `random_state=None`, so that a resumed run repeats the same passes.
    earlier_write_ids : set of str
        The outputs that earlier runs began to write, which this run may replace.
    n_replayed_passes : int
        The number of summaries that `read_pass` has returned.
    """

    def __init__(self, url: str, settings: Mapping[str, Any]) -> None:
        self.url = url
        self.seed = secrets.randbits(31)
        self.earlier_write_ids: set[str] = set()
        self.n_replayed_passes = 0
        self._fs, self._directory = get_filesystem(url)
        self._settings = {"daskcluster": __version__}
        self._settings |= {name: _format_setting(value) for name, value in settings.items()}
        self._input_indices = itertools.count()
        self._entry_names = self._list_entries()
        self._stale_entry_names: set[str] = set()
        self._has_written_header = False

    @property
    def has_resumable_passes(self) -> bool:
        """Whether at least two passes are stored. Resuming costs one pass, to verify the input."""
        return sum(name.startswith("pass-") for name in self._entry_names) > 1

    @property
    def has_outputs(self) -> bool:
        """Whether the job has begun to write an output."""
        return bool(self._list_write_ids())

    def restart(self) -> None:
        """Ignore the entries of an earlier run.

        They are deleted only when the first new entry is written, so a run that fails to read its
        input does not destroy them.
        """
        self._stale_entry_names = self._entry_names
        self._entry_names = set()

    def resume(self) -> bool:
        """Adopt the entries and the seed of an earlier run, and return whether there was one.

        Raises `CheckpointError` if its header is corrupt or its settings differ.
        """
        if not self._entry_names:
            return False
        try:
            with self._translate_errors():
                header = json.loads(self._fs.cat_file(self._get_path(_HEADER_FILE)))
            stored_settings = header["settings"]
            self.seed = header["seed"]
        except ValueError, KeyError, TypeError:
            raise CheckpointError(
                f"The checkpoint {self.url} is damaged: {_HEADER_FILE} is missing or invalid. "
                f"{_RESTART_HINT}"
            ) from None
        for name in self._settings | stored_settings:
            stored_value = stored_settings.get(name)
            current_value = self._settings.get(name)
            if stored_value != current_value:
                raise self.make_mismatch_error(f"{name}={stored_value}, not {current_value}")
        self.earlier_write_ids = self._list_write_ids()
        return True

    def allocate_input_name(self) -> str:
        """Return a new entry name, `input-N`, for the input fingerprint of a pass runner."""
        return f"input-{next(self._input_indices)}"

    def read_pass(self, digest: str) -> Any:
        """Return the stored result of the pass `digest`, counting it as replayed, or None."""
        result = self.read_entry(f"pass-{digest}")
        if result is not None:
            self.n_replayed_passes += 1
        return result

    def write_pass(self, digest: str, result: Any) -> None:
        """Store the result of the pass with this digest."""
        self.write_entry(f"pass-{digest}", result)

    def record_write(self, write_id: str) -> None:
        """Record that the job has begun an output, which a resumed run may then replace."""
        self.write_entry(f"output-{write_id}", [])

    def remove_write(self, write_id: str) -> None:
        """Remove the record of a write that was rolled back."""
        self._delete_entries([f"output-{write_id}"])

    def read_entry(self, name: str) -> Any:
        """Return the record `name`, or None if it is absent or was written incompletely."""
        if name not in self._entry_names:
            return None
        with self._translate_errors(), self._fs.open(self._get_path(f"{name}.npz"), "rb") as file:
            try:
                return read_record(file)
            except zipfile.BadZipFile, EOFError, ValueError, KeyError:
                return None

    def write_entry(self, name: str, record: Any) -> None:
        """Store `record`, which may be anything that `serialization.write_record` accepts."""
        with self._translate_errors():
            if not self._entry_names:
                self._initialize_directory()
            self._entry_names.add(name)
            with self._fs.open(self._get_path(f"{name}.npz"), "wb") as file:
                write_record(file, record)

    def clear(self) -> None:
        """Delete the checkpoint's files, and the directory if it contains no others.

        After `restart`, this deletes nothing until a new entry has been written.
        """
        if not self._entry_names and not self._has_written_header:
            return
        self._delete_entries(self._entry_names)
        self._delete_file(_HEADER_FILE)
        if "file" in self._fs.protocol:
            with contextlib.suppress(OSError):
                os.rmdir(self._directory)

    def make_mismatch_error(self, difference: str) -> CheckpointError:
        """Return the error for a checkpoint of a fit with other settings or other input."""
        return CheckpointError(
            f"The checkpoint {self.url} belongs to a fit with {difference}. {_RESTART_HINT}"
        )

    def _initialize_directory(self) -> None:
        """Delete stale entries, create the directory and write the header."""
        self._delete_entries(self._stale_entry_names)
        self._stale_entry_names.clear()
        if "file" in self._fs.protocol:
            # A summary can be a sample of the user's data.
            os.makedirs(self._directory, mode=0o700, exist_ok=True)
        header = json.dumps({"settings": self._settings, "seed": self.seed}, indent=2)
        self._fs.pipe_file(self._get_path(_HEADER_FILE), header.encode())
        self._has_written_header = True

    def _list_entries(self) -> set[str]:
        with self._translate_errors():
            if not self._fs.isdir(self._directory):
                return set()
            paths = self._fs.ls(self._directory, detail=False)
        file_names = filter(_ENTRY_FILE_PATTERN.fullmatch, map(os.path.basename, paths))
        return {file_name.removesuffix(".npz") for file_name in file_names}

    def _list_write_ids(self) -> set[str]:
        prefix = "output-"
        return {name.removeprefix(prefix) for name in self._entry_names if name.startswith(prefix)}

    def _delete_entries(self, names: Iterable[str]) -> None:
        for name in list(names):
            self._delete_file(f"{name}.npz")
            self._entry_names.discard(name)

    def _delete_file(self, file_name: str) -> None:
        with self._translate_errors(), contextlib.suppress(FileNotFoundError):
            self._fs.rm_file(self._get_path(file_name))

    def _get_path(self, file_name: str) -> str:
        return f"{self._directory}/{file_name}"

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Convert I/O errors to `CheckpointError`, or for an object store to `StorageError`."""
        try:
            with translate_storage_errors(self.url):
                yield
        except StorageError:
            raise
        except OSError as error:
            raise CheckpointError(
                f"The checkpoint {self.url} cannot be accessed: {error.strerror or error}. Set "
                "daskcluster.checkpoint (--checkpoint) to a directory or URL that is writable and "
                "has enough free space."
            ) from error


def _format_setting(value: Any) -> str:
    """Return a short text form of `value` that is the same in every process."""
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return "a generator"
    if isinstance(value, np.ndarray) and value.size > _MAX_LITERAL_ARRAY_SIZE:
        return f"<array {tokenize(np.ascontiguousarray(value))[:_DIGEST_LENGTH]}>"
    literal = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    text = _OBJECT_ADDRESS_PATTERN.sub("", repr(literal))
    if len(text) < _MAX_LITERAL_LENGTH:
        return text
    return f"<{type(value).__name__} {tokenize(text)[:_DIGEST_LENGTH]}>"
