"""The peak resident size of library calls, measured in fresh processes."""

import shutil
import sys

import anndata
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import zarr
from helpers import make_blob_data, run_python

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

MB = 10**6
# Runs a job, which can use `path` and `limit`, and prints the peak resident size in bytes.
MEASURING_SCRIPT = """
import sys, dask, numpy as np, daskcluster as dc
path, limit, n_threads = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
dask.config.set({{"daskcluster.memory-limit": limit, "num_workers": n_threads}})
{job}
print(1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
"""


@pytest.fixture
def path(tmp_path):
    """Return the path for a large input. It and its outputs are deleted after the test."""
    yield tmp_path / "X"
    shutil.rmtree(tmp_path)


def measure_peak_bytes(job, path, limit_bytes, n_threads=8):
    peak_bytes = int(run_python(MEASURING_SCRIPT.format(job=job), path, limit_bytes, n_threads))
    print(f"Peak: {peak_bytes // MB} MB of {limit_bytes // MB} MB")
    return peak_bytes


def assert_peak_under_limit(job, path, limit_bytes, n_threads=8):
    assert measure_peak_bytes(job, path, limit_bytes, n_threads) < limit_bytes


def write_repeated_rows(path, values, n_rows, chunks):
    """Write an uncompressed store of `n_rows` rows, repeating `values` in each row of chunks."""
    n_features = values.shape[1]
    chunk_rows = chunks[0]
    array = zarr.create_array(
        path, shape=(n_rows, n_features), chunks=chunks, dtype=values.dtype, compressors=None
    )
    for start in range(0, n_rows, chunk_rows):
        stop = min(start + chunk_rows, n_rows)
        array[start:stop] = np.resize(values, (stop - start, n_features))


@pytest.mark.parametrize(
    ("n_rows", "chunks", "dtype", "n_threads"),
    [
        (24_000_000, (100_000, 16), "f4", 8),
        (16_000_000, (8_000_000, 1), "f4", 2),  # One row of chunks is 512 MB.
        (24_000_000, (500_000, 16), "u1", 8),
    ],
)
def test_kmeans_fit_and_write_stay_under_limit(path, n_rows, chunks, dtype, n_threads):
    values, _ = make_blob_data(100_000, 16, 8, spread=20)
    write_repeated_rows(path, abs(values).astype(dtype), n_rows, chunks)
    job = """
model = dc.KMeans(8, max_iter=3, random_state=0).fit(path)
assert model.cluster_weights_.min() > 1e6
dc.to_zarr(model.labels_, path + "-labels")
"""
    assert_peak_under_limit(job, path, 650 * MB, n_threads)


def test_freed_buffers_do_not_stay_resident_during_a_job():
    """Each freed buffer lies below a retained one, so glibc's heap could not shrink past it."""
    output = run_python("""
        import dask, psutil
        from daskcluster.runtime import open_context
        large_bytes = 30 * 10**6
        small_bytes = 10**6
        bytearray(large_bytes + small_bytes)  # After this, glibc would put that size on its heap.
        with dask.config.set({"daskcluster.memory-limit": "650MB"}), open_context() as context:
            initial_bytes = context.memory.measure_budget().resident_bytes
            buffers = [bytearray(n_bytes) for n_bytes in [large_bytes, small_bytes] * 6]
            del buffers[::2]
            print(psutil.Process().memory_info().rss - initial_bytes)
    """)
    assert int(output) < 30 * MB


def test_transform_with_wide_output_stays_under_limit(path):
    write_repeated_rows(path, make_blob_data(1000, 2, dtype="f4")[0], 1_000_000, (1_000_000, 2))
    job = """
model = dc.KMeans(250, random_state=0).fit(dc.open(path).sample(10_000))
dc.to_zarr(model.transform(path), path + "-distances")
"""
    assert_peak_under_limit(job, path, 650 * MB)


def test_mixture_pipeline_stays_under_limit(path):
    write_repeated_rows(path, make_blob_data(50_000, 64, 8, dtype="f4")[0], 4_000_000, (50_000, 64))
    job = """
mixture = dc.GaussianMixture(32, tol=1, random_state=0)
model = dc.make_pipeline(dc.StandardScaler(), dc.PCA(8), mixture).fit(path)
dc.to_zarr(model.predict_proba(path), path + "-probabilities")
"""
    assert_peak_under_limit(job, path, 650 * MB)


