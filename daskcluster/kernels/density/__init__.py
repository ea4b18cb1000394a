"""Kernel density estimation and mean shift.

`moment_tree` builds a k-d tree whose nodes have weighted moments, and `kernel_sums` evaluates a
smoothing kernel on it. `binning` is independent: it distributes rows over a regular grid.
"""

from daskcluster.kernels.density.binning import bin_rows
from daskcluster.kernels.density.kernel_sums import (
    EPANECHNIKOV_KERNEL,
    FLAT_KERNEL,
    GAUSSIAN_KERNEL,
    KernelSpec,
    KernelSums,
    compute_kernel_sums,
)
from daskcluster.kernels.density.moment_tree import MomentTree, build_moment_tree

__all__ = [
    "EPANECHNIKOV_KERNEL",
    "FLAT_KERNEL",
    "GAUSSIAN_KERNEL",
    "KernelSpec",
    "KernelSums",
    "MomentTree",
    "bin_rows",
    "build_moment_tree",
    "compute_kernel_sums",
]
