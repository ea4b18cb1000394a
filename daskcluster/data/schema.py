"""`InputSchema`: how an input was read, which a fitted model applies to later input."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from daskcluster.data.feature_grid import FeatureGrid

type FeatureDim = str | int | tuple[str | int, ...] | None


@dataclass(frozen=True)
class ParseOptions:
    """The options of `daskcluster.open` that change the values of rows, or which are missing.

    Attributes
    ----------
    skip_missing : bool
        True for `missing="skip"`.
    fill_values : {"missing", "data"} or None
        What the fill value of a Zarr array means.
    csv_options : mapping
        The options that were given for a text file or a workbook.
    separator : str or None
        The separator of a text file, whether it was given or detected.
    """

    skip_missing: bool = False
    fill_values: Literal["missing", "data"] | None = None
    csv_options: Mapping[str, Any] = field(default_factory=dict)
    separator: str | None = None


class UnnamedColumns(NamedTuple):
    """The number of an input's columns if they have no names, and which of them are features."""

    n_columns: int = 0
    feature_indices: tuple[int, ...] = ()  #: Empty if the default columns are the features


@dataclass(frozen=True)
class InputSchema:
    """Which parts of an input are the features, and how their values are read.

    Attributes
    ----------
    used : tuple of str
        The names of the selected columns, variables or genes. One name can stand for several
        features, as for a list column. Empty if the input has no names.
    left_out : mapping of str to str
        The names that were not selected, each with the reason.
    is_order_explicit : bool
        Whether the user listed the features, and thereby chose their order.
    unnamed_columns : UnnamedColumns
        The selection among columns that have no names.
    feature_dim : str, int, tuple or None
        The dimension of a grid that indexes the features. With a tuple of dimensions, each feature
        is a *cell* that its coordinates identify.
    coordinate : ndarray or None
        The coordinate along a single `feature_dim` as float64, if it is numeric or a time.
    feature_grid : FeatureGrid or None
        The location of each feature along `feature_dim`.
    units : mapping of str to str
        The units of each variable that declares any. The key of an only variable is "".
    feature_weights : ndarray of shape (n_features,) or None
        The values have been multiplied by the square roots of these.
    parsing : ParseOptions
        The options that determined the values.
    """

    used: tuple[str, ...] = ()
    left_out: Mapping[str, str] = field(default_factory=dict)
    is_order_explicit: bool = False
    unnamed_columns: UnnamedColumns = field(default_factory=UnnamedColumns)
    feature_dim: FeatureDim = None
    coordinate: np.ndarray | None = field(default=None, compare=False, repr=False)
    feature_grid: FeatureGrid | None = field(default=None, compare=False, repr=False)
    units: Mapping[str, str] = field(default_factory=dict)
    feature_weights: np.ndarray | None = field(default=None, compare=False, repr=False)
    parsing: ParseOptions = field(default_factory=ParseOptions)

    @property
    def has_cell_features(self) -> bool:
        """Whether the features are cells of a grid, which are matched by their coordinates."""
        return isinstance(self.feature_dim, tuple)

    def remove_feature_weights(self, values: np.ndarray) -> np.ndarray:
        """Convert weighted `values`, with features along the last axis, to the input's units.

        A feature of weight 0 becomes NaN.
        """
        if self.feature_weights is None:
            return values
        return values / np.sqrt(np.where(self.feature_weights > 0, self.feature_weights, np.nan))
