"""Input files for the command-line tests, in a temporary working directory."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_blob_data, write_zarr


@pytest.fixture
def points(tmp_cwd):
    """Write points.zarr, with 600 rows of 3 features from 4 blobs, and return its values."""
    X, _ = make_blob_data()
    write_zarr("points.zarr", X)
    return X


@pytest.fixture
def species_table(tmp_cwd):
    """Write table.csv, with 900 rows from 4 blobs, and return it as a DataFrame.

    Its columns are the features a, b and c, and the true label as `species`. Row 3 lacks the
    species, and row 5 lacks b.
    """
    X, true_labels = make_blob_data(900, 3, 4, spread=8, seed=4)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    frame["species"] = np.array(["oak", "ash", "yew", "elm"])[true_labels]
    frame.loc[3, "species"] = None
    frame.loc[5, "b"] = np.nan
    frame.to_csv("table.csv", index=False)
    return frame
