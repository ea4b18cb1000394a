"""List the data files of a path, directory or glob, and refuse a listing with wrong rows.

A file that is skipped or read by mistake would change the result without any sign of it.
"""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from daskcluster.errors import InputError
from daskcluster.io.storage import INCOMPLETE_MARKER, Location

WRITABLE_TABLE_FORMATS = ("Parquet", "CSV")
TABLE_FORMATS = (*WRITABLE_TABLE_FORMATS, "Excel")

_EXTENSION_PATTERNS = {
    "npy": re.compile(r"\.npy$"),
    "Parquet": re.compile(r"\.(parquet|parq|pq)$"),
    "CSV": re.compile(r"\.(csv|tsv|tab|txt)(\.gz|\.zst)?$"),
    "npz": re.compile(r"\.npz$"),
    "vectors": re.compile(r"\.([fb]vecs|(f|u8|i8)bin)$"),
    "NetCDF": re.compile(r"\.nc4?$"),
    "Excel": re.compile(r"\.xls[xm]$"),
}
# These endings are also used for binary files, so they count only if there is no other format.
_OTHER_TEXT_PATTERN = re.compile(r"\.(asc|dat|data|psv|xyz)(\.gz|\.zst)?$", re.IGNORECASE)
# Files of other formats beside these are taken for auxiliary files, such as a grid or statistics.
_PRIMARY_FORMATS = {"npy", *WRITABLE_TABLE_FORMATS}
#: Formats that are not read, and how to convert them
_CONVERSION_HINTS = {
    ".xls": "Save it as .xlsx.",
    ".zip": "Extract it first.",
}
_COMPRESSION_PATTERN = re.compile(r"\.(7z|br|bz2|gz|lz4|lzma|snappy|xz|zip|zst)$", re.IGNORECASE)
_HIDDEN_PREFIXES = (".", "_")  # Writers' metadata and temporary files
_NUMBERED_NAME_PATTERN = re.compile(r"/[^/.]*\d[^/.]*$")  # A digit, but no extension
#: The directories in which table formats record which of their Parquet files are current
_TRANSACTION_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


class FileSet(NamedTuple):
    """The files that some paths, directories or globs denote, and their format."""

    roots: list[Location]  #: Those paths, directories or globs.
    file_format: str
    files: list[Location]  #: In the order of `roots`, and in natural order within each.

    @property
    def location(self) -> Location:
        """The first of `roots`, by which messages name the input."""
        return self.roots[0]

    def get_protected_locations(self) -> tuple[str, ...]:
        """Return the URLs that no output may overlap, including the targets of symbolic links."""
        roots = [root.url for root in self.roots if root.exists()]
        prefixes = tuple(f"{root}/" for root in roots)
        urls = [os.path.realpath(file.url) if file.is_local else file.url for file in self.files]
        if len(roots) < len(self.roots):  # The matches of a glob can be links themselves.
            urls = [*(file.url for file in self.files), *urls]
        return tuple(
            dict.fromkeys([*roots, *(url for url in urls if not url.startswith(prefixes))])
        )


def infer_file_format(name: str) -> str | None:
    """Return the key of `_EXTENSION_PATTERNS` that matches `name`, such as "CSV", or else None."""
    for file_format, pattern in _EXTENSION_PATTERNS.items():
        if pattern.search(name.lower()):
            return file_format
    return None


def list_files(location: Location) -> FileSet:
    """Return the data files at `location`. Raise unless they have one supported format."""
    paths = _expand_location(location)
    _check_compression(paths)
    all_formats = {file_format for file_format in map(infer_file_format, paths) if file_format}
    formats = sorted(all_formats & _PRIMARY_FORMATS or all_formats)
    data_paths = [path for path in paths if formats and infer_file_format(path) == formats[0]]
    if not formats:
        formats = ["CSV"]
        data_paths = list(filter(_OTHER_TEXT_PATTERN.search, paths))
    if not data_paths:
        suffix = os.path.splitext(location.name)[1].lower()
        raise InputError(
            f"{location} is not Zarr, and has no file that ends in .csv, .tsv, .txt, .data, "
            ".parquet, .xlsx, .nc, .h5ad, .npy, .npz, .fvecs, .bvecs or .fbin. "
            f"{_CONVERSION_HINTS.get(suffix, '')}".rstrip()
        )
    if len(formats) > 1:
        raise InputError(
            f"{location} has files of several formats: {', '.join(formats)}. "
            f"Select one with a glob, such as {location}/*.parquet."
        )
    for path in paths:
        if _NUMBERED_NAME_PATTERN.search(path) and location.fs.isfile(path):
            raise InputError(
                f"{path} looks like a partition of the dataset, but has no extension. Rename it, "
                "or select the other files with a glob."
            )
    data_paths.sort(key=_make_natural_sort_key)
    urls = data_paths if location.is_local else map(location.fs.unstrip_protocol, data_paths)
    file_set = FileSet([location], formats[0], [replace(location, url=url) for url in urls])
    if file_set.file_format == "Parquet" and paths != [location.url]:
        _check_no_transaction_log(file_set)
    return file_set


