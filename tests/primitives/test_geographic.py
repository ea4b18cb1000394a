"""The column order and the units of coordinates for the haversine metric."""

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
import sklearn.pipeline
import sklearn.preprocessing
from helpers import run_cli, run_cli_json
from sklearn.metrics.pairwise import haversine_distances

import daskcluster as dc
from daskcluster.errors import InputError
from daskcluster.primitives.metric import EARTH_RADIUS_METERS

pytestmark = pytest.mark.usefixtures("tmp_cwd")

# Both coordinates are below 90, so a range check cannot detect a swap. A swap changes the labels.
DEGREES = np.repeat([[70.0, 10.0], [70.0, 10.1], [60.0, 25.0]], 20, axis=0)
DEGREES += np.random.default_rng(0).normal(0, [0.004, 0.012], DEGREES.shape)
RADIANS = np.radians(DEGREES)
EPS_METERS = 700
EPS_RADIANS = EPS_METERS / EARTH_RADIUS_METERS
EXPECTED_LABELS = sklearn.cluster.DBSCAN(EPS_RADIANS, metric="haversine").fit_predict(RADIANS)


def make_model(eps=EPS_METERS, **parameters):
    return dc.DBSCAN(eps, metric="haversine", **parameters)


@pytest.mark.parametrize(
    ("latitude", "longitude"),
    [
        ("pickup_latitude", "pickup_longitude"),
        ("decimalLatitude", "decimalLongitude"),
        ("GPS Lat (deg)", "GPS Long (deg)"),
        ("LAT1", "LNG1"),
        ("Latitud", "Longitud"),
        ("start_lat", "east"),
    ],
)
@pytest.mark.parametrize("column_order", [[0, 1], [1, 0]], ids=["lat-lon", "lon-lat"])
def test_fit_named_columns_in_any_order_are_identified(latitude, longitude, column_order):
    table = pd.DataFrame(DEGREES, columns=[latitude, longitude]).iloc[:, column_order]
    model = make_model().fit(table)
    np.testing.assert_array_equal(model.labels_, EXPECTED_LABELS)
    assert (model.latitude_column_, model.longitude_column_) == (latitude, longitude)
    model.save("model")
    predicted = dc.load("model").predict(table.iloc[:, ::-1])
    np.testing.assert_array_equal(predicted[model.core_mask_], EXPECTED_LABELS[model.core_mask_])


def test_cli_fit_ambiguous_names_requires_features_option():
    pd.DataFrame(DEGREES[:, ::-1], columns=["x", "plate"]).to_csv("points.csv", index=False)
    command = f"fit dbscan points.csv --metric haversine --eps {EPS_METERS} --keep-core -o result"
    assert "--features LATITUDE,LONGITUDE" in run_cli(command).stderr
    report = run_cli_json(f"{command} --features plate,x")
    assert (report["latitude_column"], report["longitude_column"]) == ("plate", "x")
    np.testing.assert_array_equal(dc.load("result").labels_, EXPECTED_LABELS)
    assert run_cli_json("predict result points.csv -o labels")["n_rows"] == 60
    assert run_cli_json("score points.csv result")["silhouette"] > 0.5


def test_fit_two_latitude_columns_raises():
    table = pd.DataFrame(DEGREES, columns=["pickup_lat", "dropoff_lat"])
    with pytest.raises(InputError, match="both named as a latitude"):
        make_model().fit(table)


@pytest.mark.parametrize(
    ("model", "X", "message"),
    [
        (make_model(), RADIANS, "Coordinates of at most 1.22 look like radians"),
        (make_model(0.000157), DEGREES, r"eps=0\.000157 looks like radians.*eps=1000\.25"),
        (make_model(units="radians"), RADIANS, "eps=700 looks like meters"),
        (make_model(1e-4, units="radians"), DEGREES, "a latitude beyond 1.571 radians"),
        (make_model(units="km"), DEGREES, "units must be"),
        (dc.DBSCAN(units="degrees"), DEGREES, "applies only to metric='haversine'"),
        (
            dc.make_pipeline(dc.StandardScaler(), make_model(units="degrees")),
            DEGREES,
            "the pipeline's StandardScaler would change",
        ),
        (
            sklearn.pipeline.make_pipeline(sklearn.preprocessing.StandardScaler(), make_model()),
            DEGREES,
            "as after StandardScaler",
        ),
    ],
)
def test_fit_mismatched_units_raises_with_cause(model, X, message):
    with pytest.raises(InputError, match=message):
        model.fit(X)


def test_cli_fit_in_radians_matches_scikit_learn():
    np.save("points.npy", RADIANS)
    options = f"--metric haversine --units radians --eps {EPS_RADIANS} --keep-core"
    run_cli_json(f"fit dbscan points.npy {options} -o result")
    model = dc.load("result")
    np.testing.assert_array_equal(model.labels_, EXPECTED_LABELS)
    expected_predictions = make_model().fit(DEGREES).predict(DEGREES)
    np.testing.assert_array_equal(model.predict(RADIANS), expected_predictions)


def test_nearest_neighbors_in_radians_matches_scikit_learn():
    distances, _ = dc.nearest_neighbors(RADIANS, RADIANS, 3, metric="haversine", units="radians")
    np.testing.assert_allclose(distances, np.sort(haversine_distances(RADIANS))[:, :3], atol=1e-12)


def test_fit_explicit_degrees_accepts_small_coordinates_and_eps():
    X = [[0.5, 0.5], [0.5, 0.5 + 4e-6], [0.5, 0.5 + 2e-5]]  # 0.44 m and 1.8 m apart
    labels = make_model(0.5, min_samples=2, units="degrees").fit_predict(X)
    assert labels.tolist() == [0, 0, -1]


def test_predict_single_query_near_origin_is_accepted():
    assert make_model().fit(DEGREES).predict([[0, 0.1]]).tolist() == [-1]


@pytest.mark.parametrize(
    "search",
    [
        lambda queries: make_model().fit(DEGREES).predict(queries),
        lambda queries: dc.nearest_neighbors(DEGREES, queries, metric="haversine"),
        lambda queries: dc.suggest_eps(queries, metric="haversine"),
    ],
    ids=["predict", "nearest_neighbors", "suggest_eps"],
)
def test_search_queries_in_radians_raises(search):
    with pytest.raises(InputError, match="look like radians"):
        search(RADIANS)
