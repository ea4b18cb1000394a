"""The E-step, fused with the sums that the M-step needs.

Responsibilities exist only for one batch at a time. Each component's moments are summed after its
own whitening map, where they are close to the identity and float32 loses little.
"""

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.distance import transpose_rows
from daskcluster.kernels.jit import inline, kernel
from daskcluster.kernels.mixture.responsibilities import (
    Batch,
    assign_hard,
    assign_soft,
    make_batch,
    score_tile,
)
from daskcluster.kernels.simd import round_up
from daskcluster.kernels.statistics import (
    DIAGONAL_FACTOR,
    MOMENT_STRIP_ROWS,
    AffineMaps,
    MomentStrip,
    MomentSums,
    add_strip_moments,
    finalize_moment_sums,
    load_tile_weights,
    make_moment_strip,
    make_moment_sums,
    normalize_weights,
    store_tile_in_strip,
)

_BATCH_BYTES = 2**19
_MAX_BATCH_ROWS = 4096
# A responsibility is dropped if it is below this fraction of the rounding error of the component's
# largest responsibility in the batch.
_NEGLIGIBLE_FRACTION = 0.01


def accumulate_e_step_sums(
    values: np.ndarray,
    sample_weight: np.ndarray | None,
    maps: AffineMaps,
    log_constants: np.ndarray,
    n_matrices: int,
    *,
    hard_assignment: bool,
) -> tuple[float, MomentSums]:
    """Return the weighted log-likelihood, and the moments of each component after its map.

    `n_matrices` is n_components, 1 to pool `sum_xx` over the components, or 0 to skip it. With
    `hard_assignment`, each row counts only for its most likely component, in the log-likelihood
    too. After an overflow, the results are not finite.
    """
    n_components = len(log_constants)
    n_features = values.shape[1]
    batch_rows = _BATCH_BYTES // ((n_components + n_features) * values.itemsize)
    batch_rows = round_up(min(max(batch_rows, 1), _MAX_BATCH_ROWS), MOMENT_STRIP_ROWS)
    weights, weight_scale = normalize_weights(sample_weight)
    sums = make_moment_sums(maps, n_matrices)
    log_likelihood = _run_e_step(
        values,
        weights,
        maps,
        log_constants,
        hard_assignment,
        _compute_max_gather_fraction(maps, n_matrices),
        make_batch(values, n_components, batch_rows),
        make_moment_strip(maps),
        sums,
    )
    return log_likelihood * weight_scale, finalize_moment_sums(sums, n_features, weight_scale)


def _compute_max_gather_fraction(maps: AffineMaps, n_matrices: int) -> float:
    """Return the fraction of a batch below which gathering those rows beats summing all rows."""
    n_features = maps.n_inputs
    n_quadratic_steps = int(n_matrices > 0) + int(maps.factor_kind != DIAGONAL_FACTOR)
    # Rough costs in CPU cycles per row.
    sum_cost = 0.3 + n_features / 6 + n_features * n_features / 64 * n_quadratic_steps
    gather_cost = 3 + (n_features if n_features <= 4 else n_features / 3)
    return sum_cost / (sum_cost + gather_cost)


