"""The search for initial parameters of GaussianMixture, and the validation of given ones."""

import numpy as np
import pandas as pd
import pytest
import sklearn.mixture
from helpers import is_same_partition, make_blob_data, write_zarr
from mixture_helpers import COVARIANCE_TYPES

import daskcluster as dc


def fit_two_blobs(covariance_type, init_params):
    """Return a mixture of two distant blobs, their rows and their true labels."""
    X, true_labels = make_blob_data(400, 2, 2, spread=30, seed=1)
    model = dc.GaussianMixture(
        2, covariance_type=covariance_type, init_params=init_params, n_init=6, random_state=0
    )
    return model.fit(X), X, true_labels


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("init_params", ["kmeans", "k-means++", "random_from_data"])
def test_fit_from_centers_recovers_two_blobs(init_params, covariance_type):
    model, _, true_labels = fit_two_blobs(covariance_type, init_params)
    assert is_same_partition(model.labels_, true_labels)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_fit_from_random_assignment_scores_at_least_like_one_component(covariance_type):
    # This start is a saddle point, at which scikit-learn stops too.
    model, X, _ = fit_two_blobs(covariance_type, "random")
    one_component = dc.GaussianMixture(covariance_type=covariance_type).fit(X)
    assert model.score(X) > one_component.score(X) - 1e-2


def test_fit_several_restarts_takes_as_many_passes_as_one(tmp_path):
    path = write_zarr(tmp_path / "X", make_blob_data(100_000, 2, 4)[0])
    one_run = dc.GaussianMixture(4, n_init=1, random_state=0).fit(path)
    five_runs = dc.GaussianMixture(4, n_init=5, random_state=0).fit(path)
    assert five_runs.n_passes_ == one_run.n_passes_ <= 4


@pytest.mark.slow
def test_fit_small_distant_group_outside_sample_gets_a_component():
    blobs, _ = make_blob_data(2_000_000, 2, 2, dtype="f4")
    X = np.vstack([blobs, blobs[:20] / 20 + 5000])
    model = dc.GaussianMixture(3, random_state=0).fit(X)
    assert np.count_nonzero(model.labels_ == model.labels_[-1]) == 20


@pytest.mark.parametrize("seed", range(3))
def test_fit_old_faithful_reaches_known_likelihoods(public_data, seed):
    X = pd.read_csv(public_data / "classic/faithful.csv", index_col="rownames")
    options = {"tol": 1e-9, "max_iter": 1000, "random_state": seed}
    full = dc.GaussianMixture(2, **options).fit(X)
    tied = dc.GaussianMixture(3, covariance_type="tied", **options).fit(X)
    assert len(X) * full.score(X) == pytest.approx(-1130.264, abs=1e-3)
    assert len(X) * tied.score(X) >= -1126.326


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "n_components"), [("sipu/s2", 15), ("sipu/d31", 31), ("uci/wine", 3)]
)
def test_fit_benchmark_data_reaches_scikit_learn_likelihood(public_data, name, n_components):
    X = np.loadtxt(public_data / f"bench/{name}.data.gz")
    model = dc.GaussianMixture(n_components, random_state=0).fit(X)
    reference = sklearn.mixture.GaussianMixture(n_components, random_state=0).fit(X)
    assert model.score(X) > reference.score(X) - 1e-4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights_init": [0.5]}, "sum to 1.*sum is 0.5"),
        ({"means_init": [[0, 0]]}, r"means_init.*(\(1, 2\).*\(1, 3\)|\(1, 3\).*\(1, 2\))"),
        ({"precisions_init": [-np.eye(3)]}, "positive definite"),
        ({"precisions_init": [np.eye(3) + np.eye(3, k=1)]}, "symmetric"),
    ],
)
def test_fit_invalid_initial_parameters_raises_error(options, message):
    X, _ = make_blob_data()
    with pytest.raises(ValueError, match=message):
        dc.GaussianMixture(**options).fit(X)
