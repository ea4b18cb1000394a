"""Selecting the device, where PyTorch need not be installed. tests/gpu has the other tests."""

import sys

import dask
import pytest
from helpers import run_python

import daskcluster as dc
from daskcluster.errors import InputError
from daskcluster.runtime.device import (
    GPUStatus,
    VisibleGPUs,
    assign_gpu_indices,
    compute_gpu_budget,
)


def test_fit_unknown_device_names_the_setting():
    with (
        dask.config.set({"daskcluster.device": "cuda"}),
        pytest.raises(InputError, match=r"daskcluster\.device must be one of 'cpu', 'gpu'"),
    ):
        dc.KMeans(1).fit([[0.0]])


def test_fit_on_gpu_without_pytorch_names_the_extra(monkeypatch):
    for name in list(sys.modules):
        if name.startswith("daskcluster.kernels.gpu"):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "torch", None)
    with (
        dask.config.set({"daskcluster.device": "gpu"}),
        pytest.raises(ModuleNotFoundError, match=r"torch.*daskcluster\[gpu\]"),
    ):
        dc.KMeans(1).fit([[0.0]])


@pytest.mark.slow
def test_fit_on_cpu_does_not_import_the_gpu_package():
    output = run_python("""
        import sys, daskcluster as dc
        dc.KMeans(1).fit([[0.0]])
        print("daskcluster.kernels.gpu" in sys.modules, "torch" in sys.modules)
    """)
    assert output == "False False\n"


def test_assign_gpu_indices_spreads_the_workers_of_each_scope():
    gpus_by_worker = {
        "a1": VisibleGPUs(("a", None), 2, None),
        "a2": VisibleGPUs(("a", None), 2, None),
        "a3": VisibleGPUs(("a", None), 2, None),
        "b1": VisibleGPUs(("b", "0,1"), 2, None),
        "b2": VisibleGPUs(("b", "1,0"), 2, None),
    }
    assert assign_gpu_indices(gpus_by_worker) == {"a1": 0, "a2": 1, "a3": 0, "b1": 0, "b2": 0}


def test_assign_gpu_indices_new_worker_gets_the_unused_gpu():
    scope = ("host", None)
    gpus_by_worker = {
        "new": VisibleGPUs(scope, 3, None),
        "old1": VisibleGPUs(scope, 3, 0),
        "old2": VisibleGPUs(scope, 3, 2),
    }
    assert assign_gpu_indices(gpus_by_worker) == {"new": 1, "old1": 0, "old2": 2}


def test_compute_gpu_budget_divides_a_shared_gpu():
    statuses = [GPUStatus("shared", 60, 80), GPUStatus("shared", 60, 80), GPUStatus("own", 20, 48)]
    assert compute_gpu_budget(statuses) == (20, 40)
