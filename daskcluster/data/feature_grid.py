"""The coordinates of the features of a grid, with which cluster centers become maps.

They are plain arrays, so that a model can be loaded and applied without xarray.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from daskcluster._optional import require_extra

#: As `feature_dim`, it makes each variable one feature. In a `FeatureGrid`, it indexes variables.
VARIABLE_DIM = "variable"

_KEPT_ATTRIBUTES = ("units", "calendar", "standard_name", "long_name", "axis", "positive")


class Coordinate(NamedTuple):
    """An xarray coordinate as numbers or strings."""

    dims: tuple[str, ...]
    values: np.ndarray
    attrs: Mapping[str, str]
    is_decoded_time: bool = False  #: Whether it held dates, which `values` and `attrs` encode

    @classmethod
    def from_xarray(cls, variable: Any) -> Self:
        """Convert an `xarray.Variable`."""
        import xarray

        variable = variable.to_base_variable().drop_encoding()
        encoded = xarray.coders.CFDatetimeCoder().encode(variable)
        values = encoded.values
        if values.dtype.kind not in "biuf":
            values = values.astype(str).astype(object)
        attrs = {key: str(encoded.attrs[key]) for key in _KEPT_ATTRIBUTES if key in encoded.attrs}
        return cls(tuple(map(str, variable.dims)), values, attrs, encoded.dtype != variable.dtype)

    def to_xarray(self) -> Any:
        """Return the coordinate as an `xarray.Variable`."""
        import xarray

        variable = xarray.Variable(self.dims, self.values, dict(self.attrs))
        if self.is_decoded_time:
            return xarray.coders.CFDatetimeCoder().decode(variable).load()
        return variable


@dataclass(frozen=True, eq=False)
class FeatureGrid:
    """The dimensions that index the features of an input.

    Attributes
    ----------
    sizes : mapping of str to int
        The length of each dimension, in order. With several variables, `VARIABLE_DIM` is first.
    coords : mapping of str to Coordinate
        The coordinates along these dimensions.
    cell_indices : ndarray of shape (n_features,) or None
        The flat C-order index of each feature's cell. None means all cells, in order.
    """

    sizes: Mapping[str, int]
    coords: Mapping[str, Coordinate]
    cell_indices: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The lengths of the dimensions."""
        return tuple(self.sizes.values())

    @property
    def n_cells(self) -> int:
        """The number of cells, including those that are not features."""
        return math.prod(self.shape)

    def get_cell_indices(self) -> np.ndarray:
        """Return `cell_indices`, also if the features are all cells."""
        return np.arange(self.n_cells) if self.cell_indices is None else self.cell_indices

    def select_features(self, feature_indices: np.ndarray) -> Self:
        """Return the grid of the features `feature_indices`."""
        return replace(self, cell_indices=self.get_cell_indices()[feature_indices])

    def make_xarray_coords(self) -> Any:
        """Return `coords` as `xarray.Coordinates`."""
        with require_extra("grids"):
            import xarray

        return xarray.Coordinates({name: each.to_xarray() for name, each in self.coords.items()})

    def make_maps(self, values: np.ndarray, dim: str) -> Any:
        """Return `values` (n_maps, n_features) as a DataArray whose first dimension is `dim`.

        Cells that are not features are NaN.
        """
        coords = self.make_xarray_coords()
        import xarray

        cells = np.full((len(values), self.n_cells), np.nan)
        cells[:, self.get_cell_indices()] = values
        maps = xarray.DataArray(cells.reshape(-1, *self.shape), coords, (dim, *self.sizes))
        return maps.assign_coords({dim: np.arange(len(values))})

    def format_cell(self, cell_index: int) -> str:
        """Return the coordinates of a cell for a message, such as "lat=5.0, lon=10.0"."""
        indices = np.unravel_index(cell_index, self.shape)
        return ", ".join(
            f"{dim}={self.coords[dim].values[index] if dim in self.coords else index}"
            for dim, index in zip(self.sizes, indices, strict=True)
        )
