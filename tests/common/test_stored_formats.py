"""Models and results that an earlier release wrote load completely in this version.

Each archive in `stored/` holds stores written by that release, and in `expected.npz` the outputs
that the release computed from them, keyed `Name.method`.
"""

import json

import numpy as np
import pandas as pd
import pytest
import zarr
from helpers import FORMAT1_KEYS, FORMAT1_MODELS

import daskcluster as dc
from daskcluster.io.storage import get_metadata


def compute_output(model, method, X):
    """Compute the output that `expected.npz` stores under the key `Name.method`."""
    if method == "cut2":
        return model.cut(2, X=X)
    if method in ("labels", "probabilities"):
        return getattr(model, f"{method}_")
    return getattr(model, method)(X)


def assert_output_matches(actual, expected):
    actual = np.asarray(actual)
    assert actual.dtype == expected.dtype
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-12)


# A saved model stores no per-row results, so only the command's result has `labels_`.
@pytest.mark.parametrize(
    "key", [key for key in FORMAT1_KEYS if not key.endswith(".labels") or key == "result.labels"]
)
def test_format1_model_reproduces_released_output(format1, key):
    name, method = key.split(".")
    model = dc.load(format1 / f"{name}.zarr")
    actual = compute_output(model, method, np.load(format1 / "X.npy"))
    assert_output_matches(actual, np.load(format1 / "expected.npz")[key])


@pytest.mark.parametrize("name", ["AgglomerativeClustering", "Chameleon", "DIANA"])
def test_format1_exact_tree_recovers_fit_labels_without_input(format1, name):
    model = dc.load(format1 / f"{name}.zarr")
    expected = np.load(format1 / "expected.npz")[f"{name}.labels"]
    assert_output_matches(model.cut(model.n_clusters_), expected)


@pytest.mark.parametrize("name", FORMAT1_MODELS)
def test_format1_model_saved_again_keeps_every_key_and_output(format1, tmp_path, name):
    dc.load(format1 / f"{name}.zarr").save(tmp_path / "copy.zarr")
    original, copy = (
        get_metadata(zarr.open_group(path))["fitted"]
        for path in (format1 / f"{name}.zarr", tmp_path / "copy.zarr")
    )
    assert original.keys() <= copy.keys()
    key = next(key for key in FORMAT1_KEYS if key.startswith(f"{name}."))
    model = dc.load(tmp_path / "copy.zarr")
    actual = compute_output(model, key.split(".")[1], np.load(format1 / "X.npy"))
    assert_output_matches(actual, np.load(format1 / "expected.npz")[key])


def test_format1_weighted_density_keeps_its_weights(format1, format1_additional):
    model = dc.load(format1_additional / "KernelDensity-weighted.zarr")
    expected = np.load(format1_additional / "expected.npz")["KernelDensity-weighted.score_samples"]
    assert_output_matches(model.score_samples(np.load(format1 / "X.npy")), expected)


@pytest.mark.parametrize(
    ("name", "column_names"),
    [("DBSCAN-haversine", {}), ("DBSCAN-haversine-xy", {"lat": "y", "lon": "x"})],
)
def test_format1_haversine_model_keeps_its_column_order(format1_additional, name, column_names):
    towns = pd.read_csv(format1_additional / "towns.csv").rename(columns=column_names)
    expected = np.load(format1_additional / "expected.npz")[f"{name}.predict"]
    assert_output_matches(dc.load(format1_additional / f"{name}.zarr").predict(towns), expected)


def test_format1_grid_result_keeps_labels_and_coordinates(format1_additional):
    labels = dc.load(format1_additional / "grid-result.zarr").labels_
    assert labels.sizes == {"lat": 9, "lon": 10}
    np.testing.assert_array_equal(labels.lat, np.arange(9))
    expected = np.load(format1_additional / "expected.npz")["grid-result.labels"]
    assert_output_matches(labels, expected)


def test_format1_converted_table_keeps_values_and_names(format1, format1_additional):
    rows = dc.open(format1_additional / "converted.zarr")
    assert rows.feature_names == ("a", "b", "c", "d")
    np.testing.assert_array_equal(rows.sample(90), np.load(format1 / "X.npy"))


def test_format1_array_of_fill_values_has_no_chunks_and_still_opens(format1_additional):
    counts = dc.metrics.contingency_matrix(format1_additional / "all-false.zarr", [0, 0, 0, 1])
    assert counts.tolist() == [[3, 1]]
    scaler = dc.StandardScaler().fit([[0, 0], [1, 1]])
    assert np.isnan(scaler.transform(format1_additional / "all-nan.zarr").compute()).all()


def test_load_unknown_stored_attribute_raises_instead_of_dropping_it(format1, tmp_path):
    path = (format1 / "DIANA.zarr").copy(tmp_path / "model.zarr")
    metadata = json.loads((path / "zarr.json").read_text())
    fitted = metadata["attributes"]["daskcluster"]["fitted"]
    fitted["_row_count"] = fitted.pop("_n_rows")
    (path / "zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(ValueError, match="unknown attribute '_row_count'"):
        dc.load(path)
