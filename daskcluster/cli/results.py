"""Opening the model and the labels that the arguments of a command name."""

from typing import TYPE_CHECKING, Any, NamedTuple

import daskcluster as dc
from daskcluster.cli.input_options import InputOptions
from daskcluster.errors import InputError

if TYPE_CHECKING:
    from daskcluster.data import Dataset
    from daskcluster.io import Rows

RESULT_HELP = "RESULT is a result of `fit`, a saved model, or labels in Zarr, .npy or a table."
LABELS_HELP = "a path, a column of SOURCE, FILE:COLUMN of another table, or AnnData's obs/NAME"


class LabeledRows(NamedTuple):
    """The rows of SOURCE, with the labels and the model of RESULT."""

    rows: Rows
    labels: Any
    model: Any  #: None if RESULT has only labels.


def is_model_node(node: Any) -> bool:
    """Return whether a Zarr node, which may be None, is a saved model or a result of `fit`."""
    from daskcluster.io.storage import get_metadata

    return get_metadata(node).get("kind") in ("model", "result")


def load_model_if_present(path: str) -> Any:
    """Load the model at `path`, or return None if the path holds anything else."""
    from daskcluster.io.storage import resolve_input_location

    return dc.load(path) if is_model_node(resolve_input_location(path).open_node()) else None


def open_labeled_rows(
    source: str, result: str, input_options: InputOptions, true_labels: Any = None
) -> LabeledRows:
    """Open SOURCE and RESULT. A saved model, which stores no labels, predicts them.

    If the labels or `true_labels` are a column of `source`, that column is not a feature.
    """
    # Partly missing rows are not an error here, because the labels mark the rows that were skipped.
    input_options = input_options.allow_missing()
    model = load_model_if_present(result)
    if model is None:
        if hasattr(load_model_if_present(source), "labels_"):
            raise InputError(f"{source} is a result of `fit`. Give SOURCE first, then RESULT.")
        labels = open_label_argument(result, source, input_options)
        columns = [item.column for item in (labels, true_labels) if item and item.column]
        return LabeledRows(input_options.open_rows(source, label_columns=columns), labels, None)
    if not hasattr(model, "labels_") and not hasattr(model, "predict"):
        raise InputError(f"{result} holds a model that gives no labels.")
    rows = input_options.open_rows(source, model)
    if hasattr(model, "labels_"):
        return LabeledRows(rows, open_label_argument(result, source, input_options), model)
    return LabeledRows(rows, model.predict(rows), model)


def transform_for_scoring(rows: Rows, model: Any) -> tuple[Dataset, str]:
    """Return `rows` in the space that `model` clustered, and the silhouette metric to use there.

    `model` may be None. The correlation metric becomes cosine on centered rows, and the haversine
    metric becomes Euclidean on Cartesian coordinates.
    """
    from daskcluster.base import SupportsCartesian
    from daskcluster.pipeline import transform_for_final_step
    from daskcluster.primitives import Metric

    final_step, dataset = transform_for_final_step(model, rows)
    metric = getattr(final_step, "metric", "euclidean")
    if metric == "correlation":  # It is the cosine distance between centered rows.
        return Metric(metric).embed_dataset(dataset), "cosine"
    if metric == "haversine" and isinstance(final_step, SupportsCartesian):
        return final_step._to_cartesian(dataset), "euclidean"
    return dataset, metric


def open_label_argument(argument: str, source: str | None, input_options: InputOptions) -> Any:
    """Return the `LabelInput` that a command-line `argument` names.

    It is a path, FILE:COLUMN of a table, or, unless `source` is None, a column of `source` or its
    AnnData column obs/NAME.
    """
    from daskcluster.io import open_labels, read_default_label_column, read_label_column
    from daskcluster.io.readers import TABLE_FORMATS, infer_file_format

    table_path, _, column_name = argument.rpartition(":")
    if infer_file_format(table_path) in TABLE_FORMATS:
        return read_label_column(_open_table(table_path, input_options), column_name)
    if source is not None:
        labels = _open_labels_in_source(argument, source, input_options)
        if labels is not None:
            return labels
    if infer_file_format(argument) in TABLE_FORMATS:
        return read_default_label_column(_open_table(argument, input_options))
    return open_labels(argument)


def _open_labels_in_source(argument: str, source: str, input_options: InputOptions) -> Any:
    """Open `argument` as an obs column or a table column of `source`, or else return None."""
    from daskcluster.io import open_labels, read_label_column
    from daskcluster.io.readers import (
        TABLE_FORMATS,
        detect_file_format,
        get_obs_column,
        split_h5ad_path,
    )
    from daskcluster.io.storage import Location

    location = Location.from_url(source)
    h5ad_path = split_h5ad_path(location)
    if h5ad_path is not None:
        is_column = argument.startswith("obs/")
        return open_labels(str(h5ad_path[0] / argument)) if is_column else None
    node = location.open_node()
    if node is not None:
        if argument.startswith("obs/"):
            return open_labels(get_obs_column(node, argument.removeprefix("obs/")))
        return None
    # An existing path takes precedence over a column of the same name.
    if Location.from_url(argument).exists() or detect_file_format(location) not in TABLE_FORMATS:
        return None
    try:
        return read_label_column(_open_table(source, input_options), argument)
    except InputError as error:
        raise InputError(
            f"{argument!r} is neither an existing path nor a usable column: {error} "
            "If there are lines above the header, give --skip-rows."
        ) from None


def _open_table(path: str, input_options: InputOptions) -> Any:
    from daskcluster.io.readers import open_file_table
    from daskcluster.io.storage import Location

    return open_file_table(Location.from_url(path), input_options.to_read_options())
