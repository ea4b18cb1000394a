"""Distance metrics, and their reduction to the distances that the kernels compute.

The kernels only sum squared or absolute differences. Cosine, correlation and haversine distances
increase monotonically with the Euclidean distance between unit vectors, so rows are *embedded* as
such vectors first, and radii and distances are converted to and from the metric's own units.
"""

from dataclasses import dataclass, replace

import numpy as np

from daskcluster.data import (
    Block,
    Dataset,
    center_and_normalize_block,
    make_zero_norm_error,
    normalize_block,
)
from daskcluster.errors import InputError
from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.arrays import convert_degrees_to_unit_vectors, normalize_rows
from daskcluster.kernels.distance import EUCLIDEAN, HALF_SQUARED_EUCLIDEAN, MANHATTAN
from daskcluster.kernels.spatial import RadiusPredicate

#: The other names that scikit-learn accepts
METRIC_ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan"}
#: Metrics for assigning rows to centers or medoids, and for hierarchical clustering.
CENTER_METRICS = ("euclidean", "manhattan", "cosine", "correlation")
#: Metrics for radius and nearest-neighbor queries.
SPATIAL_METRICS = ("euclidean", "manhattan", "cosine", "haversine")

EARTH_RADIUS_METERS = 6_371_008.8  #: The mean radius.
LATITUDE_NAMES = {"lat", "latitude"}  #: Lowercase names of a grid's latitude coordinate.

# For unit vectors u and v, |u - v|^2 / 2 = 1 - u.v, which is the cosine distance.
_KERNEL_CODES = {
    "euclidean": EUCLIDEAN,
    "manhattan": MANHATTAN,
    "cosine": HALF_SQUARED_EUCLIDEAN,
    "correlation": HALF_SQUARED_EUCLIDEAN,
    "haversine": EUCLIDEAN,
}
_ANGULAR_TRANSFORMS = {"cosine": normalize_block, "correlation": center_and_normalize_block}

_SPHERE_DIMENSIONS = 3
_MAX_LATITUDE_RADIANS = float(np.float32(np.pi / 2))  # float32 rounds pi / 2 upward.
_UNBOUNDED_SQUARED_CHORD = 5.0  # A squared chord of the unit sphere is at most 4, plus rounding.
_MIN_PROJECTED_NORM = 1e-12  # A shorter center has no reliable direction.
_TRANSPOSE_BATCH_VALUES = 2**15  # Few enough to stay in the CPU cache.
_MIN_TRANSPOSE_BATCH_ROWS = 256


