"""Docker Compose resolves the file, and the services' commands run on simulated hosts."""

import contextlib
import json
import os

import pytest
import zarr
from helpers import is_same_partition, make_blob_data, write_zarr
from hosts import DEPLOY_DIRECTORY, Host, run_command


@pytest.fixture
def services(tmp_path):
    compose = ["docker-compose", "--file", DEPLOY_DIRECTORY / "compose.yaml", "--profile", "client"]
    environment = os.environ | {"DATA": str(tmp_path), "THREADS": "1"}
    configuration = run_command(*compose, "config", "--format", "json", env=environment)
    return json.loads(configuration)["services"]


def test_services_are_read_only_and_publish_no_ports(services):
    for service in services.values():
        assert not service.keys() & {"ports", "network_mode", "privileged"}
        assert service["read_only"]


def test_worker_memory_limit_equals_its_container_limit(services):
    worker = services["worker"]
    assert worker["command"][-1] == f"{int(worker['mem_limit']) // 2**30}GiB"


def test_client_service_fits_on_the_cluster(services, network, tmp_path):
    X, true_labels = make_blob_data(20_000)
    write_zarr(tmp_path / "X", X)
    with contextlib.ExitStack() as stack:
        hosts = {}
        for name, service in services.items():
            mounts = {
                volume["target"]: tmp_path if "source" in volume else None
                for volume in service["volumes"]
            }
            hosts[name] = stack.enter_context(Host(network, mounts))
        network.register_names({name: host.address for name, host in hosts.items()})
        for name in ("scheduler", "worker"):
            hosts[name].start_process(services[name]["command"], services[name]["environment"])
        client = services["daskcluster"]
        command = [*client["entrypoint"], "fit", "kmeans", "X", "--n-clusters=4", "--output=out"]
        hosts["daskcluster"].run_to_completion(
            command, client["environment"], cwd=client["working_dir"]
        )
        assert "Receive client connection" in hosts["scheduler"].read_log()
    assert is_same_partition(zarr.open_array(tmp_path / "out/labels")[:], true_labels)
