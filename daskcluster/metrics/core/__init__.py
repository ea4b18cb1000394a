"""The passes and summaries behind the scores, which `inspection` and `plot` use as well.

Scores without true labels start with one pass that computes `cluster_moments`. From those,
`dispersion_scores` derives the Calinski-Harabasz and Davies-Bouldin scores, and
`silhouette_values` each row's silhouette. `silhouette_scorer` chooses between the linear-time,
all-pairs and sampled silhouette.

Scores with true labels use the sparse table of `contingency`, and `matching` pairs its classes
with its clusters.
"""

from daskcluster.metrics.core.cluster_moments import (
    ClusterMoments,
    open_cluster_moments,
    open_clustered_rows,
)
from daskcluster.metrics.core.contingency import count_label_pairs
from daskcluster.metrics.core.dispersion_scores import (
    compute_calinski_harabasz,
    compute_davies_bouldin,
    compute_distances_to_means,
    sum_distances_to_means,
)
from daskcluster.metrics.core.matching import find_max_weight_matching
from daskcluster.metrics.core.silhouette_scorer import (
    DEFAULT_SILHOUETTE_SAMPLE_SIZE,
    SilhouetteScorer,
    choose_silhouette_sample_size,
    open_silhouette_scorer,
)
from daskcluster.metrics.core.silhouette_values import (
    N_SILHOUETTE_BINS,
    compute_sqeuclidean_silhouettes,
)

__all__ = [
    "DEFAULT_SILHOUETTE_SAMPLE_SIZE",
    "N_SILHOUETTE_BINS",
    "ClusterMoments",
    "SilhouetteScorer",
    "choose_silhouette_sample_size",
    "compute_calinski_harabasz",
    "compute_davies_bouldin",
    "compute_distances_to_means",
    "compute_sqeuclidean_silhouettes",
    "count_label_pairs",
    "find_max_weight_matching",
    "open_cluster_moments",
    "open_clustered_rows",
    "open_silhouette_scorer",
    "sum_distances_to_means",
]
