"""A scatter plot of any number of labeled rows.

A small input is drawn as markers. A large one is rasterized in a pass, so memory depends on the
number of pixels and not on the number of rows.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from daskcluster.constants import MISSING
from daskcluster.data import Block, Dataset
from daskcluster.engine import (
    ConcatSummary,
    Pass,
    PassRunner,
    ResourceEstimate,
    SumSummary,
    open_runner,
)
from daskcluster.errors import InputError
from daskcluster.plot.style import MAX_LEGEND_ENTRIES, add_legend, get_label_colors
from daskcluster.runtime import ProgressStatus

type Extent = tuple[float, float, float, float]  #: (left, right, bottom, top)

_MAX_MARKERS = 20_000
# Marker areas, in points squared. Each is the total divided by the number of markers, clipped.
_TOTAL_MARKER_AREA = 30_000
_MIN_MARKER_AREA = 3
_MAX_MARKER_AREA = 30

# The raster is square, with this many pixels along each side.
_MIN_RESOLUTION = 250
_MAX_RESOLUTION = 500
_MIN_OPACITY = 0.3  # The opacity of a pixel that has one row.
_MARGIN_FRACTION = 0.03

_N_CHANNELS = 4  # The sums of red, green and blue, and the row count.
_PIXEL_BYTES = 8 * _N_CHANNELS
_WORKING_BYTES_PER_ROW = 128  # Coordinates, label, pixel index and color, with temporary copies.
_DRAWING_STATUS = ProgressStatus("Drawing")


def draw_scatter(ax: Any, dataset: Dataset, extent: Extent | None = None) -> None:
    """Draw a dataset of one or two features in the colors of its labels, in two passes.

    With one feature, the y coordinate is the label. By default, `extent` contains all rows.
    """
    if extent is not None and not (extent[0] < extent[1] and extent[2] < extent[3]):
        raise InputError(
            "extent must be (left, right, bottom, top) with left < right and bottom < top, "
            f"not {extent}."
        )
    estimate = ResourceEstimate(
        working_bytes_per_row=_WORKING_BYTES_PER_ROW,
        summary_bytes=_PIXEL_BYTES * _MAX_RESOLUTION**2,
    )
    with open_runner(dataset, estimate) as runner:
        bounds = runner.run_pass(Pass(_compute_bounds, status=ProgressStatus("Computing bounds")))
        extent = extent or bounds.compute_extent()
        if runner.row_counts.n_used <= _MAX_MARKERS:
            _draw_markers(ax, runner)
        else:
            _draw_raster(ax, runner, extent)
    ax.set(xlim=extent[:2], ylim=extent[2:])
    add_legend(ax, bounds.labels)


def _draw_markers(ax: Any, runner: PassRunner) -> None:
    """Collect all rows in one pass, and draw a marker for each."""
    n_rows = runner.row_counts.n_used
    x, y, labels = runner.run_pass(Pass(_collect_points, status=_DRAWING_STATUS)).parts
    area = np.clip(_TOTAL_MARKER_AREA / n_rows, _MIN_MARKER_AREA, _MAX_MARKER_AREA)
    ax.scatter(x, y, s=area, c=get_label_colors(labels), linewidths=0, alpha=0.75, rasterized=True)
    ax.set_title(f"{n_rows:,} rows")


def _draw_raster(ax: Any, runner: PassRunner, extent: Extent) -> None:
    """Rasterize all rows in one pass, and draw the image.

    A pixel has the mean color of its rows. Its opacity grows with the logarithm of their count.
    """
    resolution = int(np.clip(np.sqrt(runner.row_counts.n_used), _MIN_RESOLUTION, _MAX_RESOLUTION))
    channels = runner.run_pass(Pass(_rasterize, extent, resolution, status=_DRAWING_STATUS)).parts
    sums = np.transpose(channels).reshape(resolution, resolution, _N_CHANNELS)
    counts = sums[..., -1]
    max_count = int(counts.max())

    # The count channel becomes the alpha channel: 1 where there are rows, and otherwise 0.
    image = sums / np.maximum(counts, 1)[..., None]
    relative_log_counts = np.log(np.maximum(counts, 1)) / np.log(max(max_count, 2))
    image[..., -1] *= _MIN_OPACITY + (1 - _MIN_OPACITY) * relative_log_counts
    ax.imshow(image.clip(0, 1), extent=extent, origin="lower", aspect="auto")
    ax.set_title(f"{int(counts.sum()):,} rows, up to {max_count:,} in a pixel")


class _Bounds(NamedTuple):
    """The bounding box of the points, and the labels for the legend."""

    minima: np.ndarray  #: (x, y)
    maxima: np.ndarray  #: (x, y)
    labels: np.ndarray  #: The lowest distinct labels, up to one more than a legend can show.

    def merge(self, other: Self) -> _Bounds:
        return _Bounds(
            np.minimum(self.minima, other.minima),
            np.maximum(self.maxima, other.maxima),
            np.union1d(self.labels, other.labels)[: MAX_LEGEND_ENTRIES + 1],
        )

    def compute_extent(self) -> Extent:
        """Return the bounding box with a margin, which is nonzero even along a constant axis."""
        margins = _MARGIN_FRACTION * (self.maxima - self.minima)
        constant_axis_margins = np.maximum(0.5, 1e-6 * abs(self.minima))
        margins = np.where(margins > 0, margins, constant_axis_margins)
        left, bottom = self.minima - margins
        right, top = self.maxima + margins
        return left, right, bottom, top


def _compute_bounds(block: Block) -> _Bounds:
    x, y, labels = _get_points(block)
    return _Bounds(
        minima=np.array([x.min(initial=np.inf), y.min(initial=np.inf)]),
        maxima=np.array([x.max(initial=-np.inf), y.max(initial=-np.inf)]),
        labels=np.unique(labels)[: MAX_LEGEND_ENTRIES + 1],
    )


def _collect_points(block: Block) -> ConcatSummary:
    return ConcatSummary(list(_get_points(block)))


def _rasterize(block: Block, extent: Extent, resolution: int) -> SumSummary:
    """Return each pixel's sums of red, green and blue, and its row count, as four flat arrays."""
    left, right, bottom, top = extent
    x, y, labels = _get_points(block)
    x = (x - left) * (resolution / (right - left))
    y = (y - bottom) * (resolution / (top - bottom))
    is_inside = (x >= 0) & (x < resolution) & (y >= 0) & (y < resolution)
    pixel_indices = y[is_inside].astype(np.intp) * resolution + x[is_inside].astype(np.intp)

    n_pixels = resolution**2
    color_channels = get_label_colors(labels[is_inside]).T
    color_sums = [np.bincount(pixel_indices, channel, n_pixels) for channel in color_channels]
    counts = np.bincount(pixel_indices, minlength=n_pixels)
    return SumSummary([*color_sums, counts])


def _get_points(block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return x and y in float64, and the labels. With one feature, y is the label."""
    features = block.values.T.astype(np.float64)
    labels = _get_integer_labels(block)
    y = features[1] if len(features) > 1 else labels.astype(np.float64)
    return features[0], y, labels


def _get_integer_labels(block: Block) -> np.ndarray:
    """Return the block's labels as int64, or zeros if it has none.

    Raise `InputError` unless all are integers >= `MISSING`.
    """
    if not block.labels:
        return np.zeros(len(block.values), np.int64)
    (encoded_labels,) = block.labels
    categories = encoded_labels.categories
    is_numeric = categories.dtype.kind in "biuf"
    if not is_numeric or (categories < MISSING).any() or (categories % 1).any():
        raise InputError(f"labels must be integers >= {MISSING} to be plotted.")
    return categories.astype(np.int64).take(encoded_labels.codes)
