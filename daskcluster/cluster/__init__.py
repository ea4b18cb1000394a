"""The clustering algorithms."""

from daskcluster.cluster.dbscan import DBSCAN
from daskcluster.cluster.density import KernelDensity, MeanShift
from daskcluster.cluster.hierarchical import (
    DIANA,
    AgglomerativeClustering,
    Birch,
    BisectingKMeans,
    Chameleon,
)
from daskcluster.cluster.kmeans import LBG, KMeans
from daskcluster.cluster.kmedians import KMedians
from daskcluster.cluster.kmedoids import KMedoids
from daskcluster.cluster.mixture import GaussianMixture
from daskcluster.cluster.proclus import PROCLUS

__all__ = [
    "DBSCAN",
    "DIANA",
    "LBG",
    "PROCLUS",
    "AgglomerativeClustering",
    "Birch",
    "BisectingKMeans",
    "Chameleon",
    "GaussianMixture",
    "KMeans",
    "KMedians",
    "KMedoids",
    "KernelDensity",
    "MeanShift",
]
