"""The file format of checkpoint entries: a `.npz` file of arrays, with their structure as JSON.

Nothing is pickled, so reading an untrusted checkpoint cannot run arbitrary code.
"""

import dataclasses
import json
import sys
from typing import IO, Any

import numpy as np


def write_record(file: IO[bytes], record: Any) -> None:
    """Write arrays and scalars that are nested in lists, named tuples and dataclasses."""
    arrays: list[np.ndarray] = []
    structure = json.dumps(_encode_value(record, arrays))
    np.savez(file, *arrays, nesting=structure, allow_pickle=False)


def read_record(file: IO[bytes]) -> Any:
    """Read what `write_record` wrote. Raise `ValueError` for a class outside daskcluster."""
    with np.load(file, allow_pickle=False) as archive:
        return _decode_value(json.loads(archive["nesting"].item()), archive)


def _encode_value(value: Any, arrays: list[np.ndarray]) -> Any:
    """Return the JSON form of `value`, and append the arrays in it to `arrays`."""
    if isinstance(value, np.ndarray | np.generic):
        arrays.append(np.asarray(value))
        return {"array": f"arr_{len(arrays) - 1}"}  # The name that `np.savez` gives it.
    if isinstance(value, list):
        return [_encode_value(item, arrays) for item in value]
    record_class = type(value)
    field_names = _get_field_names(record_class)
    if not field_names:
        return value
    return {
        "module": record_class.__module__,
        "class": record_class.__name__,
        "fields": [_encode_value(getattr(value, name), arrays) for name in field_names],
    }


def _decode_value(encoded: Any, archive: Any) -> Any:
    """Invert `_encode_value`. Classes are looked up in loaded modules; nothing is imported."""
    if isinstance(encoded, list):
        return [_decode_value(item, archive) for item in encoded]
    if not isinstance(encoded, dict):
        return encoded
    if "array" in encoded:
        return archive[encoded["array"]][()]  # The empty index converts a 0-d array to a scalar.
    record_class = vars(sys.modules[encoded["module"]])[encoded["class"]]
    if not (_get_field_names(record_class) and record_class.__module__.startswith("daskcluster.")):
        raise ValueError(f"{encoded['class']} is not a named tuple or dataclass of daskcluster.")
    return record_class(*_decode_value(encoded["fields"], archive))


def _get_field_names(record_class: Any) -> list[str]:
    """Return the fields of a dataclass or named tuple, or an empty list for any other class."""
    if dataclasses.is_dataclass(record_class):
        return [field.name for field in dataclasses.fields(record_class)]
    return list(getattr(record_class, "_fields", ()))
