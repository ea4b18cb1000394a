"""A real Kubernetes control plane and Dask operator, with a simulated kubelet."""

import base64
import contextlib
import json
import os
import re
import subprocess
import uuid
from pathlib import Path

import dask_kubernetes
from dask.utils import parse_bytes
from hosts import Host, run_command
from servers import SCRIPTS_DIRECTORY, is_url_reachable, run_process, wait_until

NAMESPACE = "daskcluster"
CHART_DIRECTORY = (
    Path(dask_kubernetes.__file__).parent / "operator/deployment/helm/dask-kubernetes-operator"
)
API_SERVER_URL = "https://127.0.0.1:6443"
ETCD_CLIENT_URL = "http://127.0.0.1:2379"
ETCD_PEER_URL = "http://127.0.0.1:2380"
# Restricts the operator to the test's kubeconfig, and so to the test's API server.
LOGIN_HANDLER = """
import kopf

@kopf.on.login()
def log_in_with_test_kubeconfig(**options):
    return kopf.login_with_kubeconfig(**options)
"""


class ControlPlane(contextlib.ExitStack):
    """etcd, an API server, a controller manager and the Dask operator, on loopback."""

    def __init__(self, directory):
        super().__init__()
        self._directory = directory
        self._environment = {
            name: value for name, value in os.environ.items() if not name.startswith("KUBERNETES_")
        }
        self._environment |= {"KUBECONFIG": str(directory / "config"), "HOME": str(directory)}

    def start(self):
        """Start all servers, and install the operator's custom resource definitions."""
        self._write_credentials()
        self._start_server(
            f"etcd --listen-client-urls={ETCD_CLIENT_URL} "
            f"--advertise-client-urls={ETCD_CLIENT_URL} --unsafe-no-fsync "
            f"--listen-peer-urls={ETCD_PEER_URL} --initial-advertise-peer-urls={ETCD_PEER_URL} "
            f"--initial-cluster=default={ETCD_PEER_URL}"
        )
        wait_until(lambda: is_url_reachable(f"{ETCD_CLIENT_URL}/health"))
        self._start_server(
            f"kube-apiserver --etcd-servers={ETCD_CLIENT_URL} --bind-address=127.0.0.1 "
            "--anonymous-auth=false "
            "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none --tls-cert-file=cert "
            "--tls-private-key-file=key --token-auth-file=tokens --authorization-mode=RBAC "
            "--service-account-key-file=key --service-account-signing-key-file=key "
            f"--service-account-issuer={API_SERVER_URL}"
        )
        wait_until(lambda: self.try_kubectl("get --raw /readyz"))
        self.run_kubectl(f"create --filename {CHART_DIRECTORY}/crds")
        wait_until(lambda: self.try_kubectl("wait --for=condition=Established crd --all"))
        self._start_server(
            "kube-controller-manager --kubeconfig=config --secure-port=0 --leader-elect=false "
            "--controllers=deployment,replicaset,serviceaccount,garbagecollector"
        )
        self._start_server(
            f"{SCRIPTS_DIRECTORY}/kopf run login.py -m dask_kubernetes.operator.controller "
            "--standalone --all-namespaces"
        )

    def run_kubectl(self, command_line, **options):
        """Run kubectl, assert that it succeeds, and return its standard output."""
        return run_command(
            "kubectl", *command_line.split(), env=self._environment, cwd=self._directory, **options
        )

    def try_kubectl(self, command_line):
        """Run kubectl, and return whether it succeeds."""
        arguments = ["kubectl", *command_line.split()]
        process = subprocess.run(arguments, env=self._environment, capture_output=True, check=False)
        return process.returncode == 0

    def get_resources(self, kind):
        """Return the resources of one kind by name."""
        resources = json.loads(self.run_kubectl(f"get {kind} --output json"))["items"]
        return {resource["metadata"]["name"]: resource for resource in resources}

    def _write_credentials(self):
        """Create a certificate, a token and a kubeconfig for this control plane."""
        token = uuid.uuid4().hex
        openssl_command = (
            "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key -out cert "
            "-addext subjectAltName=IP:127.0.0.1"
        )
        run_command(*openssl_command.split(), cwd=self._directory)
        (self._directory / "tokens").write_text(f"{token},tester,1,system:masters\n")
        (self._directory / "login.py").write_text(LOGIN_HANDLER)
        self.run_kubectl(
            f"config set-cluster test --server={API_SERVER_URL} --certificate-authority=cert "
            "--embed-certs"
        )
        self.run_kubectl(f"config set-credentials test --token={token}")
        self.run_kubectl(
            f"config set-context test --cluster=test --user=test --namespace={NAMESPACE}"
        )
        self.run_kubectl("config use-context test")

    def _start_server(self, command_line):
        arguments = command_line.split()
        log_path = self._directory / f"{Path(arguments[0]).name}.log"
        self.enter_context(
            run_process(arguments, log_path, env=self._environment, cwd=self._directory)
        )


