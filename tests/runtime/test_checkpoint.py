"""An interrupted fit resumes to the uninterrupted result, and a different fit is rejected."""

import os

import dask
import dask.array as da
import numpy as np
import pytest
from checkpoint_helpers import interrupt_after
from engine_helpers import override_plan, record_calls
from helpers import assert_fitted_equal, make_all_estimators, make_blob_data, write_zarr
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import FunctionTransformer

import daskcluster as dc
from daskcluster.engine import planner
from daskcluster.engine.pass_graph import PassScheduler
from daskcluster.errors import CheckpointError
from daskcluster.runtime import CheckpointStore, activate_checkpoint

X, _ = make_blob_data(40_000, 3, 8, spread=1.5, dtype="f4")


@pytest.fixture
def checkpoint_root(tmp_cwd):
    with dask.config.set({"daskcluster.checkpoint": tmp_cwd / "checkpoints"}):
        yield tmp_cwd / "checkpoints"


def run_interrupted_fit(model, source, n_passes, **fit_options):
    """Fit a clone of `model`, and interrupt it once it has stored `n_passes` more passes."""
    with interrupt_after(n_passes), pytest.raises(KeyboardInterrupt):
        clone(model).fit(source, **fit_options)


def copy_with_value(row, column, value):
    modified = X.copy()
    modified[row, column] = value
    return modified


