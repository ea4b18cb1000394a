"""The setting `daskcluster.device`, and the GPU of each process that runs tasks.

`daskcluster.kernels.gpu` imports PyTorch, so it is imported only by the functions that use a GPU.
"""

import os
import socket
from collections import Counter
from collections.abc import Mapping
from typing import Literal, NamedTuple

from daskcluster._config import get_option
from daskcluster._validation import check_option
from daskcluster.constants import DEVICES

type Device = Literal["cpu", "gpu"]


class GPUBudget(NamedTuple):
    """The device memory of one process. Processes that share a GPU have equal parts of it."""

    free_bytes: int
    total_bytes: int


class VisibleGPUs(NamedTuple):
    """The GPUs among which a worker can choose."""

    #: The host name and `CUDA_VISIBLE_DEVICES`. Workers with the same scope see the same GPUs.
    scope: tuple[str, str | None]
    n_gpus: int
    selected_index: int | None  #: None until the worker's first GPU job.


class GPUStatus(NamedTuple):
    """The identity and the memory of the GPU that a process has selected."""

    uuid: str
    free_bytes: int
    total_bytes: int


def get_device() -> Device:
    """Return the setting `daskcluster.device`. Raise `InputError` if it is invalid."""
    device: Device = get_option("device")
    check_option("daskcluster.device", device, DEVICES)
    return device


def get_visible_gpus() -> VisibleGPUs:
    """Return the GPUs that this process can use. Raise as `initialize_gpu` does."""
    from daskcluster.kernels import gpu

    scope = (socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES"))
    return VisibleGPUs(scope, gpu.count_devices(), gpu.get_selected_index())


def assign_gpu_indices(gpus_by_worker: Mapping[str, VisibleGPUs]) -> dict[str, int]:
    """Return a GPU index for each worker address, so that as few workers as possible share one.

    A worker keeps the GPU that it has selected before.
    """
    indices = {
        address: gpus.selected_index
        for address, gpus in gpus_by_worker.items()
        if gpus.selected_index is not None
    }
    n_users = Counter((gpus_by_worker[address].scope, index) for address, index in indices.items())
    for address in sorted(gpus_by_worker.keys() - indices.keys()):
        scope, n_gpus, _ = gpus_by_worker[address]
        _, index = min((n_users[scope, index], index) for index in range(n_gpus))
        indices[address] = index
        n_users[scope, index] += 1
    return indices


def initialize_gpu(index: int | None = None) -> GPUStatus:
    """Select the GPU `index` unless this process has selected one, and return its status.

    The default is PyTorch's current device. Raises ModuleNotFoundError without the extra `gpu`,
    and DeviceError without a supported GPU.
    """
    from daskcluster.kernels import gpu

    gpu.select_device(index)
    return GPUStatus(gpu.get_device_uuid(), *gpu.measure_device_memory())


def compute_gpu_budget(statuses: list[GPUStatus]) -> GPUBudget:
    """Return the budget that every process has, given the status of each one's GPU."""
    n_users = Counter(status.uuid for status in statuses)
    return GPUBudget(
        min(status.free_bytes // n_users[status.uuid] for status in statuses),
        min(status.total_bytes // n_users[status.uuid] for status in statuses),
    )


def release_gpu_memory() -> None:
    """Return the device memory that this process has freed to the driver."""
    from daskcluster.kernels import gpu

    gpu.release_device_memory()
