"""DBSCAN on latitudes and longitudes."""

import numpy as np
import pandas as pd
import pytest
from dbscan_reference import fit_and_compare_with_scikit_learn
from helpers import make_blob_data

import daskcluster as dc


@pytest.fixture
def longitude_first_table():
    coordinates, _ = make_blob_data(300, 2, 1, spread=0)
    return pd.DataFrame(coordinates + np.array([10, 40]), columns=["lon", "lat"])


@pytest.fixture
def singular_coordinates():
    """Return 400 coordinates across the date line, followed by others around both poles."""
    rng = np.random.default_rng(0)
    date_line = np.c_[rng.normal(0, 0.2, 400), (rng.normal(0, 0.2, 400) + 360) % 360 - 180]
    north_pole = np.c_[90 - rng.exponential(0.2, 400), rng.uniform(-180, 180, 400)]
    return np.vstack([date_line, north_pole, -north_pole, [[90, 0], [90, 77]]])


def test_predict_named_columns_in_either_order_match_the_fit(longitude_first_table):
    model = dc.DBSCAN(1e6, metric="haversine").fit(longitude_first_table)
    assert (model.predict(longitude_first_table) == 0).all()
    assert (model.predict(longitude_first_table[["lat", "lon"]]) == 0).all()


def test_predict_unnamed_columns_after_longitude_first_fit_raises(longitude_first_table):
    model = dc.DBSCAN(1e6, metric="haversine").fit(longitude_first_table)
    with pytest.raises(ValueError, match="ambiguous"):
        model.predict(longitude_first_table.to_numpy())


def test_nearest_neighbors_unnamed_queries_of_longitude_first_table_raise(longitude_first_table):
    queries = longitude_first_table.to_numpy()
    with pytest.raises(ValueError, match="ambiguous"):
        dc.nearest_neighbors(longitude_first_table, queries, metric="haversine")


def test_fit_date_line_and_poles_equals_scikit_learn(set_bucket_rows, singular_coordinates):
    set_bucket_rows(100)
    model = fit_and_compare_with_scikit_learn(singular_coordinates, 15_000, "haversine")
    longitudes = singular_coordinates[:400, 1]
    assert model.labels_[longitudes.argmax()] == model.labels_[longitudes.argmin()]


def test_fit_longitude_first_table_equals_latitude_first_array(
    set_bucket_rows, singular_coordinates
):
    set_bucket_rows(100)
    latitudes, longitudes = singular_coordinates.T
    table = pd.DataFrame({"Longitude": longitudes, "Latitude": latitudes})
    model = dc.DBSCAN(15_000, metric="haversine")
    np.testing.assert_array_equal(model.fit_predict(table), model.fit_predict(singular_coordinates))


def test_fit_eps_beyond_half_the_circumference_joins_antipodes():
    model = dc.DBSCAN(3e7, min_samples=2, metric="haversine")
    assert model.fit_predict([[0, 0], [0, 180]]).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("eps", "X", "message"),
    [
        (None, [[0, 0]], "no default eps"),
        (9, [[0, 0], [120, 30]], "Row 1 .* swapped"),
        (9, [[0, 0, 0]], "two features"),
        (1e-3, [[0.7, -2.1]], r"radians.*eps=6371\.01"),
    ],
)
def test_fit_invalid_coordinates_or_eps_raises(eps, X, message):
    with pytest.raises(ValueError, match=message):
        dc.DBSCAN(eps, metric="haversine").fit(X)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "eps"), [("geonames_cities1000", 12_000), ("quakes_sanjacinto", 150)]
)
def test_fit_public_coordinates_equals_scikit_learn(public_data, name, eps):
    table = pd.read_csv(public_data / f"geo/{name}.csv")
    columns = [
        next(column for column in table if column.startswith(prefix)) for prefix in ("lat", "lon")
    ]
    X = table[columns].to_numpy()
    assert fit_and_compare_with_scikit_learn(X, eps, "haversine").n_clusters_ > 10
    meters_per_degree = 1e5
    fit_and_compare_with_scikit_learn(X, eps / meters_per_degree, "euclidean")
