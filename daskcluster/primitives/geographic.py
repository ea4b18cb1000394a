"""Construction of a `Metric` for a dataset, with checks of haversine column order and units.

Swapped columns or coordinates in the wrong units usually give valid but wrong distances, so the
column names and a sample of the values are checked before a fit.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from daskcluster.data import Dataset
from daskcluster.engine import TransformedSource
from daskcluster.errors import InputError
from daskcluster.primitives.metric import EARTH_RADIUS_METERS, Metric
from daskcluster.primitives.sampling import sample_rows
from daskcluster.runtime import open_context

_UNITS = (None, "degrees", "radians")
_WORD_PATTERN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")  # Splits camelCase and snake_case.
_LATITUDE_PATTERN = re.compile(r"x?lats?|.*latitud.*")
_LONGITUDE_PATTERN = re.compile(r"x?(lon|long|lng)s?|.*longitud.*")

_MAX_RADIANS = np.array([np.pi / 2, 2 * np.pi])  # For latitude and for longitude.
_MIN_EPS_METERS = 1.0  # A smaller eps is more likely to be in radians.
_STANDARDIZED_MEAN_TOL = 0.1
_STANDARDIZED_STD_TOL = 0.3
_HEAD_ROWS = 1000
_SAMPLE_ROWS = 10_000
_MIN_QUERY_ROWS = 10  # Fewer queries can lie near (0, 0) by chance.
_DEGREES_HINT = "If they are degrees, set units='degrees' (--units degrees, in the fit)."


def make_metric(name: str, dataset: Dataset, units: str | None) -> Metric:
    """Return the metric `name` for a fit on `dataset`.

    For haversine, this infers the column order, and with `units=None` reads rows to check that they
    are degrees. Raises InputError if either check fails or `units` is invalid.
    """
    if units not in _UNITS:
        raise InputError(f"units must be None, 'degrees' or 'radians', not {units!r}.")
    if name != "haversine":
        if units is not None:
            raise InputError(f"units={units!r} applies only to metric='haversine'.")
        return Metric(name)
    metric = Metric(name, _is_longitude_first(dataset), in_radians=units == "radians")
    if units is None:
        _check_degrees(dataset.with_transform(metric.validate_block), min_rows=1)
    return metric


def make_query_metric(
    metric: Metric, feature_names: Sequence[str], queries: Dataset, units: str | None
) -> Metric:
    """Return the metric for `queries`, whose column order may differ from the searched rows'.

    `metric` and `feature_names` belong to the rows that are searched. For haversine, raises
    InputError if the queries' column order is ambiguous, or if `units` is None and they do not
    look like degrees.
    """
    if metric.name != "haversine":
        return metric
    if not feature_names or queries.feature_names != tuple(feature_names):
        if metric.longitude_first and not queries.feature_names:
            raise InputError(
                f"The columns {tuple(feature_names)} had longitude first, so an array without "
                "column names is ambiguous. Pass a dataframe with those names."
            )
        metric = replace(metric, longitude_first=_is_longitude_first(queries))
    if units is None and queries.n_rows >= _MIN_QUERY_ROWS:
        _check_degrees(queries.with_transform(metric.validate_block), min_rows=_MIN_QUERY_ROWS)
    return metric


def check_eps_units(eps: float, units: str | None) -> None:
    """Raise InputError if a haversine `eps` is implausible in the stated `units`."""
    if units is None and eps < _MIN_EPS_METERS:
        raise InputError(
            f"eps={eps:g} looks like radians, but haversine takes degrees and meters. Pass "
            f"eps={eps * EARTH_RADIUS_METERS:.6g}, or set units='radians' (--units radians) if the "
            "coordinates are radians too. If eps is in meters, set units='degrees'."
        )
    if units == "radians" and eps > 2 * np.pi:
        raise InputError(
            f"eps={eps:g} looks like meters, but units='radians' takes it as an angle. Pass "
            f"eps={eps / EARTH_RADIUS_METERS:.6g}."
        )


def get_coordinate_axis(column_name: str) -> str | None:
    """Return "latitude" or "longitude" if the words of `column_name` identify exactly one."""
    words = [word.lower() for word in _WORD_PATTERN.findall(column_name)]
    is_latitude = any(map(_LATITUDE_PATTERN.fullmatch, words))
    is_longitude = any(map(_LONGITUDE_PATTERN.fullmatch, words))
    if is_latitude == is_longitude:
        return None
    return "latitude" if is_latitude else "longitude"


def _is_longitude_first(dataset: Dataset) -> bool:
    """Return whether the column names put longitude first.

    Unnamed columns, and columns that the user listed explicitly, default to latitude first. Raises
    InputError if the names are ambiguous or there are not two features.
    """
    if dataset.n_features != 2:
        raise InputError(
            f"Haversine takes two features, latitude and longitude, not {dataset.n_features}."
        )
    if dataset.choice.feature_weights is not None:
        raise InputError("feature_weights would change the coordinates that haversine needs.")
    if not dataset.feature_names:
        return False
    first_name, second_name = dataset.feature_names
    first_axis = get_coordinate_axis(first_name)
    second_axis = get_coordinate_axis(second_name)
    if first_axis != second_axis:
        return first_axis == "longitude" or second_axis == "latitude"
    if first_axis is not None:
        raise InputError(
            f"Haversine takes a latitude and a longitude, but {first_name!r} and {second_name!r} "
            f"are both named as a {first_axis}."
        )
    if dataset.choice.is_order_explicit:
        return False
    raise InputError(
        f"The names {first_name!r} and {second_name!r} do not identify the latitude column. "
        "Name both, latitude first: features=[LATITUDE,LONGITUDE] in dc.open "
        "(--features LATITUDE,LONGITUDE)."
    )


def _check_degrees(dataset: Dataset, *, min_rows: int) -> None:
    """Raise InputError if at least `min_rows` coordinates look like radians or z-scores.

    Interpreted as degrees, both would lie in the ocean near (0, 0). The first rows rule that out
    for nearly all real datasets, so only the others need a sampling pass.
    """
    head = _read_head(dataset)
    if len(head) and (np.median(abs(head), axis=0) > 2 * np.pi).any():
        return
    sample = sample_rows(dataset.drop_weights(), _SAMPLE_ROWS, random_state=0)
    if len(sample) < min_rows or not sample.any():
        return
    has_zero_mean = (abs(sample.mean(axis=0)) < _STANDARDIZED_MEAN_TOL).all()
    has_unit_std = (abs(sample.std(axis=0) - 1) < _STANDARDIZED_STD_TOL).all()
    if has_zero_mean and has_unit_std:
        raise InputError(
            "The coordinates have a mean near 0 and a variance near 1, as after StandardScaler, "
            f"but haversine needs them unscaled. {_DEGREES_HINT}"
        )
    if (abs(sample) <= _MAX_RADIANS).all():
        raise InputError(
            f"Coordinates of at most {abs(sample).max():.3g} look like radians, but haversine "
            "takes degrees and meters. Convert them with np.degrees, or set units='radians' "
            f"(--units radians, in the fit) and give eps in radians. {_DEGREES_HINT}"
        )


def _read_head(dataset: Dataset) -> np.ndarray:
    """Return the rows without missing values among the first `_HEAD_ROWS`."""
    source = TransformedSource(dataset)
    n_rows = min(_HEAD_ROWS, dataset.n_rows)
    with open_context() as context:
        (head,) = context.map(
            _drop_missing_rows,
            [source.make_read_task(0, n_rows)],
            label="Checking coordinates",
            row_counts=[n_rows],
            graph=source.get_graph(),
            task_bytes=source.estimate_read_bytes(n_rows),
            local=source.is_local,
        )
    return head


def _drop_missing_rows(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values).any(axis=1)]
