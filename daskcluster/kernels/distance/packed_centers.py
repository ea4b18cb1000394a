"""Centers in the memory layouts that the kernels read, prepared once for all blocks of a pass."""

from typing import Any, NamedTuple

import numpy as np

from daskcluster.kernels.distance.quantized_centers import QuantizedCenters, quantize_centers
from daskcluster.kernels.jit import kernel
from daskcluster.kernels.simd import DOUBLE_LANES, PANEL_SIZE, make_aligned_zeros, round_up

_ORIGIN_SAMPLE_SIZE = 32
_OVERFLOW_MARGIN = 16  # The ratio of the dtype's maximum to PackedCenters.max_value.
_EXTRA_ROUNDINGS = 8  # Roundings in a partial distance, in addition to one per feature.


class PackedCenters(NamedTuple):
    """Centers, or kNN queries, packed for rows of one dtype. Threads can share it.

    Arrays have the rows' dtype unless noted, and are padded to complete panels of centers.
    """

    centers_float64: np.ndarray  # (n_centers, n_features padded), from pad_centers
    origin: np.ndarray  # (n_features,): near the centers' median; subtracted from rows and centers
    panels: np.ndarray  # (n_panels, n_features, PANEL_SIZE): -2 (c - origin)
    squared_norms: np.ndarray  # (n_centers padded,): |c - origin|^2, infinite in the padding
    quantized: QuantizedCenters
    relative_error: float  # A bound on the relative rounding error of a dot product.
    underflow_error: float  # A bound on the absolute error of a dot product from underflow.
    max_value: float  # A partial distance below this has not overflowed.

    @property
    def centers(self) -> np.ndarray:
        """The float64 centers without padding, of shape (n_centers, n_features)."""
        return self.centers_float64[:, : len(self.origin)]

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the centers, so that a worker packs them for its own processor."""
        return pack_centers, (self.centers, self.origin.dtype)


def pad_centers(centers: np.ndarray) -> np.ndarray:
    """Return an aligned float64 copy, with features zero-padded to a multiple of `DOUBLE_LANES`."""
    n_centers, n_features = centers.shape
    padded = make_aligned_zeros((n_centers, round_up(n_features, DOUBLE_LANES)), np.float64)
    padded[:, :n_features] = centers
    return padded


def pack_centers(centers: np.ndarray, dtype: np.dtype) -> PackedCenters:
    """Pack `centers`, of shape (n_centers, n_features), for rows of `dtype`."""
    n_centers, n_features = centers.shape
    finfo = np.finfo(dtype)
    underflow_error = n_features * float(finfo.tiny)
    max_value = float(finfo.max) / _OVERFLOW_MARGIN
    centers_float64 = pad_centers(centers)

    # The origin is a median, because one distant center would move a mean away from all others.
    step = n_centers // _ORIGIN_SAMPLE_SIZE + 1
    sample = np.sort(centers_float64[::step, :n_features], axis=0)
    median = sample[len(sample) // 2]
    origin = np.minimum(np.maximum(median, -max_value), max_value).astype(dtype)

    n_padded = round_up(n_centers, PANEL_SIZE)
    panels = np.zeros((n_padded // PANEL_SIZE, n_features, PANEL_SIZE), dtype)
    squared_norms = np.full(n_padded, np.inf, dtype)
    _fill_panels(centers_float64, origin, panels, squared_norms)
    return PackedCenters(
        centers_float64=centers_float64,
        origin=origin,
        panels=panels,
        squared_norms=squared_norms,
        quantized=quantize_centers(centers_float64, origin, underflow_error),
        relative_error=(n_features + _EXTRA_ROUNDINGS) * float(finfo.eps) / 2,
        underflow_error=underflow_error,
        max_value=max_value,
    )


@kernel
def _fill_panels(
    centers: np.ndarray, origin: np.ndarray, panels: np.ndarray, squared_norms: np.ndarray
) -> None:
    """Write `-2 (c - origin)` to `panels` and `|c - origin|^2` to `squared_norms`."""
    for center in range(len(centers)):
        squared_norm = 0.0
        for feature in range(len(origin)):
            translated = centers[center, feature] - origin[feature]
            panels[center // PANEL_SIZE, feature, center % PANEL_SIZE] = -2 * translated
            squared_norm += translated * translated
        squared_norms[center] = squared_norm
