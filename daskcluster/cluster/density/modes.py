"""The mean shift iteration, which moves seeds (initial points) to the modes of a kernel density."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree

from daskcluster.cluster.density.smoothing import (
    estimate_kernel_sum_resources,
    make_kernel_sum_pass,
)
from daskcluster.data import Block
from daskcluster.engine import PassGenerator, open_runner
from daskcluster.errors import RangeError
from daskcluster.kernels.density import KernelSpec
from daskcluster.primitives import NearestCenterIndex, Sample
from daskcluster.runtime import ProgressStatus

_SHIFT_TOLERANCE = 1e-3  # In bandwidths, as in scikit-learn
_MIN_SEEDS_FOR_TREE = 48  # With fewer, a k-d tree costs more to build than it saves in one pass.


class ModeCandidates(NamedTuple):
    """The points at which seeds have stopped. Several of them may belong to one mode."""

    #: (n_candidates, n_features)
    points: np.ndarray
    #: (n_candidates,): the log of the kernel-weighted sum of the sample weights around each point.
    #: It is -inf if no row was within the kernel's support, or if the seed was discarded.
    log_weights: np.ndarray
    n_iter: int
    converged: bool

    @property
    def is_valid(self) -> np.ndarray:
        """A mask of the candidates that have rows around them and were not discarded."""
        return self.log_weights > -np.inf

    def select_distinct(self, radius: float) -> ModeCandidates:
        """Return the valid candidates, densest first, after non-maximum suppression.

        A candidate is dropped if it is within `radius` of a denser one that was kept.
        """
        points = self.points[self.is_valid]
        log_weights = self.log_weights[self.is_valid]
        # As in scikit-learn, ties are broken by the coordinates, in descending order.
        order = np.lexsort((*points.T[::-1], log_weights))[::-1]
        points = points[order]
        log_weights = log_weights[order]
        tree = KDTree(points)
        is_suppressed = np.zeros(len(points), bool)
        selected = []
        for index in range(len(points)):
            if not is_suppressed[index]:
                selected.append(index)
                is_suppressed[tree.query_ball_point(points[index], radius)] = True
        return self._replace(points=points[selected], log_weights=log_weights[selected])

    def concatenate(self, other: Self) -> ModeCandidates:
        """Return the candidates of both runs."""
        return ModeCandidates(
            np.concatenate([self.points, other.points]),
            np.concatenate([self.log_weights, other.log_weights]),
            max(self.n_iter, other.n_iter),
            self.converged and other.converged,
        )


@dataclass(frozen=True)
class MeanShiftSolver:
    """Moves each seed to the kernel-weighted mean around it. One pass shifts all seeds once."""

    kernel: KernelSpec
    max_iter: int

    def fit(
        self, seeds: np.ndarray, known_modes: np.ndarray | None = None, *, in_memory: bool
    ) -> PassGenerator[ModeCandidates]:
        """Shift `seeds` until they converge, at most `max_iter + 1` times as in scikit-learn.

        A seed that comes within one bandwidth of `known_modes` is discarded. `in_memory` says that
        the rows are in memory, so that each block's tree can be reused by later passes.
        Raise `RangeError` if the sums overflow.
        """
        known_index = None
        if known_modes is not None:
            known_index = NearestCenterIndex(known_modes, np.dtype(np.float64))
        points = seeds.astype(np.float64)
        log_weights = np.full(len(seeds), -np.inf)
        active = np.arange(len(seeds))
        n_shifts = 0
        while len(active) and n_shifts <= self.max_iter:
            n_shifts += 1
            sums = yield make_kernel_sum_pass(
                points[active],
                self.kernel,
                ProgressStatus("Shifting seeds", n_shifts, "seeds", len(active)),
                with_shifts=True,
                sort_points=in_memory or len(active) >= _MIN_SEEDS_FOR_TREE,
            )
            if not (np.isfinite(sums.weight_sums).all() and np.isfinite(sums.shift_sums).all()):
                raise RangeError.overflow("weighted sums of rows")
            shifts = sums.get_mean_shifts()
            points[active] += shifts
            log_weights[active] = sums.get_log_sums()
            is_moving = self.exceeds_tolerance(shifts)
            if known_index is not None:
                distances = known_index.compute_distances(Block.from_array(points[active]))
                is_known = distances <= math.sqrt(self.kernel.squared_bandwidth)
                log_weights[active[is_known]] = -np.inf
                is_moving &= ~is_known
            active = active[is_moving]
        # scikit-learn's `n_iter_` does not count the last shift.
        return ModeCandidates(points, log_weights, n_shifts - 1, converged=len(active) == 0)

    def fit_on_sample(
        self, sample: Sample, seeds: np.ndarray, known_modes: np.ndarray | None = None
    ) -> ModeCandidates:
        """Shift `seeds` to the modes of the density of `sample`, without a pass over the input.

        A seed that comes within one bandwidth of `known_modes` is discarded.
        """
        n_seeds, n_features = seeds.shape
        estimate = estimate_kernel_sum_resources(n_features, n_seeds, with_shifts=True)
        with open_runner(sample.dataset, estimate, nested=True) as runner:
            return runner.run_fit(self.fit(seeds, known_modes, in_memory=True))

    def exceeds_tolerance(self, shifts: np.ndarray) -> np.ndarray:
        """Return a mask of the rows of `shifts` that are too long to count as converged."""
        return np.square(shifts).sum(axis=1) > _SHIFT_TOLERANCE**2 * self.kernel.squared_bandwidth
