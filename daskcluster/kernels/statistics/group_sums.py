"""First and second moments of each group of rows, in one pass and without known centers."""

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.jit import as_readonly_contiguous, kernel
from daskcluster.kernels.simd import DOUBLE_LANES, make_aligned_zeros, round_up


def accumulate_group_sums(
    values: np.ndarray, groups: np.ndarray, n_groups: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return each group's row count, its `origin`, and the sums of `x - origin` and of its square.

    The last three are float64, of shape (n_groups, n_features). The origin is the group's first
    row. Even if that is an outlier, few digits cancel in the variance, because the group's scatter
    includes that row's own squared deviation.
    """
    n_features = values.shape[1]
    counts = np.zeros(n_groups, np.int64)
    sums = make_aligned_zeros((n_groups, 3, round_up(n_features, DOUBLE_LANES)), np.float64)
    _accumulate_group_sums(values, as_readonly_contiguous(groups), counts, sums)
    origins, sum_x, sum_x2 = sums[:, :, :n_features].swapaxes(0, 1)
    return counts, origins, sum_x, sum_x2


@kernel
def _accumulate_group_sums(
    values: np.ndarray, groups: np.ndarray, counts: np.ndarray, sums: np.ndarray
) -> None:
    """Update `counts`, and the three rows of `sums[group]`: the origin and the two sums."""
    n_features = values.shape[1]
    stride = sums.shape[2]
    for row in range(len(values)):
        group = simd.get_item(groups, row)
        count = simd.get_item(counts, group)
        simd.set_item(counts, group, count + 1)
        for feature in range(0, n_features, DOUBLE_LANES):
            x = simd.load_masked_doubles(values, row * n_features + feature, n_features - feature)
            origin_offset = 3 * group * stride + feature
            sum_offset = origin_offset + stride
            square_offset = origin_offset + 2 * stride
            if not count:
                simd.store(sums, origin_offset, x)
            deviation = x - simd.load_doubles(sums, origin_offset)
            simd.store(sums, sum_offset, simd.load_doubles(sums, sum_offset) + deviation)
            sum_x2 = simd.fma(deviation, deviation, simd.load_doubles(sums, square_offset))
            simd.store(sums, square_offset, sum_x2)
