"""Test data, brute-force reference answers, and assertions that many test modules share."""

import json
import os
import subprocess
import sys
import tarfile
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import zarr
from click.testing import CliRunner
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import daskcluster as dc
from daskcluster.base import Estimator
from daskcluster.cli import main
from daskcluster.errors import OutputError

seeds = st.integers(0, 2**31)
EXPECTED_FAILED_CHECKS = dict.fromkeys(
    [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")],
    "Weighted seeding has the same distribution as seeding on repeated rows, but other draws.",
)
STORED_DIRECTORY = Path(__file__).parent / "stored"
with tarfile.open(STORED_DIRECTORY / "format1.tar.gz") as _archive:
    FORMAT1_KEYS = list(np.load(_archive.extractfile("format1/expected.npz")))
FORMAT1_MODELS = sorted({key.partition(".")[0] for key in FORMAT1_KEYS} - {"result"})


def skip_or_fail(reason):
    """Skip a test that lacks data or a server, or fail it if DASKCLUSTER_TEST_STRICT is set."""
    if os.environ.get("DASKCLUSTER_TEST_STRICT"):
        pytest.fail(f"{reason}, and DASKCLUSTER_TEST_STRICT forbids skipping", pytrace=False)
    pytest.skip(reason)


def make_blob_data(n=600, d=3, k=4, spread=20.0, dtype="f8", seed=0):
    """Return `n` rows of `d` features from `k` unit Gaussians, and the true labels."""
    rng = np.random.default_rng(seed)
    centers = spread * rng.standard_normal((k, d))
    true_labels = rng.integers(k, size=n)
    X = centers[true_labels] + rng.standard_normal((n, d))
    return X.astype(dtype), true_labels


def compute_squared_distances(X, centers):
    return cdist(np.asarray(X, float), np.asarray(centers, float), "sqeuclidean")


def find_nearest_brute_force(X, centers):
    return compute_squared_distances(X, centers).argmin(axis=1)


def is_same_partition(first_labels, second_labels):
    """Return whether two labelings are equal up to a renaming of the clusters."""
    first_labels = np.asarray(first_labels).tolist()
    second_labels = np.asarray(second_labels).tolist()
    label_pairs = set(zip(first_labels, second_labels, strict=True))
    return len(label_pairs) == len(set(first_labels)) == len(set(second_labels))


def make_all_estimators():
    """Return an instance of every public estimator, with its defaults and a fixed seed."""
    parameters = {"random_state": 0, "n_components": 2}
    estimators = []
    for name in dir(dc):
        if not name[0].isupper():
            continue
        public_object = getattr(dc, name)
        if isinstance(public_object, type) and issubclass(public_object, Estimator):
            estimator = public_object()
            supported_names = parameters.keys() & estimator.get_params()
            estimator.set_params(**{key: parameters[key] for key in supported_names})
            estimators.append(estimator)
    return estimators


def assert_fitted_equal(model, expected, rtol=1e-9):
    """Assert that all fitted attributes except `n_passes_` are equal; exactly if `rtol` is 0."""
    if hasattr(expected, "steps"):
        for (_, step), (_, expected_step) in zip(model.steps, expected.steps, strict=True):
            assert_fitted_equal(step, expected_step, rtol)
        return
    names = {name for name in vars(expected) if name.endswith("_")} - {"n_passes_"}
    assert names
    for name in names:
        actual_value = np.asarray(getattr(model, name))
        expected_value = np.asarray(getattr(expected, name))
        if expected_value.dtype.kind == "f":
            tolerance = max(rtol, 8 * np.finfo(expected_value.dtype).eps) if rtol else 0
            magnitude = np.nanmax(abs(expected_value), initial=0)
            np.testing.assert_allclose(
                actual_value, expected_value, tolerance, tolerance * magnitude, err_msg=name
            )
        else:
            np.testing.assert_array_equal(actual_value, expected_value, name)


def write_zarr(path, X, **options):
    """Store `X` as a Zarr array, and return `path`."""
    zarr.create_array(path, shape=X.shape, dtype=X.dtype, **options)[...] = X
    return path


@st.composite
def chunked_arrays(draw, X):
    """Draw `X` as a Dask array with uneven and empty chunks, or as a chunked Zarr array."""
    if draw(st.booleans()):
        chunks = []
        for length in X.shape:
            max_boundaries = 10 if length > 20 else 2
            boundaries = sorted(draw(st.lists(st.integers(0, length), max_size=max_boundaries)))
            chunks.append(tuple(np.diff([0, *boundaries, length])))
        return da.from_array(X, tuple(chunks))
    chunk_shape = tuple(draw(st.integers(max(1, length // 6), length)) for length in X.shape)
    array = zarr.create_array({}, shape=X.shape, dtype=X.dtype, chunks=chunk_shape)
    array[...] = X
    return array


def run_python(code, *args, env=None, cwd=None):
    """Run `code` in a new interpreter, and return its standard output."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, args)]
    process = subprocess.run(command, capture_output=True, text=True, env=env, cwd=cwd, check=False)
    assert process.returncode == 0, process.stderr
    return process.stdout


def run_cli(command_line):
    """Run a daskcluster command in this process, and return click's result."""
    return CliRunner().invoke(main, command_line, catch_exceptions=False)


def run_cli_json(command_line):
    """Run a daskcluster command that must succeed, and return its JSON report."""
    result = run_cli(f"{command_line} --json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def race_writers(write, writer_count=2):
    """Call `write(value)` on several threads at once, and return the values that succeeded."""
    barrier = threading.Barrier(writer_count)

    def try_write(value):
        barrier.wait()
        try:
            write(value)
        except OutputError:
            return None
        return value

    with ThreadPoolExecutor(writer_count) as pool:
        return [value for value in pool.map(try_write, range(1, writer_count + 1)) if value]
