"""A user's array in GPU memory, from any library that supports DLPack."""

from typing import Any

import numpy as np
import torch

from daskcluster.errors import InputError
from daskcluster.kernels.gpu.arrays import DeviceRows
from daskcluster.kernels.gpu.device import IS_INTERPRETED, select_device, use_stream
from daskcluster.kernels.gpu.transfer import download, get_torch_dtype

_KERNEL_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_BATCH_VALUES = 2**27  # Bounds the copy that PyTorch makes of a strided array.


class ForeignArray:
    """A view of an array that another library owns. The array is never modified.

    Attributes
    ----------
    shape : tuple of int
    dtype : numpy.dtype
        The dtype of the array, or float32 for bfloat16, which NumPy lacks.
    """

    def __init__(self, array: Any) -> None:
        is_tensor = isinstance(array, torch.Tensor)
        tensor = array.detach() if is_tensor else torch.from_dlpack(array)
        dtype_name = str(tensor.dtype).removeprefix("torch.").replace("bfloat16", "float32")
        if tensor.layout != torch.strided or dtype_name not in np.sctypeDict:
            raise InputError(
                f"A GPU array with the dtype {tensor.dtype} and the layout {tensor.layout} cannot "
                "be read. Convert it to a dense float32 array."
            )
        select_device(tensor.device.index)
        self._tensor = tensor
        self.shape = tuple(tensor.shape)
        self.dtype = np.dtype(dtype_name)

    @property
    def has_kernel_layout(self) -> bool:
        """Whether the kernels can read the array without a copy."""
        tensor = self._tensor
        is_on_device = tensor.device == select_device()
        return bool(is_on_device and tensor.is_contiguous() and tensor.dtype in _KERNEL_DTYPES)

    def download_rows(self, start: int, stop: int) -> np.ndarray:
        """Return a copy of rows `start:stop` on the host."""
        with use_stream():
            return download(self._wait_for_rows(start, stop).to(get_torch_dtype(self.dtype)))

    def get_rows(self, start: int, stop: int, working_dtype: np.dtype) -> DeviceRows:
        """Return rows `start:stop` of a matrix, as a view if it `has_kernel_layout`."""
        with use_stream():
            rows = self._wait_for_rows(start, stop).to(select_device()).contiguous()
            if rows.dtype not in _KERNEL_DTYPES:
                rows = rows.to(get_torch_dtype(working_dtype))
        return DeviceRows(rows, working_dtype)

    def is_finite(self, start: int, stop: int) -> bool:
        """Return whether rows `start:stop` of a matrix have neither NaN nor inf."""
        if not self._tensor.is_floating_point():
            return True
        with use_stream():
            batches = self._wait_for_rows(start, stop).split(max(1, _BATCH_VALUES // self.shape[1]))
            extremes = [extreme for batch in batches for extreme in batch.aminmax()]
            return bool(torch.stack(extremes).isfinite().all())  # NaN propagates to the extremes.

    def _wait_for_rows(self, start: int, stop: int) -> torch.Tensor:
        """Return a view of rows `start:stop`, once the user's kernels can no longer write them."""
        if not IS_INTERPRETED:
            torch.cuda.synchronize(self._tensor.device)
        return self._tensor[start:stop]
