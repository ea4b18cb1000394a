"""The options that determine where per-row results are written."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

import daskcluster as dc
from daskcluster.cli.common import (
    Decorator,
    Report,
    make_option_group,
    overwrite_option,
    parse_comma_separated,
)

if TYPE_CHECKING:
    from daskcluster.io import Rows
    from daskcluster.io.storage import ModelRecord

# Maps the name of a per-row result in Zarr to its column name in a table.
_COLUMN_NAMES = {
    "labels": "label",
    "scores": "score",
    "probabilities": "probability",
    "log_densities": "log_density",
}


@dataclass(frozen=True)
class OutputOptions:
    """The values of the output options.

    The `check_*` methods let a command fail before its long work.
    """

    output: str | None
    overwrite: bool = False
    keep: list[str] | None = None
    obs: str | None = None

    @property
    def table_format(self) -> str | None:
        """The file format that the suffix of `output` implies, or None for Zarr or no output."""
        from daskcluster.io.readers import WRITABLE_TABLE_FORMATS, infer_file_format

        file_format = infer_file_format(self.output or "")
        return file_format if file_format in WRITABLE_TABLE_FORMATS else None

    @property
    def is_netcdf(self) -> bool:
        """Whether the suffix of `output` implies NetCDF."""
        from daskcluster.io.readers import infer_file_format

        return infer_file_format(self.output or "") == "NetCDF"

    @property
    def is_zarr(self) -> bool:
        """Whether there is an `output` and it is Zarr, which can also store a model."""
        return bool(self.output) and not self.table_format and not self.is_netcdf

    def check_options(self) -> None:
        """Raise a usage error if the options are incomplete or contradict each other."""
        from daskcluster.io.storage import Location
        from daskcluster.io.writers import check_netcdf_target, has_foreign_suffix

        if not self.output and not self.obs:
            raise click.UsageError("Missing option '-o' / '--output', or --obs for AnnData.")
        if self.output and has_foreign_suffix(self.output):
            raise click.UsageError(
                f"The output {self.output} must be Zarr, or end in .nc, .parquet, .csv or .tsv."
            )
        if self.output and self.is_netcdf:
            check_netcdf_target(Location.from_url(self.output))
        if self.keep and not self.table_format:
            raise click.UsageError("--keep needs an output that ends in .parquet, .csv or .tsv.")

    def check_target(self, input_paths: Iterable[str]) -> None:
        """Check the options, and that `output` may be written and overlaps no input path."""
        self.check_options()
        if self.output:
            check_output_path(self.output, input_paths, overwrite=self.overwrite)

    def check_input(self, rows: Rows, source: str, model: Any) -> None:
        """Raise unless the output can hold the results of `model` on `rows`, opened from `source`.

        A table requires rows that are not a grid, and the `--keep` columns. `--obs` requires a
        model with `predict`, and a writable column in an AnnData store.
        """
        if self.table_format:
            from daskcluster.io.writers.tables import resolve_keep_columns

            if rows.grid is not None:
                raise click.UsageError(
                    "Results on a grid are written as Zarr or NetCDF, not as a table."
                )
            resolve_keep_columns(rows.table, self.keep)
        if self.obs:
            from daskcluster.io.storage import Location
            from daskcluster.io.writers import check_obs_column

            if not hasattr(model, "predict"):
                raise click.UsageError("--obs writes labels, which this model does not give.")
            location = Location.from_url(source)
            check_obs_column(location, self.obs, rows.n_rows, overwrite=self.overwrite)

    def write_results(
        self, results: dict[str, Any], rows: Rows, source: str, record: ModelRecord | None = None
    ) -> Report:
        """Write the per-row `results` of `rows`, by name, and return a report of the outputs.

        With a `record`, Zarr output is a group of the model and the results. Without one, `results`
        must have one entry, which is written as an array. With `--obs`, the labels are also written
        into the AnnData store at `source`.
        """
        report: Report = {}
        n_escaped_cells = 0
        if self.output:
            if self.table_format:
                n_escaped_cells = self._write_table(self.output, self.table_format, results, rows)
            elif self.is_netcdf:
                dc.to_netcdf(results, self.output, overwrite=self.overwrite)
            else:
                self._write_zarr(self.output, results, record)
            report["output"] = self.output
        if self.obs:
            dc.to_obs(results["labels"], source, self.obs, overwrite=self.overwrite)
            report["obs"] = self.obs
        if n_escaped_cells:
            report["cells_escaped"] = n_escaped_cells
        return report

    def _write_table(
        self, path: str, table_format: str, results: dict[str, Any], rows: Rows
    ) -> int:
        """Write a table, and return the number of cells that the CSV writer escaped."""
        from daskcluster.io.storage import Location
        from daskcluster.io.writers.tables import write_table

        columns = {_COLUMN_NAMES[name]: result for name, result in results.items()}
        target = Location.from_url(path)
        return write_table(
            columns, target, table_format, rows.table, self.keep, overwrite=self.overwrite
        )

    def _write_zarr(self, path: str, results: dict[str, Any], record: ModelRecord | None) -> None:
        from daskcluster.io.storage import Location
        from daskcluster.io.writers import write_result

        if record is not None:
            write_result(record, results, Location.from_url(path), overwrite=self.overwrite)
            return
        ((name, result),) = results.items()
        if hasattr(result, "dims"):  # A DataArray is stored under its name.
            result = result.rename(name)
        dc.to_zarr(result, path, overwrite=self.overwrite)


def check_output_path(path: str, input_paths: Iterable[str], *, overwrite: bool) -> None:
    """Raise `OutputError` if writing `path` would damage an input or other existing data."""
    from daskcluster.io.storage import Location
    from daskcluster.io.writers import check_target

    check_target(Location.from_url(path), overwrite=overwrite, inputs=resolve_urls(input_paths))


def resolve_urls(paths: Iterable[str]) -> list[str]:
    """Return the canonical URL of each path, in the form that the writers compare."""
    from daskcluster.io.storage import Location

    return [Location.from_url(path).url for path in paths]


def add_output_options(zarr_help: str) -> Decorator:
    """Return a decorator that adds the options, as the argument `output_options`.

    `zarr_help` is the sentence in the help of `--output` that describes the Zarr output.
    """
    options = (
        click.option(
            "-o",
            "--output",
            metavar="PATH",
            help=f"{zarr_help} The suffix .nc, .parquet, .csv or .tsv selects that format.",
        ),
        click.option(
            "--keep",
            metavar="NAMES",
            multiple=True,
            callback=parse_comma_separated,
            help="Input columns to copy into the output table, such as IDs.",
        ),
        click.option(
            "--obs", metavar="NAME", help="Add the labels to the AnnData input as this obs column."
        ),
        overwrite_option,
    )
    return make_option_group("output_options", OutputOptions, options)
