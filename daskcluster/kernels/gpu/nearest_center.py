"""The assignment step of k-means on one block of rows in device memory."""

from typing import cast

import numpy as np
import torch

from daskcluster.kernels.gpu.arrays import DeviceRows, DeviceSum, TieBreaker
from daskcluster.kernels.gpu.cluster_sums import sum_cluster_residuals
from daskcluster.kernels.gpu.device import use_stream
from daskcluster.kernels.gpu.double_precision import (
    TranslatedCenters,
    compare_two_candidates,
    rank_undecided_rows,
)
from daskcluster.kernels.gpu.half_precision import UNDECIDED, Ranking, rank_centers
from daskcluster.kernels.gpu.transfer import download, get_torch_dtype, upload
from daskcluster.kernels.gpu.unit_vectors import choose_frame, decompose_vectors
from daskcluster.kernels.statistics import ClusterSums

_GAP_SLACK = 2.0**-20  # Covers the rounding of a distance, and of a bound gap to float32.


class DeviceCenters:
    """Centers on the device, which threads can share.

    A search tries three precisions in turn, each on the rows that the previous one could not
    decide: float16 bounds, float64 on the device, and `break_ties` on the host.

    In the `ClusterSums` that the methods return, `residual_sums` is a `DeviceSum`.
    """

    def __init__(self, centers: np.ndarray) -> None:
        with use_stream():
            self._centers = upload(centers).double()
            origin = choose_frame(self._centers).origin
            self._translated = TranslatedCenters.from_centers(self._centers, origin)

    def find_labels(self, rows: DeviceRows, break_ties: TieBreaker) -> np.ndarray:
        """Return the int32 index of each row's nearest center."""
        with use_stream():
            return download(self._rank(rows, break_ties).labels)

    def compute_sums(
        self, rows: DeviceRows, sample_weight: np.ndarray | None, break_ties: TieBreaker
    ) -> ClusterSums:
        """Return the sums of the rows about their nearest centers."""
        with use_stream():
            sums, _ = self._sum_rows(rows, sample_weight, self._rank(rows, break_ties).labels)
            return sums

    def assign(
        self, rows: DeviceRows, sample_weight: np.ndarray | None, break_ties: TieBreaker
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, ClusterSums]:
        """Return each row's label, distance and bound gap, and the sums as `compute_sums` does."""
        with use_stream():
            ranking = self._rank(rows, break_ties)
            sums, distances = self._sum_rows(rows, sample_weight, ranking.labels)
            bound_gaps = ranking.second_distances * (1 - _GAP_SLACK) - distances * (1 + _GAP_SLACK)
            bound_gaps = bound_gaps.nan_to_num(nan=0).clamp(0, float(np.finfo(rows.dtype).max))
            return (
                download(ranking.labels),
                download(distances.to(get_torch_dtype(rows.dtype))),
                download(bound_gaps.to(get_torch_dtype(rows.dtype))),
                sums,
            )

    def sum_labeled_rows(
        self, rows: DeviceRows, sample_weight: np.ndarray | None, labels: np.ndarray
    ) -> tuple[np.ndarray, ClusterSums]:
        """Return each row's distance to the center of its label, and the sums about the centers."""
        with use_stream():
            sums, distances = self._sum_rows(rows, sample_weight, upload(labels))
            return download(distances.to(get_torch_dtype(rows.dtype))), sums

    def _rank(self, rows: DeviceRows, break_ties: TieBreaker) -> Ranking:
        """Return a ranking whose labels are all final."""
        frame, unit_rows = rows.half_precision_form
        ranking = rank_centers(unit_rows, decompose_vectors(self._centers, frame), frame.scale)
        compare_two_candidates(ranking, rows.tensor, self._centers)
        undecided = torch.nonzero(ranking.second_labels == UNDECIDED.value)[:, 0]
        if len(undecided) > 0:
            undecided = rank_undecided_rows(ranking, undecided, rows.tensor, self._translated)
        if len(undecided) > 0:
            rows.label_on_host(undecided, break_ties, ranking.labels)
        return ranking

    def _sum_rows(
        self, rows: DeviceRows, sample_weight: np.ndarray | None, labels: torch.Tensor
    ) -> tuple[ClusterSums, torch.Tensor]:
        """Return the cluster sums for `labels`, and each row's float64 distance."""
        weights = rows.get_weights(sample_weight)
        residuals = sum_cluster_residuals(rows.tensor, weights, labels, self._centers)
        distances = residuals.squared_distances.sqrt()
        objectives = (torch.stack([residuals.squared_distances, distances]) * weights).sum(dim=1)
        inertia, distortion = objectives.tolist()
        residual_sums = cast(np.ndarray, DeviceSum(residuals.residual_sums))
        weight_in_clusters = download(residuals.weight_in_clusters)
        return ClusterSums(residual_sums, weight_in_clusters, inertia, distortion), distances
