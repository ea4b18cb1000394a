"""The PROCLUS estimator."""

from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from daskcluster.base import (
    POSITIVE_INT,
    RANDOM_STATE,
    CentroidEstimator,
    Interval,
    Parameter,
    ParameterTable,
    with_checkpoint,
)
from daskcluster.cluster.proclus.search import SearchState, SubspaceSearch
from daskcluster.constants import NOISE
from daskcluster.data import Block, Dataset
from daskcluster.engine import (
    Pass,
    PassRunner,
    ResourceEstimate,
    RowMapSpec,
    add_fields,
    open_runner,
)
from daskcluster.errors import InputError
from daskcluster.kernels.proclus import Subspaces, assign_subspaces, sum_deviations
from daskcluster.primitives import draw_seed
from daskcluster.primitives.initialization import choose_init_sample_size, draw_corrected_sample
from daskcluster.runtime import ProgressStatus

_SAMPLE_ROWS_PER_CLUSTER = 256
_MIN_SAMPLE_ROWS = 4096
_MAX_SAMPLE_ROWS = 32_768
_MAX_REFINEMENT_PASSES = 4


class PROCLUS(CentroidEstimator):
    """Projected clustering, in which each cluster is compact in its own subset of the features.

    A row's distance to a cluster is its mean absolute difference from the cluster's medoid, over
    that cluster's dimensions. The medoids and their dimensions are searched on a sample. The
    dimensions are then selected again from all rows until they stop changing, so a fit takes up
    to six passes.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    n_dimensions : int or float, default=2
        The average number of dimensions per cluster, from 1 to n_features. If it is at least 2,
        every cluster has at least two dimensions.
    reach : float, default=3.5
        A cluster's radius, as a multiple of the median distance of its rows. A row outside the
        radius of every cluster is noise. With inf, no row is noise.
    random_state : int, RandomState or Generator, optional
        The seed for sampling and the search. By default, a seed is drawn and stored in `seed_`.

    Attributes
    ----------
    dimensions_ : list of ndarray
        The feature indices of each cluster's dimensions.
    dimension_mask_ : ndarray of shape (n_clusters, n_features)
        True where a feature is one of the cluster's dimensions.
    medoid_indices_ : ndarray of shape (n_clusters,)
        The row indices of the medoids in the input. Rows with missing values are counted.
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The rows at `medoid_indices_`, in float64.
    radii_ : ndarray of shape (n_clusters,)
        The largest distance at which a row can belong to each cluster.
    cluster_weights_ : ndarray of shape (n_clusters,)
        The total sample weight of each cluster.
    labels_ : array of shape (n_rows,)
        The nearest cluster whose radius contains the row, `daskcluster.NOISE` or
        `daskcluster.MISSING`. It is lazy unless the input is in memory.
    distances_ : array of shape (n_rows,)
        Each row's distance to the nearest medoid, including for noise. It is lazy unless the
        input is in memory.
    inertia_ : float
        The weighted sum of distances, including those of noise.
    n_noise_ : int
        The number of noise rows.
    n_passes_ : int
        The number of passes over the input.
    seed_ : int
        The seed that was used.
    n_rows_used_, n_rows_missing_ : int
        The numbers of rows that were used, and that were skipped for missing values.

    Notes
    -----
    Dimensions are compared in the units of the input, so standardize features whose units differ.
    The published algorithm uses the distance to the nearest other medoid as a cluster's radius.
    `reach` replaces that rule, which accepts most uniformly scattered rows.

    References
    ----------
    C. C. Aggarwal, C. Procopiuc, J. L. Wolf, P. S. Yu and J. S. Park, "Fast Algorithms for
    Projected Clustering", SIGMOD, 1999.

    Examples
    --------
    >>> X = np.random.default_rng(0).uniform(0, 100, (400, 6))
    >>> X[:200, :2] /= 50
    >>> X[200:, 4:] /= 50
    >>> model = PROCLUS(n_clusters=2, n_dimensions=2, random_state=0).fit(X)
    >>> sorted(features.tolist() for features in model.dimensions_)
    [[0, 1], [4, 5]]
    """

    _parameter_table: ClassVar[ParameterTable] = {
        "n_clusters": Parameter(POSITIVE_INT, help="Number of clusters."),
        # The integer constraint makes the command line parse "2" as an int, not as a float.
        "n_dimensions": Parameter(
            POSITIVE_INT,
            Interval(float, 1),
            help="Mean number of dimensions per cluster. Each cluster has at least 2, unless "
            "this is below 2.",
        ),
        "reach": Parameter(
            Interval(float, 1, closed="both"),
            help="Radius of a cluster, as a multiple of the median distance to its rows. A row "
            "outside every radius is noise. With inf, there is no noise.",
        ),
        "random_state": RANDOM_STATE,
    }

    metric = "manhattan"
    dimension_mask_: np.ndarray
    radii_: np.ndarray

    def __init__(
        self,
        n_clusters: int = 8,
        n_dimensions: int | float = 2,
        *,
        reach: float = 3.5,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_dimensions = n_dimensions
        self.reach = reach
        self.random_state = random_state

    @with_checkpoint
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Compute the medoids, their dimensions and the labels.

        Parameters
        ----------
        X : array-like, dataframe, path or Rows of shape (n_rows, n_features)
            Any input that `daskcluster.open` accepts.
        y : ignored
        sample_weight : array-like of shape (n_rows,), optional
            The non-negative weight of each row.

        Returns
        -------
        self
        """
        self._check_parameters()
        dataset = self._validate_fit_input(X, sample_weight)
        seed = draw_seed(self.random_state)
        if self.n_dimensions > dataset.n_features:
            raise InputError(
                f"n_dimensions must be at most n_features={dataset.n_features}, "
                f"not {self.n_dimensions!r}."
            )
        sample_size = self._choose_sample_size(dataset)
        with open_runner(dataset, self._estimate_fit_resources(dataset, sample_size)) as runner:
            sample = runner.run_fit(
                draw_corrected_sample(dataset, sample_size, self.n_clusters, seed)
            )
            runner.progress.start_phase(ProgressStatus("Searching the sample"))
            n_total_dimensions = round(self.n_clusters * self.n_dimensions)
            rng = np.random.default_rng(seed)
            search = SubspaceSearch(sample, self.n_clusters, n_total_dimensions, rng)
            state = search.find_best_state()
            medoids = sample.values[state.medoid_indices].astype(np.float64)
            subspaces, sums = self._refine_dimensions(runner, search, state, medoids)
            self._set_centers(medoids, sums.weight_in_clusters, float(sums.inertia), seed)
            self.medoid_indices_ = sample.row_indices[state.medoid_indices]
            self.n_noise_ = int(sums.n_noise)
            self.dimension_mask_ = subspaces.mask
            self.radii_ = subspaces.radii
            self._set_per_row_attributes(runner)
        return self

    @property
    def dimensions_(self) -> list[np.ndarray]:
        """The feature indices of each cluster's dimensions."""
        return [np.flatnonzero(cluster_mask) for cluster_mask in self.dimension_mask_]

    def _refine_dimensions(
        self, runner: PassRunner, search: SubspaceSearch, state: SearchState, medoids: np.ndarray
    ) -> tuple[Subspaces, _SubspaceSums]:
        """Select the dimensions from all rows until stable, or for `_MAX_REFINEMENT_PASSES` passes.

        Return the subspaces of the last pass, and the sums that it computed.
        """
        mask = state.dimension_mask
        for iteration in range(_MAX_REFINEMENT_PASSES):
            if self.reach < np.inf:
                radii = search.compute_median_distances(medoids, mask) * self.reach
            else:  # A median distance of 0 times inf would be NaN.
                radii = np.full(self.n_clusters, np.inf)
            subspaces = Subspaces(medoids, mask, radii)
            status = ProgressStatus("Refining dimensions", iteration + 1)
            sums = runner.run_pass(Pass(_compute_subspace_sums, subspaces, status=status))
            has_rows = sums.weight_in_clusters > 0
            mean_deviations = state.mean_deviations.copy()
            mean_deviations[has_rows] = (
                sums.deviation_sums[has_rows] / sums.weight_in_clusters[has_rows, None]
            )
            mask = search.select_dimensions(mean_deviations)
            if np.array_equal(mask, subspaces.mask):
                break
        return subspaces, sums

    def _get_subspaces(self) -> Subspaces:
        """Return the fitted clusters in the form that the kernels take."""
        return Subspaces(self.cluster_centers_, self.dimension_mask_, self.radii_)

    def _explain_empty_clusters(self, n_nonempty: int) -> str:
        """Return the cause to give in the warning about empty clusters."""
        return "the remaining medoids coincide with theirs in the selected dimensions"

    def _make_label_map(self, dtype: np.dtype, run: int | None = None) -> RowMapSpec:
        """Return the map from a block of `dtype` to each row's label."""
        return RowMapSpec(_find_labels, (self._get_subspaces(),), np.int32)

    def _make_loss_map(self, dtype: np.dtype, run: int | None = None) -> RowMapSpec:
        """Return the map from a block of `dtype` to each row's distance to the nearest medoid."""
        return RowMapSpec(_compute_distances, (self._get_subspaces(),), dtype)

    def _compute_inertia(self, runner: PassRunner) -> float:
        """Return the inertia of the dataset of `runner`, in one pass."""
        status = ProgressStatus("Scoring")
        sums = runner.run_pass(Pass(_compute_subspace_sums, self._get_subspaces(), status=status))
        return float(sums.inertia)

    def _choose_sample_size(self, dataset: Dataset) -> int:
        """Return the size of the search's sample, which is at most the sample size of `KMeans`."""
        size = min(_SAMPLE_ROWS_PER_CLUSTER * self.n_clusters, _MAX_SAMPLE_ROWS)
        size = max(size, _MIN_SAMPLE_ROWS, 2 * self.n_clusters)
        return min(size, choose_init_sample_size(dataset, self.n_clusters))

    def _estimate_fit_resources(self, dataset: Dataset, sample_size: int) -> ResourceEstimate:
        """Estimate the memory and the arithmetic of `fit`."""
        base = self._estimate_base_resources(dataset, sample_size)
        predict = self._estimate_predict_resources(dataset)
        search_bytes = 8 * predict.summary_bytes  # The search states and their temporaries
        return replace(
            predict,
            client_bytes=base.client_bytes + search_bytes,
            sample_bytes=base.sample_bytes,
            output_bytes_per_row=12,  # An int32 label and a float64 distance
        )

    def _estimate_predict_resources(self, dataset: Dataset) -> ResourceEstimate:
        """Estimate the memory and the arithmetic of a pass that assigns rows."""
        float64_row_bytes = 8 * dataset.n_features
        row_overhead_bytes = 64  # Labels, two distances, weights and row indices
        deviation_flops = 8 * dataset.n_features
        search_flops = int(4 * self.n_clusters * self.n_dimensions)
        return ResourceEstimate(
            working_bytes_per_row=float64_row_bytes + row_overhead_bytes,
            # The medoids, the mask and two sums have one row per cluster.
            summary_bytes=4 * self.n_clusters * float64_row_bytes,
            flops_per_row=deviation_flops + search_flops,
        )


class _SubspaceSums(NamedTuple):
    """The summary of a pass that assigns rows to subspaces."""

    #: (n_clusters,): total sample weight, without noise.
    weight_in_clusters: np.ndarray
    #: (n_clusters, n_features): weighted sums of |x - medoid|, without noise.
    deviation_sums: np.ndarray
    inertia: float
    n_noise: int

    def merge(self, other: Self) -> Self:
        """Return the summary of both sets of rows."""
        return add_fields(self, other)


def _find_labels(block: Block, subspaces: Subspaces) -> np.ndarray:
    """Return each row's nearest cluster among those whose radius contains it, or `NOISE`."""
    labels, _, _ = assign_subspaces(block.values, subspaces)
    return labels


def _compute_distances(block: Block, subspaces: Subspaces) -> np.ndarray:
    """Return each row's distance to the nearest medoid, ignoring the radii."""
    _, distances, _ = assign_subspaces(block.values, subspaces.with_infinite_radii())
    return distances


def _compute_subspace_sums(block: Block, subspaces: Subspaces) -> _SubspaceSums:
    """Assign the rows of `block`, and sum their weights and deviations by cluster.

    The inertia includes each noise row's distance to its nearest medoid.
    """
    labels = _find_labels(block, subspaces)
    weight_in_clusters, _, deviation_sums = sum_deviations(
        block.values, block.get_weights_or_ones(), labels, subspaces.medoids
    )
    noise = block.select_rows(labels == NOISE)
    inertia = deviation_sums.mean(axis=1, where=subspaces.mask).sum()
    inertia += np.einsum("i,i", _compute_distances(noise, subspaces), noise.get_weights_or_ones())
    return _SubspaceSums(weight_in_clusters, deviation_sums, inertia, len(noise.values))
