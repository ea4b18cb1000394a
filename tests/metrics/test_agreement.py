"""Scores against true labels, and the forms that labels can take."""

import itertools
from fractions import Fraction
from math import comb

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.metrics
import xarray as xr
import zarr
from helpers import chunked_arrays, make_blob_data, seeds, write_zarr
from hypothesis import given
from hypothesis import strategies as st

from daskcluster import metrics
from daskcluster.metrics.core import contingency, matching

X, LABELS_TRUE = make_blob_data(600, 3, 4, spread=2)
LABELS_PRED = np.where(np.arange(600) % 5, LABELS_TRUE, np.arange(600) % 7) - 1
CLASS_NAMES = np.array(["oak", "ash", "yew", "elm"])
LABEL_VALUES_BY_DTYPE = {
    "i1": [-128, -2, -1, 127],
    "i8": [-2, -1, 0, 290, 2**62],
    "u8": [2**64 - 1, 2**64 - 2, 2**64 - 9],
    "f4": [np.nan, -2, 0.5, 0, 7],
    "?": [0, 1],
}


def compute_accuracy_and_f1_brute_force(table):
    """Try every matching, and score the one with the most rows and then the highest F1."""
    size = max(table.shape)
    counts = np.pad(table, [(0, size - length) for length in table.shape])
    f1_scores = 2 * counts / np.maximum(counts.sum(axis=1)[:, None] + counts.sum(axis=0), 1)
    n_matched, f1_sum = max(
        (counts[range(size), columns].sum(), f1_scores[range(size), columns].sum())
        for columns in itertools.permutations(range(size))
    )
    return n_matched / table.sum(), f1_sum / len(table)


@given(
    data=st.data(),
    seed=seeds,
    n_rows=st.integers(1, 300),
    dtypes=st.lists(st.sampled_from(list(LABEL_VALUES_BY_DTYPE)), min_size=2, max_size=2),
)
def test_compare_any_chunks_and_dtypes_matches_scikit_learn(
    small_blocks, data, seed, n_rows, dtypes
):
    rng = np.random.default_rng(seed)
    labels_true, labels_pred = (
        rng.choice(np.array(LABEL_VALUES_BY_DTYPE[dtype], dtype), n_rows) for dtype in dtypes
    )
    # -2 marks a missing row only among predicted labels.
    is_counted = ~np.isnan(labels_true) & ~np.isnan(labels_pred) & (labels_pred.astype(float) != -2)
    if not is_counted.any():
        with pytest.raises(ValueError, match="lacks a label"):
            metrics.compare(labels_true, labels_pred)
        return
    agreement = metrics.compare(
        data.draw(chunked_arrays(labels_true)), data.draw(chunked_arrays(labels_pred))
    )

    codes = [
        np.unique_inverse(labels[is_counted]).inverse_indices
        for labels in (labels_true, labels_pred)
    ]
    table = sklearn.metrics.cluster.contingency_matrix(*codes)
    np.testing.assert_array_equal(agreement.counts.toarray(), table)
    assert agreement.adjusted_rand == pytest.approx(sklearn.metrics.adjusted_rand_score(*codes))
    for method in ("arithmetic", "geometric", "min", "max"):
        expected = sklearn.metrics.normalized_mutual_info_score(*codes, average_method=method)
        assert agreement.normalized_mutual_info(method) == pytest.approx(expected, abs=1e-12)
    expected_scores = compute_accuracy_and_f1_brute_force(table)
    assert (agreement.accuracy, agreement.f1) == pytest.approx(expected_scores)


def make_label_forms(names, directory):
    """Return `names`, an object array of strings and None, in every supported container."""
    table = pd.DataFrame({"label": names, "other": 1})
    table.to_csv(directory / "strings.csv", index=False)
    table.to_parquet(directory / "strings.parquet")
    table.astype({"label": "category"}).to_parquet(directory / "categories.parquet")
    codes = pd.Series(table["label"].astype("category").cat.codes, dtype="Int64")
    codes = codes.mask(pd.isna(names))
    return {
        "object array": names,
        "list with NaN": [np.nan if name is None else name for name in names],
        "masked array": np.ma.array(CLASS_NAMES[LABELS_TRUE], mask=pd.isna(names)),
        "category series": table["label"].astype("category"),
        "string series": table["label"].astype("string"),
        "object series": table["label"].astype(object),
        "nullable integers": codes,
        "float column": codes.to_numpy(float, na_value=np.nan)[:, None],
        "dask array": da.from_array(names, 77),
        "dask strings": dd.from_pandas(table, 3)["label"],
        "dask integers": dd.from_pandas(codes, 3),
        "xarray": xr.DataArray(names, dims="cell"),
        "csv": directory / "strings.csv",
        "parquet": directory / "strings.parquet",
        "parquet dictionary": directory / "categories.parquet",
    }


