"""Kernel density estimation, and mean shift clustering at the modes of such a density.

Both estimators sum a kernel over all rows (`smoothing`), and choose a default in `bandwidth`.

- `kde` keeps its `training_data`, and evaluates the density at query points (`scoring`) or on a
  regular `grid`.
- `mean_shift` starts from the points that `seeding` selects, shifts them to local maxima of the
  density in `modes`, and searches for missed modes in `reseeding`. `basins` labels rows by their
  basin of attraction.

In this package, a *kernel* is a smoothing function, not a Numba function. A *kernel sum* at a point
is the weighted sum of the unnormalized kernel over all rows.
"""

from daskcluster.cluster.density.kde import KernelDensity
from daskcluster.cluster.density.mean_shift import MeanShift

__all__ = ["KernelDensity", "MeanShift"]
