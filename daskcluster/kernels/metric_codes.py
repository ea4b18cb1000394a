"""Integer codes by which kernels select a metric.

Kernels accumulate a *reduced distance* over the features, as scikit-learn's trees do. It orders
pairs of points in the same way as the distance, and is converted only where the distance is needed.

======================  ===========================  =========================
Code                    Reduced distance r           Distance
======================  ===========================  =========================
EUCLIDEAN               sum of squared differences   sqrt(r)
MANHATTAN               sum of absolute differences  r
HALF_SQUARED_EUCLIDEAN  sum of squared differences   r / 2
======================  ===========================  =========================

For unit vectors, half the squared Euclidean distance equals the cosine distance.
"""

__all__ = ["EUCLIDEAN", "HALF_SQUARED_EUCLIDEAN", "MANHATTAN"]

EUCLIDEAN = 0
MANHATTAN = 1
HALF_SQUARED_EUCLIDEAN = 2
