"""Maximum-weight bipartite matching between the rows and columns of a sparse matrix."""

import numpy as np
import scipy.optimize
import scipy.sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

_MAX_DENSE_ENTRIES = 2**22
_MAX_REMAINING_FRACTION = 0.9  # The reduction stops after a round that leaves more of the entries.


def find_max_weight_matching(
    rows: np.ndarray, columns: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return a mask of entries, at most one in each row and column, with the largest total weight.

    The arguments are the coordinates and values of a sparse matrix. The weights must be positive
    and close to integers, because a large problem is solved with rounded weights.

    An entry that outweighs the best other entries of its row and its column together is in every
    optimal matching. Fixing those first leaves a small problem for the general solver.
    """
    is_matched = np.zeros(len(weights), bool)
    remaining = np.arange(len(weights))
    previous_count = np.inf
    while 0 < len(remaining) < _MAX_REMAINING_FRACTION * previous_count:
        previous_count = len(remaining)
        remaining_rows = rows[remaining]
        remaining_columns = columns[remaining]
        remaining_weights = weights[remaining]
        competing_weights = _find_best_other_weights(remaining_rows, remaining_weights)
        competing_weights += _find_best_other_weights(remaining_columns, remaining_weights)
        is_dominant = remaining_weights > competing_weights
        is_matched[remaining[is_dominant]] = True
        is_row_taken = np.isin(remaining_rows, remaining_rows[is_dominant])
        is_column_taken = np.isin(remaining_columns, remaining_columns[is_dominant])
        remaining = remaining[~(is_row_taken | is_column_taken)]

    if len(remaining):
        _, compact_rows = np.unique(rows[remaining], return_inverse=True)
        _, compact_columns = np.unique(columns[remaining], return_inverse=True)
        matrix = scipy.sparse.coo_array((weights[remaining], (compact_rows, compact_columns)))
        is_matched[remaining] = _solve_assignment(matrix)[compact_rows] == compact_columns
    return is_matched


def _find_best_other_weights(groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return, for each entry, the largest weight among the other entries of its group, or 0."""
    largest, second_largest = np.zeros((2, groups.max() + 1))
    np.maximum.at(largest, groups, weights)
    is_largest = weights == largest[groups]
    is_unique_largest = is_largest & (np.bincount(groups, is_largest) == 1)[groups]
    np.maximum.at(second_largest, groups[~is_unique_largest], weights[~is_unique_largest])
    return np.where(is_unique_largest, second_largest[groups], largest[groups])


def _solve_assignment(matrix: scipy.sparse.coo_array) -> np.ndarray:
    """Return the column of each row in a maximum-weight matching.

    An unmatched row gets an index at which it has no entry, which may be out of range. This may
    overwrite the values of `matrix`.
    """
    n_rows, n_columns = matrix.shape
    if n_rows * n_columns <= _MAX_DENSE_ENTRIES:
        rows, columns = scipy.optimize.linear_sum_assignment(matrix.toarray(), maximize=True)
    else:
        # The sparse solver is very slow on near ties, hence the rounding. It also has to match
        # every row, so each gets a dummy column of weight 1, and the real weights are raised by 1.
        matrix.data = np.round(matrix.data) + 1
        augmented = scipy.sparse.hstack([matrix, scipy.sparse.eye_array(n_rows)], "csr")
        rows, columns = min_weight_full_bipartite_matching(augmented, maximize=True)
    matched_columns = np.full(n_rows, -1)
    matched_columns[rows] = columns
    return matched_columns
