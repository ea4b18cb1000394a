"""The search for modes that seeds from a sample have missed, such as those of small groups.

Each *round* collects *candidate* rows, the most isolated ones, in one pass, and derives seeds from
them. A row's isolation is its distance to the nearest known mode or *landmark*, which is one of a
few widely spaced rows of the sample.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskcluster.cluster.density.modes import MeanShiftSolver, ModeCandidates
from daskcluster.cluster.density.seeding import select_seed_rows
from daskcluster.data import Block
from daskcluster.engine import Pass, PassGenerator
from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.kmeans import select_farthest_first
from daskcluster.primitives import NearestCenterIndex, Sample, TopK
from daskcluster.runtime import ProgressStatus

# With heavy tails, every isolated row is a mode. These two limits bound the memory and the passes.
MAX_NEW_MODES = 8192
_MAX_ROUNDS = 8

_MAX_CANDIDATES = 4096  # Rows that one pass collects
_MAX_LANDMARKS = 256


class ReseedingResult(NamedTuple):
    """The modes that were missed, each more than one bandwidth from all other modes."""

    modes: ModeCandidates
    n_seeds: int


class _SearchState(NamedTuple):
    """The seeds found so far, and the row indices of all candidates that have been tried."""

    seeds: np.ndarray
    tried_row_indices: np.ndarray
    is_finished: bool


@dataclass(frozen=True)
class Reseeder:
    """Starts mean shift from rows that are more than one bandwidth from every known mode."""

    sample: Sample
    bandwidth: float
    #: The solver for the density of the sample, and the one for that of all rows.
    sample_solver: MeanShiftSolver
    exact_solver: MeanShiftSolver
    #: The weight that a bin needs to receive a seed. None makes every candidate row a seed.
    min_bin_weight: float | None
    #: Whether the input is in memory.
    in_memory: bool

    def find_missed_modes(self, known_modes: np.ndarray) -> PassGenerator[ReseedingResult]:
        """Return the modes that are not among `known_modes`, from up to `MAX_NEW_MODES` seeds.

        In a large input, rows in the tail of a known mode look isolated on the sample, so every
        round would add seeds. The first round's seeds, which are the most isolated, are therefore
        shifted over all rows immediately. More rounds follow only if one of them reaches a new
        mode, and the seeds of those rounds share a second run.
        """
        landmarks = self._choose_landmarks()
        state = _SearchState(known_modes[:0], np.empty(0, np.int64), is_finished=False)
        state = yield from self._run_round(state, known_modes, landmarks, round_number=1)
        modes = yield from self.exact_solver.fit(state.seeds, known_modes, in_memory=self.in_memory)
        if modes.is_valid.any():
            n_first_seeds = len(state.seeds)
            for round_number in range(2, _MAX_ROUNDS + 1):
                if state.is_finished:
                    break
                state = yield from self._run_round(state, known_modes, landmarks, round_number)
            later_modes = yield from self.exact_solver.fit(
                state.seeds[n_first_seeds:], known_modes, in_memory=self.in_memory
            )
            modes = modes.concatenate(later_modes)
        return ReseedingResult(modes.select_distinct(self.bandwidth), len(state.seeds))

    def _choose_landmarks(self) -> NearestCenterIndex:
        """Return widely spaced rows of the sample, chosen among those that have been seeds."""
        values = select_seed_rows(self.sample, self.bandwidth, self.min_bin_weight)
        indices = select_farthest_first(values, 0, min(_MAX_LANDMARKS, len(values)))
        return NearestCenterIndex(values[indices].astype(np.float64), values.dtype)

    def _run_round(
        self,
        state: _SearchState,
        known_modes: np.ndarray,
        landmarks: NearestCenterIndex,
        round_number: int,
    ) -> PassGenerator[_SearchState]:
        """Return `state` with the seeds from one more pass.

        It is finished if there is no new seed, no untried candidate, or `MAX_NEW_MODES` seeds.
        """
        modes_and_seeds = np.concatenate([known_modes, state.seeds])
        candidates: TopK = yield Pass(
            _select_candidates,
            NearestCenterIndex(modes_and_seeds, self.sample.values.dtype),
            landmarks,
            self.bandwidth,
            state.tried_row_indices,
            min(_MAX_CANDIDATES, MAX_NEW_MODES - len(state.seeds)),
            status=ProgressStatus("Reseeding", round_number),
        )
        new_seeds = self._choose_seeds(candidates, modes_and_seeds)
        seeds = np.concatenate([state.seeds, new_seeds])
        tried_row_indices = np.union1d(state.tried_row_indices, candidates.row_indices)
        has_tried_all = candidates.max_dropped_key == 0
        is_finished = has_tried_all or not len(new_seeds) or len(seeds) == MAX_NEW_MODES
        return _SearchState(seeds, tried_row_indices, is_finished)

    def _choose_seeds(self, candidates: TopK, known_modes: np.ndarray) -> np.ndarray:
        """Return the new modes that `candidates` reach on the density of the sample and themselves.

        Most candidates lie in the tail of a known mode, and are discarded here without a pass.
        """
        candidate_sample = Sample(
            candidates.values, candidates.weights, candidates.row_indices, is_complete=False
        )
        seeds = select_seed_rows(candidate_sample, self.bandwidth, self.min_bin_weight)
        if not len(seeds):
            return seeds
        sample = self.sample
        is_other_row = ~np.isin(sample.row_indices, candidates.row_indices)
        combined = candidate_sample.with_rows(
            sample.values[is_other_row],
            sample.weights[is_other_row],
            sample.row_indices[is_other_row],
        )
        modes = self.sample_solver.fit_on_sample(combined, seeds, known_modes)
        return modes.select_distinct(self.bandwidth / 2).points


def add_modes_to_sample(sample: Sample, modes: ModeCandidates) -> Sample:
    """Return `sample` with a point at each mode, which has the weight of the rows around it.

    Rows near a mode that has no sampled row then converge to it on the sample's density.
    """
    weights = np.maximum(np.exp(modes.log_weights), np.finfo(np.float64).tiny)
    values = as_readonly_contiguous(modes.points.astype(sample.values.dtype))
    row_indices = np.full(len(weights), -1)  # These points are not rows of the input.
    return sample.with_rows(values, weights, row_indices)


def _select_candidates(
    block: Block,
    known_modes: NearestCenterIndex,
    landmarks: NearestCenterIndex,
    bandwidth: float,
    tried_row_indices: np.ndarray,
    n_candidates: int,
) -> TopK:
    """Return the most isolated untried rows that are beyond `bandwidth` from every known mode.

    The key is the distance to the nearest mode or landmark. Landmarks are spread over the sample,
    so the ends of an elongated cluster rank below a small group that is closer to its mode.
    """
    distances = known_modes.compute_distances(block)
    is_eligible = (distances > bandwidth) & ~np.isin(block.get_row_indices(), tried_row_indices)
    keys = np.zeros(len(distances))
    if is_eligible.any():
        landmark_distances = landmarks.compute_distances(block.select_rows(is_eligible))
        keys[is_eligible] = np.minimum(distances[is_eligible], landmark_distances)
    return TopK.from_block(block, keys, n_candidates)
