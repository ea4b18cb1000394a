"""The dendrogram of a hierarchical model.

Nodes are numbered as in SciPy: the leaves are 0 to n_leaves - 1, and row i of the linkage matrix
creates node n_leaves + i. Only the last merges are drawn. A *branch* is a node at the bottom of
the plot, which stands for its whole subtree.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskcluster._validation import check_positive_int
from daskcluster.base import SupportsTreeCut
from daskcluster.cluster.hierarchical import get_linkage_matrix
from daskcluster.kernels.hierarchical import find_subtree_roots
from daskcluster.pipeline import get_steps
from daskcluster.plot.style import FOREGROUND_COLOR, ensure_axes, get_label_colors, set_axis_labels

_MAX_LABELED_BRANCHES = 60
_ABOVE_CUT_COLOR = (0.35, 0.35, 0.35)
_HEIGHT_COLUMN = 2  # Of the linkage matrix.


def dendrogram(
    model: Any,
    *,
    n_branches: int = 40,
    n_clusters: int | None = None,
    height: float | None = None,
    ax: Any = None,
) -> Any:
    """Draw the top of a model's tree, with the size of each branch, the cut and the clusters.

    Parameters
    ----------
    model : fitted estimator or Pipeline
        A model that has a `linkage_matrix_`, or a pipeline that ends in one.
    n_branches : int, default=40
        The number of subtrees at which the tree is truncated. With up to 60, each is labeled
        with its number of rows, or their total weight.
    n_clusters : int, optional
        Show the cut into this many clusters, instead of the cut of the fit.
    height : float, optional
        Show the cut at this height, instead of the cut of the fit.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on.

    Returns
    -------
    ax : matplotlib.axes.Axes
    """
    check_positive_int("n_branches", n_branches)
    model = get_steps(model)[-1]
    linkage = get_linkage_matrix(model)
    n_leaves = len(linkage) + 1
    leaf_labels = _get_leaf_labels(model, n_leaves, n_clusters, height)
    tree = _TruncatedTree(
        linkage,
        first_drawn_merge=n_leaves - min(n_branches, n_leaves),
        n_clusters=int(leaf_labels.max()) + 1,
    )
    roots, first_leaves, root_indices = np.unique(
        find_subtree_roots(linkage, tree.first_drawn_merge), return_index=True, return_inverse=True
    )
    weights = dict(zip(roots.tolist(), np.bincount(root_indices, model.leaf_weights_), strict=True))
    colors = dict(zip(roots.tolist(), get_label_colors(leaf_labels[first_leaves]), strict=True))
    branches = tree.list_branches()

    ax = ensure_axes(ax)
    _draw_branches(ax, tree, branches, colors)
    _draw_merges(ax, tree, branches, colors)
    _draw_cut(ax, tree, height)
    labeled_branches = branches if len(branches) <= _MAX_LABELED_BRANCHES else []
    tick_labels = [_format_weight(weights[node]) for node in labeled_branches]
    ax.set_xticks(range(len(tick_labels)), tick_labels, rotation=90, size="small")
    ax.set(ylim=0, xlim=(-1, len(branches)))
    set_axis_labels(ax, "rows in each branch", getattr(model, "_height_label", "height"))
    ax.set_title(f"{model.n_rows_used_:,} rows in {n_leaves:,} leaves", loc="left")
    return ax


@dataclass(frozen=True)
class _TruncatedTree:
    """A tree whose merges from `first_drawn_merge` on are drawn, cut into `n_clusters`."""

    linkage: np.ndarray
    first_drawn_merge: int
    n_clusters: int

    @property
    def n_leaves(self) -> int:
        return len(self.linkage) + 1

    @property
    def n_merges_below_cut(self) -> int:
        return self.n_leaves - self.n_clusters

    def is_below_cut(self, node: int) -> bool:
        """Return whether all leaves under `node` are in one cluster."""
        return node < self.n_leaves + self.n_merges_below_cut

    def get_height(self, node: int) -> float:
        """Return the height of the merge that creates `node`, or 0 for a leaf."""
        if node < self.n_leaves:
            return 0.0
        return float(self.linkage[node - self.n_leaves, _HEIGHT_COLUMN])

    def get_children(self, node: int) -> tuple[int, int]:
        """Return the left and the right child of an internal node."""
        left, right = self.linkage[node - self.n_leaves, :2]
        return int(left), int(right)

    def list_branches(self) -> list[int]:
        """Return the branches from left to right, by a depth-first traversal."""
        root = 2 * self.n_leaves - 2
        branches = []
        stack = [root]
        while stack:
            node = stack.pop()
            if node < self.n_leaves + self.first_drawn_merge:
                branches.append(node)
            else:
                stack.extend(reversed(self.get_children(node)))
        return branches


def _get_leaf_labels(
    model: SupportsTreeCut, n_leaves: int, n_clusters: int | None, height: float | None
) -> np.ndarray:
    """Return each leaf's cluster under the requested cut, or else under the cut of the fit."""
    if n_clusters is None and height is None:
        # A model without leaf_labels_, such as BisectingKMeans, has one cluster per leaf.
        return getattr(model, "leaf_labels_", np.arange(n_leaves))
    return model._get_leaf_labels(n_clusters, height)


