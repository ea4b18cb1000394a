"""Trees in the command line and in dendrograms."""

import pytest
import zarr
from helpers import is_same_partition, make_blob_data, run_cli, run_cli_json, write_zarr
from matplotlib.figure import Figure
from scipy.cluster import hierarchy

import daskcluster as dc

parametrize_commands = pytest.mark.parametrize(
    "command", ["agglomerative", "diana", "birch", "chameleon"]
)


@pytest.fixture
def true_labels(tmp_cwd):
    """Write four blobs to the store "X" in the working directory, and return their labels."""
    X, labels = make_blob_data(spread=40)
    write_zarr("X", X)
    return labels


@parametrize_commands
def test_predict_command_with_n_clusters_cuts_the_stored_tree(true_labels, command):
    report = run_cli_json(f"fit {command} X --n-clusters 2 --standardize -o model")
    assert report["exact"] == (command != "birch")
    run_cli_json("predict model X --n-clusters 4 -o labels")
    assert is_same_partition(zarr.open_array("labels")[:], true_labels)


@pytest.mark.slow
@parametrize_commands
def test_plot_command_on_a_tree_draws_a_dendrogram(true_labels, command):
    run_cli_json(f"fit {command} X --n-clusters 2 --standardize -o model")
    assert run_cli_json("plot model -o tree.png")["kind"] == "dendrogram"


def test_predict_command_with_height_on_kmeans_reports_no_tree(true_labels):
    run_cli_json("fit kmeans X -o model")
    assert "KMeans has no tree" in run_cli("predict model X --height 4 -o labels").output


def test_fit_birch_command_with_n_clusters_none_keeps_the_subclusters(tmp_cwd):
    X, _ = make_blob_data()
    report = run_cli_json(
        f"fit birch {write_zarr('blobs', X)} --n-clusters none --threshold 5 -o model"
    )
    assert report["n_clusters"] == 4


def test_dendrogram_has_the_branches_of_scipy_and_marks_the_cut():
    X, _ = make_blob_data()
    model = dc.AgglomerativeClustering(4).fit(X)
    ax = dc.plot.dendrogram(model, n_branches=12, ax=Figure().subplots())
    expected = hierarchy.dendrogram(model.linkage_matrix_, 12, "lastp", no_plot=True)
    assert [f"({label.get_text()})" for label in ax.get_xticklabels()] == expected["ivl"]
    cut_height = ax.lines[-1].get_ydata()[0]
    assert model.distances_[-4] < cut_height < model.distances_[-3]
