"""Scores that compare clusters with true classes. Noise counts as one more cluster."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from daskcluster._validation import check_option
from daskcluster.io import make_label_dataset, open_true_labels
from daskcluster.metrics.core import count_label_pairs, find_max_weight_matching
from daskcluster.runtime import open_context, with_context

_AVERAGE_METHODS: dict[str, Callable[[list[float]], Any]] = {
    "arithmetic": np.mean,
    "geometric": lambda entropies: np.sqrt(np.prod(entropies)),
    "min": min,
    "max": max,
}


@dataclass(frozen=True, eq=False)
class Agreement:
    """A contingency table and the scores that follow from it, as returned by `compare`.

    Attributes
    ----------
    classes : array of shape (n_classes,)
        Sorted true labels.
    clusters : array of shape (n_clusters,)
        Sorted predicted labels.
    counts : scipy.sparse.coo_array of shape (n_classes, n_clusters)
        Number of rows with each pair of labels, as int64.
    """

    classes: np.ndarray
    clusters: np.ndarray
    counts: scipy.sparse.coo_array

    @functools.cached_property
    def n_rows(self) -> int:
        """The number of rows that have both labels."""
        return int(self.counts.data.sum())

    @property
    def adjusted_rand(self) -> float:
        """The adjusted Rand index. See `adjusted_rand_score`."""
        joint_pairs = _count_pairs_within(self.counts.data)
        class_pairs = _count_pairs_within(self._class_sizes)
        cluster_pairs = _count_pairs_within(self._cluster_sizes)
        if joint_pairs == class_pairs == cluster_pairs:
            return 1.0
        # The index is (joint - expected) / ((class + cluster) / 2 - expected), where expected is
        # class * cluster / all. Multiplying by 2 * all leaves one division of exact integers.
        all_pairs = math.comb(self.n_rows, 2)
        scaled_expected = class_pairs * cluster_pairs
        numerator = 2 * (joint_pairs * all_pairs - scaled_expected)
        return numerator / ((class_pairs + cluster_pairs) * all_pairs - 2 * scaled_expected)

    def normalized_mutual_info(self, average_method: str = "arithmetic") -> float:
        """Return the normalized mutual information. See `normalized_mutual_info_score`."""
        check_option("average_method", average_method, _AVERAGE_METHODS)
        if 1 in self.counts.shape:  # An entropy is 0. As in scikit-learn, two of them score 1.
            return 1.0 if self.counts.shape == (1, 1) else 0.0
        p_class = self._class_sizes / self.n_rows
        p_cluster = self._cluster_sizes / self.n_rows
        p_joint = self.counts.data / self.n_rows
        ratios = p_joint / p_class[self.counts.row] / p_cluster[self.counts.col]
        mutual_information = p_joint @ np.log(ratios)
        entropies = [-p_class @ np.log(p_class), -p_cluster @ np.log(p_cluster)]
        normalizer = _AVERAGE_METHODS[average_method](entropies)
        return float(np.clip(mutual_information / normalizer, 0, 1))

    @property
    def accuracy(self) -> float:
        """The fraction of rows whose cluster is matched to their class."""
        return int(self.counts.data[self._is_matched].sum()) / self.n_rows

    @property
    def f1(self) -> float:
        """The mean F1 score of the classes under `matching`. An unmatched class scores 0."""
        return float(self._f1_scores[self._is_matched].sum() / len(self.classes))

    @property
    def matching(self) -> dict[Any, Any]:
        """The cluster of each matched class, in the one-to-one matching with the most rows."""
        matched_classes = self.classes[self.counts.row[self._is_matched]]
        matched_clusters = self.clusters[self.counts.col[self._is_matched]]
        return dict(zip(matched_classes.tolist(), matched_clusters.tolist(), strict=True))

    @functools.cached_property
    def _class_sizes(self) -> np.ndarray:
        return self.counts.sum(axis=1)

    @functools.cached_property
    def _cluster_sizes(self) -> np.ndarray:
        return self.counts.sum(axis=0)

    @property
    def _f1_scores(self) -> np.ndarray:
        """The F1 score of each nonzero entry's class, if it were matched to that cluster."""
        size_sums = self._class_sizes[self.counts.row] + self._cluster_sizes[self.counts.col]
        return np.asarray(2 * self.counts.data / size_sums)

    @functools.cached_property
    def _is_matched(self) -> np.ndarray:
        """A mask of the nonzero entries that are in `matching`."""
        # F1 only breaks ties: scaled like this, its sum over a matching is less than 1/2.
        weights = self.counts.data + self._f1_scores / (2 * len(self.classes) + 1)
        return find_max_weight_matching(self.counts.row, self.counts.col, weights)


def _count_pairs_within(group_sizes: np.ndarray) -> int:
    """Return the number of pairs of rows in the same group.

    It uses Python integers, because billions of rows have too many pairs for int64.
    """
    sizes, group_counts = np.unique(group_sizes, return_counts=True)
    return sum(
        math.comb(size, 2) * n_groups
        for size, n_groups in zip(sizes.tolist(), group_counts.tolist(), strict=True)
    )


