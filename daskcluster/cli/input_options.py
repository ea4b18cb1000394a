"""The options that determine how SOURCE is read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self

import click

from daskcluster.cli.common import Report, make_option_group, parse_comma_separated

if TYPE_CHECKING:
    from daskcluster.io import Rows
    from daskcluster.io.readers import ReadOptions

SOURCE_HELP = (
    "SOURCE is a path or URL: a Zarr array, grid or AnnData matrix, or a file, directory or quoted "
    "glob of .npy, .npz, .fvecs, NetCDF, Parquet, CSV or Excel files."
)
_CSV_OPTION_NAMES = (
    "separator",
    "decimal",
    "thousands",
    "header",
    "skip_rows",
    "na_values",
    "encoding",
    "sheet",
)


@dataclass(frozen=True)
class InputOptions:
    """The values of the input options. None means that an option was not given."""

    features: list[str] | None
    exclude: list[str] | None
    feature_dim: str | tuple[str, ...] | None
    feature_weights: str | list[float] | dict[str, float] | None
    select: dict[str, slice] | None
    missing: str | None
    fill_values: Literal["missing", "data"] | None
    separator: str | None
    decimal: str | None
    thousands: str | None
    header: bool | None
    skip_rows: int | None
    na_values: list[str] | None
    encoding: str | None
    sheet: str | None

    def allow_missing(self) -> Self:
        """Return a copy with `--missing skip`."""
        return replace(self, missing="skip")

    def open_rows(self, source: str, model: Any = None, label_columns: Sequence[str] = ()) -> Rows:
        """Open `source` with these options.

        Unless the options select features, those of the fitted `model` are selected, or else all
        usable columns except `label_columns`.
        """
        from daskcluster.base import get_input_schema
        from daskcluster.io import open_with_options

        schema = get_input_schema(model)
        skip_missing = self.missing == "skip" if self.missing else schema.parsing.skip_missing
        read_options = replace(
            self.to_read_options(),
            skip_missing=skip_missing,
            fitted_schema=schema,
            label_columns=tuple(label_columns),
        )
        return open_with_options(source, read_options)

    def to_read_options(self) -> ReadOptions:
        """Convert to the options of the readers."""
        from daskcluster.io.readers import ReadOptions

        csv_values = {name: getattr(self, name) for name in _CSV_OPTION_NAMES}
        csv_options = {name: value for name, value in csv_values.items() if value is not None}
        return ReadOptions(
            features=self.features,
            exclude=self.exclude,
            feature_dim=self.feature_dim,
            feature_weights=self.feature_weights,
            select=self.select,
            skip_missing=self.missing == "skip",
            csv_options=csv_options or None,
            fill_values=self.fill_values,
        )


def make_input_report(rows: Rows) -> Report:
    """Return the columns that were used and left out, and the grid's shape, where they apply."""
    report: Report = {}
    if rows.choice.used:
        report["columns_used"] = list(rows.choice.used)
    if rows.choice.left_out:
        report["columns_left_out"] = dict(rows.choice.left_out)
    feature_grid = rows.choice.feature_grid
    if feature_grid is not None and rows.choice.has_cell_features:
        report["feature_grid"] = dict(feature_grid.sizes)
        report["cells_left_out"] = feature_grid.n_cells - rows.n_features
    if rows.grid and rows.grid.shape:
        dims = rows.grid.dims or range(len(rows.grid.shape))
        report["grid"] = dict(zip(dims, rows.grid.shape, strict=True))
    return report


def _parse_feature_dim(
    ctx: click.Context, param: click.Parameter, values: Sequence[str]
) -> str | tuple[str, ...] | None:
    """Return one dimension, or a tuple if there are several or a trailing comma follows one."""
    dims = parse_comma_separated(ctx, param, values)
    if dims is None:
        return None
    return dims[0] if len(dims) == 1 else tuple(filter(None, dims))


