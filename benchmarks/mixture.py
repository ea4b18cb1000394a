"""Gaussian mixtures against scikit-learn and gmmx."""

import warnings
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.datasets import (
    get_cluster_count,
    load_rows,
    open_rows,
    write_blobs,
    write_public_dataset,
)
from benchmarks.harness import DASKCLUSTER, Case, Contender, Result, Workload, append_pass_count
from benchmarks.interfaces import (
    InputKind,
    fit_and_write_labels,
    make_input_opener,
    prepare_plain_read,
    run_fit_command,
    set_memory_limit,
)

N_ITERATIONS = 5
REG_COVAR = 1e-6
MODULES = {DASKCLUSTER: "daskcluster", "scikit-learn": "sklearn.mixture"}
_MAX_SCORED_ROWS = 1_000_000
_GMMX_MAX_FEATURES = 16  # With 64 features, gmmx takes minutes.


def make_identity_covariances(
    covariance_type: str, n_components: int, n_features: int
) -> np.ndarray:
    """Return identity covariances in scikit-learn's shape for `covariance_type`."""
    identities = {
        "full": np.tile(np.eye(n_features), (n_components, 1, 1)),
        "tied": np.eye(n_features),
        "diag": np.ones((n_components, n_features)),
        "spherical": np.ones(n_components),
    }
    return identities[covariance_type]


def extract_result(model: Any) -> Result:
    """Return the parameters of a fitted mixture, and its pass count if it has one."""
    return {
        "weights": model.weights_,
        "means": model.means_,
        "covariances": model.covariances_,
        "n_passes": getattr(model, "n_passes_", 0),
    }


def describe_likelihood(
    covariance_type: str, directory: Path, result: Result, baseline: Result
) -> str:
    """Compute the mean log-likelihood in float64 with SciPy, independently of every contender."""
    from scipy.special import logsumexp
    from scipy.stats import multivariate_normal

    if "means" not in result:
        return ""
    X = open_rows(directory)[:_MAX_SCORED_ROWS]
    means = result["means"].astype(float)
    covariances = result["covariances"].astype(float)
    if covariance_type == "tied":
        covariances = [covariances] * len(means)
    log_densities = [
        multivariate_normal(mean, covariance).logpdf(X)
        for mean, covariance in zip(means, covariances, strict=True)
    ]
    likelihood = logsumexp(log_densities, axis=0, b=result["weights"][:, None]).mean()
    return append_pass_count(f"log-likelihood {likelihood:.5f}", result)


def prepare_em(module_name: str, covariance_type: str, directory: Path) -> Workload:
    """Run `N_ITERATIONS` EM iterations from unit Gaussians at the first rows."""
    X = load_rows(directory)
    n_components = get_cluster_count(directory)
    precisions = make_identity_covariances(covariance_type, n_components, X.shape[1])
    model = import_module(module_name).GaussianMixture(
        n_components,
        covariance_type=covariance_type,
        weights_init=np.full(n_components, 1 / n_components, X.dtype),
        means_init=X[:n_components],
        precisions_init=precisions.astype(X.dtype),
        reg_covar=REG_COVAR,
        max_iter=N_ITERATIONS,
        tol=0,
    )
    warnings.filterwarnings("ignore", message=".*converge")
    return lambda: extract_result(model.fit(X))


def prepare_gmmx_em(directory: Path) -> Workload:
    """Run the same iterations with gmmx."""
    import gmmx
    import jax.numpy as jnp

    X = jnp.asarray(load_rows(directory))
    n_components = get_cluster_count(directory)
    initial_model = gmmx.GaussianMixtureModelJax.from_squeezed(
        X[:n_components],
        jnp.asarray(make_identity_covariances("full", n_components, X.shape[1])),
        jnp.full(n_components, 1 / n_components),
    )
    fitter = gmmx.EMFitter(max_iter=N_ITERATIONS, tol=0.0, reg_covar=REG_COVAR)

    def fit() -> Result:
        model = fitter.fit(X, initial_model).gmm
        return {
            "weights": model.weights_numpy,
            "means": model.means_numpy,
            "covariances": model.covariances.values_numpy,
        }

    return fit


def prepare_default_fit(module_name: str, input_kind: InputKind, directory: Path) -> Workload:
    """Fit `X.zarr` with the library's defaults, including the time to read it."""
    model = import_module(module_name).GaussianMixture(get_cluster_count(directory), random_state=0)
    open_input = make_input_opener(input_kind, directory)
    return lambda: extract_result(model.fit(open_input()))


