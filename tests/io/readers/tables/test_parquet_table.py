"""Reading Parquet files: list columns, row groups, and parts whose schemas differ."""

import os
import pickle

import dask
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import make_blob_data
from hypothesis import given, settings
from hypothesis import strategies as st
from table_samples import read_all_rows, write_file

import daskcluster as dc
from daskcluster.engine import StagedSource
from daskcluster.io.readers.tables import parquet_source, parquet_table

pytestmark = pytest.mark.usefixtures("tmp_cwd")


@settings(max_examples=20)
@given(
    group_rows=st.integers(1, 300),
    is_fixed_size=st.booleans(),
    is_staged=st.booleans(),
    bounds=st.sets(st.integers(0, 300), min_size=2, max_size=2),
)
def test_read_list_column_in_any_row_groups_returns_requested_rows(
    small_blocks, monkeypatch, group_rows, is_fixed_size, is_staged, bounds
):
    monkeypatch.setattr(parquet_table, "needs_rechunk", lambda *_: is_staged)
    monkeypatch.setattr(parquet_source, "_STAGED_BATCH_BYTES", 1)
    vectors, _ = make_blob_data(300, 5, dtype="f2")
    is_null = np.arange(300) == 3
    list_type = pa.list_(pa.float16(), 5 if is_fixed_size else -1)
    lists = [None if is_null[index] else vector for index, vector in enumerate(vectors)]
    columns = {
        "vector": pa.array(lists, list_type),
        "count": pa.array(np.arange(300, dtype="i2"), mask=is_null),
    }
    pq.write_table(pa.table(columns), "table.parquet", row_group_size=group_rows)
    expected = np.column_stack([vectors, np.arange(300)])
    expected[is_null] = np.nan
    start, stop = sorted(bounds)

    rows = dc.open("table.parquet", features=list(columns))

    assert rows.dtype == np.float32
    np.testing.assert_array_equal(rows.source.read(start, stop), expected[start:stop])
    read_task = rows.source.make_read_task(start, stop)
    np.testing.assert_array_equal(read_task(), expected[start:stop])


def test_read_task_size_is_independent_of_other_row_groups():
    pq.write_table(pa.table({"x": np.arange(2000.0)}), "table.parquet", row_group_size=2)
    source = dc.open("table.parquet").source
    assert len(pickle.dumps(source.make_read_task(10, 14))) < len(pickle.dumps(source)) / 20


def test_read_list_of_other_length_names_row():
    pq.write_table(pa.table({"v": [[1, 2], [3, 4], [5]]}), "table.parquet")
    with pytest.raises(ValueError, match=r"Row 2 .* \[5\] in the column 'v'"):
        read_all_rows("table.parquet")


def test_open_file_in_other_format_raises():
    with pytest.raises(ValueError, match="cannot be read as Parquet"):
        read_all_rows(write_file("x", "table.parquet"))


def test_open_part_without_feature_column_names_part():
    pq.write_table(pa.table({"v": [[1, 2], [3, 4]]}), "part1.parquet")
    pq.write_table(pa.table({"w": [1.0]}), "part2.parquet")
    with pytest.raises(ValueError, match=r"part2\.parquet has no 'v'"):
        read_all_rows("part*.parquet")


def test_open_part_with_incompatible_type_names_part():
    pq.write_table(pa.table({"v": [1.0]}), "part1.parquet")
    pq.write_table(pa.table({"v": [[1.0, 2.0]]}), "part2.parquet")
    with pytest.raises(ValueError, match=r"part2\.parquet, the column 'v' holds list"):
        dc.open(".")


def test_open_parts_with_null_and_additional_columns_uses_first_files_columns():
    pq.write_table(pa.table({"x": [1.0], "y": [None]}), "part1.parquet")
    pq.write_table(pa.table({"x": [2.0], "y": [3.0], "z": [4.0]}), "part2.parquet")
    rows = dc.open(".", missing="skip")
    assert rows.sample(9).tolist() == [[2, 3]]
    assert rows.choice.left_out == {"z": "not in the first file"}


def test_open_partitioned_directory_reports_partition_key_as_left_out():
    os.makedirs("table/year=2024")
    pq.write_table(pa.table({"x": [1.0]}), "table/year=2024/part.parquet")
    assert dc.open("table").choice.left_out == {"year": "partition key"}


def test_open_directory_with_part_without_suffix_raises():
    pq.write_table(pa.table({"x": [1.0]}), "part1.parquet")
    write_file(b"PAR1", "000001_0")
    with pytest.raises(ValueError, match="000001_0 looks like a partition"):
        dc.open(".")


def test_open_large_row_groups_on_cluster_stages_rows_in_order(client, force_staging, tmp_cwd):
    values = np.arange(300.0)
    pq.write_table(pa.table({"x": values}), "table.parquet", row_group_size=70)
    with dask.config.set({"daskcluster.scratch": str(tmp_cwd)}):
        rows = dc.open("table.parquet")
    assert isinstance(rows.source, StagedSource)
    np.testing.assert_array_equal(rows.sample(300)[:, 0], values)
