"""`daskcluster demo`: cluster synthetic data from end to end."""

import contextlib
import tempfile
import time
from typing import Any

import click

import daskcluster as dc
from daskcluster.cli.common import Report, overwrite_option
from daskcluster.cli.figures import FigureOutput
from daskcluster.cli.fit import fit_and_write
from daskcluster.cli.job_options import run_as_job
from daskcluster.cli.output_options import OutputOptions
from daskcluster.cli.reporting import get_elapsed_seconds

_N_FEATURES = 16
_N_BLOBS = 64


@click.command("demo")
@click.option(
    "--rows",
    "n_rows",
    type=click.IntRange(_N_BLOBS),
    default=4_000_000,
    show_default=True,
    help="Number of rows to generate.",
)
@click.option(
    "--folder",
    "output_directory",
    metavar="PATH",
    help="Keep the data and the result in this directory. Dask workers need access to it.",
)
@click.option(
    "--picture",
    "plot_path",
    metavar="PATH",
    help="Plot the clusters into this .png, .svg or .pdf file.",
)
@overwrite_option
@run_as_job
def run_demo(
    *, n_rows: int, output_directory: str | None, plot_path: str | None, overwrite: bool
) -> Report:
    """Generate 64 Gaussian blobs in Zarr, cluster them with k-means, and check the labels."""
    figure = FigureOutput.prepare(plot_path, [], overwrite=overwrite) if plot_path else None
    with contextlib.ExitStack() as stack:
        directory = output_directory or stack.enter_context(tempfile.TemporaryDirectory())
        points_path = f"{directory}/points.zarr"
        result_path = f"{directory}/result.zarr"
        X, true_labels = dc.datasets.make_blobs(
            n_rows, _N_FEATURES, centers=_N_BLOBS, random_state=0, dtype="float32"
        )
        dc.to_zarr(X, points_path, overwrite=overwrite)

        start_time = time.perf_counter()
        model = dc.KMeans(_N_BLOBS, random_state=0)
        output_options = OutputOptions(result_path, overwrite)
        report = fit_and_write(model, dc.open(points_path), points_path, output_options)
        report["seconds"] = get_elapsed_seconds(start_time)

        labels = dc.load(result_path).labels_
        if figure:
            dc.plot.clusters(points_path, labels, model=model, ax=figure.ax)
            figure.save()
            report["picture"] = plot_path
        report["share_in_true_blob"] = _compute_purity(labels, true_labels)
    if not output_directory:
        del report["output"]  # It was in the temporary directory.
    return report


def _compute_purity(labels: Any, true_labels: Any) -> float:
    """Return the fraction of rows that are in the most frequent blob of their cluster."""
    import dask.array as da

    pair_codes = labels * _N_BLOBS + true_labels
    pair_counts = da.bincount(pair_codes, minlength=_N_BLOBS**2).compute(num_workers=1)
    contingency = pair_counts.reshape(_N_BLOBS, _N_BLOBS)
    return float(contingency.max(axis=1).sum() / len(labels))
