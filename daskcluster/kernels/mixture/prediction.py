"""Per-row results of a Gaussian mixture: labels, log densities and responsibilities."""

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.jit import kernel
from daskcluster.kernels.mixture.responsibilities import (
    Batch,
    assign_soft,
    find_top2_components,
    make_batch,
    score_tile,
)
from daskcluster.kernels.statistics import AffineMaps, write_lanes_as_rows

#: The label of a row whose scores overflow, or whose two best scores are equal within rounding.
AMBIGUOUS_LABEL = -1

_FLOAT32_TOLERANCE = 1000 * float(np.finfo(np.float32).eps)  # Relative to 1 + |score|.


def predict_components(
    values: np.ndarray, maps: AffineMaps, log_constants: np.ndarray
) -> np.ndarray:
    """Return the int32 index of each row's most likely component, or `AMBIGUOUS_LABEL`.

    `log_constants` must be at most 0. In float64, only overflow makes a row ambiguous.
    """
    labels = np.empty(len(values), np.int32)
    tolerance = _FLOAT32_TOLERANCE if values.dtype == np.float32 else 0.0
    batch = make_batch(values, len(log_constants), max_rows=1)
    _fill_labels(values, maps, log_constants, tolerance, batch, labels)
    return labels


@kernel
def _fill_labels(
    values: np.ndarray,
    maps: AffineMaps,
    log_constants: np.ndarray,
    tolerance: float,
    batch: Batch,
    labels: np.ndarray,
) -> None:
    n_lanes = simd.get_lane_count(values)
    lane_buffer = batch.tile.lane_buffer
    for start in range(0, len(values), n_lanes):
        rows = values[start : start + n_lanes]
        score_tile(rows, 0, maps, log_constants, batch)
        label, best, second = find_top2_components(batch.scores, 0)
        # No score is positive, so the right side is best - tolerance * (1 + |best|).
        is_certain = second <= simd.fma(best - 1, tolerance, best)
        label = simd.where(is_certain, label, simd.splat(values, AMBIGUOUS_LABEL))
        simd.store(lane_buffer, 0, simd.where(best == -np.inf, AMBIGUOUS_LABEL, label))
        for lane in range(len(rows)):
            simd.set_item(labels, start + lane, simd.get_item(lane_buffer, lane))


def compute_posterior(
    values: np.ndarray, maps: AffineMaps, log_constants: np.ndarray, *, with_probabilities: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's log density, which is -inf after an overflow, and its responsibilities.

    Both have the rows' dtype. The responsibilities have shape (n_rows, n_components), or
    (n_rows, 0) without `with_probabilities`.
    """
    n_rows = len(values)
    n_components = len(log_constants)
    log_densities = np.empty((n_rows, 1), values.dtype)
    probabilities = np.empty((n_rows, n_components if with_probabilities else 0), values.dtype)
    batch = make_batch(values, n_components, max_rows=1)
    _fill_posterior(values, maps, log_constants, batch, log_densities, probabilities)
    return log_densities[:, 0], probabilities


@kernel
def _fill_posterior(
    values: np.ndarray,
    maps: AffineMaps,
    log_constants: np.ndarray,
    batch: Batch,
    log_densities: np.ndarray,
    probabilities: np.ndarray,
) -> None:
    n_lanes = simd.get_lane_count(values)
    lane_buffer = batch.tile.lane_buffer
    for start in range(0, len(values), n_lanes):
        stop = start + n_lanes
        score_tile(values[start:stop], 0, maps, log_constants, batch)
        simd.store(lane_buffer, 0, assign_soft(batch.scores, 0, simd.splat(values, 1)))
        write_lanes_as_rows(lane_buffer, n_lanes, log_densities[start:stop])
        write_lanes_as_rows(batch.scores, batch.scores.shape[1], probabilities[start:stop])
