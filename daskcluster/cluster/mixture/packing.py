"""A mixture in the layout and the precision that the kernels use.

Blocks are processed in their own dtype if the parameters allow it. A block or a row for which
float32 is not accurate enough is processed again in float64.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from daskcluster.cluster.mixture.parameters import MixtureParameters, get_diagonals
from daskcluster.errors import InputError
from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.statistics import (
    DIAGONAL_FACTOR,
    TRIANGULAR_FACTOR,
    AffineMaps,
    apply_affine_map,
    is_float32_safe,
    make_affine_maps,
)
from daskcluster.primitives import as_float64

# The largest factor by which whitening may amplify a feature's float32 rounding error
_MAX_FLOAT32_AMPLIFICATION = 3000
_MIN_FEATURES_FOR_SHARED_WHITENING = 9  # With fewer, the separate step saves no time.
# With shared whitening, sums are taken about one origin. Cancellation then amplifies rounding
# errors by the square of a mean's distance from that origin, in standard deviations.
_MAX_WHITENED_MEAN_BY_ITEMSIZE = {4: 32, 8: 1000}


@dataclass(frozen=True)
class SharedWhitening:
    """The whitening of a tied covariance, applied once per row instead of once per component."""

    affine_map: AffineMaps
    #: (k, d): the component means after `affine_map`.
    whitened_means: np.ndarray


@dataclass(frozen=True)
class PackedMixture:
    """A mixture in the form that the kernels take.

    The log of the joint density of a row and component j is
    `max_log_constant + log_constants[j] - |y|² / 2`, where y is the row after map j of `maps`.
    """

    parameters: MixtureParameters
    #: One map per component, after which that component is a standard normal distribution.
    maps: AffineMaps
    #: (k,): at most 0. Their dtype is the one in which the kernels compute.
    log_constants: np.ndarray
    max_log_constant: float
    #: If it is set, it is applied first, and `maps` only subtract the whitened means.
    shared_whitening: SharedWhitening | None = None

    @classmethod
    def from_parameters(
        cls, parameters: MixtureParameters, dtype: DTypeLike, *, allow_shared_whitening: bool = True
    ) -> Self:
        """Pack `parameters` for blocks of `dtype`, in float64 if float32 would be inaccurate."""
        use_float32 = dtype == np.float32 and _is_accurate_in_float32(parameters)
        dtype = np.dtype(np.float32 if use_float32 else np.float64)
        factors = parameters.precisions_cholesky
        n_features = parameters.means.shape[1]

        # The determinants are those of the factors after rounding, as the kernels apply them.
        rounded_diagonals = get_diagonals(factors).astype(dtype)
        log_determinants = np.log(rounded_diagonals, dtype=np.float64).sum(axis=1)
        log_constants = (
            log_determinants + np.log(parameters.weights) - n_features / 2 * np.log(2 * np.pi)
        )
        max_log_constant = float(log_constants.max())
        log_constants = (log_constants - max_log_constant).astype(dtype)

        shared = _make_shared_whitening(parameters, dtype) if allow_shared_whitening else None
        if shared is None:
            factor_kind = TRIANGULAR_FACTOR if parameters.has_matrices else DIAGONAL_FACTOR
            maps = make_affine_maps(parameters.means, factors, dtype, factor_kind)
        else:
            identity = np.ones((1, n_features))
            maps = make_affine_maps(shared.whitened_means, identity, dtype, DIAGONAL_FACTOR)
        return cls(parameters, maps, log_constants, max_log_constant, shared)

    @property
    def is_float32(self) -> bool:
        """Whether the kernels compute in float32."""
        return self.log_constants.dtype == np.float32

    def prepare_values(self, values: np.ndarray) -> np.ndarray:
        """Return the rows `values` in the dtype and the coordinates that `maps` expects."""
        if values.dtype != self.log_constants.dtype:
            values = as_float64(values)
        if self.shared_whitening is None:
            return values
        return as_readonly_contiguous(apply_affine_map(values, self.shared_whitening.affine_map))

    def promote_to_float64(self, row_index: int | None = None) -> PackedMixture:
        """Return the mixture in float64, to repeat a computation that failed in float32.

        If it is in float64 already, the density of a row has overflowed. Raise `InputError` then,
        naming `row_index` if it is known.
        """
        if not self.is_float32:
            row = "A row" if row_index is None else f"Row {row_index}"
            raise InputError(
                f"{row} is so far from every component that its log density overflows float64. "
                "Remove the row or mark it as missing."
            )
        return PackedMixture.from_parameters(
            self.parameters, np.float64, allow_shared_whitening=self.shared_whitening is not None
        )


def _make_shared_whitening(
    parameters: MixtureParameters, dtype: np.dtype
) -> SharedWhitening | None:
    """Return the whitening of a tied covariance matrix, if sharing it is faster and accurate."""
    n_components, n_features = parameters.means.shape
    factors = parameters.precisions_cholesky
    has_tied_matrix = parameters.has_matrices and len(factors) == 1 and n_components > 1
    if not has_tied_matrix or n_features < _MIN_FEATURES_FOR_SHARED_WHITENING:
        return None
    origin = (parameters.weights @ parameters.means)[None]
    whitened_means = (parameters.means - origin) @ factors[0]
    if not abs(whitened_means).max() <= _MAX_WHITENED_MEAN_BY_ITEMSIZE[dtype.itemsize]:
        return None
    affine_map = make_affine_maps(origin, factors, dtype, TRIANGULAR_FACTOR)
    return SharedWhitening(affine_map, whitened_means)


def _is_accurate_in_float32(parameters: MixtureParameters) -> bool:
    """Return whether the parameters are within float32's range, and well enough conditioned."""
    factors = parameters.precisions_cholesky
    if not is_float32_safe(parameters.means, factors):
        return False
    if not parameters.has_matrices:
        return True
    standard_deviations = np.sqrt(get_diagonals(parameters.covariances))
    amplification = abs(factors * standard_deviations[:, :, None]).max()
    return bool(amplification < _MAX_FLOAT32_AMPLIFICATION)