def prepare_command(directory: Path) -> Workload:
    """Fit `X.zarr` and write the labels with `daskcluster fit`."""
    arguments = f"gmm --n-components {get_cluster_count(directory)} --random-state 0"
    return lambda: extract_result(run_fit_command(directory, arguments))


def prepare_out_of_core_fit(directory: Path) -> Workload:
    """Fit `X.zarr` under a 1GB memory limit, and write the labels."""
    import daskcluster as dc

    set_memory_limit()
    model = dc.GaussianMixture(get_cluster_count(directory), random_state=0)
    return lambda: extract_result(fit_and_write_labels(model, directory))


def make_em_contenders(covariance_type: str) -> dict[str, Contender]:
    """Return the scikit-learn-compatible implementations of EM."""
    return {
        library: partial(prepare_em, module_name, covariance_type)
        for library, module_name in MODULES.items()
    }


def make_em_case(
    n_rows: int, n_features: int, n_components: int, covariance_type: str, dtype: str
) -> Case:
    """Return a case that runs EM on overlapping blobs."""
    contenders = make_em_contenders(covariance_type)
    if covariance_type == "full" and dtype == "float32" and n_features <= _GMMX_MAX_FEATURES:
        contenders["gmmx"] = prepare_gmmx_em
    return Case(
        f"em-{covariance_type}-{n_features}-{dtype}",
        f"{N_ITERATIONS} iterations, {n_rows:,} x {n_features}, k={n_components}, "
        f"{covariance_type}, {dtype}",
        partial(
            write_blobs,
            n_rows=n_rows,
            n_features=n_features,
            n_clusters=n_components,
            spread=1,
            dtype=dtype,
        ),
        contenders,
        partial(describe_likelihood, covariance_type),
    )


DTYPES = ("float32", "float64")
write_zarr_blobs = partial(write_blobs, file_format="zarr")
describe_full_likelihood = partial(describe_likelihood, "full")

CASES = [
    *(make_em_case(1_000_000, 4, 8, "full", dtype) for dtype in DTYPES),
    *(
        make_em_case(500_000, 16, 16, covariance_type, dtype)
        for covariance_type in ("full", "tied", "diag", "spherical")
        for dtype in DTYPES
    ),
    *(make_em_case(100_000, 64, 16, "full", dtype) for dtype in DTYPES),
    make_em_case(100_000, 64, 16, "diag", "float32"),
    make_em_case(100_000, 64, 16, "spherical", "float32"),
    Case(
        "em-fashion",
        f"{N_ITERATIONS} iterations, Fashion-MNIST components, 70,000 x 50, k=10, full, float32",
        partial(write_public_dataset, name="fashion_mnist_pca50", n_clusters=10),
        make_em_contenders("full"),
        describe_full_likelihood,
    ),
    Case(
        "default-small",
        "Default fit from Zarr, 5,000 x 6, k=5",
        partial(write_zarr_blobs, n_rows=5_000, n_features=6, n_clusters=5, spread=2),
        {
            DASKCLUSTER: partial(prepare_default_fit, "daskcluster", "path"),
            "scikit-learn": partial(prepare_default_fit, "sklearn.mixture", "numpy"),
        },
        describe_full_likelihood,
    ),
    Case(
        "default-zarr",
        "Default fit from Zarr, 2,000,000 x 12, k=20",
        partial(write_zarr_blobs, n_rows=2_000_000, n_features=12, n_clusters=20, spread=1.5),
        {
            DASKCLUSTER: partial(prepare_default_fit, "daskcluster", "path"),
            "daskcluster, Dask array": partial(prepare_default_fit, "daskcluster", "dask"),
            "daskcluster, command, labels written": prepare_command,
            "scikit-learn": partial(prepare_default_fit, "sklearn.mixture", "numpy"),
        },
        describe_full_likelihood,
    ),
    Case(
        "out-of-core",
        "Default mixture of 4 GB of Zarr, 62,500,000 x 16, k=16, labels written, limit 1GB",
        partial(write_zarr_blobs, n_rows=62_500_000, n_features=16, n_clusters=16, spread=3),
        {DASKCLUSTER: prepare_out_of_core_fit, "plain read": prepare_plain_read},
        describe_full_likelihood,
    ),
]
