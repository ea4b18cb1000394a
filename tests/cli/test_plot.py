"""`daskcluster plot`, and the plot of `daskcluster demo`."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import make_blob_data, run_cli, run_cli_json
from PIL import Image

X, _ = make_blob_data(900, 5)


def read_pixels(path):
    with Image.open(path) as image:
        return np.asarray(image)


@pytest.fixture
def npy_inputs(tmp_cwd):
    """Write `X` as the matrix rows.npy, and as the 30 x 30 grid grid.npy."""
    np.save("rows.npy", X)
    np.save("grid.npy", X.reshape(30, 30, 5))


@pytest.mark.parametrize(
    ("estimator", "source", "suffix", "expected_kind"),
    [
        ("kmeans", "rows.npy", "png", "clusters"),
        ("dbscan --pca 1", "rows.npy", "svg", "clusters"),
        ("pca", "rows.npy", "pdf", "biplot"),
        ("gmm", "grid.npy", "png", "map"),
    ],
)
def test_plot_chooses_its_kind_and_can_overwrite_its_output(
    npy_inputs, estimator, source, suffix, expected_kind
):
    run_cli_json(f"fit {estimator} {source} -o result.zarr")
    for options in ("", "--overwrite"):
        report = run_cli_json(f"plot {source} result.zarr -o plot.{suffix} {options}")
        assert report["kind"] == expected_kind
    if suffix == "png":
        assert len(np.unique(read_pixels("plot.png"))) > 10


def test_plot_predicted_labels_needs_the_source(npy_inputs):
    run_cli_json("fit gmm grid.npy -o result.zarr")
    run_cli_json("predict result.zarr rows.npy -o labels.zarr")
    assert "needs SOURCE" in run_cli("plot labels.zarr -o plot.png").stderr
    assert run_cli_json("plot rows.npy labels.zarr -o plot.png")["kind"] == "clusters"


def test_plot_silhouette_of_a_pipeline_with_missing_rows_is_written(species_table):
    run_cli_json("fit kmeans table.csv --n-clusters 4 --standardize --missing skip -o result")
    report = run_cli_json("plot table.csv result --missing skip --kind silhouette -o plot.png")
    assert report["kind"] == "silhouette"
    assert len(np.unique(read_pixels("plot.png"))) > 10


def test_plot_three_dimensional_grid_draws_the_selected_slice(tmp_cwd):
    grid = xr.DataArray(X[:, 0].reshape(2, 15, 30), {"time": [1, 2]}, ["time", "lat", "lon"])
    xr.Dataset({"sst": grid, "salt": -grid}).to_zarr("ocean.zarr", consolidated=False)
    run_cli_json("fit kmeans ocean.zarr --features sst,salt --n-clusters 3 -o types.zarr")
    assert "--select" in run_cli("plot types.zarr -o all.png").stderr
    for time in (1, 2):
        assert run_cli_json(f"plot types.zarr --select time={time} -o {time}.png")["kind"] == "map"
    assert (read_pixels("1.png") != read_pixels("2.png")).any()


def test_plot_unsupported_suffix_fails_before_opening_input(tmp_cwd):
    assert "must end in .png, .svg, .pdf" in run_cli("plot absent.zarr -o plot.gif").stderr


@pytest.mark.slow
def test_demo_picture_option_writes_an_image(tmp_cwd):
    run_cli_json("demo --rows 30000 --picture demo.png")
    assert read_pixels("demo.png").shape[1] > 500


def test_plot_table_with_copied_label_column_draws_the_predicted_labels(tmp_cwd):
    pd.DataFrame({"x": X[:, 0], "y": X[:, 1], "label": 0}).to_parquet("table.parquet")
    run_cli_json("fit kmeans table.parquet --features x,y --n-clusters 4 -o result.zarr")
    for name, options in [("with_copy", "--keep label"), ("without_copy", "")]:
        run_cli_json(f"predict result.zarr table.parquet -o {name}.parquet {options}")
        run_cli_json(f"plot table.parquet {name}.parquet --features x,y -o {name}.png")
    np.testing.assert_array_equal(read_pixels("with_copy.png"), read_pixels("without_copy.png"))
