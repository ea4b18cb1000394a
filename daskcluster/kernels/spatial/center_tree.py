"""Find the nearest of many centers in few dimensions, with a k-d tree over the centers."""

from typing import NamedTuple, Self

import numpy as np

from daskcluster.kernels.metric_codes import EUCLIDEAN
from daskcluster.kernels.simd import PACKET_LANES
from daskcluster.kernels.spatial.kdtree import KDTree, build_kdtree
from daskcluster.kernels.spatial.query_packet import RadiusPredicate, make_query_packet
from daskcluster.kernels.spatial.radius_queries import update_nearest_labels

_BREAK_EVEN_CENTERS = 192  # Times 2**n_features.

# Limits and size of the trial in CenterTree.build_if_faster.
_MIN_TRIAL_CENTERS = 512
_MAX_TRIAL_FEATURES = 12
_TRIAL_PACKETS = 8
# A brute-force comparison with one center costs in proportion to the rows' itemsize. In the same
# unit, this is the cost of a comparison in the tree.
_TREE_COMPARISON_COST = 18

# Squared distances beyond these may have overflowed or underflowed.
_MAX_SQUARED_DISTANCE = 1e300
_MIN_SQUARED_DISTANCE = 1e-300


def should_use_center_tree(n_centers: int, n_features: int) -> bool:
    """Return whether a tree beats brute force even on unclustered rows, its worst case."""
    return n_centers >= _BREAK_EVEN_CENTERS * 2**n_features


def estimate_center_tree_bytes_per_row(n_features: int) -> int:
    """Return the temporary memory that a search needs for each row."""
    row_copy_bytes = 12 * n_features  # The float64 transpose, a gathered copy, and node bounds.
    index_and_result_bytes = 96
    return row_copy_bytes + index_and_result_bytes


class CenterTree(NamedTuple):
    """A k-d tree over centers. Ties between centers go to the smallest label."""

    tree: KDTree
    labels: np.ndarray  # (n_centers,) float64: the center index of each point of the tree

    @classmethod
    def from_centers(cls, centers: np.ndarray) -> Self:
        """Build the tree from `centers` of shape (n_centers, n_features)."""
        tree, order = build_kdtree(np.array(centers.T, np.float64, order="C"))
        return cls(tree, order.astype(np.float64))

    @classmethod
    def build_if_faster(cls, centers: np.ndarray, dtype: np.dtype) -> Self | None:
        """Return the tree if it would beat brute force on many rows of `dtype`, or else None.

        The cost is estimated from a trial search with some of the centers as queries, which assumes
        that the rows are distributed like the centers. Few centers or many features give None.
        """
        n_centers, n_features = centers.shape
        if n_centers < _MIN_TRIAL_CENTERS or n_features > _MAX_TRIAL_FEATURES:
            return None
        center_tree = cls.from_centers(centers)
        tree = center_tree.tree
        packet_starts = np.linspace(0, n_centers - PACKET_LANES, _TRIAL_PACKETS).astype(int)
        query_indices = np.add.outer(packet_starts, np.arange(PACKET_LANES)).ravel()
        packet = make_query_packet(tree, RadiusPredicate(np.inf, EUCLIDEAN))
        nearest, labels, second = np.full((3, n_centers), np.inf)
        n_visited = update_nearest_labels(
            packet, center_tree.labels, tree.points, query_indices, nearest, labels, second
        )
        tree_cost = _TREE_COMPARISON_COST * n_visited
        brute_force_cost = dtype.itemsize * n_centers * _TRIAL_PACKETS
        return center_tree if tree_cost < brute_force_cost else None

    def find_labels(self, values: np.ndarray, metric_code: int) -> np.ndarray:
        """Return the int32 index of the nearest center to each row of `values`."""
        order, sorted_labels, _, _ = self._search(values, metric_code, find_second=False)
        labels = np.empty(len(values), np.int32)
        labels[order] = sorted_labels
        return labels

    def update_labels(
        self,
        values: np.ndarray,
        row_indices: np.ndarray,
        labels: np.ndarray,
        bound_gaps: np.ndarray,
    ) -> None:
        """Write the Euclidean `labels` and `bound_gaps` of the rows `row_indices`.

        A bound gap is a lower bound on the distance to the second-nearest center minus the distance
        to the nearest. Where it is 0, another order of summation could give another label.
        """
        order, sorted_labels, nearest, second = self._search(
            values.take(row_indices, axis=0), EUCLIDEAN, find_second=True
        )
        finfo = np.finfo(bound_gaps.dtype)
        rounding_factor = 1 - 16 * float(finfo.eps)
        lower_bounds = np.sqrt(np.minimum(second, _MAX_SQUARED_DISTANCE)) * rounding_factor
        gaps = lower_bounds - np.sqrt(nearest + _MIN_SQUARED_DISTANCE) - float(finfo.tiny)
        sorted_rows = row_indices[order]
        labels[sorted_rows] = sorted_labels
        bound_gaps[sorted_rows] = np.clip(gaps, 0, finfo.max)

    def _search(
        self, values: np.ndarray, metric_code: int, *, find_second: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return a permutation of the rows, and their labels and two smallest reduced distances.

        The last three arrays are in the order of the permutation. Without `find_second`, the last
        one is all zeros.
        """
        n_rows = len(values)
        queries = np.array(values.T, np.float64, order="C")
        # Only the order of this tree is used: it puts nearby rows in the same packet.
        order = build_kdtree(queries)[1]
        labels, nearest, second = np.full((3, n_rows), np.inf)
        if not find_second:
            second[:] = 0
        packet = make_query_packet(self.tree, RadiusPredicate(np.inf, metric_code))
        update_nearest_labels(
            packet, self.labels, queries, np.arange(n_rows), nearest, labels, second
        )
        return order, labels, nearest, second
