"""Every estimator's parameter table agrees with its signature, its docstring and its `fit`."""

import inspect
import math
import re

import pytest

import daskcluster as dc
from daskcluster._registry import ESTIMATOR_NAMES
from daskcluster.base import Boolean, Interval, Options
from daskcluster.errors import InputError

ESTIMATOR_CLASSES = [getattr(dc, name) for name in ESTIMATOR_NAMES]

parametrize_classes = pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
parametrize_parameters = pytest.mark.parametrize(
    ("estimator_class", "name"),
    [
        (estimator_class, name)
        for estimator_class in ESTIMATOR_CLASSES
        for name in estimator_class._parameter_table
    ],
)


def get_documented_types(estimator_class):
    """Return the type line of each entry in the docstring's Parameters section, by name."""
    docstring = inspect.getdoc(estimator_class)
    section = re.split(r"^[\w ]+\n-{3,}\n", docstring, flags=re.MULTILINE)[1]
    return dict(re.findall(r"^(\w+) : (.*)", section, flags=re.MULTILINE))


def make_invalid_values(parameter):
    """Return values of a wrong type, and numbers beyond every interval of `parameter`."""
    values = [object(), "no such option"]
    intervals = [item for item in parameter.constraints if isinstance(item, Interval)]
    if intervals:
        values += [math.nan, -math.inf, min(interval.low for interval in intervals) - 1]
        if all(interval.number_type is int for interval in intervals):
            is_flag = any(isinstance(item, Boolean) for item in parameter.constraints)
            values += [7.5] if is_flag else [7.5, True]
    if None not in parameter.constraints:
        values.append(None)
    return values


@parametrize_classes
def test_table_lists_the_constructor_parameters(estimator_class):
    assert set(estimator_class._parameter_table) == set(
        inspect.signature(estimator_class).parameters
    )


@parametrize_classes
def test_docstring_lists_the_constructor_parameters_in_order(estimator_class):
    assert list(get_documented_types(estimator_class)) == list(
        inspect.signature(estimator_class).parameters
    )


@parametrize_classes
def test_docstring_quotes_exactly_the_options_of_the_table(estimator_class):
    for name, type_line in get_documented_types(estimator_class).items():
        constraints = estimator_class._parameter_table[name].constraints
        options = {
            value for item in constraints if isinstance(item, Options) for value in item.values
        }
        assert set(re.findall(r'"(.+?)"', type_line)) == options, name


@parametrize_classes
def test_table_accepts_the_defaults(estimator_class):
    for name, default in estimator_class().get_params().items():
        constraints = estimator_class._parameter_table[name].constraints
        assert any(
            default is None if item is None else item.accepts(default) for item in constraints
        )


@parametrize_parameters
def test_fit_invalid_parameter_raises_with_its_name_before_opening_input(estimator_class, name):
    for value in make_invalid_values(estimator_class._parameter_table[name]):
        with pytest.raises(InputError, match=f"^{name} must be ") as error_info:
            estimator_class(**{name: value}).fit("absent.zarr")
        assert repr(value) in str(error_info.value)