class Kubelet(contextlib.ExitStack):
    """Runs each Pod's command, environment, user and mounts on a `Host`, and reports its phase.

    `pods`, `hosts` and `phases` are keyed by Pod name, and include Pods that were deleted.
    """

    def __init__(self, control_plane, network):
        super().__init__()
        self.pods = {}
        self.hosts = {}
        self.phases = {}
        self._processes = {}
        self._control_plane = control_plane
        self._network = network

    def reconcile_until(self, condition, timeout_seconds=300):
        """Reconcile Pods until `condition()` returns a true value, and return that value."""

        def reconcile_and_check():
            self._reconcile()
            return condition()

        return wait_until(reconcile_and_check, timeout_seconds)

    def list_pods(self, component):
        """Return the names of the current Pods of a Dask component, such as "worker"."""
        return [
            name
            for name in self._processes
            if self.pods[name]["metadata"]["labels"]["dask.org/component"] == component
        ]

    def _reconcile(self):
        """Stop deleted Pods, start new ones, and update their phases and the Services' names."""
        pods = self._control_plane.get_resources("pods")
        for name in self._processes.keys() - pods.keys():
            del self._processes[name]
            self.hosts[name].close()
        for name, pod in pods.items():
            if name not in self.pods:
                self._start_pod(name, pod)
            phase = _get_pod_phase(self._processes[name])
            if phase != self.phases.get(name) and self._is_ready(name):
                self._report_phase(name, phase)
        self._register_service_names()

    def _report_phase(self, name, phase):
        condition_types = ["PodScheduled", "Initialized", "ContainersReady", "Ready"]
        conditions = [{"type": kind, "status": "True"} for kind in condition_types]
        status = {"status": {"phase": phase, "conditions": conditions}}
        patch = json.dumps(status, separators=(",", ":"))
        # This fails if the Pod has just been deleted.
        self._control_plane.try_kubectl(f"patch pod {name} --subresource=status --patch={patch}")
        self.phases[name] = phase

    def _start_pod(self, name, pod):
        (container,) = pod["spec"]["containers"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        mounts = dict.fromkeys(mount["mountPath"] for mount in container["volumeMounts"])
        host = self.enter_context(Host(self._network, mounts))
        environment = self._resolve_environment(container)
        command = [
            re.sub(r"\$\((\w+)\)", lambda match: environment[match[1]], argument)
            for argument in container["args"]
        ]
        self.pods[name] = pod
        self.hosts[name] = host
        user_id = pod["spec"]["securityContext"]["runAsUser"]
        self._processes[name] = host.start_process(command, environment, user_id)

    def _resolve_environment(self, container):
        """Return the container's variables, including those from Secrets and resource limits."""
        environment = {}
        for source in container.get("envFrom", ()):
            secret = self._control_plane.get_resources("secrets")[source["secretRef"]["name"]]
            for name, encoded_value in secret["data"].items():
                environment[name] = base64.b64decode(encoded_value).decode()
        for variable in container["env"]:
            if "value" in variable:
                value = variable["value"]
            else:
                section, resource = variable["valueFrom"]["resourceFieldRef"]["resource"].split(".")
                value = str(parse_bytes(container["resources"][section][resource]))
            environment[variable["name"]] = value
        return environment

    def _is_ready(self, name):
        (container,) = self.pods[name]["spec"]["containers"]
        probe = container.get("readinessProbe", {}).get("httpGet")
        if not probe:
            return True
        port = _get_ports(container)[probe["port"]]
        return is_url_reachable(f"http://{self.hosts[name].address}:{port}{probe['path']}")

    def _register_service_names(self):
        """Resolve each Service's names directly to its Pod, which requires equal port numbers."""
        for service_name, service in self._control_plane.get_resources("services").items():
            for pod_name in self._processes:
                pod = self.pods[pod_name]
                if not service["spec"]["selector"].items() <= pod["metadata"]["labels"].items():
                    continue
                pod_ports = _get_ports(pod["spec"]["containers"][0])
                for port in service["spec"]["ports"]:
                    assert pod_ports[port["targetPort"]] == port["port"]
                short_name = f"{service_name}.{NAMESPACE}"
                addresses = dict.fromkeys(
                    [short_name, f"{short_name}.svc.cluster.local"], self.hosts[pod_name].address
                )
                if not addresses.items() <= self._network.addresses_by_name.items():
                    self._network.register_names(addresses)


def _get_pod_phase(process):
    exit_code = process.poll()
    if exit_code is None:
        return "Running"
    return "Succeeded" if exit_code == 0 else "Failed"


def _get_ports(container):
    return {port["name"]: port["containerPort"] for port in container["ports"]}
