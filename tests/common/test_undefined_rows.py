"""Rows on which an angular metric is undefined."""

import numpy as np
import pytest
from helpers import make_blob_data
from sklearn.base import clone

import daskcluster as dc
from daskcluster.errors import InputError


@pytest.mark.parametrize(
    "estimator",
    [
        dc.KMeans(3, metric="cosine", random_state=0),
        dc.KMedoids(3, metric="correlation", random_state=0),
        dc.DBSCAN(0.01, metric="cosine"),
        dc.AgglomerativeClustering(3, linkage="average", metric="cosine"),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_fit_zero_rows_raises_and_skipping_them_equals_nan_rows(estimator, small_blocks):
    X, _ = make_blob_data(300, 4)
    X[5] = np.nan
    is_zero = np.isin(np.arange(300), [7, *range(100, 200)])
    X[is_zero] = 0
    with pytest.raises(InputError, match=r"Row \d+ is .* undefined.*missing='skip'"):
        clone(estimator).fit(X)

    model = clone(estimator).fit(dc.open(X, missing="skip"))
    expected = clone(estimator).fit(np.where(is_zero[:, None], np.nan, X))
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    np.testing.assert_array_equal(model.predict(X) == dc.MISSING, expected.labels_ == dc.MISSING)
    assert (model.n_rows_used_, model.n_rows_missing_) == (198, 102)
