"""The table in which an estimator declares its constructor parameters.

The table is the only statement of each parameter's accepted values. `fit` validates against it,
`daskcluster fit` builds its options from it, and the API reference quotes it. Defaults stay in
the constructor's signature, where scikit-learn reads them.
"""

from collections.abc import Mapping
from typing import Any

from daskcluster._validation import (
    Boolean,
    Constraint,
    Interval,
    RandomState,
    check_value,
    describe_constraints,
)


class Parameter:
    """The accepted values and the command-line help of one constructor parameter.

    Parameters
    ----------
    *constraints : Constraint or None
        A value is valid if any constraint accepts it. None accepts the value None.
    help : str
        The help text of the command-line option. It is separate from the docstring, which
        `python -OO` removes.

    Examples
    --------
    >>> from daskcluster.base import POSITIVE_INT, Options
    >>> Parameter(Options("auto"), POSITIVE_INT, help="Number of restarts.").check("n_init", 0)
    Traceback (most recent call last):
    daskcluster.errors.InputError: n_init must be 'auto' or an integer >= 1, not 0.
    """

    def __init__(self, *constraints: Constraint | None, help: str) -> None:
        self.constraints = constraints
        self.help = help

    def check(self, name: str, value: Any) -> None:
        """Raise `InputError`, naming the parameter as `name`, unless `value` is valid."""
        check_value(name, value, *self.constraints)

    def describe(self) -> str:
        """Return the accepted values as a phrase."""
        return describe_constraints(self.constraints)


type ParameterTable = Mapping[str, Parameter]

RANDOM_STATE = Parameter(
    RandomState(), None, help="Random seed. By default, one is drawn and reported as the seed."
)
VERBOSE = Parameter(Boolean(), Interval(int, 0), help="Report the progress of the fit.")
N_JOBS = Parameter(
    Interval(int, 1), Interval(int, -1024, -1, closed="both"), None, help="Number of threads."
)

#: These parameters change how a fit runs, but not its result.
EXECUTION_PARAMETERS = ("n_jobs", "verbose")
