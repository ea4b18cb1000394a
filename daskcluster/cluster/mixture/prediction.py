"""Labels, responsibilities and log densities of the rows of one block under a mixture."""

from typing import NamedTuple, Self

import numpy as np

from daskcluster.cluster.mixture.packing import PackedMixture
from daskcluster.data import Block
from daskcluster.engine import add_fields
from daskcluster.kernels.mixture import AMBIGUOUS_LABEL, compute_posterior, predict_components


class LogLikelihood(NamedTuple):
    """The weighted sum of the log densities of some rows, and their total weight."""

    total: float
    total_weight: float

    def merge(self, other: Self) -> Self:
        """Return the summary of both sets of rows."""
        return add_fields(self, other)


def predict_labels(block: Block, mixture: PackedMixture) -> np.ndarray:
    """Return each row's most probable component. Near ties are resolved in float64."""
    values = mixture.prepare_values(block.values)
    labels = predict_components(values, mixture.maps, mixture.log_constants)
    is_ambiguous = labels == AMBIGUOUS_LABEL
    if is_ambiguous.any():
        ambiguous = block.select_rows(is_ambiguous)
        float64_mixture = mixture.promote_to_float64(ambiguous.get_row_indices()[0])
        labels[is_ambiguous] = predict_labels(ambiguous, float64_mixture)
    return labels


def compute_responsibilities(block: Block, mixture: PackedMixture) -> np.ndarray:
    """Return the posterior probability of each component, of shape (n_rows, k)."""
    _, responsibilities = _evaluate_posterior(block, mixture, with_probabilities=True)
    return responsibilities


def compute_log_densities(block: Block, mixture: PackedMixture) -> np.ndarray:
    """Return the log of the mixture's density at each row, in float64."""
    log_densities, _ = _evaluate_posterior(block, mixture, with_probabilities=False)
    return log_densities


def compute_negative_log_densities(block: Block, mixture: PackedMixture) -> np.ndarray:
    """Return each row's negative log-likelihood, which is the mixture's loss."""
    return -compute_log_densities(block, mixture)


def sum_log_likelihood(block: Block, mixture: PackedMixture) -> LogLikelihood:
    """Return the log-likelihood of `block`. The caller checks weighted sums for overflow."""
    log_densities = compute_log_densities(block, mixture)
    if block.sample_weight is None:
        return LogLikelihood(float(log_densities.sum()), len(log_densities))
    with np.errstate(over="ignore", invalid="ignore"):
        total = (log_densities * block.sample_weight).sum()
        return LogLikelihood(float(total), float(block.sample_weight.sum()))


def _evaluate_posterior(
    block: Block, mixture: PackedMixture, *, with_probabilities: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log densities and the responsibilities, which have no columns unless requested.

    Rows that overflow float32 are evaluated again in float64. Raise `InputError` if a row
    overflows float64 too.
    """
    values = mixture.prepare_values(block.values)
    relative_log_densities, responsibilities = compute_posterior(
        values, mixture.maps, mixture.log_constants, with_probabilities=with_probabilities
    )
    log_densities = np.add(relative_log_densities, mixture.max_log_constant, dtype=np.float64)
    has_overflowed = np.isinf(log_densities)
    if has_overflowed.any():
        overflowed = block.select_rows(has_overflowed)
        float64_mixture = mixture.promote_to_float64(overflowed.get_row_indices()[0])
        log_densities[has_overflowed], responsibilities[has_overflowed] = _evaluate_posterior(
            overflowed, float64_mixture, with_probabilities=with_probabilities
        )
    return log_densities, responsibilities
