"""Scores based on the distances from rows to their cluster means. Noise is excluded."""

from typing import Any

from daskcluster.constants import NOISE
from daskcluster.data import match_categories
from daskcluster.io import make_label_dataset
from daskcluster.metrics.core import (
    compute_calinski_harabasz,
    compute_davies_bouldin,
    count_label_pairs,
    open_cluster_moments,
    open_clustered_rows,
    sum_distances_to_means,
)
from daskcluster.runtime import with_context


@with_context
def wcss(X: Any, labels: Any) -> float:
    """Compute the within-cluster sum of squares, in one pass.

    Parameters
    ----------
    X : array-like, dataframe, path or Rows of shape (n_rows, n_features)
        Any input that `daskcluster.open` accepts.
    labels : array-like, path or fitted model
        One number or string for each row. Noise and missing rows are excluded.

    Returns
    -------
    wcss : float
        The sum of squared distances from the rows to their cluster means.

    Examples
    --------
    >>> wcss([[0], [2], [10], [99]], ["a", "a", "b", None])
    2.0
    """
    with open_cluster_moments(open_clustered_rows(X, labels), use_cache=False) as (_, moments):
        return float(moments.scatters.sum())


@with_context
def calinski_harabasz_score(X: Any, labels: Any) -> float:
    """Compute the ratio of between-cluster to within-cluster variance, in one pass.

    Parameters
    ----------
    X : array-like, dataframe, path or Rows of shape (n_rows, n_features)
        Any input that `daskcluster.open` accepts.
    labels : array-like, path or fitted model
        One number or string for each row. Noise and missing rows are excluded.

    Returns
    -------
    score : float
        Higher is better.

    References
    ----------
    T. Calinski and J. Harabasz, "A dendrite method for cluster analysis", Communications in
    Statistics, 1974.
    """
    with open_cluster_moments(open_clustered_rows(X, labels), use_cache=False) as (_, moments):
        return compute_calinski_harabasz(moments)


@with_context
def compactness(X: Any, labels: Any) -> float:
    """Compute the mean distance from a row to its cluster mean, in two passes.

    Parameters
    ----------
    X : array-like, dataframe, path or Rows of shape (n_rows, n_features)
        Any input that `daskcluster.open` accepts.
    labels : array-like, path or fitted model
        One number or string for each row. Noise and missing rows are excluded.

    Returns
    -------
    compactness : float
        Lower is more compact.
    """
    with open_cluster_moments(open_clustered_rows(X, labels)) as (runner, moments):
        return float(sum_distances_to_means(runner, moments).sum() / moments.n_rows)


@with_context
def davies_bouldin_score(X: Any, labels: Any) -> float:
    """Compute the mean similarity of each cluster to its most similar one, in two passes.

    The similarity of two clusters is the sum of their mean distances from row to cluster mean,
    divided by the distance between the two means.

    Parameters
    ----------
    X : array-like, dataframe, path or Rows of shape (n_rows, n_features)
        Any input that `daskcluster.open` accepts.
    labels : array-like, path or fitted model
        One number or string for each row. Noise and missing rows are excluded.

    Returns
    -------
    score : float
        At least 0. Lower is better.

    References
    ----------
    D. Davies and D. Bouldin, "A cluster separation measure", IEEE Transactions on Pattern Analysis
    and Machine Intelligence, 1979.
    """
    with open_cluster_moments(open_clustered_rows(X, labels)) as (runner, moments):
        moments.check_cluster_count()  # Fail before the second pass.
        return compute_davies_bouldin(moments, sum_distances_to_means(runner, moments))


@with_context
def noise_share(labels: Any) -> float:
    """Compute the fraction of labeled rows that are noise (label -1).

    Parameters
    ----------
    labels : array-like, path or fitted model
        One number or string for each row. Missing rows are not counted.

    Returns
    -------
    fraction : float
        From 0 to 1.
    """
    table = count_label_pairs(make_label_dataset(labels=labels))
    class_indices, _ = table.get_coordinates()
    is_noise = match_categories(table.classes, NOISE)[class_indices]
    return float(table.counts[is_noise].sum() / table.counts.sum())
