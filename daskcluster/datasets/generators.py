"""Generators of lazy synthetic datasets."""

from typing import Any

import numpy as np

from daskcluster._validation import check_positive_int
from daskcluster.data import check_array_size, check_feature_count
from daskcluster.errors import InputError
from daskcluster.primitives import GaussianSampler, draw_seed

_CENTER_STREAM_ID = 0  # Separates the random stream of the centers from those of the rows.


def make_blobs(
    n_samples: int = 100,
    n_features: int = 2,
    *,
    centers: Any = 3,
    cluster_std: Any = 1.0,
    center_box: tuple[float, float] = (-10.0, 10.0),
    random_state: Any = None,
    return_centers: bool = False,
    dtype: Any = np.float64,
    chunks: int | None = None,
) -> tuple[Any, ...]:
    """Generate isotropic Gaussian blobs as lazy Dask arrays.

    Each row is drawn from a blob that is chosen uniformly at random. The values do not depend on
    `chunks`.

    Parameters
    ----------
    n_samples : int, default=100
        The number of rows.
    n_features : int, default=2
        The number of features. It has no effect if `centers` is an array.
    centers : int or array-like of shape (n_centers, n_features), default=3
        The number of centers to draw from `center_box`, or the centers themselves.
    cluster_std : float or array-like of shape (n_centers,), default=1.0
        The standard deviation of the blobs.
    center_box : tuple of two floats, default=(-10.0, 10.0)
        The lower and upper bound of each coordinate of a random center.
    random_state : int, optional
        The seed of the centers and the rows. By default, a new seed is drawn.
    return_centers : bool, default=False
        Whether to return the centers too.
    dtype : {numpy.float32, numpy.float64}, default=numpy.float64
        The dtype of `X`.
    chunks : int, optional
        The number of rows in each chunk. By default, a chunk of `X` has 16 MiB.

    Returns
    -------
    X : Dask array of shape (n_samples, n_features)
        The rows.
    y : int32 Dask array of shape (n_samples,)
        The blob of each row.
    centers : ndarray of shape (n_centers, n_features)
        The centers of the blobs. They are returned only if `return_centers` is true.

    Examples
    --------
    >>> X, y = make_blobs(10**9, 16, centers=64, random_state=0)
    >>> X.nbytes // 10**9
    128
    """
    check_positive_int("n_samples", n_samples)
    check_positive_int("n_features", n_features)
    dtype = np.dtype(dtype)
    if dtype not in (np.float32, np.float64):
        raise InputError(f"dtype must be float32 or float64, not {dtype}.")
    check_feature_count(n_features, "The dataset")
    check_array_size((n_samples, n_features), dtype, "The dataset")
    seed = draw_seed(random_state)
    if np.ndim(centers) == 0:
        check_positive_int("centers", centers)
        rng = np.random.default_rng([seed, _CENTER_STREAM_ID])
        centers = rng.uniform(*center_box, (centers, n_features))
    centers = np.array(centers, dtype, ndmin=2)
    if np.shape(cluster_std) not in ((), (len(centers),)):
        raise InputError(
            f"cluster_std has the shape {np.shape(cluster_std)}, but must be a number or have one "
            f"entry for each of the {len(centers)} centers."
        )
    scales = np.full(len(centers), cluster_std, dtype)[:, None]
    X, y = GaussianSampler(centers, scales, seed).draw_lazy(n_samples, chunks)
    return (X, y, centers.copy()) if return_centers else (X, y)
