"""The options of `daskcluster fit` that are built from the parameter tables."""

import click
import pytest
from helpers import run_cli

import daskcluster as dc
from daskcluster._registry import ESTIMATOR_COMMANDS
from daskcluster.cli.estimator_options import add_estimator_options

COMMANDS = {command: name for name, command in ESTIMATOR_COMMANDS.items() if command}


def parse_estimator(estimator_class, arguments):
    """Return the estimator that a command with its options builds from `arguments`."""
    callback = add_estimator_options(estimator_class)(lambda estimator: estimator)
    return click.command("fit")(callback).main(arguments.split(), standalone_mode=False)


@pytest.mark.parametrize("class_name", COMMANDS.values())
def test_no_options_give_the_constructor_defaults(class_name):
    estimator_class = getattr(dc, class_name)
    assert parse_estimator(estimator_class, "").get_params() == estimator_class().get_params()


@pytest.mark.parametrize(("command", "class_name"), COMMANDS.items())
def test_help_lists_every_parameter_and_no_docstring_section(command, class_name):
    help_text = run_cli(f"fit {command} --help").stdout
    for name in getattr(dc, class_name)().get_params().keys() - {"warm_start", "n_jobs", "verbose"}:
        assert f"--{name.replace('_', '-')} " in help_text
    assert "--warm-start" not in help_text
    assert "-----" not in help_text


@pytest.mark.parametrize(
    ("estimator_class", "arguments", "name", "expected"),
    [
        (dc.Birch, "--n-clusters none", "n_clusters", None),
        (dc.KernelDensity, "--bandwidth 2", "bandwidth", 2.0),
        (dc.KernelDensity, "--bandwidth scott", "bandwidth", "scott"),
        (dc.KMeans, "--n-init 3", "n_init", 3),
        (dc.KMeans, "--random-state 7", "random_state", 7),
        (dc.MeanShift, "--no-bin-seeding", "bin_seeding", False),
        (dc.PCA, "--n-components 1", "n_components", 1),
        (dc.PCA, "--n-components 0.5", "n_components", 0.5),
        (dc.PCA, "--whiten", "whiten", True),
        (dc.PROCLUS, "--reach inf", "reach", float("inf")),
    ],
)
def test_option_is_parsed_to_the_type_of_its_constraint(estimator_class, arguments, name, expected):
    value = getattr(parse_estimator(estimator_class, arguments), name)
    assert value == expected
    assert type(value) is type(expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--n-init 1.5", r"'1.5' is not auto\|INT"),
        ("--max-samples none", "'none' is not INT"),
        ("--init absent.npy", r"\|PATH\. .*does not exist"),
    ],
)
def test_option_invalid_value_lists_the_alternatives(arguments, message):
    with pytest.raises(click.BadParameter, match=message):
        parse_estimator(dc.KMeans, arguments)
