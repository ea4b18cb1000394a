"""Hierarchical clustering: estimators whose model is a tree that can be cut again without a fit.

A tree is a SciPy linkage matrix, built on the client over weighted *leaves*. The leaves are the
rows if those are few enough, and otherwise *micro-clusters*: many small clusters, each replaced by
its mean and total weight. A tree is *exact* if it was built from the rows themselves.

Estimators:

agglomerative, diana
    Bottom-up and top-down trees over rows or micro-clusters.
birch
    A Ward tree over the subclusters of CF trees, which `subclusters` builds in one pass.
chameleon
    A tree over the parts of a `neighbor_graph`, merged by `part_merging`. `remote_groups` separates
    small outlying groups first.
bisecting_kmeans
    A `bisection_tree` of 2-means splits. Its leaves are the clusters.

Shared modules:

base
    Cutting a tree, and assigning rows to its leaves.
leaves
    Choosing the leaves, and computing micro-clusters.
linkage
    Building the linkage matrix of weighted points in memory.
"""

from daskcluster.cluster.hierarchical.agglomerative import AgglomerativeClustering
from daskcluster.cluster.hierarchical.base import get_linkage_matrix
from daskcluster.cluster.hierarchical.birch import Birch
from daskcluster.cluster.hierarchical.bisecting_kmeans import BisectingKMeans
from daskcluster.cluster.hierarchical.chameleon import Chameleon
from daskcluster.cluster.hierarchical.diana import DIANA

__all__ = [
    "DIANA",
    "AgglomerativeClustering",
    "Birch",
    "BisectingKMeans",
    "Chameleon",
    "get_linkage_matrix",
]
