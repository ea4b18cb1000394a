"""k-medoids clustering without a distance matrix.

`estimator` holds the public class. `pam` searches for medoids on a sample, and `refinement`
improves them over all rows. Both take their candidate rows from `candidates`.

A cluster's *cost* is the weighted sum of the distances from its rows to its medoid. Its *center* is
the point, not necessarily a row, that would minimize that sum.
"""

from daskcluster.cluster.kmedoids.estimator import KMedoids

__all__ = ["KMedoids"]
