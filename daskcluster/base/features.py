"""Opening new input as the input of a fit was opened, and presenting centers on its grid."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskcluster.data import Dataset, InputSchema
from daskcluster.errors import InputError
from daskcluster.io import Rows, open_with_options
from daskcluster.io.readers import NO_FITTED_SCHEMA, ReadOptions


def get_input_schema(model: Any) -> InputSchema:
    """Return the schema of a fitted estimator or pipeline. It is empty for any other object."""
    return getattr(model, "input_schema_", NO_FITTED_SCHEMA)


def open_with_fitted_features(X: Any, model: Any) -> Rows:
    """Open `X` with the features, weights and parse options of the fit of `model`.

    If `model` is None, the default features are selected. A `Dataset` keeps its own options.
    """
    schema = get_input_schema(model)
    skip_missing = schema.parsing.skip_missing and not isinstance(X, Dataset)
    return open_with_options(X, ReadOptions(skip_missing=skip_missing, fitted_schema=schema))


def make_center_maps(centers: np.ndarray, schema: InputSchema) -> Any:
    """Return `centers` (n_clusters, n_features) on the feature grid of `schema`, unweighted."""
    if schema.feature_grid is None:
        raise InputError(
            "Center maps need a model that was fitted on a grid, with feature_dim (--feature-dim)."
        )
    maps = schema.feature_grid.make_maps(schema.remove_feature_weights(centers), "cluster")
    if "" in schema.units:
        maps.attrs["units"] = schema.units[""]
    return maps.rename("centers")


class CenterMapsMixin:
    """Adds `get_center_maps` to an estimator that has a center for each cluster."""

    def get_center_maps(self) -> Any:
        """Return the cluster centers along the feature dimensions of the input, in its units.

        Returns
        -------
        maps : xarray.DataArray
            Its dimensions are "cluster", "variable" if there are several, and those of
            `feature_dim`. Cells that are not features, such as land, are NaN.
        """
        check_is_fitted(self)
        return make_center_maps(self._get_centers(), get_input_schema(self))

    def _get_centers(self) -> np.ndarray:
        """Return the centers, of shape (n_clusters, n_features)."""
        return self.cluster_centers_  # type: ignore[attr-defined]
