"""The estimators that run Lloyd's algorithm on all rows: `KMeans` and `LBG`.

They differ in how they choose the initial centers. The iteration and the initialization methods
are in `daskcluster.primitives`, because other families use them too.
"""

from daskcluster.cluster.kmeans.estimator import KMeans
from daskcluster.cluster.kmeans.lbg import LBG

__all__ = ["LBG", "KMeans"]
