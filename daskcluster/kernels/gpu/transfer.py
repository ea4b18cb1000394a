"""Copy arrays between the host and the device through pinned memory.

Uploads have CUDA streams of their own, so they overlap the arithmetic of other threads.
"""

import contextlib
import queue
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from daskcluster.constants import MIB
from daskcluster.kernels.gpu.device import (
    IS_INTERPRETED,
    activate_stream,
    create_stream,
    select_device,
    translate_memory_errors,
    wait_for_stream,
)

#: The pinned host memory of one thread that uploads.
STAGING_BYTES = 4 * MIB

_MAX_PINNED_RESULT_BYTES = 128 * MIB  # PyTorch retains pinned memory for reuse.


class _Channel(NamedTuple):
    """A CUDA stream and its pinned staging buffer, which one thread uses at a time."""

    stream: Any
    staging: torch.Tensor


_idle_channels: queue.SimpleQueue[_Channel] = queue.SimpleQueue()


def allocate_for_upload(shape: tuple[int, ...], dtype: np.dtype) -> torch.Tensor:
    """Return an uninitialized device tensor that `upload_into` can write at once."""
    with translate_memory_errors():
        tensor = torch.empty(shape, dtype=get_torch_dtype(dtype), device=select_device())
    wait_for_stream()  # PyTorch reuses memory that pending kernels of this stream may still read.
    return tensor


def upload_into(target: torch.Tensor, array: np.ndarray) -> None:
    """Copy `array` into the contiguous `target` of the same shape and dtype, and wait for that."""
    source_bytes = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    target_bytes = target.view(-1).view(torch.uint8)
    with _acquire_channel() as channel:
        for start in range(0, len(source_bytes), STAGING_BYTES):
            part = source_bytes[start : start + STAGING_BYTES]
            staging = channel.staging[: len(part)]
            staging.numpy()[:] = part
            with activate_stream(channel.stream):
                target_bytes[start : start + len(part)].copy_(staging, non_blocking=True)


def upload(array: np.ndarray) -> torch.Tensor:
    """Return a contiguous copy of `array` on the device."""
    tensor = allocate_for_upload(array.shape, array.dtype)
    upload_into(tensor, array)
    return tensor


def download(tensor: torch.Tensor, *, pinned: bool = False) -> np.ndarray:
    """Return a copy of `tensor` on the host. Call this inside `use_stream`.

    With `pinned`, the copy is several times as fast, but its memory is never returned to the
    operating system. Use that for an array that is copied again in every pass.
    """
    pinned = pinned and not IS_INTERPRETED and tensor.nbytes <= _MAX_PINNED_RESULT_BYTES
    result = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=pinned)
    return np.asarray(result.copy_(tensor).numpy())


def get_torch_dtype(dtype: np.dtype) -> torch.dtype:
    """Return PyTorch's equivalent of a NumPy dtype."""
    return getattr(torch, dtype.name)


@contextlib.contextmanager
def _acquire_channel() -> Iterator[_Channel]:
    """Yield an idle channel, or a new one if all are in use."""
    try:
        channel = _idle_channels.get_nowait()
    except queue.Empty:
        staging = torch.empty(STAGING_BYTES, dtype=torch.uint8, pin_memory=not IS_INTERPRETED)
        channel = _Channel(create_stream(select_device()), staging)
    try:
        yield channel
    finally:
        _idle_channels.put(channel)
