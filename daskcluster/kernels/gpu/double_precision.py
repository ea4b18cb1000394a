"""Float64 distances, for the comparisons that float16 bounds cannot decide.

The label of a row is defined by the CPU's float64 distances. These functions add in another order,
so they leave a row `UNDECIDED` if its two nearest centers are tied within float64 rounding.
"""

from typing import NamedTuple, Self

import torch
import triton
import triton.language as tl

from daskcluster.kernels.gpu.half_precision import PROVED, UNDECIDED, Ranking
from daskcluster.kernels.gpu.launch import choose_tile_shape, launch_kernel

_BATCH_VALUES = 2**24  # Bounds the matrix of partial distances.
_EXTRA_ROUNDINGS = tl.constexpr(8)
# Per feature. It covers both the rounding here and that of the distance that defines the label.
_RELATIVE_ERROR = tl.constexpr(2.0**-50)
_UNDERFLOW_ERROR = tl.constexpr(1e-300)


class TranslatedCenters(NamedTuple):
    """Float64 centers minus their median, which keeps the error of matrix products small."""

    origin: torch.Tensor  #: (n_features,)
    centers: torch.Tensor  #: (n_centers, n_features)
    #: (n_centers,): the squared norms, reduced by their part of a partial distance's error.
    reduced_squared_norms: torch.Tensor

    @classmethod
    def from_centers(cls, centers: torch.Tensor, origin: torch.Tensor) -> Self:
        """Translate `centers` by `origin`."""
        translated = centers - origin
        squared_norms = torch.linalg.vector_norm(translated, dim=1).square()
        return cls(origin, translated, squared_norms * (1 - _get_relative_error(len(origin))))


def compare_two_candidates(ranking: Ranking, values: torch.Tensor, centers: torch.Tensor) -> None:
    """Compare both candidates of each row that has two, and update `ranking` in place."""
    n_rows, n_features = values.shape
    row_step, feature_step = choose_tile_shape(n_features)
    launch_kernel(
        write_nearer_candidates,
        (triton.cdiv(n_rows, row_step),),
        values,
        centers,
        ranking.labels,
        ranking.second_labels,
        n_rows,
        n_features,
        row_step,
        feature_step,
    )


