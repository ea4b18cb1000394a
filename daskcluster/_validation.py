"""Constraints on argument values, and the checks that raise `InputError` for them.

A `Constraint` both tests a value and describes itself, so error messages, command-line options
and the API reference are all derived from the rule that is enforced.
"""

import abc
import math
import numbers
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from daskcluster.errors import InputError


class Constraint(abc.ABC):
    """A set of accepted values."""

    @abc.abstractmethod
    def accepts(self, value: Any) -> bool:
        """Return whether `value` is in the set."""

    @abc.abstractmethod
    def describe(self) -> str:
        """Return a phrase that completes the sentence "The value must be ..."."""


@dataclass(frozen=True)
class Interval(Constraint):
    """A range of integers or real numbers. It never contains NaN.

    Parameters
    ----------
    number_type : {int, float}
        `int` accepts integers but not booleans. `float` accepts any real number.
    low, high : float
        The bounds.
    closed : {"left", "right", "both", "neither"}, default="left"
        The bounds that belong to the range. Infinity is accepted only if it is a closed bound.
    """

    number_type: type[int] | type[float]
    low: float
    high: float = math.inf
    closed: Literal["left", "right", "both", "neither"] = "left"

    @property
    def _includes_low(self) -> bool:
        return self.closed in ("left", "both")

    @property
    def _includes_high(self) -> bool:
        return self.closed in ("right", "both")

    def accepts(self, value: Any) -> bool:
        if self.number_type is int and isinstance(value, bool):
            return False
        # Compare Python numbers, because NumPy would cast the bounds to the dtype of a scalar.
        number: float
        if isinstance(value, numbers.Integral):
            number = int(value)
        elif isinstance(value, numbers.Real) and self.number_type is float:
            number = float(value)
        else:
            return False
        is_above_low = number >= self.low if self._includes_low else number > self.low
        is_below_high = number <= self.high if self._includes_high else number < self.high
        return is_above_low and is_below_high

    def describe(self) -> str:
        noun = "an integer" if self.number_type is int else "a number"
        if self.high < math.inf:
            opening = "[" if self._includes_low else "("
            closing = "]" if self._includes_high else ")"
            return f"{noun} in {opening}{self.low:g}, {self.high:g}{closing}"
        if self.number_type is float and not self._includes_high:
            noun = "a finite number"
        operator = ">=" if self._includes_low else ">"
        return f"{noun} {operator} {self.low:g}"


class Options(Constraint):
    """A fixed set of strings, which are listed in the given order. `aliases` are not listed."""

    def __init__(self, *values: str, aliases: Collection[str] = ()) -> None:
        self.values = values
        self.aliases = aliases

    def accepts(self, value: Any) -> bool:
        return isinstance(value, str) and (value in self.values or value in self.aliases)

    def describe(self) -> str:
        quoted_values = ", ".join(map(repr, self.values))
        return quoted_values if len(self.values) == 1 else f"one of {quoted_values}"


class Boolean(Constraint):
    """A Python or NumPy boolean, or the integer 0 or 1."""

    def accepts(self, value: Any) -> bool:
        return isinstance(value, numbers.Integral | np.bool_) and value in (0, 1)

    def describe(self) -> str:
        return "a boolean"


class ArrayLike(Constraint):
    """A value that NumPy can convert to an array, including a scalar.

    The expected shape depends on the input, so `fit` checks it with `check_float_array`.
    """

    def accepts(self, value: Any) -> bool:
        if isinstance(value, str | bytes):
            return False
        return isinstance(value, Sequence | numbers.Real) or hasattr(value, "__array__")

    def describe(self) -> str:
        return "an array"


class RandomState(Constraint):
    """A non-negative integer seed, a sequence of them, or a NumPy source of random numbers."""

    def accepts(self, value: Any) -> bool:
        if isinstance(value, numbers.Integral):
            return int(value) >= 0
        if isinstance(value, list | tuple | np.ndarray):  # NumPy combines several seeds into one.
            seeds = np.asarray(value, dtype=object).ravel()
            return all(isinstance(seed, numbers.Integral) and int(seed) >= 0 for seed in seeds)
        random = np.random
        return isinstance(
            value, random.Generator | random.RandomState | random.BitGenerator | random.SeedSequence
        )

    def describe(self) -> str:
        return "an integer >= 0 or a NumPy random generator"


POSITIVE_INT = Interval(int, 1)
NON_NEGATIVE_REAL = Interval(float, 0)


def describe_constraints(constraints: Iterable[Constraint | None]) -> str:
    """Return a phrase for the union of `constraints`, where None stands for the value None."""
    return " or ".join(
        "None" if constraint is None else constraint.describe() for constraint in constraints
    )


def check_value(name: str, value: Any, *constraints: Constraint | None) -> None:
    """Raise `InputError` unless one of `constraints` accepts `value`. None accepts None."""
    is_accepted = any(
        value is None if constraint is None else constraint.accepts(value)
        for constraint in constraints
    )
    if not is_accepted:
        raise InputError(f"{name} must be {describe_constraints(constraints)}, not {value!r}.")


def check_positive_int(name: str, value: Any) -> None:
    """Raise `InputError` unless `value` is an integer >= 1."""
    check_value(name, value, POSITIVE_INT)


def check_non_negative(name: str, value: Any) -> None:
    """Raise `InputError` unless `value` is a finite number >= 0."""
    check_value(name, value, NON_NEGATIVE_REAL)


def check_option(name: str, value: Any, options: Collection[str]) -> None:
    """Raise `InputError` unless `value` is one of the strings in `options`."""
    check_value(name, value, Options(*options))


def check_enough_rows(name: str, count: int, n_usable: int) -> None:
    """Raise `InputError` if the parameter `name`, whose value is `count`, exceeds `n_usable`."""
    if n_usable < count:
        # scikit-learn's estimator checks look for "n_samples=" in this message.
        raise InputError(f"{name}={count} is more than the usable rows, n_samples={n_usable}.")


def check_float_array(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Return a C-contiguous float64 copy of `value`.

    Raise `InputError`, naming the parameter `name`, unless it is finite and has `shape`.
    """
    try:
        array = np.array(value, np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} cannot be converted to a float64 array: {error}") from None
    if array.shape != shape:
        raise InputError(f"{name} has the shape {array.shape}, but needs {shape}.")
    if not np.isfinite(array).all():
        raise InputError(f"{name} contains NaN or inf.")
    return array
