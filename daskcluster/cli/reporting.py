"""Printing what a command returns, as text or as JSON, and printing its errors and warnings."""

import functools
import json
import re
import time
import warnings
from collections.abc import Sequence
from typing import Any

import click

from daskcluster._formatting import TabularResult, escape_unprintable
from daskcluster.cli.common import Command, Report, import_libraries
from daskcluster.errors import ClusterError, DeviceError

# These are printed as one message. Any other exception is a bug, and keeps its traceback.
_USER_ERRORS = (ValueError, OSError, ImportError, MemoryError, ClusterError, DeviceError)
_MAX_LISTED_ITEMS = 40
# The library's messages name an option as "name (--flag)", or as "--flag (name in Python)".
_PYTHON_OPTION_PATTERN = re.compile(r"[\w.-]+(?:=\S+)?(?: in dc\.open)? \((--[^)]*)\)")
_PYTHON_REMARK_PATTERN = re.compile(r" \([^()]* in Python\)")


def print_report(command: Command) -> Command:
    """Decorate a command to print its return value, and add the `--json` option.

    The command returns a `Report`, a `TabularResult`, or a tuple of those. Its warnings, and any
    exception in `_USER_ERRORS`, are printed as plain messages.
    """

    @click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
    @functools.wraps(command)
    def wrapper(*, as_json: bool, **kwargs: Any) -> None:
        import_libraries()
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: print_warning(message)
                result = command(**kwargs)
        except _USER_ERRORS as error:
            raise click.ClickException(
                _remove_python_advice(str(error) or type(error).__name__)
            ) from error
        sections = result if isinstance(result, tuple) else (result,)
        click.echo(_format_json(sections) if as_json else _format_text(sections))

    return wrapper


class ReportingGroup(click.Group):
    """The root command. With `--json`, it prints an error as a JSON object too."""

    def invoke(self, ctx: click.Context) -> Any:
        """Run a subcommand."""
        as_json = "--json" in ctx.args
        try:
            return super().invoke(ctx)
        except click.ClickException as error:
            if not as_json:
                raise
            click.echo(json.dumps({"error": error.format_message()}, indent=2))
            ctx.exit(error.exit_code)


def print_warning(message: object) -> None:
    """Print a warning on standard error, without a source location."""
    click.echo(f"Warning: {message}", err=True)


def get_elapsed_seconds(start_time: float) -> float:
    """Return the time since a `time.perf_counter()` reading, rounded for a report."""
    return round(time.perf_counter() - start_time, 2)


def _remove_python_advice(message: str) -> str:
    """Return an error message that names only the command's spelling of each option."""
    return _PYTHON_OPTION_PATTERN.sub(r"\1", _PYTHON_REMARK_PATTERN.sub("", message))


def _format_json(sections: Sequence[Report | TabularResult]) -> str:
    """Merge the sections into one JSON object."""
    merged: Report = {}
    for section in sections:
        merged |= section.to_dict() if isinstance(section, TabularResult) else section
    return json.dumps(merged, indent=2)


def _format_text(sections: Sequence[Report | TabularResult]) -> str:
    """Format each table as itself, and each report as aligned lines of a key and its value."""
    lines = []
    for section in sections:
        if isinstance(section, TabularResult):
            lines.append(repr(section))
        else:
            key_width = max(map(len, section))
            lines += [
                f"{key:<{key_width}}  {_format_value(value)}" for key, value in section.items()
            ]
    return "\n".join(lines)


def _format_value(value: Any) -> str:
    """Format a report's value on one line. A list is formatted as a shape unless it has strings."""
    match value:
        case dict():
            items = [f"{_format_value(key)}={_format_value(item)}" for key, item in value.items()]
            return _join_truncated(items)
        case list([str(), *_]):  # Names.
            return _join_truncated([_format_value(name) for name in value])
        case list():  # A shape.
            return " x ".join(map(_format_value, value))
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.7g}"
        case _:
            return escape_unprintable(value)


def _join_truncated(items: list[str]) -> str:
    """Join the first `_MAX_LISTED_ITEMS` items with commas, and count the rest."""
    text = ", ".join(items[:_MAX_LISTED_ITEMS])
    if len(items) > _MAX_LISTED_ITEMS:
        text += f" and {len(items) - _MAX_LISTED_ITEMS:,} more (see --json)"
    return text
