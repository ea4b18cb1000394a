"""Types and helpers for defining commands and their options."""

import csv
import dataclasses
import functools
import gc
import importlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

import click

type Command = Callable[..., Any]
type Decorator = Callable[[Command], Command]
type Report = dict[str, Any]

_LIBRARY_MODULE = "daskcluster.base"  # Importing it loads Dask, Numba, scikit-learn and Zarr.

overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace an earlier output, after the new one is complete."
)


def add_options(command: Command, options: Sequence[Decorator]) -> Command:
    """Apply decorators as if stacked above `command`, so its help lists the options in order."""
    for option in reversed(options):
        command = option(command)
    return command


def make_option_group(
    argument_name: str, group_class: type[Any], options: Sequence[Decorator]
) -> Decorator:
    """Return a decorator that adds `options`, and passes their values as a single argument.

    That argument is named `argument_name`. It is an instance of the dataclass `group_class`, which
    has a field for each option.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**kwargs: Any) -> Any:
            values = {
                field.name: kwargs.pop(field.name) for field in dataclasses.fields(group_class)
            }
            return command(**{argument_name: group_class(**values)}, **kwargs)

        return add_options(wrapper, options)

    return decorate


def parse_comma_separated(
    ctx: click.Context, param: click.Parameter, values: Sequence[str]
) -> list[str] | None:
    """Split a repeatable option's values at commas, except inside quotes. Return None if empty."""
    return [item for items in csv.reader(values) for item in items] or None


def import_libraries() -> None:
    """Import the large libraries with garbage collection off, then exempt their objects from it.

    Otherwise, the collector traverses those long-lived objects repeatedly, which slows startup.
    """
    if _LIBRARY_MODULE in sys.modules:
        return
    gc.disable()
    try:
        importlib.import_module(_LIBRARY_MODULE)
        gc.freeze()
    except ImportError as error:
        raise click.ClickException(str(error)) from error
    finally:
        gc.enable()
