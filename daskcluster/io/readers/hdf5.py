"""Read the datasets of a local HDF5 file, such as an `.h5ad` file."""

import contextlib
import copy
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from daskcluster._optional import require_extra
from daskcluster.data import Source
from daskcluster.errors import InputError
from daskcluster.io.storage import Location

with require_extra("h5ad"):
    import h5py


@contextlib.contextmanager
def open_hdf5_file(location: Location) -> Iterator[h5py.File]:
    """Yield a read-only file, and raise `InputError` if the block fails to read it."""
    if not location.is_local:
        raise InputError(f"{location} is not a local file, as an HDF5 file must be. Copy it first.")
    try:
        with h5py.File(location.url) as file:
            yield file
    except FileNotFoundError:
        raise FileNotFoundError(
            f"{location} does not exist, or this worker cannot see it."
        ) from None
    except OSError as error:
        raise InputError(f"{location} cannot be read as HDF5: {error}") from None


class Hdf5Source(Source):
    """A dataset of an HDF5 file. Each read opens the file, so that a worker can do it."""

    def __init__(self, dataset: Any) -> None:
        self._file = Location(os.path.realpath(dataset.file.filename))
        self._path = dataset.name
        self.shape = dataset.shape
        self.dtype = dataset.dtype
        self.locations = (self._file.url,)
        self._chunk_bytes = 0
        if dataset.chunks:
            n_rows = self.shape[0]
            self.chunk_boundaries = np.append(np.arange(0, n_rows, dataset.chunks[0]), n_rows)
            self._chunk_bytes = math.prod(dataset.chunks) * self.dtype.itemsize

    def read(self, start: int, stop: int) -> np.ndarray:
        with open_hdf5_file(self._file) as file:
            dataset = file.get(self._path)
            if getattr(dataset, "shape", None) != self.shape:
                raise InputError(f"{self._file}{self._path} changed its shape while in use.")
            return dataset[start:stop]

    def restrict_to_rows(self, start: int, stop: int) -> Source:
        restricted = copy.copy(self)
        restricted.chunk_boundaries = None
        return restricted

    def estimate_read_bytes(self, n_rows: int) -> int:
        n_chunk_copies = 2  # Compressed and decompressed
        return n_rows * self.row_bytes + n_chunk_copies * self._chunk_bytes
