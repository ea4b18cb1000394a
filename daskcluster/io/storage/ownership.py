"""Recognizing the outputs that daskcluster wrote, since nothing else may be replaced.

A Zarr node is recognized by its metadata attribute, a Parquet file by its schema metadata, an image
by a signature in its metadata, and a CSV or NetCDF file by a digest in a hidden sidecar file. Every
other file or directory is *foreign*.
"""

import contextlib
import hashlib
import json
import os
import re

import zarr

from daskcluster.errors import InputError
from daskcluster.io.storage.location import Location
from daskcluster.io.storage.metadata import ZarrNode, get_metadata, get_write_id

#: Part of the stored format: a key in Parquet and AnnData metadata, and text in image metadata
WRITER_SIGNATURE = "Written by daskcluster"

# Zarr's metadata, macOS's directory metadata, and Zarr's name for a file that it is writing
_INTERNAL_NAME_PATTERN = re.compile(r"zarr\.json|\.DS_Store|\w+\.[0-9a-f]{32}\.partial")
_CHUNK_DIRECTORY_NAME = "c"
_IMAGE_SUFFIXES = (".png", ".svg", ".pdf")
_NAME_DIGEST_LENGTH = 16
_HEAD_AND_TAIL_BYTES = 2**16


def make_image_signature(target: Location) -> str:
    """Return the metadata text that identifies the image at `target` as a daskcluster output.

    It includes a digest of the file name, so a copy under another name is foreign.
    """
    name_digest = hashlib.sha256(os.fsencode(target.name)).hexdigest()
    return f"{WRITER_SIGNATURE} {name_digest[:_NAME_DIGEST_LENGTH]}"


def make_parquet_metadata(
    target: Location, write_id: str, column_names: list[str]
) -> dict[str, str]:
    """Return the schema metadata of a Parquet output.

    A table that a user derives from the output inherits this metadata. It records the output's
    name and columns, so that such a table is not mistaken for the output.
    """
    record = {"name": target.name, "columns": column_names, "write_id": write_id}
    return {WRITER_SIGNATURE: json.dumps(record)}


def write_sidecar(temporary_output: Location, target: Location, write_id: str) -> None:
    """Record the digest of `temporary_output` in the sidecar file of `target`.

    Call it before the rename. The digest of the current target is kept too,
    in case the process is killed before the rename.
    """
    write_ids_by_digest = {}
    previous_write_id = _read_sidecar_write_id(target) if target.is_file() else None
    if previous_write_id:
        write_ids_by_digest[_compute_digest(target)] = previous_write_id
    write_ids_by_digest[_compute_digest(temporary_output)] = write_id
    _get_sidecar(target).write_bytes(json.dumps(write_ids_by_digest).encode())


def find_foreign_entry(location: Location) -> Location | None:
    """Return a file or directory, at or below `location`, that daskcluster did not write.

    Return None if there is none. Raises `InputError` for invalid Zarr metadata.
    """
    if location.is_file():
        return None if _is_output_file(location) else location
    node = location.open_node()
    if node is None:
        return None if _is_parquet_output_directory(location) else location
    metadata = get_metadata(node)
    if not metadata:
        return location
    # xarray writes the coordinates, so they have no metadata attribute to check.
    for name in sorted(location.list_names() - set(metadata.get("coordinates", ()))):
        entry = location / name
        if _INTERNAL_NAME_PATTERN.fullmatch(name):
            continue
        is_chunk_directory = name == _CHUNK_DIRECTORY_NAME and isinstance(node, zarr.Array)
        if is_chunk_directory and _contains_only_chunks(entry):
            continue
        if name not in metadata.get("members", ()):
            return entry
        if (entry / "zarr.json").exists():
            foreign_entry = find_foreign_entry(entry)
            if foreign_entry is not None:
                return foreign_entry
    return None


def read_write_id(location: Location) -> str | None:
    """Return the identifier of the write that produced an output, unless that is an image."""
    if location.is_file():
        return _read_parquet_write_id(location, location.url) or _read_sidecar_write_id(location)
    node = open_node_if_valid(location)
    if node is not None:
        return get_write_id(node)
    paths = location.fs.find(location.url)
    return _read_parquet_write_id(location, paths[0]) if paths else None


def has_output_sidecar(file: Location) -> bool:
    """Return whether daskcluster wrote this CSV or NetCDF file with its name and content."""
    return _read_sidecar_write_id(file) is not None


def open_node_if_valid(location: Location) -> ZarrNode | None:
    """Return the Zarr node at `location`, or None if there is none or its metadata is corrupt."""
    try:
        return location.open_node() if location.is_dir() else None
    except InputError:
        return None


def _contains_only_chunks(directory: Location) -> bool:
    """Return whether every file below `directory` has a name that Zarr gives to chunks."""
    names = map(os.path.basename, directory.fs.find(directory.url))
    return all(name.isdecimal() or _INTERNAL_NAME_PATTERN.fullmatch(name) for name in names)


def _is_output_file(file: Location) -> bool:
    """Return whether daskcluster wrote this image, Parquet or CSV file under its current name."""
    if file.name.lower().endswith(_IMAGE_SUFFIXES):
        signature = make_image_signature(file).encode()
        if any(signature in content for content in _read_head_and_tail(file)):
            return True
    return read_write_id(file) is not None


def _is_parquet_output_directory(directory: Location) -> bool:
    """Return whether `directory` has files, all of which are parts of a Parquet output."""
    paths = directory.fs.find(directory.url)
    return bool(paths) and all(_read_parquet_write_id(directory, path) for path in paths)


def _read_head_and_tail(file: Location) -> list[bytes]:
    """Return the first and the last `_HEAD_AND_TAIL_BYTES` of a file, which may overlap."""
    size = file.fs.size(file.url)
    if not size:
        return []
    length = min(size, _HEAD_AND_TAIL_BYTES)
    return [
        file.fs.cat_file(file.url, start=start, end=start + length) for start in (0, size - length)
    ]


def _compute_digest(file: Location) -> str:
    """Return a digest of the file's size, head and tail, which takes constant time."""
    content = b"".join([str(file.fs.size(file.url)).encode(), *_read_head_and_tail(file)])
    return hashlib.sha256(content).hexdigest()


def _get_sidecar(file: Location) -> Location:
    """Return the hidden file that maps digests of a file to write identifiers."""
    return file.with_name(f".{file.name}.daskcluster")


def _read_sidecar_write_id(file: Location) -> str | None:
    """Return the write identifier that the sidecar lists for the file's current content."""
    try:
        write_ids_by_digest = json.loads(_get_sidecar(file).read_bytes())
        return write_ids_by_digest.get(_compute_digest(file))
    except FileNotFoundError, ValueError:
        return None


def _read_parquet_write_id(output: Location, path: str) -> str | None:
    """Return the write identifier of the file at `path`, which is `output` or one of its parts.

    Return None if the file is not Parquet, has been renamed, or has gained a column.
    """
    with contextlib.suppress(ImportError, OSError, ValueError, KeyError, TypeError):
        import pyarrow.parquet

        with output.fs.open(path) as file:
            schema = pyarrow.parquet.read_schema(file)
        record = json.loads(schema.metadata[WRITER_SIGNATURE.encode()])
        # The parts of a partitioned output lack the partition columns, hence the subset test.
        if record["name"] == output.name and set(schema.names) <= set(record["columns"]):
            return record["write_id"]
    return None