def _draw_branches(
    ax: Any, tree: _TruncatedTree, branches: list[int], cluster_colors: dict[int, Any]
) -> None:
    """Draw a dot for each branch, and a bar up to its height that stands for its subtree."""
    colors = [
        cluster_colors[node] if tree.is_below_cut(node) else _ABOVE_CUT_COLOR for node in branches
    ]
    bar_style = {"linewidth": 4, "alpha": 0.45, "solid_capstyle": "butt"}
    for x, (node, color) in enumerate(zip(branches, colors, strict=True)):
        ax.plot([x, x], [0, tree.get_height(node)], color=color, **bar_style)
    ax.scatter(range(len(branches)), [0] * len(branches), s=14, c=colors, clip_on=False, zorder=3)


def _draw_merges(
    ax: Any, tree: _TruncatedTree, branches: list[int], cluster_colors: dict[int, Any]
) -> None:
    """Draw a line from each child up to its parent, which is centered between its children."""
    x_by_node = {node: float(x) for x, node in enumerate(branches)}
    color_by_node = dict(cluster_colors)
    for node in range(tree.n_leaves + tree.first_drawn_merge, 2 * tree.n_leaves - 1):
        left, right = tree.get_children(node)
        x_by_node[node] = (x_by_node[left] + x_by_node[right]) / 2
        color_by_node[node] = color_by_node[left]
        height = tree.get_height(node)
        for child in (left, right):
            ax.plot(
                [x_by_node[child], x_by_node[child], x_by_node[node]],
                [tree.get_height(child), height, height],
                color=color_by_node[child] if tree.is_below_cut(node) else _ABOVE_CUT_COLOR,
                linewidth=1.3,
            )


def _draw_cut(ax: Any, tree: _TruncatedTree, height: float | None) -> None:
    """Draw the cut at `height`, by default midway between the merges that it separates."""
    if height is None:
        if tree.n_clusters == 1:
            return
        heights = tree.linkage[:, _HEIGHT_COLUMN]
        n_below = tree.n_merges_below_cut
        height = (heights[:n_below].max(initial=0) + heights[n_below]) / 2
    label = f"{tree.n_clusters:,} clusters"
    ax.axhline(height, color=FOREGROUND_COLOR, linestyle="--", linewidth=1, label=label)
    ax.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1))


def _format_weight(weight: float) -> str:
    """Format a whole number without decimals, and any other weight with two."""
    return f"{weight:,.2f}" if weight % 1 else f"{weight:,.0f}"
