"""What a saved model contains, and which models cannot be saved."""

import os

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from helpers import make_blob_data, run_cli_json
from sklearn.exceptions import NotFittedError

import daskcluster as dc
from daskcluster.errors import InputError

pytestmark = pytest.mark.usefixtures("tmp_cwd")

X, _ = make_blob_data(600, 3)
UNSTORED_ATTRIBUTES = ("labels_", "distances_", "_input_urls")


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"init": X[:3], "metric": "cosine"},
        {"random_state": np.random.RandomState(0), "max_iter": np.int64(9)},
    ],
    ids=["defaults", "array-parameter", "numpy-parameters"],
)
def test_save_and_load_restores_all_but_per_row_attributes(parameters):
    dataframe = pd.DataFrame(X, columns=["a", "b", "c"])
    model = dc.KMeans(3, **parameters).fit(dataframe)
    model.save("model")
    loaded_model = dc.load("model")
    expected = {
        name: value for name, value in vars(model).items() if name not in UNSTORED_ATTRIBUTES
    }
    if "random_state" in parameters:  # A generator is stored as the seed that it supplied.
        expected["random_state"] = model.seed_
    np.testing.assert_equal(vars(loaded_model), expected)
    np.testing.assert_array_equal(loaded_model.predict(dataframe), model.labels_)


def test_save_of_unfitted_model_raises_and_writes_nothing():
    with pytest.raises(NotFittedError):
        dc.KMeans().save("model")
    assert os.listdir() == []


def test_save_of_subclass_raises():
    class CustomKMeans(dc.KMeans):
        pass

    with pytest.raises(InputError, match="CustomKMeans cannot be saved"):
        CustomKMeans(2).fit(X).save("model")


@pytest.mark.slow
def test_save_and_load_of_density_of_sparse_rows_keeps_scores():
    model = dc.KernelDensity().fit(scipy.sparse.csr_array(X))
    model.save("model")
    np.testing.assert_allclose(dc.load("model").score_samples(X[:9]), model.score_samples(X[:9]))


def test_save_model_option_stores_core_rows_for_predict():
    np.save("X.npy", X)
    report = run_cli_json("fit dbscan X.npy --eps 2 -o labels.csv --save-model model")
    expected = dc.DBSCAN(2).fit(X)
    np.testing.assert_array_equal(dc.load("model").predict(X), expected.predict(X))
    assert report["input_rows_stored"] == expected.n_core_ > 0
    assert run_cli_json("info model")["input_rows_stored"] == expected.n_core_


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("kmeans", 0),
        ("dbscan", 0),
        pytest.param("kmedoids --n-clusters 4", 4, marks=pytest.mark.slow),
        pytest.param("kde --standardize", 600, marks=pytest.mark.slow),
        pytest.param("agglomerative", 600, marks=pytest.mark.slow),
    ],
)
def test_info_command_counts_input_rows_in_result(arguments, expected):
    np.save("X.npy", X)
    run_cli_json(f"fit {arguments} X.npy -o result")
    assert run_cli_json("info result")["input_rows_stored"] == expected
