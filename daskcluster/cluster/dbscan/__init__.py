"""DBSCAN: density-based clustering with noise.

This package is the estimator. The algorithm is `primitives.spatial.radius_components`, which single
linkage shares.
"""

from daskcluster.cluster.dbscan.estimator import DBSCAN

__all__ = ["DBSCAN"]
