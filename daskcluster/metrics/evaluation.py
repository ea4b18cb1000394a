"""All scores that need no true labels, computed with shared passes."""

from typing import Any, NamedTuple

from daskcluster.metrics.core import (
    choose_silhouette_sample_size,
    compute_calinski_harabasz,
    compute_davies_bouldin,
    open_cluster_moments,
    open_clustered_rows,
    open_silhouette_scorer,
    sum_distances_to_means,
)
from daskcluster.metrics.silhouette import Estimate, estimate_mean_silhouette
from daskcluster.runtime import with_context


class Evaluation(NamedTuple):
    """The result of `evaluate`. Only the silhouette uses `metric`; the other scores are Euclidean.

    Attributes
    ----------
    n_rows : int
        Number of rows, including noise and excluding missing rows.
    n_clusters : int
        Number of clusters, excluding noise.
    noise_share : float
        Fraction of `n_rows` that is noise.
    silhouette : Estimate
        Mean silhouette value, with a 95% confidence interval.
    davies_bouldin, calinski_harabasz, wcss, compactness : float
        The scores of the corresponding functions.
    """

    n_rows: int
    n_clusters: int
    noise_share: float
    silhouette: Estimate
    davies_bouldin: float
    calinski_harabasz: float
    wcss: float
    compactness: float


@with_context
def evaluate(
    X: Any, labels: Any, *, metric: str = "euclidean", random_state: Any = 0
) -> Evaluation:
    """Compute all scores that need no true labels, for a clustering of any size.

    The silhouette is exact if that takes only seconds, and is otherwise estimated from a sample.

    Parameters
    ----------
    X : array-like, dataframe, path or Rows of shape (n_rows, n_features)
        Any input that `daskcluster.open` accepts.
    labels : array-like, path or fitted model
        One number or string for each row. Noise and missing rows are excluded.
    metric : {"euclidean", "manhattan", "sqeuclidean", "cosine"}, default="euclidean"
        Metric of the silhouette.
    random_state : int, default=0
        Seed for the silhouette's sample.

    Returns
    -------
    evaluation : Evaluation

    Examples
    --------
    >>> evaluation = evaluate([[0], [2], [10], [12], [99]], [0, 0, 1, 1, -1])
    >>> evaluation.noise_share, evaluation.compactness, evaluation.davies_bouldin
    (0.2, 1.0, 0.2)
    """
    dataset = open_clustered_rows(X, labels)
    sample_size = choose_silhouette_sample_size(dataset)
    with open_silhouette_scorer(dataset, metric, sample_size, random_state) as scorer:
        silhouette = estimate_mean_silhouette(scorer)
        if metric != "cosine":
            runner, moments = scorer.runner, scorer.moments
            distance_sums = sum_distances_to_means(runner, moments)
    if metric == "cosine":  # The scorer read normalized rows; the other scores need the originals.
        with open_cluster_moments(dataset) as (runner, moments):
            distance_sums = sum_distances_to_means(runner, moments)

    n_rows = runner.row_counts.n_used
    return Evaluation(
        n_rows=n_rows,
        n_clusters=len(moments.labels),
        noise_share=(n_rows - moments.n_rows) / n_rows,
        silhouette=silhouette,
        davies_bouldin=compute_davies_bouldin(moments, distance_sums),
        calinski_harabasz=compute_calinski_harabasz(moments),
        wcss=float(moments.scatters.sum()),
        compactness=float(distance_sums.sum() / moments.n_rows),
    )
