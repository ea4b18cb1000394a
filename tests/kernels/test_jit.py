"""The decorators that compile kernels, and the normalization of their inputs."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.jit import inline, inline_specialized


@pytest.mark.parametrize(("decorator", "expected_count"), [(inline, 1), (inline_specialized, 2)])
def test_inline_with_two_literal_arguments_compiles_expected_variants(decorator, expected_count):
    @decorator
    def multiply(value, factor):
        return value * factor

    @numba.njit
    def call_with_literals(value):
        return multiply(value, 2) + multiply(value, factor=3)

    assert call_with_literals(1.5) == 7.5
    assert len(multiply.signatures) == expected_count


def test_as_readonly_contiguous_with_contiguous_array_returns_view():
    array = np.ones((3, 2))
    view = as_readonly_contiguous(array)
    assert np.shares_memory(view, array)
    assert not view.flags.writeable
    assert array.flags.writeable


@pytest.mark.parametrize(
    "array",
    [np.arange(6.0).reshape(2, 3).T, np.zeros(17, np.uint8)[1:].view(np.float64)],
    ids=["column-major", "unaligned"],
)
def test_as_readonly_contiguous_with_other_layout_returns_copy(array):
    copy = as_readonly_contiguous(array)
    assert copy.flags.c_contiguous
    assert copy.flags.aligned
    assert not copy.flags.writeable
    np.testing.assert_array_equal(copy, array)


@pytest.mark.slow
def test_command_with_jit_disabled_names_variable():
    command = [sys.executable, "-m", "daskcluster", "fit", "kmeans", "X", "-o", "out"]
    environment = {**os.environ, "NUMBA_DISABLE_JIT": "1"}
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert process.returncode == 1
    assert process.stderr.startswith("Error: daskcluster cannot run with NUMBA_DISABLE_JIT")
