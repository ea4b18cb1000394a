"""The Chameleon estimator."""

import itertools
import math
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from daskcluster.base import POSITIVE_INT, RANDOM_STATE, Parameter, ParameterTable, with_checkpoint
from daskcluster.cluster.hierarchical.base import BaseHierarchical
from daskcluster.cluster.hierarchical.leaves import (
    LeafBuilder,
    WeightedLeaves,
    compute_max_pairwise_rows,
)
from daskcluster.cluster.hierarchical.linkage import estimate_linkage_point_bytes, rescale_points
from daskcluster.cluster.hierarchical.neighbor_graph import (
    build_neighbor_graph,
    check_metis_installed,
    partition_graph,
)
from daskcluster.cluster.hierarchical.part_merging import merge_parts
from daskcluster.cluster.hierarchical.remote_groups import label_remote_groups
from daskcluster.errors import InputError
from daskcluster.kernels.distance import EUCLIDEAN
from daskcluster.kernels.hierarchical import cut_linkage_matrix, relabel_by_first_occurrence
from daskcluster.primitives import Metric
from daskcluster.primitives.proximity import compute_minimum_spanning_tree

_DEFAULT_SAMPLED_VERTICES = 8192
_N_IDENTICAL_TRIALS_TO_STOP = 4  # If the first trials all give the same clusters, no more are run.

_PARTS_PER_SQRT_VERTEX = 4
_MIN_PARTS_PER_CLUSTER = 3
_MIN_VERTICES_PER_PART = 4


class _PartTree(NamedTuple):
    """A tree whose leaves are the parts of the graph."""

    linkage_matrix: np.ndarray
    point_parts: np.ndarray  # The part of each reference point


