"""Dimensionality reduction.

`pca` is the estimator, and `solvers` has its three ways to find the principal axes.
"""

from daskcluster.decomposition.pca import PCA

__all__ = ["PCA"]
