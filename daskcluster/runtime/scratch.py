"""Scratch storage: named arrays of records that exist as long as an object refers to them."""

import abc
import contextlib
import errno
import functools
import os
import tempfile
import threading
import uuid
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from daskcluster._config import get_option
from daskcluster.errors import ScratchError
from daskcluster.runtime.executors import Executor
from daskcluster.runtime.filesystem import (
    get_filesystem,
    resolve_storage_options,
    translate_storage_errors,
)

type RecordRange = tuple[str, int, int]  #: `(name, start, stop)`: some records of one array.

_PROBE_NAME = "probe"
_SET_SCRATCH_HINT = "Set daskcluster.scratch (--scratch) to a directory or URL"


class Scratch(abc.ABC):
    """Stores arrays by name as raw bytes. The reader supplies the dtype of a record."""

    is_local: bool  #: Whether only this process can access the records.

    @abc.abstractmethod
    def write(self, name: str, records: np.ndarray) -> None:
        """Store `records` in C order under `name`. The caller must not modify them afterward."""

    @abc.abstractmethod
    def read(self, name: str, dtype: Any) -> np.ndarray:
        """Return all records under `name` as a 1-D array, which the caller must not modify."""

    @abc.abstractmethod
    def delete(self, names: Iterable[str]) -> None:
        """Delete the arrays with these names."""

    @abc.abstractmethod
    def delete_all(self) -> None:
        """Delete all arrays now instead of at garbage collection."""

    def read_ranges(self, ranges: Sequence[RecordRange], dtype: Any) -> np.ndarray:
        """Return the concatenation of several ranges of records as a new 1-D array."""
        record_bytes = np.dtype(dtype).itemsize
        n_records = sum(stop - start for _, start, stop in ranges)
        buffer = np.empty(n_records * record_bytes, np.uint8)
        offset = 0
        for name, start, stop in ranges:
            n_bytes = (stop - start) * record_bytes
            if n_bytes > 0:
                self._read_into(name, start * record_bytes, buffer[offset : offset + n_bytes])
                offset += n_bytes
        return buffer.view(dtype)

    @abc.abstractmethod
    def _read_into(self, name: str, offset: int, out: np.ndarray) -> None:
        """Fill the uint8 array `out` with the bytes of `name` that start at byte `offset`."""


class MemoryScratch(Scratch):
    """Scratch storage in the memory of this process."""

    is_local = True

    def __init__(self) -> None:
        self._buffers: dict[str, np.ndarray] = {}

    def write(self, name: str, records: np.ndarray) -> None:
        """Keep a reference to `records`, or to a copy if they are not contiguous."""
        self._buffers[name] = _view_as_bytes(records)

    def read(self, name: str, dtype: Any) -> np.ndarray:
        """Return a view of the records under `name`."""
        return self._buffers[name].view(dtype)

    def delete(self, names: Iterable[str]) -> None:
        """Drop the references to the arrays with these names."""
        for name in names:
            del self._buffers[name]

    def delete_all(self) -> None:
        """Drop the references to all arrays."""
        self._buffers.clear()

    def _read_into(self, name: str, offset: int, out: np.ndarray) -> None:
        out[:] = self._buffers[name][offset : offset + len(out)]


