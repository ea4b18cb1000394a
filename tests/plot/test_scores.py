"""`plot.elbow` and `plot.silhouette`."""

import numpy as np
import pytest
from helpers import make_blob_data
from sklearn import metrics as sklearn_metrics

import daskcluster as dc

X, TRUE_LABELS = make_blob_data(900, 3, 4, spread=8, seed=4)
NAMES = np.array(["oak", "ash", "yew", "elm"])


def test_elbow_draws_the_inertias_and_marks_the_chosen_ks(ax):
    selection = dc.select_k(X, range(1, 7), random_state=0)
    dc.plot.elbow(selection, ax=ax)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), selection["inertia"])
    assert [text.get_text() for text in ax.get_legend().texts] == ["elbow: k = 4", "best: k = 4"]


def test_silhouette_draws_the_sorted_values_and_mean_of_scikit_learn(ax):
    dc.plot.silhouette(X, NAMES[TRUE_LABELS], ax=ax)
    expected_mean = sklearn_metrics.silhouette_score(X, TRUE_LABELS)
    assert ax.lines[0].get_xdata()[0] == pytest.approx(expected_mean)
    assert [text.get_text() for text in ax.get_yticklabels()] == sorted(NAMES)

    bin_values, edges, _ = ax.patches[0].get_data()  # The first name in sorted order is "ash".
    drawn_values = np.repeat(bin_values, np.diff(edges).round().astype(int))
    expected_values = sklearn_metrics.silhouette_samples(X, TRUE_LABELS)[TRUE_LABELS == 1]
    np.testing.assert_allclose(drawn_values, np.sort(expected_values)[::-1], atol=0.005)
