"""The file format of checkpoint entries."""

import io
from typing import NamedTuple

import numpy as np
import pytest

from daskcluster.engine import SumSummary
from daskcluster.runtime import ProgressStatus
from daskcluster.runtime.serialization import read_record, write_record


def write_and_read(record):
    file = io.BytesIO()
    write_record(file, record)
    file.seek(0)
    return read_record(file)


def test_read_record_nested_record_restores_types_and_values():
    parts = [np.eye(2, dtype="f4"), np.int16(3), 2**70, None, [ProgressStatus("Testing", 2)]]
    summary = write_and_read(SumSummary(parts))
    assert isinstance(summary, SumSummary)
    assert [type(part) for part in summary.parts] == [type(part) for part in parts]
    np.testing.assert_array_equal(summary.parts[0], parts[0], strict=True)
    assert summary.parts[1:] == parts[1:]


def test_read_record_class_outside_the_package_raises():
    class ForeignRecord(NamedTuple):
        value: int

    ForeignRecord.__module__ = "subprocess"
    ForeignRecord.__name__ = "Popen"
    with pytest.raises(ValueError, match="Popen is not a named tuple or dataclass of daskcluster"):
        write_and_read(ForeignRecord(1))
