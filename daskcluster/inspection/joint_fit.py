"""Fitting and scoring the candidates of `select_k`, with one sample and shared passes."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from daskcluster._validation import check_enough_rows
from daskcluster.base import SupportsBIC, SupportsJointFit
from daskcluster.constants import MIN_DISTANCE
from daskcluster.data import Block, Dataset, EncodedLabels
from daskcluster.engine import (
    Pass,
    PassGenerator,
    ResourceEstimate,
    RowMapSpec,
    SumSummary,
    open_runner,
    run_in_lockstep,
)
from daskcluster.errors import RangeError
from daskcluster.metrics.core import (
    ClusterMoments,
    compute_calinski_harabasz,
    compute_davies_bouldin,
    compute_sqeuclidean_silhouettes,
)
from daskcluster.primitives import HoldoutMaskSource, Sample, draw_sample
from daskcluster.runtime import ProgressStatus, limit_blas_threads

type Scores = dict[str, float]

_SCORING_STATUS = ProgressStatus("Scoring")
# Added to the seed of the holdout. The holdout and the sample both hash the row index, so with
# equal seeds, exactly the rows that the sample prefers would be held out.
_HOLDOUT_SEED_OFFSET = 2**32

# Scoring adds a float64 copy of each row, and its label, loss and silhouette intermediates.
_SCORING_BYTES_PER_FEATURE = 8
_SCORING_BYTES_PER_ROW = 96
# As multiples of the fits' summaries: the cluster moments hold three arrays of the centers' shape,
# and the client holds several summaries and sets of centers for each fit.
_TASK_SUMMARY_COPIES = 3
_CLIENT_SUMMARY_COPIES = 8


class JointFitResult(NamedTuple):
    """The scores of each model in ascending order of k, and the number of passes for all."""

    scores: list[Scores]
    n_passes: int


def fit_and_score_jointly(
    models: Mapping[int, SupportsJointFit], dataset: Dataset, holdout: float, seed: int
) -> JointFitResult:
    """Fit `models` in place, without the fraction `holdout` of the rows, and score them.

    `models` maps ascending values of k to estimators that differ only in their number of clusters.
    """
    max_k = max(models)
    largest_model = models[max_k]
    largest_model._check_parameters()
    check_enough_rows("k", max_k, dataset.n_rows)

    # Held-out rows get a weight of 0, so the fits ignore them but the scoring passes read them.
    mask = None
    if holdout:
        mask = HoldoutMaskSource(dataset.n_rows, holdout, seed + _HOLDOUT_SEED_OFFSET)
    dataset = largest_model._apply_metric_transform(dataset.with_weights(mask))

    estimate = _estimate_joint_resources(models.values(), dataset)
    with open_runner(dataset, estimate) as runner, limit_blas_threads():
        sample = runner.run_fit(draw_sample(dataset, largest_model._get_sample_size(dataset), seed))
        check_enough_rows("k", max_k, len(sample.values))
        _check_underflow(sample)
        runner.progress.start_phase(ProgressStatus("Initializing"))
        n_runs = largest_model._get_n_runs()
        fits = [
            _fit_and_score(model, k, dataset, sample, seed=seed, first_run=k * n_runs)
            for k, model in models.items()
        ]
        scores = runner.run_fit(run_in_lockstep(fits))
        for model in models.values():
            model._set_input_attributes(runner)
    return JointFitResult(scores, runner.n_passes)


def _estimate_joint_resources(
    models: Iterable[SupportsJointFit], dataset: Dataset
) -> ResourceEstimate:
    """Estimate the resources of all fits together. The last model has the most clusters.

    The fits process a block one after another and share the sample, so the largest determines
    the working memory. Their caches, summaries and arithmetic add up.
    """
    estimates = [model._estimate_fit_resources(dataset) for model in models]
    largest = estimates[-1]
    summary_bytes = sum(estimate.summary_bytes for estimate in estimates)
    scoring_bytes_per_row = _SCORING_BYTES_PER_FEATURE * dataset.n_features + _SCORING_BYTES_PER_ROW
    return replace(
        largest,
        working_bytes_per_row=largest.working_bytes_per_row + scoring_bytes_per_row,
        cache_bytes_per_row=sum(estimate.cache_bytes_per_row for estimate in estimates),
        output_bytes_per_row=0,
        summary_bytes=_TASK_SUMMARY_COPIES * summary_bytes,
        client_bytes=largest.client_bytes + _CLIENT_SUMMARY_COPIES * summary_bytes,
        flops_per_row=sum(estimate.flops_per_row for estimate in estimates),
    )


def _check_underflow(sample: Sample) -> None:
    """Raise `RangeError` if the sample's squared distances underflow, which some fits ignore."""
    with np.errstate(over="ignore"):
        max_feature_range = float(np.ptp(sample.values, axis=0).max())
    if 0 < max_feature_range < MIN_DISTANCE:
        raise RangeError.underflow()


