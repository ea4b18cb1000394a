"""Scatter plots of rows projected onto two dimensions: `clusters` and `biplot`."""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from daskcluster.base import Estimator, SupportsCovariances, open_with_fitted_features
from daskcluster.data import Block, Dataset
from daskcluster.decomposition import PCA
from daskcluster.errors import InputError
from daskcluster.io import attach_labels
from daskcluster.kernels import as_readonly_contiguous
from daskcluster.pipeline import apply_transformers, get_steps, transform_for_final_step
from daskcluster.plot.scatter import Extent, draw_scatter
from daskcluster.plot.style import (
    FOREGROUND_COLOR,
    ensure_axes,
    make_default_feature_names,
    set_axis_labels,
)
from daskcluster.primitives import Metric, get_coordinate_axis
from daskcluster.runtime import with_context

_MAX_CENTERS = 500
_ELLIPSE_STDS = 2
_ANGLES = np.linspace(0, 2 * np.pi, 100)
_UNIT_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_MAX_ARROWS = 12
_LONGEST_ARROW_FRACTION = 0.75  # Of the distance from the origin to the border of the axes.


class _Projection(NamedTuple):
    """A dataset projected by `(x - origin) @ directions`, where x has the model's features."""

    dataset: Dataset
    axis_labels: list[str]  #: One or two.
    origin: np.ndarray  #: (n_features,)
    directions: np.ndarray  #: (n_features, n_axes)


@with_context
def clusters(
    X: Any, labels: Any = None, *, model: Any = None, extent: Extent | None = None, ax: Any = None
) -> Any:
    """Draw every row in the color of its cluster, more opaque where the rows are denser.

    Rows of more than two features are projected onto their first two principal components. It
    takes two passes over `X`, or three with that projection.

    Parameters
    ----------
    X : array-like, path or Rows of shape (n_rows, n_features)
        Any input that `daskcluster.open` accepts.
    labels : array-like or path of shape (n_rows,), or a fitted model, optional
        An integer for each row. By default, `model` predicts them.
    model : fitted estimator or Pipeline, optional
        Its centers are drawn, and for a mixture the ellipses at two standard deviations, unless
        there are more than 500 centers or only one feature. With a pipeline, the plot shows the
        input of its final step.
    extent : tuple of (left, right, bottom, top), optional
        The limits of the axes. By default, they contain all rows.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on.

    Returns
    -------
    ax : matplotlib.axes.Axes
    """
    if hasattr(labels, "fit"):
        model, labels = labels, None
    rows = open_with_fitted_features(X, model)
    if labels is None and hasattr(model, "predict"):
        labels = model.predict(rows)
    final_step, dataset = transform_for_final_step(model, rows)
    metric = Metric(getattr(final_step, "metric", "euclidean"))
    projection = _project_dataset(_align_with_model(dataset, final_step), metric)

    ax = ensure_axes(ax)
    draw_scatter(ax, _replace_labels(projection.dataset, labels, rows), extent)
    if len(projection.axis_labels) == 1:
        set_axis_labels(ax, projection.axis_labels[0], "label")
    else:
        set_axis_labels(ax, *projection.axis_labels)
        _draw_model(ax, final_step, metric, projection)
    return ax


@with_context
def biplot(X: Any, model: Any = None, *, labels: Any = None, ax: Any = None) -> Any:
    """Draw the first two principal components, and the 12 features with the largest loadings.

    Parameters
    ----------
    X : array-like, path or Rows of shape (n_rows, n_features)
        Any input that `daskcluster.open` accepts.
    model : fitted PCA or a Pipeline that contains one, optional
        By default, a PCA is fitted on `X`.
    labels : array-like or path of shape (n_rows,), optional
        An integer for each row, which determines its color.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on.

    Returns
    -------
    ax : matplotlib.axes.Axes
    """
    if hasattr(X, "fit"):  # The order biplot(model, X) is accepted too.
        X, model = model, X
    steps = get_steps(model)
    rows = _align_with_model(open_with_fitted_features(X, model), steps[0])
    pca_indices = [index for index, step in enumerate(steps) if isinstance(step, PCA)]
    if pca_indices:
        pca = steps[pca_indices[0]]
        pca_input = apply_transformers(steps[: pca_indices[0]], rows)
    else:
        pca_input = apply_transformers(steps[:-1], rows)
        pca = PCA(min(2, rows.n_features), random_state=0).fit(pca_input)
    if pca.n_components_ < 2:
        raise InputError(f"A biplot needs two principal components, not {pca.n_components_}.")
    scores = _select_features(apply_transformers([pca], pca_input), [0, 1])

    ax = ensure_axes(ax)
    draw_scatter(ax, _replace_labels(scores, labels, rows))
    set_axis_labels(ax, *_make_component_labels(pca))
    _draw_loadings(ax, pca.components_[:2].T, _get_feature_names(rows))
    return ax


def _align_with_model(dataset: Dataset, model: Any) -> Dataset:
    """Put the features in the order of the fit, if `model` is a daskcluster estimator."""
    return model._validate_predict_input(dataset) if isinstance(model, Estimator) else dataset