class Chameleon(BaseHierarchical):
    """Chameleon: clusters of any shape and density, amid noise, from a nearest-neighbor graph.

    METIS partitions the graph into small parts. Those are merged by the strength and the closeness
    of the edges between them, relative to the edges inside them. Up to max_leaves rows, each row is
    a vertex and a fit takes one pass. For more rows, the vertices are a sample, a fit takes three
    passes, and exact_ is false. This estimator requires the "graphs" extra.

    Parameters
    ----------
    n_clusters : int, default=2
        The number of clusters at which to cut the tree. Noise rows join an adjacent cluster, but a
        group of three or more rows that is far from all others is a cluster.
    n_neighbors : int, default=8
        The number of nearest neighbors to which each vertex has an edge.
    n_init : int, default=16
        The maximum number of graph partitions to try. The tree whose clusters agree best with those
        of the other trees is kept.
    max_leaves : int, optional
        The maximum number of rows for a graph of all rows, and the sample size for larger input.
        By default, the former is 30,000, or less above 32 features, and the latter is 8,192.
    random_state : int, optional
        The seed of the sample and the partitions. By default, a new seed is drawn.

    Attributes
    ----------
    linkage_matrix_ : ndarray of shape (n_leaves - 1, 4)
        The tree, in the format of `scipy.cluster.hierarchy.linkage`. The leaves are the parts of
        the graph, and the height of a merge is its ordinal.
    children_ : ndarray of shape (n_leaves - 1, 2)
        The first two columns of `linkage_matrix_`, as integers.
    labels_, leaves_ : int32 arrays of shape (n_rows,)
        The cluster and the leaf of each row. They are lazy unless the input is in memory.
    leaf_labels_, leaf_weights_ : ndarrays of shape (n_leaves,)
        The cluster and the total weight of each leaf.
    n_clusters_, n_leaves_ : int
        The number of clusters and of leaves.
    exact_ : bool
        Whether every row is a vertex.
    seed_ : int
        The seed that was used. Pass it as `random_state` to repeat the fit.
    n_passes_ : int
        The number of passes over the input.
    n_rows_used_, n_rows_missing_ : int
        The number of rows that were used, and that were skipped for missing values.
    missing_by_feature_ : ndarray of shape (n_features,)
        The number of missing values in each feature.

    Notes
    -----
    The order of the last merges depends on `n_clusters`, so `cut` gives worse clusters at other
    values than a new fit does.

    References
    ----------
    G. Karypis, E.-H. Han and V. Kumar, "Chameleon: hierarchical clustering using dynamic modeling",
    IEEE Computer 32(8), 1999.

    Examples
    --------
    >>> ring = np.exp(np.linspace(0, 6j, 200))[:, None].view(float)
    >>> Chameleon(2, random_state=0).fit(np.vstack([ring, 2 * ring])).labels_[::100]
    array([0, 0, 1, 1], dtype=int32)
    """

    _parameter_table: ClassVar[ParameterTable] = {
        "n_clusters": Parameter(POSITIVE_INT, help="Number of clusters at which to cut the tree."),
        "n_neighbors": Parameter(
            POSITIVE_INT, help="Number of neighbors of each row in the nearest-neighbor graph."
        ),
        "n_init": Parameter(
            POSITIVE_INT,
            help="Number of graph partitions to try. The tree whose clusters agree best with "
            "the others is kept.",
        ),
        "max_leaves": Parameter(
            POSITIVE_INT,
            None,
            help="Maximum number of rows for a graph of all rows, and the sample size for larger "
            "input. The defaults are 30,000 (lower above 32 features) and 8,192.",
        ),
        "random_state": RANDOM_STATE,
    }
    _height_label = "merge order"

    def __init__(
        self,
        n_clusters: int = 2,
        n_neighbors: int = 8,
        *,
        n_init: int = 16,
        max_leaves: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_neighbors = n_neighbors
        self.n_init = n_init
        self.max_leaves = max_leaves
        self.random_state = random_state

    @with_checkpoint
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Build the tree of `X`, and cut it.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), path or URL
            Any input that `daskcluster.open` accepts.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row in the sample and in cluster sizes. Edges are not weighted.

        Returns
        -------
        self : Chameleon
            The fitted estimator.
        """
        self._check_parameters()
        check_metis_installed()
        dataset = self._validate_fit_input(X, sample_weight)
        builder = LeafBuilder.from_max_leaves(
            self.max_leaves,
            n_clusters=self.n_clusters,
            metric=Metric("euclidean"),
            default_max_exact_rows=compute_max_pairwise_rows(dataset.n_features),
            default_n_micro_clusters=_DEFAULT_SAMPLED_VERTICES,
            preserve_density=True,
        )
        vertex_bytes = _estimate_vertex_bytes(dataset.n_features, self.n_neighbors)
        leaves, dataset = self._fit_leaves(dataset, builder, vertex_bytes)
        tree = self._build_consensus_tree(leaves)
        self._set_tree(leaves, tree.linkage_matrix, self.n_clusters, point_leaves=tree.point_parts)
        self._set_per_row_attributes(dataset)
        return self

    def _build_consensus_tree(self, leaves: WeightedLeaves) -> _PartTree:
        """Build up to `n_init` trees, and return the one whose clusters agree best with the rest.

        Each tree is from a different partition of the graph of `leaves.points`. Raise `InputError`
        if there are fewer distinct points than `n_clusters`.
        """
        # Identical points share a vertex, since they would be each other's only neighbors.
        scaled_points, _ = rescale_points(leaves.points)
        vertices, point_vertices = np.unique(scaled_points, axis=0, return_inverse=True)
        del scaled_points
        n_vertices = len(vertices)
        if n_vertices < self.n_clusters:
            raise InputError(
                f"n_clusters={self.n_clusters} is more than the {n_vertices} distinct rows."
            )
        if n_vertices == 1:
            return _PartTree(np.empty((0, 4)), point_vertices.astype(np.int32))

        vertex_weights = np.bincount(point_vertices, leaves.weights)
        spanning_edges, lengths = _compute_sorted_spanning_tree(vertices)
        row_counts = self._estimate_row_counts(leaves, vertex_weights)
        components = label_remote_groups(
            vertices, row_counts, spanning_edges, lengths, self.n_neighbors
        )
        graph = build_neighbor_graph(vertices, self.n_neighbors, components)

        n_parts = _choose_part_count(n_vertices, self.n_clusters)
        # If parts would have fewer than two vertices on average, each vertex is its own part.
        use_metis = n_vertices >= 2 * n_parts
        n_trials = self.n_init if use_metis else 1
        trees, labelings = [], []
        for seed in np.random.default_rng(self.seed_).integers(2**31, size=n_trials).tolist():
            if use_metis:
                parts = partition_graph(graph, n_parts, seed)
            else:
                parts = np.arange(n_vertices, dtype=np.int32)
            parts[point_vertices] = relabel_by_first_occurrence(parts[point_vertices])
            linkage_matrix = merge_parts(
                graph, parts, vertex_weights, self.n_clusters, spanning_edges
            )
            trees.append(_PartTree(linkage_matrix, parts[point_vertices]))
            part_labels = cut_linkage_matrix(linkage_matrix, self.n_clusters)
            labelings.append(part_labels[parts].astype(np.int64))
            if len(trees) == _N_IDENTICAL_TRIALS_TO_STOP and not np.ptp(labelings, axis=0).any():
                break
        return trees[_find_consensus_index(labelings, self.n_clusters)]

    def _estimate_row_counts(
        self, leaves: WeightedLeaves, vertex_weights: np.ndarray
    ) -> np.ndarray:
        """Estimate the number of rows that each vertex represents, at any scale of the weights.

        If `leaves` are the rows themselves, a vertex of median weight counts as one row.
        """
        if leaves.row_indices is None:
            return vertex_weights / vertex_weights.sum() * self.n_rows_used_
        with np.errstate(over="ignore"):
            return np.asarray(vertex_weights / np.median(vertex_weights))


def _estimate_vertex_bytes(n_features: int, n_neighbors: int) -> int:
    """Return the peak memory of a fit for each vertex."""
    # The spanning tree, and as much again for the distinct points and the neighbor search
    point_bytes = 2 * estimate_linkage_point_bytes(n_features, "single")
    # Counting shared neighbors copies two neighbor lists for each edge.
    edge_bytes = 48 * (n_neighbors + 4)
    return point_bytes + n_neighbors * edge_bytes


def _compute_sorted_spanning_tree(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges of the Euclidean minimum spanning tree and their lengths, shortest first."""
    edges, squared_lengths = compute_minimum_spanning_tree(points, EUCLIDEAN)
    order = squared_lengths.argsort()
    return edges[order], np.sqrt(squared_lengths[order])


def _choose_part_count(n_vertices: int, n_clusters: int) -> int:
    """Return the number of parts to request from METIS."""
    n_parts = min(
        int(_PARTS_PER_SQRT_VERTEX * math.sqrt(n_vertices)), n_vertices // _MIN_VERTICES_PER_PART
    )
    return max(n_parts, _MIN_PARTS_PER_CLUSTER * n_clusters)


def _find_consensus_index(labelings: list[np.ndarray], n_clusters: int) -> int:
    """Return the index of the labeling that is most similar to all the others.

    Correct labelings resemble each other, whereas incorrect ones have different errors. Similarity
    is the Dice coefficient of the sets of vertex pairs that share a cluster.
    """
    n_labelings = len(labelings)
    common_pairs = np.zeros((n_labelings, n_labelings))
    for first, second in itertools.combinations_with_replacement(range(n_labelings), 2):
        contingency = np.unique_counts(labelings[first] * n_clusters + labelings[second]).counts
        common_pairs[first, second] = common_pairs[second, first] = np.square(contingency).sum()
    pair_counts = common_pairs.diagonal()
    half_dice = common_pairs / np.add.outer(pair_counts, pair_counts)
    return int(half_dice.sum(axis=1).argmax())
