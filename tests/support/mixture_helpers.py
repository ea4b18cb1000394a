"""Parameters and reference computations for the tests of GaussianMixture."""

import numpy as np
import pytest

SKLEARN_COVARIANCE_TYPES = ["full", "tied", "diag", "spherical"]
COVARIANCE_TYPES = [*SKLEARN_COVARIANCE_TYPES, "tied-spherical"]
#: The float32 cases compile a second variant of every kernel.
DTYPES = ["f8", pytest.param("f4", marks=pytest.mark.slow)]

ignore_convergence = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def make_init_options(X, n_components, covariance_type):
    """Return arguments that start EM from equal weights, the first rows and a variance of 4."""
    n_features = X.shape[1]
    identities = {
        "full": np.tile(np.eye(n_features), (n_components, 1, 1)),
        "tied": np.eye(n_features),
        "diag": np.ones((n_components, n_features)),
        "spherical": np.ones(n_components),
        "tied-spherical": 1.0,
    }
    return {
        "n_components": n_components,
        "covariance_type": covariance_type,
        "weights_init": np.full(n_components, 1 / n_components),
        "means_init": X[:n_components].astype(float),
        "precisions_init": identities[covariance_type] / 4,
    }


def get_covariance_matrices(model):
    """Return the covariances of `model` in shape (n_components, n_features, n_features)."""
    n_components, n_features = model.means_.shape
    covariances = np.asarray(model.covariances_)
    if model.covariance_type not in ("full", "tied"):
        n_covariances = n_components if covariances.ndim else 1
        covariances = covariances.reshape(n_covariances, -1, 1) * np.eye(n_features)
    return np.broadcast_to(covariances, (n_components, n_features, n_features))
