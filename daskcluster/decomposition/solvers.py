"""Three solvers for the principal axes of a dataset.

Each finds eigenvectors of the *scatter matrix*: the weighted sum over the rows of the outer product
of `row - mean` with itself. Divided by the degrees of freedom, that is the covariance matrix.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy.linalg

from daskcluster.data import Block, Dataset
from daskcluster.engine import Pass, PassGenerator, PassRunner, ResourceEstimate, open_runner
from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.statistics import MOMENT_STRIP_ROWS
from daskcluster.primitives import (
    Moments,
    compute_column_moments,
    compute_cross_moments,
    draw_sample,
    estimate_sample_bytes,
)
from daskcluster.runtime import ProgressStatus, limit_blas_threads

_FLOAT64_EPSILON = np.finfo(np.float64).eps
_EXACT_MEMORY_HINT = "Or use PCA's svd_solver='randomized'."

# Above this many features, blocks must be tall for their products to outweigh the cost of
# allocating and merging a scatter matrix.
_MAX_FEATURES_FOR_DEFAULT_BLOCKS = 1024
# LAPACK is asked for a subset of the eigenvectors only if that is at most 1/8 of them.
_SUBSET_DIVISOR = 8
# Block Krylov iteration stops when no requested eigenvalue increases by more than this fraction.
_KRYLOV_TOLERANCE = 1e-5
# For the sign of an axis, entries that differ by less than this fraction count as equal.
_SIGN_TOLERANCE = 1e-5


class Eigendecomposition(NamedTuple):
    """The leading eigenvalues and eigenvectors of a scatter matrix."""

    column_moments: Moments  # With the diagonal of the scatter matrix
    eigenvalues: np.ndarray  # (n_axes,), descending. Those within rounding error of 0 are 0.
    axes: np.ndarray  # (n_axes, n_features)


def solve_covariance(
    dataset: Dataset, n_components: int | None
) -> tuple[Eigendecomposition, PassRunner]:
    """Accumulate the scatter matrix in one pass, and decompose it exactly.

    Return at least `n_components` axes, or all if that is None, and the closed runner.
    """
    n_features = dataset.n_features
    matrix_bytes = 8 * n_features * n_features
    kernel_buffer_bytes = 4 * MOMENT_STRIP_ROWS * n_features
    estimate = ResourceEstimate(
        working_bytes_per_row=dataset.row_bytes,
        summary_bytes=matrix_bytes + kernel_buffer_bytes,
        flops_per_row=n_features * (n_features + 16) // 2,  # One triangle, padded to SIMD vectors
        max_block_rows=2 * n_features if n_features > _MAX_FEATURES_FOR_DEFAULT_BLOCKS else None,
    )
    status = ProgressStatus("Computing covariance")
    with open_runner(dataset, estimate, use_cache=False, memory_hint=_EXACT_MEMORY_HINT) as runner:
        moments = runner.run_pass(Pass(compute_cross_moments, status=status))
    moments.check_range()
    column_moments = moments._replace(scatter=moments.scatter.diagonal().copy())

    index_range = None
    if n_components is not None and n_components <= n_features // _SUBSET_DIVISOR:
        index_range = (n_features - n_components, n_features - 1)
    eigenvalues, eigenvectors = scipy.linalg.eigh(moments.scatter, subset_by_index=index_range)
    eigenvalues, axes = eigenvalues[::-1], eigenvectors.T[::-1]
    # Each product was rounded in the rows' dtype, relative to the scales of its two features.
    product_errors = np.finfo(dataset.dtype).eps * np.square(axes) @ column_moments.scatter
    max_errors = product_errors + _estimate_eigenvalue_error(eigenvalues, n_features)
    eigenvalues = np.where(eigenvalues > max_errors, eigenvalues, 0)
    return _make_decomposition(column_moments, eigenvalues, axes), runner


def solve_full(dataset: Dataset) -> tuple[Eigendecomposition, PassRunner]:
    """Load all rows in one pass, and compute their singular value decomposition.

    Return all axes, and the closed runner. The rows are never squared, so small eigenvalues are
    more accurate than those of `solve_covariance`.
    """
    matrix_bytes = 8 * dataset.n_rows * dataset.n_features
    estimate = ResourceEstimate(
        summary_bytes=estimate_sample_bytes(dataset, dataset.n_rows),
        client_bytes=5 * matrix_bytes,  # The rows, their centered copy, and LAPACK's arrays
    )
    with open_runner(dataset, estimate, use_cache=False, memory_hint=_EXACT_MEMORY_HINT) as runner:
        sample = runner.run_fit(draw_sample(dataset, dataset.n_rows, seed=0))
    block = Block.from_array(sample.values)
    block.sample_weight = as_readonly_contiguous(sample.weights)
    moments = compute_column_moments(block)
    moments.check_range()
    centered = (sample.values - moments.origin - moments.shift) * np.sqrt(sample.weights)[:, None]
    _, singular_values, axes = scipy.linalg.svd(centered, full_matrices=False, overwrite_a=True)
    max_error = max(centered.shape) * _FLOAT64_EPSILON * singular_values[0]
    eigenvalues = np.where(singular_values > max_error, singular_values, 0) ** 2
    return _make_decomposition(moments, eigenvalues, axes), runner


def solve_randomized(
    dataset: Dataset, n_components: int, *, n_oversamples: int, max_passes: int, seed: int
) -> tuple[Eigendecomposition, PassRunner]:
    """Approximate the leading axes by block Krylov iteration from random vectors.

    Return `n_components` axes, and the closed runner. The iteration starts from `n_components +
    n_oversamples` vectors and takes at most `max_passes`. The scatter matrix is never formed.
    """
    n_features = dataset.n_features
    n_vectors = min(n_components + n_oversamples, n_features)
    vector_bytes = 8 * n_features
    max_basis_size = min(n_vectors * max_passes, n_features)
    estimate = ResourceEstimate(
        working_bytes_per_row=vector_bytes + 8 * n_vectors,  # A centered row and its projections
        summary_bytes=2 * vector_bytes * (n_vectors + 2),  # Vectors, products and moments
        client_bytes=5 * vector_bytes * max_basis_size,  # The basis, its products, and QR's copies
        flops_per_row=4 * n_features * n_vectors,
    )
    random_vectors = np.random.default_rng(seed).standard_normal((n_features, n_vectors))
    with open_runner(dataset, estimate) as runner, limit_blas_threads():
        moments, eigenvalues, axes = runner.run_fit(
            _iterate_block_krylov(random_vectors, n_components, max_passes)
        )
    max_error = _estimate_eigenvalue_error(eigenvalues, n_features)
    eigenvalues = np.where(eigenvalues > max_error, eigenvalues, 0)
    return _make_decomposition(moments, eigenvalues, axes), runner


class _ScatterProduct(NamedTuple):
    """The scatter matrix of some rows, multiplied by a few vectors."""

    column_moments: Moments
    product: np.ndarray  # (n_features, n_vectors)
    vectors: np.ndarray  # (n_features, n_vectors)

    def merge(self, other: Self) -> _ScatterProduct:
        """Return the product for the rows of both."""
        # The joint scatter matrix has one more term: weight * outer(difference, difference).
        difference, weight = self.column_moments.compute_mean_difference(other.column_moments)
        correction = np.outer(weight * difference, difference @ self.vectors)
        return _ScatterProduct(
            self.column_moments.merge(other.column_moments),
            self.product + other.product + correction,
            self.vectors,
        )


def _multiply_by_scatter(block: Block, vectors: np.ndarray) -> _ScatterProduct:
    """Return the block's scatter matrix times `vectors`, without forming the matrix."""
    moments = compute_column_moments(block)
    centered = block.values - moments.origin
    centered -= moments.shift
    projections = centered @ vectors
    if block.sample_weight is not None:
        projections *= block.sample_weight[:, None]
    return _ScatterProduct(moments, centered.T @ projections, vectors)


