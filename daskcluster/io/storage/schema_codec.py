"""Converting an `InputSchema` to and from the stored values of a model.

One JSON string holds the fields, and each array is a stored value of its own.
"""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from daskcluster.data import Coordinate, FeatureGrid, InputSchema, ParseOptions, UnnamedColumns

#: The key of the JSON string, and the prefix of the arrays' keys
SCHEMA_KEY = "_schema"

_WEIGHTS_KEY = f"{SCHEMA_KEY}_feature_weights"
_CELLS_KEY = f"{SCHEMA_KEY}_cell_indices"
_COORDINATE_KEY = f"{SCHEMA_KEY}_coordinate_{{index}}"


def encode_schema(schema: InputSchema) -> dict[str, Any]:
    """Return the stored values of `schema`, by key.

    `used` and `coordinate` are omitted, since they are public attributes of the model.
    """
    document: dict[str, Any] = {
        "left_out": dict(schema.left_out),
        "unnamed_columns": schema.unnamed_columns._asdict(),
        "feature_dim": schema.feature_dim,
        "units": dict(schema.units),
        "parsing": dataclasses.asdict(schema.parsing),
    }
    arrays = {_WEIGHTS_KEY: schema.feature_weights}
    grid = schema.feature_grid
    if grid is not None:
        arrays[_CELLS_KEY] = grid.cell_indices
        document["sizes"] = dict(grid.sizes)
        document["coords"] = {}
        for index, (name, coordinate) in enumerate(grid.coords.items()):
            arrays[_COORDINATE_KEY.format(index=index)] = coordinate.values
            document["coords"][name] = {**coordinate._asdict(), "values": index}
    arrays = {key: array for key, array in arrays.items() if array is not None}
    return {SCHEMA_KEY: json.dumps(document), **arrays}


def decode_schema(fitted: Mapping[str, Any]) -> InputSchema:
    """Return the schema of a model with the stored values `fitted`.

    A model of format 1 or 2 has only some of the fields, as public attributes. Raises ValueError,
    KeyError or TypeError if the values are inconsistent.
    """
    schema = InputSchema(
        used=tuple(fitted.get("columns_used_", ())),
        feature_dim=fitted.get("feature_dim_"),
        coordinate=fitted.get("feature_coordinate_"),
    )
    if SCHEMA_KEY not in fitted:
        return schema
    document = json.loads(fitted[SCHEMA_KEY])
    feature_dim = document["feature_dim"]
    columns = document["unnamed_columns"]
    weights = fitted.get(_WEIGHTS_KEY)
    if weights is not None and weights.shape != (fitted["n_features_in_"],):
        raise ValueError(f"the feature weights have the shape {weights.shape}")
    return dataclasses.replace(
        schema,
        left_out=document["left_out"],
        unnamed_columns=UnnamedColumns(columns["n_columns"], tuple(columns["feature_indices"])),
        feature_dim=tuple(feature_dim) if isinstance(feature_dim, list) else feature_dim,
        feature_grid=_decode_feature_grid(document, fitted) if "sizes" in document else None,
        units=document["units"],
        feature_weights=weights,
        parsing=ParseOptions(**document["parsing"]),
    )


def _decode_feature_grid(document: Mapping[str, Any], fitted: Mapping[str, Any]) -> FeatureGrid:
    coords = {
        name: Coordinate(
            tuple(fields["dims"]),
            fitted[_COORDINATE_KEY.format(index=fields["values"])],
            fields["attrs"],
            fields["is_decoded_time"],
        )
        for name, fields in document["coords"].items()
    }
    cell_indices = fitted.get(_CELLS_KEY)
    grid = FeatureGrid(document["sizes"], coords, cell_indices)
    n_features = grid.n_cells if cell_indices is None else len(cell_indices)
    if n_features != fitted["n_features_in_"]:
        raise ValueError(f"the grid has {n_features} features")
    if cell_indices is not None:
        np.unravel_index(cell_indices, grid.shape)  # It raises for an index outside the grid.
    return grid
