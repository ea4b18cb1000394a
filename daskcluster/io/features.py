"""Change the features of an open input: select them, drop the empty ones, and weight them."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from daskcluster.data import Block, BlockPipeline, Dataset, FeatureSource, Grid, PlaceholderSource
from daskcluster.engine import Pass, ResourceEstimate, TransformedSource, open_runner, to_dask_array
from daskcluster.errors import InputError
from daskcluster.io.aligned import open_row_values
from daskcluster.io.readers import Rows, get_source_name, resolve_feature_indices
from daskcluster.runtime import ProgressStatus


def select_features[DatasetT: Dataset](dataset: DatasetT, indices: np.ndarray) -> DatasetT:
    """Return `dataset`, which has no transforms, with only the features `indices`, in order."""
    if np.array_equal(indices, np.arange(dataset.n_features)):
        return dataset
    schema = dataset.choice
    if schema.feature_grid is not None:
        schema = replace(schema, feature_grid=schema.feature_grid.select_features(indices))
    if schema.feature_weights is not None:
        schema = replace(schema, feature_weights=schema.feature_weights[indices])
    names = None
    if dataset.feature_names:
        names = tuple(dataset.feature_names[index] for index in indices)
        schema = replace(schema, used=names)
    is_wide = np.isin(indices, dataset.pipeline.int64_features)
    pipeline = replace(
        dataset.pipeline,
        feature_names=names if names and dataset.pipeline.feature_names else (),
        int64_features=tuple(np.flatnonzero(is_wide).tolist()),
    )
    source = FeatureSource(dataset.source, indices)
    return replace(dataset, source=source, pipeline=pipeline, feature_names=names, choice=schema)


class _PresentFeatures(NamedTuple):
    """The mask of the features that are not NaN in some row."""

    is_present: np.ndarray

    def merge(self, other: Self) -> _PresentFeatures:
        return _PresentFeatures(self.is_present | other.is_present)


def _find_present_features(block: Block) -> _PresentFeatures:
    return _PresentFeatures(~np.isnan(block.values).all(axis=0))


def drop_missing_features(rows: Rows) -> Rows:
    """Return `rows` without the features that are missing in every row.

    This takes one pass, unless the first row has all features.
    """
    if rows.source.dtype.kind != "f" or not np.isnan(rows.source.read(0, 1)).any():
        return rows
    unvalidated = replace(rows, pipeline=replace(rows.pipeline, allow_nonfinite=True))
    estimate = ResourceEstimate(summary_bytes=rows.n_features)
    with open_runner(unvalidated, estimate, use_cache=False) as runner:
        status = ProgressStatus("Finding masked cells")
        (is_present,) = runner.run_pass(Pass(_find_present_features, status=status))
    if not is_present.any():
        raise InputError(f"{get_source_name(rows.source)} has only missing values.")
    return select_features(rows, np.flatnonzero(is_present))


def apply_feature_weights[DatasetT: Dataset](dataset: DatasetT, weights: np.ndarray) -> DatasetT:
    """Return `dataset` with each feature multiplied by the square root of its weight."""
    if dataset.pipeline.transforms:  # The weights apply to their output.
        pipeline = BlockPipeline(skip_missing=dataset.pipeline.skip_missing)
        transformed = TransformedSource(dataset)
        dataset = replace(dataset, source=transformed, pipeline=pipeline, transform_widths=())
    source = FeatureSource(dataset.source, scales=np.sqrt(weights))
    return replace(dataset, source=source, choice=replace(dataset.choice, feature_weights=weights))


def attach_feature_weights(rows: Rows, feature_weights: Any) -> Rows:
    """Return `rows` weighted by the option `feature_weights` of `daskcluster.open`."""
    if rows.choice.feature_weights is not None:
        raise InputError("These rows have feature_weights already.")
    locations: tuple[str, ...] = ()
    if _is_keyed_by_name(feature_weights):
        weights = _resolve_named_weights(rows, dict(feature_weights))
    else:
        weights, locations = _read_positional_weights(rows, feature_weights)
    is_invalid = ~((weights >= 0) & (weights < np.inf))
    if is_invalid.any():
        index = is_invalid.argmax()
        raise InputError(
            f"Feature {index} has the weight {weights[index]}. feature_weights must be finite and "
            "non-negative."
        )
    if not weights.any():
        raise InputError("feature_weights is 0 for every feature.")
    if rows.choice.has_cell_features:  # A weight of 0 masks a cell, which may have missing values.
        rows = select_features(rows, np.flatnonzero(weights))
        weights = weights[weights > 0]
    rows = apply_feature_weights(rows, weights)
    rows.source.locations += locations
    return rows


def _is_keyed_by_name(weights: Any) -> bool:
    """Return whether `weights` is a mapping, or a pandas Series with an index of names."""
    is_named_series = hasattr(weights, "iloc") and weights.index.inferred_type == "string"
    return is_named_series or (isinstance(weights, Mapping) and not hasattr(weights, "dims"))


def _resolve_named_weights(rows: Rows, weights_by_name: dict[Any, float]) -> np.ndarray:
    """Return the weight of each feature, which is 1 unless `weights_by_name` names it."""
    names = rows.feature_names or rows.n_features
    weights = np.ones(rows.n_features)
    indices = resolve_feature_indices(weights_by_name, names, "For feature_weights, the input")
    weights[indices] = list(weights_by_name.values())
    return weights


def _read_positional_weights(rows: Rows, weights: Any) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return the weight of each feature, and the locations of any files that were read.

    On a grid, `weights` is aligned with the cells as `sample_weight` is with rows.
    """
    feature_grid = rows.choice.feature_grid
    is_array = not isinstance(weights, str | os.PathLike) and not hasattr(weights, "dims")
    if is_array and np.shape(weights) == (rows.n_features,):
        return np.array(weights, np.float64), ()
    if feature_grid is None:
        if is_array:
            raise InputError(
                f"feature_weights has the shape {np.shape(weights)}, but the input has "
                f"{rows.n_features} features."
            )
        cells = Rows(PlaceholderSource(rows.n_features))
    else:
        coords = feature_grid.make_xarray_coords()
        grid = Grid(feature_grid.shape, tuple(feature_grid.sizes), coords)
        cells = Rows(PlaceholderSource(feature_grid.n_cells), grid=grid)
    source = open_row_values(cells, weights, "feature_weights")
    values = np.asarray(to_dask_array(source).compute(scheduler="sync"), np.float64)
    if feature_grid is not None:
        values = values[feature_grid.get_cell_indices()]
    return values, source.locations
