"""Chameleon's nearest-neighbor graph, and its partition into small parts."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from daskcluster._optional import require_extra
from daskcluster.primitives.proximity import compute_self_knn

# The relative strength of an edge of which only one end has the other as a nearest neighbor
_ONE_SIDED_STRENGTH = 0.1
_MIN_RELATIVE_LENGTH = 1e-30
_MAX_RELATIVE_LENGTH = 1e30

_METIS_IMBALANCE = 300  # The thousandths by which a part may be larger than the mean
# METIS requires integer weights. Strengths are scaled to this median, and limited to this maximum.
_METIS_MEDIAN_WEIGHT = 100
_METIS_MAX_WEIGHT = 10**6


class NeighborGraph(NamedTuple):
    """An undirected graph with two weights for each edge. Both directions of an edge are stored."""

    strengths: sparse.coo_array  # (n_vertices, n_vertices)
    closeness: np.ndarray  # For each entry of `strengths.data`


def build_neighbor_graph(
    points: np.ndarray, n_neighbors: int, components: np.ndarray
) -> NeighborGraph:
    """Return the nearest-neighbor graph of `points`, without edges between different `components`.

    `points` has the shape (n_points, n_features), with at least two rows and no duplicates.
    `components` has an integer label for each point.

    The *closeness* of an edge is its inverse squared length. An edge counts as no shorter than the
    local spacing of the points at either end, so edges through sparse noise have a low closeness.
    The *strength* is the closeness times the number of neighbors that the ends share, which is low
    across a gap. It is reduced unless each end is among the nearest neighbors of the other.
    """
    n_points = len(points)
    n_neighbors = min(n_neighbors, n_points - 1)
    squared_distances, neighbors = compute_self_knn(points, n_neighbors + 1)
    lengths = np.sqrt(squared_distances[:, 1:])  # The first neighbor is the point itself.
    neighbors = neighbors[:, 1:]
    mean_lengths = lengths.mean(axis=1)
    spacing = (mean_lengths + mean_lengths[neighbors].mean(axis=1)) / 2
    lengths = np.maximum(lengths, np.maximum(spacing[:, None], spacing[neighbors]))
    closeness = (
        np.clip(lengths / np.median(lengths), _MIN_RELATIVE_LENGTH, _MAX_RELATIVE_LENGTH) ** -2
    )

    directed = _make_adjacency_matrix(neighbors, closeness)
    edges = directed.maximum(directed.T).tocoo()
    edges = _select_edges(edges, _find_inner_edges(edges, components, neighbors))

    # Each row marks a point's neighbors and the point itself.
    neighborhoods = _make_adjacency_matrix(neighbors, np.ones_like(closeness))
    neighborhoods = neighborhoods + sparse.eye_array(n_points)
    n_shared = neighborhoods[edges.row].multiply(neighborhoods[edges.col]).sum(axis=1)
    mutual_closeness = directed.minimum(directed.T)[edges.row, edges.col]  # 0 if one-sided
    strengths = (mutual_closeness + _ONE_SIDED_STRENGTH * edges.data) * n_shared
    return NeighborGraph(sparse.coo_array((strengths, edges.coords), edges.shape), edges.data)


def _make_adjacency_matrix(neighbors: np.ndarray, values: np.ndarray) -> sparse.csr_array:
    """Return the square matrix that has `values[i, j]` in row i and column `neighbors[i, j]`."""
    n_points, n_neighbors = neighbors.shape
    row_offsets = np.arange(n_points + 1) * n_neighbors
    return sparse.csr_array((values.ravel(), neighbors.ravel(), row_offsets), (n_points, n_points))


def _select_edges(edges: sparse.coo_array, mask: np.ndarray) -> sparse.coo_array:
    """Return the matrix of those stored entries of `edges` for which `mask` is true."""
    return sparse.coo_array((edges.data[mask], (edges.row[mask], edges.col[mask])), edges.shape)


def _find_inner_edges(
    edges: sparse.coo_array, components: np.ndarray, neighbors: np.ndarray
) -> np.ndarray:
    """Return a mask of the edges whose two ends are in the same component.

    A point with all of its `neighbors` in other components counts as part of its nearest neighbor's
    component, unless it is a component by itself.
    """
    has_inner_edge = (components[neighbors] == components[:, None]).any(axis=1)
    is_singleton = np.bincount(components)[components] == 1
    components = np.where(has_inner_edge | is_singleton, components, components[neighbors[:, 0]])
    return np.asarray(components[edges.row] == components[edges.col])


def check_metis_installed() -> None:
    """Raise `ModuleNotFoundError`, naming the extra to install, if `pymetis` is unavailable."""
    with require_extra("graphs"):
        import pymetis  # noqa: F401


def partition_graph(graph: NeighborGraph, n_parts: int, seed: int) -> np.ndarray:
    """Return the part of each vertex, in a partition that cuts edges of low total strength.

    METIS finds `n_parts` parts. Any that is disconnected is split into its connected components.
    """
    import pymetis

    adjacency = graph.strengths.tocsr()
    scaled_strengths = _METIS_MEDIAN_WEIGHT * adjacency.data / np.median(adjacency.data)
    partition = pymetis.part_graph(
        n_parts,
        pymetis.CSRAdjacency(adjacency.indptr, adjacency.indices),
        eweights=np.clip(np.rint(scaled_strengths), 1, _METIS_MAX_WEIGHT).astype(np.int64),
        recursive=True,
        options=pymetis.Options(seed=seed, ufactor=_METIS_IMBALANCE),
    )
    parts = np.asarray(partition.vertex_part)
    edges = graph.strengths
    inner_edges = _select_edges(edges, parts[edges.row] == parts[edges.col])
    _, connected_parts = connected_components(inner_edges, directed=False)
    return connected_parts.astype(np.int32)
