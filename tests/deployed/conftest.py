"""These tests create hosts and mount file systems, in the namespaces of `make test-deployed`."""

import os

import fsspec
import pytest
import zarr
from hosts import BRIDGE_ADDRESS, Network
from servers import run_minio

BUCKET_NAME = "my-bucket"  # The name in the Kubernetes manifests.


class Bucket:
    """The Zarr arrays in the test server's bucket."""

    def __init__(self, filesystem, storage_options):
        self._filesystem = filesystem
        self._storage_options = storage_options

    def write_array(self, name, X):
        zarr.create_array(
            store=f"s3://{BUCKET_NAME}/{name}",
            storage_options=self._storage_options,
            data=X,
            chunks=(len(X) // 16, X.shape[1]),
        )

    def read_array(self, name):
        url = f"s3://{BUCKET_NAME}/{name}"
        return zarr.open_array(url, storage_options=self._storage_options)[:]

    def list_top_level_names(self):
        return {path.split("/")[1] for path in self._filesystem.find(BUCKET_NAME)}


@pytest.fixture(scope="session", autouse=True)
def network(tmp_path_factory):
    assert os.environ.get("DASKCLUSTER_TEST_NAMESPACES"), "Run these with make test-deployed."
    with Network(tmp_path_factory.mktemp("network")) as network:
        yield network


@pytest.fixture(scope="session")
def s3_server(network, tmp_path_factory):
    """Run MinIO on the private bridge, and yield its `storage_options`."""
    with run_minio(tmp_path_factory.mktemp("minio"), BRIDGE_ADDRESS) as storage_options:
        yield storage_options


@pytest.fixture
def bucket(s3_server):
    filesystem = fsspec.filesystem("s3", use_listings_cache=False, **s3_server)
    filesystem.mkdir(BUCKET_NAME)
    yield Bucket(filesystem, s3_server)
    filesystem.rm(BUCKET_NAME, recursive=True)
