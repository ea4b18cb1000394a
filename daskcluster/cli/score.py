"""`daskcluster score`: evaluate a clustering."""

from typing import Any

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
from daskcluster.cli.reporting import print_warning
from daskcluster.cli.results import (
    LABELS_HELP,
    RESULT_HELP,
    LabeledRows,
    open_label_argument,
    open_labeled_rows,
    transform_for_scoring,
)
from daskcluster.errors import ClusterCountError


@click.command("score", epilog=f"{SOURCE_HELP} {RESULT_HELP}")
@click.argument("paths", metavar="[SOURCE] RESULT", nargs=-1, required=True)
@click.option("--truth", metavar="LABELS", help=f"True labels: {LABELS_HELP}.")
@click.option(
    "--metric",
    type=click.Choice(["euclidean", "manhattan", "sqeuclidean", "cosine"]),
    help="Metric of the silhouette. The default is the model's metric, or else euclidean.",
)
@add_input_options
@run_as_job
def run_score(
    *, paths: tuple[str, ...], truth: str | None, metric: str | None, input_options: InputOptions
) -> Report:
    """Evaluate a clustering on its rows, against true labels, or both.

    The rows are scored in the model's feature space, after any --standardize or --pca.
    """
    if len(paths) > 2 or (len(paths) == 1 and not truth):
        raise click.UsageError("Give SOURCE and RESULT, or RESULT and --truth, or all three.")
    source = paths[0] if len(paths) == 2 else None
    result = paths[-1]
    true_labels = open_label_argument(truth, source, input_options) if truth else None

    report: Report = {}
    if source:
        labeled_rows = open_labeled_rows(source, result, input_options, true_labels)
        labels = labeled_rows.labels
        try:
            report = _compute_internal_scores(labeled_rows, metric)
        except ClusterCountError as error:
            if not truth:
                raise
            print_warning(error)  # The comparison with the true labels is still defined.
    else:
        labels = open_label_argument(result, None, input_options)
    if truth:
        report |= _compute_external_scores(true_labels, labels)
    return report


def _compute_internal_scores(labeled_rows: LabeledRows, metric: str | None) -> Report:
    """Return the scores that need no true labels. `metric` overrides that of the model."""
    from daskcluster.pipeline import get_steps

    rows, labels, model = labeled_rows
    dataset, model_metric = transform_for_scoring(rows, model)
    metric = metric or model_metric
    evaluation = dc.metrics.evaluate(dataset, labels, metric=metric)
    silhouette, low, high = evaluation.silhouette
    report = {
        **make_input_report(rows),
        "n_rows_missing": dataset.n_rows - evaluation.n_rows,
        **evaluation._asdict(),
        "silhouette": silhouette,
        "silhouette_metric": metric,
    }
    if low < high:  # The silhouette was estimated from a sample.
        report["silhouette_95_interval"] = {"low": low, "high": high}
    if getattr(get_steps(model)[-1], "metric", None) == "haversine":
        report["units"] = "meters, along chords through the Earth"
    return report


def _compute_external_scores(true_labels: Any, labels: Any) -> Report:
    """Return the scores of agreement between two labelings."""
    comparison = dc.metrics.compare(true_labels, labels)
    return {
        "n_rows_compared": comparison.n_rows,
        "n_classes": len(comparison.classes),
        "adjusted_rand": comparison.adjusted_rand,
        "normalized_mutual_info": comparison.normalized_mutual_info(),
        "accuracy": comparison.accuracy,
        "f1": comparison.f1,
    }
