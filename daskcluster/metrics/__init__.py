"""Scores for a clustering of any size, with or without true labels.

Labels are numbers or strings, in any form that `daskcluster.open` accepts, or a fitted model. A row
is never counted if it is missing, or if its label is missing or null.
"""

from daskcluster.metrics.agreement import (
    Agreement,
    adjusted_rand_score,
    clustering_accuracy,
    clustering_f1,
    compare,
    contingency_matrix,
    normalized_mutual_info_score,
)
from daskcluster.metrics.dispersion import (
    calinski_harabasz_score,
    compactness,
    davies_bouldin_score,
    noise_share,
    wcss,
)
from daskcluster.metrics.evaluation import Evaluation, evaluate
from daskcluster.metrics.silhouette import (
    Estimate,
    silhouette_by_cluster,
    silhouette_estimate,
    silhouette_samples,
    silhouette_score,
)

__all__ = [
    "Agreement",
    "Estimate",
    "Evaluation",
    "adjusted_rand_score",
    "calinski_harabasz_score",
    "clustering_accuracy",
    "clustering_f1",
    "compactness",
    "compare",
    "contingency_matrix",
    "davies_bouldin_score",
    "evaluate",
    "noise_share",
    "normalized_mutual_info_score",
    "silhouette_by_cluster",
    "silhouette_estimate",
    "silhouette_samples",
    "silhouette_score",
    "wcss",
]
