"""Opening labels from every container."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import write_zarr

import daskcluster as dc
from daskcluster.data import NULL_CODE
from daskcluster.io import make_label_dataset, open_true_labels

pytestmark = pytest.mark.usefixtures("tmp_cwd")

LABELS = np.array([3, dc.NOISE, dc.MISSING, 3, 10])


def read_labels(labels):
    """Return the labels as a list, with None for null."""
    dataset = make_label_dataset(labels=labels)
    encoded = dataset.labels[0].read(0, dataset.n_rows)
    categories = encoded.categories.tolist()
    return [None if code == NULL_CODE else categories[code] for code in encoded.codes]


def write_csv(**columns):
    pd.DataFrame(columns).to_csv("labels.csv", index=False)
    return "labels.csv"


def write_parquet(**columns):
    pd.DataFrame(columns).to_parquet("labels.parquet")
    return "labels.parquet"


def write_npy(labels):
    np.save("labels.npy", labels)
    return "labels.npy"


CONVERTERS = {
    "list": np.ndarray.tolist,
    "column-vector": lambda labels: labels[:, None],
    "series": pd.Series,
    "data-array": xr.DataArray,
    "dask-array": lambda labels: da.from_array(labels, 2),
    "dask-dataframe": lambda labels: dd.from_pandas(pd.DataFrame({"a": labels}, dtype="Int64"), 2),
    "zarr": lambda labels: write_zarr("labels", labels),
    "npy": write_npy,
    "csv": lambda labels: write_csv(id=range(5), label=labels),
    "parquet": lambda labels: write_parquet(cluster=labels),
}


@pytest.mark.parametrize("container", CONVERTERS)
def test_open_labels_in_any_container_decodes_missing_as_null(container):
    assert read_labels(CONVERTERS[container](LABELS)) == [3, dc.NOISE, None, 3, 10]


def test_open_true_labels_keeps_the_missing_value_as_a_class():
    assert read_labels(open_true_labels(LABELS)) == LABELS.tolist()


def test_open_labels_na_string_is_null_in_csv_but_not_in_parquet():
    labels = ["a", "NA", "None"]
    assert read_labels(write_csv(id=range(3), label=labels)) == ["a", None, "None"]
    assert read_labels(write_parquet(label=labels)) == labels


def test_open_labels_that_differ_only_in_case_warns_and_keeps_both():
    with pytest.warns(UserWarning, match="both 'T cell' and 't cell'"):
        assert read_labels(write_parquet(label=["T cell", "t cell"])) == ["T cell", "t cell"]


@pytest.mark.parametrize(
    ("make_labels", "message"),
    [
        (lambda: write_parquet(a=LABELS, b=LABELS), "has no column 'label'"),
        (dc.KMeans, "has no labels"),
        (list, "There are no labels"),
    ],
    ids=["ambiguous-column", "unfitted-model", "empty"],
)
def test_open_labels_invalid_input_raises(make_labels, message):
    with pytest.raises(ValueError, match=message):
        read_labels(make_labels())


def test_make_label_dataset_different_lengths_raises():
    with pytest.raises(ValueError, match=r"second has the shape \(4,\), but first has \(5,\)"):
        make_label_dataset(first=LABELS, second=LABELS[:4])
