"""`daskcluster select-k`: choose the number of clusters."""

import itertools
from typing import TYPE_CHECKING, Any

import click

import daskcluster as dc
from daskcluster.cli.common import overwrite_option
from daskcluster.cli.estimator_options import format_flag
from daskcluster.cli.figures import FigureOutput
from daskcluster.cli.input_options import SOURCE_HELP, InputOptions, add_input_options
from daskcluster.cli.job_options import run_as_job
from daskcluster.cli.pipeline_options import PipelineOptions, add_pipeline_options
from daskcluster.errors import InputError

if TYPE_CHECKING:
    from daskcluster.inspection import Selection


def _parse_ks(ctx: click.Context, param: click.Parameter, text: str) -> list[int]:
    """Parse `--k` into sorted distinct values, without materializing an overlong range."""
    from daskcluster.inspection import collect_ks

    ranges = [_parse_range(item) for item in text.split(",")]
    try:
        return collect_ks(itertools.chain(*ranges))
    except InputError as error:
        raise click.BadParameter(str(error)) from None


def _parse_range(text: str) -> range:
    """Parse K, FIRST:LAST or FIRST:LAST:STEP, where LAST is included."""
    try:
        numbers = [int(part) for part in text.split(":")]
    except ValueError:
        numbers = []
    match numbers:
        case [k]:
            return range(k, k + 1)
        case [first, last]:
            return range(first, last + 1)
        case [first, last, step] if step > 0:
            return range(first, last + 1, step)
        case [first, last, step] if step < 0:
            return range(first, last - 1, step)
    raise click.BadParameter(f"{text!r} is not K, FIRST:LAST or FIRST:LAST:STEP.")


@click.command("select-k", epilog=SOURCE_HELP)
@click.argument("source")
@click.option(
    "--k",
    "ks",
    default="2:20",
    show_default=True,
    callback=_parse_ks,
    metavar="FIRST:LAST[:STEP]",
    help="Numbers of clusters to try, including both bounds. Commas separate several ranges or "
    "numbers. At most 1,000 values.",
)
@click.option(
    "--estimator",
    "estimator_name",
    type=click.Choice(["kmeans", "gmm"]),
    default="kmeans",
    show_default=True,
    help="Estimator to fit.",
)
@click.option("--metric", help="Metric of k-means, as in `fit kmeans`.")
@click.option("--covariance-type", help="Covariance type of the mixture, as in `fit gmm`.")
@click.option(
    "--holdout",
    default=0.1,
    show_default=True,
    help="Fraction of the rows that is excluded from every fit.",
)
@click.option("--random-state", type=int, help="Random seed. By default, one is drawn.")
@add_pipeline_options
@click.option(
    "--plot",
    "plot_path",
    metavar="PATH",
    help="Write the elbow plot to this .png, .svg or .pdf file.",
)
@overwrite_option
@add_input_options
@run_as_job
def run_select_k(
    *,
    source: str,
    ks: list[int],
    estimator_name: str,
    holdout: float,
    plot_path: str | None,
    overwrite: bool,
    pipeline_options: PipelineOptions,
    input_options: InputOptions,
    **estimator_parameters: Any,
) -> Selection:
    """Fit and score each number of clusters in shared passes, and report the best."""
    estimator = _make_estimator(estimator_name, estimator_parameters)
    figure = FigureOutput.prepare(plot_path, [source], overwrite=overwrite) if plot_path else None
    model = pipeline_options.build_model(estimator)
    selection = dc.select_k(input_options.open_rows(source), ks, estimator=model, holdout=holdout)
    if figure:
        dc.plot.elbow(selection, ax=figure.ax)
        figure.save()
    return selection


def _make_estimator(name: str, parameters: dict[str, Any]) -> Any:
    """Return the estimator of `--estimator`, with the `parameters` that are not None."""
    from daskcluster.inspection import make_default_estimator

    estimator = make_default_estimator() if name == "kmeans" else dc.GaussianMixture()
    for parameter_name, value in parameters.items():
        if value is None:
            continue
        if parameter_name not in estimator.get_params():
            raise click.UsageError(f"{name} has no {format_flag(parameter_name)}.")
        estimator.set_params(**{parameter_name: value})
    return estimator
