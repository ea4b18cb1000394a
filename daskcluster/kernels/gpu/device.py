"""Select this process's GPU, measure its memory, and keep a pool of CUDA streams.

All arithmetic runs inside `use_stream`, which waits for its stream before it returns. A tensor that
outlives such a block is therefore complete, and any other stream can read or free it.
"""

import contextlib
import queue
import threading
from collections.abc import Iterator
from typing import Any

import torch
import triton

from daskcluster.errors import DeviceError

IS_INTERPRETED = bool(triton.knobs.runtime.interpret)

_MIN_COMPUTE_CAPABILITY = (8, 0)
# While one thread waits for a result, the others keep the GPU busy. More threads would only compete
# for the GIL. Triton's interpreter is not thread-safe.
_N_STREAMS = 1 if IS_INTERPRETED else 3
_INTERPRETER_MEMORY_BYTES = 2**34

_selection_lock = threading.Lock()
_device: torch.device | None = None
_idle_streams: queue.SimpleQueue[Any] = queue.SimpleQueue()
_thread_state = threading.local()


def select_device(index: int | None = None) -> torch.device:
    """Return this process's device. The first call selects it, and creates its CUDA context.

    That call selects the GPU `index`, by default PyTorch's current device. It raises DeviceError
    if there is no supported GPU.
    """
    global _device
    with _selection_lock:
        if _device is None:
            _device = torch.device("cpu") if IS_INTERPRETED else _initialize_gpu(index)
            for _ in range(_N_STREAMS):
                _idle_streams.put(create_stream(_device))
        return _device


def count_devices() -> int:
    """Return the number of visible GPUs. Raise DeviceError if there is none."""
    if IS_INTERPRETED:
        return 1
    if not torch.cuda.is_available():
        raise DeviceError(
            "daskcluster.device is 'gpu', but PyTorch finds no CUDA device. Check the NVIDIA "
            "driver and CUDA_VISIBLE_DEVICES, or use device 'cpu'."
        )
    return int(torch.cuda.device_count())


def get_selected_index() -> int | None:
    """Return the index of the GPU that `select_device` has selected, if any."""
    return None if _device is None else _device.index


def get_device_uuid() -> str:
    """Return an identifier of this process's GPU that is the same in all processes."""
    return "" if IS_INTERPRETED else str(torch.cuda.get_device_properties(select_device()).uuid)


def measure_device_memory() -> tuple[int, int]:
    """Return the bytes of device memory that this process can still allocate, and the total."""
    if IS_INTERPRETED:
        return _INTERPRETER_MEMORY_BYTES, _INTERPRETER_MEMORY_BYTES
    device = select_device()
    free_bytes, total_bytes = torch.cuda.mem_get_info(device)
    reusable_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return free_bytes + reusable_bytes, total_bytes


def release_device_memory() -> None:
    """Return the freed memory that PyTorch retains to the driver, for other libraries to use."""
    torch.cuda.empty_cache()


@contextlib.contextmanager
def use_stream() -> Iterator[None]:
    """Wait for an idle CUDA stream, and make it current. Its work is complete after the block.

    A nested call continues on the same stream. Raises DeviceError if device memory is exhausted.
    """
    if getattr(_thread_state, "has_stream", False):
        yield
        return
    select_device()
    stream = _idle_streams.get()
    _thread_state.has_stream = True
    try:
        with translate_memory_errors(), activate_stream(stream):
            yield
    finally:
        _thread_state.has_stream = False
        _idle_streams.put(stream)


def wait_for_stream() -> None:
    """Wait until the work on this thread's current stream is complete."""
    if not IS_INTERPRETED:
        torch.cuda.current_stream(_device).synchronize()


def create_stream(device: torch.device) -> Any:
    """Return a new CUDA stream on `device`, or None under the interpreter."""
    return None if IS_INTERPRETED else torch.cuda.Stream(device)


@contextlib.contextmanager
def activate_stream(stream: Any) -> Iterator[None]:
    """Make a stream from `create_stream` and its device current, and wait for it afterward."""
    if stream is None:
        yield
        return
    try:
        with torch.cuda.device(stream.device), torch.cuda.stream(stream):
            yield
    finally:
        stream.synchronize()


@contextlib.contextmanager
def translate_memory_errors() -> Iterator[None]:
    """Convert PyTorch's error for exhausted device memory to DeviceError."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise DeviceError(
            f"The GPU {select_device()} is out of memory. Free the memory that other arrays or "
            "processes hold on it, run fewer threads, or use device 'cpu'."
        ) from error


def _initialize_gpu(index: int | None) -> torch.device:
    """Check the GPU `index`, load the CUDA libraries on it, and return it."""
    count_devices()
    device = torch.device("cuda", torch.cuda.current_device() if index is None else index)
    capability = torch.cuda.get_device_capability(device)
    if capability < _MIN_COMPUTE_CAPABILITY:
        raise DeviceError(
            f"daskcluster.device is 'gpu', but {torch.cuda.get_device_name(device)} has the "
            f"compute capability {capability}, and at least {_MIN_COMPUTE_CAPABILITY} is required."
        )
    # Load cuBLAS now, so that a memory plan made afterward accounts for its host memory.
    identity = torch.eye(8, dtype=torch.float64, device=device)
    torch.addmm(identity, identity, identity)
    return device
