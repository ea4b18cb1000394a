"""The silhouette: how much closer each row is to its own cluster than to the nearest other one."""

from typing import Any, NamedTuple

import numpy as np
import scipy.stats

from daskcluster._validation import Interval, check_value
from daskcluster.metrics.core import (
    DEFAULT_SILHOUETTE_SAMPLE_SIZE,
    SilhouetteScorer,
    open_clustered_rows,
    open_silhouette_scorer,
)
from daskcluster.runtime import with_context

_DEFAULT_CONFIDENCE = 0.95


class Estimate(NamedTuple):
    """A value with a confidence interval. If the value is exact, all three fields are equal.

    Attributes
    ----------
    value : float
        Point estimate.
    low, high : float
        Bounds of the interval.
    """

    value: float
    low: float
    high: float


@with_context
def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
) -> float:
    """Compute the mean silhouette value of the rows, exactly unless `sample_size` is given.

    Parameters
    ----------
    X : array-like, dataframe, path or Rows of shape (n_rows, n_features)
        Any input that `daskcluster.open` accepts.
    labels : array-like, path or fitted model
        One number or string for each row. Noise and missing rows are excluded.
    metric : {"euclidean", "manhattan", "sqeuclidean", "cosine"}, default="euclidean"
        "sqeuclidean" and "cosine" take two passes. "euclidean" and "manhattan" compare all pairs
        of rows, and raise an error for more than about a million rows without `sample_size`.
    sample_size : int, optional
        If given, return the value of `silhouette_estimate` for this many rows.
    random_state : int, optional
        Seed for the sample.

    Returns
    -------
    score : float
        From -1 to 1. Higher is better.

    References
    ----------
    P. Rousseeuw, "Silhouettes: a graphical aid to the interpretation and validation of cluster
    analysis", Journal of Computational and Applied Mathematics, 1987.

    Examples
    --------
    >>> silhouette_score([[0], [0], [5], [5], [99]], [0, 0, 1, 1, -1])
    1.0
    """
    dataset = open_clustered_rows(X, labels)
    with open_silhouette_scorer(dataset, metric, sample_size, random_state) as scorer:
        return estimate_mean_silhouette(scorer).value


@with_context
def silhouette_estimate(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    sample_size: int = DEFAULT_SILHOUETTE_SAMPLE_SIZE,
    confidence: float = _DEFAULT_CONFIDENCE,
    random_state: Any = None,
) -> Estimate:
    """Estimate the mean silhouette value from a sample of the rows, in three passes.

    Each sampled row is compared with all rows. Its value is therefore exact, and even a cluster
    with no sampled row is considered as its nearest other cluster.

    Parameters
    ----------
    X : array-like, dataframe, path or Rows of shape (n_rows, n_features)
        Any input that `daskcluster.open` accepts.
    labels : array-like, path or fitted model
        One number or string for each row. Noise and missing rows are excluded.
    metric : {"euclidean", "manhattan", "sqeuclidean", "cosine"}, default="euclidean"
        With "sqeuclidean" and "cosine", all rows are scored and the result is exact.
    sample_size : int, default=1000
        Number of rows to score.
    confidence : float, default=0.95
        Probability that the interval contains the mean of all rows.
    random_state : int, optional
        Seed for the sample.

    Returns
    -------
    estimate : Estimate
        The named tuple (value, low, high).
    """
    check_value("confidence", confidence, Interval(float, 0, 1, closed="neither"))
    dataset = open_clustered_rows(X, labels)
    with open_silhouette_scorer(dataset, metric, sample_size, random_state) as scorer:
        return estimate_mean_silhouette(scorer, confidence)


@with_context
def silhouette_by_cluster(X: Any, labels: Any, *, metric: str = "euclidean") -> dict[Any, float]:
    """Compute the exact mean silhouette value of each cluster.

    Parameters
    ----------
    X : array-like, dataframe, path or Rows of shape (n_rows, n_features)
        Any input that `daskcluster.open` accepts.
    labels : array-like, path or fitted model
        One number or string for each row. Noise and missing rows are excluded.
    metric : {"euclidean", "manhattan", "sqeuclidean", "cosine"}, default="euclidean"
        See `silhouette_score` for the cost of each.

    Returns
    -------
    scores : dict
        The mean value for each label.
    """
    with open_silhouette_scorer(open_clustered_rows(X, labels), metric) as scorer:
        means = scorer.compute_histogram().sums / scorer.moments.sizes
    return dict(zip(scorer.moments.labels.tolist(), means.tolist(), strict=True))


@with_context
def silhouette_samples(X: Any, labels: Any, *, metric: str = "euclidean") -> Any:
    """Compute the exact silhouette value of each row.

    Parameters
    ----------
    X : array-like, dataframe, path or Rows of shape (n_rows, n_features)
        Any input that `daskcluster.open` accepts.
    labels : array-like, path or fitted model
        One number or string for each row. Noise and missing rows are excluded.
    metric : {"euclidean", "manhattan", "sqeuclidean", "cosine"}, default="euclidean"
        See `silhouette_score` for the cost of each.

    Returns
    -------
    silhouettes : float64 array of shape (n_rows,)
        Lazy unless `X` is in memory. Noise and missing rows have NaN.
    """
    with open_silhouette_scorer(open_clustered_rows(X, labels), metric) as scorer:
        return scorer.compute_row_values()


def estimate_mean_silhouette(
    scorer: SilhouetteScorer, confidence: float = _DEFAULT_CONFIDENCE
) -> Estimate:
    """Return the mean silhouette, with a confidence interval if `scorer` samples the rows."""
    n_rows = scorer.moments.n_rows
    if scorer.sample_size is None or scorer.sample_size >= n_rows:
        mean = float(scorer.compute_histogram().sums.sum() / n_rows)
        return Estimate(mean, mean, mean)
    sample = np.concatenate([batch.silhouettes for batch in scorer.iter_pairwise_batches()])
    return Estimate(
        value=float(sample.mean()),
        low=_compute_confidence_bound(sample, n_rows, confidence, sign=-1),
        high=_compute_confidence_bound(sample, n_rows, confidence, sign=1),
    )


def _compute_confidence_bound(
    sample: np.ndarray, n_rows: int, confidence: float, *, sign: int
) -> float:
    """Return the lower (`sign` = -1) or upper (1) end of Student's interval for the mean.

    `sample` was drawn without replacement from `n_rows` values. The extreme silhouette value `sign`
    is appended, to allow for rare rows that the sample lacks.
    """
    augmented_sample = np.append(sample, sign)
    finite_population_factor = 1 - len(sample) / n_rows
    standard_error = augmented_sample.std(ddof=1) * np.sqrt(
        finite_population_factor / len(augmented_sample)
    )
    quantile = scipy.stats.t.ppf(0.5 + confidence / 2, df=len(sample))
    return float(np.clip(augmented_sample.mean() + sign * quantile * standard_error, -1, 1))
