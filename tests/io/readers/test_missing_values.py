"""Zarr fill values, and the CF attributes that mark values or whole variables as not data."""

import numpy as np
import pytest
import xarray as xr
import zarr
from helpers import run_cli_json
from reader_helpers import read_all_rows

import daskcluster as dc
from daskcluster.errors import InputError

pytestmark = pytest.mark.usefixtures("tmp_cwd")

DIMS = ("site", "feature")
COUNTS = np.array([[0, 0], [0, 3], [4, 5], [6, 7]], "i2")


def create_variable(values, zarr_format=3, attributes=None, **options):
    """Write `values` as the variable `v` of "grid.zarr", without xarray."""
    attributes = attributes or {}
    if zarr_format == 2:
        attributes["_ARRAY_DIMENSIONS"] = DIMS
    else:
        options.setdefault("dimension_names", DIMS)
    group = zarr.open_group("grid.zarr", zarr_format=zarr_format)
    return group.create_array("v", data=values, attributes=attributes, **options)


def test_open_format_2_zeros_raise_and_both_remedies_work():
    create_variable(COUNTS, zarr_format=2, fill_value=0)
    with pytest.raises(InputError, match=r"its fill value 0.*--fill-values data"):
        read_all_rows("grid.zarr")
    np.testing.assert_array_equal(read_all_rows("grid.zarr", fill_values="data"), COUNTS)
    rows = read_all_rows("grid.zarr", fill_values="missing", missing="skip")
    np.testing.assert_array_equal(rows, COUNTS[2:])
    report = run_cli_json("fit kmeans grid.zarr --n-clusters 2 --fill-values data -o result.zarr")
    assert report["n_rows_used"] == 4


def test_open_format_2_without_zeros_needs_no_option():
    create_variable(COUNTS + 1, zarr_format=2, fill_value=0)
    np.testing.assert_array_equal(read_all_rows("grid.zarr"), COUNTS + 1)


@pytest.mark.parametrize("dimension_names", [DIMS, None])
@pytest.mark.parametrize("shards", [None, (4, 2)])
def test_open_absent_chunk_with_nonzero_fill_value_raises_and_both_remedies_work(
    dimension_names, shards
):
    values = np.where(np.arange(4)[:, None] < 2, np.int16(-9999), COUNTS)
    create_variable(
        values, fill_value=-9999, chunks=(2, 2), shards=shards, dimension_names=dimension_names
    )
    with pytest.raises(InputError, match="its fill value -9999"):
        read_all_rows("grid.zarr/v")
    np.testing.assert_array_equal(read_all_rows("grid.zarr/v", fill_values="data"), values)
    np.testing.assert_array_equal(read_all_rows("grid.zarr/v", fill_values="missing"), COUNTS[2:])


@pytest.mark.parametrize(("fill_value", "chunk_rows"), [(0, 1), (3, 2)])
def test_open_absent_zeros_and_written_fill_values_are_data(fill_value, chunk_rows):
    create_variable(COUNTS, fill_value=fill_value, chunks=(chunk_rows, 2), dimension_names=None)
    np.testing.assert_array_equal(read_all_rows("grid.zarr/v"), COUNTS)


@pytest.mark.parametrize("container", ["path", "xarray"])
@pytest.mark.parametrize(
    "attributes",
    [
        {"valid_range": [0, 7]},
        {"valid_max": 7},
        {"valid_range": [0, 7], "scale_factor": 0.1, "add_offset": 5.0},
        {"valid_range": [5.0, 5.7], "scale_factor": 0.1, "add_offset": 5.0},
    ],
)
def test_open_values_outside_the_valid_range_are_missing(attributes, container):
    create_variable(np.vstack([COUNTS, np.int16([[8, 32767]])]), attributes=attributes)
    source = "grid.zarr" if container == "path" else xr.open_zarr("grid.zarr", consolidated=False)
    expected = COUNTS * attributes.get("scale_factor", 1) + attributes.get("add_offset", 0)
    np.testing.assert_allclose(read_all_rows(source), expected)


def test_open_computed_variable_ignores_its_inherited_valid_range():
    create_variable(COUNTS, attributes={"valid_range": [0, 7]})
    shifted = xr.open_zarr("grid.zarr", consolidated=False).v + 100
    assert "valid_range" in shifted.attrs
    np.testing.assert_array_equal(read_all_rows(shifted), COUNTS + 100)


def test_open_unsigned_bytes_without_dimension_names_are_decoded():
    values = np.array([[255, 1], [128, 2]], "u1")
    create_variable(values.view("i1"), attributes={"_Unsigned": "true"}, dimension_names=None)
    np.testing.assert_array_equal(read_all_rows("grid.zarr/v"), values)


def test_open_leaves_out_flags_ancillary_variables_and_cell_areas():
    dataset = xr.Dataset({name: ("site", [1.0, 2.0]) for name in ("a", "b", "error", "qc", "area")})
    dataset.a.attrs = {"ancillary_variables": "error", "cell_measures": "area: area"}
    dataset.qc.attrs = {"flag_values": [1, 2]}
    assert dc.open(dataset).choice.left_out == {
        "error": "ancillary variable",
        "qc": "flags",
        "area": "cell measure",
    }


@pytest.mark.parametrize("path", ["grid.zarr", "grid.zarr/v"])
def test_open_rows_appended_after_consolidation_reads_them(path):
    array = create_variable(COUNTS + 1, zarr_format=2, fill_value=None)
    zarr.consolidate_metadata("grid.zarr")
    array.append(COUNTS + 9)
    np.testing.assert_array_equal(read_all_rows(path), np.vstack([COUNTS + 1, COUNTS + 9]))
