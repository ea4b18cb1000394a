"""`daskcluster convert`: copy any input into Zarr."""

import click

from daskcluster.cli.common import Report, overwrite_option
from daskcluster.cli.input_options import (
    SOURCE_HELP,
    InputOptions,
    add_input_options,
    make_input_report,
)
from daskcluster.cli.job_options import run_as_job
from daskcluster.cli.output_options import check_output_path


@click.command("convert", epilog=SOURCE_HELP)
@click.argument("source")
@click.option("-o", "--output", required=True, metavar="PATH", help="The Zarr store to write.")
@overwrite_option
@add_input_options
@run_as_job
def run_convert(
    *, source: str, output: str, overwrite: bool, input_options: InputOptions
) -> Report:
    """Copy the features into Zarr, in the chunks that are fastest to read.

    The copy keeps the row order, the missing values, and the column names or grid coordinates.
    """
    from daskcluster.io.readers import infer_file_format
    from daskcluster.io.storage import Location
    from daskcluster.io.writers import convert_to_zarr, has_foreign_suffix

    if infer_file_format(output) or has_foreign_suffix(output):
        raise click.UsageError(f"convert writes Zarr, but {output} has another format's suffix.")
    if input_options.feature_weights is not None:
        raise click.UsageError("convert copies values unchanged. Pass --feature-weights to fit.")
    check_output_path(output, [source], overwrite=overwrite)
    rows = input_options.allow_missing().open_rows(source)
    convert_to_zarr(rows, Location.from_url(output), overwrite=overwrite)
    return {"shape": list(rows.shape), **make_input_report(rows), "output": output}