def rank_undecided_rows(
    ranking: Ranking, row_indices: torch.Tensor, values: torch.Tensor, centers: TranslatedCenters
) -> torch.Tensor:
    """Rank all centers for the rows `row_indices` of `values`, by float64 matrix products.

    This updates the labels and second distances of `ranking` in place. It returns the indices of
    the rows that are still undecided, because of a tie, an overflow or an underflow.
    """
    n_centers, n_features = centers.centers.shape
    relative_error = _get_relative_error(n_features)
    undecided_rows = []
    for batch in row_indices.split(max(1, _BATCH_VALUES // max(n_centers, n_features))):
        rows = values[batch] - centers.origin
        # Each entry, minus the row's part of the error, is a lower bound on |x - c|^2 - |x|^2.
        bounds = torch.addmm(centers.reduced_squared_norms, rows, centers.centers.T, alpha=-2)
        lowest, labels = bounds.min(dim=1)
        second = bounds.scatter_(1, labels[:, None], torch.inf).amin(dim=1)

        row_squared_norms = rows.square().sum(dim=1)
        row_errors = relative_error * row_squared_norms + _UNDERFLOW_ERROR.value
        upper = lowest + 2 * relative_error * centers.reduced_squared_norms[labels] + row_errors
        second_lower = second - row_errors
        is_proved = (upper < second_lower) & lowest.isfinite()
        ranking.labels[batch] = labels.int()
        second_squared = torch.where(is_proved, second_lower + row_squared_norms, 0)
        ranking.second_distances[batch] = second_squared.clamp(min=0).sqrt()
        undecided_rows.append(batch[~is_proved])
    return torch.cat(undecided_rows)


def compute_candidate_distances(
    queries: torch.Tensor, values: torch.Tensor, candidates: torch.Tensor
) -> torch.Tensor:
    """Return the float64 squared distance from each query i to the rows `values[candidates[i]]`."""
    n_features = values.shape[1]
    squared_distances = candidates.new_empty(candidates.shape, dtype=torch.float64)
    row_step, feature_step = choose_tile_shape(n_features)
    launch_kernel(
        write_candidate_distances,
        (triton.cdiv(candidates.numel(), row_step),),
        queries,
        values,
        candidates,
        squared_distances,
        candidates.numel(),
        candidates.shape[1],
        n_features,
        row_step,
        feature_step,
    )
    return squared_distances


def _get_relative_error(n_features: int) -> float:
    return float((n_features + _EXTRA_ROUNDINGS.value) * _RELATIVE_ERROR.value)


@triton.jit
def bound_rounding_errors(magnitudes: tl.tensor, n_features: tl.constexpr) -> tl.tensor:
    """Bound the error of a sum of `n_features` products whose magnitudes sum to `magnitudes`."""
    underflow_errors = tl.full(magnitudes.shape, _UNDERFLOW_ERROR, tl.float64)
    return magnitudes * ((n_features + _EXTRA_ROUNDINGS) * _RELATIVE_ERROR) + underflow_errors


@triton.jit
def _compute_squared_distances(
    left_pointers: tl.tensor,
    right_pointers: tl.tensor,
    is_pair: tl.tensor,
    n_features: tl.constexpr,
    feature_step: tl.constexpr,
) -> tl.tensor:
    """Return the squared distances between pairs of vectors, or 0 where `is_pair` is false."""
    squares = tl.zeros([is_pair.shape[0], feature_step], tl.float64)
    for feature_start in range(0, n_features, feature_step):
        features = feature_start + tl.arange(0, feature_step)[None, :]
        mask = is_pair[:, None] & (features < n_features)
        left = tl.load(left_pointers[:, None] + features, mask, other=0).to(tl.float64)
        right = tl.load(right_pointers[:, None] + features, mask, other=0).to(tl.float64)
        squares += (left - right) * (left - right)
    return tl.sum(squares, axis=1)


@triton.jit(do_not_specialize=["n_rows"])
def write_nearer_candidates(
    values: tl.tensor,
    centers: tl.tensor,
    labels: tl.tensor,
    second_labels: tl.tensor,
    n_rows: tl.tensor,
    n_features: tl.constexpr,
    row_step: tl.constexpr,
    feature_step: tl.constexpr,
) -> None:
    """Decide between two candidates, and update both labels, for `row_step` rows."""
    rows = tl.program_id(0).to(tl.int64) * row_step + tl.arange(0, row_step)
    second_label = tl.load(second_labels + rows, rows < n_rows, other=PROVED)
    if tl.max(second_label, axis=0) >= 0:
        has_second = second_label >= 0
        label = tl.load(labels + rows, has_second, other=0)
        row_pointers = values + rows * n_features
        label_pointers = centers + label.to(tl.int64) * n_features
        second_pointers = centers + second_label.to(tl.int64) * n_features
        label_squared = _compute_squared_distances(
            row_pointers, label_pointers, has_second, n_features, feature_step
        )
        second_squared = _compute_squared_distances(
            row_pointers, second_pointers, has_second, n_features, feature_step
        )
        tolerance = bound_rounding_errors(label_squared + second_squared, n_features)
        is_decided = tl.abs(label_squared - second_squared) > tolerance
        tl.store(labels + rows, second_label, has_second & (second_squared < label_squared))
        tl.store(second_labels + rows, tl.where(is_decided, PROVED, UNDECIDED), has_second)


@triton.jit(do_not_specialize=["n_pairs", "n_candidates"])
def write_candidate_distances(
    queries: tl.tensor,
    values: tl.tensor,
    candidates: tl.tensor,
    squared_distances: tl.tensor,
    n_pairs: tl.tensor,
    n_candidates: tl.tensor,
    n_features: tl.constexpr,
    pair_step: tl.constexpr,
    feature_step: tl.constexpr,
) -> None:
    """Write the squared distances of `pair_step` pairs of a query and one of its candidates."""
    pairs = tl.program_id(0).to(tl.int64) * pair_step + tl.arange(0, pair_step)
    is_pair = pairs < n_pairs
    query_pointers = queries + pairs // n_candidates * n_features
    row_pointers = values + tl.load(candidates + pairs, is_pair, other=0) * n_features
    squared = _compute_squared_distances(
        query_pointers, row_pointers, is_pair, n_features, feature_step
    )
    tl.store(squared_distances + pairs, squared, is_pair)
