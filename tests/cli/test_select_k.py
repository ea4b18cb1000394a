"""`daskcluster select-k`."""

from pathlib import Path

import numpy as np
import pytest
from helpers import run_cli, run_cli_json


def test_select_k_ranges_and_plot_reports_each_k_and_writes_the_plot(species_table):
    report = run_cli_json(
        "select-k table.csv --missing skip --k 1:5,8 --estimator gmm --plot k.svg"
    )
    assert report["best_k"] == 4
    assert [scores["k"] for scores in report["scores"]] == [1, 2, 3, 4, 5, 8]
    assert Path("k.svg").exists()


def test_select_k_text_output_marks_the_best_k_and_the_elbow(species_table):
    assert "best, elbow" in run_cli("select-k table.csv --missing skip --k 2:8:2 --pca 2").stdout


@pytest.mark.parametrize("seed", range(3))
def test_select_k_rounded_blobs_finds_three_components(tmp_cwd, seed):
    rng = np.random.default_rng(0)
    centers = np.repeat([[1.5, 0.25], [4.3, 1.3], [6.0, 2.1]], 60, axis=0)
    X = (centers + rng.normal(size=(180, 2)) * [0.25, 0.08]).round(1)
    np.savetxt("rounded.csv", X, "%.1f", ",", header="length,width", comments="")
    report = run_cli_json(f"select-k rounded.csv --k 1:7 --estimator gmm --random-state {seed}")
    assert report["best_k"] == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--estimator gmm --metric cosine", "has no --metric"),
        ("--k 2-9", "is not K"),
        ("--k 2:9:0", "is not K"),
        ("--k 2:9:1:1", "is not K"),
        ("--k 2:1000000000", "more than 1,000 values of k"),
    ],
)
def test_select_k_invalid_option_fails_before_opening_input(options, message):
    result = run_cli(f"select-k absent.csv {options}")
    assert result.exit_code == 2
    assert message in result.stderr


def test_select_k_descending_range_includes_its_last_value(species_table):
    report = run_cli_json("select-k table.csv --missing skip --k 4:2:-1")
    assert [scores["k"] for scores in report["scores"]] == [2, 3, 4]
