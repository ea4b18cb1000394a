"""A stored model is either loaded as it was written, or rejected with the cause."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr
from helpers import FORMAT1_MODELS, STORED_DIRECTORY, make_blob_data, write_zarr

import daskcluster as dc
from daskcluster.errors import InputError

pytestmark = pytest.mark.usefixtures("tmp_cwd")

X, _ = make_blob_data(600, 3)


def edit_metadata(path, edit):
    """Apply `edit` in place to the daskcluster attribute of the Zarr node at `path`."""
    file = Path(path) / "zarr.json"
    document = json.loads(file.read_text())
    stored = document["attributes"]["daskcluster"]
    is_encoded = isinstance(stored, str)  # Format 1 stores the object itself.
    metadata = json.loads(stored) if is_encoded else stored
    edit(metadata)
    document["attributes"]["daskcluster"] = json.dumps(metadata) if is_encoded else metadata
    file.write_text(json.dumps(document))


def replace_array(path, values):
    """Replace the Zarr array at `path` by `values`, and keep its attributes."""
    attributes = dict(zarr.open_array(path).attrs)
    config = {"write_empty_chunks": True}
    zarr.create_array(path, data=values, attributes=attributes, overwrite=True, config=config)


def test_load_format_1_result_restores_model_and_labels():
    model = dc.load(STORED_DIRECTORY / "kmeans-format-1")
    assert model.cluster_centers_.tolist() == [[0, 1], [9, 1]]
    assert model.n_clusters == 2
    assert model.inertia_ == 4
    assert model.labels_.compute().tolist() == [0, 0, 1, 1]
    assert model.predict([[8, 8]]).tolist() == [1]


def test_load_format_1_pipeline_restores_steps_and_labels():
    model = dc.load(STORED_DIRECTORY / "pipeline-format-1")
    assert [type(step) for step in model] == [dc.StandardScaler, dc.PCA, dc.GaussianMixture]
    means = model[:-1].inverse_transform(model.means_)
    np.testing.assert_allclose(sorted(means.tolist()), [[1, 2], [101, 202]])
    np.testing.assert_array_equal(model.labels_, model.predict([[1, 2]] * 2 + [[99, 198]] * 2))


def test_load_absent_path_raises_file_not_found():
    with pytest.raises(FileNotFoundError):
        dc.load("model")


def test_load_plain_array_raises():
    with pytest.raises(ValueError, match="not a daskcluster model"):
        dc.load(write_zarr("X", X))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"format": 99}, "newer format"),
        ({"estimator": "lloyd"}, "does not have"),
        ({"complete": False}, "incomplete"),
    ],
)
def test_load_unsupported_or_incomplete_model_names_cause(entries, message):
    dc.KMeans(2).fit(X).save("model")
    edit_metadata("model", lambda metadata: metadata.update(entries))
    with pytest.raises(ValueError, match=message):
        dc.load("model")


def test_load_with_deleted_chunk_directory_raises():
    dc.KMeans(2).fit(X).save("model")
    shutil.rmtree("model/cluster_centers_/c")
    with pytest.raises(ValueError, match="damaged"):
        dc.load("model")


def test_load_with_bit_flipped_in_any_byte_of_centers_raises():
    dc.KMeans(2).fit(X[:, :1]).save("model")
    chunk_file = Path("model/cluster_centers_/c/0/0")
    content = chunk_file.read_bytes()
    for byte_index in range(len(content)):
        corrupt_content = bytearray(content)
        corrupt_content[byte_index] ^= 1 << (byte_index % 8)
        chunk_file.write_bytes(corrupt_content)
        with pytest.raises(InputError, match=r"chunk c/0/0, .*cluster_centers_ .*checksum"):
            dc.load("model")


def test_load_with_changed_parameter_fails_checksum():
    dc.KMeans(2).fit(X).save("model")
    edit_metadata("model", lambda metadata: metadata["parameters"].update(tol=7.0))
    with pytest.raises(InputError, match="do not match their checksum"):
        dc.load("model")


@pytest.mark.slow
def test_load_with_infinite_parameter_passes_checksum():
    dc.PROCLUS(2, n_dimensions=2, reach=np.inf, random_state=0).fit(X).save("model")
    assert dc.load("model").reach == np.inf


def test_load_with_member_of_another_model_raises():
    dc.KMeans(2).fit(X).save("model")
    dc.KMeans(2).fit(X + 1).save("other")
    shutil.copytree("other/cluster_centers_", "model/cluster_centers_", dirs_exist_ok=True)
    with pytest.raises(InputError, match="cluster_centers_ belongs to another write"):
        dc.load("model")


# Format 1 has no checksums, so the edits below reach the validation of names, shapes and indices.


@pytest.mark.parametrize("is_symlink", [False, True], ids=["reference", "symlink"])
def test_load_with_member_outside_model_raises(format1, tmp_cwd, is_symlink):
    shutil.copytree(format1 / "KMeans.zarr", "model")
    Path("model/cluster_centers_").rename("private.zarr")
    if is_symlink:
        Path("model/cluster_centers_").symlink_to(tmp_cwd / "private.zarr")
    else:
        reference = {"cluster_centers_": {"array": "../private.zarr"}}
        edit_metadata("model", lambda metadata: metadata["fitted"].update(reference))
    with pytest.raises(InputError, match=r"damaged: cluster_centers_ .*private\.zarr"):
        dc.load("model")


@pytest.mark.parametrize(
    ("store_name", "edit", "message"),
    [
        ("result", lambda metadata: metadata["members"].append("../X"), "unknown member"),
        ("KMeans", lambda metadata: metadata["parameters"].update(k=1), "unknown parameter"),
        (
            "KMeans",
            lambda metadata: metadata["fitted"].pop("cluster_centers_"),
            "cluster_centers_ is missing",
        ),
        (
            "KMeans",
            lambda metadata: metadata["fitted"].update(n_features_in_=9),
            r"\(4,\), not \(9,\)",
        ),
        ("KMeans", lambda metadata: metadata.pop("fitted"), "no valid 'fitted'"),
        (
            "DBSCAN",
            lambda metadata: metadata["parameters"].update(metric="haversine"),
            "dimensions",
        ),
        (
            "GaussianMixture-diag",
            lambda metadata: metadata["parameters"].update(covariance_type="full"),
            "covariances_ has the shape",
        ),
    ],
)
def test_load_with_inconsistent_metadata_names_cause(format1, store_name, edit, message):
    shutil.copytree(format1 / f"{store_name}.zarr", "model")
    edit_metadata("model", edit)
    with pytest.raises(InputError, match=message):
        dc.load("model")


@pytest.mark.parametrize(
    "store_name",
    [
        name if name == "KMeans" else pytest.param(name, marks=pytest.mark.slow)
        for name in FORMAT1_MODELS
        if name != "Pipeline"
    ],
)
def test_load_with_any_array_truncated_raises(format1, store_name):
    shutil.copytree(format1 / f"{store_name}.zarr", "model")
    for member, array in zarr.open_group(format1 / f"{store_name}.zarr").arrays():
        if member in ("inertia_history_", "lower_bounds_"):  # They may have any length.
            continue
        values = array[...]
        for axis in range(values.ndim):
            replace_array(f"model/{member}", np.delete(values, 0, axis))
            with pytest.raises(InputError, match="is damaged"):
                dc.load("model")
        replace_array(f"model/{member}", values)
    assert dc.load("model").n_features_in_ == 4


@pytest.mark.parametrize("index", [-1, 10**9])
@pytest.mark.parametrize(
    ("store_name", "member"),
    [
        ("AgglomerativeClustering", "linkage_matrix_"),
        ("AgglomerativeClustering", "leaf_labels_"),
        ("AgglomerativeClustering", "_point_rows"),
        ("BisectingKMeans", "linkage_matrix_"),
        ("Chameleon", "_point_leaves"),
        ("DBSCAN", "_core_offsets"),
        ("MeanShift-gaussian", "_anchor_basins"),
    ],
)
def test_load_with_index_out_of_range_names_array(format1, store_name, member, index):
    shutil.copytree(format1 / f"{store_name}.zarr", "model")
    values = zarr.open_array(f"model/{member}")[...]
    values.flat[0] = index
    replace_array(f"model/{member}", values)
    with pytest.raises(InputError, match=f"is damaged: .*{member}"):
        dc.load("model")


def test_load_with_array_beyond_memory_limit_raises_before_reading(format1):
    shutil.copytree(format1 / "KMeans.zarr", "model")
    zarr.create_array("model/cluster_centers_", shape=(10**12, 4), dtype="f8", overwrite=True)
    with pytest.raises(MemoryError, match="memory-limit"):
        dc.load("model")