@dataclass(frozen=True)
class Metric:
    """A distance metric.

    Algorithms that use centers (`CENTER_METRICS`) call `embed_dataset` once and pass `code` to
    the kernels. Algorithms that use k-d trees (`SPATIAL_METRICS`) keep the rows in their stored
    form: they apply `validate_block` to the dataset, and `compute_points` before each search.

    Attributes
    ----------
    name : {"euclidean", "manhattan", "cosine", "correlation", "haversine"}
        One of `METRIC_ALIASES` is replaced by the name that it stands for.
    longitude_first : bool
        For haversine, whether the input's columns are (longitude, latitude).
    in_radians : bool
        For haversine, whether coordinates and distances are in radians, rather than in degrees
        and meters.
    """

    name: str = "euclidean"
    longitude_first: bool = False
    in_radians: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", METRIC_ALIASES.get(self.name, self.name))

    @property
    def code(self) -> int:
        """The `metric_code` that makes the kernels compute distances between embedded rows."""
        return _KERNEL_CODES[self.name]

    @property
    def is_manhattan(self) -> bool:
        """Whether distances sum absolute rather than squared differences."""
        return self.name == "manhattan"

    @property
    def is_angular(self) -> bool:
        """Whether the metric is cosine or correlation, whose embedded rows have unit norm."""
        return self.name in _ANGULAR_TRANSFORMS

    def embed_dataset[DatasetT: Dataset](self, dataset: DatasetT) -> DatasetT:
        """Return `dataset` with the transform that embeds its rows, in their own dtype.

        Cosine normalizes each row, and correlation centers it first. Haversine gives Cartesian
        coordinates in meters, whose Euclidean distance is the chord rather than the arc.
        """
        if self.name == "haversine":
            validated = dataset.with_transform(self.validate_block)
            return validated.with_transform(self._convert_to_cartesian, _SPHERE_DIMENSIONS)
        if self.is_angular:
            return dataset.with_transform(_ANGULAR_TRANSFORMS[self.name])
        return dataset

    def embed_values(self, values: np.ndarray) -> np.ndarray:
        """Embed an array of shape (n_rows, n_features) as `embed_dataset` embeds a dataset."""
        if self.name == "haversine":
            return self._convert_to_cartesian(self.validate_block(Block.from_array(values))).values
        if self.is_angular:
            return _ANGULAR_TRANSFORMS[self.name](Block.from_array(values)).values
        return values

    def project_centers(self, centers: np.ndarray, fallback: np.ndarray) -> np.ndarray:
        """Return `centers` with unit norm if the metric is angular, and otherwise unchanged.

        A center at the origin has no direction, and is replaced by its row of `fallback`.
        """
        if not self.is_angular:
            return centers
        norms = np.linalg.norm(centers, axis=1, keepdims=True)
        projected = fallback.astype(np.float64)
        return np.divide(centers, norms, out=projected, where=norms > _MIN_PROJECTED_NORM)

    def get_n_dimensions(self, n_features: int) -> int:
        """Return the number of dimensions of an embedded row."""
        return _SPHERE_DIMENSIONS if self.name == "haversine" else n_features

    def validate_block(self, block: Block) -> Block:
        """Return `block` with latitude first, after checking that the metric is defined on it.

        Raises InputError for a row of zeros (cosine) or a coordinate out of range (haversine).
        """
        if self.name == "cosine":
            if not block.values.any(axis=1).all():
                raise make_zero_norm_error(block)
        elif self.name == "haversine":
            coordinates = block.values[:, ::-1] if self.longitude_first else block.values
            block = replace(block, values=as_readonly_contiguous(coordinates))
            self._check_coordinate_range(block)
        return block

    def compute_points(self, values: np.ndarray) -> np.ndarray:
        """Embed validated rows in the k-d tree's layout: float64, (n_dimensions, n_rows).

        The result is a new array. Cosine and haversine points have unit norm.
        """
        if self.name == "haversine":
            degrees = np.degrees(values, dtype=np.float64) if self.in_radians else values
            latitudes = as_readonly_contiguous(degrees[:, 0])
            longitudes = as_readonly_contiguous(degrees[:, 1])
            points = np.empty((_SPHERE_DIMENSIONS, len(values)))
            convert_degrees_to_unit_vectors(latitudes, longitudes, points)
            return points
        if self.name == "cosine":
            unit_vectors = np.empty(values.shape)
            normalize_rows(as_readonly_contiguous(values), unit_vectors)
            return _transpose_to_float64(unit_vectors)
        return _transpose_to_float64(values)

    def make_radius_predicate(self, eps: float) -> RadiusPredicate:
        """Return the predicate for a distance of at most `eps`, in the metric's units.

        It applies to points from `compute_points`.
        """
        eps = float(eps)
        if self.name == "haversine":
            angle = eps / self._sphere_radius
            # An arc of this angle on the unit sphere has a chord of 2 sin(angle / 2).
            limit = (2 * np.sin(angle / 2)) ** 2 if angle < np.pi else _UNBOUNDED_SQUARED_CHORD
        elif self.name == "cosine":
            limit = 2 * eps if eps < 2 else _UNBOUNDED_SQUARED_CHORD
        elif self.is_manhattan:
            limit = eps
        else:
            limit = eps * eps
        return RadiusPredicate(float(limit), self.code)

    def convert_squared_distances(self, squared_distances: np.ndarray) -> np.ndarray:
        """Convert squared distances between points from `compute_points` to the metric's units.

        For Manhattan, the input is the square of the Manhattan distance.
        """
        if self.name == "haversine":
            half_chords = np.minimum(np.sqrt(squared_distances) / 2, 1)
            return 2 * self._sphere_radius * np.arcsin(half_chords)
        if self.is_angular:
            return squared_distances / 2
        return np.sqrt(squared_distances)

    @property
    def _sphere_radius(self) -> float:
        return 1.0 if self.in_radians else EARTH_RADIUS_METERS

    def _check_coordinate_range(self, block: Block) -> None:
        """Raise InputError for a (latitude, longitude) row beyond 90 or 360 degrees."""
        units = "radians" if self.in_radians else "degrees"
        max_latitude = _MAX_LATITUDE_RADIANS if self.in_radians else 90
        limits = {"latitude": max_latitude, "longitude": 4 * max_latitude}
        for column, (axis_name, limit) in enumerate(limits.items()):
            is_invalid = abs(block.values[:, column]) > limit
            if is_invalid.any():
                row = is_invalid.argmax()
                raise InputError(
                    f"Row {block.get_row_indices()[row]} has {block.values[row, column]}, a "
                    f"{axis_name} beyond {limit:.4g} {units}. Check that the columns are not "
                    "swapped (latitude comes first) and that units matches the data."
                )

    def _convert_to_cartesian(self, block: Block) -> Block:
        """Convert validated (latitude, longitude) rows to 3-d coordinates in meters."""
        points = EARTH_RADIUS_METERS * self.compute_points(block.values).T
        return replace(block, values=as_readonly_contiguous(points.astype(block.values.dtype)))


def _transpose_to_float64(values: np.ndarray) -> np.ndarray:
    """Return a C-contiguous float64 copy of `values.T`, copied in cache-sized batches."""
    n_rows, n_features = values.shape
    transposed = np.empty((n_features, n_rows))
    batch_rows = max(_MIN_TRANSPOSE_BATCH_ROWS, _TRANSPOSE_BATCH_VALUES // n_features)
    for start in range(0, n_rows, batch_rows):
        transposed[:, start : start + batch_rows] = values[start : start + batch_rows].T
    return transposed
