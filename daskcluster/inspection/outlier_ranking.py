"""Finding the rows that a fitted model explains worst."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from daskcluster._validation import check_positive_int
from daskcluster.base import SupportsRowLoss
from daskcluster.data import Block, Dataset
from daskcluster.engine import Pass, ResourceEstimate, RowMapSpec, open_runner
from daskcluster.errors import InputError
from daskcluster.pipeline import transform_for_final_step
from daskcluster.primitives import TopK
from daskcluster.runtime import ProgressStatus, limit_blas_threads, with_context

# The key, row index and group of a top-k candidate, and the temporary arrays that sort them.
_CANDIDATE_BYTES = 64


class Outliers(NamedTuple):
    """The rows with the highest scores, in descending order. Ties go to the earlier row.

    Attributes
    ----------
    indices : ndarray of shape (n,)
        The indices of the rows in `X`, counting missing rows.
    scores : ndarray of shape (n,)
        Their scores, in float64.
    """

    indices: np.ndarray
    scores: np.ndarray


@with_context
def outliers(model: Any, X: Any, n: int = 10) -> Outliers:
    """Find the `n` rows that a fitted model explains worst, in one pass.

    A row's score is its distance to the nearest center, its negative log density under a
    mixture, or its distance from the subspace of a PCA.

    Parameters
    ----------
    model : fitted estimator or Pipeline
        A model that has `cluster_centers_`, a `GaussianMixture` or a `PCA`. A pipeline is scored
        by its final step.
    X : array-like, path or Rows of shape (n_rows, n_features)
        Any input that `daskcluster.open` accepts.
    n : int, default=10
        The number of rows to return. If `X` has fewer usable rows, all are returned.

    Returns
    -------
    outliers : Outliers
        The indices and the scores of those rows.

    Examples
    --------
    >>> from daskcluster import KMeans
    >>> outliers(KMeans(1).fit([[0], [2]]), [[1], [9], [-3]], 2)
    Outliers(indices=array([1, 2]), scores=array([8., 4.]))
    """
    check_positive_int("n", n)
    final_step, X_transformed = transform_for_final_step(model, X)
    if not isinstance(final_step, SupportsRowLoss):
        message = f"{type(final_step).__name__} does not give rows an outlier score."
        if hasattr(final_step, "n_noise_"):
            message += " Its outliers are the rows labeled as noise."
        raise InputError(message)

    dataset = final_step._apply_metric_transform(final_step._validate_predict_input(X_transformed))
    loss_map = final_step._make_loss_map(dataset.dtype)
    estimate = _estimate_resources(final_step, dataset, n)
    with open_runner(dataset, estimate, use_cache=False) as runner, limit_blas_threads():
        top_rows = runner.run_pass(
            Pass(_select_highest_losses, loss_map, n, status=ProgressStatus("Scoring"))
        )
    return Outliers(top_rows.row_indices, top_rows.keys)


def _estimate_resources(model: SupportsRowLoss, dataset: Dataset, n: int) -> ResourceEstimate:
    """Add the top-k candidates to the model's estimate for its loss map."""
    estimate = model._estimate_predict_resources(dataset)
    return replace(
        estimate,
        summary_bytes=estimate.summary_bytes + _CANDIDATE_BYTES * min(n, dataset.n_rows),
        working_bytes_per_row=estimate.working_bytes_per_row + _CANDIDATE_BYTES,
    )


def _select_highest_losses(block: Block, loss_map: RowMapSpec, n: int) -> TopK:
    """Return the `n` rows of `block` with the highest loss, which is their outlier score."""
    losses = np.asarray(loss_map.compute_block(block), np.float64)
    # With one group, `from_groups` accepts negative keys and sorts by key, unlike `from_block`.
    groups = np.zeros(len(losses), np.int8)
    return TopK.from_groups(n, losses, groups, block.get_row_indices())
