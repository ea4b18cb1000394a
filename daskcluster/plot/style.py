"""The colors, axes and legends that all plots share."""

from typing import Any

import numpy as np

from daskcluster._optional import require_extra
from daskcluster.constants import NOISE

with require_extra("plot"):
    from matplotlib import colormaps
    from matplotlib.colors import hsv_to_rgb
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

FOREGROUND_COLOR = "0.1"  #: A dark gray, for markers and lines that belong to no cluster.
MAX_LEGEND_ENTRIES = 20

_FIGURE_OPTIONS: dict[str, Any] = {"figsize": (8, 6), "layout": "constrained"}
_NOISE_COLOR = (0.6, 0.6, 0.6)
_TAB20_GRAY_INDICES = [14, 15]
_N_GENERATED_COLORS = 239
_GOLDEN_ANGLE = 0.381966  # As a fraction of the hue circle.


def _make_palette() -> np.ndarray:
    """Return the RGB color of each label, of shape (n_colors, 3).

    It starts with the dark and then the light colors of "tab20", without the grays, which would
    look like noise. The hues after those are a golden angle apart, and cycle through three
    saturations and four brightnesses.
    """
    tab20 = np.array(colormaps["tab20"](range(20)))[:, :3]
    tab20 = np.delete(tab20, _TAB20_GRAY_INDICES, axis=0)
    indices = np.arange(_N_GENERATED_COLORS)
    hues = indices * _GOLDEN_ANGLE % 1
    saturations = 0.9 - indices % 3 * 0.2
    brightnesses = 0.9 - indices % 4 * 0.13
    generated = hsv_to_rgb(np.stack([hues, saturations, brightnesses], axis=1))
    return np.concatenate([tab20[::2], tab20[1::2], generated])


_PALETTE = _make_palette()


def get_label_colors(labels: np.ndarray) -> np.ndarray:
    """Return the RGB colors of integer `labels`, along a new last axis. Noise is gray.

    The colors repeat after 257 labels.
    """
    colors = _PALETTE[labels % len(_PALETTE)]
    colors[labels == NOISE] = _NOISE_COLOR
    return colors


def ensure_axes(ax: Any) -> Any:
    """Return `ax`, or the axes of a new pyplot figure if it is None."""
    if ax is not None:
        return ax
    from matplotlib import pyplot  # Importing pyplot selects a backend, so it is deferred.

    _, ax = pyplot.subplots(**_FIGURE_OPTIONS)
    return ax


def make_offscreen_axes() -> Any:
    """Return the axes of a new figure that needs neither pyplot nor a display."""
    return Figure(**_FIGURE_OPTIONS).subplots()


def set_axis_labels(ax: Any, x_label: str, y_label: str) -> None:
    """Label both axes literally: matplotlib would parse dollar signs in a name as mathematics."""
    ax.set_xlabel(x_label, parse_math=False)
    ax.set_ylabel(y_label, parse_math=False)


def add_legend(ax: Any, labels: np.ndarray) -> None:
    """Add a legend of the distinct `labels`, if there are from 2 to `MAX_LEGEND_ENTRIES`."""
    if not 1 < len(labels) <= MAX_LEGEND_ENTRIES:
        return
    patches = [
        Patch(color=color, label="noise" if label == NOISE else str(label))
        for label, color in zip(labels, get_label_colors(labels), strict=True)
    ]
    ax.legend(handles=patches, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def make_default_feature_names(n_features: int) -> list[str]:
    """Return axis labels for features that have no names."""
    return [f"feature {index}" for index in range(n_features)]
