"""`outliers`."""

import numpy as np
import pytest
from helpers import compute_squared_distances, make_blob_data, write_zarr

import daskcluster as dc
from daskcluster.errors import InputError

X, _ = make_blob_data(900, 3, 4, spread=8, seed=4)
N_MISSING_ROWS = 5
X_WITH_MISSING_ROWS = np.vstack([np.full((N_MISSING_ROWS, 3), np.nan), X])


def fit_kmeans():
    model = dc.KMeans(4).fit(X)
    return model, np.sqrt(compute_squared_distances(X, model.cluster_centers_).min(axis=1))


def fit_mixture():
    model = dc.GaussianMixture(4).fit(X)
    return model, -model.score_samples(X)


def fit_pca():
    model = dc.PCA(2).fit(X)
    return model, np.linalg.norm(X - model.inverse_transform(model.transform(X)), axis=1)


def fit_pipeline():
    model = dc.make_pipeline(dc.StandardScaler(), dc.KMeans(4, metric="cosine")).fit(X)
    return model, model.distances_


@pytest.mark.parametrize("fit_model", [fit_kmeans, fit_mixture, fit_pca, fit_pipeline])
def test_outliers_returns_the_rows_of_highest_loss(tmp_path, small_blocks, fit_model):
    model, losses = fit_model()
    path = write_zarr(tmp_path / "X", X_WITH_MISSING_ROWS, chunks=(70, 2))
    outliers = dc.outliers(model, path, 7)
    expected_indices = np.argsort(-losses)[:7]
    assert outliers.indices.tolist() == (expected_indices + N_MISSING_ROWS).tolist()
    np.testing.assert_allclose(outliers.scores, losses[expected_indices])


def test_outliers_n_above_row_count_returns_every_usable_row(small_blocks):
    model, _ = fit_kmeans()
    assert len(dc.outliers(model, X_WITH_MISSING_ROWS, 10**9).indices) == 900


def test_outliers_dbscan_raises_and_points_to_noise():
    with pytest.raises(InputError, match="labeled as noise"):
        dc.outliers(dc.DBSCAN().fit(X), X)
