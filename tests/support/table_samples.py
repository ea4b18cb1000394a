"""A small table with ids and text beside two features, in each form that `dc.open` accepts."""

from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from helpers import make_blob_data

import daskcluster as dc

TABLE_FORMATS = ["csv", "parquet", "pandas", "dask"]

X, TRUE_LABELS = make_blob_data(300, 2)
X = X.round(3)
DATAFRAME = pd.DataFrame(
    {"id": np.arange(300) + 7, "x": X[:, 0], "town": ["Aš", "NA", 'a, "b"'] * 100, "y": X[:, 1]}
)
CSV_TEXT = DATAFRAME.to_csv(index=False)


def read_all_rows(source, **options):
    """Return the features of all rows that are not missing, in order."""
    return dc.open(source, **options).sample(10**6)


def write_file(content, path="table.csv"):
    """Write bytes, or text as UTF-8 without translating line endings, and return `path`."""
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def make_table_input(table_format, dataframe=DATAFRAME):
    """Return `dataframe` in one of `TABLE_FORMATS`.

    Files are written to the working directory in three parts. Their names sort in natural order
    only, the second is empty, and the last two have their columns reversed.
    """
    if table_format == "pandas":
        return dataframe
    if table_format == "dask":
        return dd.from_pandas(dataframe, npartitions=4)
    parts = {
        "part2": dataframe.iloc[:130],
        "part3": dataframe.iloc[130:130, ::-1],
        "part10": dataframe.iloc[130:, ::-1],
    }
    for name, part in parts.items():
        if table_format == "csv":
            part.to_csv(f"{name}.csv", index=False)
        else:
            part.to_parquet(f"{name}.parquet", row_group_size=50, index=False)
    return f"part*.{table_format}"
