"""PROCLUS projected clustering.

`estimator` holds the public class and the passes over all rows. `search` finds the medoids and
their dimensions on a sample.
"""

from daskcluster.cluster.proclus.estimator import PROCLUS

__all__ = ["PROCLUS"]
