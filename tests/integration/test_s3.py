"""Reading and writing a MinIO server on loopback, from this process and from Dask workers."""

import functools
import gc
import io
import json
import pickle
import re
import uuid
from typing import NamedTuple

import dask
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from helpers import is_same_partition, make_blob_data, race_writers, run_cli, run_cli_json
from servers import DaskProcesses, make_aws_environment, run_faulty_proxy, wait_until

import daskcluster as dc
from daskcluster.errors import OutputError
from daskcluster.io.readers.tables import csv_table
from daskcluster.io.storage import Location

X, TRUE_LABELS = make_blob_data(6000, 24, 5, dtype="f2")
INPUT_FORMATS = ["zarr", "npy", "parquet"]


class Fault(NamedTuple):
    """A request to fail, and the HTTP status to respond with, or "cut" to truncate the body."""

    method: str
    path_substring: str
    response: int | str


def set_aws_environment(monkeypatch, storage_options):
    for name, value in make_aws_environment(storage_options).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def fs(s3_server):
    return fsspec.filesystem("s3", use_listings_cache=False, **s3_server)


@pytest.fixture
def bucket(fs):
    """Create an empty bucket, and return its URL."""
    name = uuid.uuid4().hex
    fs.mkdir(name)
    return f"s3://{name}"


@pytest.fixture
def upload_input(fs, bucket, s3_server):
    """Return a function that stores `X` in the bucket in a given format, and returns its URL."""

    def upload(input_format="zarr", name="X"):
        url = f"{bucket}/{name}"
        if input_format == "zarr":
            zarr.create_array(url, data=X, chunks=(1000, 24), storage_options=s3_server)
            return url
        # The parts are numbered from 9, so that their lexicographic order is wrong.
        for part_number, row_indices in enumerate(np.split(np.arange(len(X)), 3), start=9):
            buffer = io.BytesIO()
            if input_format == "npy":
                np.save(buffer, X[row_indices])
            else:
                vectors = pa.FixedSizeListArray.from_arrays(X[row_indices].ravel(), 24)
                pq.write_table(pa.table({"id": row_indices, "vector": vectors}), buffer)
            fs.pipe_file(f"{url}/part{part_number}.{input_format}", buffer.getvalue())
        return url

    return upload


@pytest.fixture(scope="module")
def s3_cluster(s3_server, tmp_path_factory):
    """Run workers that have credentials in their environment. Those of `cluster` have none."""
    with DaskProcesses(tmp_path_factory.mktemp("s3-cluster")) as processes:
        processes.environment |= make_aws_environment(s3_server)
        processes.connect(2).close()
        yield processes


@pytest.fixture
def s3_client(s3_cluster):
    with s3_cluster.connect(2) as client:
        yield client


@pytest.fixture
def aws_environment(s3_server, monkeypatch):
    """Put the server's endpoint and credentials in this process's environment."""
    set_aws_environment(monkeypatch, s3_server)


@pytest.fixture
def fault_rules(s3_server, aws_environment, monkeypatch):
    """Route requests through a proxy, and yield its list of rules.

    A rule is a function of the method and the path that returns a `Fault.response`, or None.
    """
    rules = []

    def choose_response(method, path):
        for rule in rules:
            response = rule(method, path)
            if response is not None:
                return response
        return None

    with run_faulty_proxy(s3_server["endpoint_url"], choose_response) as proxy_url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy_url)
        yield rules


# Reading and writing


@pytest.mark.parametrize("input_format", INPUT_FORMATS)
def test_fit_command_on_cluster_writes_result_without_secret(
    fs, bucket, s3_server, s3_cluster, aws_environment, upload_input, input_format
):
    command_line = (
        f"fit kmeans {upload_input(input_format)} --n-clusters 5 --metric cosine "
        f"-o {bucket}/result.zarr --scheduler {s3_cluster.scheduler_address} --json"
    )
    for extra_flag in ("", "--overwrite"):
        result = run_cli(f"{command_line} {extra_flag}")
        assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["n_rows_used"] == len(X)
    labels = zarr.open_array(f"{bucket}/result.zarr/labels", storage_options=s3_server)
    assert is_same_partition(labels[:], TRUE_LABELS)
    assert len(fs.ls(bucket)) == 2
    stored_objects = fs.cat(f"{bucket}/result.zarr", recursive=True, on_error="omit")
    stored_bytes = b"".join(stored_objects.values())
    assert b"cosine" in stored_bytes
    assert s3_server["secret"] not in stored_bytes.decode("latin-1") + result.output


