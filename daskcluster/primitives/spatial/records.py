"""The layout of a shuffled row in scratch storage."""

import numpy as np

from daskcluster.data import Dataset


def make_record_dtype(dataset: Dataset) -> np.dtype:
    """Return the structured dtype of one shuffled row of `dataset`.

    The fields are "values", of shape (n_features,); "row_offset", the row's index relative to the
    start of its input block; and "weight", if the dataset has sample weights.
    """
    fields: list[tuple] = [
        ("values", dataset.dtype, (dataset.n_features,)),
        ("row_offset", np.int32),
    ]
    if dataset.sample_weight is not None:
        fields.append(("weight", np.float64))
    return np.dtype(fields)


def has_weights(records: np.ndarray) -> bool:
    """Return whether `records` have the field "weight"."""
    return "weight" in (records.dtype.names or ())


def take_weights(records: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return the weights of `records[indices]`, or ones if the records are unweighted."""
    return records["weight"][indices] if has_weights(records) else np.ones(len(indices))


def set_record_values(records: np.ndarray, values: np.ndarray) -> None:
    """Copy `values`, of shape (n_rows, n_features), into the field "values" of `records`."""
    # NumPy copies one opaque item for each row much faster than many short rows.
    _view_rows_as_items(records["values"])[:] = _view_rows_as_items(values)


def _view_rows_as_items(values: np.ndarray) -> np.ndarray:
    """Return a one-dimensional view of `values` in which each item is the bytes of one row."""
    return values.view(f"V{values.shape[1] * values.itemsize}")[:, 0]
