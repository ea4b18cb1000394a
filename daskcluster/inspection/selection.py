"""Choosing the number of clusters."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.base import clone

from daskcluster import io
from daskcluster._validation import Interval, check_positive_int, check_value
from daskcluster.base import SupportsJointFit, checkpoint_job, get_checkpoint_settings
from daskcluster.cluster import KMeans
from daskcluster.errors import InputError
from daskcluster.inspection.joint_fit import fit_and_score_jointly
from daskcluster.inspection.selection_result import Selection
from daskcluster.pipeline import Pipeline
from daskcluster.primitives import draw_seed
from daskcluster.runtime import with_context

MAX_CANDIDATES = 1000  #: The maximum number of values in `ks`. All are fitted at the same time.

# These parameters fix the number of clusters, or replace the sample that all fits share.
_UNSUPPORTED_PARAMETERS = ("max_samples", "means_init", "weights_init", "precisions_init")


@with_context
def select_k(
    X: Any,
    ks: Iterable[int],
    *,
    estimator: Any = None,
    holdout: float = 0.1,
    random_state: Any = None,
) -> Selection:
    """Fit and score a model for each number of clusters k.

    All fits share their passes over `X`, so the total is two passes more than the slowest fit.

    Parameters
    ----------
    X : array-like, path or Rows of shape (n_rows, n_features)
        Any input that `daskcluster.open` accepts.
    ks : iterable of int
        The numbers of clusters to try, at most 1,000 of them.
    estimator : KMeans, GaussianMixture or a Pipeline that ends in one, optional
        The default is `KMeans(stop="distortion")`, because with too many clusters the centers
        keep shifting for many passes without changing any score. The earlier steps of a
        pipeline are fitted once, on all rows.
    holdout : float, default=0.1
        The fraction of the rows that is excluded from every fit, in [0, 1).
    random_state : int, optional
        The seed. By default, the estimator's `random_state` is used.

    Returns
    -------
    selection : Selection
        The fitted models, the best k, and a table of scores.

    Notes
    -----
    The table has these columns, which are computed on all rows unless stated otherwise:

    - `k`
    - `inertia`: the sum of squared distances to the cluster means.
    - `silhouette`: the exact mean silhouette under the squared Euclidean distance.
    - `davies_bouldin` and `calinski_harabasz`
    - `bic`: for a mixture, the Bayesian information criterion of the training rows.
    - `holdout_score`: the estimator's `score`, as a mean over the held-out rows.

    Examples
    --------
    >>> select_k([[0], [1], [10], [11], [20], [21]], range(2, 6), holdout=0).best_k
    3
    """
    ks = collect_ks(ks)
    check_value("holdout", holdout, Interval(float, 0, 1))
    estimator = make_default_estimator() if estimator is None else clone(estimator)
    *earlier_steps, (final_name, final_step) = getattr(estimator, "steps", [("", estimator)])
    models = _make_candidates(final_step, ks)
    rows = io.open(X)

    settings = {**get_checkpoint_settings(estimator), "ks": ks, "holdout": holdout}
    with checkpoint_job("select_k", settings):
        seed = draw_seed(final_step.random_state if random_state is None else random_state)
        if earlier_steps:
            rows = io.open(Pipeline(earlier_steps).fit_transform(rows))
        result = fit_and_score_jointly(models, rows, holdout, seed)

    if earlier_steps:
        models = {k: Pipeline([*earlier_steps, (final_name, model)]) for k, model in models.items()}
    columns = {"k": np.array(ks)}
    for name in result.scores[0]:
        columns[name] = np.array([scores[name] for scores in result.scores])
    return Selection(columns, models, result.n_passes, seed)


def make_default_estimator() -> KMeans:
    """Return the estimator that `select_k` uses if none is given."""
    return KMeans(stop="distortion")


def collect_ks(ks: Any) -> list[int]:
    """Validate `ks`, an integer or an iterable of integers, and return its sorted distinct values.

    At most `MAX_CANDIDATES` + 1 values are consumed, so an infinite iterable raises at once.
    """
    values = list(itertools.islice(ks, MAX_CANDIDATES + 1)) if isinstance(ks, Iterable) else [ks]
    if not values:
        raise InputError("ks is empty, so there is no k to try.")
    if len(values) > MAX_CANDIDATES:
        raise InputError(
            f"There are more than {MAX_CANDIDATES:,} values of k, which is the limit. "
            "Use a shorter range or a larger step."
        )
    for k in values:
        check_positive_int("Each k", k)
    return sorted({int(k) for k in values})


def _make_candidates(estimator: Any, ks: list[int]) -> dict[int, Any]:
    """Return an unfitted clone of `estimator` for each k."""
    _check_supported(estimator)
    count_name = "n_clusters" if "n_clusters" in estimator.get_params() else "n_components"
    return {k: clone(estimator).set_params(**{count_name: k}) for k in ks}


def _check_supported(estimator: Any) -> None:
    """Raise `InputError` unless `estimator` can be fitted jointly for any number of clusters."""
    is_supported = isinstance(estimator, SupportsJointFit)
    if not is_supported:
        raise InputError(f"select_k takes a KMeans or a GaussianMixture, not {estimator!r}.")
    parameters = estimator.get_params()
    for name in _UNSUPPORTED_PARAMETERS:
        if parameters.get(name) is not None:
            raise InputError(f"select_k cannot use an estimator with {name}. Set it to None.")
    if not isinstance(parameters.get("init", ""), str):
        raise InputError(
            "select_k cannot use an estimator with an array as init. Name a method instead."
        )
