"""A sparse contingency table of two labelings, computed in one pass."""

from typing import NamedTuple, Self

import numpy as np

from daskcluster.constants import MIB
from daskcluster.data import Block, Dataset
from daskcluster.engine import Pass, ResourceEstimate, open_runner
from daskcluster.errors import MemoryLimitError
from daskcluster.runtime import ProgressStatus, open_context

_BYTES_PER_ENTRY = 200  # For each nonzero entry, summed over the tables that are held at once.
_WORKING_BYTES_PER_ROW = 6 * 8  # The int64 pair codes, and the arrays that sort or count them.
_MAX_BUDGET_FRACTION = 0.25
_MAX_DENSE_ENTRIES_PER_ROW = 2  # A block with a larger table counts by sorting.


class ContingencyTable(NamedTuple):
    """The nonzero entries of a table of shape (n_classes, n_clusters).

    `classes` and `clusters` can include labels that no row has.
    """

    classes: np.ndarray  #: Sorted values of the first labeling.
    clusters: np.ndarray  #: Sorted values of the second labeling.
    flat_indices: np.ndarray  #: (n_entries,): sorted indices into the table in C order.
    counts: np.ndarray  #: (n_entries,)
    max_entries: int  #: The number of entries that fit in memory.

    def get_coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the index into `classes` and the index into `clusters` of each entry."""
        return np.divmod(self.flat_indices, len(self.clusters))

    def merge(self, other: Self) -> ContingencyTable:
        """Return the sum of both tables, or raise MemoryLimitError beyond `max_entries`."""
        classes = np.union1d(self.classes, other.classes)
        clusters = np.union1d(self.clusters, other.clusters)
        flat_indices = np.concatenate(
            [self._reindex(classes, clusters), other._reindex(classes, clusters)]
        )
        order = np.argsort(flat_indices, kind="stable")
        flat_indices = flat_indices[order]
        counts = np.concatenate([self.counts, other.counts])[order]
        first_occurrences = np.flatnonzero(np.diff(flat_indices, prepend=-1))
        if len(first_occurrences) > self.max_entries:
            raise MemoryLimitError(
                f"The labels occur in over {self.max_entries:,} different pairs, which do not fit "
                "in memory. Raise daskcluster.memory-limit (--memory-limit)."
            )
        return ContingencyTable(
            classes,
            clusters,
            flat_indices[first_occurrences],
            np.add.reduceat(counts, first_occurrences),
            self.max_entries,
        )

    def _reindex(self, classes: np.ndarray, clusters: np.ndarray) -> np.ndarray:
        """Return the entries' flat indices in a table over these supersets of the labels."""
        class_indices, cluster_indices = self.get_coordinates()
        class_indices = np.searchsorted(classes, self.classes)[class_indices]
        cluster_indices = np.searchsorted(clusters, self.clusters)[cluster_indices]
        return class_indices * len(clusters) + cluster_indices


def count_label_pairs(dataset: Dataset) -> ContingencyTable:
    """Count the rows with each pair of labels. A single labeling is paired with itself."""
    with open_context() as context:
        available_bytes = context.memory.measure_budget().available_bytes
        max_table_bytes = max(int(_MAX_BUDGET_FRACTION * available_bytes), MIB)
        estimate = ResourceEstimate(
            working_bytes_per_row=_WORKING_BYTES_PER_ROW,
            client_bytes=min(max_table_bytes, dataset.n_rows * _BYTES_PER_ENTRY),
        )
        max_entries = max_table_bytes // _BYTES_PER_ENTRY
        status = ProgressStatus("Counting label pairs")
        with open_runner(dataset, estimate, use_cache=False) as runner:
            return runner.run_pass(Pass(_count_block, max_entries, status=status))


def _count_block(block: Block, max_entries: int) -> ContingencyTable:
    """Return the table of a block's first and last labeling."""
    labels_true = block.labels[0]
    labels_pred = block.labels[-1]
    classes = labels_true.categories
    clusters = labels_pred.categories
    pair_codes = np.multiply(labels_true.codes, len(clusters), dtype=np.int64)
    pair_codes += labels_pred.codes
    if len(classes) * len(clusters) > _MAX_DENSE_ENTRIES_PER_ROW * len(pair_codes):
        flat_indices, counts = np.unique(pair_codes, return_counts=True)
    else:
        dense_counts = np.bincount(pair_codes)
        flat_indices = np.flatnonzero(dense_counts)
        counts = dense_counts[flat_indices]
    return ContingencyTable(classes, clusters, flat_indices, counts, max_entries)
