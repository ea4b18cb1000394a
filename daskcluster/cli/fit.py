"""`daskcluster fit`: a group with one subcommand for each registered estimator."""

import inspect
import re
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import click

import daskcluster as dc
from daskcluster._registry import ESTIMATOR_COMMANDS
from daskcluster.cli.checkpoint_options import CheckpointOptions, add_checkpoint_options
from daskcluster.cli.common import Decorator, Report, add_options, import_libraries
from daskcluster.cli.estimator_options import add_estimator_options, format_flag
from daskcluster.cli.input_options import (
    SOURCE_HELP,
    InputOptions,
    add_input_options,
    make_input_report,
)
from daskcluster.cli.job_options import run_as_job
from daskcluster.cli.model_report import make_model_report
from daskcluster.cli.output_options import OutputOptions, add_output_options
from daskcluster.cli.pipeline_options import PipelineOptions, add_pipeline_options
from daskcluster.cli.reporting import get_elapsed_seconds

if TYPE_CHECKING:
    from daskcluster.base import Estimator
    from daskcluster.io import Rows


class _OptionalResult(NamedTuple):
    """A per-row result that a flag adds to the output, for estimators that have `method`."""

    method: str
    help: str


_OPTIONAL_RESULTS = {
    "probabilities": _OptionalResult(
        "predict_proba", "Also write each row's probability for each component."
    ),
    "log_densities": _OptionalResult("score_samples", "Also write the log density at each row."),
}
_CLASS_NAME_BY_COMMAND = {command: name for name, command in ESTIMATOR_COMMANDS.items() if command}
_DOCSTRING_SECTION = re.compile(r"\n\n[\w ]+\n-{3,}\n")


def fit_and_write(
    model: Any,
    rows: Rows,
    source: str,
    output_options: OutputOptions,
    *,
    weights_path: str | None = None,
    model_path: str | None = None,
    keep_core: bool = False,
    optional_results: Sequence[str] = (),
) -> Report:
    """Check the outputs, fit `model` on `rows`, write the results, and return the report.

    `source` is the path that `rows` was opened from. The keyword arguments are the values of
    `--weights`, `--save-model` and `--keep-core`, and the requested keys of `_OPTIONAL_RESULTS`.
    """
    from daskcluster.io import open_sample_weight
    from daskcluster.io.storage import Location, count_input_rows
    from daskcluster.io.writers import write_model

    # The weights are opened here because their files, too, must not be overwritten.
    sample_weight = None if weights_path is None else open_sample_weight(rows, weights_path)
    protected_paths = list(rows.with_weights(sample_weight).locations)
    output_options.check_target(protected_paths)
    output_options.check_input(rows, source, model)
    if model_path:
        if not OutputOptions(model_path).is_zarr:
            raise click.UsageError(
                f"--save-model writes Zarr, but {model_path} has another suffix."
            )
        if output_options.output:
            protected_paths.append(output_options.output)
        OutputOptions(model_path, output_options.overwrite).check_target(protected_paths)

    model.fit(rows, sample_weight=sample_weight)

    results = _compute_results(model, rows, output_options, optional_results)
    record = model._to_record(include_large=keep_core)
    output_report = output_options.write_results(results, rows, source, record)
    if model_path:
        record = model._to_record()
        write_model(record, Location.from_url(model_path), overwrite=output_options.overwrite)
    if model_path or output_options.is_zarr:
        output_report["input_rows_stored"] = count_input_rows(record)
    return {**make_model_report(model), **make_input_report(rows), **output_report}


