"""`describe` and its result."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from helpers import chunked_arrays, compute_squared_distances, make_blob_data
from hypothesis import given
from hypothesis import strategies as st

import daskcluster as dc

X, TRUE_LABELS = make_blob_data(900, 3, 4, spread=8, seed=4)
LABELS = np.concatenate([[dc.NOISE, dc.NOISE, dc.MISSING] * 30, 2 * TRUE_LABELS[90:]])


def assert_equals_brute_force(description):
    """Assert that `description` describes `X` and `LABELS`, with four members per cluster."""
    assert description.labels.tolist() == [0, 2, 4, 6]
    assert (description.n_noise, description.n_missing) == (60, 30)
    np.testing.assert_array_equal(description.random, dc.describe(X, LABELS, n_members=4).random)
    for cluster, label in enumerate(description.labels):
        members = np.flatnonzero(np.equal(LABELS, label))
        is_other_cluster = ~np.isin(LABELS, [label, dc.NOISE, dc.MISSING])
        mean = X[members].mean(axis=0)
        squared_distances = compute_squared_distances(X[members], [mean])[:, 0]
        contrasts = (mean - X[is_other_cluster].mean(axis=0)) / X[90:].std(axis=0)

        np.testing.assert_allclose(description.means[cluster], mean)
        np.testing.assert_allclose(description.stds[cluster], X[members].std(axis=0))
        assert description.shares[cluster] == pytest.approx(len(members) / 870)
        assert description.spreads[cluster] == pytest.approx(squared_distances.mean() ** 0.5)
        np.testing.assert_allclose(description.contrasts[cluster], contrasts)
        assert next(iter(description.distinctive[cluster])) == f"x{abs(contrasts).argmax()}"
        nearest_members = members[squared_distances.argsort()[:4]]
        assert description.typical[cluster].tolist() == nearest_members.tolist()
        assert len(set(description.random[cluster]) & set(members)) == 4


def test_describe_several_blocks_equals_brute_force(small_blocks):
    assert_equals_brute_force(dc.describe(da.from_array(X, (250, 2)), LABELS, n_members=4))


@pytest.mark.slow
@given(data=st.data())
def test_describe_any_chunks_equals_brute_force(small_blocks, data):
    X_chunked = data.draw(chunked_arrays(X))
    labels = data.draw(chunked_arrays(LABELS))
    assert_equals_brute_force(dc.describe(X_chunked, labels, n_members=4))


def test_describe_model_without_labels_predicts_them():
    model = dc.select_k(X, 4).best_model
    assert dc.describe(X, model).sizes.sum() == 900


@pytest.fixture
def description_with_markup():
    """Return a description whose names contain HTML tags and a terminal control code."""
    frame = pd.DataFrame(X, columns=["<script>", "\x1b[2J", "$x$"])
    return dc.describe(frame, np.array(["<b>", "a", "b", "c"])[TRUE_LABELS])


def test_description_repr_escapes_only_control_codes(description_with_markup):
    assert "<script>" in repr(description_with_markup)
    assert "\x1b" not in repr(description_with_markup)


def test_description_html_escapes_tags(description_with_markup):
    page = description_with_markup._repr_html_()
    assert "&lt;script&gt;" in page
    assert "<b>" not in page


def test_description_repr_many_clusters_shows_the_60_largest():
    lines = repr(dc.describe(X, np.arange(900) // 3)).splitlines()
    assert len(lines) == 62
    assert lines[-1] == "300 clusters, of which these are the 60 largest."