@pytest.mark.parametrize("partition_by", [None, "label"])
def test_to_parquet_with_storage_options_writes_and_replaces(
    bucket, s3_server, client, upload_input, partition_by
):
    rows = dc.open(f"{upload_input('parquet')}/*.parquet", storage_options=s3_server)
    labels = dc.KMeans(5, metric="cosine").fit(rows).labels_
    target = f"{bucket}/labels.parquet"
    storage_options = {**s3_server, "use_listings_cache": False}
    for _ in range(2):
        dc.to_parquet(
            labels,
            target,
            keep="id",
            partition_by=partition_by,
            overwrite=True,
            storage_options=storage_options,
        )
        output = pd.read_parquet(target, storage_options=storage_options).sort_values("id")
        assert is_same_partition(output["label"], TRUE_LABELS)


def test_fit_on_csv_with_scratch_in_bucket_cleans_up(
    fs, bucket, aws_environment, s3_client, monkeypatch
):
    def is_scratch_deleted():
        gc.collect()
        return not fs.find(f"{bucket}/scratch")

    monkeypatch.setattr(csv_table, "_MAX_IN_MEMORY_BYTES", 0)
    fs.pipe_file(f"{bucket}/table.csv", pd.DataFrame(X).add_prefix("x").to_csv().encode())
    with dask.config.set({"daskcluster.scratch": f"{bucket}/scratch"}):
        assert is_same_partition(dc.KMeans(5).fit(f"{bucket}/table.csv").labels_, TRUE_LABELS)
    wait_until(is_scratch_deleted, 20)


def test_to_zarr_of_grid_labels_keeps_coordinates(bucket, s3_server, aws_environment, s3_client):
    grid = xr.DataArray(X.astype("f4").reshape(60, 100, 24), {"y": range(60)}, ["y", "x", "band"])
    grid.rename("v").to_zarr(f"{bucket}/grid", storage_options=s3_server, consolidated=False)
    dc.to_zarr(dc.KMeans(5).fit(f"{bucket}/grid/v").labels_, f"{bucket}/map")
    labels = xr.open_zarr(f"{bucket}/map", storage_options=s3_server)["labels"]
    assert is_same_partition(labels.values.ravel(), TRUE_LABELS)
    assert "y" in labels.coords


@pytest.mark.parametrize(
    ("source_template", "target_template"),
    [("s3://{}/X", "s3a://{}/X"), ("s3a://{}/X", "s3a://{}/X"), ("s3://{}/X", "s3://{}//X/")],
)
def test_overwrite_of_input_under_another_url_raises(
    bucket, aws_environment, source_template, target_template
):
    dc.to_zarr(X, f"{bucket}/X")
    bucket_name = bucket.removeprefix("s3://")
    source = source_template.format(bucket_name)
    target = target_template.format(bucket_name)
    assert "overlaps the input" in run_cli(f"fit kmeans {source} -o {target} --overwrite").stderr
    with pytest.raises(OutputError, match="overlaps the input"):
        dc.to_zarr(dc.KMeans(2).fit(source).labels_, target, overwrite=True)
    assert dc.open(f"{bucket}/X").shape == X.shape


# Credentials


@pytest.mark.parametrize(
    ("input_format", "object_name"), [("parquet", "part10.parquet"), ("zarr", "c/1/0")]
)
def test_task_failure_logs_no_secret(
    fs, s3_server, client, caplog, upload_input, input_format, object_name
):
    url = upload_input(input_format)
    rows = dc.open(url, storage_options=s3_server)
    fs.pipe_file(f"{url}/{object_name}", b"corrupt")
    with pytest.raises(ValueError, match="cannot be") as error_info:
        dc.KMeans(5).fit(rows)
    logs = [caplog.text, client.get_worker_logs(), client.get_scheduler_logs()]
    visible_text = f"{error_info.value} {rows!r} {logs}"
    assert "Compute Failed" in visible_text
    assert s3_server["secret"] not in visible_text


