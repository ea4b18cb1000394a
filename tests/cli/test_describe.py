"""`daskcluster describe`."""

import pytest
from helpers import run_cli, run_cli_json

import daskcluster as dc


def test_describe_pipeline_result_reports_original_units_and_outliers(species_table):
    run_cli_json("fit kmeans table.csv --n-clusters 4 --standardize --missing skip -o result")
    report = run_cli_json("describe table.csv result --outliers 2")
    first_cluster = species_table.loc[dc.load("result").labels_.compute() == 0, ["a", "b", "c"]]
    assert report["clusters"][0]["mean"] == pytest.approx(first_cluster.mean().to_numpy())
    assert len(report["outliers"]) == 2


def test_describe_label_column_prints_a_table(species_table):
    assert "distinctive features" in run_cli("describe table.csv species").stdout


def test_describe_outliers_without_model_is_a_usage_error(species_table):
    result = run_cli("describe table.csv species --outliers 2")
    assert result.exit_code == 2
    assert "--outliers needs a model" in result.stderr
