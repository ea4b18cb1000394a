"""`daskcluster fit`, and `predict` and `info` on its results."""

import json
import os
import warnings

import numpy as np
import pytest
import xarray as xr
import zarr
from helpers import (
    find_nearest_brute_force,
    is_same_partition,
    make_blob_data,
    run_cli,
    run_cli_json,
    write_zarr,
)

import daskcluster as dc

X, TRUE_LABELS = make_blob_data()
FIT_KMEANS = "fit kmeans points.zarr --n-clusters 4 --random-state 3 -o result.zarr"
FIT_DBSCAN = "fit dbscan points.zarr --eps 1.5 --min-samples 4 --scratch scratch -o result.zarr"
FIT_PIPELINE = (
    "fit gmm points.zarr -o result.zarr --n-components 4 --covariance-type diag --random-state 0 "
    "--standardize --pca 2"
)

pytestmark = pytest.mark.usefixtures("points")


def read_result(name):
    return xr.open_zarr("result.zarr", consolidated=False)[name]


def fit_expected_pipeline():
    """Fit what `FIT_PIPELINE` describes through the Python API."""
    mixture = dc.GaussianMixture(4, covariance_type="diag", random_state=0)
    return dc.make_pipeline(dc.StandardScaler(), dc.PCA(2), mixture).fit(X)


def test_fit_kmeans_reports_the_library_result():
    report = run_cli_json(FIT_KMEANS)
    assert (report["n_rows_used"], report["seed"]) == (600, 3)
    assert report["inertia"] == dc.KMeans(4, random_state=3).fit("points.zarr").inertia_


def test_fit_kmeans_writes_int32_labels():
    run_cli_json(FIT_KMEANS)
    assert read_result("labels").dtype == np.int32
    assert is_same_partition(read_result("labels"), TRUE_LABELS)


def test_predict_reversed_rows_writes_reversed_labels():
    run_cli_json(FIT_KMEANS)
    np.save("reversed.npy", X[::-1])
    run_cli_json("predict result.zarr reversed.npy -o labels.zarr")
    np.testing.assert_array_equal(zarr.open_array("labels.zarr")[:], read_result("labels")[::-1])


@pytest.mark.parametrize("command_line", [FIT_KMEANS, FIT_PIPELINE], ids=["kmeans", "pipeline"])
def test_info_result_repeats_the_report_of_the_fit(command_line):
    fit_report = run_cli_json(command_line)
    assert run_cli_json("info result.zarr").items() <= fit_report.items()


def test_info_without_json_prints_aligned_text():
    run_cli_json(FIT_KMEANS)
    assert "inertia " in run_cli("info result.zarr").stdout


@pytest.mark.parametrize("path", ["points.npy", "points.zarr"])
def test_info_array_reports_its_shape(path):
    np.save("points.npy", X)
    assert run_cli_json(f"info {path}")["shape"] == [600, 3]


def test_fit_pipeline_reports_its_steps_and_writes_optional_results():
    report = run_cli_json(f"{FIT_PIPELINE} --probabilities --log-densities")
    expected = fit_expected_pipeline()
    assert report["n_features_in"] == 3
    assert report["after"] == {"StandardScaler": 3, "PCA": 2}
    np.testing.assert_allclose(read_result("probabilities"), expected.predict_proba(X))
    np.testing.assert_allclose(read_result("log_densities"), expected.score_samples(X))


def test_predict_pipeline_applies_every_step():
    run_cli_json(FIT_PIPELINE)
    run_cli_json("predict result.zarr points.zarr -o labels.zarr")
    expected = fit_expected_pipeline().labels_
    np.testing.assert_array_equal(zarr.open_array("labels.zarr")[:], expected)


def test_fit_and_predict_pca_write_scores():
    report = run_cli_json("fit pca points.zarr --n-components 0.9 --whiten -o result.zarr")
    expected = dc.PCA(0.9, whiten=True).fit(X)
    assert report["explained_share"] == pytest.approx(expected.explained_variance_ratio_.sum())
    np.testing.assert_allclose(dc.load("result.zarr").scores_, expected.transform(X))
    run_cli_json("predict result.zarr points.zarr -o scores.zarr")
    np.testing.assert_allclose(zarr.open_array("scores.zarr")[:], expected.transform(X))


def test_fit_options_become_the_estimator_parameters():
    np.save("centers.npy", X[:2])
    run_cli_json(
        "fit kmeans points.zarr -o result.zarr --threads 1 --n-clusters 2 --init centers.npy "
        "--n-init 1 --max-iter 7 --tol 0.5 --stop distortion --metric cosine --max-samples 99"
    )
    expected = dc.KMeans(
        2,
        init=X[:2],
        n_init=1,
        max_iter=7,
        tol=0.5,
        stop="distortion",
        metric="cosine",
        max_samples=99,
    )
    np.testing.assert_equal(dc.load("result.zarr").get_params(), expected.get_params())


