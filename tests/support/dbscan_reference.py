"""Independent implementations of DBSCAN, and inputs that are difficult for a spatial search."""

import numpy as np
import sklearn.cluster
from helpers import make_blob_data, seeds
from hypothesis import strategies as st

import daskcluster as dc
from daskcluster.primitives.metric import EARTH_RADIUS_METERS


def compute_reduced_distances(X, X_other, metric):
    """Return all sums of squared or absolute differences, added in the order of the features."""
    distances = np.zeros((len(X), len(X_other)))
    for column, other_column in zip(X.T.astype(float), X_other.T.astype(float), strict=True):
        differences = column[:, None] - other_column
        distances += abs(differences) if metric == "manhattan" else differences**2
    return distances


def reduce_distance(distance, metric):
    """Convert a distance to the units of `compute_reduced_distances`."""
    return distance if metric == "manhattan" else distance * distance


def run_dbscan_brute_force(X, eps, min_samples, metric="euclidean", sample_weight=None):
    """Return the labels and the core mask, by breadth-first search on the full distance matrix."""
    is_neighbor = compute_reduced_distances(X, X, metric) <= reduce_distance(eps, metric)
    weights = np.ones(len(X)) if sample_weight is None else sample_weight
    is_core = is_neighbor @ weights >= min_samples
    labels = np.full(len(X), dc.NOISE)
    n_clusters = 0
    for first_row in np.flatnonzero(is_core):
        if labels[first_row] >= 0:
            continue
        frontier = np.arange(len(X)) == first_row
        while frontier.any():
            labels[frontier] = n_clusters
            frontier = is_neighbor[frontier & is_core].any(axis=0) & (labels < 0)
        n_clusters += 1
    return labels, is_core


def fit_and_compare_with_scikit_learn(X, eps, metric="euclidean"):
    """Fit DBSCAN, assert that its labels and core rows equal scikit-learn's, and return it."""
    model = dc.DBSCAN(eps, metric=metric).fit(X)
    algorithm = {"haversine": "ball_tree", "cosine": "brute"}.get(metric, "kd_tree")
    if metric == "haversine":
        X = np.radians(X)
        eps = eps / EARTH_RADIUS_METERS
    expected = sklearn.cluster.DBSCAN(eps, metric=metric, algorithm=algorithm).fit(X)
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    np.testing.assert_array_equal(model.core_sample_indices_, expected.core_sample_indices_)
    return model


@st.composite
def dbscan_problems(draw):
    """Draw rows with duplicates, ties and outliers, a metric, and one of their distances as eps."""
    rng = np.random.default_rng(draw(seeds))
    n_rows = draw(st.integers(1, 250))
    n_features = draw(st.sampled_from([1, 2, 2, 3, 5, 8, 30]))
    metric = draw(st.sampled_from(["euclidean", "manhattan"]))
    X, _ = make_blob_data(n_rows, n_features, 5, spread=2, seed=rng)
    if draw(st.booleans()):
        X = np.round(2 * X)
    X[rng.random(n_rows) < draw(st.sampled_from([0, 0, 0.5]))] = X[0]
    X[rng.random(n_rows) < draw(st.sampled_from([0, 0, 0.02]))] *= 1e15
    X = (X + draw(st.sampled_from([0, 1e6]))).astype(draw(st.sampled_from(["f4", "f8"])))
    distances = compute_reduced_distances(X, X, metric)
    reduced_eps = 1
    if distances.any():
        quantile = draw(st.sampled_from([0.005, 0.02, 0.05, 0.5]))
        reduced_eps = np.quantile(distances[distances > 0], quantile, method="lower")
    return X, float(reduced_eps if metric == "manhattan" else np.sqrt(reduced_eps)), metric
