"""Plots that evaluate a clustering: `elbow` and `silhouette`."""

from typing import Any

import numpy as np

from daskcluster._formatting import format_cell
from daskcluster.errors import InputError
from daskcluster.inspection import CRITERION_TITLES, Selection
from daskcluster.metrics.core import (
    N_SILHOUETTE_BINS,
    choose_silhouette_sample_size,
    open_clustered_rows,
    open_silhouette_scorer,
)
from daskcluster.plot.style import FOREGROUND_COLOR, ensure_axes, get_label_colors, set_axis_labels
from daskcluster.runtime import with_context

_MAX_SILHOUETTE_CLUSTERS = 1000
_MIN_LABELED_FRACTION = 1 / 80  # A cluster with a smaller fraction of the rows gets no tick label.
_GAP_FRACTION = 0.2  # The gaps between the clusters sum to this fraction of the number of rows.
# The centers of the silhouette histogram's bins, from 1 down to -1.
_DESCENDING_BIN_CENTERS = np.linspace(1, -1, 2 * N_SILHOUETTE_BINS + 1)[1::2]


def elbow(selection: Selection, *, ax: Any = None) -> Any:
    """Draw the inertia of each k with its elbow, and the criterion that chose the best k.

    Parameters
    ----------
    selection : Selection
        The result of `daskcluster.select_k`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The criterion gets a second y axis.

    Returns
    -------
    ax : matplotlib.axes.Axes
    """
    if not isinstance(selection, Selection):
        raise InputError(
            f"selection must be the result of select_k, not a {type(selection).__name__}."
        )
    ax = ensure_axes(ax)
    criterion_ax = ax.twinx()
    inertia_color, criterion_color = get_label_colors(np.arange(2))
    ks = selection["k"]
    inertias = selection["inertia"]
    criteria = selection[selection.criterion]

    ax.plot(ks, inertias, ".-", color=inertia_color)
    ax.set_ylabel("inertia", color=inertia_color)
    criterion_ax.plot(ks, criteria, ".-", color=criterion_color)
    criterion_ax.set_ylabel(CRITERION_TITLES[selection.criterion], color=criterion_color)

    markers = []
    if selection.elbow_k is not None:
        markers.append(_mark_k(ax, "elbow", selection.elbow_k, ks, inertias, inertia_color))
    markers.append(_mark_k(criterion_ax, "best", selection.best_k, ks, criteria, criterion_color))
    ax.set(xlabel="k", yscale="log" if inertias.all() else "linear")
    ax.locator_params("x", integer=True)
    ax.legend(handles=markers, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax


@with_context
def silhouette(
    X: Any, labels: Any, *, metric: str = "euclidean", random_state: Any = 0, ax: Any = None
) -> Any:
    """Draw each cluster's silhouette values in descending order, and the mean of all.

    If comparing all pairs of rows would take more than seconds, the exact values of a sample of
    the rows are drawn.

    Parameters
    ----------
    X : array-like, path or Rows of shape (n_rows, n_features)
        Any input that `daskcluster.open` accepts.
    labels : array-like or path of shape (n_rows,), or a fitted model
        A number or a string for each row, with at most 1,000 clusters.
    metric : {"euclidean", "manhattan", "sqeuclidean", "cosine"}, default="euclidean"
        The distance between rows.
    random_state : int, default=0
        The seed of the sample.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on.

    Returns
    -------
    ax : matplotlib.axes.Axes
    """
    dataset = open_clustered_rows(X, labels)
    sample_size = choose_silhouette_sample_size(dataset)
    with open_silhouette_scorer(dataset, metric, sample_size, random_state) as scorer:
        cluster_labels = scorer.moments.labels
        if len(cluster_labels) > _MAX_SILHOUETTE_CLUSTERS:
            raise InputError(
                f"labels has {len(cluster_labels):,} clusters, but a silhouette plot shows at "
                f"most {_MAX_SILHOUETTE_CLUSTERS:,}."
            )
        silhouette_sums, histograms = scorer.compute_histogram(N_SILHOUETTE_BINS)
    n_scored_rows = int(histograms.sum())
    mean = silhouette_sums.sum() / n_scored_rows

    ax = ensure_axes(ax)
    _draw_silhouette_profiles(ax, cluster_labels, histograms[:, ::-1])
    ax.axvline(mean, color=FOREGROUND_COLOR, linestyle="--", linewidth=1)
    set_axis_labels(ax, f"silhouette value ({metric})", "cluster")
    noun = "sampled rows" if n_scored_rows < scorer.moments.n_rows else "rows"
    ax.set_title(f"Mean {mean:.3f}, of {n_scored_rows:,} {noun}")
    return ax


def _mark_k(ax: Any, name: str, k: int, ks: np.ndarray, scores: np.ndarray, color: Any) -> Any:
    """Circle the point of a curve at `k`, and return the marker for the legend."""
    style = {"color": color, "markersize": 12, "fillstyle": "none"}
    (marker,) = ax.plot(k, scores[ks == k], "o", label=f"{name}: k = {k}", **style)
    return marker


def _draw_silhouette_profiles(ax: Any, cluster_labels: np.ndarray, histograms: np.ndarray) -> None:
    """Draw each cluster's sorted values, one unit of height per row, from the top down.

    `histograms` has the shape (n_clusters, n_bins), with the bins in descending order.
    """
    n_clusters = len(cluster_labels)
    sizes = histograms.sum(axis=1)
    n_rows = int(sizes.sum())
    y_starts = np.cumsum(sizes + _GAP_FRACTION * n_rows / n_clusters) - sizes
    is_numeric = cluster_labels.dtype.kind in "iuf"
    colors = get_label_colors(
        cluster_labels.astype(np.int64) if is_numeric else np.arange(n_clusters)
    )
    for counts, y_start, color in zip(histograms, y_starts, colors, strict=True):
        is_occupied = counts > 0
        if is_occupied.any():  # A sample can miss a cluster.
            edges = y_start + np.cumsum([0, *counts[is_occupied]])
            values = _DESCENDING_BIN_CENTERS[is_occupied]
            ax.stairs(values, edges, orientation="horizontal", fill=True, color=color)

    is_labeled = sizes / n_rows >= _MIN_LABELED_FRACTION
    tick_labels = [format_cell(label) for label in cluster_labels[is_labeled].tolist()]
    ax.set_yticks((y_starts + sizes / 2)[is_labeled], tick_labels, parse_math=False)
    min_value = _DESCENDING_BIN_CENTERS[histograms.any(axis=0)][-1]
    ax.set(xlim=(min(-0.1, min_value - 0.02), 1), ylim=(1.02 * (y_starts[-1] + sizes[-1]), 0))