def test_fit_command_with_wrong_secret_names_credentials_but_not_secret(
    bucket, aws_environment, upload_input, monkeypatch
):
    url = upload_input()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    result = run_cli(f"fit kmeans {url} -o {bucket}/result")
    assert result.exit_code == 1
    assert "credentials" in result.stderr
    assert "not-the-secret" not in result.stderr


@pytest.mark.parametrize("input_format", INPUT_FORMATS)
@pytest.mark.parametrize("credential_source", ["environment", "storage_options", "fsspec_config"])
def test_pickle_of_fitted_model_has_no_secret(
    s3_server, upload_input, monkeypatch, input_format, credential_source
):
    url = upload_input(input_format)
    storage_options = None
    if credential_source == "environment":
        set_aws_environment(monkeypatch, s3_server)
    elif credential_source == "fsspec_config":
        monkeypatch.setitem(fsspec.config.conf, "s3", s3_server)
    else:
        storage_options = s3_server
    rows = dc.open(url, storage_options=storage_options)
    pickled = pickle.dumps([dc.KMeans(5).fit(rows), rows])
    assert s3_server["secret"].encode() not in pickled
    set_aws_environment(monkeypatch, s3_server)
    unpickled_model, _ = pickle.loads(pickled)
    assert is_same_partition(unpickled_model.labels_, TRUE_LABELS)


def test_scheduler_tasks_have_no_secret_from_environment(
    bucket, s3_server, aws_environment, s3_client, upload_input
):
    def serialize_tasks(dask_scheduler):
        from distributed.protocol.pickle import dumps

        return dumps([task.run_spec for task in dask_scheduler.tasks.values()])

    url = upload_input()
    with dask.config.set({"daskcluster.scratch": f"{bucket}/scratch"}):
        models = [model.fit(url) for model in (dc.KMeans(5), dc.DBSCAN(9))]
    persisted_labels = [model.labels_.persist() for model in models]
    assert all(is_same_partition(labels, TRUE_LABELS) for labels in persisted_labels)
    serialized_tasks = s3_client.run_on_scheduler(serialize_tasks)
    assert bucket.removeprefix("s3://").encode() in serialized_tasks
    assert s3_server["secret"].encode() not in serialized_tasks


def test_storage_options_of_zarr_array_reach_workers(s3_server, client, upload_input):
    model = dc.KMeans(5).fit(zarr.open_array(upload_input(), storage_options=s3_server))
    assert is_same_partition(model.labels_.compute(), TRUE_LABELS)
    assert s3_server["secret"].encode() not in pickle.dumps(model)


# Server faults and concurrent writers


def test_fit_command_with_transient_faults_succeeds(fs, bucket, upload_input, fault_rules):
    url = upload_input()
    pending_faults = [
        *[Fault("GET", "X/c/1/0", 503)] * 3,
        Fault("GET", "X/c/4/0", "cut"),
        Fault("PUT", "pass-", 500),
        Fault("PUT", "labels/c/0", 503),
    ]

    def inject_each_fault_once(method, path):
        for fault in list(pending_faults):
            if fault.method == method and fault.path_substring in path:
                pending_faults.remove(fault)
                return fault.response
        return None

    fault_rules.append(inject_each_fault_once)
    run_cli_json(f"fit kmeans {url} --n-clusters 5 -o {bucket}/out")
    assert not pending_faults
    assert is_same_partition(dc.load(f"{bucket}/out").labels_, TRUE_LABELS)
    assert len(fs.ls(bucket)) == 2


