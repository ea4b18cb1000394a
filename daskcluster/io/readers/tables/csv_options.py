"""The option `csv_options` of `daskcluster.open`, and how those of a fit apply to new files."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from daskcluster.data import InputSchema, ParseOptions
from daskcluster.errors import InputError
from daskcluster.io.readers.file_listing import infer_file_format
from daskcluster.io.readers.options import format_list, normalize_name
from daskcluster.io.readers.tables.csv_file import CsvFile
from daskcluster.io.readers.tables.csv_layout import CsvLayout, detect_layout
from daskcluster.io.readers.tables.number_format import DEFAULT_NA_VALUES, NumberFormat
from daskcluster.io.readers.tables.text_file import TextFile
from daskcluster.io.storage import Location

_LAYOUT_OPTIONS = ("separator", "header", "skip_rows", "encoding", "sheet")
_NOTATION_OPTIONS = ("decimal", "thousands")
_ALL_OPTIONS = (*_LAYOUT_OPTIONS, *_NOTATION_OPTIONS, "na_values")


def validate_csv_options(csv_options: Mapping[str, Any]) -> dict[str, Any]:
    """Return `csv_options` as plain JSON values, without those that are None."""
    unknown_options = csv_options.keys() - _ALL_OPTIONS
    if unknown_options:
        raise InputError(
            f"csv_options takes {format_list(_ALL_OPTIONS)}, not {format_list(unknown_options)}."
        )
    options = {
        name: np.asarray(value).tolist() for name, value in csv_options.items() if value is not None
    }
    if "na_values" in options:
        options["na_values"] = np.atleast_1d(csv_options["na_values"]).astype(str).tolist()
    if options.get("separator") == r"\t":  # As a shell passes it
        options["separator"] = "\t"
    separator = options.get("separator", ",")
    if not isinstance(separator, str) or len(separator.encode()) != 1 or separator in '"\r\n':
        raise InputError(f"In csv_options, separator must be one character, not {separator!r}.")
    skip_rows = options.get("skip_rows", 0)
    if not isinstance(skip_rows, int) or skip_rows < 0:
        raise InputError(f"In csv_options, skip_rows must be an integer >= 0, not {skip_rows!r}.")
    return options


def open_csv_file(
    location: Location, csv_options: Mapping[str, Any], fitted_schema: InputSchema
) -> CsvFile:
    """Open a text file or a workbook.

    The layout options of a fit apply only if the file does not give the fit's columns without them.
    Another file need not have the same title or encoding, and skipping its rows would be silent.
    """
    fitted_options = fitted_schema.parsing.csv_options
    defaults = {name: fitted_options[name] for name in _LAYOUT_OPTIONS if name in fitted_options}
    if defaults.keys() - csv_options.keys():
        for options in (csv_options, {**defaults, **csv_options}):
            with contextlib.suppress(InputError):
                file = _open_with_options(location, options)
                if _has_fitted_columns(file.layout, fitted_schema):
                    return file
    return _open_with_options(location, csv_options)


def _open_with_options(location: Location, csv_options: Mapping[str, Any]) -> CsvFile:
    if infer_file_format(location.name) == "Excel":
        from daskcluster.io.readers.tables.workbook import read_sheet_as_csv

        text = TextFile(location, content=read_sheet_as_csv(location, csv_options.get("sheet")))
        csv_options = {**csv_options, "separator": ","}
    elif "sheet" in csv_options:
        raise InputError(f"The option sheet applies to an Excel workbook, not to {location}.")
    else:
        text = TextFile(location, csv_options.get("encoding", "utf-8"))
    return CsvFile(text, detect_layout(text, csv_options))


def _has_fitted_columns(layout: CsvLayout, fitted_schema: InputSchema) -> bool:
    if fitted_schema.used:
        names = set(map(normalize_name, layout.column_names))
        return names.issuperset(map(normalize_name, fitted_schema.used))
    has_same_width = len(layout.column_names) == fitted_schema.unnamed_columns.n_columns
    return has_same_width and not layout.skips_numbers


def make_parse_options(
    csv_options: Mapping[str, Any], separator: str, fitted_options: ParseOptions
) -> ParseOptions:
    """Return the options of files with `separator`, with the defaults from a fit.

    The fit's missing values always apply, and its notation of numbers if it had that separator.
    """
    default_names = ["na_values"]
    if separator == fitted_options.separator and csv_options.keys().isdisjoint(_NOTATION_OPTIONS):
        default_names += _NOTATION_OPTIONS
    defaults = {
        name: value for name, value in fitted_options.csv_options.items() if name in default_names
    }
    return ParseOptions(csv_options={**defaults, **csv_options}, separator=separator)


def has_explicit_notation(csv_options: Mapping[str, Any]) -> bool:
    """Return whether the options give the decimal or the thousands separator."""
    return not csv_options.keys().isdisjoint(_NOTATION_OPTIONS)


def make_number_format(csv_options: Mapping[str, Any]) -> NumberFormat:
    """Return the notation of numbers. The `na_values` are added to `DEFAULT_NA_VALUES`."""
    decimal = csv_options.get("decimal", ".")
    thousands = csv_options.get("thousands", "")
    if decimal in ("", thousands):
        raise InputError(
            f"In csv_options, decimal={decimal!r} must not be empty, and must differ from "
            f"thousands={thousands!r}."
        )
    na_values = (*DEFAULT_NA_VALUES, *csv_options.get("na_values", ()))
    return NumberFormat(decimal, thousands, na_values, has_options=True)
