"""A mergeable summary of the k rows with the highest keys, overall or in each group."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskcluster.data import Block

_PREFILTER_STRIDE = 32
_ROW_FIELDS = ("keys", "row_indices", "values", "weights", "groups")


@dataclass(frozen=True)
class TopK:
    """Up to `k` rows with the highest keys. Ties go to the earlier row.

    `from_block` selects among all rows and keeps them in row order. `from_groups` selects `k` rows
    in each group and sorts them by group, then by descending key. To select the lowest keys,
    negate them. An optional field that was not given has length 0.

    Attributes
    ----------
    k : int
    keys, row_indices : ndarray of shape (n_selected,)
    values : ndarray of shape (n_selected, n_features), optional
    weights : ndarray of shape (n_selected,), optional
        The rows' `sample_weight`, or ones. Only `from_block` sets it.
    groups : ndarray of shape (n_selected,), optional
        Non-negative integers. Only `from_groups` sets it.
    is_grouped : bool
    max_dropped_key : float
        The highest key that was not selected, or 0 if there is none. It is not tracked for groups.
    """

    k: int
    keys: np.ndarray
    row_indices: np.ndarray
    values: np.ndarray
    weights: np.ndarray
    groups: np.ndarray
    is_grouped: bool
    max_dropped_key: float = 0.0

    @classmethod
    def from_block(cls, block: Block, keys: np.ndarray, k: int, quota: int | None = None) -> Self:
        """Select the rows of `block` with the highest non-negative `keys`, of shape (n_rows,).

        A row whose key or weight is 0 is never selected. The block contributes at most `quota`
        rows, by default `k`; with a lower quota, check `max_dropped_key` after merging.
        """
        sample_weight = block.sample_weight
        if sample_weight is not None:
            keys = np.where(sample_weight > 0, keys, 0)
        selected, max_dropped_key = _select_highest(keys, quota or k)
        return cls(
            k,
            keys=keys[selected],
            row_indices=block.get_row_indices()[selected],
            values=block.values[selected],
            weights=np.ones(len(selected)) if sample_weight is None else sample_weight[selected],
            groups=np.empty(0, np.intp),
            is_grouped=False,
            max_dropped_key=max_dropped_key,
        )

    @classmethod
    def from_groups(
        cls,
        k: int,
        keys: np.ndarray,
        groups: np.ndarray,
        row_indices: np.ndarray,
        values: np.ndarray | None = None,
    ) -> Self:
        """Select the `k` rows with the highest `keys`, of any sign, in each group.

        The arrays have one entry for each row. Rows with equal group and key must be in row order.
        """
        omitted = np.empty(0)
        values = omitted if values is None else values
        candidates = cls(k, keys, row_indices, values, omitted, groups, is_grouped=True)
        return candidates.take(_select_highest_by_group(keys, groups, k))

    def merge(self, other: Self) -> Self:
        """Return the top rows of both summaries. The rows of `other` must be the later ones."""
        keys = np.concatenate([self.keys, other.keys])
        if self.is_grouped:
            candidates = self._concatenate(other)
            return candidates.take(_select_highest_by_group(keys, candidates.groups, self.k))
        # Select before concatenating, so that at most k rows of `values` are copied at a time.
        selected, max_dropped_key = _select_highest(keys, self.k)
        n_left = np.searchsorted(selected, len(self.keys))
        left = self.take(selected[:n_left])
        right = other.take(selected[n_left:] - len(self.keys))
        max_dropped_key = max(max_dropped_key, self.max_dropped_key, other.max_dropped_key)
        return replace(left._concatenate(right), max_dropped_key=max_dropped_key)

    def take(self, indices: np.ndarray) -> Self:
        """Return the entries at `indices`, which are positions or a boolean mask."""
        positions = np.flatnonzero(indices) if indices.dtype == bool else indices
        arrays = {name: getattr(self, name) for name in _ROW_FIELDS}
        taken = {
            name: array.take(positions, axis=0) for name, array in arrays.items() if len(array)
        }
        return replace(self, **taken)

    @property
    def ranks(self) -> np.ndarray:
        """The position of each entry within its group, 0 for the highest key. Needs `groups`."""
        return _compute_ranks(self.groups)

    def split_by_group(self, n_groups: int) -> list[np.ndarray]:
        """Return the `row_indices` of each of the groups 0 to `n_groups` - 1."""
        return np.split(self.row_indices, np.searchsorted(self.groups, np.arange(1, n_groups)))

    def _concatenate(self, other: Self) -> Self:
        """Return the entries of `self` followed by those of `other`, without selecting."""
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(other, name)])
            for name in _ROW_FIELDS
        }
        return replace(self, **arrays)


def _select_highest(keys: np.ndarray, k: int) -> tuple[np.ndarray, float]:
    """Return the sorted indices of the `k` highest positive keys, and the highest other key."""
    has_dropped_keys = np.count_nonzero(keys) > k
    threshold = float(np.partition(keys, -k - 1)[-k - 1]) if has_dropped_keys else 0.0
    selected = np.flatnonzero(keys > threshold)
    if len(selected) < k and threshold > 0:
        tied = np.flatnonzero(keys == threshold)
        selected = np.union1d(selected, tied[: k - len(selected)])
    return selected, threshold


def _select_highest_by_group(keys: np.ndarray, groups: np.ndarray, k: int) -> np.ndarray:
    """Return the indices of each group's `k` highest keys, by group and then descending key."""
    if len(keys) > _PREFILTER_STRIDE * k:
        candidates = _prefilter_by_group(keys, groups, k)
        order = candidates[np.lexsort((-keys[candidates], groups[candidates]))]
    else:
        order = np.lexsort((-keys, groups))
    return order[_compute_ranks(groups[order]) < k]


def _prefilter_by_group(keys: np.ndarray, groups: np.ndarray, k: int) -> np.ndarray:
    """Return the sorted indices of a superset of each group's `k` highest keys.

    A group's k-th highest key in a strided subsample is a lower bound on its k-th highest key
    overall, and excludes most rows without sorting them.
    """
    strided_keys = keys[::_PREFILTER_STRIDE]
    strided_groups = groups[::_PREFILTER_STRIDE]
    top = _select_highest_by_group(strided_keys, strided_groups, k)
    kth_highest = top[_compute_ranks(strided_groups[top]) == k - 1]
    thresholds = np.full(int(groups.max()) + 1, -np.inf)
    thresholds[strided_groups[kth_highest]] = strided_keys[kth_highest]
    return np.flatnonzero(keys >= thresholds.take(groups))


def _compute_ranks(sorted_groups: np.ndarray) -> np.ndarray:
    """Return the position of each entry among the consecutive entries of its group."""
    return np.arange(len(sorted_groups)) - np.searchsorted(sorted_groups, sorted_groups)
