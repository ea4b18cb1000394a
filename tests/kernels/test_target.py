"""Kernels that are compiled for processors with other register sizes than this one."""

import os
import platform
from pathlib import Path

import numpy as np
import pytest
import sklearn.cluster
import sklearn.mixture
from helpers import make_blob_data, run_python
from sklearn.neighbors import NearestNeighbors

import daskcluster as dc

pytestmark = pytest.mark.slow

# Between them, these use every SIMD intrinsic. Paths are relative to this directory.
TESTS_FOR_EACH_PROCESSOR = [
    "simd",
    "arrays/test_layout.py",
    "distance/test_nearest_center.py::test_find_nearest_centers_gives_exact_labels_and_valid_gaps",
    "statistics/test_cluster_sums.py",
    "kmeans/test_initialization.py::test_select_farthest_first_matches_brute_force",
    "test_target.py::test_gaussian_mixture_matches_scikit_learn",
    "test_target.py::test_dbscan_with_int16_prefilter_matches_scikit_learn",
]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize(("cpu_name", "register_bytes"), [("haswell", 32), ("generic", 16)])
def test_kernels_with_narrower_registers_pass_their_tests(cpu_name, register_bytes):
    code = """
        import sys

        import pytest

        exit_code = pytest.main(["--quiet", "-p", "no:cacheprovider", *sys.argv[1:]])

        from daskcluster.kernels.target import REGISTER_BYTES

        print(int(exit_code), REGISTER_BYTES)
    """
    environment = {**os.environ, "NUMBA_CPU_NAME": cpu_name, "NUMBA_CPU_FEATURES": ""}
    output = run_python(code, *TESTS_FOR_EACH_PROCESSOR, env=environment, cwd=Path(__file__).parent)
    assert output.splitlines()[-1] == f"0 {register_bytes}", output


def test_gaussian_mixture_matches_scikit_learn():
    X, _ = make_blob_data(900, 3, 3, spread=2)
    options = {
        "n_components": 3,
        "weights_init": np.full(3, 1 / 3),
        "means_init": X[:3],
        "precisions_init": np.array([np.eye(3)] * 3),
        "reg_covar": 1e-6,
    }
    model = dc.GaussianMixture(**options).fit(X)
    reference = sklearn.mixture.GaussianMixture(**options).fit(X)
    assert model.converged_
    assert model.n_iter_ == reference.n_iter_
    np.testing.assert_array_equal(model.labels_, reference.predict(X))
    for name in ("precisions_", "precisions_cholesky_", "lower_bound_"):
        np.testing.assert_allclose(getattr(model, name), getattr(reference, name), atol=1e-9)
    for name in ("score", "bic", "aic"):
        assert getattr(model, name)(X) == pytest.approx(getattr(reference, name)(X), rel=1e-10)


def test_dbscan_with_int16_prefilter_matches_scikit_learn():
    X, _ = make_blob_data(2000, 40, 30, spread=1)
    neighbor_distances, _ = NearestNeighbors().fit(X).kneighbors(X)
    eps = 1.0001 * np.median(neighbor_distances[:, -1])
    model = dc.DBSCAN(eps).fit(X)
    reference = sklearn.cluster.DBSCAN(eps, algorithm="kd_tree").fit(X)
    assert model.n_clusters_ > 1
    np.testing.assert_array_equal(model.labels_, reference.labels_)
    np.testing.assert_array_equal(model.core_sample_indices_, reference.core_sample_indices_)
