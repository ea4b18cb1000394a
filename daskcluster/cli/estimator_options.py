"""Command-line options that are built from an estimator's parameter table and signature."""

import contextlib
import functools
import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from daskcluster.cli.common import Command, Decorator, add_options

if TYPE_CHECKING:
    from daskcluster.base import Estimator, Parameter

_CLICK_TYPES: dict[type, click.ParamType] = {int: click.INT, float: click.FLOAT}
_NONE_KEYWORD = "none"
# A command has no previous fit to continue, and has --threads and --quiet for every estimator.
_EXCLUDED_PARAMETERS = ("warm_start", "n_jobs", "verbose")


class UnionParamType(click.ParamType):
    """An option's value that is a keyword, a number or the path of an array, tried in that order.

    Parameters
    ----------
    keywords : sequence of str
        The accepted strings. The keyword "none" is converted to None.
    number_types : sequence of {int, float}
        The accepted number types, in the order in which they are tried.
    accepts_array : bool
        Whether any other text is read as the path of an array.
    """

    def __init__(
        self,
        keywords: Sequence[str] = (),
        number_types: Sequence[type] = (),
        *,
        accepts_array: bool = False,
    ) -> None:
        self.keywords = keywords
        self.number_types = number_types
        self.accepts_array = accepts_array
        alternatives = [*keywords, *(number_type.__name__.upper() for number_type in number_types)]
        if accepts_array:
            alternatives.append("PATH")
        self.name = "|".join(alternatives)

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        """Return the alternatives unchanged. By default, click would upper-case the keywords."""
        return self.name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        """Return the parsed value, or fail with a usage error that lists the alternatives."""
        if not isinstance(value, str):
            return value
        if value in self.keywords:
            return None if value == _NONE_KEYWORD else value
        for number_type in self.number_types:
            with contextlib.suppress(ValueError):
                return number_type(value)
        message = f"{value!r} is not {self.name}."
        if self.accepts_array:
            from daskcluster.io import read_small_array

            try:
                return read_small_array(value)
            except (ValueError, OSError) as error:
                message += f" {error}"
        self.fail(message, param, ctx)


def add_estimator_options(estimator_class: type[Estimator]) -> Decorator:
    """Return a decorator that adds an option for each constructor parameter.

    `_EXCLUDED_PARAMETERS` get no option. The command receives the unfitted instance as the argument
    `estimator`.
    """
    defaults = {
        name: signature_parameter.default
        for name, signature_parameter in inspect.signature(estimator_class).parameters.items()
        if name not in _EXCLUDED_PARAMETERS
    }
    table = estimator_class._parameter_table
    options = [_make_option(name, table[name], default) for name, default in defaults.items()]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**kwargs: Any) -> Any:
            parameters = {name: kwargs.pop(name) for name in defaults}
            return command(estimator=estimator_class(**parameters), **kwargs)

        return add_options(wrapper, options)

    return decorate


def format_flag(parameter_name: str) -> str:
    """Return the flag of a Python parameter, such as "--n-clusters" for "n_clusters"."""
    return "--" + parameter_name.replace("_", "-")


def _make_option(name: str, parameter: Parameter, default: Any) -> Decorator:
    """Return the option of a constructor parameter. A boolean `default` makes it a flag."""
    flag = format_flag(name)
    settings: dict[str, Any] = {"default": default, "show_default": True, "help": parameter.help}
    if default is True:
        negated_flag = format_flag(f"no_{name}")
        return click.option(f"{flag}/{negated_flag}", **settings)
    if default is False:
        return click.option(flag, is_flag=True, **settings)
    return click.option(flag, type=_make_param_type(parameter, default), **settings)


def _make_param_type(parameter: Parameter, default: Any) -> click.ParamType:
    """Return the type that parses the values of `parameter`. The fit checks their ranges."""
    from daskcluster.base import ArrayLike, Interval, Options, RandomState

    keywords: list[str] = []
    number_types: list[type] = []
    accepts_array = False
    for constraint in parameter.constraints:
        match constraint:
            case Options():
                keywords.extend(constraint.values)
            case Interval():
                number_types.append(constraint.number_type)
            case RandomState():
                number_types.append(int)
            case ArrayLike():
                accepts_array = True
            case None if default is not None:  # Otherwise, omitting the option gives None.
                keywords.append(_NONE_KEYWORD)
    if len(parameter.constraints) == 1 and number_types:
        return _CLICK_TYPES[number_types[0]]
    return UnionParamType(keywords, number_types, accepts_array=accepts_array)
