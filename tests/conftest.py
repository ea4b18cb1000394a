"""Fixtures and settings for all tests."""

import os
import shutil
import tarfile
from pathlib import Path

import pytest
from helpers import STORED_DIRECTORY, skip_or_fail
from hypothesis import HealthCheck, settings
from servers import DaskProcesses, run_minio

from daskcluster.engine import planner, staging
from daskcluster.primitives.spatial import shuffle

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # No test may look for a cloud's credentials.

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("DASKCLUSTER_TEST_EXAMPLES", 60)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

SERVER_FIXTURES = {"cluster", "s3_server"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark every test that needs a server process as slow."""
    for item in items:
        if SERVER_FIXTURES.intersection(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def public_data():
    """Return the directory of the public datasets, which are not in the repository."""
    directory = os.environ.get("DASKCLUSTER_TEST_DATA")
    if not directory or not Path(directory).is_dir():
        skip_or_fail("DASKCLUSTER_TEST_DATA does not name a directory")
    return Path(directory)


def extract_archive(name, tmp_path_factory):
    directory = tmp_path_factory.mktemp(name)
    with tarfile.open(STORED_DIRECTORY / f"{name}.tar.gz") as archive:
        archive.extractall(directory)
    return directory / name


@pytest.fixture(scope="session")
def format1(tmp_path_factory):
    """Return a directory of stores that version 0.1.0 wrote, with a model of every estimator."""
    return extract_archive("format1", tmp_path_factory)


@pytest.fixture(scope="session")
def format1_additional(tmp_path_factory):
    return extract_archive("format1-additional", tmp_path_factory)


@pytest.fixture
def tmp_cwd(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def force_staging(monkeypatch):
    """Stage even small grids and row groups in the scratch directory, in many parts."""
    monkeypatch.setattr(staging, "_SMALL_PARTITION_BYTES", 200)
    monkeypatch.setattr(staging, "_MAX_COLUMN_RANGES", 3)
    monkeypatch.setattr(staging, "_MIN_PARTITIONS_PER_THREAD", 10**6)


@pytest.fixture
def small_blocks(monkeypatch):
    """Split small inputs into many partitions of several blocks each."""
    monkeypatch.setattr(planner, "_MAX_PARTITION_BYTES", 2048)
    monkeypatch.setattr(planner, "_MAX_BLOCK_BYTES", 1500)


@pytest.fixture
def set_bucket_rows(monkeypatch):
    """Return a function that sets the maximum row count of a spatial bucket."""

    def set_row_count(row_count):
        monkeypatch.setattr(shuffle, "_DEFAULT_BUCKET_BYTES", 1)
        monkeypatch.setattr(shuffle, "_MIN_BUCKET_ROWS", row_count)

    return set_row_count


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Run a scheduler and two worker processes. Tests connect to it through `client`."""
    with DaskProcesses(tmp_path_factory.mktemp("cluster")) as processes:
        processes.connect(2).close()
        yield processes


@pytest.fixture
def client(cluster):
    with cluster.connect(2) as connection:
        yield connection


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """Run a MinIO server on loopback, and yield its `storage_options`."""
    if not shutil.which("minio"):
        skip_or_fail("minio is not on the PATH")
    with run_minio(tmp_path_factory.mktemp("minio")) as options:
        yield options
