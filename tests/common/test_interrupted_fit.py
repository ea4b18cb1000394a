"""An interrupted fit leaves every estimator in its previous state."""

import pytest
from helpers import make_all_estimators, make_blob_data
from sklearn.base import clone

import daskcluster as dc
from daskcluster.base import Estimator

X, _ = make_blob_data(40_000, 3, 8, spread=1.5, dtype="f4")


@pytest.mark.parametrize(
    "model",
    [
        # The other estimators use the same rollback, but compile their float32 kernels.
        model if type(model) is dc.KMeans else pytest.param(model, marks=pytest.mark.slow)
        for model in make_all_estimators()
    ],
    ids=str,
)
def test_fit_interrupted_after_setting_attributes_restores_them(model, monkeypatch):
    model = clone(model).fit(X[:300])
    set_input_attributes = Estimator._set_input_attributes

    def set_attributes_and_interrupt(*args, **kwargs):
        set_input_attributes(*args, **kwargs)
        raise KeyboardInterrupt

    expected_state = dict(vars(model))
    monkeypatch.setattr(Estimator, "_set_input_attributes", set_attributes_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        getattr(model, "partial_fit", model.fit)(X[300:700])
    assert vars(model).keys() == expected_state.keys()
    assert all(value is expected_state[name] for name, value in vars(model).items())
