"""The cache policy of k-means for datasets that do not fit in memory.

A row far from every cluster boundary keeps its label until the centers have moved some distance.
Such rows are evicted from the cache and replaced by their per-cluster sums, which can be updated
exactly for new centers. Lloyd's iteration then reads only the cached rows near a boundary, until
a center moves far enough to invalidate the sums.

Center movement is measured by one number, the *shift*: at shift t, every center j is within
t * radii[j] of its position when the rows were evicted.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from daskcluster.data import Block, EvictedRowSums
from daskcluster.kernels.kmeans import compute_max_safe_shifts
from daskcluster.kernels.statistics import ClusterSums, accumulate_cluster_sums
from daskcluster.primitives.nearest_center import NearestCenterIndex

# Centers with an individual radius. Each costs one more distance computation for every row.
_MAX_FAST_CENTERS = 64
_SHIFT_SAFETY_FACTOR = 1 + 1e-6  # Covers the rounding of the shift.


@dataclass(frozen=True)
class BoundaryRowCache:
    """A `CachePolicy` that keeps the rows whose label is the first to change as centers move.

    Attributes
    ----------
    index : NearestCenterIndex
        The centers for which rows are selected.
    last_update : ndarray of shape (n_clusters, n_features)
        The displacement of each center in the previous iteration.
    """

    index: NearestCenterIndex
    last_update: np.ndarray

    @cached_property
    def radii(self) -> np.ndarray:
        """The distance that each center may move per unit of shift, of shape (n_clusters,).

        Centers that moved far get a larger radius, so that more rows are kept near their
        boundaries. All but the `_MAX_FAST_CENTERS` fastest share one radius, and the two largest
        radii sum to 1.
        """
        update_norms = np.linalg.norm(self.last_update, axis=1)
        radii = update_norms + (update_norms.mean() or 1)  # A stationary center may move again.
        largest_radii = np.sort(radii)[::-1][: _MAX_FAST_CENTERS + 1]
        return np.maximum(radii, largest_radii[-1]) / largest_radii[:2].sum()

    @property
    def shift_per_iteration(self) -> float:
        """The shift that one more update like the last would cause."""
        return self._compute_shift(self.last_update)

    @property
    def evicted_summary_bytes(self) -> int:
        """The size of a block's `EvictedRowSums`: padded residual sums and float64 weights."""
        padded_centers = self.index.padded_centers
        return padded_centers.nbytes + 8 * len(padded_centers)

    def extrapolate(self, shift: float) -> BoundaryRowCache:
        """Return the policy for the centers moved by `shift` along their last update.

        Lloyd's updates change direction slowly, so rows selected for those centers remain valid
        for more iterations than rows selected for the current ones.
        """
        n_iterations = shift / (self.shift_per_iteration or np.inf)
        centers = self.index.centers + self.last_update * n_iterations
        return BoundaryRowCache(NearestCenterIndex(centers, self.index.dtype), self.last_update)

    def evict_rows(self, block: Block, cached_fraction: float) -> Block:
        """Return about `cached_fraction` of the rows, with the sums of the others in `evicted`.

        If rows are evicted, the result has no `valid_mask`, so its `get_row_indices` is invalid.
        """
        values = block.values
        n_rows = len(values)
        n_cached = int(cached_fraction * n_rows) + 1
        if n_cached >= n_rows:
            # Copy the rows, because a view would keep the whole partition in memory.
            return block.select_rows(np.ones(n_rows, bool))

        labels, safe_shifts = compute_max_safe_shifts(values, self.index.packed_centers, self.radii)
        order = np.argpartition(safe_shifts, n_cached)
        is_cached = np.zeros(n_rows, bool)
        is_cached[order[:n_cached]] = True
        max_safe_shift = float(safe_shifts[order[n_cached]])  # The minimum over the evicted rows.

        evicted_weights = np.where(is_cached, 0.0, block.get_weights_or_ones())
        distances = np.empty(n_rows, values.dtype)
        sums = accumulate_cluster_sums(
            values, evicted_weights, labels, self.index.padded_centers, distances
        )
        evicted = EvictedRowSums((self.index.centers, sums), max_safe_shift)
        return replace(block.select_rows(is_cached), valid_mask=None, evicted=evicted)

    def compute_shift_from(self, earlier: BoundaryRowCache) -> float:
        """Return an upper bound on the shift since `earlier`, measured with its radii."""
        if earlier.index.centers.shape != self.index.centers.shape:
            return np.inf
        displacements = self.index.centers - earlier.index.centers
        return earlier._compute_shift(displacements) * _SHIFT_SAFETY_FACTOR

    def _compute_shift(self, displacements: np.ndarray) -> float:
        """Return the smallest shift that covers each center's displacement."""
        return float((np.linalg.norm(displacements, axis=1) / self.radii).max())


def recenter_sums(evicted: EvictedRowSums, centers: np.ndarray) -> ClusterSums:
    """Return the sums of the evicted rows relative to `centers`, assuming unchanged labels.

    If a center has moved, the distortion cannot be derived from the sums and is NaN.
    """
    old_centers, sums = evicted.sums
    displacements = centers - old_centers
    if not displacements.any():
        return sums
    # For a cluster of weight W whose center moves by s, the residual sum r = sum(w (x - c))
    # becomes r' = r - W s, and the inertia falls by 2 s.r - W |s|^2 = s.(r + r').
    residual_sums = sums.residual_sums - sums.weight_in_clusters[:, None] * displacements
    inertia = sums.inertia - np.einsum("ij,ij", displacements, sums.residual_sums + residual_sums)
    return ClusterSums(residual_sums, sums.weight_in_clusters, max(float(inertia), 0.0), np.nan)
