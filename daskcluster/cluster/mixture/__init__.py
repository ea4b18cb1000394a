"""Gaussian mixtures, fitted by expectation-maximization (EM).

`estimator` holds the public class, and `resources` its memory estimates. The other modules are:

- `parameters`: the covariance types, and one representation of a mixture for all of them.
- `packing`, `e_step` and `prediction`: a mixture in the kernels' layout, and what it computes on
  each block.
- `em`: the M-step and the iteration. `regularization` and `resolution` bound its variances.
- `initialization` and `split_merge`: the search for initial parameters on a sample.
  `explicit_init` starts from parameters that the user supplies instead.

In array shapes, k is the number of components and d the number of features.
"""

from daskcluster.cluster.mixture.estimator import GaussianMixture

__all__ = ["GaussianMixture"]