@pytest.fixture
def replace_during_outage(bucket, upload_input, fault_rules, monkeypatch):
    """Write a result with 2 clusters, and return a function that fails to replace it by one with 5.

    Every request fails from the first PUT to a path that contains the function's argument. The
    function returns the command line and its error output.
    """
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    fit_command = f"fit kmeans {upload_input()} --random-state 0 -o {bucket}/out --overwrite"
    run_cli_json(f"{fit_command} --n-clusters 2")

    def replace_result(path_substring):
        is_down = False

        def simulate_outage(method, path):
            nonlocal is_down
            if method == "PUT" and path_substring in path:
                is_down = True
            return 503 if is_down else None

        command_line = f"{fit_command} --n-clusters 5"
        fault_rules.append(simulate_outage)
        stderr = run_cli(command_line).stderr
        fault_rules.clear()
        assert "cannot be reached" in stderr
        return command_line, stderr

    return replace_result


def test_outage_while_writing_temporary_output_keeps_old_result(bucket, replace_during_outage):
    command_line, _ = replace_during_outage("out.new-")
    assert dc.load(f"{bucket}/out").labels_.max() == 1
    assert run_cli_json(f"{command_line} --resume")["passes_resumed"] > 1
    assert is_same_partition(dc.load(f"{bucket}/out").labels_, TRUE_LABELS)


@pytest.mark.parametrize("path_substring", ["/out/labels/zarr.json", "/out/labels/c/0"])
def test_outage_during_commit_keeps_complete_temporary_output(
    bucket, replace_during_outage, path_substring
):
    command_line, stderr = replace_during_outage(path_substring)
    temporary_output_url = re.search(r"is complete at ([^,]+),", stderr)[1]
    assert is_same_partition(dc.load(temporary_output_url).labels_, TRUE_LABELS)
    assert "incomplete" in run_cli(f"info {bucket}/out").stderr
    assert run_cli(f"info {bucket}/out/labels").exit_code != 0
    assert run_cli_json(f"{command_line} --resume")["passes_resumed"] > 1
    assert is_same_partition(dc.load(f"{bucket}/out").labels_, TRUE_LABELS)


def test_to_zarr_racing_threads_leave_one_writers_values(fs, bucket, aws_environment):
    def write_value(target, value):
        dc.to_zarr(np.full((9, 1), value), target)

    trial_count = 4
    for trial in range(trial_count):
        target = f"{bucket}/out-{trial}"
        committed_values = race_writers(functools.partial(write_value, target))
        assert np.unique(dc.open(target).sample(9)).tolist() == committed_values
    assert len(fs.ls(bucket)) == trial_count


def test_delayed_chunk_of_superseded_writer_does_not_reach_result(bucket, fault_rules):
    def overwrite_before_first_chunk(method, path):
        if method == "PUT" and "/c/0" in path:
            fault_rules.clear()
            # The proxy handles this request on a thread of its own.
            dc.to_zarr(np.full((9, 1), 2), f"{bucket}/out", overwrite=True)

    fault_rules.append(overwrite_before_first_chunk)
    with pytest.raises(OutputError, match="taken over"):
        dc.to_zarr(np.full((9, 1), 1), f"{bucket}/out")
    assert dc.open(f"{bucket}/out").sample(9).tolist() == [[2]] * 9


@pytest.mark.parametrize("is_replacing", [False, True])
def test_interrupted_copy_of_partitions_is_rejected_until_next_write_completes_it(
    fs, bucket, aws_environment, monkeypatch, is_replacing
):
    def copy_one_file_and_interrupt(temporary_output, target):
        path = fs.find(temporary_output.url)[0]
        fs.copy(path, target.url + path.partition(temporary_output.name)[2])
        raise KeyboardInterrupt

    target = f"{bucket}/out"
    dataframe = pd.DataFrame({"x": np.arange(len(X))})
    options = {"keep": "x", "source": dataframe, "partition_by": "label"}
    if is_replacing:
        dc.to_parquet(TRUE_LABELS + 10, target, **options)
    with monkeypatch.context() as patch:
        patch.setattr(Location, "copy_to", copy_one_file_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            dc.to_parquet(TRUE_LABELS, target, overwrite=True, **options)
    with pytest.raises(ValueError, match="is incomplete"):
        dc.open(target)
    with pytest.raises(OutputError, match="overwrite=True"):
        dc.to_parquet(TRUE_LABELS, target, **options)
    assert dc.open(target).n_rows == len(X)
    assert len(fs.ls(bucket)) == 1
