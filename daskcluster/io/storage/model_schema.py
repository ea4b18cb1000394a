"""The arrays that each stored estimator must have, with their shapes and index ranges.

Kernels do not check bounds, so a model is validated before any of its arrays reaches one. The
names here are stored keys, which the storage format fixes. An estimator's `_stored_attributes`
maps those that start with an underscore to its attributes.
"""

import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from daskcluster.errors import InputError


class _Field(NamedTuple):
    """The specification of one stored array."""

    #: Each axis has a fixed length, or a name that has one length throughout the model.
    axes: tuple[str | int, ...]
    #: The accepted values of `dtype.kind`.
    dtype_kinds: str = "f"
    is_required: bool = True
    #: The axis whose length bounds the values, if they are indices.
    indexes_axis: str | None = None


type _Schema = dict[str, _Field]

_INPUT: _Schema = {
    "missing_by_feature_": _Field(("features",), "i"),
    "feature_names_in_": _Field(("features",), "O", is_required=False),
}
_CENTERS: _Schema = {"cluster_centers_": _Field(("clusters", "features"), "fiu")}
_CENTROIDS = _CENTERS | {"cluster_weights_": _Field(("clusters",))}
_MEDOIDS = _CENTROIDS | {"medoid_indices_": _Field(("clusters",), "i")}
# A tree's points represent its leaves: one point per leaf, unless _point_leaves groups them.
_TREE: _Schema = {
    "linkage_matrix_": _Field(("merges", 4)),
    "leaf_weights_": _Field(("leaves",)),
    "leaf_labels_": _Field(("leaves",), "i", indexes_axis="clusters"),
    "_points": _Field(("points", "features")),
    "_point_leaves": _Field(("points",), "i", is_required=False, indexes_axis="leaves"),
    "_point_rows": _Field(("points",), "i", is_required=False),
}
# The core rows of DBSCAN or of single linkage at a threshold, grouped into spatial buckets.
_CORE_ROWS: _Schema = {
    "_core_values": _Field(("core rows", "features")),
    "_core_labels": _Field(("core rows",), "i"),
    "_core_offsets": _Field(("bucket offsets",), "i"),
    "_core_bounds": _Field(("buckets", "dimensions", 2)),
}
# The sampled rows by which mean shift assigns new rows to the basins of its modes.
_REFERENCE_POINTS: _Schema = {
    "_anchors": _Field(("reference points", "features")),
    "_anchor_weights": _Field(("reference points",)),
    "_anchor_basins": _Field(("reference points",), "i", indexes_axis="clusters"),
    "_anchor_radii": _Field(("reference points",)),
}
_COVARIANCE_AXES: dict[str, tuple[str, ...]] = {
    "full": ("components", "features", "features"),
    "tied": ("features", "features"),
    "diag": ("components", "features"),
    "spherical": ("components",),
    "tied-spherical": (),
}
_SCHEMAS: dict[str, _Schema] = {
    "AgglomerativeClustering": _TREE,
    "Birch": _TREE | {"subcluster_scatters_": _Field(("leaves",))},
    "BisectingKMeans": _CENTROIDS
    | {"linkage_matrix_": _Field(("merges", 4)), "node_centers_": _Field(("nodes", "features"))},
    "Chameleon": _TREE,
    "DBSCAN": {},
    "DIANA": _TREE,
    "GaussianMixture": {
        "weights_": _Field(("components",)),
        "means_": _Field(("components", "features")),
    },
    "KMeans": _CENTROIDS,
    "KMedians": _CENTROIDS,
    "KMedoids": _MEDOIDS,
    "KernelDensity": {
        "bounds_": _Field(("features", 2)),
        "mean_": _Field(("features",)),
        "_values": _Field(("rows", "features"), "biuf"),
        "_weights": _Field(("rows",), "biuf", is_required=False),
    },
    "LBG": _CENTROIDS,
    "MeanShift": _CENTERS,
    "PCA": {
        "mean_": _Field(("features",)),
        "components_": _Field(("components", "features")),
        "explained_variance_": _Field(("components",)),
        "explained_variance_ratio_": _Field(("components",)),
        "singular_values_": _Field(("components",)),
    },
    "PROCLUS": _MEDOIDS
    | {"radii_": _Field(("clusters",)), "dimension_mask_": _Field(("clusters", "features"), "b")},
    "StandardScaler": {
        "mean_": _Field(("features",)),
        "var_": _Field(("features",)),
        "scale_": _Field(("features",), is_required=False),
    },
}
# The scalar attributes that state the length of an axis.
_LENGTH_ATTRIBUTES = {
    "n_features_in_": "features",
    "n_clusters_": "clusters",
    "n_components_": "components",
    "n_leaves_": "leaves",
    "n_core_": "core rows",
    "n_rows_used_": "used rows",
    "n_rows_missing_": "missing rows",
}
_POSSIBLY_EMPTY_AXES = ("merges", "core rows")

#: The estimators that can be stored.
ESTIMATOR_NAMES = frozenset(_SCHEMAS)


class SchemaError(InputError):
    """The attributes of a model contradict each other."""


def validate_model(
    estimator: str, parameters: Mapping[str, Any], fitted: Mapping[str, Any]
) -> None:
    """Raise `SchemaError` unless a model's arrays have valid dtypes, shapes and index values.

    `estimator` is one of `ESTIMATOR_NAMES`, `parameters` holds its constructor arguments, and
    `fitted` holds its fitted attributes by stored key.
    """
    lengths = _get_stated_lengths(fitted)
    schema = _get_schema(estimator, parameters, fitted)
    fields = {
        name: field
        for name, field in schema.items()
        if field.is_required or fitted.get(name) is not None
    }
    for name, field in fields.items():
        _check_shape(name, fitted.get(name), field, lengths)
    if "linkage_matrix_" in fields:
        _check_tree(fitted, lengths)
    if "_core_offsets" in fields:
        _check_core_rows(parameters, fitted, lengths)
    for name, field in fields.items():
        if field.indexes_axis:
            _check_indices(name, fitted[name], lengths.get(field.indexes_axis, 0))


