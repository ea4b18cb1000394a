"""`daskcluster plot`: draw a result, a model or labels into an image file."""

from typing import Any

import click

import daskcluster as dc
from daskcluster.cli.common import Report, overwrite_option
from daskcluster.cli.figures import FigureOutput
from daskcluster.cli.input_options import SOURCE_HELP, InputOptions, add_input_options
from daskcluster.cli.job_options import run_as_job
from daskcluster.cli.results import load_model_if_present, transform_for_scoring

_MODEL_KINDS = ("centers", "density", "dendrogram")  # These are drawn from the model alone.


@click.command("plot", epilog=SOURCE_HELP)
@click.argument("paths", metavar="[SOURCE] RESULT", nargs=-1, required=True)
@click.option(
    "-o", "--output", required=True, metavar="PATH", help="The .png, .svg or .pdf file to write."
)
@click.option(
    "--kind",
    type=click.Choice(
        ["clusters", "map", "centers", "biplot", "silhouette", "density", "dendrogram"]
    ),
    help="Kind of plot. By default, it is chosen from the model and the shape of the labels.",
)
@click.option(
    "--extent", type=float, nargs=4, metavar="LEFT RIGHT BOTTOM TOP", help="Limits of the axes."
)
@click.option("--histogram", is_flag=True, help="Also draw the histogram in a density plot.")
@click.option("--n-clusters", type=int, help="Cut a dendrogram into this many clusters.")
@click.option("--height", type=float, help="Cut a dendrogram at this height.")
@overwrite_option
@add_input_options
@run_as_job
def run_plot(
    *,
    paths: tuple[str, ...],
    output: str,
    kind: str | None,
    extent: tuple[float, float, float, float] | None,
    histogram: bool,
    n_clusters: int | None,
    height: float | None,
    overwrite: bool,
    input_options: InputOptions,
) -> Report:
    """Draw a result of `fit`, a saved model, or labels from `predict`.

    A map, the maps of centers, a density and a dendrogram need no SOURCE.
    """
    from daskcluster.io.readers import resolve_selection
    from daskcluster.pipeline import get_steps

    figure = FigureOutput.prepare(output, paths, overwrite=overwrite)
    has_source = len(paths) > 1
    model, labels = _open_result(paths[-1])
    if not has_source and hasattr(labels, "dims"):  # Then --select applies to the labels.
        labels = labels.isel(resolve_selection(labels, input_options.select or {}))

    kind = kind or _choose_kind(model, labels, has_source=has_source)
    needs_source = kind not in _MODEL_KINDS and (kind != "map" or labels is None)
    if len(paths) > 2 or (needs_source and not has_source):
        raise click.UsageError(f"A plot of the kind {kind!r} needs SOURCE, then RESULT.")
    if kind in _MODEL_KINDS and model is None:
        raise click.UsageError(
            f"The kind {kind!r} is drawn from a model, and {paths[-1]} holds none."
        )
    if needs_source:
        rows = input_options.open_rows(paths[0], model)
        if labels is None and hasattr(model, "predict"):
            labels = model.predict(rows)

    match kind:
        case "map":
            dc.plot.label_map(labels, ax=figure.ax)
        case "centers":
            if not hasattr(model, "get_center_maps"):
                raise click.UsageError(f"The model in {paths[-1]} has no cluster centers.")
            dc.plot.center_maps(model, ax=figure.ax)
        case "dendrogram":
            dc.plot.dendrogram(model, n_clusters=n_clusters, height=height, ax=figure.ax)
        case "density":
            # --extent always has four values, of which a one-feature density takes two.
            n_limits = 2 * get_steps(model)[-1].n_features_in_
            limits = extent[:n_limits] if extent else None
            dc.plot.density(model, histogram=histogram, extent=limits, ax=figure.ax)
        case "silhouette":
            dataset, metric = transform_for_scoring(rows, model)
            dc.plot.silhouette(dataset, labels, metric=metric, ax=figure.ax)
        case "biplot":
            dc.plot.biplot(rows, model, labels=labels, ax=figure.ax)
        case "clusters":
            dc.plot.clusters(rows, labels, model=model, extent=extent, ax=figure.ax)
    figure.save()
    return {"kind": kind, "output": output}


def _choose_kind(model: Any, labels: Any, *, has_source: bool) -> str:
    """Return the default `--kind`. Either `model` or `labels` may be None."""
    n_label_dimensions = 0 if labels is None else sum(length > 1 for length in labels.shape)
    # Without SOURCE, a higher-dimensional grid is a map too, whose error suggests --select.
    if n_label_dimensions == 2 or (n_label_dimensions > 2 and not has_source):
        return "map"
    if (
        not has_source
        and hasattr(model, "get_center_maps")
        and model.input_schema_.has_cell_features
    ):
        return "centers"
    if not has_source and hasattr(model, "linkage_matrix_"):
        return "dendrogram"
    if labels is not None or hasattr(model, "predict"):
        return "clusters"
    return "biplot" if hasattr(model, "transform") else "density"


def _open_result(path: str) -> tuple[Any, Any]:
    """Return the model and the lazy labels at `path`. Either can be None."""
    model = load_model_if_present(path)
    if model is None:
        return None, _open_label_array(path)
    return model, getattr(model, "labels_", None)


def _open_label_array(path: str) -> Any:
    """Open the output of `predict` as a Dask array, or as a DataArray if it is on a grid."""
    from daskcluster.data import select_columns
    from daskcluster.engine import to_dask_array
    from daskcluster.io import find_default_label_column, open_stored_values
    from daskcluster.io.readers import (
        TABLE_FORMATS,
        ReadOptions,
        detect_file_format,
        open_file_table,
    )
    from daskcluster.io.storage import Location, check_complete, get_metadata

    location = Location.from_url(path)
    node = location.open_node()
    if node is not None:
        check_complete(node, location)
    elif detect_file_format(location) in TABLE_FORMATS:
        name = find_default_label_column(open_file_table(location, ReadOptions()))
        label_column = dc.open(path, features=name).source
        return to_dask_array(select_columns(label_column, 0))
    if get_metadata(node).get("kind") == "map":  # A group of the labels and their coordinates.
        location /= "labels"
    labels = open_stored_values(location)
    return labels if hasattr(labels, "dims") else to_dask_array(labels)
