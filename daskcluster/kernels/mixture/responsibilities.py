"""Log joint densities and responsibilities of a batch of rows that fits in the CPU cache."""

from typing import Any, NamedTuple

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.distance import Tile, make_tile, transpose_rows
from daskcluster.kernels.jit import inline, kernel
from daskcluster.kernels.simd import PANEL_SIZE, make_aligned_zeros, round_up
from daskcluster.kernels.statistics import AffineMaps, compute_output_panel


class Batch(NamedTuple):
    """The workspace for a batch of rows. Not thread-safe."""

    tiles: np.ndarray  # (n_tiles, n_features padded, n_lanes): the transposed rows
    # (n_components, batch size + n_lanes): first the log joint densities, which are then replaced
    # by the responsibilities times the sample weights.
    scores: np.ndarray
    row_indices: np.ndarray  # 0, 1, 2, ... up to the batch size
    selected_rows: np.ndarray  # The rows with a significant responsibility for one component
    selected_scores: np.ndarray  # Their weighted responsibilities, followed by a tile of zeros
    tile: Tile


def make_batch(values: np.ndarray, n_components: int, max_rows: int) -> Batch:
    """Allocate a batch for up to `max_rows` rows of `values`, rounded up to complete tiles."""
    tile = make_tile(values)
    n_lanes = tile.n_lanes
    n_rows = round_up(min(max_rows, len(values)), n_lanes)
    return Batch(
        tiles=make_aligned_zeros((n_rows // n_lanes, *tile.columns.shape), values.dtype),
        scores=make_aligned_zeros((n_components, n_rows + n_lanes), values.dtype),
        row_indices=np.arange(n_rows),
        selected_rows=np.empty(n_rows, np.intp),
        selected_scores=make_aligned_zeros((n_rows + n_lanes,), values.dtype),
        tile=tile,
    )


@kernel
def score_tile(
    rows: np.ndarray, tile_index: int, maps: AffineMaps, log_constants: np.ndarray, batch: Batch
) -> None:
    """Load one tile of the batch's `rows`, and write its log joint densities to `batch.scores`."""
    n_lanes = simd.get_lane_count(rows)
    start = tile_index * n_lanes
    columns = batch.tiles[tile_index]
    transpose_rows(rows, batch.row_indices[: len(rows)], start, batch.tile.row_offsets, columns)
    for component in range(len(log_constants)):
        squared_norms = simd.splat(rows, 0)
        for first_output in range(0, maps.n_outputs, PANEL_SIZE):
            y0, y1, y2, y3 = compute_output_panel(columns, maps, component, first_output)
            squared_norms = simd.fma(y0, y0, squared_norms)
            squared_norms = simd.fma(y1, y1, squared_norms)
            squared_norms = simd.fma(y2, y2, squared_norms)
            squared_norms = simd.fma(y3, y3, squared_norms)
        scores = simd.fma(squared_norms, -0.5, simd.get_item(log_constants, component))
        scores = simd.maximum(scores, -np.inf)  # Replaces NaN, which overflow can produce.
        simd.store(batch.scores, component * batch.scores.shape[1] + start, scores)


@inline
def find_top2_components(scores: np.ndarray, start: int) -> Any:
    """Return the best component, its score and the second-best score, for the tile at row `start`.

    Each is a vector with one lane for each row. Ties go to the smallest component index.
    """
    n_components, stride = scores.shape
    label = simd.splat(scores, 0)
    best = second = simd.splat(scores, -np.inf)
    for component in range(n_components):
        score = simd.load(scores, component * stride + start)
        label = simd.where(best < score, component, label)
        second = simd.maximum(second, simd.minimum(best, score))
        best = simd.maximum(best, score)
    return label, best, second


@inline
def assign_soft(scores: np.ndarray, start: int, weights: Any) -> Any:
    """Replace the scores of the tile at row `start` with their softmax times `weights`.

    Return the log density of each row.
    """
    n_components, stride = scores.shape
    best = simd.splat(scores, -np.inf)
    for component in range(n_components):
        best = simd.maximum(best, simd.load(scores, component * stride + start))
    total = simd.splat(scores, 0)
    for component in range(n_components):
        relative_density = simd.exp(simd.load(scores, component * stride + start) - best)
        simd.store(scores, component * stride + start, relative_density)
        total = total + relative_density
    total = simd.maximum(total, 1)  # It is 0 if all scores are -inf, and otherwise at least 1.
    scale = weights / total
    for component in range(n_components):
        offset = component * stride + start
        simd.store(scores, offset, simd.load(scores, offset) * scale)
    return best + simd.log(total)


@inline
def assign_hard(scores: np.ndarray, start: int, weights: Any) -> Any:
    """Replace the scores of the tile at row `start` with `weights` at the best component, else 0.

    Return the log joint density of each row and that component.
    """
    n_components, stride = scores.shape
    label, best, _ = find_top2_components(scores, start)
    for component in range(n_components):
        responsibility = simd.where(label == component, weights, simd.splat(scores, 0))
        simd.store(scores, component * stride + start, responsibility)
    return best