def write_grid_chunked_by_time(path):
    array = zarr.create_array(
        path,
        shape=(300, 700, 1000),
        chunks=(1, 700, 1000),
        dtype="i2",
        dimension_names=["time", "lat", "lon"],
        attributes={"scale_factor": 0.01},
    )
    for time_index in range(300):
        array[time_index] = np.tile(np.arange(1000) // 250 * time_index, (700, 1))


def write_parquet_with_one_row_group(path):
    columns = np.resize(make_blob_data(9999, 32, dtype="f4")[0].round(), (32, 5_000_000))
    table = pa.table({f"x{index}": column for index, column in enumerate(columns)})
    pq.write_table(table, path, row_group_size=5_000_000)


def write_csv_with_text(path):
    lines = "".join(
        f"{index},a place with quite a long name,{index % 7},{index % 5}\n"
        for index in range(10**5)
    )
    with path.open("w") as file:
        file.write("id,name,x0,x1\n")
        file.writelines([lines] * 100)


def write_sparse_matrix(path):
    matrix = scipy.sparse.random_array((1000, 4000), density=0.05, dtype="f4", rng=0)
    anndata.io.write_elem(zarr.open_group(path), "X", scipy.sparse.vstack([matrix] * 60, "csr"))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("write_input", "suffix", "open_arguments", "write_call"),
    [
        (
            write_grid_chunked_by_time,
            "",
            "path, feature_dim='time'",
            "to_zarr(labels, path + '-out')",
        ),
        (
            write_parquet_with_one_row_group,
            ".parquet",
            "path",
            "to_parquet(labels, path + '-out', keep='x0')",
        ),
        (write_csv_with_text, ".csv", "path", "to_csv(labels, path + '-out', keep='name')"),
        (write_sparse_matrix, "", "path + '/X'", "to_zarr(labels, path + '-out')"),
    ],
    ids=["grid", "parquet", "csv", "sparse"],
)
def test_other_input_formats_stay_under_limit(
    path, write_input, suffix, open_arguments, write_call
):
    path = path.with_suffix(suffix)
    write_input(path)
    job = f"""
labels = dc.KMeans(2, max_iter=2).fit(dc.open({open_arguments})).labels_
dc.{write_call}
"""
    assert_peak_under_limit(job, path, 800 * MB)


def test_kmeans_with_a_large_sample_stays_under_limit(path):
    write_repeated_rows(path, make_blob_data(100_000, 16, dtype="f4")[0], 4_000_000, (100_000, 16))
    job = "dc.KMeans(20, init='random', max_iter=3, max_samples=600_000).fit(path)"
    assert_peak_under_limit(job, path, 1000 * MB, n_threads=2)


@pytest.mark.parametrize(
    ("values", "eps", "n_clusters"),
    [
        pytest.param(np.ones((1, 2)), 0.1, 1, id="identical-rows"),
        pytest.param(make_blob_data(500_000, 2, 12, spread=300)[0], 2.7, 12, id="dense-blobs"),
        pytest.param(make_blob_data(500_000, 2, 12)[0], 1e6, 1, id="eps-covers-all-rows"),
        pytest.param(
            make_blob_data(500_000, 2, 1, spread=0)[0] * np.tile([[1e-3], [1]], (250_000, 1)),
            5,
            1,
            id="dense-center",
        ),
    ],
)
def test_dbscan_at_any_density_stays_under_limit(path, values, eps, n_clusters):
    write_repeated_rows(path, values, 8_000_000, (500_000, 2))
    job = f"""
model = dc.DBSCAN({eps}).fit(path)
assert (model.n_clusters_, model.n_noise_) == ({n_clusters}, 0)
dc.to_zarr(model.labels_, path + "-labels")
model.save(path + "-model")
assert dc.load(path + "-model").predict(dc.open(path).sample(1000)).min() == 0
"""
    assert_peak_under_limit(job, path, 600 * MB)


def test_kmedians_with_tied_values_stays_under_limit(path):
    values = make_blob_data(100_000, 16, 8, dtype="f4")[0].round()
    write_repeated_rows(path, values, 6_000_000, (200_000, 16))
    assert_peak_under_limit("dc.KMedians(8, max_iter=2).fit(path)", path, 800 * MB)


