"""Loading saved models.

`daskcluster.io` reads and validates a `ModelRecord`. This module turns the record into an
estimator, mapping each stored key to an attribute by the estimator's `_stored_attributes`.
"""

import os
from typing import Any

import daskcluster
from daskcluster._registry import ESTIMATOR_NAMES
from daskcluster.base import Estimator
from daskcluster.errors import InputError
from daskcluster.io.readers import read_model
from daskcluster.io.storage import SCHEMA_KEY, ModelRecord, decode_schema, resolve_input_location
from daskcluster.pipeline import Pipeline


def load(target: str | os.PathLike[str], *, storage_options: dict[str, Any] | None = None) -> Any:
    """Load a model that `save` or `daskcluster fit` stored.

    Nothing in the store is executed as code, and a damaged or inconsistent model raises
    `InputError`.

    Parameters
    ----------
    target : str or path-like
        The path or URL of a saved model, or of a result of `daskcluster fit`.
    storage_options : dict, optional
        Options for the fsspec file system of `target`.

    Returns
    -------
    model : estimator or Pipeline
        The fitted model. From a result of `daskcluster fit`, it also has the stored per-row
        results, such as `labels_`, as lazy arrays.
    """
    record = read_model(resolve_input_location(target, storage_options))
    return _build_model(record, target)


def _build_model(record: ModelRecord, target: object) -> Estimator | Pipeline:
    """Return the fitted model that `record` describes.

    Raise `InputError`, naming `target`, for an unknown estimator, parameter or private attribute.
    """
    if record.steps:
        return Pipeline([(name, _build_model(step, target)) for name, step in record.steps.items()])
    if record.estimator not in ESTIMATOR_NAMES:
        raise InputError(f"{target} is damaged: its {record.estimator} has no steps.")
    estimator_class: type[Estimator] = getattr(daskcluster, record.estimator)
    try:
        model = estimator_class(**record.parameters)
    except TypeError as error:
        raise InputError(f"{target} stores an unknown parameter: {error}") from None
    private_names = estimator_class._get_stored_attributes()
    try:
        model.input_schema_ = decode_schema(record.fitted)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{target} is damaged: its input schema is invalid: {error}") from None
    for key, value in record.fitted.items():
        if key.startswith(SCHEMA_KEY):
            continue
        # A public fitted attribute is stored under its own name.
        name = key if key.endswith("_") else private_names.get(key)
        if name is None:
            raise InputError(
                f"{target} stores the unknown attribute {key!r} for {record.estimator}."
            )
        model.__dict__[name] = value
    return model
