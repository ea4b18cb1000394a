"""The order in which the results of partitions are merged."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from daskcluster.engine.reduction import (
    Subtree,
    merge_siblings,
    merge_subtree_lists,
    reduce_subtrees,
)


def make_pair(left, right):
    return left, right


def reduce_in_tasks(boundaries):
    """Return the merge tree, as nested pairs, of tasks that split partitions at `boundaries`."""
    task_results = [
        merge_siblings(make_pair, (Subtree(index, 1, index) for index in range(start, stop)))
        for start, stop in itertools.pairwise(boundaries)
    ]
    return reduce_subtrees(make_pair, merge_subtree_lists(make_pair, task_results))


def test_reduction_seven_partitions_merge_complete_subtrees_first():
    assert reduce_in_tasks([0, 7]) == ((((0, 1), (2, 3)), (4, 5)), 6)


@given(st.data(), st.integers(1, 70))
def test_reduction_any_grouping_into_tasks_gives_the_same_tree(data, n_partitions):
    splits = data.draw(st.sets(st.integers(0, n_partitions)))
    boundaries = sorted(splits | {0, n_partitions})
    assert reduce_in_tasks(boundaries) == reduce_in_tasks([0, n_partitions])
