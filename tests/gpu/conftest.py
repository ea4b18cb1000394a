"""Run these tests on a GPU if there is one, and otherwise under Triton's interpreter."""

import os

import dask
import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this when a kernel is defined.

from daskcluster.engine import gpu_planner
from daskcluster.io.readers import arrays
from daskcluster.kernels import gpu


@pytest.fixture
def use_gpu():
    """Return a function that makes a context manager in which the device is the GPU."""
    return lambda: dask.config.set({"daskcluster.device": "gpu"})


@pytest.fixture
def small_partitions(monkeypatch, small_blocks):
    """Split small inputs into partitions of up to 130 rows, each of several reads."""
    monkeypatch.setattr(gpu_planner, "_MAX_PARTITION_ROWS", 130)


@pytest.fixture
def uploads(monkeypatch):
    """Return a list that receives the row count of each partition that is copied to the device."""
    row_counts = []

    class CountingRowUploader(gpu.RowUploader):
        def get_rows(self):
            rows = super().get_rows()
            row_counts.append(len(rows))
            return rows

    monkeypatch.setattr(gpu, "RowUploader", CountingRowUploader)
    return row_counts


@pytest.fixture
def to_device(monkeypatch):
    """Return a function that makes a CUDA tensor, or a CPU tensor that is treated as one."""
    if torch.cuda.is_available():
        return lambda array: torch.tensor(array, device="cuda")
    monkeypatch.setattr(arrays, "is_device_array", torch.is_tensor)
    return torch.tensor


def pytest_collection_modifyitems(items):
    """Ignore NumPy's warnings about the infinite bounds that the interpreter computes."""
    for item in items:
        if os.environ.get("TRITON_INTERPRET") and "gpu" in item.path.parts:
            item.add_marker(pytest.mark.filterwarnings("ignore::RuntimeWarning:triton"))
