"""Fixtures that run a test once for each registered estimator."""

import numpy as np
import pytest
from helpers import make_blob_data

import daskcluster as dc
from daskcluster._registry import ESTIMATOR_NAMES

# The parameters that suit the three blobs of `blob_data`, for the estimators that have them.
BLOB_PARAMETERS = {"n_clusters": 3, "n_components": 3, "eps": 1.5, "random_state": 0}


@pytest.fixture
def blob_data():
    """Return 150 rows of 3 features, from three well-separated Gaussians."""
    X, _ = make_blob_data(150, 3, 3)
    return X


@pytest.fixture(params=ESTIMATOR_NAMES)
def estimator(request):
    """Return an unfitted, seeded estimator."""
    model = getattr(dc, request.param)()
    names = BLOB_PARAMETERS.keys() & model.get_params()
    return model.set_params(**{name: BLOB_PARAMETERS[name] for name in names})


@pytest.fixture
def compute_outputs():
    """Return a function that applies each of a model's per-row methods to `X`."""

    def compute(model, X):
        methods = ("predict", "predict_proba", "transform", "score_samples")
        outputs = {
            name: np.asarray(getattr(model, name)(X)) for name in methods if hasattr(model, name)
        }
        assert outputs
        return outputs

    return compute
