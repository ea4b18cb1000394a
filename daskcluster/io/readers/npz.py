"""Load the matrix in a `.npz` file, which must fit in memory."""

import zipfile
import zlib

import numpy as np
import scipy.sparse

from daskcluster.data import ArraySource, Source, SparseSource, check_allocation
from daskcluster.errors import InputError, MemoryLimitError
from daskcluster.io.readers.npy import read_npy_header
from daskcluster.io.readers.zarr_hierarchy import format_array_shapes
from daskcluster.io.storage import Location

_SPARSE_MEMBERS = {"format.npy", "shape.npy", "data.npy"}  # As `scipy.sparse.save_npz` writes them
_SPARSE_COPIES = 2  # Another sparse format is converted to CSR.


def load_npz_source(location: Location) -> Source:
    """Return the file's sparse matrix, its only array, or its only array of several dimensions.

    Raises `MemoryLimitError` if that does not fit, and `InputError` if the choice is ambiguous.
    """
    source: Source
    try:
        with location.fs.open(location.url, "rb") as file, zipfile.ZipFile(file) as archive:
            sizes = {member.filename: member.file_size for member in archive.infolist()}
            if sizes.keys() >= _SPARSE_MEMBERS:
                check_allocation(_SPARSE_COPIES * sum(sizes.values()), f"loading {location}")
                file.seek(0)
                source = SparseSource(scipy.sparse.load_npz(file))
            else:
                name = _choose_member(archive, location)
                check_allocation(sizes[name], f"loading {location} (a .npy file is not loaded)")
                with archive.open(name) as member:
                    source = ArraySource(np.lib.format.read_array(member, allow_pickle=False))
    except InputError, MemoryLimitError:  # Both are also ValueErrors.
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(f"{location} cannot be read as a .npz file: {error}") from None
    source.locations = (location.url,)
    return source


def _choose_member(archive: zipfile.ZipFile, location: Location) -> str:
    shapes = {}
    for name in archive.namelist():
        with archive.open(name) as member:
            shapes[name], _, _ = read_npy_header(member)
    candidates = [name for name, shape in shapes.items() if len(shape) > 1 or len(shapes) == 1]
    if len(candidates) != 1:
        raise InputError(
            f"{location} must have exactly one matrix, but has {format_array_shapes(shapes)}. Load "
            "the array with numpy.load, and pass it or save it as a .npy file."
        )
    return candidates[0]