def test_other_estimators_stay_under_limit(path):
    write_repeated_rows(path, make_blob_data(100_000, 3, 8)[0], 12_000_000, (100_000, 3))
    job = """
for model in dc.KMedoids(8, max_iter=1), dc.PROCLUS(8), dc.MeanShift(bandwidth=4):
    model.fit(path)
for model in dc.DIANA(8, max_leaves=300), dc.Birch(max_subclusters=300), dc.KernelDensity():
    model.fit(path)
model.evaluate_grid()
sample = dc.open(path).sample(100_000)
assert dc.AgglomerativeClustering().fit(sample).exact_
assert dc.AgglomerativeClustering(linkage="average").fit(sample[:20_000]).exact_
"""
    assert_peak_under_limit(job, path, 750 * MB)


def test_metrics_and_inspection_stay_under_limit(path):
    values, _ = make_blob_data(100_000, 16, 8, dtype="f4")
    write_repeated_rows(path, values, 12_000_000, (200_000, 16))
    job = """
labels = dc.select_k(path, [7, 8]).best_model.predict(path)
assert dc.metrics.silhouette_estimate(path, labels, sample_size=16).value > 0.9
assert dc.describe(path, labels).sizes.sum() == dc.metrics.compare(labels, labels).n_rows
"""
    assert_peak_under_limit(job, path, 850 * MB)


def test_kmeans_with_20000_clusters_stays_under_limit(path):
    write_repeated_rows(path, make_blob_data(50_000, 4, dtype="f4")[0], 50_000, (50_000, 1))
    job = "assert dc.KMeans(20_000, init='k-means++', max_iter=2).fit(path).cluster_weights_.all()"
    assert_peak_under_limit(job, path, 650 * MB)


def test_kmeans_with_large_centers_stays_under_the_lowest_accepted_limit(path):
    rng = np.random.default_rng(0)
    basis = rng.normal(size=(3, 1024))
    values = (rng.normal(size=(4096, 3)) @ basis).astype("f4")
    write_repeated_rows(path, values, 4096, (4096, 128))
    job = """
import contextlib
dc.KMeans(2).fit(np.eye(3))
for limit in range(limit, 3 * limit, limit // 25):
    with contextlib.suppress(MemoryError), dask.config.set({"daskcluster.memory-limit": limit}):
        dc.KMeans(3500, max_iter=1, random_state=0).fit(path)
        print(limit)
        break
"""
    output = run_python(MEASURING_SCRIPT.format(job=job), path, 650 * MB, 8)
    accepted_limit_bytes, peak_bytes = map(int, output.split())
    print(f"Peak: {peak_bytes // MB} MB of {accepted_limit_bytes // MB} MB")
    assert peak_bytes < accepted_limit_bytes


@pytest.mark.parametrize(
    ("suffix", "writer", "options", "n_distinct_texts"),
    [
        (".parquet", "to_parquet", "", 300_000),
        (".parquet", "to_parquet", "partition_by='label'", 300_000),
        (".parquet", "to_csv", "", 7),
        (".csv", "to_parquet", "", 300_000),
    ],
)
def test_keep_of_long_text_stays_under_limit(path, suffix, writer, options, n_distinct_texts):
    """Repetitive text is dictionary-encoded, so its stored size understates it."""
    path = path.with_suffix(suffix)
    text_ids = np.arange(300_000) % n_distinct_texts
    text = pc.utf8_rpad(pa.array(text_ids).cast(pa.large_string()), 2000, "x")
    write_table = pq.write_table if suffix == ".parquet" else pyarrow.csv.write_csv
    write_table(pa.table({"x": text_ids % 7, "text": text}), path)
    job = f"dc.{writer}(dc.KMeans(2).fit(path).labels_, path + '-out', keep='text', {options})"
    assert_peak_under_limit(job, path, 600 * MB)


def test_read_of_one_row_chunks_takes_no_more_memory_than_one_chunk(path):
    peak_bytes = {}
    for chunk_rows in (1, 30_000):
        store_path = path / str(chunk_rows)
        array = zarr.create_array(store_path, shape=(30_000, 2), chunks=(chunk_rows, 2), dtype="f4")
        array[:10] = 1  # Zarr's memory for each chunk of a request is the same if it is absent.
        job = "assert dc.open(path).source.read(0, 30_000).sum() == 20"
        peak_bytes[chunk_rows] = measure_peak_bytes(job, store_path, 600 * MB)
    assert peak_bytes[1] < peak_bytes[30_000] + 15 * MB
