"""k-medians clustering with exact medians.

`estimator` holds the public class. `initialization` chooses the initial centers on a sample,
`solver` iterates over all rows, and `histogram` finds exact medians in bounded memory.
"""

from daskcluster.cluster.kmedians.estimator import KMedians

__all__ = ["KMedians"]
