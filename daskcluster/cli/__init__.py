"""The `daskcluster` command: it parses arguments, calls the library and prints a report.

Each subcommand is in the module of its name. The subcommands share these modules:

- `input_options`, `output_options`, `job_options`, `checkpoint_options`, `estimator_options` and
  `pipeline_options` each define a group of options, and a decorator that adds it to a command.
- `reporting` prints what a command returns, and turns a user's error into one message.
- `results` finds the model and the labels that arguments name, `model_report` summarizes a
  model, and `figures` writes a plot to a file.

A *report* is the dictionary that a command returns for printing. SOURCE is the argument that names
the input, and RESULT the one that names the output of `fit`, a saved model or stored labels.

So that `daskcluster --help` responds at once, these modules import NumPy, Dask and the rest of
the library only inside functions.
"""

import click

from daskcluster._version import __version__
from daskcluster.cli.convert import run_convert
from daskcluster.cli.demo import run_demo
from daskcluster.cli.describe import run_describe
from daskcluster.cli.fit import fit_group
from daskcluster.cli.info import run_info
from daskcluster.cli.plot import run_plot
from daskcluster.cli.predict import run_predict
from daskcluster.cli.quantize import run_quantize
from daskcluster.cli.reporting import ReportingGroup
from daskcluster.cli.score import run_score
from daskcluster.cli.select_k import run_select_k

__all__ = ["main"]


@click.group(
    cls=ReportingGroup,
    commands=[
        fit_group,
        run_convert,
        run_demo,
        run_describe,
        run_info,
        run_plot,
        run_predict,
        run_quantize,
        run_score,
        run_select_k,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__)
def main() -> None:
    """Cluster data larger than memory, stored in Zarr, on threads or a Dask cluster."""