class DirectoryScratch(Scratch):
    """Scratch storage with one file for each array, in a new directory.

    The directory is created under `daskcluster.scratch`, and is deleted when this object is garbage
    collected. Unpickled copies use the directory but do not keep it alive.
    """

    def __init__(self) -> None:
        self._root_url = os.fspath(get_option("scratch") or tempfile.gettempdir())
        self._storage_options = resolve_storage_options(self._root_url)
        self._fs, root_path = get_filesystem(self._root_url, self._storage_options)
        self._is_on_disk = "file" in self._fs.protocol
        self.is_local = "memory" in self._fs.protocol
        self.directory = f"{root_path.rstrip('/')}/daskcluster-{uuid.uuid4().hex}"
        self.url = self._fs.unstrip_protocol(self.directory)
        if self._is_on_disk:
            with self._translate_write_errors():
                os.makedirs(self.directory, mode=0o700)  # It contains the user's data.
        self._finalizer = weakref.finalize(
            self, _delete_directory, self._fs, self.directory, os.getpid()
        )

    def __getstate__(self) -> dict[str, Any]:
        # A pickled file system would include the credentials from fsspec's configuration.
        excluded = ("_finalizer", "_fs")
        return {name: value for name, value in vars(self).items() if name not in excluded}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._fs, _ = get_filesystem(self._root_url, self._storage_options)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # A deep copy of a model must keep the directory alive too.

    def write(self, name: str, records: np.ndarray) -> None:
        """Write `records` to the file `name` atomically."""
        # A worker that the scheduler considers dead may rewrite a file while others read it. Object
        # stores replace a file atomically; on disk, that takes a rename.
        written_name = f"{name}.{uuid.uuid4().hex}" if self._is_on_disk else name
        with self._translate_write_errors():
            with self._open_file(written_name, "wb") as file:
                file.write(_view_as_bytes(records).data)
            if self._is_on_disk:
                os.replace(self._get_path(written_name), self._get_path(name))

    def read(self, name: str, dtype: Any) -> np.ndarray:
        """Read all records of the file `name`."""
        with self._translate_read_errors():
            file_bytes = self._fs.size(self._get_path(name))
        return self.read_ranges([(name, 0, file_bytes // np.dtype(dtype).itemsize)], dtype)

    def delete(self, names: Iterable[str]) -> None:
        """Delete the files with these names."""
        for name in names:
            self._fs.rm_file(self._get_path(name))

    def delete_all(self) -> None:
        """Delete the directory."""
        self._finalizer()

    def _read_into(self, name: str, offset: int, out: np.ndarray) -> None:
        with self._translate_read_errors(), self._open_file(name, "rb") as file:
            file.seek(offset)
            if file.readinto(out.data) != len(out):
                raise FileNotFoundError(name)

    def _get_path(self, name: str) -> str:
        return f"{self.directory}/{name}"

    def _open_file(self, name: str, mode: str) -> Any:
        # A shuffle opens hundreds of thousands of files, so local files skip fsspec's overhead.
        open_file = open if self._is_on_disk else self._fs.open
        return open_file(self._get_path(name), mode)

    @contextlib.contextmanager
    def _translate_write_errors(self) -> Iterator[None]:
        try:
            with translate_storage_errors(self._root_url):
                yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                problem = "is on a full disk"
            else:
                problem = f"cannot be written ({error.strerror or error})"
            raise ScratchError(
                f"Scratch directory '{self.directory}' {problem}. {_SET_SCRATCH_HINT} that is "
                "writable and has enough free space."
            ) from error

    @contextlib.contextmanager
    def _translate_read_errors(self) -> Iterator[None]:
        try:
            with translate_storage_errors(f"Scratch directory '{self.directory}'"):
                yield
        except FileNotFoundError as error:
            raise ScratchError(
                f"Scratch directory '{self.directory}' does not exist or is not accessible from "
                "this process. It is deleted when the fitted model and its lazy results are "
                "garbage collected in the process that ran the fit. Call model.save() or "
                "daskcluster.to_zarr() before that."
            ) from error


@contextlib.contextmanager
def create_scratch(executor: Executor, *, in_memory: bool) -> Iterator[Scratch]:
    """Yield new scratch storage that all workers can read, and delete it if the block raises.

    Raises `ScratchError` if it cannot be written, or if a worker of `executor` cannot read it.
    """
    scratch = MemoryScratch() if in_memory else DirectoryScratch()
    try:
        scratch.write(_PROBE_NAME, np.ones(1, np.uint8))
        read_probe = functools.partial(scratch.read, _PROBE_NAME, np.uint8)
        failing_workers = executor.find_failing_workers(read_probe)
        if failing_workers:
            raise ScratchError(
                f"The worker {failing_workers[0]} cannot access the scratch directory. "
                f"{_SET_SCRATCH_HINT} that all workers share."
            )
        yield scratch
    except BaseException:
        scratch.delete_all()
        raise


def _view_as_bytes(records: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(records).reshape(-1).view(np.uint8)


def _delete_directory(fs: Any, directory: str, owner_pid: int) -> None:
    """Delete `directory`, ignoring I/O errors. This runs as a finalizer, on any thread."""
    if os.getpid() != owner_pid:  # A forked child process is exiting.
        return
    with contextlib.suppress(OSError), translate_storage_errors(directory):
        if "file" in fs.protocol:
            # After the rename, a task that is still running cannot add files.
            renamed_directory = f"{directory}-removed"
            os.rename(directory, renamed_directory)
            directory = renamed_directory
        try:
            fs.rm(directory, recursive=True)
        except NotImplementedError:
            # The garbage collector is running on fsspec's event loop, which cannot be reentered.
            arguments = (fs, directory, owner_pid)
            threading.Thread(target=_delete_directory, args=arguments, daemon=False).start()
