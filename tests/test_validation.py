"""The constraints on argument values, and the messages that they produce."""

import math

import numpy as np
import pytest

from daskcluster._validation import (
    NON_NEGATIVE_REAL,
    POSITIVE_INT,
    ArrayLike,
    Boolean,
    Interval,
    Options,
    RandomState,
    check_float_array,
    check_value,
)
from daskcluster.errors import InputError

# Each case is a constraint, its description, values that it accepts and values that it rejects.
CASES = [
    (POSITIVE_INT, "an integer >= 1", [1, np.uint8(3), 10**400], [0, 1.0, True, "1", None]),
    (
        NON_NEGATIVE_REAL,
        "a finite number >= 0",
        [0, 0.5, np.float32(2)],
        [-1e-300, math.inf, math.nan, 1j],
    ),
    (Interval(float, 1, closed="both"), "a number >= 1", [1, math.inf], [0.5, math.nan]),
    (Interval(float, 0, 1, closed="neither"), "a number in (0, 1)", [0.5], [0, 1]),
    (Interval(float, 0, 1e150, closed="right"), "a number in (0, 1e+150]", [np.float32(1)], [0]),
    (Options("a", "b"), "one of 'a', 'b'", ["b", np.str_("a")], ["c", ["a"], np.array(["a"])]),
    (Boolean(), "a boolean", [True, np.False_, 1], [2, "yes", 1.0, None]),
    (ArrayLike(), "an array", [[1], np.ones(2), 1.5], ["1", None, len]),
    (
        RandomState(),
        "an integer >= 0 or a NumPy random generator",
        [0, [1, 2], np.array([1, 2]), np.random.default_rng(0), np.random.RandomState(0)],
        [-1, 0.5, "seed", [1, -2], [0.5]],
    ),
]


@pytest.mark.parametrize(("constraint", "description", "valid_values", "invalid_values"), CASES)
def test_constraint_accepts_what_it_describes(
    constraint, description, valid_values, invalid_values
):
    assert constraint.describe() == description
    assert [value for value in valid_values if not constraint.accepts(value)] == []
    assert [value for value in invalid_values if constraint.accepts(value)] == []


def test_check_value_invalid_value_lists_every_alternative():
    message = r"^n must be 'auto' or an integer >= 1 or None, not 0\.$"
    with pytest.raises(InputError, match=message):
        check_value("n", 0, Options("auto"), POSITIVE_INT, None)


def test_check_float_array_returns_a_contiguous_copy():
    original = np.asfortranarray(np.ones((2, 3)))
    array = check_float_array("init", original, (2, 3))
    assert array.flags.c_contiguous
    assert not np.shares_memory(array, original)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([1, 2, 3], r"init has the shape \(3,\), but needs \(2,\)"),
        ([1, math.inf], "init contains NaN or inf"),
        ([1, "one"], "init cannot be converted"),
    ],
)
def test_check_float_array_invalid_value_raises_with_its_name(value, message):
    with pytest.raises(InputError, match=message):
        check_float_array("init", value, (2,))
