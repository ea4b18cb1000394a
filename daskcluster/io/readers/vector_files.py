"""Read the binary matrices of nearest-neighbor benchmarks, such as `.fvecs` and `.fbin`.

A `*vecs` file has its row length before every row, as an int32. A `*bin` file starts with its row
count and row length, as two uint32. All numbers are little-endian.
"""

import os

import numpy as np

from daskcluster.data import Source
from daskcluster.errors import InputError
from daskcluster.io.storage import Location
from daskcluster.runtime import translate_storage_errors

_DTYPES_BY_SUFFIX = {
    ".fvecs": "<f4",
    ".bvecs": "u1",
    ".fbin": "<f4",
    ".u8bin": "u1",
    ".i8bin": "i1",
}
_LENGTH_BYTES = 4


class VectorFileSource(Source):
    """A file with one of the suffixes `.fvecs`, `.bvecs`, `.fbin`, `.u8bin` and `.i8bin`."""

    def __init__(self, location: Location) -> None:
        suffix = os.path.splitext(location.name)[1].lower()
        self.location = location
        self.locations = (location.url,)
        self.dtype = np.dtype(_DTYPES_BY_SUFFIX[suffix])
        self._file_size = location.fs.size(location.url)
        has_row_lengths = suffix.endswith("vecs")
        self._prefix_bytes = _LENGTH_BYTES if has_row_lengths else 0  # Of each row
        self._header_bytes = 0 if has_row_lengths else 2 * _LENGTH_BYTES

        with location.fs.open(location.url, "rb") as file:
            first, second = (int.from_bytes(file.read(_LENGTH_BYTES), "little") for _ in range(2))
        n_features = first if has_row_lengths else second
        self._stride = self._prefix_bytes + n_features * self.dtype.itemsize
        n_rows = self._file_size // self._stride if has_row_lengths else first
        expected_size = self._header_bytes + n_rows * self._stride
        if self._file_size != expected_size:
            raise InputError(
                f"{location} is truncated, or is not a {suffix} file: {n_rows:,} rows of "
                f"{n_features:,} values take {expected_size:,} bytes, but it has "
                f"{self._file_size:,}."
            )
        self.shape = (n_rows, n_features)

    def read(self, start: int, stop: int) -> np.ndarray:
        location = self.location
        records = np.empty((stop - start, self._stride), np.uint8)
        with translate_storage_errors(location), location.fs.open(location.url, "rb") as file:
            has_same_size = file.seek(0, os.SEEK_END) == self._file_size
            file.seek(self._header_bytes + start * self._stride)
            if not has_same_size or file.readinto(records.reshape(-1)) != records.nbytes:
                raise InputError(f"The input {location} changed its size after it was opened.")
        if self._prefix_bytes:
            lengths = records[:, :_LENGTH_BYTES].view("<i4")[:, 0]
            is_different = lengths != self.shape[1]
            if is_different.any():
                index = int(is_different.argmax())
                raise InputError(
                    f"Row {start + index} of {location} declares {lengths[index]} values, but the "
                    f"first row has {self.shape[1]}."
                )
        return records[:, self._prefix_bytes :].view(self.dtype)
