"""Writing a fitted model, alone or with its per-row results, as a Zarr group."""

from typing import Any

import numpy as np

from daskcluster.data import Source
from daskcluster.engine import to_dask_array
from daskcluster.errors import InputError
from daskcluster.io.readers import find_input_locations
from daskcluster.io.storage import (
    ESTIMATOR_NAMES,
    Location,
    ModelRecord,
    check_model_record,
    compute_model_checksum,
    get_step_member_name,
)
from daskcluster.io.writers.zarr_writer import ArrayWriter, GroupWriter, NodeWriter, write_store


def write_model(record: ModelRecord, target: Location, *, overwrite: bool = False) -> None:
    """Write `record` to `target` atomically, as a Zarr group of the kind "model".

    Raises `InputError` if the record is inconsistent, or its estimator is a user's subclass.
    """
    write_store(_make_model_writer(record), target, _list_input_urls(record), overwrite=overwrite)


def write_result(
    record: ModelRecord, per_row_results: dict[str, Any], target: Location, *, overwrite: bool
) -> None:
    """Write `record` and its per-row results atomically, as a Zarr group of the kind "result".

    Its members are the model, as "model", and `per_row_results` under their keys, such as "labels".
    They may include "centers", the maps of the cluster centers.
    """
    writer = GroupWriter.from_results("result", per_row_results, model=_make_model_writer(record))
    input_urls = [
        url for result in per_row_results.values() for url in find_input_locations(result)
    ]
    input_urls += _list_input_urls(record)
    write_store(writer, target, input_urls, overwrite=overwrite)


def _list_input_urls(record: ModelRecord) -> list[str]:
    """Return the URLs that the fit has read, and those that writing the model will read."""
    urls = list(record.inputs)
    for value in record.fitted.values():
        if isinstance(value, Source):
            urls += value.locations
    for step in record.steps.values():
        urls += _list_input_urls(step)
    return urls


def _make_model_writer(record: ModelRecord) -> GroupWriter:
    """Return the writer of a model's group, after checking that the model could be loaded again."""
    arrays: dict[str, Any] = {}
    metadata: dict[str, Any] = {
        "estimator": record.estimator,
        "parameters": _encode_values(record.parameters, arrays),
        "fitted": _encode_values(record.fitted, arrays),
    }
    # xarray requires that a dimension name has one length in a group and in the groups below it.
    members: dict[str, NodeWriter] = {
        name: ArrayWriter(array, [f"dim_{axis}_{name}" for axis in range(array.ndim)])
        for name, array in arrays.items()
    }
    if record.steps:
        metadata["steps"] = list(record.steps)
        for step_index, step in enumerate(record.steps.values()):
            members[get_step_member_name(step_index)] = _make_model_writer(step)
    elif record.estimator in ESTIMATOR_NAMES:
        check_model_record(record, "The model cannot be saved, since it is inconsistent")
    else:
        raise InputError(
            f"A {record.estimator} cannot be saved, since load creates only daskcluster's own "
            "estimators, not their subclasses. Use pickle instead."
        )
    metadata["checksum"] = compute_model_checksum(metadata)
    return GroupWriter("model", members, metadata)


def _encode_values(values: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON form of `values`, and add the arrays that it refers to to `arrays`."""
    return {name: _encode_value(name, value, arrays) for name, value in values.items()}


def _encode_value(name: str, value: Any, arrays: dict[str, Any]) -> Any:
    """Return the JSON form of `value`. A numeric array or `Source` is added as ``arrays[name]``."""
    if value is None or np.isscalar(value):
        return value.item() if isinstance(value, np.generic) else value
    if isinstance(value, Source):
        has_rows = value.shape[0] > 0
        arrays[name] = to_dask_array(value) if has_rows else np.empty(value.shape, value.dtype)
        return {"rows": name}
    array = np.asarray(value)
    if array.ndim == 0:
        return array.item()
    if array.dtype.kind in "OU":
        return {"strings": array.tolist()}
    arrays[name] = array
    return {"array": name}
