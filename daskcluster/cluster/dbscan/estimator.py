"""The DBSCAN estimator."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from sklearn.base import ClusterMixin

from daskcluster import io
from daskcluster.base import (
    N_JOBS,
    POSITIVE_INT,
    CoreRowsMixin,
    Estimator,
    Interval,
    Options,
    Parameter,
    ParameterTable,
    rollback_on_error,
)
from daskcluster.data import Dataset
from daskcluster.errors import InputError
from daskcluster.primitives import (
    METRIC_ALIASES,
    SPATIAL_METRICS,
    Metric,
    check_eps_units,
    make_metric,
    make_query_metric,
)
from daskcluster.primitives.spatial import MAX_RADIUS, MIN_RADIUS
from daskcluster.primitives.spatial.radius_components import (
    find_radius_components,
    predict_nearest_core_labels,
)

_DEFAULT_EPS = 0.5


class DBSCAN(ClusterMixin, CoreRowsMixin, Estimator):
    """Density-based clustering: dense regions of any shape are clusters, and other rows are noise.

    The labels equal those of scikit-learn. A fit takes at most two passes, and sorts the rows into
    spatial buckets in scratch storage. No neighbor list is stored, so memory does not depend on
    density.

    Parameters
    ----------
    eps : float, optional
        The maximum distance between two neighbors. The default is 0.5, except for the haversine
        metric, which has no default and takes meters.
    min_samples : int, default=5
        The number of rows, or their total weight, that a core row has within `eps`. This includes
        the row itself.
    metric : {"euclidean", "manhattan", "cosine", "haversine"}, default="euclidean"
        The distance between rows. Haversine takes two features, latitude and longitude. Named
        columns are identified by their names, in either order.
    units : {"degrees", "radians"}, optional
        Only for the haversine metric. With "degrees", coordinates are in degrees and `eps` is in
        meters. With "radians", both are in radians, as in scikit-learn. The default is degrees,
        with an error if the coordinates or `eps` look like radians.
    n_jobs : int, optional
        The number of local threads of the fit. -1 and the default mean all cores.

    Attributes
    ----------
    labels_ : int32 array of shape (n_rows,)
        The cluster of each row. Clusters are numbered in the order of their first core rows. Noise
        is `daskcluster.NOISE`, and a row with missing values is `daskcluster.MISSING`. This and the
        next three attributes are lazy Dask arrays unless the input is in memory.
    core_mask_ : bool array of shape (n_rows,)
        Whether each row is a core row.
    core_sample_indices_ : array of shape (n_core,)
        The indices of the core rows.
    components_ : array of shape (n_core, n_features)
        The core rows.
    n_clusters_, n_core_, n_noise_ : int
        The number of clusters, of core rows and of noise rows.
    latitude_column_, longitude_column_ : str or int
        Only for the haversine metric: the name of each coordinate's column, or else its index.
    n_passes_ : int
        The number of passes over the input.
    n_rows_used_, n_rows_missing_ : int
        The number of rows that were clustered, and that were skipped for missing values.
    missing_by_feature_ : ndarray of shape (n_features,)
        The number of missing values in each feature.

    Notes
    -----
    The scratch files hold the lazy results and the core rows for `predict`. They are deleted when
    the model and all arrays derived from it are garbage collected.

    References
    ----------
    M. Ester, H.-P. Kriegel, J. Sander and X. Xu, "A density-based algorithm for discovering
    clusters in large spatial databases with noise", KDD 1996.

    Examples
    --------
    >>> DBSCAN(eps=1, min_samples=2).fit([[0], [1], [5], [9], [10]]).labels_
    array([ 0,  0, -1,  1,  1], dtype=int32)
    """

    _parameter_table: ClassVar[ParameterTable] = {
        "eps": Parameter(
            Interval(float, MIN_RADIUS, MAX_RADIUS, closed="both"),
            None,
            help="Maximum distance between neighbors. The default is 0.5, except for haversine, "
            "which has no default and takes meters.",
        ),
        "min_samples": Parameter(
            POSITIVE_INT,
            help="Number of rows, or total weight, within --eps of a core row, including itself.",
        ),
        "metric": Parameter(
            Options(*SPATIAL_METRICS, aliases=METRIC_ALIASES),
            help="Distance between rows. Haversine takes latitude and longitude, which it "
            "identifies by name if the columns are named.",
        ),
        "units": Parameter(
            Options("degrees", "radians"),
            None,
            help="For haversine: coordinates in degrees and --eps in meters, or both in radians. "
            "The default is degrees, with an error if the values look like radians.",
        ),
        "n_jobs": N_JOBS,
    }
    _per_row_attributes = ("labels_", "core_mask_", "core_sample_indices_", "components_")

    def __init__(
        self,
        eps: float | None = None,
        *,
        min_samples: int = 5,
        metric: str = "euclidean",
        units: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.units = units
        self.n_jobs = n_jobs

    @rollback_on_error
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the clusters of `X`.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), path or URL
            Any input that `daskcluster.open` accepts.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_rows,), optional
            The weight with which each row counts toward `min_samples`.

        Returns
        -------
        self : DBSCAN
            The fitted estimator.
        """
        self._check_parameters()
        dataset = io.attach_weights(io.open(X), sample_weight)
        metric = make_metric(self.metric, dataset, self.units)
        components = find_radius_components(dataset, metric, self._get_eps(), self.min_samples)
        self.labels_ = dataset.wrap_output(components.labels)
        self.core_mask_ = dataset.wrap_output(components.core_mask)
        self.core_sample_indices_, self.components_ = components.select_core_rows()
        self.n_clusters_ = components.n_clusters
        self.n_core_ = components.core_rows.values.shape[0]
        self.n_noise_ = components.n_noise
        self._set_core_rows(components.core_rows)
        self._set_input_attributes(components.runner)
        self.n_passes_ = components.n_passes
        self._set_coordinate_columns(dataset, metric)
        return self

    def predict(self, X: Any) -> Any:
        """Label each row with the cluster of its nearest core row within `eps`, or as noise.

        A border row near two clusters gets the nearer one here, but the lower label in `labels_`.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), path or URL
            Any input that `daskcluster.open` accepts, with the features of the fit.

        Returns
        -------
        labels : int32 array of shape (n_rows,)
            A lazy Dask array unless `X` is in memory.
        """
        dataset = self._validate_predict_input(X)
        return predict_nearest_core_labels(
            dataset, self._get_core_rows(), self._make_query_metric(dataset), self._get_eps()
        )

    def _check_parameters(self) -> None:
        """Check the parameter table, and that a haversine `eps` is given in plausible units."""
        super()._check_parameters()
        if self.metric != "haversine":
            return
        if self.eps is None:
            raise InputError("metric='haversine' has no default eps. Set eps, in meters.")
        check_eps_units(self._get_eps(), self.units)

    def _get_eps(self) -> float:
        """Return `eps`, or its default."""
        return _DEFAULT_EPS if self.eps is None else float(self.eps)

    def _get_length_scales(self) -> dict[str, float]:
        """Return the parameters that are compared with distances between rows, by name."""
        return {"eps": self._get_eps()}

    def _set_coordinate_columns(self, dataset: Dataset, metric: Metric) -> None:
        """Set `latitude_column_` and `longitude_column_`, or delete those of an earlier fit."""
        for name in ("latitude_column_", "longitude_column_"):
            self.__dict__.pop(name, None)
        if self.metric == "haversine":
            columns: Sequence[Any] = dataset.feature_names or (0, 1)
            ordered_columns = reversed(columns) if metric.longitude_first else columns
            self.latitude_column_, self.longitude_column_ = ordered_columns

    def _make_query_metric(self, dataset: Dataset) -> Metric:
        """Return the metric for new rows, with the fit's column order if they have its names."""
        feature_names = tuple(getattr(self, "feature_names_in_", ()))
        fitted_metric = Metric(
            self.metric,
            longitude_first=feature_names[:1] == (getattr(self, "longitude_column_", None),),
            in_radians=self.units == "radians",
        )
        return make_query_metric(fitted_metric, feature_names, dataset, self.units)

    def _to_cartesian(self, dataset: Dataset) -> Dataset:
        """Convert latitudes and longitudes to three-dimensional points, in meters."""
        return self._make_query_metric(dataset).embed_dataset(dataset)
