"""Find the rows whose label may have changed after the centers moved.

By the triangle inequality, a row's bound gap (see `distance.nearest_center`) decreases by at most
the shift of its own center plus the largest shift of another (Hamerly, 2010). Among many centers, a
few always move far and would exhaust every gap. So the rows can first be compared with those *fast
centers* directly, and their gaps then lose only the largest shift among the others.
"""

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.distance import PackedCenters, find_nearest_with_bounds, pack_centers
from daskcluster.kernels.jit import kernel
from daskcluster.kernels.spatial import should_use_center_tree

_ROUNDING_TOLERANCE = 2.0**-22  # Relative. It covers the rounding of a float32.

# The cost model of _select_fast_centers, in comparisons of a row with a center.
_ROW_LOAD_COST = 24
_MIN_SEARCH_PRODUCTS = 2**24  # A full search with fewer multiplications is not worth avoiding.
_FAST_FRACTIONS = 2.0 ** np.arange(-7, -0.4, 0.5)  # The fractions of the centers that it tries.
_SAMPLE_ROWS = 256


def update_hamerly_bounds(
    values: np.ndarray,
    old_centers: np.ndarray,
    packed: PackedCenters,
    labels: np.ndarray,
    distances: np.ndarray,
    bound_gaps: np.ndarray,
) -> np.ndarray:
    """Update `labels` and `bound_gaps` in place for the move from `old_centers` to `packed`.

    `old_centers` comes from `pad_centers`, and `distances` has each row's distance to its old
    center. Return the indices of the rows that need a full search; their entries are not valid.
    """
    stale_rows = np.empty(len(labels), np.intp)
    displacements = packed.centers_float64 - old_centers
    shifts = np.sqrt(np.einsum("ij,ij->i", displacements, displacements))
    fast_centers = _select_fast_centers(shifts, labels, bound_gaps, values.shape[1])
    if not len(fast_centers):
        n_stale = _decrease_bound_gaps(labels, bound_gaps, shifts, stale_rows)
        return stale_rows[:n_stale]

    fast_labels, fast_gaps, fast_bounds = find_nearest_with_bounds(
        values, pack_centers(packed.centers[fast_centers], values.dtype)
    )
    shifts[fast_centers] = -1
    n_stale = _combine_with_fast_centers(
        labels,
        distances,
        bound_gaps,
        shifts,
        shifts.max(),
        fast_centers,
        fast_labels,
        fast_gaps,
        fast_bounds,
        stale_rows,
    )
    return stale_rows[:n_stale]


def _select_fast_centers(
    shifts: np.ndarray, labels: np.ndarray, bound_gaps: np.ndarray, n_features: int
) -> np.ndarray:
    """Return the indices of the centers with the largest shifts, possibly none.

    Their number minimizes the estimated cost for a sample of the rows.
    """
    n_centers = len(shifts)
    n_rows = len(labels)
    if (
        n_centers < 2 * _ROW_LOAD_COST
        or n_rows * n_centers * n_features < _MIN_SEARCH_PRODUCTS
        or should_use_center_tree(n_centers, n_features)
    ):
        return np.empty(0, np.intp)
    order = np.argsort(-shifts)
    fast_counts = np.append(0, n_centers * _FAST_FRACTIONS).astype(int)
    sample = slice(None, None, n_rows // _SAMPLE_ROWS + 1)
    max_slow_shifts = shifts[order[fast_counts], None]
    gap_losses = max_slow_shifts + np.minimum(shifts[labels[sample]], max_slow_shifts)
    # A partial loss counts as a partial search, because it brings the row's next search forward.
    with np.errstate(all="ignore"):
        search_fractions = np.fmin(np.square(gap_losses / bound_gaps[sample]), 1).mean(axis=1)
    fast_search_costs = np.where(fast_counts > 0, fast_counts + _ROW_LOAD_COST, 0)
    costs = fast_search_costs + search_fractions * (n_centers + _ROW_LOAD_COST)
    return order[: fast_counts[costs.argmin()]]


@kernel
def _decrease_bound_gaps(
    labels: np.ndarray, bound_gaps: np.ndarray, shifts: np.ndarray, stale_rows: np.ndarray
) -> int:
    """Subtract from each row's gap the shift of its center and the largest shift of another.

    Write the rows whose gap is no longer positive to `stale_rows`, and return their number.
    `shifts` is overwritten.
    """
    max_shift = second_shift = 0.0
    for shift in shifts:
        second_shift = max(second_shift, min(max_shift, shift))
        max_shift = max(max_shift, shift)
    gap_losses = shifts
    for center in range(len(shifts)):
        gap_losses[center] += second_shift if shifts[center] == max_shift else max_shift
    n_stale = 0
    for row in range(len(labels)):
        gap = bound_gaps[row] * (1 - _ROUNDING_TOLERANCE) - simd.get_item(gap_losses, labels[row])
        bound_gaps[row] = gap
        # Appending without a branch: the entry is overwritten unless the count advances.
        stale_rows[np.uintp(n_stale)] = row
        n_stale += not gap > 0
    return n_stale


@kernel
def _combine_with_fast_centers(
    labels: np.ndarray,
    distances: np.ndarray,
    bound_gaps: np.ndarray,
    shifts: np.ndarray,
    max_slow_shift: float,
    fast_centers: np.ndarray,
    fast_labels: np.ndarray,
    fast_gaps: np.ndarray,
    fast_bounds: np.ndarray,
    stale_rows: np.ndarray,
) -> int:
    """Update labels and gaps from a search among the fast centers, whose `shifts` are negative.

    `fast_labels`, `fast_gaps` and `fast_bounds` come from `find_nearest_with_bounds`. Write the
    rows that need a full search to `stale_rows`, and return their number.
    """
    n_stale = 0
    for row in range(len(labels)):
        distance = distances[row]
        shift = shifts[labels[row]]
        fast_lower_bound = fast_bounds[row, 0]
        fast_upper_bound = fast_bounds[row, 1]
        # A lower bound on the distance to every slow center other than the row's own.
        old_lower_bound = np.float64(distance) + bound_gaps[row]
        slow_lower_bound = old_lower_bound * (1 - _ROUNDING_TOLERANCE) - max_slow_shift
        if shift < 0:  # The row's center is fast, so its label becomes the nearest fast center.
            labels[row] = fast_centers[min(fast_labels[row], len(fast_centers) - 1)]
            gap = min(fast_gaps[row], slow_lower_bound - fast_upper_bound)
        else:
            lower_bound = min(fast_lower_bound, slow_lower_bound)
            gap = lower_bound - distance * (1 + _ROUNDING_TOLERANCE) - shift
        is_certain = gap > 0 and bound_gaps[row] > 0 and fast_upper_bound < np.inf
        bound_gaps[row] = gap * (1 - _ROUNDING_TOLERANCE)
        stale_rows[n_stale] = row
        n_stale += not is_certain
    return n_stale
