"""Summarizing each cluster by its size, moments, distinctive features and example rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from daskcluster._formatting import TableContent, TabularResult, format_cell
from daskcluster._validation import check_positive_int
from daskcluster.constants import MIN_DISTANCE
from daskcluster.data import Block
from daskcluster.engine import Pass
from daskcluster.errors import RangeError
from daskcluster.metrics.core import (
    ClusterMoments,
    compute_distances_to_means,
    open_cluster_moments,
    open_clustered_rows,
)
from daskcluster.primitives import TopK, compute_priorities, draw_seed
from daskcluster.runtime import ProgressStatus, with_context

_MAX_EXACT_FLOAT_INTEGER = 2**53


@dataclass(frozen=True, repr=False, eq=False)
class Description(TabularResult):
    """The result of `describe`. Each array and list has an entry per cluster, ordered as `labels`.

    Attributes
    ----------
    labels : ndarray of shape (n_clusters,)
        The sorted cluster labels, without noise.
    sizes : ndarray of shape (n_clusters,)
        The number of rows in each cluster.
    means, stds : ndarray of shape (n_clusters, n_input_features)
        The mean and the standard deviation of each feature.
    contrasts : ndarray of shape (n_clusters, n_input_features)
        The cluster's mean minus the mean of the other clusters' rows, in standard deviations
        of all clustered rows.
    typical : list of ndarray
        The indices of the rows nearest to the cluster's mean, nearest first.
    random : list of ndarray
        The indices of a uniform sample of the cluster's rows.
    feature_names : tuple of str
        The names of the input's features, or "x0", "x1" and so on.
    n_features : int
        The number of features that `distinctive` lists for each cluster.
    n_noise, n_missing : int
        The numbers of noise rows and of missing rows.
    """

    labels: np.ndarray
    sizes: np.ndarray
    means: np.ndarray
    stds: np.ndarray
    contrasts: np.ndarray
    typical: list[np.ndarray]
    random: list[np.ndarray]
    feature_names: tuple[str, ...]
    n_features: int
    n_noise: int
    n_missing: int

    @property
    def shares(self) -> np.ndarray:
        """The size of each cluster, as a fraction of the rows that are not missing."""
        return np.asarray(self.sizes / (self.sizes.sum() + self.n_noise))

    @property
    def noise_share(self) -> float:
        """The number of noise rows, as a fraction of the rows that are not missing."""
        return self.n_noise / (int(self.sizes.sum()) + self.n_noise)

    @property
    def spreads(self) -> np.ndarray:
        """The root-mean-square distance from each cluster's rows to its mean."""
        return np.asarray(np.linalg.norm(self.stds, axis=1))

    @property
    def distinctive(self) -> list[dict[str, float]]:
        """Each cluster's `n_features` largest nonzero contrasts by magnitude, by feature name."""
        feature_order = np.argsort(-abs(self.contrasts), axis=1, kind="stable")
        return [
            {
                self.feature_names[feature]: float(contrasts[feature])
                for feature in features[: self.n_features]
                if contrasts[feature]
            }
            for contrasts, features in zip(self.contrasts, feature_order, strict=True)
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON-compatible data, with one dictionary per cluster."""
        columns = {
            "label": self.labels.tolist(),
            "size": self.sizes.tolist(),
            "share": self.shares.tolist(),
            "spread": self.spreads.tolist(),
            "mean": self.means.tolist(),
            "std": self.stds.tolist(),
            "distinctive": self.distinctive,
            "typical": [row_indices.tolist() for row_indices in self.typical],
            "random": [row_indices.tolist() for row_indices in self.random],
        }
        table_rows = zip(*columns.values(), strict=True)
        return {
            "clusters": [dict(zip(columns, row, strict=True)) for row in table_rows],
            "features": list(self.feature_names),
            "n_noise": self.n_noise,
            "noise_share": self.noise_share,
            "n_missing": self.n_missing,
        }

    def _make_table(self, max_rows: int) -> TableContent:
        """Return a table of the `max_rows` largest clusters, in the order of `labels`."""
        largest_clusters = np.sort(np.argsort(-self.sizes, kind="stable")[:max_rows])
        distinctive = self.distinctive
        shares = self.shares
        spreads = self.spreads
        feature_indices = {name: index for index, name in enumerate(self.feature_names)}
        table_rows = []
        for cluster in largest_clusters:
            means = self.means[cluster]
            features = (
                f"{format_cell(name)} {means[feature_indices[name]]:.4g} ({contrast:+.1f})"
                for name, contrast in distinctive[cluster].items()
            )
            table_rows.append(
                {
                    "cluster": str(self.labels[cluster]),
                    "rows": int(self.sizes[cluster]),
                    "share %": float(f"{100 * shares[cluster]:.3g}"),
                    "spread": float(f"{spreads[cluster]:.3g}"),
                    "distinctive features: mean (contrast)": ", ".join(features),
                    "typical rows": " ".join(map(str, self.typical[cluster])),
                    "random rows": " ".join(map(str, self.random[cluster])),
                }
            )
        return TableContent(table_rows, self._make_caption(max_rows))

    def _make_caption(self, max_rows: int) -> str:
        caption = f"{len(self.labels):,} clusters"
        if len(self.labels) > max_rows:
            caption += f", of which these are the {max_rows} largest"
        if self.n_noise:
            caption += f"; noise: {self.n_noise:,} ({self.noise_share:.1%})"
        if self.n_missing:
            caption += f"; missing: {self.n_missing:,}"
        return f"{caption}."


@with_context
def describe(
    X: Any, labels: Any, *, n_members: int = 3, n_features: int = 3, random_state: Any = 0
) -> Description:
    """Compute each cluster's size, mean, spread, distinctive features and example rows.

    It takes two passes over `X`. Noise rows and missing rows are only counted.

    Parameters
    ----------
    X : array-like, path or Rows of shape (n_rows, n_input_features)
        Any input that `daskcluster.open` accepts.
    labels : array-like or path of shape (n_rows,), or a fitted model
        A number or a string for each row.
    n_members : int, default=3
        The number of typical rows to find in each cluster, and the number of random rows.
    n_features : int, default=3
        The number of distinctive features to list for each cluster.
    random_state : int, default=0
        The seed of the random rows.

    Returns
    -------
    description : Description
        The summaries. It is displayed as a table.

    Examples
    --------
    >>> description = describe([[0, 5], [1, 5], [5, 5], [20, 5]], [0, 0, 0, 1], n_members=1)
    >>> description.sizes, description.typical[0], list(description.distinctive[1])
    (array([3, 1]), array([1]), ['x0'])
    """
    check_positive_int("n_members", n_members)
    check_positive_int("n_features", n_features)
    dataset = open_clustered_rows(X, labels)
    seed = draw_seed(random_state)
    with open_cluster_moments(dataset) as (runner, moments):
        status = ProgressStatus("Selecting example rows")
        members = runner.run_pass(
            Pass(_select_members, moments.labels, moments.means, n_members, seed, status=status)
        )
    n_clusters = len(moments.labels)
    stds = np.sqrt(moments.scatters / moments.sizes[:, None])
    default_names = tuple(f"x{index}" for index in range(dataset.n_features))
    return Description(
        labels=_restore_integer_labels(moments.labels),
        sizes=moments.sizes,
        means=dataset.choice.remove_feature_weights(moments.means),
        stds=dataset.choice.remove_feature_weights(stds),
        contrasts=_compute_contrasts(moments),
        typical=members.typical.split_by_group(n_clusters),
        random=members.random.split_by_group(n_clusters),
        feature_names=dataset.feature_names or default_names,
        n_features=n_features,
        n_noise=runner.row_counts.n_used - moments.n_rows,
        n_missing=runner.row_counts.n_missing,
    )


class _Members(NamedTuple):
    """Each cluster's rows nearest to its mean, and its rows of highest random priority."""

    typical: TopK
    random: TopK

    def merge(self, other: Self) -> _Members:
        return _Members(self.typical.merge(other.typical), self.random.merge(other.random))


def _select_members(
    block: Block, cluster_labels: np.ndarray, means: np.ndarray, n_members: int, seed: int
) -> _Members:
    """Return each cluster's `n_members` typical rows and `n_members` random rows in `block`."""
    cluster_indices = block.labels[0].recode(cluster_labels)
    row_indices = block.get_row_indices()
    distances = compute_distances_to_means(block.values, cluster_indices, means)
    priorities = compute_priorities(block, seed)
    return _Members(
        typical=TopK.from_groups(n_members, -distances, cluster_indices, row_indices),
        random=TopK.from_groups(n_members, priorities, cluster_indices, row_indices),
    )


def _compute_contrasts(moments: ClusterMoments) -> np.ndarray:
    """Return `Description.contrasts`. A constant feature has a contrast of 0.

    Raise `RangeError` if the variance of any other feature underflows.
    """
    n_rows = moments.n_rows
    centered_means = moments.centered_means
    total_scatter = moments.scatters.sum(axis=0) + moments.sizes @ np.square(centered_means)
    total_stds = np.sqrt(total_scatter / n_rows)
    is_varying = moments.shifts.any(axis=0) | centered_means.any(axis=0)
    if (total_stds[is_varying] < MIN_DISTANCE).any():
        raise RangeError.underflow("squares of a feature")
    # Weighted by size, the centered means m sum to 0. So that of all other rows is
    # -m * size / (n_rows - size), and the difference is m * n_rows / (n_rows - size).
    differences = centered_means * (n_rows / np.maximum(n_rows - moments.sizes, 1))[:, None]
    return np.divide(differences, total_stds, np.zeros_like(differences), where=total_stds > 0)


def _restore_integer_labels(labels: np.ndarray) -> np.ndarray:
    """Cast float labels to int64 if that is exact. A grid with missing cells has float labels."""
    if labels.dtype.kind != "f":
        return labels
    is_integer = (abs(labels) < _MAX_EXACT_FLOAT_INTEGER).all() and not (labels % 1).any()
    return labels.astype(np.int64) if is_integer else labels