@pytest.mark.parametrize("options", ["", "--max-samples 99"])
def test_fit_weights_option_weights_the_rows(options):
    np.save("weights.npy", np.full(600, 2))
    run_cli_json(f"{FIT_KMEANS} --weights weights.npy {options}")
    assert dc.load("result.zarr").cluster_weights_.sum() == 1200


def test_fit_missing_rows_and_empty_clusters_are_reported():
    write_zarr("missing.zarr", np.array([[1, np.nan], [1, 1], [1, 1], [np.nan, np.nan]]))
    with warnings.catch_warnings(action="always"):
        result = run_cli("fit kmeans missing.zarr --n-clusters 2 --missing skip -o out --json")
    assert "Warning: Only 1 of the 2 clusters" in result.stderr
    assert json.loads(result.stdout)["missing_by_feature"] == {"1": 1}


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("fit kmeans absent.zarr -o out", "absent.zarr does not exist"),
        ("fit kmeans points.zarr -o points.zarr --overwrite", "overlaps the input"),
        ("fit kmeans points.zarr -o out --n-clusters 601", "n_samples=600"),
        ("fit kmeans points.zarr -o out --n-clusters 0", "n_clusters must be an integer >= 1"),
        ("fit kmeans points.zarr -o out --init best", "'best' is not auto|"),
        ("fit kmeans points.zarr -o out --memory-limit lots", "not a size"),
        ("fit kmeans points.zarr -o out --memory-limit 50MB", "Raise --memory-limit"),
        ("fit kmeans points.zarr -o out.npy", "must be Zarr, or end in .nc"),
        ("fit kmeans points.zarr -o out --keep id", "--keep needs an output that ends in"),
        ("fit kmeans points.zarr -o out --select time", "is not DIM=FIRST:LAST"),
        ("fit kmeans points.zarr", "Missing option '-o'"),
        ("fit means points.zarr -o out", "not an estimator. Choose from agglomerative, birch"),
        ("predict points.zarr points.zarr -o out", "not a daskcluster model"),
        ("info absent", "does not exist"),
    ],
)
def test_command_user_error_prints_a_message_and_writes_nothing(command_line, message):
    result = run_cli(command_line)
    assert result.exit_code != 0
    assert message in result.stderr
    assert result.stdout == ""
    assert os.listdir() == ["points.zarr"]


@pytest.mark.parametrize("option", ["--standardize", "--pca 2"])
def test_fit_haversine_after_rescaling_is_a_usage_error(option):
    result = run_cli(f"fit dbscan absent.zarr --metric haversine --eps 500 {option} -o out")
    assert result.exit_code == 2
    assert "needs latitudes and longitudes" in result.stderr


def test_fit_overwrite_replaces_an_existing_result():
    run_cli_json(FIT_KMEANS)
    report = run_cli_json("fit kmeans points.zarr -o result.zarr --overwrite --n-clusters 2")
    assert report["parameters"]["n_clusters"] == 2
    assert dc.load("result.zarr").n_clusters == 2


def test_fit_existing_output_fails_before_fitting(monkeypatch):
    run_cli_json(FIT_KMEANS)
    monkeypatch.delattr(dc.KMeans, "fit")
    assert "--overwrite" in run_cli(FIT_KMEANS).stderr


def test_fit_dbscan_reports_progress_and_writes_labels():
    assert "Finding core rows" in run_cli(FIT_DBSCAN).stderr
    expected = dc.DBSCAN(1.5, min_samples=4).fit(X)
    np.testing.assert_array_equal(dc.load("result.zarr").labels_, expected.labels_)


def test_fit_quiet_reports_no_progress():
    assert run_cli(f"{FIT_DBSCAN} --quiet").stderr == ""


def test_predict_dbscan_without_core_rows_names_keep_core():
    run_cli_json(FIT_DBSCAN)
    assert "--keep-core" in run_cli("predict result.zarr points.zarr -o labels.zarr").stderr


def test_predict_dbscan_with_core_rows_needs_no_scratch_files():
    expected = dc.DBSCAN(1.5, min_samples=4).fit(X)
    assert run_cli_json(f"{FIT_DBSCAN} --keep-core")["n_clusters"] == expected.n_clusters_
    assert os.listdir("scratch") == []
    run_cli_json("predict result.zarr points.zarr -o labels.zarr")
    np.testing.assert_array_equal(zarr.open_array("labels.zarr")[:], expected.predict(X))


@pytest.mark.slow
def test_fit_single_cell_matrix_labels_the_nearest_centers(public_data):
    path = public_data / "zarr/pbmc68k_reduced.zarr/X"
    run_cli_json(f"fit kmeans {path} --n-clusters 10 -o result.zarr")
    model = dc.load("result.zarr")
    cells = zarr.open_array(path, mode="r")[:]
    expected = find_nearest_brute_force(cells, model.cluster_centers_)
    np.testing.assert_array_equal(model.labels_, expected)


@pytest.mark.slow
def test_demo_recovers_every_blob():
    assert run_cli_json("demo --rows 50000")["share_in_true_blob"] == 1
