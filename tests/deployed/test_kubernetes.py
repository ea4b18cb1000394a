"""The unmodified manifests, applied to a real API server with the real Dask operator."""

import json
import time

import pytest
from distributed import Client
from helpers import find_nearest_brute_force, is_same_partition, make_blob_data
from hosts import DEPLOY_DIRECTORY
from kubernetes_cluster import ControlPlane, Kubelet
from servers import make_aws_environment

import daskcluster as dc

MANIFEST_DIRECTORY = DEPLOY_DIRECTORY / "kubernetes"
X, TRUE_LABELS = make_blob_data(200_000, 8, 64, spread=30)


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory, s3_server):
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")) as control_plane:
        control_plane.start()
        control_plane.run_kubectl(f"apply --filename {MANIFEST_DIRECTORY}/base/namespace.yaml")
        variables = make_aws_environment(s3_server)
        literals = " ".join(f"--from-literal={name}={value}" for name, value in variables.items())
        control_plane.run_kubectl(f"create secret generic daskcluster-bucket {literals}")
        yield control_plane


@pytest.fixture
def kubelet(control_plane, network):
    with Kubelet(control_plane, network) as kubelet:
        yield kubelet
        for name, host in kubelet.hosts.items():
            print(f"{name}:\n{host.read_log()[-3000:]}")


def run_job(control_plane, kubelet):
    """Run the job manifest, wait until its cluster is deleted, and return its status and log."""
    get_resources = control_plane.get_resources

    def get_final_status():
        status = get_resources("daskjobs")["fit"].get("status", {}).get("jobStatus")
        return status if status in ("Successful", "Failed") else None

    control_plane.run_kubectl(f"apply --kustomize {MANIFEST_DIRECTORY}/job")
    services = kubelet.reconcile_until(lambda: get_resources("services"))
    assert [service["spec"]["type"] for service in services.values()] == ["ClusterIP"]
    status = kubelet.reconcile_until(get_final_status)
    kubelet.reconcile_until(
        lambda: list(get_resources("pods")) == ["fit-runner"] and not get_resources("services")
    )
    log = kubelet.hosts["fit-runner"].read_log()
    control_plane.run_kubectl("delete daskjob fit")
    kubelet.reconcile_until(lambda: not get_resources("pods"))
    return status, log


def assert_network_policy_covers_all_pods(control_plane, kubelet):
    (policy,) = control_plane.get_resources("networkpolicies").values()
    (selector,) = policy["spec"]["podSelector"]["matchExpressions"]
    for pod in kubelet.pods.values():
        assert selector["key"] in pod["metadata"]["labels"]
        assert not pod["spec"].get("hostNetwork")


def assert_worker_uses_its_resource_limits(pod, host):
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"cpu": "2", "memory": "4Gi"}
    log = " ".join(host.read_log().split())
    assert "Threads: 2 " in log
    assert "Memory: 4.00 GiB" in log


def test_job_writes_correct_labels_and_cleans_up(control_plane, kubelet, bucket, s3_server):
    bucket.write_array("points.zarr", X)
    status, _ = run_job(control_plane, kubelet)
    assert status == "Successful"
    model = dc.load("s3://my-bucket/result.zarr", storage_options=s3_server)
    labels = bucket.read_array("result.zarr/labels")
    assert (labels == find_nearest_brute_force(X, model.cluster_centers_)).all()
    assert is_same_partition(labels, TRUE_LABELS)
    assert bucket.list_top_level_names() == {"points.zarr", "result.zarr"}

    assert len(kubelet.pods) == 4
    assert_network_policy_covers_all_pods(control_plane, kubelet)
    for name, pod in kubelet.pods.items():
        if "worker" in name:
            assert_worker_uses_its_resource_limits(pod, kubelet.hosts[name])
            assert list(kubelet.hosts[name].directory.rglob("kernels/daskcluster/*/*.nbc"))


def test_job_missing_input_fails_with_the_cause_and_cleans_up(control_plane, kubelet, bucket):
    status, log = run_job(control_plane, kubelet)
    assert status == "Failed"
    assert "s3://my-bucket/points.zarr does not exist" in log


def test_namespace_rejects_an_unrestricted_pod(control_plane):
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "root"},
        "spec": {"containers": [{"name": "root", "image": "any"}]},
    }
    with pytest.raises(AssertionError, match='violates PodSecurity "restricted'):
        control_plane.run_kubectl("create --filename -", input=json.dumps(pod))


def test_autoscaler_scales_down_when_idle_and_up_under_load(control_plane, kubelet):
    get_resources = control_plane.get_resources
    patch_command = "patch daskautoscaler daskcluster --type=merge --patch="
    control_plane.run_kubectl(f"apply --kustomize {MANIFEST_DIRECTORY}/cluster")
    # The operator can retire only a worker that has joined, so wait until both have.
    control_plane.run_kubectl(patch_command + '{"spec":{"minimum":2,"maximum":2}}')
    kubelet.reconcile_until(lambda: kubelet.list_pods("scheduler") and get_resources("services"))
    kubelet.reconcile_until(lambda: kubelet.phases.keys() >= set(kubelet.list_pods("scheduler")))
    with Client("tcp://daskcluster-scheduler.daskcluster:8786") as client:
        kubelet.reconcile_until(lambda: len(client.nthreads()) == 2)
        control_plane.run_kubectl(patch_command + '{"spec":{"minimum":1}}')
        kubelet.reconcile_until(
            lambda: len(kubelet.list_pods("worker")) == len(client.nthreads()) == 1
        )
        futures = client.map(time.sleep, [1] * 500, pure=False)
        kubelet.reconcile_until(lambda: len(client.nthreads()) == 2)
        client.cancel(futures)
    control_plane.run_kubectl("delete daskcluster daskcluster")
    kubelet.reconcile_until(
        lambda: not get_resources("pods") and not get_resources("daskautoscalers")
    )
