"""The reduction tree that merges the results of all partitions in a fixed order.

Floating-point addition is not associative, so the order of merges must not depend on how
partitions are grouped into tasks. Results merge along one binary tree: the node of size 2**k that
starts at a multiple of 2**k is the merge of its two halves. A task merges the nodes that it can
complete, and passes the others on. The nodes that remain at the end merge from left to right.
"""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

type MergeFunction = Callable[[Any, Any], Any]


class Subtree(NamedTuple):
    """A node of the reduction tree: the merged result of consecutive partitions."""

    first_partition: int
    n_partitions: int  #: A power of 2 that divides `first_partition`.
    value: Any


def merge_siblings(merge: MergeFunction, subtrees: Iterable[Subtree]) -> list[Subtree]:
    """Merge consecutive subtrees until no two are siblings, consuming `subtrees` lazily."""
    stack: list[Subtree] = []
    for right in subtrees:
        while stack and _are_siblings(stack[-1], right):
            left = stack.pop()
            right = Subtree(
                left.first_partition, 2 * left.n_partitions, merge(left.value, right.value)
            )
        stack.append(right)
    return stack


def merge_subtree_lists(merge: MergeFunction, subtree_lists: list[list[Subtree]]) -> list[Subtree]:
    """Apply `merge_siblings` to the outputs of consecutive tasks."""
    return merge_siblings(merge, itertools.chain.from_iterable(subtree_lists))


def reduce_subtrees(merge: MergeFunction, subtrees: list[Subtree]) -> Any:
    """Merge the values of `subtrees` from left to right."""
    return functools.reduce(merge, (subtree.value for subtree in subtrees))


def _are_siblings(left: Subtree, right: Subtree) -> bool:
    """Return whether two adjacent subtrees have the same parent."""
    is_right_child = right.first_partition // right.n_partitions % 2 == 1
    return is_right_child and left.n_partitions == right.n_partitions
