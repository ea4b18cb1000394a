"""Plots of clusters and models, drawn with matplotlib.

Every function draws on the axes `ax`, or on a new pyplot figure if `ax` is None, and returns the
axes. A label has the same color in every plot. Install matplotlib with `daskcluster[plot]`.
"""

# Each public function is in the module named after its kind of plot. `scatter` draws any number
# of points for `projections`, and `style` holds the colors and axes helpers that all share.

from daskcluster.plot.dendrograms import dendrogram
from daskcluster.plot.densities import density
from daskcluster.plot.maps import center_maps, label_map
from daskcluster.plot.projections import biplot, clusters
from daskcluster.plot.scores import elbow, silhouette
from daskcluster.plot.style import make_offscreen_axes as make_offscreen_axes  # For the CLI only.

__all__ = [
    "biplot",
    "center_maps",
    "clusters",
    "dendrogram",
    "density",
    "elbow",
    "label_map",
    "silhouette",
]
