"""Read `.npy` files."""

import math
import os
from typing import Any

import numpy as np

from daskcluster.data import Region, Source
from daskcluster.errors import InputError
from daskcluster.io.storage import Location
from daskcluster.runtime import translate_storage_errors


class NpySource(Source):
    """A `.npy` file. Rows are read and not memory-mapped, as mapped pages count as resident."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.locations = (location.url,)
        with location.fs.open(location.url, "rb") as file:
            try:
                self.shape, self._is_fortran_order, self.dtype = read_npy_header(file)
            except ValueError as error:
                raise InputError(f"{location} is not a .npy file: {error}") from None
            self._data_offset = file.tell()
            self._file_size = file.seek(0, os.SEEK_END)
        expected_size = self._data_offset + math.prod(self.shape) * self.dtype.itemsize
        if self._file_size < expected_size and not self.dtype.hasobject:
            raise InputError(
                f"{location} is truncated: its header declares the shape {self.shape}, which "
                f"requires {expected_size:,} bytes, but the file has {self._file_size:,}."
            )

    def read(self, start: int, stop: int) -> np.ndarray:
        shape = (stop - start, *self.shape[1:])
        # `buffers` maps the index of an item in the file to the part of `out` that starts there.
        if self._is_fortran_order:
            out = np.empty(shape, self.dtype, "F")
            columns = enumerate(np.atleast_2d(out.T))
            buffers = {index * self.shape[0] + start: column for index, column in columns}
        else:
            out = np.empty(shape, self.dtype)
            buffers = {start * math.prod(self.shape[1:]): out.reshape(-1)}

        location = self.location
        with translate_storage_errors(location), location.fs.open(location.url, "rb") as file:
            has_same_size = file.seek(0, os.SEEK_END) == self._file_size
            for item_index, buffer in buffers.items():
                file.seek(self._data_offset + item_index * self.dtype.itemsize)
                if not has_same_size or file.readinto(buffer.view(np.uint8)) != buffer.nbytes:
                    raise InputError(f"The input {location} changed its size after it was opened.")
        return out

    def read_into(self, region: Region, out: np.ndarray) -> None:
        """Copy `region` of a local file into `out`. The file is mapped only during the copy."""
        out[...] = np.load(self.location.url, mmap_mode="r")[region]


def read_npy_header(file: Any) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return the shape, whether the order is Fortran's, and the dtype. Advance to the data."""
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)
