"""Exact k-nearest-neighbor search over one block of rows in device memory.

For each query, the rows with the lowest float16 bounds are *candidates*, whose distances are
computed in float64. The result is proved if the k-th smallest of those is below the bound of every
other row. Otherwise the query is searched again with more candidates, and finally with all rows.
"""

from typing import cast

import numpy as np
import torch
import triton
import triton.language as tl

from daskcluster.kernels.gpu.arrays import DeviceRows
from daskcluster.kernels.gpu.device import use_stream
from daskcluster.kernels.gpu.double_precision import compute_candidate_distances
from daskcluster.kernels.gpu.half_precision import (
    N_WARPS,
    QUERY_STEP,
    TARGET_STEP,
    bound_dot_errors,
    compute_shifted_bounds,
    convert_to_distance_bounds,
    get_pipeline_depth,
)
from daskcluster.kernels.gpu.launch import launch_kernel
from daskcluster.kernels.gpu.transfer import download, upload
from daskcluster.kernels.gpu.unit_vectors import FEATURE_STEP, UnitVectors, decompose_vectors

_EXTRA_CANDIDATES = 16
_CANDIDATE_GROWTH_FACTOR = 8
_GROUP_ROWS = 64  # Candidates are selected among the groups with the lowest minima.
_BATCH_BOUNDS = 2**27  # These two bound the temporaries of one batch of queries.
_BATCH_CANDIDATES = 2**22