def _iterate_block_krylov(
    vectors: np.ndarray, n_components: int, max_passes: int
) -> PassGenerator[tuple[Moments, np.ndarray, np.ndarray]]:
    """Return the column moments, and approximations of the leading eigenvalues and axes.

    Each pass multiplies the newest vectors by the scatter matrix, starting with `vectors`, of shape
    (n_features, n_vectors). All of them stay in the basis, which takes far fewer passes than power
    iteration. The axes are the best within that basis (Rayleigh-Ritz), so the variance along each
    is exact, and the projections onto them are uncorrelated.
    """
    n_features = len(vectors)
    basis = np.empty((n_features, 0))
    products = np.empty((n_features, 0))  # The scatter matrix times `basis`
    previous_eigenvalues = np.zeros(n_components)
    for iteration in range(1, max_passes + 1):
        # Householder QR gives orthonormal columns even if `vectors` are in the span of the basis.
        new_basis = np.linalg.qr(np.hstack([basis, vectors])).Q[:, basis.shape[1] :].copy()
        status = ProgressStatus("Krylov iteration", iteration)
        summary = yield Pass(_multiply_by_scatter, new_basis, status=status)
        summary.column_moments.check_range()
        vectors = summary.product
        basis = np.hstack([basis, new_basis])
        products = np.hstack([products, summary.product])

        eigenvalues, coefficients = scipy.linalg.eigh(basis.T @ products)
        eigenvalues = eigenvalues[::-1][:n_components]
        coefficients = coefficients[:, ::-1][:, :n_components]
        rounding_error = _estimate_eigenvalue_error(eigenvalues, n_features)
        max_increases = _KRYLOV_TOLERANCE * eigenvalues + rounding_error
        has_converged = (eigenvalues - previous_eigenvalues <= max_increases).all()
        if has_converged or basis.shape[1] == n_features:
            break
        previous_eigenvalues = eigenvalues
    return summary.column_moments, eigenvalues, (basis @ coefficients).T


def _estimate_eigenvalue_error(eigenvalues: np.ndarray, n_features: int) -> float:
    """Return a bound on the rounding error of `eigh` in each of the descending `eigenvalues`."""
    # The error is relative to the largest eigenvalue, and reaches a dozen epsilons even with 3
    # features, hence the constant term.
    return float((n_features + 64) * _FLOAT64_EPSILON * eigenvalues[0])


def _make_decomposition(
    column_moments: Moments, eigenvalues: np.ndarray, axes: np.ndarray
) -> Eigendecomposition:
    """Sort the axes by descending eigenvalue, and make the largest entry of each positive.

    Among nearly equal entries the first one decides, so that rounding does not change the sign.
    """
    order = np.argsort(-eigenvalues, kind="stable")
    axes = np.ascontiguousarray(axes[order])
    for axis in axes:
        magnitudes = abs(axis)
        is_largest = magnitudes >= (1 - _SIGN_TOLERANCE) * magnitudes.max()
        axis *= np.sign(axis[is_largest.argmax()])
    return Eigendecomposition(column_moments, eigenvalues[order], axes)
