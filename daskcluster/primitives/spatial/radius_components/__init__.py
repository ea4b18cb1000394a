"""Exact connected components of the radius neighbor graph, out of core.

Two rows are *neighbors* if their distance is at most a radius. A row is a *core row* if the weight
of its neighbors, itself included, reaches a minimum. A cluster is a connected component of the core
rows, together with the *border rows* next to it; every other row is noise. These are the clusters
of DBSCAN and, if every row is a core row, those of single linkage at a distance threshold. Border
rows are unrelated to the shuffle's *boundary rows*, which are near another bucket.

No neighbor list is ever stored, so memory does not depend on the density. After the spatial
shuffle, `find_radius_components` runs these rounds of tasks:

1. For each bucket: store its boundary rows.
2. For each bucket: find its core rows, counting halo rows too, and connect them into *local
   components*.
3. For each bucket, up to three times: find the *links*, which are the pairs of local components
   in different buckets that have neighboring rows. Only these reach the client, which joins them.
4. For each input block, then for each bucket: number the clusters by their first core rows.
5. For each bucket: label its rows.

Modules:

files
    The scratch files through which the rounds communicate. It defines component *ids* and *keys*.
bucket_tasks
    Rounds 1, 2 and 5.
merging
    Round 3.
numbering
    Round 4.
prediction
    Labeling new rows by their nearest core rows.
clustering
    The sequence of rounds, and its result.
"""

from daskcluster.primitives.spatial.radius_components.clustering import (
    RadiusComponents,
    find_radius_components,
)
from daskcluster.primitives.spatial.radius_components.prediction import (
    CoreRows,
    predict_nearest_core_labels,
)

__all__ = ["CoreRows", "RadiusComponents", "find_radius_components", "predict_nearest_core_labels"]