def _parse_feature_weights(
    ctx: click.Context, param: click.Parameter, value: str | None
) -> str | list[float] | dict[str, float] | None:
    """Return numbers as a list, and NAME=NUMBER pairs as a dict. Any other value is unchanged."""
    if value is None:
        return None
    pairs = [item.rpartition("=") for item in parse_comma_separated(ctx, param, [value]) or ()]
    try:
        weights = [float(number) for _, _, number in pairs]
    except ValueError:
        return value
    names = [name for name, _, _ in pairs]
    return dict(zip(names, weights, strict=True)) if any(names) else weights


def _parse_coordinate_ranges(
    ctx: click.Context, param: click.Parameter, values: Sequence[str]
) -> dict[str, slice] | None:
    """Parse `--select` into a slice of coordinate strings by dimension. A bound may be empty."""
    ranges = {}
    for text in parse_comma_separated(ctx, param, values) or ():
        dim, _, range_text = text.partition("=")
        bounds = [bound or None for bound in range_text.split(":")]
        if not range_text or len(bounds) > 2:
            raise click.BadParameter(f"{text!r} is not DIM=FIRST:LAST or DIM=VALUE.")
        ranges[dim] = slice(bounds[0], bounds[-1])
    return ranges or None


_OPTIONS = (
    click.option(
        "--features",
        metavar="NAMES",
        multiple=True,
        callback=parse_comma_separated,
        help="Columns, variables or genes to use, or a mask such as var/highly_variable.",
    ),
    click.option(
        "--exclude",
        metavar="NAMES",
        multiple=True,
        callback=parse_comma_separated,
        help="Columns, variables or genes to leave out.",
    ),
    click.option(
        "--feature-dim",
        metavar="DIMS",
        multiple=True,
        callback=_parse_feature_dim,
        help="Dimension of a grid that holds the features, or several, such as lat,lon.",
    ),
    click.option(
        "--feature-weights",
        metavar="WEIGHTS",
        callback=_parse_feature_weights,
        help="Weight of each feature in squared distances: cos-latitude, a path, numbers such as "
        "1,0.5, or pairs such as age=2.",
    ),
    click.option(
        "--select",
        metavar="DIM=FIRST:LAST",
        multiple=True,
        callback=_parse_coordinate_ranges,
        help="Range of a grid's coordinates or dates to use, including both bounds.",
    ),
    click.option(
        "--missing",
        type=click.Choice(["error", "skip"]),
        help="How to handle a row that is partly NaN, or has an infinite value. The default is "
        "that of the model's fit, or else error.",
    ),
    click.option(
        "--fill-values",
        type=click.Choice(["missing", "data"]),
        help="What the fill value of a Zarr array means, if that is ambiguous.",
    ),
    click.option(
        "--separator",
        metavar="CHAR",
        help="CSV field separator, or ' ' for any whitespace. By default, it is detected.",
    ),
    click.option("--decimal", metavar="CHAR", help="CSV decimal separator, if not a point."),
    click.option("--thousands", metavar="CHAR", help="CSV thousands separator, if any."),
    click.option(
        "--header/--no-header",
        default=None,
        help="Whether the CSV has a line of column names. By default, it is detected.",
    ),
    click.option(
        "--skip-rows",
        type=click.IntRange(0),
        metavar="N",
        help="Number of CSV lines to skip before the header.",
    ),
    click.option(
        "--na-values",
        metavar="VALUES",
        multiple=True,
        callback=parse_comma_separated,
        help="Additional CSV values that mean missing, such as -999.",
    ),
    click.option("--encoding", metavar="NAME", help="CSV encoding if not UTF-8, such as cp1252."),
    click.option("--sheet", metavar="NAME", help="Sheet of an Excel workbook that has several."),
)

#: Adds the options to a command, which receives them as the argument `input_options`.
add_input_options = make_option_group("input_options", InputOptions, _OPTIONS)
