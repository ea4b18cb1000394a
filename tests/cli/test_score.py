"""`daskcluster score`, and the forms in which it accepts labels."""

import warnings
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from helpers import make_blob_data, run_cli, run_cli_json
from sklearn import metrics as sklearn_metrics

import daskcluster as dc

X, TRUE_LABELS = make_blob_data(900, 3, 4, spread=8, seed=4)
IS_COMPLETE = np.arange(900) != 5  # The rows of `species_table` that have every feature.


@pytest.fixture
def table_labels(species_table):
    """Fit a pipeline on table.csv into `result`, and return the labels of the complete rows."""
    run_cli_json("fit kmeans table.csv --n-clusters 4 --standardize --missing skip -o result")
    return dc.load("result").labels_.compute()[IS_COMPLETE]


@pytest.fixture
def label_columns_table(tmp_cwd):
    """Write columns.csv, with the features and three label columns in different encodings."""
    frame = pd.DataFrame(X).add_prefix("x")
    frame["label"] = np.where(np.arange(900) < 90, [dc.NOISE, np.nan] * 450, TRUE_LABELS)
    frame["code"] = 9 * TRUE_LABELS
    frame["grade"] = np.array(["None", "-", "mild", "unknown"])[TRUE_LABELS]
    frame.to_csv("columns.csv")


@pytest.fixture
def cell_kinds(tmp_cwd):
    """Write the AnnData store `cells`, and return its obs column `kind`, which has nulls."""
    names = np.array(["oak", "ash", "yew", "elm"])[TRUE_LABELS]
    kinds = pd.Categorical(np.where(np.arange(900) % 10, names, None))
    obs = pd.DataFrame({"kind": kinds}, index=[str(index) for index in range(900)])
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        anndata.AnnData(X, obs).write_zarr("cells")
    return kinds


def test_score_pipeline_result_uses_transformed_rows_and_skips_missing(table_labels):
    report = run_cli_json("score table.csv result --truth Species")
    scaled = dc.StandardScaler().fit_transform(X[IS_COMPLETE])
    expected = sklearn_metrics.silhouette_score(scaled, table_labels)
    assert report["silhouette"] == pytest.approx(expected)
    assert (report["n_rows"], report["n_rows_compared"], report["accuracy"]) == (899, 898, 1)


def test_score_labels_without_source_compares_with_truth(table_labels):
    run_cli_json("predict result table.csv --missing skip -o labels.csv")
    assert run_cli_json("score labels.csv --truth table.csv:species")["adjusted_rand"] == 1


def test_score_labels_without_model_uses_original_rows(table_labels):
    run_cli_json("predict result table.csv --missing skip -o labels.csv")
    expected = dc.metrics.wcss(X[IS_COMPLETE], table_labels)
    assert run_cli_json("score table.csv labels.csv")["wcss"] == pytest.approx(expected)


def test_score_unknown_truth_column_lists_the_columns(table_labels):
    assert "has no 'kind'. It has 'a'" in run_cli("score table.csv result --truth kind").stderr


def test_score_numeric_label_column_is_not_a_feature(species_table):
    species_table.assign(species=TRUE_LABELS).to_parquet("table.parquet")
    assert run_cli_json("score table.parquet species")["columns_used"] == ["a", "b", "c"]


def test_score_default_label_column_counts_noise_and_missing(label_columns_table):
    report = run_cli_json("score columns.csv columns.csv --truth columns.csv:code")
    assert report["columns_used"] == ["x0", "x1", "x2"]
    assert report["noise_share"] == 45 / 855
    assert report["n_rows_missing"] == 45


@pytest.mark.parametrize(("options", "n_classes"), [("", 4), ("--na-values unknown", 3)])
def test_score_text_labels_are_missing_only_if_listed(label_columns_table, options, n_classes):
    report = run_cli_json(f"score columns.csv:code --truth columns.csv:grade {options}")
    assert report["n_classes"] == n_classes


def test_score_labels_that_differ_only_in_case_warn(tmp_cwd):
    Path("typed.csv").write_text("kind,cluster\noak,1\nOak,1\nash,2\n")
    with warnings.catch_warnings(action="default"):
        result = run_cli("score typed.csv:cluster --truth typed.csv:kind")
    assert "both 'oak' and 'Oak'" in result.stderr


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_score_obs_columns_keep_noise_and_skip_null_truth(cell_kinds):
    run_cli_json("fit dbscan cells/X --eps 0.7 -o result --obs density")
    labels = dc.load("result").labels_.compute()
    report = run_cli_json("score cells/X obs/density --truth obs/kind")

    assert report["noise_share"] == np.mean(labels == dc.NOISE) > 0
    obs_column = anndata.read_zarr("cells").obs["density"]
    assert dc.metrics.noise_share(obs_column) == report["noise_share"]
    has_kind = ~pd.isna(cell_kinds)
    expected = sklearn_metrics.adjusted_rand_score(TRUE_LABELS[has_kind], labels[has_kind])
    assert report["adjusted_rand"] == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_score_unknown_obs_column_lists_the_columns(cell_kinds):
    run_cli_json("fit dbscan cells/X --eps 0.7 -o result --obs density")
    assert "It has 'kind', 'density'" in run_cli("score cells/X result --truth obs/type").stderr


def test_fit_obs_column_of_another_writer_is_not_overwritten(cell_kinds):
    assert "never replaced" in run_cli("fit kmeans cells/X --obs kind --overwrite").stderr


def test_score_swapped_arguments_names_their_order(points):
    run_cli_json("fit kmeans points.zarr -o result.zarr")
    assert "Give SOURCE first" in run_cli("score result.zarr points.zarr").stderr


def test_score_haversine_result_reports_meters(tmp_cwd):
    np.save("towns.npy", [[0, 0], [0, 0.02], [50, 8], [50.02, 8]])
    run_cli_json("fit dbscan towns.npy --metric haversine --eps 5000 --min-samples 2 -o result")
    report = run_cli_json("score towns.npy result")
    assert report["units"].startswith("meters")
    assert report["compactness"] == pytest.approx(1112, rel=1e-3)  # A hundredth of a degree.
