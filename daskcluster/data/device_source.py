"""Read rows from an array in GPU memory, such as a PyTorch tensor or a CuPy array."""

from typing import Any

import numpy as np

from daskcluster.data.block import get_working_dtype
from daskcluster.data.source import Source

_DLPACK_CUDA_DEVICE_TYPES = (2, 13)  # kDLCUDA and kDLCUDAManaged


def is_device_array(array: Any) -> bool:
    """Return whether `array` is in the memory of an NVIDIA GPU. This imports no GPU library."""
    get_device = getattr(array, "__dlpack_device__", None)
    return get_device is not None and get_device()[0] in _DLPACK_CUDA_DEVICE_TYPES


class DeviceSource(Source):
    """An array in GPU memory. `read` copies rows to the host, and `read_on_device` does not.

    Creating one requires the extra `gpu`.
    """

    in_memory = True
    is_local = True

    def __init__(self, array: Any) -> None:
        from daskcluster.kernels import gpu

        self._array = gpu.ForeignArray(array)
        self.shape = self._array.shape
        self.dtype = self._array.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._array.download_rows(start, stop)

    def read_on_device(self, start: int, stop: int) -> Any:
        """Return rows `start:stop` of a matrix as `DeviceRows`, or None if any has NaN or inf."""
        if not self._array.is_finite(start, stop):
            return None
        return self._array.get_rows(start, stop, get_working_dtype(self.dtype))

    def is_read_in_place(self) -> bool:
        """Return whether `read_on_device` gives a view for any rows. This scans the array."""
        return self._array.has_kernel_layout and self._array.is_finite(0, self.shape[0])
