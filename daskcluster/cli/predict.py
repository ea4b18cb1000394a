"""`daskcluster predict`: apply a fitted model to new rows."""

import time
from typing import TYPE_CHECKING, Any

import click

import daskcluster as dc
from daskcluster.cli.common import Report
from daskcluster.cli.input_options import (
    SOURCE_HELP,
    InputOptions,
    add_input_options,
    make_input_report,
)
from daskcluster.cli.job_options import run_as_job
from daskcluster.cli.output_options import OutputOptions, add_output_options
from daskcluster.cli.reporting import get_elapsed_seconds

if TYPE_CHECKING:
    from daskcluster.io import Rows


@click.command("predict", epilog=SOURCE_HELP)
@click.argument("model")
@click.argument("source")
@click.option("--n-clusters", type=int, help="Cut a hierarchical model into this many clusters.")
@click.option("--height", type=float, help="Cut a hierarchical model at this height.")
@add_output_options("Zarr array to write.")
@add_input_options
@run_as_job
def run_predict(
    *,
    model: str,
    source: str,
    n_clusters: int | None,
    height: float | None,
    output_options: OutputOptions,
    input_options: InputOptions,
) -> Report:
    """Label new rows with a fitted model, or compute their PCA scores or log densities.

    MODEL is a result of `fit`, or a saved model. Columns and variables are matched by name.
    """
    start_time = time.perf_counter()
    output_options.check_target([model, source])
    fitted_model = dc.load(model)
    rows = input_options.open_rows(source, fitted_model)
    output_options.check_target(rows.locations)  # A glob's files are known only now.
    output_options.check_input(rows, source, fitted_model)
    if n_clusters is None and height is None:
        results = _compute_default_result(fitted_model, rows)
    else:
        results = {"labels": _cut_tree(fitted_model, rows, n_clusters, height)}
    output_report = output_options.write_results(results, rows, source)
    return {
        "n_rows": rows.n_rows,
        **make_input_report(rows),
        "seconds": get_elapsed_seconds(start_time),
        **output_report,
    }


def _compute_default_result(model: Any, rows: Rows) -> dict[str, Any]:
    """Return the labels, or else the PCA scores, or else the log densities, by output name."""
    if hasattr(model, "predict"):
        return {"labels": model.predict(rows)}
    if hasattr(model, "transform"):
        return {"scores": model.transform(rows)}
    return {"log_densities": model.score_samples(rows)}


def _cut_tree(model: Any, rows: Rows, n_clusters: int | None, height: float | None) -> Any:
    """Return the labels of `rows` under another cut. Raise `InputError` if there is no tree."""
    from daskcluster.cluster.hierarchical import get_linkage_matrix
    from daskcluster.pipeline import get_steps

    get_linkage_matrix(get_steps(model)[-1])  # Called for its error, since `cut` may not exist.
    return model.cut(n_clusters, height, X=rows)