def _replace_labels(dataset: Dataset, labels: Any, original_rows: Dataset) -> Dataset:
    """Return `dataset`, a transform of `original_rows`, with only `labels`, which may be None.

    The labels are aligned with `original_rows`, since only those may have a grid.
    """
    label_sources = () if labels is None else attach_labels(original_rows, labels).labels
    return replace(dataset, labels=label_sources)


def _project_dataset(dataset: Dataset, metric: Metric) -> _Projection:
    """Return `dataset` in at most two dimensions, after normalizing it for an angular metric.

    More than two features are reduced by fitting a PCA. Two are swapped if latitude is first.
    """
    n_features = dataset.n_features
    names = _get_feature_names(dataset)
    if metric.is_angular:
        dataset = metric.embed_dataset(dataset)
    if n_features > 2:
        pca = PCA(2, random_state=0).fit(dataset)
        scores = apply_transformers([pca], dataset)
        return _Projection(scores, _make_component_labels(pca), pca.mean_, pca.components_.T)

    is_unnamed_coordinates = metric.name == "haversine" and not dataset.feature_names
    is_latitude_first = is_unnamed_coordinates or get_coordinate_axis(names[0]) == "latitude"
    # As on a map, latitude goes on the y axis.
    order = [1, 0] if n_features == 2 and is_latitude_first else list(range(n_features))
    return _Projection(
        _select_features(dataset, order),
        axis_labels=[names[index] for index in order],
        origin=np.zeros(n_features),
        directions=np.eye(n_features)[:, order],
    )


def _select_features(dataset: Dataset, indices: list[int]) -> Dataset:
    """Return `dataset` with a transform that keeps the features at `indices`, in that order."""
    transform = functools.partial(_select_block_features, indices=indices)
    return dataset.with_transform(transform, len(indices))


def _select_block_features(block: Block, indices: list[int]) -> Block:
    return replace(block, values=as_readonly_contiguous(block.values[:, indices]))


def _get_feature_names(dataset: Dataset) -> list[str]:
    return list(dataset.feature_names or make_default_feature_names(dataset.n_features))


def _make_component_labels(pca: PCA) -> list[str]:
    """Return the axis labels of the first two principal components."""
    ratios = pca.explained_variance_ratio_[:2]
    return [f"PC{number} ({ratio:.0%} of the variance)" for number, ratio in enumerate(ratios, 1)]


def _draw_model(ax: Any, model: Any, metric: Metric, projection: _Projection) -> None:
    """Mark the model's centers, unless there are too many, and draw a mixture's ellipses."""
    centers = np.asarray(getattr(model, "cluster_centers_", getattr(model, "means_", ())))
    if not 0 < len(centers) <= _MAX_CENTERS:
        return
    if metric.is_angular:
        centers = metric.embed_values(centers)
    points = (centers - projection.origin) @ projection.directions
    ax.scatter(*points.T, s=28, c=FOREGROUND_COLOR, marker="X", edgecolors="white", linewidths=0.5)
    if isinstance(model, SupportsCovariances):
        _draw_ellipses(ax, points, model._get_covariances_cholesky(), projection.directions)


def _draw_ellipses(
    ax: Any, centers: np.ndarray, covariances_cholesky: np.ndarray, directions: np.ndarray
) -> None:
    """Draw the contour at `_ELLIPSE_STDS` of each Gaussian, around its projected center."""
    # With covariance L L^T and directions D, the projected covariance is A^T A for A = L^T D.
    # The 2 x 2 factor R of A = QR has R^T R = A^T A, so it maps the unit circle to the contour.
    if covariances_cholesky.ndim == 3:
        projected_factors = covariances_cholesky.mT @ directions
    else:
        projected_factors = covariances_cholesky[:, :, None] * directions
    offsets = _ELLIPSE_STDS * _UNIT_CIRCLE @ np.linalg.qr(projected_factors, "r")
    x, y = (centers[:, None] + offsets).T
    ax.plot(x, y, color=FOREGROUND_COLOR, linewidth=0.8)


def _draw_loadings(ax: Any, loadings: np.ndarray, feature_names: list[str]) -> None:
    """Center the axes, and draw arrows for the longest `loadings`, of shape (n_features, 2)."""
    x_limit = np.abs(ax.get_xlim()).max()
    y_limit = np.abs(ax.get_ylim()).max()
    ax.set(xlim=(-x_limit, x_limit), ylim=(-y_limit, y_limit))
    # All arrows share one scale, so their directions and relative lengths are preserved.
    tips = loadings * _LONGEST_ARROW_FRACTION / (abs(loadings) / [x_limit, y_limit]).max()
    arrow_style = {"arrowstyle": "->", "color": FOREGROUND_COLOR}
    for feature in np.argsort(-np.hypot(*loadings.T))[:_MAX_ARROWS]:
        x, y = tips[feature]
        ax.annotate("", xy=(x, y), xytext=(0, 0), arrowprops=arrow_style)
        ax.text(
            x,
            y,
            feature_names[feature],
            color=FOREGROUND_COLOR,
            horizontalalignment="left" if x > 0 else "right",
            verticalalignment="bottom" if y > 0 else "top",
            parse_math=False,
        )