def _compute_results(
    model: Any, rows: Rows, output_options: OutputOptions, optional_results: Sequence[str]
) -> dict[str, Any]:
    """Return the per-row results of a fitted model by name.

    They are its labels, or else its PCA scores, and the `optional_results`. A model that has
    neither gives log densities unless the output is Zarr. The maps of its centers may be added.
    """
    results = {}
    if hasattr(model, "labels_"):
        results["labels"] = model.labels_
    elif hasattr(model, "transform"):
        results["scores"] = model.transform(rows)
    elif not output_options.is_zarr:
        # Only Zarr can store a density model, so the output would otherwise have no result.
        optional_results = ["log_densities"]
    for name in optional_results:
        results[name] = getattr(model, _OPTIONAL_RESULTS[name].method)(rows)
    # NetCDF cannot store the model, so it gets the centers along any feature dimension.
    has_maps = rows.choice.has_cell_features or output_options.is_netcdf
    is_named_grid = rows.grid is not None and rows.grid.dims and rows.choice.feature_grid
    if has_maps and is_named_grid and hasattr(model, "get_center_maps"):
        results["centers"] = model.get_center_maps()
    return results


def _run_fit(
    *,
    source: str,
    estimator: Estimator,
    input_options: InputOptions,
    output_options: OutputOptions,
    pipeline_options: PipelineOptions,
    checkpoint_options: CheckpointOptions,
    weights: str | None,
    save_model: str | None,
    keep_core: bool = False,
    **result_flags: bool,
) -> Report:
    """Run any `fit` subcommand. `result_flags` has the flags of `_OPTIONAL_RESULTS`."""
    start_time = time.perf_counter()
    model = pipeline_options.build_model(estimator)
    with checkpoint_options.open_store(
        model, source, input_options, output_options, save_model
    ) as checkpoint:
        report = fit_and_write(
            model,
            input_options.open_rows(source),
            source,
            output_options,
            weights_path=weights,
            model_path=save_model,
            keep_core=keep_core,
            optional_results=[name for name in _OPTIONAL_RESULTS if result_flags.get(name)],
        )
    if checkpoint_options.resume:
        report["passes_resumed"] = checkpoint.n_replayed_passes
    report["seconds"] = get_elapsed_seconds(start_time)
    return report


def _make_command(name: str, estimator_class: type[Estimator]) -> click.Command:
    """Return the subcommand of an estimator. Its help is the docstring before any section."""
    decorators = [
        click.argument("source"),
        add_output_options("Zarr group to write, with the model and each row's result."),
        click.option(
            "--save-model",
            metavar="PATH",
            help="Also save the model here, with everything that predict needs.",
        ),
        add_estimator_options(estimator_class),
        add_pipeline_options,
        click.option(
            "--weights",
            metavar="PATH",
            help="Weight of each row. For a grid, cos-latitude weights the cells by area.",
        ),
        *_make_result_flags(estimator_class),
        add_checkpoint_options,
        add_input_options,
        run_as_job,
    ]
    docstring = inspect.cleandoc(estimator_class.__doc__ or "")  # None under `python -OO`.
    summary = _DOCSTRING_SECTION.split(docstring)[0]
    callback = add_options(_run_fit, decorators)
    return click.command(name, help=summary, epilog=SOURCE_HELP)(callback)


def _make_result_flags(estimator_class: type[Estimator]) -> list[Decorator]:
    """Return the flags for the optional parts of the output that this estimator supports."""
    flags: list[Decorator] = [
        click.option(format_flag(name), is_flag=True, help=result.help)
        for name, result in _OPTIONAL_RESULTS.items()
        if hasattr(estimator_class, result.method)
    ]
    if estimator_class._large_stored_attributes:
        keep_core_help = "Also store the core rows, for predict. They can be the entire input."
        flags.append(click.option("--keep-core", is_flag=True, help=keep_core_help))
    return flags


class _EstimatorGroup(click.Group):
    """A group that builds each subcommand on demand, since that imports the estimator."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_CLASS_NAME_BY_COMMAND)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _CLASS_NAME_BY_COMMAND:
            import_libraries()
            return _make_command(cmd_name, getattr(dc, _CLASS_NAME_BY_COMMAND[cmd_name]))
        if not ctx.resilient_parsing:  # Shell completion must not fail.
            choices = ", ".join(_CLASS_NAME_BY_COMMAND)
            ctx.fail(f"{cmd_name!r} is not an estimator. Choose from {choices}.")
        return None


fit_group = _EstimatorGroup("fit", help="Fit a model, and write it with each row's result.")
