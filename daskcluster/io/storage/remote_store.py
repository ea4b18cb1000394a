"""A Zarr store on an fsspec file system that keeps credentials out of users' pickles."""

from typing import Any, NamedTuple, Self

import fsspec
import fsspec.config
from zarr.storage import FsspecStore

from daskcluster.runtime import StorageOptions, select_public_options


class RemoteStore(FsspecStore):
    """An `FsspecStore` whose file system options are pickled as `StorageOptions`.

    fsspec pickles a file system with all of its options, including credentials. `StorageOptions`
    includes them only in the tasks that are sent to a cluster.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        spec = _FileSystemSpec.from_filesystem(self.fs)
        return _restore_store, (spec, self.read_only, self.path, self.allowed_exceptions)


class _FileSystemSpec(NamedTuple):
    """The class and constructor arguments of an fsspec file system."""

    filesystem_class: Any
    args: tuple[Any, ...]
    options: StorageOptions

    @classmethod
    def from_filesystem(cls, filesystem: Any) -> Self:
        """Return the specification of `filesystem` and of any file system that it wraps."""
        # Zarr passes a synchronous file system as an argument to an asynchronous wrapper.
        args = tuple(
            cls.from_filesystem(arg) if isinstance(arg, fsspec.AbstractFileSystem) else arg
            for arg in filesystem.storage_args
        )
        return cls(type(filesystem), args, _get_explicit_options(filesystem))

    def create_filesystem(self) -> Any:
        """Call the constructor, which applies this process's fsspec configuration."""
        args = (
            arg.create_filesystem() if isinstance(arg, _FileSystemSpec) else arg
            for arg in self.args
        )
        return self.filesystem_class(*args, **self.options)


def _get_explicit_options(filesystem: Any) -> StorageOptions:
    """Return the file system's options, except secrets from this process's fsspec configuration."""
    configured_options = fsspec.config.apply_config(type(filesystem), {})
    explicit_options = {
        name: value
        for name, value in filesystem.storage_options.items()
        if name not in configured_options or configured_options[name] != value
    }
    return StorageOptions(select_public_options(filesystem.storage_options) | explicit_options)


def _restore_store(
    spec: _FileSystemSpec,
    read_only: bool,  # noqa: FBT001  (pickle passes arguments by position)
    path: str,
    allowed_exceptions: Any,
) -> RemoteStore:
    """Unpickle a `RemoteStore`."""
    return RemoteStore(spec.create_filesystem(), read_only, path, allowed_exceptions)
