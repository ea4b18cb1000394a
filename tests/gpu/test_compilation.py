"""Compile every kernel for the supported GPUs, which needs no GPU."""

import importlib
import pkgutil
import sys
from pathlib import Path

import pytest
import triton
from helpers import run_python
from triton.backends.compiler import GPUTarget

from daskcluster.kernels import gpu

# The types of each kernel's run-time parameters, and the values of its constant ones.
SIGNATURES = {
    "write_unit_vectors": ("*fp32 *fp64 *fp64 *fp16 *fp32 *fp32 i32", [200, 256, 16, 128]),
    "write_ranking": (
        "*fp16 *fp32 *fp32 *fp16 *fp32 *fp32 *fp64 *i32 *i32 *fp64 i32 i32",
        [256, 128, 256, 64],
    ),
    "write_nearer_candidates": ("*bf16 *fp64 *i32 *i32 i32", [200, 16, 128]),
    "write_candidate_distances": ("*fp32 *fp16 *i64 *fp64 i32 i32", [200, 16, 128]),
    "write_slot_sums": (
        "*fp32 *fp64 *fp64 *i32 *i64 *i64 *fp64 *fp64 *fp64 i32",
        [200, 256, 16, 128],
    ),
    "write_cluster_sums": ("*fp64 *fp64 *i64 *fp64 *fp64", [200, 256, 4, 128]),
    "write_bound_matrix": (
        "*fp16 *fp32 *fp32 *fp16 *fp32 *fp32 *fp32 i32 i32",
        [256, 128, 256, 64],
    ),
    "write_distance_bounds": ("*fp32 *fp32 *fp32 *fp32 *fp64 *fp64 i32", [256, 128]),
    "write_normalized_rows": ("*fp16 *fp32 *fp64 i32", [200, 32, 128, 3]),
    "write_leaves": ("*fp32 *fp64 *i64 *i32 i32 i32", [200, 16, 128]),
}


def compile_kernels(compute_capability):
    """Compile each Triton function whose name starts with `write_`, and print its name."""
    for module_info in pkgutil.iter_modules(gpu.__path__):
        module = importlib.import_module(f"{gpu.__name__}.{module_info.name}")
        for name, kernel in vars(module).items():
            if name.startswith("write_"):
                type_names, values = SIGNATURES[name]
                types = type_names.split() + ["constexpr"] * len(values)
                signature = dict(zip(kernel.arg_names, types, strict=True))
                constants = dict(zip(kernel.arg_names[-len(values) :], values, strict=True))
                source = triton.compiler.ASTSource(kernel, signature, constants)
                target = GPUTarget("cuda", compute_capability, 32)
                assert triton.compile(
                    source, target, {"num_warps": 8, "enable_fp_fusion": True}
                ).asm["cubin"]
                print(name)


@pytest.mark.parametrize("compute_capability", [80, 90])
def test_every_kernel_compiles_for_supported_gpus(compute_capability, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    code = f"""
        import sys
        sys.path[:] = {[str(Path(__file__).parent), *sys.path]!r}
        import test_compilation
        test_compilation.compile_kernels({compute_capability})
    """
    assert sorted(run_python(code).split()) == sorted(SIGNATURES)
