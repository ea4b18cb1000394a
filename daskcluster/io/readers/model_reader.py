"""Reading and validating a stored model.

A model may come from someone else, so nothing in it is trusted: the reader follows no reference
out of the model's group, and checks each array's size before it reads the array.
"""

import os
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr

from daskcluster.data import check_allocation
from daskcluster.engine import to_dask_array
from daskcluster.errors import InputError
from daskcluster.io.readers.zarr_source import ZarrSource
from daskcluster.io.storage import (
    ESTIMATOR_NAMES,
    Location,
    ModelRecord,
    check_complete,
    check_model_record,
    compute_model_checksum,
    get_metadata,
    get_step_member_name,
    get_write_id,
    has_recorded_layout,
)

_PER_ROW_MEMBERS = ("labels", "scores", "probabilities", "log_densities")
_ATTRIBUTE_NAME_PATTERN = re.compile(r"\w+")
_COPIES_WHILE_DECODING = 3
# The names by which version 0.1.0 recognized columns. They must not follow later changes.
_FORMAT_1_LONGITUDE_NAMES = ("lon", "long", "lng", "longitude")
_FORMAT_1_LATITUDE_NAMES = ("lat", "latitude")


def read_model(location: Location) -> ModelRecord:
    """Read and validate a group of the kind "model" or "result".

    The per-row arrays of a "result" are added to the fitted attributes as lazy arrays, such as
    ``labels_``. Raises `FileNotFoundError` if `location` does not exist, and `InputError` if it is
    not such a group, or is incomplete or damaged.
    """
    node = location.open_node()
    if node is None and not location.exists():
        raise FileNotFoundError(f"{location} does not exist.")
    kind = get_metadata(node).get("kind")
    if not isinstance(node, zarr.Group) or kind not in ("model", "result"):
        raise InputError(f"{location} is not a daskcluster model or result.")
    check_complete(node, location)
    reader = _GroupReader(location, node)
    return reader.read_model() if kind == "model" else reader.read_result()


