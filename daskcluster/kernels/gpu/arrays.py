"""Arrays in device memory that stand in for NumPy arrays in blocks and in summaries.

They support only the operations that the engine applies to those. Selecting rows, and pickling,
copy to the host and give NumPy arrays.
"""

import functools
from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np
import torch

from daskcluster.kernels.gpu.device import use_stream, wait_for_stream
from daskcluster.kernels.gpu.normalization import normalize_rows
from daskcluster.kernels.gpu.transfer import (
    allocate_for_upload,
    download,
    get_torch_dtype,
    upload,
    upload_into,
)
from daskcluster.kernels.gpu.unit_vectors import Frame, UnitVectors, choose_frame, decompose_vectors

_HOST_BATCH_VALUES = 2**20  # Bounds the tied rows that are on the host at a time.

#: Takes rows that the GPU cannot decide, on the host, and returns their int32 labels.
type TieBreaker = Callable[[np.ndarray], np.ndarray]


class DeviceSum:
    """A float64 array in a summary, which stays on the device while summaries are added."""

    __array_ufunc__ = None  # Makes `ndarray + DeviceSum` call `__radd__`.

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    def __add__(self, other: Self | np.ndarray) -> DeviceSum:
        with use_stream():
            addend = other._tensor if isinstance(other, DeviceSum) else upload(other)
            return DeviceSum(self._tensor + addend)

    __radd__ = __add__

    def download(self) -> np.ndarray:
        """Return a copy on the host."""
        with use_stream():
            return download(self._tensor, pinned=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self.download(),)


class DeviceRows:
    """Rows on the device, which take the place of `Block.values`.

    Attributes
    ----------
    tensor : torch.Tensor of shape (n_rows, n_features)
        Contiguous. It is never modified, since it can be a view of the user's array.
    dtype : numpy.dtype
        The dtype of copies on the host, float32 or float64. That of `tensor` can be narrower.
    """

    def __init__(self, tensor: torch.Tensor, dtype: np.dtype) -> None:
        self.tensor = tensor
        self.dtype = dtype
        self.shape = tuple(tensor.shape)
        self._weights: torch.Tensor | None = None
        self._host_weights: np.ndarray | None = None

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, row_indices: np.ndarray) -> np.ndarray:
        """Return a copy on the host of the rows with the given integer indices."""
        with use_stream():
            return DeviceRows(self.tensor[upload(row_indices)], self.dtype).copy()

    def take(self, row_indices: np.ndarray, axis: Literal[0]) -> np.ndarray:
        """Return `self[row_indices]`."""
        return self[row_indices]

    def copy(self) -> np.ndarray:
        """Return a copy on the host."""
        with use_stream():
            return download(self.tensor.to(get_torch_dtype(self.dtype)))

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self.copy(),)

    def normalize(self, dtype: np.dtype) -> DeviceRows | None:
        """Return the rows scaled to unit length and rounded to `dtype`, or None if one is zero."""
        with use_stream():
            unit_vectors = normalize_rows(self.tensor, get_torch_dtype(dtype))
        return None if unit_vectors is None else DeviceRows(unit_vectors, dtype)

    # The remaining methods must be called inside `use_stream`.

    def label_on_host(
        self, row_indices: torch.Tensor, break_ties: TieBreaker, labels: torch.Tensor
    ) -> None:
        """Set `labels[row_indices]` to the labels that `break_ties` returns for those rows."""
        for batch in row_indices.split(max(1, _HOST_BATCH_VALUES // self.shape[1])):
            labels[batch] = upload(break_ties(DeviceRows(self.tensor[batch], self.dtype).copy()))

    def get_weights(self, sample_weight: np.ndarray | None) -> torch.Tensor:
        """Return `sample_weight` on the device, or ones if it is None."""
        if sample_weight is None:
            return self.tensor.new_ones(len(self), dtype=torch.float64)
        if sample_weight is not self._host_weights:
            self._weights = upload(sample_weight)
            self._host_weights = sample_weight
        return self._weights

    @functools.cached_property
    def half_precision_form(self) -> tuple[Frame, UnitVectors]:
        """A frame that suits these rows, and the rows as unit vectors in it."""
        frame = choose_frame(self.tensor)
        unit_vectors = decompose_vectors(self.tensor, frame)
        wait_for_stream()  # Another stream may read the cached result.
        return frame, unit_vectors


class RowUploader:
    """Concatenates arrays of `dtype` on the device, up to the shape `max_shape`."""

    def __init__(self, max_shape: tuple[int, int], dtype: np.dtype) -> None:
        self._max_shape = max_shape
        self._dtype = dtype
        self._n_rows = 0

    def append(self, values: np.ndarray) -> None:
        """Copy `values` to the device, after the rows so far."""
        stop = self._n_rows + len(values)
        upload_into(self._tensor[self._n_rows : stop], values)
        self._n_rows = stop

    def get_rows(self) -> Any:
        """Return the rows so far as `DeviceRows`."""
        return DeviceRows(self._tensor[: self._n_rows], self._dtype)

    @functools.cached_property
    def _tensor(self) -> torch.Tensor:
        return allocate_for_upload(self._max_shape, self._dtype)
