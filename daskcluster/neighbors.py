"""Exact nearest-neighbor search for a few queries, and a suggestion for DBSCAN's `eps`."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from daskcluster import io
from daskcluster._validation import check_option, check_positive_int
from daskcluster.data import Block, Dataset
from daskcluster.engine import Pass, ResourceEstimate, open_runner
from daskcluster.errors import InputError, RangeError
from daskcluster.kernels import as_readonly_contiguous
from daskcluster.primitives import (
    DISTANCE_OVERHEAD_FLOPS,
    METRIC_ALIASES,
    SPATIAL_METRICS,
    Metric,
    NearestRowSearch,
    make_metric,
    make_query_metric,
    sample_rows,
)
from daskcluster.runtime import ProgressStatus, with_context

_CURVE_ROWS = 2000
_TAIL_FRACTION = 0.01  # The end of the k-distance curve is so steep that it would hide the knee.


@with_context
def nearest_neighbors(
    X: Any,
    queries: Any,
    n_neighbors: int = 5,
    *,
    metric: str = "euclidean",
    units: str | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Find the rows of `X` that are nearest to each query, exactly and in one pass.

    Parameters
    ----------
    X : array-like, dataframe, path or Rows of shape (n_rows, n_features)
        Any input that `daskcluster.open` accepts.
    queries : array-like, dataframe, path or Rows of shape (n_queries, n_features)
        They are loaded into memory, and each is compared with every row.
    n_neighbors : int, default=5
        Number of neighbors of each query.
    metric : {"euclidean", "manhattan", "cosine", "haversine"}, default="euclidean"
        Distance metric.
    units : {"degrees", "radians"}, optional
        Units of haversine coordinates, as in `DBSCAN`. Distances are in meters, or in radians
        with "radians".

    Returns
    -------
    distances : float64 array of shape (n_queries, n_neighbors)
        In increasing order for each query.
    indices : int64 array of shape (n_queries, n_neighbors)
        Row indices of the neighbors. Ties go to the earlier row.

    Examples
    --------
    >>> nearest_neighbors([[0], [3], [10]], [[4]], 2)
    (array([[1., 4.]]), array([[1, 0]]))
    """
    check_positive_int("n_neighbors", n_neighbors)
    check_option("metric", METRIC_ALIASES.get(metric, metric), SPATIAL_METRICS)
    dataset = io.open(X)
    query_dataset = io.open(queries)
    row_metric = make_metric(metric, dataset, units)
    query_metric = make_query_metric(row_metric, dataset.feature_names or (), query_dataset, units)
    _check_query_features(dataset, query_dataset, row_metric)
    query_values = _load_queries(query_dataset.with_transform(query_metric.validate_block))
    if row_metric.name != "euclidean":  # Without a transform, input on a GPU is searched in place.
        dataset = dataset.with_transform(row_metric.validate_block)
    return _find_neighbors(dataset, row_metric, query_values, n_neighbors)


@with_context
def suggest_eps(
    X: Any,
    min_samples: int = 5,
    *,
    metric: str = "euclidean",
    units: str | None = None,
    random_state: Any = 0,
) -> float:
    """Suggest an initial `eps` for DBSCAN, at the knee of the k-distance curve, in two passes.

    For each of 2,000 sampled rows, this computes against all rows the smallest `eps` that makes it
    a core row. In sorted order, these distances increase slowly for rows in clusters and steeply
    for noise. The knee is the point farthest below the line between the ends of that curve.

    Parameters
    ----------
    X : array-like, dataframe, path or Rows of shape (n_rows, n_features)
        Any input that `daskcluster.open` accepts.
    min_samples : int, default=5
        As in `DBSCAN`.
    metric : {"euclidean", "manhattan", "cosine", "haversine"}, default="euclidean"
        As in `DBSCAN`.
    units : {"degrees", "radians"}, optional
        As in `DBSCAN`.
    random_state : int, default=0
        Seed for the sample.

    Returns
    -------
    eps : float

    Examples
    --------
    >>> suggest_eps([[0], [1], [2], [3], [4], [5], [50]], min_samples=2)
    1.0
    """
    check_positive_int("min_samples", min_samples)
    check_option("metric", METRIC_ALIASES.get(metric, metric), SPATIAL_METRICS)
    dataset = io.open(X)
    row_metric = make_metric(metric, dataset, units)
    dataset = dataset.with_transform(row_metric.validate_block)
    queries = as_readonly_contiguous(sample_rows(dataset, _CURVE_ROWS, random_state))
    # A row is its own first neighbor, so for min_samples=1 the nearest other row sets the scale.
    distances, _ = _find_neighbors(dataset, row_metric, queries, max(min_samples, 2))
    curve = np.sort(distances[:, -1])
    curve = curve[curve > 0]
    if not len(curve):
        raise InputError(
            f"Each sampled row has min_samples={min_samples} or more copies, so any eps makes it "
            "a core row."
        )
    curve = curve[: len(curve) - int(_TAIL_FRACTION * len(curve))]
    line = np.linspace(curve[0], curve[-1], len(curve))
    return float(curve[(line - curve).argmax()])


