"""The plot of a kernel density estimate of one or two features."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskcluster.base import SupportsDensityGrid
from daskcluster.cluster import KernelDensity
from daskcluster.errors import InputError
from daskcluster.pipeline import get_steps
from daskcluster.plot.style import (
    FOREGROUND_COLOR,
    ensure_axes,
    get_label_colors,
    make_default_feature_names,
    set_axis_labels,
)
from daskcluster.runtime import with_context

_GRID_SIZE_BY_N_FEATURES = {1: 2048, 2: 512}  # The number of points along each axis.
_MIN_BINS = 8
_MAX_BINS = 120
_N_FILLED_LEVELS = 14
_N_CONTOUR_LINES = 7
_COLORMAP = "Blues"


class _Histogram(NamedTuple):
    """A histogram that is normalized as a density."""

    edges: list[np.ndarray]  #: For each feature, of shape (n_bins + 1,).
    densities: np.ndarray  #: One axis for each feature.


@with_context
def density(X: Any, *, histogram: bool = False, extent: Any = None, ax: Any = None) -> Any:
    """Draw a density of one feature as a curve, or of two features as contours, in one pass.

    Parameters
    ----------
    X : fitted KernelDensity or Pipeline, or any input that `daskcluster.open` accepts
        For an input, a Gaussian kernel density is fitted with Scott's rule. With a pipeline,
        the plot shows the input of its final step.
    histogram : bool, default=False
        Also draw the histogram of the rows, on the same scale. That takes another pass.
    extent : tuple of (left, right) or (left, right, bottom, top), optional
        The limits of the axes.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on.

    Returns
    -------
    ax : matplotlib.axes.Axes
    """
    model = get_steps(X)[-1] if hasattr(X, "fit") else KernelDensity(bandwidth="scott").fit(X)
    _check_model(model)
    n_features = model.n_features_in_
    grid_axes, densities = model.evaluate_grid(_GRID_SIZE_BY_N_FEATURES[n_features], extent)
    bins = _compute_histogram(model, grid_axes, model.n_rows_used_) if histogram else None
    names = _get_feature_names(X, model)

    ax = ensure_axes(ax)
    if n_features == 1:
        _draw_curve(ax, grid_axes[0], densities, bins)
        set_axis_labels(ax, names[0], "density")
    else:
        _draw_contours(ax, grid_axes, densities, bins)
        set_axis_labels(ax, *names)
    ax.set_title(
        f"{model.n_rows_used_:,} rows, {model.kernel} kernel, bandwidth {model.bandwidth_:.3g}"
    )
    return ax


def _check_model(model: Any) -> None:
    """Raise unless `model` is a fitted density estimate of one or two features."""
    is_density = isinstance(model, SupportsDensityGrid)
    if not is_density:
        raise InputError(f"density draws a KernelDensity, not a {type(model).__name__}.")
    check_is_fitted(model)
    if model.n_features_in_ not in _GRID_SIZE_BY_N_FEATURES:
        raise InputError(
            f"A density can be drawn for one or two features, not {model.n_features_in_}."
        )


def _get_feature_names(X: Any, model: Any) -> list[str]:
    """Return the names of the features of `model`. `X` is the argument of `density`."""
    if hasattr(X, "steps"):
        return [f"{name}, transformed" for name in X[:-1].get_feature_names_out()]
    if hasattr(model, "feature_names_in_"):
        return [str(name) for name in model.feature_names_in_]
    return make_default_feature_names(model.n_features_in_)


def _compute_histogram(
    model: SupportsDensityGrid, grid_axes: list[np.ndarray], n_rows: int
) -> _Histogram:
    """Compute the histogram of the model's input over the range of the grid, in one pass."""
    # As in Scott's rule for histograms, the bin width shrinks as n_rows ** (-1 / (n_features + 2)).
    n_bins = int(np.clip(3 * n_rows ** (1 / (len(grid_axes) + 2)), _MIN_BINS, _MAX_BINS))
    edges = [np.linspace(points[0], points[-1], n_bins + 1) for points in grid_axes]
    bin_centers = [(axis_edges[1:] + axis_edges[:-1]) / 2 for axis_edges in edges]
    return _Histogram(edges, model._compute_histogram(bin_centers))


def _draw_curve(
    ax: Any, points: np.ndarray, densities: np.ndarray, histogram: _Histogram | None
) -> None:
    """Draw the density of one feature as a line, over the histogram if there is one."""
    if histogram is not None:
        ax.stairs(
            histogram.densities, histogram.edges[0], fill=True, color="0.8", label="histogram"
        )
    (color,) = get_label_colors(np.arange(1))
    ax.plot(points, densities, color=color, label="kernel density")
    ax.set(xlim=points[[0, -1]], ylim=0)
    if histogram is not None:
        ax.legend(frameon=False)


def _draw_contours(
    ax: Any, grid_axes: list[np.ndarray], densities: np.ndarray, histogram: _Histogram | None
) -> None:
    """Draw filled contours, or contour lines over the histogram if there is one."""
    # The arrays are indexed [x, y], whereas matplotlib expects [y, x].
    if histogram is None:
        contours = ax.contourf(*grid_axes, densities.T, levels=_N_FILLED_LEVELS, cmap=_COLORMAP)
        ax.figure.colorbar(contours, ax=ax, label="density")
        return
    mesh = ax.pcolormesh(*histogram.edges, histogram.densities.T, cmap=_COLORMAP)
    colorbar = ax.figure.colorbar(mesh, ax=ax, label="density")
    if densities.any():
        levels = np.linspace(0, densities.max(), _N_CONTOUR_LINES + 2)[1:-1]
        lines = ax.contour(*grid_axes, densities.T, levels, colors=FOREGROUND_COLOR, linewidths=0.6)
        colorbar.add_lines(lines)
