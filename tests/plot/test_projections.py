"""`plot.clusters` and `plot.biplot`."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from helpers import make_blob_data, write_zarr

import daskcluster as dc
from daskcluster.errors import InputError
from daskcluster.plot.style import get_label_colors

X, TRUE_LABELS = make_blob_data(900, 5)


def test_clusters_few_rows_draws_projected_markers_centers_and_legend(ax):
    labels = np.where(np.arange(900) < 9, dc.MISSING, TRUE_LABELS - 1)
    model = dc.KMeans(4).fit(X)
    assert dc.plot.clusters(X, labels, model=model, ax=ax) is ax

    markers, centers = ax.collections
    pca = dc.PCA(2).fit(X)
    np.testing.assert_allclose(markers.get_offsets(), pca.transform(X)[9:])
    np.testing.assert_allclose(markers.get_facecolors()[:, :3], get_label_colors(labels[9:]))
    np.testing.assert_allclose(centers.get_offsets(), pca.transform(model.cluster_centers_))
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["noise", "0", "1", "2"]


def test_clusters_many_rows_counts_every_row_in_its_pixel(tmp_path, ax):
    points = np.repeat([[0.0, 0], [1, 0], [1, 1]], [100_000, 100, 1], axis=0)
    labels = da.from_array(points.sum(axis=1).astype(int), 7777)
    dc.plot.clusters(write_zarr(tmp_path / "X", points, chunks=(9999, 2)), labels, ax=ax)

    image = np.asarray(ax.images[0].get_array())
    visible_pixels = image[image[..., 3] > 0]
    np.testing.assert_allclose(visible_pixels[:, :3], get_label_colors(np.arange(3)))
    # The opacity is 0.3 + 0.7 * log(count) / log(max_count).
    np.testing.assert_allclose(visible_pixels[:, 3], [1, 0.3 + 0.7 * 2 / 5, 0.3])
    assert ax.get_title() == "100,101 rows, up to 100,000 in a pixel"


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag"])
def test_clusters_mixture_draws_ellipses_at_two_standard_deviations(ax, covariance_type):
    X_correlated = X @ np.random.default_rng(0).random((5, 5))
    mixture = dc.GaussianMixture(4, covariance_type=covariance_type)
    model = dc.make_pipeline(dc.StandardScaler(), mixture).fit(X_correlated)
    dc.plot.clusters(X_correlated, model, ax=ax)

    pca = dc.PCA(2).fit(model[0].transform(X_correlated))
    covariances = model.covariances_
    if covariance_type == "diag":
        covariances = covariances[:, None] * np.eye(5)
    projected = np.broadcast_to(pca.components_ @ covariances @ pca.components_.T, (4, 2, 2))
    for line, mean, covariance in zip(
        ax.lines, pca.transform(model.means_), projected, strict=True
    ):
        offsets = line.get_xydata() - mean
        squared_mahalanobis = (offsets @ np.linalg.inv(covariance) * offsets).sum(axis=1)
        np.testing.assert_allclose(squared_mahalanobis, 4)


def test_clusters_latitude_column_goes_on_the_y_axis(ax):
    dc.plot.clusters(pd.DataFrame({"lat": [50.0, 51.0], "lon": [8.0, 9.0]}), ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("lon", "lat")
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), [[8, 50], [9, 51]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": TRUE_LABELS + 0.5}, "labels must be integers"),
        ({"extent": (1, 0, 0, 1)}, "left < right"),
    ],
)
def test_clusters_invalid_argument_raises(ax, options, message):
    with pytest.raises(InputError, match=message):
        dc.plot.clusters(X, **options, ax=ax)


def test_biplot_reordered_columns_draws_loadings_with_literal_names(ax):
    frame = pd.DataFrame(X, columns=["$\\bad{$", *"bcde"])
    model = dc.make_pipeline(dc.StandardScaler(), dc.PCA(3)).fit(frame)
    dc.plot.biplot(frame[frame.columns[::-1]], model, ax=ax)
    ax.figure.draw_without_rendering()  # This raises if a name is parsed as mathematics.

    arrow_tips = {text.get_text(): text.get_position() for text in ax.texts}
    scales = np.array([arrow_tips[name] for name in frame]) / model.components_[:2].T
    np.testing.assert_allclose(scales, abs(scales[0, 0]))
    np.testing.assert_allclose(ax.collections[0].get_offsets(), model.transform(frame)[:, :2])
