"""`daskcluster info`: describe what a path holds."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

import daskcluster as dc
from daskcluster.cli.common import Report
from daskcluster.cli.input_options import InputOptions, add_input_options, make_input_report
from daskcluster.cli.model_report import make_model_report
from daskcluster.cli.reporting import print_report
from daskcluster.cli.results import is_model_node
from daskcluster.errors import InputError

if TYPE_CHECKING:
    import zarr

    from daskcluster.io.storage import Location


@click.command("info")
@click.argument("path")
@add_input_options
@print_report
def run_info(*, path: str, input_options: InputOptions) -> Report:
    """Describe an array, a group, a table, a model or a result."""
    import zarr

    from daskcluster.io.readers import list_h5ad_matrices, split_h5ad_path
    from daskcluster.io.storage import check_complete, count_input_rows, resolve_input_location

    location = resolve_input_location(path)
    h5ad_path = split_h5ad_path(location)
    if h5ad_path is not None:
        return _describe_anndata(list_h5ad_matrices(h5ad_path[0]))
    node = location.open_node()
    if node is None:
        return _describe_files(location, input_options)
    check_complete(node, path)
    if isinstance(node, zarr.Array):
        return {
            **_describe_array(node),
            "zarr_format": node.metadata.zarr_format,
            **_describe_chunks(node),
        }
    if is_model_node(node):
        model = dc.load(path)
        n_input_rows = count_input_rows(model._to_record())
        return {**make_model_report(model), "input_rows_stored": n_input_rows}
    return _describe_group(node)


def _describe_files(location: Location, input_options: InputOptions) -> Report:
    """Describe array files as they are stored, or a table by the features that would be read."""
    from daskcluster.io.readers import (
        TABLE_FORMATS,
        detect_file_format,
        open_file_source,
        open_netcdf_variables,
    )

    file_format = detect_file_format(location)
    if file_format == "NetCDF":
        variables = open_netcdf_variables(location)
        return {
            "kind": "NetCDF",
            **{f"/{name}": dict(variable.sizes) for name, variable in variables.items()},
        }
    if file_format not in TABLE_FORMATS:
        return _describe_array(open_file_source(location))
    return _describe_table(location, input_options.allow_missing())


def _describe_table(location: Location, input_options: InputOptions) -> Report:
    """Describe the features of a table, and list the columns on which a fit would fail."""
    from daskcluster.io.readers.tables import CellError

    problems: dict[str, str] = {}
    while True:
        excluded_names = [*(input_options.exclude or ()), *problems] or None
        try:
            rows = replace(input_options, exclude=excluded_names).open_rows(location.url)
            break
        except CellError as error:
            problems[error.column_name] = str(error)
        except InputError:
            if not problems:
                raise
            return {"invalid_columns": problems}  # No feature remains.
    report = {**_describe_array(rows.source), **make_input_report(rows)}
    return {**report, "invalid_columns": problems} if problems else report


def _describe_group(group: zarr.Group) -> Report:
    """List the matrices of an AnnData store, or the arrays of any other group, by path."""
    from daskcluster.io.readers import get_anndata_encoding, list_anndata_matrices, list_arrays

    if get_anndata_encoding(group) == "anndata":
        return _describe_anndata(list_anndata_matrices(group))
    arrays = list_arrays(group)
    return {"kind": "group", **{f"/{name}": _describe_array(item) for name, item in arrays.items()}}


def _describe_anndata(shapes: dict[str, tuple[int, ...]]) -> Report:
    return {"kind": "AnnData", **{f"/{name}": list(shape) for name, shape in shapes.items()}}


def _describe_array(array: Any) -> Report:
    """Return the shape, dimension names, dtype and decoded size of a Zarr array or a source."""
    from daskcluster.io.readers import get_dimension_names

    report: Report = {"shape": list(array.shape)}
    dimension_names = get_dimension_names(array) if hasattr(array, "attrs") else ()
    if dimension_names:
        report["dimensions"] = list(dimension_names)
    report["dtype"] = str(array.dtype)
    report["bytes"] = math.prod(array.shape) * array.dtype.itemsize
    return report


def _describe_chunks(array: zarr.Array[Any]) -> Report:
    """Return the chunk shape and any shard shape, or "rectilinear" if the chunks vary in shape."""
    try:
        report: Report = {"chunks": list(array.chunks)}
        if array.shards:
            report["shards"] = list(array.shards)
    except NotImplementedError:  # Zarr raises this if the chunks have no common shape.
        return {"chunks": "rectilinear"}
    return report
