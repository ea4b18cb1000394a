"""A local path or URL that refers to the same data in every process."""

import contextlib
import itertools
import math
import os
import posixpath
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import fsspec
import zarr
import zarr.storage

from daskcluster.errors import InputError
from daskcluster.io.storage.metadata import ZarrNode
from daskcluster.io.storage.remote_store import RemoteStore
from daskcluster.runtime import StorageOptions, resolve_storage_options, translate_storage_errors

_LOCAL_URL_PREFIXES = ("file://", "local://")
_ZIP_PATH_PATTERN = re.compile(r"(.*?\.zip)(?:/(.*))?", re.IGNORECASE)


@dataclass(frozen=True)
class Location:
    """An absolute local path or a URL, with the options of its file system.

    A location holds no open connection, so tasks can carry it to workers. Create one with
    `from_url`, and refer to a child with ``location / name``.

    Attributes
    ----------
    url : str
        A local path with symbolic links resolved, or a URL without a trailing slash.
    storage_options : StorageOptions or None
        Keyword arguments of the fsspec file system. They may hold credentials, so `repr` omits
        them.
    """

    url: str
    storage_options: StorageOptions | None = field(default=None, repr=False)

    @classmethod
    def from_url(
        cls, url: str | os.PathLike[str] | Location, storage_options: dict[str, Any] | None = None
    ) -> Location:
        """Return the location of a URL or a local path. A `Location` is returned unchanged.

        A local path is made absolute, with ``~`` and symbolic links resolved, and ignores
        `storage_options`. Raises `InputError` if `url` is empty.
        """
        if isinstance(url, Location):
            return url
        url = os.fspath(url)
        if url.startswith(_LOCAL_URL_PREFIXES):
            url = url.partition("://")[2]
        if "://" in url:
            return cls(url.rstrip("/"), resolve_storage_options(url, storage_options) or None)
        if not url:
            raise InputError("The path is empty.")
        return cls(os.path.realpath(os.path.expanduser(url)))

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> Location:
        return replace(self, url=f"{self.url.removesuffix('/')}/{name}")

    @property
    def name(self) -> str:
        """The last component of the path."""
        return os.path.basename(self.url)

    @property
    def parent(self) -> Location | None:
        """The enclosing directory, or None for the root of a file system or of a bucket."""
        return next(self.iter_parents(), None)

    @property
    def is_local(self) -> bool:
        """Whether `url` is a local path, in which ``*`` and ``::`` are ordinary characters."""
        return "://" not in self.url

    @property
    def fs(self) -> Any:
        """The fsspec file system. fsspec caches instances, so repeated access is cheap."""
        if self.is_local:
            return fsspec.filesystem("file")
        filesystem, _ = fsspec.core.url_to_fs(self.url, **dict(self.storage_options or {}))
        return filesystem

    @property
    def store(self) -> Any:
        """The `store` argument with which Zarr opens this location."""
        if self.is_local:
            return Path(self.url)
        return RemoteStore.from_url(self.url, self.storage_options)

    def with_name(self, name: str) -> Location:
        """Return the sibling called `name`."""
        return replace(self, url=self.url.removesuffix(self.name) + name)

    def iter_parents(self) -> Iterator[Location]:
        """Yield the enclosing directories, from the nearest to the root or bucket."""
        url = self.url
        while True:
            parent_url = os.path.dirname(url)
            # The dirname of "s3://bucket" is "s3:".
            if parent_url == url or parent_url.endswith(":"):
                return
            url = parent_url
            yield replace(self, url=url)

    def contains(self, url: str) -> bool:
        """Return whether `url` is this location or lies inside it.

        Protocol aliases, such as ``s3a`` for ``s3``, and other paths to one local file also match.
        """
        outer_url = _normalize_url(self.url)
        inner_url = _normalize_url(url)
        if f"{inner_url}/".startswith(f"{outer_url.rstrip('/')}/"):
            return True
        if "://" in outer_url or "://" in inner_url:
            return False
        # Bind mounts and case-insensitive file systems give one directory several real paths.
        for path in (Path(inner_url), *Path(inner_url).parents):
            with contextlib.suppress(OSError):
                if os.path.samefile(outer_url, path):
                    return True
        return False

    def exists(self) -> bool:
        """Return whether a file or a directory exists at this location."""
        with translate_storage_errors(self.url):
            return bool(self.fs.exists(self.url))

    def is_file(self) -> bool:
        """Return whether a file exists at this location."""
        return bool(self.fs.isfile(self.url))

    def is_dir(self) -> bool:
        """Return whether a directory, or a prefix in an object store, exists at this location."""
        return bool(self.fs.isdir(self.url))

    def list_names(self) -> set[str]:
        """Return the names of this directory's files and subdirectories."""
        if self.is_local:
            return set(os.listdir(self.url))
        return {os.path.basename(path.rstrip("/")) for path in self.fs.ls(self.url, detail=False)}

    def read_bytes(self) -> bytes:
        """Return the content of this file."""
        return self.fs.cat_file(self.url)

    def write_bytes(self, content: bytes) -> None:
        """Create or replace this file. A local write is not atomic."""
        self.fs.pipe_file(self.url, content)

    def open_node(self) -> ZarrNode | None:
        """Open the Zarr array or group at this location read-only. Return None if there is none.

        A local path can lead into a zip file. Raises `InputError` if the Zarr metadata exists but
        is invalid.
        """
        zip_match = _ZIP_PATH_PATTERN.fullmatch(self.url)
        try:
            with translate_storage_errors(self.url):
                if zip_match and os.path.isfile(zip_match[1]):
                    return _open_zipped_node(zip_match[1], zip_match[2] or "")
                return open_zarr_node(self.store)
        except FileNotFoundError, NotADirectoryError, zarr.errors.NodeNotFoundError:
            return None
        except (ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
            raise InputError(f"The Zarr metadata of {self} cannot be read: {error}") from error

    def copy_to(self, target: Location) -> None:
        """Copy recursively within one object store. The top-level Zarr metadata is copied last."""
        root_path = self._get_remote_path()
        for paths in reversed(self._list_files_metadata_first()):
            self.fs.copy(paths, [target.url + path.removeprefix(root_path) for path in paths])

    def move_to(self, target: Location) -> None:
        """Move to `target`: by an atomic rename if local, and otherwise by copying and deleting."""
        if self.is_local:
            os.replace(self.url, target.url)
            return
        self.copy_to(target)
        self.remove()

    def remove(self, *, except_name: str | None = None) -> None:
        """Delete recursively. In an object store, Zarr metadata is deleted before the chunks.

        `except_name` names a file directly in a remote directory that is not deleted.
        """
        if self.is_local:
            self.fs.rm(self.url, recursive=True)
            return
        excepted_path = f"{self._get_remote_path()}/{except_name}"
        for paths in self._list_files_metadata_first():
            paths_to_delete = [path for path in paths if path != excepted_path]
            if paths_to_delete:
                self.fs.rm(paths_to_delete)

    def _get_remote_path(self) -> str:
        """Return `url` in the form that the file system's listings use, without a protocol."""
        return self.fs.info(self.url)["name"].rstrip("/")

    def _list_files_metadata_first(self) -> list[list[str]]:
        """Return the files in groups: ``zarr.json`` by increasing depth, then all other files.

        Zarr reads an absent chunk as fill values. If the groups are deleted in this order and
        copied in reverse, an array's metadata never exists without its chunks.
        """

        def get_sort_key(path: str) -> float:
            return path.count("/") if path.endswith("/zarr.json") else math.inf

        paths = sorted(self.fs.find(self.url), key=get_sort_key)
        return [list(group) for _, group in itertools.groupby(paths, get_sort_key)]


def open_zarr_node(store: Any, **options: Any) -> ZarrNode:
    """Open a Zarr array or group read-only. `options` are passed to `zarr.open`."""
    try:
        return zarr.open(store, mode="r", **options)
    except ValueError:
        # Zarr rejects a group's consolidated metadata if any one member has an unknown dtype.
        return zarr.open(store, mode="r", use_consolidated=False, **options)


def _open_zipped_node(zip_path: str, node_path: str) -> ZarrNode:
    """Open a node of a zipped store, which may be in a directory, as `zip -r` writes it."""
    with zipfile.ZipFile(zip_path) as archive:
        top_names = {name.partition("/")[0] for name in archive.namelist()} - {"__MACOSX"}
    if len(top_names) == 1 and top_names.isdisjoint(("zarr.json", ".zarray", ".zgroup")):
        node_path = posixpath.join(top_names.pop(), node_path)
    return open_zarr_node(zarr.storage.ZipStore(zip_path, mode="r"), path=node_path)


def _normalize_url(url: str) -> str:
    """Return the canonical form of a URL, such as ``s3://b/x`` for ``s3a://b//x``."""
    if "://" not in url:
        return url
    # In a chained URL, such as that of a cache or an archive, the last part names the storage.
    protocol, path = fsspec.core.split_protocol(url.rpartition("::")[2])
    aliases = fsspec.get_filesystem_class(protocol).protocol
    protocol = aliases if isinstance(aliases, str) else aliases[0]
    if protocol == "file":
        return os.path.realpath(os.path.expanduser(path))
    return f"{protocol}://{posixpath.normpath(path).strip('/')}"