def _get_schema(
    estimator: str, parameters: Mapping[str, Any], fitted: Mapping[str, Any]
) -> _Schema:
    """Return the schema of one model, which can depend on its parameters and optional parts."""
    schema = _INPUT | _SCHEMAS[estimator]
    if estimator == "AgglomerativeClustering" and fitted.get("linkage_matrix_") is None:
        schema = dict(_INPUT)  # Single linkage at a threshold stores core rows and no tree.
    for optional_fields in (_CORE_ROWS, _REFERENCE_POINTS):
        if optional_fields.keys() & fitted.keys():
            schema |= optional_fields
    if estimator == "GaussianMixture":
        axes = _COVARIANCE_AXES.get(str(parameters.get("covariance_type")))
        if axes is None:
            raise SchemaError(f"covariance_type={parameters.get('covariance_type')!r} is unknown")
        names = ("covariances_", "precisions_", "precisions_cholesky_")
        schema |= dict.fromkeys(names, _Field(axes))
    return schema


def _get_stated_lengths(fitted: Mapping[str, Any]) -> dict[str, int]:
    """Return the lengths of the axes that scalar attributes such as `n_clusters_` determine.

    Raises `SchemaError` if one is not an integer, or if `n_features_in_` is absent.
    """
    lengths = {}
    for name, axis in _LENGTH_ATTRIBUTES.items():
        if name in fitted or name == "n_features_in_":
            if not isinstance(fitted.get(name), numbers.Integral):
                raise SchemaError(f"{name} is {fitted.get(name)!r}, not an integer")
            lengths[axis] = int(fitted[name])
    lengths["rows"] = lengths.get("used rows", 0) + lengths.get("missing rows", 0)
    return lengths


def _check_shape(name: str, value: Any, field: _Field, lengths: dict[str, int]) -> None:
    """Check one array's dtype and shape, and add the lengths of its new axes to `lengths`."""
    if value is None:
        raise SchemaError(f"{name} is missing")
    array = value if hasattr(value, "shape") else np.asarray(value)
    if array.dtype.kind not in field.dtype_kinds:
        raise SchemaError(f"{name} has the unexpected dtype {array.dtype}")
    for axis, length in zip(field.axes, array.shape, strict=False):
        if isinstance(axis, str):
            lengths.setdefault(axis, length)
            if length == 0 and axis not in _POSSIBLY_EMPTY_AXES:
                raise SchemaError(f"{name} has the shape {array.shape}, with no {axis}")
    expected = tuple(
        lengths.get(axis, axis) if isinstance(axis, str) else axis for axis in field.axes
    )
    if array.shape != expected:
        raise SchemaError(f"{name} has the shape {array.shape}, not {expected}")


def _check_indices(name: str, indices: np.ndarray, length: int) -> None:
    """Check that `indices` are valid for an axis of `length`."""
    if not ((indices >= 0) & (indices < length)).all():
        raise SchemaError(f"{name} has an index outside the range from 0 to {length - 1}")


def _check_tree(fitted: Mapping[str, Any], lengths: Mapping[str, int]) -> None:
    """Check that `linkage_matrix_` is a binary tree, with as many leaves as other arrays have.

    Also check that `_point_rows` holds valid row indices.
    """
    n_leaves = lengths["merges"] + 1
    expected_lengths = {"leaves": n_leaves, "nodes": 2 * n_leaves - 1}
    if "nodes" in lengths:  # The leaves of a bisection tree are its clusters.
        expected_lengths["clusters"] = n_leaves
    if fitted.get("_point_leaves") is None:
        expected_lengths["points"] = n_leaves
    for axis, expected in expected_lengths.items():
        if lengths.get(axis, expected) != expected:
            raise SchemaError(f"linkage_matrix_ needs {expected} {axis}, not {lengths[axis]}")
    # Every node but the root is a child exactly once, of a node with a higher index.
    children = fitted["linkage_matrix_"][:, :2]
    parents = np.arange(n_leaves, 2 * n_leaves - 1)
    is_permutation = np.array_equal(np.sort(children, axis=None), np.arange(children.size))
    if not is_permutation or (children >= parents[:, None]).any():
        raise SchemaError("the child indices in linkage_matrix_ do not form a tree")
    if fitted.get("_n_rows") and fitted.get("_point_rows") is not None:
        _check_indices("_point_rows", fitted["_point_rows"], fitted["_n_rows"])


def _check_core_rows(
    parameters: Mapping[str, Any], fitted: Mapping[str, Any], lengths: Mapping[str, int]
) -> None:
    """Check that the offsets and the bounds of the buckets agree with the core rows."""
    offsets = fitted["_core_offsets"]
    is_increasing = offsets[0] == 0 and (np.diff(offsets) >= 0).all()
    has_all_rows = len(offsets) == lengths["buckets"] + 1 and offsets[-1] == lengths["core rows"]
    if not (is_increasing and has_all_rows):
        raise SchemaError("_core_offsets does not partition the core rows into the buckets")
    # Haversine compares points on a sphere in three dimensions.
    n_dimensions = 3 if parameters.get("metric") == "haversine" else lengths["features"]
    if lengths["dimensions"] != n_dimensions:
        raise SchemaError(
            f"_core_bounds has {lengths['dimensions']} dimensions, not {n_dimensions}"
        )