@with_context
def compare(labels_true: Any, labels_pred: Any) -> Agreement:
    """Compute all scores against true labels, in one pass.

    The two inputs may be chunked differently. A row that lacks either label is not counted.

    Parameters
    ----------
    labels_true : array-like or path of shape (n_rows,)
        True classes, as numbers or strings.
    labels_pred : array-like, path or fitted model of shape (n_rows,)
        Predicted clusters. Noise counts as one cluster.

    Returns
    -------
    agreement : Agreement

    Examples
    --------
    >>> agreement = compare(["ant", "ant", "bee", None], [1, 1, 0, 0])
    >>> agreement.adjusted_rand, agreement.n_rows, agreement.matching
    (1.0, 3, {'ant': 1, 'bee': 0})
    """
    dataset = make_label_dataset(labels_true=open_true_labels(labels_true), labels_pred=labels_pred)
    table = count_label_pairs(dataset)
    # Drop the labels that no counted row has.
    class_indices, cluster_indices = table.get_coordinates()
    used_classes, rows = np.unique(class_indices, return_inverse=True)
    used_clusters, columns = np.unique(cluster_indices, return_inverse=True)
    counts = scipy.sparse.coo_array((table.counts, (rows, columns)))
    return Agreement(table.classes[used_classes], table.clusters[used_clusters], counts)


@with_context
def contingency_matrix(labels_true: Any, labels_pred: Any, *, sparse: bool = False) -> Any:
    """Count the rows of each class in each cluster.

    Parameters
    ----------
    labels_true : array-like or path of shape (n_rows,)
        True classes, as numbers or strings.
    labels_pred : array-like, path or fitted model of shape (n_rows,)
        Predicted clusters. Noise counts as one cluster.
    sparse : bool, default=False
        Whether to return a `scipy.sparse.csr_matrix`.

    Returns
    -------
    counts : int64 array or sparse matrix of shape (n_classes, n_clusters)
        Classes and clusters are in sorted order.
    """
    counts = compare(labels_true, labels_pred).counts
    if sparse:
        return scipy.sparse.csr_matrix(counts)
    n_bytes = counts.dtype.itemsize * math.prod(counts.shape)
    purpose = f"a dense contingency matrix of shape {counts.shape}"
    with open_context() as context:
        context.memory.check_available(n_bytes, purpose, hint="Or pass sparse=True.")
    return counts.toarray()


def adjusted_rand_score(labels_true: Any, labels_pred: Any) -> float:
    """Compute the adjusted Rand index, the chance-corrected agreement on pairs of rows.

    Parameters
    ----------
    labels_true : array-like or path of shape (n_rows,)
        True classes, as numbers or strings.
    labels_pred : array-like, path or fitted model of shape (n_rows,)
        Predicted clusters. Noise counts as one cluster.

    Returns
    -------
    score : float
        1 for identical partitions, and about 0 for random labels.

    References
    ----------
    L. Hubert and P. Arabie, "Comparing partitions", Journal of Classification, 1985.
    """
    return compare(labels_true, labels_pred).adjusted_rand


def normalized_mutual_info_score(
    labels_true: Any, labels_pred: Any, *, average_method: str = "arithmetic"
) -> float:
    """Compute the mutual information of two labelings, divided by an average of their entropies.

    Parameters
    ----------
    labels_true : array-like or path of shape (n_rows,)
        True classes, as numbers or strings.
    labels_pred : array-like, path or fitted model of shape (n_rows,)
        Predicted clusters. Noise counts as one cluster.
    average_method : {"arithmetic", "geometric", "min", "max"}, default="arithmetic"
        How the two entropies are averaged.

    Returns
    -------
    score : float
        From 0 to 1. Higher is better.
    """
    check_option("average_method", average_method, _AVERAGE_METHODS)  # Fail before the pass.
    return compare(labels_true, labels_pred).normalized_mutual_info(average_method)


def clustering_accuracy(labels_true: Any, labels_pred: Any) -> float:
    """Compute the accuracy under the best one-to-one matching of clusters to classes.

    Parameters
    ----------
    labels_true : array-like or path of shape (n_rows,)
        True classes, as numbers or strings.
    labels_pred : array-like, path or fitted model of shape (n_rows,)
        Predicted clusters. Noise counts as one cluster.

    Returns
    -------
    accuracy : float
        The fraction of rows whose cluster is matched to their class.
    """
    return compare(labels_true, labels_pred).accuracy


def clustering_f1(labels_true: Any, labels_pred: Any) -> float:
    """Compute the mean F1 score of the classes under the matching of `clustering_accuracy`.

    Parameters
    ----------
    labels_true : array-like or path of shape (n_rows,)
        True classes, as numbers or strings.
    labels_pred : array-like, path or fitted model of shape (n_rows,)
        Predicted clusters. Noise counts as one cluster.

    Returns
    -------
    score : float
        From 0 to 1. A class that is matched to no cluster contributes 0.
    """
    return compare(labels_true, labels_pred).f1