def _fit_and_score(
    model: SupportsJointFit, k: int, dataset: Dataset, sample: Sample, *, seed: int, first_run: int
) -> PassGenerator[Scores]:
    """Fit one model, then score it in at most two more passes. An undefined score is NaN."""
    run = yield from model._fit_from_sample(dataset, sample, seed, first_run)
    label_map = model._make_label_map(dataset.dtype, run)
    loss_map = model._make_loss_map(dataset.dtype, run)
    # An estimator's `score` sums the log-likelihoods, or the negative squared distances.
    loss_exponent = 1 if isinstance(model, SupportsBIC) else 2
    summary: _LossSummary = yield Pass(
        _summarize_losses, label_map, loss_map, k, loss_exponent, status=_SCORING_STATUS
    )
    moments = summary.moments
    training_loss, holdout_loss = summary.losses
    n_training_rows, n_holdout_rows = summary.row_counts

    inertia = moments.scatters.sum()
    scores = {
        "inertia": inertia,
        "silhouette": np.nan,
        "davies_bouldin": np.nan,
        "calinski_harabasz": np.nan,
    }
    if 1 < len(moments.labels) < moments.n_rows:
        sums = yield Pass(_sum_silhouettes, label_map, k, moments, status=_SCORING_STATUS)
        distance_sums, silhouette_sum = sums.parts
        scores["silhouette"] = silhouette_sum / moments.n_rows
        scores["davies_bouldin"] = compute_davies_bouldin(moments, distance_sums)
        scores["calinski_harabasz"] = compute_calinski_harabasz(moments) if inertia else np.inf
    if isinstance(model, SupportsBIC):
        scores["bic"] = model._compute_bic(-training_loss, n_training_rows)
    scores["holdout_score"] = -holdout_loss / n_holdout_rows if n_holdout_rows else np.nan
    return scores


class _LossSummary(NamedTuple):
    """The cluster moments of all rows, and the losses of the training and the held-out rows."""

    moments: ClusterMoments
    losses: np.ndarray  #: The sums over the training rows and over the held-out rows.
    row_counts: np.ndarray  #: The numbers of training rows and of held-out rows.

    def merge(self, other: Self) -> _LossSummary:
        return _LossSummary(
            self.moments.merge(other.moments),
            self.losses + other.losses,
            self.row_counts + other.row_counts,
        )


def _summarize_losses(
    block: Block, label_map: RowMapSpec, loss_map: RowMapSpec, k: int, loss_exponent: int
) -> _LossSummary:
    # The loss map runs first because it leaves the labels in the block's cache.
    """Return the block's cluster moments, and its sums of each row's `loss ** loss_exponent`."""
    losses = np.asarray(loss_map.compute_block(block), np.float64) ** loss_exponent
    labels = EncodedLabels(np.arange(k), label_map.compute_block(block))
    moments = ClusterMoments.from_labels(block.values, labels)

    total_loss = losses.sum()
    if block.sample_weight is None:
        training_loss = total_loss
        n_training_rows = len(losses)
    else:
        training_loss = block.sample_weight @ losses
        n_training_rows = block.row_counts.n_nonzero_weight
    return _LossSummary(
        moments,
        losses=np.array([training_loss, total_loss - training_loss]),
        row_counts=np.array([n_training_rows, len(losses) - n_training_rows], np.float64),
    )


def _sum_silhouettes(
    block: Block, label_map: RowMapSpec, k: int, moments: ClusterMoments
) -> SumSummary:
    """Return each cluster's summed distance to its mean, and the sum of all silhouette values."""
    labels = EncodedLabels(np.arange(k), label_map.compute_block(block))
    cluster_indices = labels.recode(moments.labels)  # `moments` omits the empty clusters.
    silhouettes, distance_sums = compute_sqeuclidean_silhouettes(
        block.values, cluster_indices, moments
    )
    return SumSummary([distance_sums, float(silhouettes.sum())])
