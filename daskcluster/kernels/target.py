"""Detect the vector registers of the processor that Numba compiles for."""

from llvmlite import binding
from numba import config

__all__ = ["CPU_FEATURES", "REGISTER_BYTES", "VECTOR_BYTES"]


def _detect_cpu_features() -> set[str]:
    """Return the names of the LLVM target features that kernels may use."""
    if config.CPU_FEATURES:
        return {name[1:] for name in config.CPU_FEATURES.split(",") if name.startswith("+")}
    if config.CPU_NAME == "generic":
        return set()
    host_features = {name for name, enabled in binding.get_host_cpu_features().items() if enabled}
    if config.CPU_NAME:
        # NUMBA_CPU_NAME usually names the oldest processor of a cluster, which may lack the host's
        # AVX-512. It then has to be requested through NUMBA_CPU_FEATURES.
        return host_features - {"avx512f"}
    return host_features


def _get_register_layout(cpu_features: set[str]) -> tuple[int, int]:
    """Return the size of one vector register in bytes, and the number of such registers."""
    if "avx512f" in cpu_features:
        return 64, 32
    if "avx" in cpu_features:
        return 32, 16
    if binding.get_process_triple().startswith(("aarch64", "arm64")):
        return 16, 32
    return 16, 16


CPU_FEATURES = _detect_cpu_features()
REGISTER_BYTES, _REGISTER_COUNT = _get_register_layout(CPU_FEATURES)

#: Size of a full-width vector, which spans an eighth of the registers. The four accumulators of a
#: panel then occupy half of the registers, which leaves the other half for operands.
VECTOR_BYTES = REGISTER_BYTES * _REGISTER_COUNT // 8
