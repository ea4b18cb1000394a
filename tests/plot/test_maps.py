"""`plot.label_map`."""

import numpy as np
import pytest
import xarray as xr

import daskcluster as dc
from daskcluster.errors import InputError
from daskcluster.plot.style import get_label_colors


def test_label_map_data_array_has_latitude_upward_and_transparent_missing_cells(ax):
    cells = np.array([[0, 1, dc.MISSING], [dc.NOISE, 1, 2]])
    labels = xr.DataArray(cells[None], {"time": [0], "lon": [10, 20], "lat": [5, 0, -5]})
    dc.plot.label_map(labels.chunk(), ax=ax)

    assert ax.get_xlim() == (5, 25)
    assert ax.get_ylim() == (-7.5, 7.5)
    expected_rgba = np.dstack([get_label_colors(cells.T), cells.T != dc.MISSING])
    np.testing.assert_allclose(np.asarray(ax.collections[0].get_array()), expected_rgba)


def test_label_map_long_side_is_strided_and_first_row_is_on_top(ax):
    dc.plot.label_map(np.zeros((3001, 2), int), ax=ax)
    assert ax.collections[0].get_array().shape == (1001, 2, 4)
    assert ax.yaxis_inverted()


def test_label_map_three_dimensions_raises(ax):
    with pytest.raises(InputError, match="two dimensions"):
        dc.plot.label_map(np.zeros((2, 2, 2), int), ax=ax)