def test_scores_of_labels_with_nulls_in_any_container_are_equal(tmp_path, recorded_passes):
    has_label = np.arange(600) % 9 > 0
    names = np.where(has_label, CLASS_NAMES[LABELS_TRUE], None)
    labels_pred = write_zarr(tmp_path / "predicted", LABELS_PRED, chunks=(50,))
    expected_table = sklearn.metrics.cluster.contingency_matrix(
        CLASS_NAMES[LABELS_TRUE[has_label]], LABELS_PRED[has_label]
    )
    expected_wcss = metrics.wcss(X[has_label], LABELS_TRUE[has_label])
    for form, labels_true in make_label_forms(names, tmp_path).items():
        recorded_passes.clear()
        table = metrics.contingency_matrix(labels_true, labels_pred)
        np.testing.assert_array_equal(table, expected_table, form)
        assert len(recorded_passes) == 1, form
        assert metrics.wcss(X, labels_true) == pytest.approx(expected_wcss), form


def test_adjusted_rand_score_of_zarr_strings_matches_scikit_learn():
    names = zarr.create_array({}, shape=600, chunks=70, dtype=str)
    names[:] = CLASS_NAMES[LABELS_TRUE]
    expected = sklearn.metrics.adjusted_rand_score(LABELS_TRUE, LABELS_PRED)
    assert metrics.adjusted_rand_score(names, LABELS_PRED) == pytest.approx(expected)


def test_compare_different_lengths_raises():
    with pytest.raises(ValueError, match=r"labels_pred has (the )?shape \(599,\)"):
        metrics.compare(LABELS_TRUE, LABELS_PRED[1:])


@pytest.fixture(scope="module")
def many_labels():
    """Return labels of 100,000 classes, and predictions that are right for 90% of the rows."""
    rng = np.random.default_rng(0)
    n_rows = 400_000
    labels_true = rng.integers(100_000, size=n_rows)
    is_correct = rng.random(n_rows) < 0.9
    relabeled = labels_true * 7919 % 100_003
    return labels_true, np.where(is_correct, relabeled, rng.integers(9**9, size=n_rows))


def test_contingency_matrix_sparse_with_many_labels_matches_scikit_learn(many_labels):
    table = metrics.contingency_matrix(*many_labels, sparse=True)
    assert (table != sklearn.metrics.cluster.contingency_matrix(*many_labels, sparse=True)).nnz == 0


def test_contingency_matrix_dense_beyond_memory_raises(many_labels):
    with pytest.raises(MemoryError, match="sparse=True"):
        metrics.contingency_matrix(*many_labels)


def test_clustering_accuracy_with_many_labels_equals_correct_fraction(many_labels):
    assert 0.9 < metrics.clustering_accuracy(*many_labels) < 0.91


def test_clustering_accuracy_sparse_solver_equals_dense(many_labels, monkeypatch):
    labels_true, labels_pred = many_labels
    labelings = labels_true[:3000] % 50, labels_pred[:3000] % 40
    expected = metrics.clustering_accuracy(*labelings)
    monkeypatch.setattr(matching, "_MAX_DENSE_ENTRIES", 0)
    assert metrics.clustering_accuracy(*labelings) == expected


def test_compare_label_pairs_beyond_memory_raises(many_labels, monkeypatch):
    monkeypatch.setattr(contingency, "_BYTES_PER_ENTRY", 10**7)
    with pytest.raises(MemoryError, match="different pairs"):
        metrics.compare(*many_labels)


def test_agreement_of_a_trillion_rows_does_not_overflow():
    counts = np.array([[5, 1], [2, 7]]) * 10**11
    agreement = metrics.Agreement(np.arange(2), np.arange(2), scipy.sparse.coo_array(counts))
    joint_pairs, class_pairs, cluster_pairs = (
        sum(comb(size, 2) for size in sizes.tolist())
        for sizes in (counts.ravel(), counts.sum(axis=1), counts.sum(axis=0))
    )
    chance_pairs = Fraction(class_pairs * cluster_pairs, comb(15 * 10**11, 2))
    max_pairs = Fraction(class_pairs + cluster_pairs, 2)
    assert agreement.adjusted_rand == float(
        (joint_pairs - chance_pairs) / (max_pairs - chance_pairs)
    )
    assert agreement.accuracy == 0.8
