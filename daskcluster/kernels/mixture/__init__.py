"""Gaussian mixtures.

Each component has an affine map that whitens it, so the log of its weight times its density at a
row is `log_constants[component] - |y|^2 / 2`, where y is the mapped row. `responsibilities`
computes and normalizes these log joint densities for a *batch*: here, a part of a block that fits
in the CPU cache. `e_step` fuses that with the sums for the M-step, and `prediction` derives per-row
results from it.

`daskcluster.kernels` defines tiles and panels.
"""

from daskcluster.kernels.mixture.e_step import accumulate_e_step_sums
from daskcluster.kernels.mixture.prediction import (
    AMBIGUOUS_LABEL,
    compute_posterior,
    predict_components,
)

__all__ = ["AMBIGUOUS_LABEL", "accumulate_e_step_sums", "compute_posterior", "predict_components"]