@pytest.mark.parametrize(
    "model",
    [
        pytest.param(dc.KMeans(8, tol=1e-6, random_state=0), id="kmeans"),
        pytest.param(
            dc.KMeans(8, init="random", n_init=3, metric="cosine", random_state=0), id="restarts"
        ),
        pytest.param(
            dc.KMeans(8, init=np.vstack([X[:7], [[1e6, 0, 0]]]), random_state=0), id="relocation"
        ),
        pytest.param(
            dc.GaussianMixture(4, tol=1e-4, means_init=X[:4], random_state=0),
            id="mixture",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            dc.make_pipeline(
                dc.StandardScaler(), dc.PCA(2, random_state=0), dc.KMeans(8, tol=0, random_state=0)
            ),
            id="pipeline",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_resume_after_two_interruptions_is_bit_identical(model, checkpoint_root):
    path = write_zarr("X", X, chunks=(5000, 3))
    sample_weight = np.arange(len(X)) % 3
    with dask.config.set({"daskcluster.checkpoint": None}):
        expected = clone(model).fit(path, sample_weight=sample_weight)
    run_interrupted_fit(model, path, n_passes=4, sample_weight=sample_weight)
    run_interrupted_fit(model, path, n_passes=1, sample_weight=sample_weight)
    resumed = clone(model).fit(path, sample_weight=sample_weight)
    assert_fitted_equal(resumed, expected, rtol=0)
    n_verification_passes = len(getattr(model, "steps", [model]))
    assert resumed.n_passes_ == expected.n_passes_ - 5 + n_verification_passes
    assert os.listdir(checkpoint_root) == []


@pytest.mark.slow
@pytest.mark.parametrize("model", make_all_estimators(), ids=str)
def test_resume_complete_checkpoint_replays_every_estimator(model, tmp_cwd, monkeypatch):
    monkeypatch.setattr(CheckpointStore, "clear", lambda self: None)
    fitted_models = []
    for _ in range(2):
        checkpoint = CheckpointStore("checkpoint", {})
        checkpoint.resume()
        with activate_checkpoint(checkpoint):
            fitted_models.append(clone(model).fit(X[:3000]))
    original, replayed = fitted_models
    assert_fitted_equal(original, replayed, rtol=0)
    n_stored_passes = len(list(tmp_cwd.glob("checkpoint/pass-*")))
    assert checkpoint.n_replayed_passes == n_stored_passes >= original.n_passes_ - 1


def test_resume_under_a_cache_policy_gives_the_same_result(checkpoint_root, monkeypatch):
    model = dc.KMeans(8, init=X[:8], tol=0, random_state=0)
    expected = clone(model).fit(X)
    monkeypatch.setattr(planner, "_MAX_PARTITION_BYTES", 100_000)
    override_plan(monkeypatch, max_cached_rows=10_000)
    path = write_zarr("X", X, chunks=(5000, 3))
    run_interrupted_fit(model, path, n_passes=expected.n_iter_ // 2)
    assert_fitted_equal(model.fit(path), expected)
    assert model.n_passes_ < expected.n_iter_ // 4


def test_resume_other_threads_and_chunks_reuse_passes_and_seed(checkpoint_root):
    model = dc.KMeans(8, tol=0)
    run_interrupted_fit(model, da.from_array(X, (3000, 2)), n_passes=6)
    with dask.config.set(num_workers=5):
        model.fit(write_zarr("X", X, chunks=(7001, 3)))
    expected = dc.KMeans(8, tol=0, random_state=model.seed_).fit(X)
    assert_fitted_equal(model, expected)
    assert model.n_passes_ == expected.n_passes_ - 5


def test_resume_adds_only_one_verification_pass(checkpoint_root, monkeypatch):
    model = dc.KMeans(8, init=X[:8], tol=0, max_iter=9)
    run_interrupted_fit(model, write_zarr("X", X), n_passes=8)
    executed_passes = record_calls(monkeypatch, PassScheduler, "map_reduce")
    n_remaining_passes = 2
    assert model.fit("X").n_passes_ == len(executed_passes) == 1 + n_remaining_passes


def test_resume_pipeline_with_unpicklable_parameters_reuses_passes(checkpoint_root):
    def make_model():
        columns = ColumnTransformer([("double", FunctionTransformer(lambda x: x * 2), [0, 1])])
        return dc.make_pipeline(columns, dc.KMeans(8, tol=0, random_state=0))

    expected = make_model().fit(X)
    run_interrupted_fit(make_model(), X, n_passes=4)
    assert make_model().fit(X)[-1].n_passes_ == expected[-1].n_passes_ - 3


@pytest.mark.parametrize(
    ("parameters", "fit_arguments", "message"),
    [
        ({"n_clusters": 7}, {}, "n_clusters=8, not 7"),
        ({"random_state": 1}, {}, "random_state=None, not 1"),
        ({}, {"X": X[1:]}, "40,000 x 3 float32, not 39,999 x 3"),
        (
            {},
            {"X": copy_with_value(31_234, 1, np.nextafter(X[31_234, 1], 9))},
            "values or weights differ",
        ),
        ({}, {"X": X[::-1]}, "values or weights differ"),
        ({}, {"sample_weight": 2}, "float32 with weights"),
    ],
    ids=["parameter", "seed", "shape", "one-bit", "row-order", "weights"],
)
def test_resume_different_fit_raises_and_keeps_the_checkpoint(
    checkpoint_root, parameters, fit_arguments, message
):
    model = dc.KMeans(8, tol=0)
    run_interrupted_fit(model, X, n_passes=3)
    expected_files = sorted(checkpoint_root.rglob("*"))
    with pytest.raises(ValueError, match=message):
        clone(model).set_params(**parameters).fit(**({"X": X} | fit_arguments))
    assert sorted(checkpoint_root.rglob("*")) == expected_files


def test_checkpoint_directory_is_accessible_only_to_its_owner(checkpoint_root):
    run_interrupted_fit(dc.KMeans(8, tol=0), X, n_passes=3)
    assert (checkpoint_root / "KMeans").stat().st_mode & 0o077 == 0


def test_resume_truncated_entry_is_recomputed(checkpoint_root):
    model = dc.KMeans(8, tol=0, random_state=0)
    expected = clone(model).fit(X)
    run_interrupted_fit(model, X, n_passes=5)
    entry_path = min(checkpoint_root.rglob("pass-*"))
    entry_path.write_bytes(entry_path.read_bytes()[:-200])
    assert_fitted_equal(model.fit(X), expected, rtol=0)
    assert model.n_passes_ == expected.n_passes_ - 3


def test_resume_corrupt_header_raises(checkpoint_root):
    model = dc.KMeans(8, tol=0)
    run_interrupted_fit(model, X, n_passes=3)
    (checkpoint_root / "KMeans/settings.json").write_text("{")
    with pytest.raises(CheckpointError, match=r"is damaged: settings\.json"):
        model.fit(X)


def test_completed_fit_keeps_foreign_files_in_the_checkpoint_directory(checkpoint_root):
    model = dc.KMeans(8, tol=0)
    run_interrupted_fit(model, X, n_passes=3)
    (checkpoint_root / "KMeans/notes.txt").write_text("Not a checkpoint entry")
    model.fit(X)
    assert os.listdir(checkpoint_root / "KMeans") == ["notes.txt"]


def test_interrupted_fit_with_one_pass_deletes_its_checkpoint(checkpoint_root):
    run_interrupted_fit(dc.KMeans(8, tol=0), X, n_passes=1)
    assert os.listdir(checkpoint_root) == []
