"""The covariance types, and one representation of a mixture's parameters for all of them.

Internally, covariances are in *expanded* form: (k, d, d) for matrices and (k, d) for diagonals,
with k = 1 if they are tied. The *public* form, that of scikit-learn, omits the axis of a tied
covariance and the feature axis of a spherical one.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg.lapack import dtrtri

from daskcluster.errors import RangeError


class CovarianceType(NamedTuple):
    """The constraints that a value of `covariance_type` puts on the covariances."""

    #: The covariances are full matrices rather than diagonals.
    has_matrices: bool
    #: All components share one covariance.
    is_tied: bool
    #: All features share one variance.
    is_spherical: bool

    def count_matrices(self, n_components: int) -> int:
        """Return the number of full covariance matrices in a mixture."""
        if not self.has_matrices:
            return 0
        return 1 if self.is_tied else n_components

    def count_free_parameters(self, n_components: int, n_features: int) -> int:
        """Return the number of free parameters in a mixture, for the information criteria."""
        if self.has_matrices:
            n_per_covariance = n_features * (n_features + 1) // 2
        elif self.is_spherical:
            n_per_covariance = 1
        else:
            n_per_covariance = n_features
        n_covariances = 1 if self.is_tied else n_components
        n_weights = n_components - 1  # They sum to 1.
        return n_weights + n_components * n_features + n_covariances * n_per_covariance

    def get_public_shape(self, n_components: int, n_features: int) -> tuple[int, ...]:
        """Return the shape of `GaussianMixture.covariances_`."""
        shape: tuple[int, ...]
        if self.has_matrices:
            shape = (n_features, n_features)
        elif self.is_spherical:
            shape = ()
        else:
            shape = (n_features,)
        return shape if self.is_tied else (n_components, *shape)

    def to_expanded(self, public: np.ndarray, n_features: int) -> np.ndarray:
        """Convert covariances or precisions from the public form to the expanded form."""
        array = np.asarray(public, np.float64)
        if self.is_tied:
            array = array[None]
        if self.is_spherical:
            array = np.repeat(array[:, None], n_features, axis=1)
        return array

    def to_public(self, expanded: np.ndarray) -> np.ndarray:
        """Copy covariances or precisions from the expanded form to the public form."""
        array = expanded[:, 0] if self.is_spherical else expanded
        return array[0].copy() if self.is_tied else array.copy()


COVARIANCE_TYPES = {
    "full": CovarianceType(has_matrices=True, is_tied=False, is_spherical=False),
    "tied": CovarianceType(has_matrices=True, is_tied=True, is_spherical=False),
    "diag": CovarianceType(has_matrices=False, is_tied=False, is_spherical=False),
    "spherical": CovarianceType(has_matrices=False, is_tied=False, is_spherical=True),
    "tied-spherical": CovarianceType(has_matrices=False, is_tied=True, is_spherical=True),
}


@dataclass(frozen=True)
class MixtureParameters:
    """The parameters of a Gaussian mixture, in float64 and in expanded form."""

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    #: Lower triangular factors L, with covariance = L @ L.T.
    covariances_cholesky: np.ndarray
    #: Upper triangular factors U = inv(L).T, so that (x - mean) @ U is standard normal.
    precisions_cholesky: np.ndarray

    @classmethod
    def from_covariances(
        cls, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray
    ) -> Self:
        """Return the parameters for expanded `covariances`, with their Cholesky factors.

        The arrays are not copied. Raise `RangeError` if a covariance is not finite, and
        `LinAlgError` if one is not positive definite.
        """
        if not np.isfinite(covariances).all():
            raise RangeError.overflow("covariances")
        if covariances.ndim == 3:
            covariances_cholesky = np.linalg.cholesky(covariances)
            precisions_cholesky = np.array([dtrtri(lower.T)[0] for lower in covariances_cholesky])
        elif (covariances > 0).all():
            covariances_cholesky = np.sqrt(covariances)
            precisions_cholesky = 1 / covariances_cholesky
        else:
            raise np.linalg.LinAlgError("A variance is not positive.")
        return cls(weights, means, covariances, covariances_cholesky, precisions_cholesky)

    @property
    def has_matrices(self) -> bool:
        """Whether the covariances are full matrices rather than diagonals."""
        return self.covariances.ndim == 3

    def compute_precisions(self) -> np.ndarray:
        """Return the inverses of the covariances."""
        factors = self.precisions_cholesky
        return factors @ factors.mT if self.has_matrices else np.square(factors)


def get_diagonals(expanded: np.ndarray) -> np.ndarray:
    """Return a writable view, of shape (k or 1, d), of the diagonals of an expanded array."""
    return np.einsum("kii->ki", expanded) if expanded.ndim == 3 else expanded