def _check_query_features(dataset: Dataset, queries: Dataset, metric: Metric) -> None:
    """Raise InputError if the queries' features differ from the dataset's in number or name."""
    if queries.n_features != dataset.n_features:
        raise InputError(
            f"The queries have {queries.n_features} features, but X has {dataset.n_features}."
        )
    if metric.name == "haversine":  # Its columns are identified separately in each input.
        return
    if dataset.feature_names and queries.feature_names not in (None, dataset.feature_names):
        raise InputError(
            f"The queries have the columns {queries.feature_names}, but X has "
            f"{dataset.feature_names}."
        )


def _load_queries(queries: Dataset) -> np.ndarray:
    """Return all rows of `queries` in order, or raise InputError if any is missing."""
    values = sample_rows(queries, queries.n_rows, random_state=0)
    if len(values) < queries.n_rows:
        raise InputError(f"{queries.n_rows - len(values)} of the queries have missing values.")
    return as_readonly_contiguous(values)


class _Neighbors(NamedTuple):
    """The nearest rows found so far, nearest first. Both fields are (n_queries, n_neighbors).

    Every query has the same number of entries, so matrices take much less memory and time than a
    grouped `TopK`. Until enough rows have been seen, the last distances are infinite.
    """

    squared_distances: np.ndarray
    row_indices: np.ndarray

    def merge(self, other: Self) -> _Neighbors:
        n_neighbors = self.row_indices.shape[1]
        squared_distances = np.hstack([self.squared_distances, other.squared_distances])
        row_indices = np.hstack([self.row_indices, other.row_indices])
        nearest = np.argsort(squared_distances, axis=1, kind="stable")[:, :n_neighbors]
        return _Neighbors(
            np.take_along_axis(squared_distances, nearest, axis=1),
            np.take_along_axis(row_indices, nearest, axis=1),
        )


def _find_neighbors(
    dataset: Dataset, metric: Metric, queries: np.ndarray, n_neighbors: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances and row indices of each query's `n_neighbors` nearest rows.

    `dataset` and `queries` must have passed `Metric.validate_block`. Raises InputError if there are
    too few rows, and RangeError if a distance overflows.
    """
    if n_neighbors > dataset.n_rows:
        raise InputError(f"{n_neighbors} neighbors are more than the {dataset.n_rows} rows of X.")
    search = NearestRowSearch(queries, dataset.dtype, metric)
    n_dimensions = metric.get_n_dimensions(dataset.n_features)
    estimate = _estimate_neighbor_resources(len(queries), n_dimensions, n_neighbors)
    estimate = replace(estimate, has_gpu_path=search.has_gpu_path)
    status = ProgressStatus("Finding neighbors")
    with open_runner(dataset, estimate, use_cache=False) as runner:
        neighbors = runner.run_pass(Pass(_search_block, search, n_neighbors, status=status))
    n_usable = runner.row_counts.n_used
    if n_neighbors > n_usable:
        raise InputError(f"{n_neighbors} neighbors are more than the {n_usable} usable rows of X.")
    if np.isinf(neighbors.squared_distances).any():
        raise RangeError.overflow()
    return metric.convert_squared_distances(neighbors.squared_distances), neighbors.row_indices


def _estimate_neighbor_resources(
    n_queries: int, n_dimensions: int, n_neighbors: int
) -> ResourceEstimate:
    """Estimate the memory and work of the search pass."""
    point_bytes = 8 * n_dimensions
    embedding_bytes = 3 * point_bytes  # A row is normalized, transposed and transposed back.
    index_bytes = 2 * 8  # Its position in the block, and its index in the dataset.
    neighbor_bytes = 2 * (8 + 8)  # A distance and an index, in both operands of a merge.
    return ResourceEstimate(
        working_bytes_per_row=embedding_bytes + index_bytes,
        summary_bytes=n_queries * (n_neighbors * neighbor_bytes + point_bytes),
        flops_per_row=n_queries * (n_dimensions + DISTANCE_OVERHEAD_FLOPS),
    )


def _search_block(block: Block, search: NearestRowSearch, n_neighbors: int) -> _Neighbors:
    """Return each query's `n_neighbors` nearest rows within `block`."""
    squared_distances, positions = search.find_nearest_rows(block, n_neighbors)
    return _Neighbors(squared_distances, block.get_row_indices()[positions])
