"""BIRCH's summary of a dataset: subclusters from clustering feature (CF) trees.

A subcluster is a weight, a mean and a *scatter*: the weighted sum of the squared distances from its
rows to the mean. Each block is inserted into a CF tree of its own. Two summaries merge by inserting
the subclusters of both into a new tree.
"""

from typing import NamedTuple, Self

import numpy as np

from daskcluster.data import Block, Dataset
from daskcluster.engine import Pass, PassGenerator, run_in_lockstep, run_single_pass
from daskcluster.errors import InputError, RangeError
from daskcluster.kernels.arrays import compute_column_bounds
from daskcluster.kernels.hierarchical import get_subclusters, insert_subclusters, make_cf_tree
from daskcluster.primitives import check_weight_range
from daskcluster.runtime import ProgressStatus

# The threshold is increased until this fraction of the subclusters would have merged with another.
_ABSORBED_FRACTION = 0.3
# In many dimensions all absorption thresholds are similar, so their quantile would barely grow.
_MIN_GROWTH_FACTOR = 1.05
# Radii that underflowed to 0 would leave the threshold at 0, and the insertion would never end.
_MIN_INCREASED_SQUARED_THRESHOLD = float(np.finfo(np.float64).tiny)


class CFTreeParams(NamedTuple):
    """The limits of a CF tree."""

    branching_factor: int
    max_subclusters: int
    fixed_threshold: float | None  # If None, the threshold grows to respect max_subclusters.


class Subclusters(NamedTuple):
    """The subclusters of some rows, and the threshold on their radii that was in effect."""

    params: CFTreeParams
    squared_threshold: float
    means: np.ndarray  # (n_subclusters, n_features)
    weights: np.ndarray  # (n_subclusters,)
    scatters: np.ndarray  # (n_subclusters,)

    def merge(self, other: Self) -> Subclusters:
        """Return the condensed subclusters of both, under the larger threshold."""
        combined = Subclusters(
            self.params,
            max(self.squared_threshold, other.squared_threshold),
            np.concatenate([self.means, other.means]),
            np.concatenate([self.weights, other.weights]),
            np.concatenate([self.scatters, other.scatters]),
        )
        return combined.condense()

    def condense(self) -> Subclusters:
        """Insert the subclusters into a CF tree, and return at most `max_subclusters` new ones.

        Whenever the tree has too many, the threshold is increased and a new tree is started with
        the contents of the old one. With a fixed threshold, that raises `InputError` instead.
        """
        params = self.params
        squared_threshold = self.squared_threshold
        tree_shape = (self.means.shape[1], params.branching_factor, params.max_subclusters)
        tree = make_cf_tree(*tree_shape)
        stack = [(self.means, self.weights, self.scatters)]
        while stack:
            means, weights, scatters = stack.pop()
            n_inserted = insert_subclusters(tree, means, weights, scatters, squared_threshold)
            if n_inserted < 0:  # All of them were inserted.
                continue
            if params.fixed_threshold is not None:
                raise InputError(
                    f"threshold={params.fixed_threshold} gives more than max_subclusters="
                    f"{params.max_subclusters} subclusters. Increase either parameter, or set "
                    "threshold=None to let it adapt."
                )
            tree_means, tree_weights, tree_scatters, absorption_thresholds = get_subclusters(tree)
            squared_threshold = _increase_threshold(squared_threshold, absorption_thresholds)
            stack.append((means[n_inserted:], weights[n_inserted:], scatters[n_inserted:]))
            stack.append((tree_means, tree_weights, tree_scatters))
            tree = make_cf_tree(*tree_shape)
        means, weights, scatters, _ = get_subclusters(tree)
        return Subclusters(params, float(squared_threshold), means, weights, scatters)


def _increase_threshold(squared_threshold: float, absorption_thresholds: np.ndarray) -> float:
    """Return the squared threshold for the next tree.

    `absorption_thresholds` has, for each subcluster, the squared threshold at which the nearest
    subcluster would have absorbed it when it was inserted. NaN stands for an overflow.
    """
    absorption_thresholds = np.where(np.isnan(absorption_thresholds), np.inf, absorption_thresholds)
    increased = max(
        float(np.quantile(absorption_thresholds, _ABSORBED_FRACTION, method="lower")),
        _MIN_GROWTH_FACTOR * squared_threshold,
        _MIN_INCREASED_SQUARED_THRESHOLD,
    )
    if increased == np.inf:
        raise RangeError.overflow()
    return increased


class _FeatureBounds(NamedTuple):
    """The minimum and maximum of each feature."""

    minima: np.ndarray
    maxima: np.ndarray

    def merge(self, other: Self) -> _FeatureBounds:
        """Return the bounds of the rows of both."""
        return _FeatureBounds(
            np.minimum(self.minima, other.minima), np.maximum(self.maxima, other.maxima)
        )


def find_subclusters(
    dataset: Dataset, params: CFTreeParams, squared_threshold: float
) -> PassGenerator[Subclusters]:
    """Return the subclusters of `dataset` in one pass, starting from `squared_threshold`.

    Raise `RangeError` if the sample weights are so extreme that weighted squares are out of range.
    """
    status = ProgressStatus("Building CF trees")
    subcluster_pass = Pass(_summarize_block, params, squared_threshold, status=status)
    if dataset.sample_weight is None:
        return (yield subcluster_pass)
    # Underflow merges all rows into one subcluster, so only the range of the rows can reveal it.
    bounds_pass = Pass(_compute_feature_bounds, status=status)
    subclusters, bounds = yield from run_in_lockstep(
        [run_single_pass(subcluster_pass), run_single_pass(bounds_pass)]
    )
    check_weight_range(np.array(bounds), subclusters.weights)
    return subclusters


def _summarize_block(block: Block, params: CFTreeParams, squared_threshold: float) -> Subclusters:
    """Return the subclusters of `block`. Each row starts as one with a scatter of 0."""
    block = block.drop_zero_weight_rows()
    weights = block.get_weights_or_ones()
    scatters = np.zeros(len(block.values))
    return Subclusters(params, squared_threshold, block.values, weights, scatters).condense()


def _compute_feature_bounds(block: Block) -> _FeatureBounds:
    """Return the bounds of the rows of `block` that have a positive weight."""
    return _FeatureBounds(*compute_column_bounds(block.drop_zero_weight_rows().values))