@kernel
def _run_e_step(
    values: np.ndarray,
    weights: np.ndarray,
    maps: AffineMaps,
    log_constants: np.ndarray,
    hard_assignment: bool,
    max_gather_fraction: float,
    batch: Batch,
    strip: MomentStrip,
    sums: MomentSums,
) -> float:
    """Add all rows to `sums`, and return their weighted log-likelihood."""
    n_lanes = simd.get_lane_count(values)
    batch_size = len(batch.row_indices)
    log_likelihood = 0.0
    for batch_start in range(0, len(values), batch_size):
        rows = values[batch_start : batch_start + batch_size]
        for start in range(0, len(rows), n_lanes):
            score_tile(rows, start // n_lanes, maps, log_constants, batch)
            tile_weights = load_tile_weights(
                weights, batch_start + start, len(rows) - start, batch.tile.lane_buffer
            )
            if hard_assignment:
                log_densities = assign_hard(batch.scores, start, tile_weights)
            else:
                log_densities = assign_soft(batch.scores, start, tile_weights)
            # A lane of zero weight may have a log density of -inf, and the product would be NaN.
            terms = simd.where(tile_weights == 0, 0, log_densities * tile_weights)
            log_likelihood += simd.reduce_sum(terms)
        for component in range(len(log_constants)):
            _add_component_moments(rows, component, maps, max_gather_fraction, batch, strip, sums)
    return log_likelihood


@kernel
def _add_component_moments(
    rows: np.ndarray,
    component: int,
    maps: AffineMaps,
    max_gather_fraction: float,
    batch: Batch,
    strip: MomentStrip,
    sums: MomentSums,
) -> None:
    """Add a batch's `rows`, weighted by `batch.scores[component]`, to that component's `sums`.

    Negligible responsibilities count as 0. If less than `max_gather_fraction` of the rows remain,
    only those are gathered and processed.
    """
    scores = batch.scores[component]
    n_lanes = simd.get_lane_count(rows)
    n_tiles = -(-len(rows) // n_lanes)
    max_scores = simd.splat(rows, 0)
    for tile in range(n_tiles):
        max_scores = simd.maximum(max_scores, simd.load(scores, tile * n_lanes))
    max_score = simd.reduce_max(max_scores)
    if max_score < np.finfo(rows.dtype).tiny:
        return
    threshold = max_score * np.finfo(rows.dtype).eps * _NEGLIGIBLE_FRACTION
    n_selected = _count_above(scores, n_tiles, threshold)
    should_gather = n_selected < max_gather_fraction * len(rows)
    if should_gather:
        _select_above(scores, n_tiles, threshold, batch)
        scores = batch.selected_scores
        n_tiles = -(-n_selected // n_lanes)

    n_buffered = 0
    for tile in range(n_tiles):
        if should_gather:
            columns = batch.tile.columns
            selected_rows = batch.selected_rows[:n_selected]
            transpose_rows(rows, selected_rows, tile * n_lanes, batch.tile.row_offsets, columns)
        else:
            columns = batch.tiles[tile]
        # Dropping tiny weights and scaling the rest up avoids subnormal numbers, which are slow.
        weights = simd.load(scores, tile * n_lanes)
        weights = simd.where(weights <= threshold, 0, weights) * (1 / max_score)
        store_tile_in_strip(strip, n_buffered, columns, weights, maps, component)
        n_buffered += 1
        if n_buffered * n_lanes == MOMENT_STRIP_ROWS or tile == n_tiles - 1:
            add_strip_moments(strip, n_buffered, np.float64(max_score), component, sums)
            n_buffered = 0


@inline
def _count_above(scores: np.ndarray, n_tiles: int, threshold: float) -> int:
    """Return the number of `scores` above `threshold` in the first `n_tiles` tiles."""
    n_lanes = simd.get_lane_count(scores)
    count = 0
    for tile in range(n_tiles):
        is_above = simd.splat(scores, threshold) < simd.load(scores, tile * n_lanes)
        count += simd.count_set_bits(simd.to_bitmask(is_above))
    return count


@inline
def _select_above(scores: np.ndarray, n_tiles: int, threshold: float, batch: Batch) -> None:
    """Write the rows whose `scores` are above `threshold` to the batch's `selected_*` arrays."""
    n_lanes = simd.get_lane_count(scores)
    count = 0
    for tile in range(n_tiles):
        lanes = simd.to_bitmask(simd.splat(scores, threshold) < simd.load(scores, tile * n_lanes))
        while lanes:
            row = tile * n_lanes + simd.find_first_set(lanes)
            simd.set_item(batch.selected_rows, count, row)
            simd.set_item(batch.selected_scores, count, simd.get_item(scores, row))
            count += 1
            lanes &= lanes - 1
    simd.store(batch.selected_scores, count, simd.splat(scores, 0))
