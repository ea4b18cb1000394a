"""A fitted model as plain data, which the model reader and the model writer exchange.

A model is stored as a Zarr group, never as a pickle. Its metadata holds the estimator's name, its
parameters and its fitted attributes. Each value is a JSON scalar or one of:

``{"strings": [...]}``
    An array of strings.
``{"array": NAME}``
    The member array NAME, which is read when the model is loaded.
``{"rows": NAME}``
    The member array NAME, which may be larger than memory and is read on demand.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from daskcluster.errors import InputError
from daskcluster.io.storage.model_schema import SchemaError, validate_model

_CHECKSUMMED_KEYS = ("estimator", "parameters", "fitted", "steps")
# Each of these stored arrays has one entry for each input row that the model contains.
_INPUT_ROW_KEYS = ("_core_values", "_values", "_anchors", "medoid_indices_", "_point_rows")


@dataclass(frozen=True)
class ModelRecord:
    """The state of a fitted estimator or pipeline.

    Attributes
    ----------
    estimator : str
        The name of the estimator's class.
    parameters : dict
        The arguments of its constructor.
    fitted : dict
        The fitted attributes under their stored keys: scalars, arrays and `Source` objects.
    inputs : tuple of str
        The URLs that the fit read, which the model may not replace. They are not stored.
    steps : dict of str to ModelRecord
        The steps of a pipeline by name, in order.
    """

    estimator: str
    parameters: dict[str, Any]
    fitted: dict[str, Any]
    inputs: tuple[str, ...] = ()
    steps: dict[str, ModelRecord] = field(default_factory=dict)


def count_input_rows(record: ModelRecord) -> int:
    """Return how many rows of the fit's input a model contains, as opposed to summaries of rows."""
    arrays = [record.fitted.get(key) for key in _INPUT_ROW_KEYS]
    row_count = sum(array.shape[0] for array in arrays if array is not None)
    return row_count + sum(count_input_rows(step) for step in record.steps.values())


def check_model_record(record: ModelRecord, message_prefix: str) -> None:
    """Raise `InputError` unless the record of one estimator matches that estimator's schema.

    The message is `message_prefix` followed by the cause. `record` must not be a pipeline.
    """
    try:
        validate_model(record.estimator, record.parameters, record.fitted)
    except SchemaError as error:
        raise InputError(f"{message_prefix}: {error}.") from None


def compute_model_checksum(metadata: Mapping[str, Any]) -> str:
    """Return the SHA-256 of the metadata entries that describe a model.

    It covers the JSON values only, not the member arrays that they refer to.
    """
    content = json.dumps([metadata.get(key) for key in _CHECKSUMMED_KEYS], sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()


def get_step_member_name(step_index: int) -> str:
    """Return the name of the group that holds a pipeline's step."""
    return f"step-{step_index}"
