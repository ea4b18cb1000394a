"""Every estimator passes scikit-learn's estimator checks, apart from the listed exceptions."""

import pytest
from helpers import EXPECTED_FAILED_CHECKS
from sklearn.utils.estimator_checks import estimator_checks_generator

import daskcluster as dc
from daskcluster._registry import ESTIMATOR_NAMES

LABEL_ORDER_FAILURES = dict.fromkeys(
    EXPECTED_FAILED_CHECKS, "The check shuffles the rows, and clusters are numbered in row order."
)
MIXTURE_FAILURES = EXPECTED_FAILED_CHECKS | dict.fromkeys(
    ["check_estimator_sparse_array", "check_estimator_sparse_matrix"],
    "The check treats every estimator with predict_proba as a classifier.",
)
MEAN_SHIFT_FAILURES = {
    "check_sample_weights_shape": "The check's four distinct rows give a bandwidth of 0."
}

# Each case is an estimator and the reasons why checks are expected to fail, by check name.
CASES = [
    (dc.AgglomerativeClustering(3), LABEL_ORDER_FAILURES),
    (dc.Birch(), LABEL_ORDER_FAILURES),
    (dc.BisectingKMeans(3), EXPECTED_FAILED_CHECKS),
    (dc.Chameleon(3), LABEL_ORDER_FAILURES),
    (dc.DBSCAN(), {}),
    (dc.DIANA(3), LABEL_ORDER_FAILURES),
    (dc.GaussianMixture(2), MIXTURE_FAILURES),
    (dc.KernelDensity(bandwidth="scott"), {}),
    (dc.KMeans(3), EXPECTED_FAILED_CHECKS),
    (dc.KMedians(3), EXPECTED_FAILED_CHECKS),
    (dc.KMedoids(3), EXPECTED_FAILED_CHECKS),
    (dc.LBG(3), EXPECTED_FAILED_CHECKS),
    (dc.MeanShift(), MEAN_SHIFT_FAILURES),
    (dc.PCA(2), {}),
    (dc.PROCLUS(3), EXPECTED_FAILED_CHECKS),
    (dc.StandardScaler(), {}),
]
VARIANT_CASES = [
    (dc.MeanShift(kernel="gaussian"), MEAN_SHIFT_FAILURES),
    (dc.PCA(1, svd_solver="randomized"), {}),
]
# These checks fit float32 input, for which every kernel is compiled a second time.
FLOAT32_CHECKS = ("check_estimators_dtypes", "check_transformer_preserve_dtypes")
IGNORE_CONVERGENCE = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def generate_checks(cases, *, is_slow=False):
    """Yield a pytest parameter set for each check of each case."""
    for estimator, expected_failures in cases:
        for instance, check in estimator_checks_generator(estimator):
            check_name = check.func.__name__
            marks = []
            if check_name in expected_failures:
                marks.append(pytest.mark.xfail(reason=expected_failures[check_name]))
            if is_slow or check_name in FLOAT32_CHECKS:
                marks.append(pytest.mark.slow)
            if isinstance(estimator, dc.GaussianMixture):
                marks.append(IGNORE_CONVERGENCE)
            test_id = f"{estimator!r}-{check_name}".replace(" ", "")
            yield pytest.param(instance, check, marks=marks, id=test_id)


@pytest.mark.parametrize(
    ("estimator", "check"),
    [*generate_checks(CASES), *generate_checks(VARIANT_CASES, is_slow=True)],
)
def test_estimator_passes_scikit_learn_check(estimator, check):
    check(estimator)


def test_cases_cover_every_registered_estimator():
    assert {type(estimator).__name__ for estimator, _ in CASES} == set(ESTIMATOR_NAMES)
