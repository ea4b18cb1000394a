"""The plots of labels and of cluster centers on a two-dimensional grid."""

import math
from typing import Any

import dask.array as da
import numpy as np

from daskcluster.constants import MISSING
from daskcluster.engine import iter_row_chunks
from daskcluster.errors import InputError
from daskcluster.plot.style import add_legend, ensure_axes, get_label_colors, set_axis_labels
from daskcluster.primitives import LATITUDE_NAMES

_MAX_CELLS_PER_SIDE = 1500
_MAX_CENTER_MAPS = 36
_VERTICAL_DIMENSION_NAMES = {*LATITUDE_NAMES, "y"}


def label_map(labels: Any, *, ax: Any = None) -> Any:
    """Draw a two-dimensional grid of labels as a map. Missing cells are transparent.

    Parameters
    ----------
    labels : xarray.DataArray, Dask array or array-like of int
        It must have exactly two dimensions longer than 1. A DataArray is drawn on its
        coordinates, and any other array as an image. Along a side of more than 1,500 cells,
        only evenly spaced cells are drawn.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on.

    Returns
    -------
    ax : matplotlib.axes.Axes
    """
    is_data_array = hasattr(labels, "dims")
    if not is_data_array and not isinstance(labels, da.Array):
        labels = np.asarray(labels)
    labels = labels.squeeze()
    if labels.ndim != 2 or labels.dtype.kind not in "iu":
        shape = dict(labels.sizes) if is_data_array else labels.shape
        raise InputError(
            f"labels must be integers in two dimensions, not {labels.dtype} of shape {shape}. "
            "Choose one slice with isel (--select)."
        )
    if is_data_array and _is_vertical(labels.dims[1]):
        labels = labels.T

    n_rows, n_columns = labels.shape
    row_stride = math.ceil(n_rows / _MAX_CELLS_PER_SIDE)
    column_stride = math.ceil(n_columns / _MAX_CELLS_PER_SIDE)
    y = np.arange(0, n_rows, row_stride)
    x = np.arange(0, n_columns, column_stride)
    labels = labels[::row_stride, ::column_stride]
    chunks = iter_row_chunks(labels.data if is_data_array else labels)
    cells = np.concatenate(list(chunks)).astype(np.int64)

    ax = ensure_axes(ax)
    if is_data_array:
        y_dim, x_dim = labels.dims
        y = _get_axis_values(labels, y_dim, y)
        x = _get_axis_values(labels, x_dim, x)
        set_axis_labels(ax, _make_axis_label(labels[x_dim]), _make_axis_label(labels[y_dim]))
    is_present = cells > MISSING
    rgba = np.dstack([get_label_colors(cells), is_present])
    ax.pcolormesh(x, y, rgba, shading="nearest", rasterized=True)
    if not is_data_array:
        ax.invert_yaxis()  # The first row of an image is at the top.
    if not is_data_array or _is_vertical(labels.dims[0]):
        ax.set_aspect("equal")
    add_legend(ax, np.unique(cells[is_present]))
    return ax


def _is_vertical(dim: Any) -> bool:
    """Return whether a dimension's name says that it belongs on the y axis of a map."""
    return str(dim).lower() in _VERTICAL_DIMENSION_NAMES


def _get_axis_values(labels: Any, dim: Any, cell_indices: np.ndarray) -> np.ndarray:
    """Return the coordinate of `dim` if it is monotonic numbers or times, else `cell_indices`."""
    index = labels.indexes.get(dim)
    if index is None or index.dtype.kind not in "iufM":
        return cell_indices
    is_monotonic = index.is_monotonic_increasing or index.is_monotonic_decreasing
    return index.values if is_monotonic else cell_indices


def _make_axis_label(coordinate: Any) -> str:
    units = coordinate.attrs.get("units")
    return f"{coordinate.name} ({units})" if units else str(coordinate.name)


def center_maps(model: Any, *, anomalies: bool = True, ax: Any = None) -> Any:
    """Draw the center of each cluster as a map, all with one color scale.

    Parameters
    ----------
    model : fitted estimator or Pipeline
        Its `get_center_maps` must give at most 36 maps of two dimensions.
    anomalies : bool, default=True
        Whether to subtract the mean of the centers, which would hide their differences.
    ax : matplotlib.axes.Axes, optional
        The axes whose area the maps take.

    Returns
    -------
    ax : matplotlib.axes.Axes
    """
    maps = model.get_center_maps()
    maps = maps.squeeze([dim for dim in maps.dims[1:] if maps.sizes[dim] == 1])
    if maps.ndim != 3 or len(maps) > _MAX_CENTER_MAPS:
        raise InputError(
            f"At most {_MAX_CENTER_MAPS} maps of two dimensions can be drawn, but the centers have "
            f"the dimensions {dict(maps.sizes)}."
        )
    if _is_vertical(maps.dims[2]):
        maps = maps.transpose(maps.dims[0], maps.dims[2], maps.dims[1])
    y, x = (_get_axis_values(maps, dim, np.arange(maps.sizes[dim])) for dim in maps.dims[1:])
    values = maps.values
    label = "center"
    colors: dict[str, Any] = {"vmin": np.nanmin(values), "vmax": np.nanmax(values)}
    if anomalies:
        values = values - values.mean(axis=0)
        label = "center minus the mean of the centers"
        limit = np.nanmax(abs(values))
        colors = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}

    ax = ensure_axes(ax)
    ax.set_axis_off()
    n_columns = math.ceil(math.sqrt(len(maps)))
    cells = ax.get_subplotspec().subgridspec(math.ceil(len(maps) / n_columns), n_columns)
    panels = [ax.figure.add_subplot(cells[index]) for index in range(len(maps))]
    for cluster, panel in enumerate(panels):
        mesh = panel.pcolormesh(x, y, values[cluster], shading="nearest", rasterized=True, **colors)
        panel.set(title=f"cluster {cluster}", facecolor="0.7")
        set_axis_labels(panel, *(_make_axis_label(maps[dim]) for dim in maps.dims[:0:-1]))
        panel.label_outer()
    colorbar = ax.figure.colorbar(mesh, ax=panels)
    units = maps.attrs.get("units")
    colorbar.set_label(f"{label} ({units})" if units else label, parse_math=False)
    return ax