@dataclass(frozen=True)
class _GroupReader:
    """A reader of one stored group and its members."""

    location: Location
    group: zarr.Group

    def read_result(self) -> ModelRecord:
        """Read the member "model", and add the per-row results to its last estimator."""
        record = self._open_group("model").read_model()
        last_estimator = list(record.steps.values())[-1] if record.steps else record
        for name in self._get_metadata_entry("members", list):
            if name in _PER_ROW_MEMBERS:
                last_estimator.fitted[f"{name}_"] = self._open_per_row_result(name)
            elif name not in ("model", "centers"):
                raise self._make_damage_error(f"it lists the unknown member {name!r}")
        return record

    def read_model(self) -> ModelRecord:
        """Read and validate one estimator, or a pipeline and its steps. Format 1 is migrated."""
        metadata = get_metadata(self.group)
        is_format_1 = metadata.get("format") == 1
        estimator = self._get_metadata_entry("estimator", str)
        if estimator not in (*ESTIMATOR_NAMES, "Pipeline"):
            raise InputError(
                f"{self.location} contains the estimator {estimator!r}, which this version of "
                "daskcluster does not have."
            )
        if not is_format_1 and metadata.get("checksum") != compute_model_checksum(metadata):
            raise self._make_damage_error(
                "its parameters and attributes do not match their checksum"
            )
        if estimator == "Pipeline":
            steps = {
                str(name): self._open_group(get_step_member_name(step_index)).read_model()
                for step_index, name in enumerate(self._get_metadata_entry("steps", list))
            }
            return ModelRecord(estimator, parameters={}, fitted={}, steps=steps)
        record = ModelRecord(
            estimator, self._decode_values("parameters"), self._decode_values("fitted")
        )
        check_model_record(record, f"{self.location} is damaged")
        if is_format_1:
            _migrate_format_1(record)
        return record

    def _get_metadata_entry(self, key: str, expected_type: type) -> Any:
        """Return an entry of the group's metadata, after checking its type."""
        value = get_metadata(self.group).get(key)
        if not isinstance(value, expected_type):
            raise self._make_damage_error(f"its metadata has no valid {key!r}")
        return value

    def _decode_values(self, key: str) -> dict[str, Any]:
        """Decode the metadata entry "parameters" or "fitted"."""
        return {
            name: self._decode_value(name, value)
            for name, value in self._get_metadata_entry(key, dict).items()
        }

    def _decode_value(self, name: str, value: Any) -> Any:
        """Return the scalar, array or `Source` that a JSON `value` encodes.

        Raises `InputError` if `name` is invalid, or `value` refers to a member with another name.
        """
        if not _ATTRIBUTE_NAME_PATTERN.fullmatch(name) or name.startswith("__"):
            raise self._make_damage_error(f"{name!r} is not a valid attribute name")
        if not isinstance(value, dict):
            return value
        if "strings" in value:
            return np.array(value["strings"], dtype=object)
        if value == {"rows": name}:  # It may be larger than memory.
            return ZarrSource(self._open_array(name))
        if value == {"array": name}:
            return self._read_array(name)
        raise self._make_damage_error(
            f"{name} refers to {value}, not to the member of its own name"
        )

    def _read_array(self, name: str) -> np.ndarray:
        """Read a member into a C-contiguous array. Raises `MemoryLimitError` if it does not fit."""
        array = self._open_array(name)
        check_allocation(
            _COPIES_WHILE_DECODING * array.nbytes, f"the array {name} of {self.location}"
        )
        if array.size == 0:
            return np.empty(array.shape, array.dtype)
        values = np.ascontiguousarray(ZarrSource(array).read(0, array.shape[0]))
        # Format 1 does not record its chunks. An absent one reads as NaN, which no model contains.
        is_format_1 = get_write_id(array) is None
        if is_format_1 and values.dtype.kind == "f" and np.isnan(values).any():
            raise self._make_damage_error(f"part of {name} is missing")
        return values

    def _open_per_row_result(self, name: str) -> Any:
        """Return a member as a Dask array, or as a lazy DataArray if the group has coordinates."""
        array = self._open_array(name)
        values = to_dask_array(ZarrSource(array))
        if "coordinates" not in get_metadata(self.group):
            return values
        from daskcluster.io.readers.xarray_decoding import open_decoded_variable

        return open_decoded_variable(self.group, array, name).copy(deep=False, data=values)

    def _open_array(self, name: str) -> zarr.Array:
        """Open a member array, and check that it has the layout with which it was written."""
        array = self._open_member(name, zarr.Array)
        if array.ndim == 0 or (get_write_id(array) and not has_recorded_layout(array)):
            raise self._make_damage_error(f"the shape, dtype or chunks of {name} have changed")
        return array

    def _open_group(self, name: str) -> _GroupReader:
        return _GroupReader(self.location / name, self._open_member(name, zarr.Group))

    def _open_member[NodeType](self, name: str, node_type: type[NodeType]) -> NodeType:
        """Open a member, which must not be a symbolic link and must belong to the same write."""
        member = self.location / name
        if member.is_local and os.path.islink(member.url):
            raise self._make_damage_error(
                f"{name} is a symbolic link to {os.path.realpath(member.url)}"
            )
        node = member.open_node()
        if not isinstance(node, node_type):
            raise self._make_damage_error(f"{name} is missing")
        if get_write_id(node) != get_write_id(self.group):
            raise self._make_damage_error(
                f"{name} belongs to another write. If the model is being replaced, load it again"
            )
        return node

    def _make_damage_error(self, cause: str) -> InputError:
        return InputError(f"{self.location} is damaged: {cause}.")


def _migrate_format_1(record: ModelRecord) -> None:
    """Add in place the values that format 1 implied: a haversine model's units and columns."""
    if record.parameters.get("metric") != "haversine":
        return
    record.parameters["units"] = "degrees"
    first_column, second_column = record.fitted.get("feature_names_in_", (0, 1))
    is_longitude_first = (
        str(first_column).lower() in _FORMAT_1_LONGITUDE_NAMES
        or str(second_column).lower() in _FORMAT_1_LATITUDE_NAMES
    )
    if is_longitude_first:
        record.fitted.update(latitude_column_=second_column, longitude_column_=first_column)
    else:
        record.fitted.update(latitude_column_=first_column, longitude_column_=second_column)