class DeviceQueries:
    """Query points on the device, which threads can share.

    With `normalize`, the queries are unit vectors, and nonzero rows are scaled to unit length in
    float64 before they are compared.
    """

    def __init__(self, queries: np.ndarray, *, normalize: bool) -> None:
        self._normalize = normalize
        with use_stream():
            self._queries = upload(queries)

    def find_nearest_rows(
        self, rows: DeviceRows, n_neighbors: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the squared distances and the indices of the rows nearest to each query.

        Both have the shape (n_queries, n_neighbors), with the nearest row first and ties going to
        the smaller index. With fewer than `n_neighbors` rows, the last distances are infinite.
        """
        with use_stream():
            if self._normalize:
                rows = cast(DeviceRows, rows.normalize(np.dtype(np.float64)))
            queries = self._queries
            shape = (len(queries), n_neighbors)
            squared_distances = queries.new_full(shape, torch.inf, dtype=torch.float64)
            indices = queries.new_zeros(shape, dtype=torch.int64)
            n_found = min(n_neighbors, len(rows))
            n_candidates = n_neighbors + _EXTRA_CANDIDATES + n_neighbors // 4
            pending = torch.arange(len(queries), device=queries.device)
            while len(pending) > 0:
                n_candidates = min(n_candidates, len(rows))
                batch_size = min(_BATCH_BOUNDS // len(rows), _BATCH_CANDIDATES // n_candidates)
                is_proved = []
                for batch in pending.split(max(batch_size, 1)):
                    squared, candidates, other_bounds = _search(queries[batch], rows, n_candidates)
                    squared_distances[batch, :n_found] = squared[:, :n_found]
                    indices[batch, :n_found] = candidates[:, :n_found]
                    is_proved.append(squared[:, n_found - 1].sqrt() < other_bounds)
                if n_candidates == len(rows):
                    break
                pending = pending[~torch.cat(is_proved)]
                n_candidates *= _CANDIDATE_GROWTH_FACTOR
            return download(squared_distances), download(indices)


def _search(
    queries: torch.Tensor, rows: DeviceRows, n_candidates: int
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return each query's sorted squared distances to its candidates, and their indices.

    The third result is a lower bound on the distance from each query to all other rows.
    """
    frame, unit_rows = rows.half_precision_form
    unit_queries = decompose_vectors(queries, frame)
    max_row_error = unit_rows.errors.max()
    bounds = _compute_bound_matrix(unit_queries, unit_rows, max_row_error)
    candidate_bounds, candidates = _select_lowest(bounds, n_candidates)
    other_bounds = queries.new_empty(len(queries), dtype=torch.float64)
    launch_kernel(
        write_distance_bounds,
        (triton.cdiv(len(queries), QUERY_STEP),),
        candidate_bounds.amax(dim=1),
        unit_queries.norms,
        unit_queries.errors,
        max_row_error,
        frame.scale,
        other_bounds,
        len(queries),
        unit_queries.directions.shape[1],
        QUERY_STEP,
    )
    if n_candidates == len(rows):  # NaN bounds may have selected the padding instead of a row.
        candidates = torch.arange(len(rows), device=queries.device).repeat(len(queries), 1)
    candidates = candidates.clamp(max=len(rows) - 1).sort(dim=1).values
    squared_distances = compute_candidate_distances(queries, rows.tensor, candidates)
    squared_distances, order = squared_distances.sort(dim=1, stable=True)
    return squared_distances, candidates.gather(1, order), other_bounds


def _compute_bound_matrix(
    queries: UnitVectors, rows: UnitVectors, max_row_error: torch.Tensor
) -> torch.Tensor:
    """Return the shifted bounds of all pairs, with the rows padded to a multiple of TARGET_STEP."""
    n_queries, width = queries.directions.shape
    n_row_tiles = triton.cdiv(len(rows.norms), TARGET_STEP)
    bounds = queries.norms.new_empty((n_queries, n_row_tiles * TARGET_STEP))
    launch_kernel(
        write_bound_matrix,
        (triton.cdiv(n_queries, QUERY_STEP) * n_row_tiles,),
        *queries,
        rows.directions,
        rows.norms,
        max_row_error,
        bounds,
        n_queries,
        len(rows.norms),
        width,
        QUERY_STEP,
        TARGET_STEP,
        FEATURE_STEP,
        num_warps=N_WARPS,
        num_stages=get_pipeline_depth(),
    )
    return bounds


def _select_lowest(bounds: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the `count` lowest values in each row of `bounds` and their indices, in any order.

    They lie in the `count` groups with the lowest minima, so only those are examined twice.
    """
    groups = bounds.view(len(bounds), -1, _GROUP_ROWS)
    n_groups = min(count, groups.shape[1])
    group_indices = groups.amin(dim=2).topk(n_groups, largest=False, sorted=False).indices
    selected = groups.gather(1, group_indices[:, :, None].expand(-1, -1, _GROUP_ROWS)).flatten(1)
    values, positions = selected.topk(count, largest=False, sorted=False)
    first_rows = _GROUP_ROWS * group_indices.gather(1, positions // _GROUP_ROWS)
    return values, first_rows + positions % _GROUP_ROWS


@triton.jit(do_not_specialize=["query_errors", "n_queries", "n_rows"])
def write_bound_matrix(
    query_directions: tl.tensor,
    query_norms: tl.tensor,
    query_errors: tl.tensor,
    row_directions: tl.tensor,
    row_norms: tl.tensor,
    max_row_error: tl.tensor,
    bounds: tl.tensor,
    n_queries: tl.tensor,
    n_rows: tl.tensor,
    width: tl.constexpr,
    query_step: tl.constexpr,
    row_step: tl.constexpr,
    feature_step: tl.constexpr,
) -> None:
    """Write one tile of `bounds`. Consecutive programs share their rows, which stay in cache."""
    n_query_tiles = tl.cdiv(n_queries, query_step)
    queries = (tl.program_id(0) % n_query_tiles).to(tl.int64) * query_step + tl.arange(
        0, query_step
    )
    rows = tl.program_id(0) // n_query_tiles * row_step + tl.arange(0, row_step)
    valid_queries = tl.minimum(queries, n_queries - 1)
    errors = tl.load(query_errors + valid_queries)
    tile = compute_shifted_bounds(
        query_directions + valid_queries * width,
        tl.load(query_norms + valid_queries),
        bound_dot_errors(errors, tl.load(max_row_error), width),
        row_directions,
        row_norms,
        rows,
        n_rows,
        width,
        feature_step,
    )
    stride = tl.cdiv(n_rows, row_step) * row_step
    tl.store(bounds + queries[:, None] * stride + rows[None, :], tile, queries[:, None] < n_queries)


@triton.jit(do_not_specialize=["query_errors", "n_queries"])
def write_distance_bounds(
    shifted_bounds: tl.tensor,
    query_norms: tl.tensor,
    query_errors: tl.tensor,
    max_row_error: tl.tensor,
    scale: tl.tensor,
    distance_bounds: tl.tensor,
    n_queries: tl.tensor,
    width: tl.constexpr,
    query_step: tl.constexpr,
) -> None:
    """Convert one shifted bound of each of `query_step` queries to a bound on the distance."""
    queries = tl.program_id(0) * query_step + tl.arange(0, query_step)
    queries = tl.minimum(queries, n_queries - 1)
    dot_errors = bound_dot_errors(tl.load(query_errors + queries), tl.load(max_row_error), width)
    converted = convert_to_distance_bounds(
        tl.load(shifted_bounds + queries),
        tl.load(query_norms + queries),
        dot_errors,
        tl.load(scale),
    )
    tl.store(distance_bounds + queries, converted)
