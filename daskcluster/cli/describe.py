"""`daskcluster describe`: summarize each cluster."""

from typing import TYPE_CHECKING

import click

import daskcluster as dc
from daskcluster.cli.common import Report
from daskcluster.cli.input_options import SOURCE_HELP, InputOptions, add_input_options
from daskcluster.cli.job_options import run_as_job
from daskcluster.cli.results import RESULT_HELP, open_labeled_rows

if TYPE_CHECKING:
    from daskcluster.inspection import Description


@click.command("describe", epilog=f"{SOURCE_HELP} {RESULT_HELP}")
@click.argument("source")
@click.argument("result")
@click.option(
    "--n-members",
    default=3,
    show_default=True,
    help="Number of typical rows, and of random rows, to list for each cluster.",
)
@click.option(
    "--n-features",
    default=3,
    show_default=True,
    help="Number of distinctive features to list for each cluster.",
)
@click.option(
    "--outliers",
    "n_outliers",
    type=click.IntRange(1),
    metavar="N",
    help="Also list the N rows that the model explains worst.",
)
@add_input_options
@run_as_job
def run_describe(
    *,
    source: str,
    result: str,
    n_members: int,
    n_features: int,
    n_outliers: int | None,
    input_options: InputOptions,
) -> tuple[Description | Report, ...]:
    """Summarize each cluster, in the units of SOURCE. Row indices start at 0."""
    rows, labels, model = open_labeled_rows(source, result, input_options)
    outlier_reports = []
    if n_outliers:
        if model is None:
            raise click.UsageError("--outliers needs a model, and RESULT has only labels.")
        outliers = dc.outliers(model, rows, n_outliers)
        scores = dict(zip(outliers.indices.tolist(), outliers.scores.tolist(), strict=True))
        outlier_reports.append({"outliers": scores})
    description = dc.describe(rows, labels, n_members=n_members, n_features=n_features)
    return description, *outlier_reports
