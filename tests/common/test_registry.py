"""The registry, the public names, the stored schemas and the protocols agree."""

import pytest
from helpers import run_python

import daskcluster as dc
from daskcluster import base
from daskcluster._registry import ESTIMATOR_NAMES
from daskcluster.io.storage import model_schema

CENTROID_MODELS = {"BisectingKMeans", "KMeans", "KMedians", "KMedoids", "LBG", "PROCLUS"}
TREE_MODELS = {"AgglomerativeClustering", "Birch", "BisectingKMeans", "Chameleon", "DIANA"}


def test_registry_lists_exactly_the_public_estimators():
    public_classes = [getattr(dc, name) for name in dc.__all__ if name[0].isupper()]
    public_estimators = {
        item.__name__
        for item in public_classes
        if isinstance(item, type) and issubclass(item, base.Estimator)
    }
    assert set(ESTIMATOR_NAMES) == public_estimators


def test_every_registered_estimator_has_a_stored_schema():
    assert set(model_schema._SCHEMAS) == set(ESTIMATOR_NAMES)


@pytest.mark.parametrize(
    ("protocol", "expected_names"),
    [
        (base.SupportsBIC, {"GaussianMixture"}),
        (base.SupportsCartesian, {"DBSCAN"}),
        (base.SupportsCovariances, {"GaussianMixture"}),
        (base.SupportsDensityGrid, {"KernelDensity"}),
        (base.SupportsJointFit, {"GaussianMixture", "KMeans"}),
        (base.SupportsRowLoss, CENTROID_MODELS | {"GaussianMixture", "MeanShift", "PCA"}),
        (base.SupportsTreeCut, TREE_MODELS),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_protocol_is_implemented_by_the_expected_estimators(protocol, expected_names):
    names = {name for name in ESTIMATOR_NAMES if issubclass(getattr(dc, name), protocol)}
    assert names == expected_names


@pytest.mark.slow
def test_star_import_loads_no_optional_library():
    code = """
        import sys
        from daskcluster import *
        print({"h5py", "matplotlib", "PIL", "pymetis", "s3fs"} & set(sys.modules))
    """
    assert run_python(code) == "set()\n"