def concatenate_file_sets(file_sets: list[FileSet]) -> FileSet:
    """Return the files of all sets in order. They must have one format, and must not repeat."""
    first = file_sets[0]
    for file_set in file_sets:
        if file_set.file_format != first.file_format:
            raise InputError(
                f"{file_set.location} has the format {file_set.file_format}, but {first.location} "
                f"has {first.file_format}."
            )
    files = [file for file_set in file_sets for file in file_set.files]
    ((url, count),) = Counter(file.url for file in files).most_common(1)
    if count > 1:
        raise InputError(f"The list of paths includes {url} {count} times.")
    return FileSet([file_set.location for file_set in file_sets], first.file_format, files)


def check_no_earlier_output(files: Sequence[Location], are_outputs: Sequence[bool]) -> None:
    """Raise `InputError` if some but not all of `files` were written by daskcluster.

    An output that copies the input's columns, and that matches the same glob, doubles its rows.
    """
    if any(are_outputs) and not all(are_outputs):
        output = files[list(are_outputs).index(True)]
        raise InputError(
            f"The input includes {output}, which is an output of daskcluster. Move it, or select "
            "the other files with a glob."
        )


def _expand_location(location: Location) -> list[str]:
    """Return the path of a file, the paths below a directory, or the matches of a glob.

    Below a directory, names that start with "." or "_" are skipped. Raise `FileNotFoundError` if
    nothing matches, and `InputError` for a directory that is marked incomplete.
    """
    filesystem = location.fs
    url = location.url
    if filesystem.isfile(url):
        return [url]
    if filesystem.isdir(url):
        if (location / INCOMPLETE_MARKER).exists():
            raise InputError(
                f"{location} is incomplete: its writer is still running or was interrupted. The "
                "next write to it completes it."
            )
        if location.is_local:
            return list(_iter_local_files(url, visited_directories={}))
        root = filesystem.info(url)["name"].rstrip("/")
        return [
            path
            for path in filesystem.find(url)
            if not any(name.startswith(_HIDDEN_PREFIXES) for name in path[len(root) :].split("/"))
        ]
    paths = filesystem.glob(url) if glob.has_magic(url) else []
    if not paths:
        raise FileNotFoundError(f"{location} does not exist.")
    return paths


def _iter_local_files(directory: str, visited_directories: dict[str, str]) -> Iterator[str]:
    """Yield the paths below `directory` that are not hidden, following symbolic links.

    Unlike fsspec's `find`, this raises `OSError` for a subdirectory that cannot be read.
    `visited_directories` maps each real path to the path under which it was reached.
    """
    first_path = visited_directories.setdefault(os.path.realpath(directory), directory)
    if first_path != directory:
        raise InputError(
            f"{directory} and {first_path} are the same directory, so its rows would be read "
            "twice. Remove the symbolic link, or select the files with a glob."
        )
    with os.scandir(directory) as scan:
        entries = [entry for entry in scan if not entry.name.startswith(_HIDDEN_PREFIXES)]
    for entry in entries:
        if entry.is_dir():
            yield from _iter_local_files(entry.path, visited_directories)
        elif os.path.exists(entry.path):
            yield entry.path
        else:
            raise InputError(f"{entry.path} is a symbolic link whose target does not exist.")


def _check_compression(paths: list[str]) -> None:
    """Raise `InputError` for a data file whose compression is not supported."""
    for path in paths:
        uncompressed_format = infer_file_format(_COMPRESSION_PATTERN.sub("", path))
        if not infer_file_format(path) and uncompressed_format:
            raise InputError(
                f"{path} cannot be read: only CSV files can be compressed, as .gz or .zst. "
                "Decompress it, or select other files with a glob."
            )


def _check_no_transaction_log(file_set: FileSet) -> None:
    """Raise `InputError` if the files are in a table that keeps its deleted rows in old files."""
    for directory in file_set.files[0].iter_parents():
        for name, table_format in _TRANSACTION_LOGS.items():
            if (directory / name).is_dir():
                raise InputError(
                    f"{directory} is a {table_format} table, whose files can hold deleted rows. "
                    "Export its current version to plain Parquet files."
                )
        is_below_root = directory.url.startswith(file_set.location.url + "/")
        if not is_below_root and "=" not in directory.name:  # Partitions are named key=value.
            return


def _make_natural_sort_key(path: str) -> list[str | int]:
    """Return a key that compares numbers by value, so that `part2` precedes `part10`."""
    tokens = re.split(r"(\d+)", path)  # The numbers are at the odd indices.
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)]
