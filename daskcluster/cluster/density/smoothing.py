"""Radially symmetric smoothing kernels, and the pass that sums one over all rows."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskcluster.data import Block
from daskcluster.engine import Pass, ResourceEstimate
from daskcluster.errors import InputError
from daskcluster.kernels.density import (
    EPANECHNIKOV_KERNEL,
    FLAT_KERNEL,
    GAUSSIAN_KERNEL,
    KernelSpec,
    KernelSums,
    build_moment_tree,
    compute_kernel_sums,
)
from daskcluster.runtime import ProgressStatus

#: Outside this range, the square of a bandwidth is not a normal float64.
MIN_BANDWIDTH = 1e-150
MAX_BANDWIDTH = 1e150

# Every query visits each block, so a block should fit in the CPU cache.
_MAX_BLOCK_VALUES = 2**18
_MIN_BLOCK_ROWS = 1024
_MAX_QUERIES_PER_ROW = 1024  # An estimate: the tree prunes the pairs beyond it.
_CACHE_KEY = "moment_tree"

# If points are uniform on a sphere with this many more dimensions, their first coordinates have
# the kernel's distribution.
_EXTRA_SPHERE_DIMENSIONS = {FLAT_KERNEL: 2, EPANECHNIKOV_KERNEL: 4}


@dataclass(frozen=True)
class SmoothingKernel:
    """A kernel in `n_features` dimensions, whose unnormalized value at its center is 1."""

    #: `FLAT_KERNEL`, `EPANECHNIKOV_KERNEL` or `GAUSSIAN_KERNEL`.
    kind: int
    #: The standard deviation of a Gaussian kernel, or the radius of another kernel.
    bandwidth: float
    n_features: int

    def __post_init__(self) -> None:
        """Check that the square of the bandwidth is within range."""
        if not MIN_BANDWIDTH <= self.bandwidth <= MAX_BANDWIDTH:
            raise InputError(
                f"bandwidth must be from {MIN_BANDWIDTH} to {MAX_BANDWIDTH}, "
                f"not {self.bandwidth!r}."
            )

    @property
    def standard_deviation(self) -> float:
        """The standard deviation along any one axis."""
        if self.kind == GAUSSIAN_KERNEL:
            return self.bandwidth
        return self.bandwidth / math.sqrt(self.n_features + _EXTRA_SPHERE_DIMENSIONS[self.kind])

    @property
    def log_integral(self) -> float:
        """The log of the integral of the unnormalized kernel."""
        half_dimension = self.n_features / 2
        log_scale = self.n_features * math.log(self.bandwidth)
        if self.kind == GAUSSIAN_KERNEL:
            return log_scale + half_dimension * math.log(2 * math.pi)
        log_unit_ball_volume = half_dimension * math.log(math.pi) - math.lgamma(half_dimension + 1)
        log_volume = log_scale + log_unit_ball_volume
        if self.kind == EPANECHNIKOV_KERNEL:  # Its mean over the ball is 2 / (n_features + 2).
            return log_volume + math.log(2 / (self.n_features + 2))
        return log_volume

    def get_support_radius(self, gaussian_cutoff: float) -> float:
        """Return the kernel's radius. A Gaussian ends at `gaussian_cutoff` standard deviations."""
        if self.kind == GAUSSIAN_KERNEL:
            return self.bandwidth * gaussian_cutoff
        return self.bandwidth

    def evaluate(self, squared_distances: np.ndarray) -> np.ndarray:
        """Return the unnormalized kernel at `squared_distances` from its center."""
        scaled = squared_distances / self.bandwidth**2
        if self.kind == GAUSSIAN_KERNEL:
            return np.exp(-scaled / 2)
        if self.kind == EPANECHNIKOV_KERNEL:
            return np.maximum(1 - scaled, 0)
        return (scaled < 1).astype(float)

    def draw_offsets(self, n_samples: int, rng: np.random.Generator) -> np.ndarray:
        """Draw an array of shape (n_samples, n_features) from the kernel, centered at 0."""
        if self.kind == GAUSSIAN_KERNEL:
            return self.bandwidth * rng.standard_normal((n_samples, self.n_features))
        n_dimensions = self.n_features + _EXTRA_SPHERE_DIMENSIONS[self.kind]
        points = rng.standard_normal((n_samples, n_dimensions))
        norms = np.linalg.norm(points, axis=1, keepdims=True)
        return self.bandwidth * points[:, : self.n_features] / norms


def make_kernel_sum_pass(
    queries: np.ndarray,
    kernel: KernelSpec,
    status: ProgressStatus,
    *,
    with_shifts: bool,
    sort_points: bool,
) -> Pass:
    """Return the pass that sums `kernel` over all rows, centered on each of `queries`.

    Its summary is a `KernelSums`, which includes the mean shift vectors if `with_shifts`.
    `sort_points` builds a k-d tree for each block, which is cached for later passes. Otherwise
    the rows are grouped in their stored order, which is faster for a few queries.
    """
    options = _SumOptions(with_shifts, sort_points)
    return Pass(_sum_kernel_over_block, queries, kernel, options, status=status)


def estimate_tree_bytes_per_row(n_features: int) -> int:
    """Return the size of a `MomentTree` for each of its points."""
    point_bytes = 8 * n_features + 8  # The coordinates and the weight, in float64
    node_bytes = 2 * n_features + 8  # A point's part of the nodes' bounds and moments
    return point_bytes + node_bytes


def estimate_kernel_sum_resources(
    n_features: int, n_queries: int, *, with_shifts: bool
) -> ResourceEstimate:
    """Estimate the memory and the arithmetic of the pass of `make_kernel_sum_pass`."""
    tree_bytes = estimate_tree_bytes_per_row(n_features)
    sort_bytes = tree_bytes + 16  # Building a tree copies the points, and orders them by index.
    # Each query has its coordinates, a sum and an exponent, and optionally a shift vector.
    n_floats_per_query = n_features + 2 + (n_features if with_shifts else 0)
    flops_per_pair = n_features + 4
    return ResourceEstimate(
        working_bytes_per_row=tree_bytes + sort_bytes,
        cache_bytes_per_row=tree_bytes,
        summary_bytes=8 * n_queries * n_floats_per_query,
        flops_per_row=min(n_queries, _MAX_QUERIES_PER_ROW) * flops_per_pair,
        max_block_rows=max(_MAX_BLOCK_VALUES // n_features, _MIN_BLOCK_ROWS),
    )


class _SumOptions(NamedTuple):
    """The flags of `make_kernel_sum_pass`."""

    with_shifts: bool
    sort_points: bool


def _sum_kernel_over_block(
    block: Block, queries: np.ndarray, kernel: KernelSpec, options: _SumOptions
) -> KernelSums:
    """Sum `kernel` over the rows of `block`, centered on each of `queries`."""
    if block.row_counts.n_nonzero_weight == 0:
        n_queries, n_features = queries.shape
        return KernelSums.make_empty(n_queries, n_features if options.with_shifts else 0)
    # The two kinds of tree sum in different orders. Only the sorted one is cached, so that the
    # rounding of a pass does not depend on the state of the cache.
    cache = block.cache if options.sort_points and block.cache is not None else {}
    if _CACHE_KEY not in cache:
        cache[_CACHE_KEY] = build_moment_tree(
            block.values, block.get_weights_or_ones(), sort_points=options.sort_points
        )
    return compute_kernel_sums(cache[_CACHE_KEY], queries, kernel, with_shifts=options.with_shifts)
