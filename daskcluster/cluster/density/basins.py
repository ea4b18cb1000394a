"""Labels by basin of attraction: the mode to which a row converges on the density of a sample.

Running mean shift from a row costs thousands of times as much as finding its nearest neighbor. It
therefore runs once from each sampled row, which becomes a *reference point*. Any other row takes
the label of its nearest reference point if it is within that point's *safe radius*, and runs mean
shift itself otherwise.
"""

import functools
from dataclasses import dataclass

import numpy as np

from daskcluster.cluster.density.modes import MeanShiftSolver
from daskcluster.data import Block
from daskcluster.engine import map_ranges
from daskcluster.kernels.density import MomentTree, build_moment_tree, compute_kernel_sums
from daskcluster.primitives import NearestCenterIndex, Sample
from daskcluster.primitives.proximity import compute_distances_to_other_groups, compute_self_knn

_SAFE_RADIUS_FRACTION = 0.4  # Of the distance to the nearest reference point of another basin
_N_INTERIOR_NEIGHBORS = 12  # A point is in a basin's interior if this many neighbors are in it.
_CAPTURE_RADIUS = 0.25  # In bandwidths. A point this close to a mode is assumed to converge to it.


@dataclass(frozen=True)
class SampleModeAssigner:
    """Assigns points to `modes` by running `solver` on the density of a weighted sample."""

    values: np.ndarray
    weights: np.ndarray
    modes: np.ndarray
    solver: MeanShiftSolver

    @functools.cached_property
    def _tree(self) -> MomentTree:
        """The sample as a tree for kernel sums."""
        return build_moment_tree(self.values, self.weights)

    def find_labels(self, start_points: np.ndarray) -> np.ndarray:
        """Return the index of the mode that is nearest to where each point converges."""
        kernel = self.solver.kernel
        squared_capture_radius = _CAPTURE_RADIUS**2 * kernel.squared_bandwidth
        points = start_points.astype(np.float64)
        mode_index = NearestCenterIndex(self.modes, points.dtype)
        active = np.arange(len(points))
        for _ in range(self.solver.max_iter + 1):
            distances = mode_index.compute_distances(Block.from_array(points[active]))
            active = active[distances**2 > squared_capture_radius]
            sums = compute_kernel_sums(self._tree, points[active], kernel, with_shifts=True)
            shifts = sums.get_mean_shifts()
            points[active] += shifts
            active = active[self.solver.exceeds_tolerance(shifts)]
            if not len(active):
                break
        return mode_index.find_labels(Block.from_array(points))


def compute_sample_basins(
    sample: Sample, assigner: SampleModeAssigner
) -> tuple[np.ndarray, np.ndarray]:
    """Return the label and the safe radius of each row of `sample`.

    The radius is 0 near the boundary of a basin. It is 0 everywhere if the sample is complete, so
    that every label is exact.
    """
    values = sample.values
    label_parts = map_ranges(
        lambda rows: assigner.find_labels(values[rows]), len(values), label="Finding basins"
    )
    labels = np.concatenate(label_parts)
    if sample.is_complete:
        return labels, np.zeros(len(values))
    _, neighbors = compute_self_knn(values, _N_INTERIOR_NEIGHBORS + 1)  # Including the row itself
    is_interior = (labels[neighbors] == labels[:, None]).all(axis=1)
    _, consecutive_labels = np.unique(labels, return_inverse=True)
    distances = compute_distances_to_other_groups(values, consecutive_labels)
    return labels, np.where(is_interior, _SAFE_RADIUS_FRACTION * distances, 0)


def find_basin_labels(
    block: Block,
    reference_index: NearestCenterIndex,
    reference_labels: np.ndarray,
    safe_radii: np.ndarray,
    assigner: SampleModeAssigner,
) -> np.ndarray:
    """Return the mode of each row of `block`, given the results of `compute_sample_basins`."""
    nearest = reference_index.find_labels(block)
    labels = reference_labels.take(nearest)
    distances = reference_index.compute_distances(block, nearest)
    ambiguous = np.flatnonzero(distances > safe_radii.take(nearest))
    if len(ambiguous):
        labels[ambiguous] = assigner.find_labels(block.values[ambiguous])
    return labels
