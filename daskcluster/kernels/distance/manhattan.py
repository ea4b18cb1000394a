"""Find each row's nearest center in Manhattan distance, with the same result as float64."""

import numpy as np

from daskcluster.kernels.distance.pairwise import find_two_nearest
from daskcluster.kernels.jit import as_readonly_contiguous
from daskcluster.kernels.metric_codes import MANHATTAN


def find_nearest_manhattan(values: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return the int32 index of each row's nearest center. Ties go to the smallest index.

    Rows of float32 are searched in float32, and again in float64 if rounding could change the
    label.
    """
    labels, nearest, second = find_two_nearest(values, centers, MANHATTAN)
    if values.dtype == np.float32:
        n_features = values.shape[1]
        with np.errstate(over="ignore", invalid="ignore"):
            center_error = abs(centers.astype(np.float32) - centers).sum(axis=1).max()
            rounding_factor = 1 + 2 * (n_features + 2) * np.finfo(np.float32).eps
            is_certain = nearest * rounding_factor + np.float32(3 * center_error) < second
        ambiguous_rows = np.flatnonzero(~is_certain)
        float64_rows = as_readonly_contiguous(values[ambiguous_rows].astype(np.float64))
        labels[ambiguous_rows] = find_two_nearest(float64_rows, centers, MANHATTAN)[0]
    return labels.astype(np.int32)
