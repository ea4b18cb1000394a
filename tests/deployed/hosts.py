"""Simulated hosts on a private bridge, each with its own network and mount namespaces."""

import contextlib
import itertools
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from servers import SCRIPTS_DIRECTORY, run_process, wait_until

BRIDGE_ADDRESS = "10.77.0.1"
REPOSITORY_ROOT = Path(__file__).parents[2]
DEPLOY_DIRECTORY = REPOSITORY_ROOT / "deploy"

_BRIDGE_NAME = "bridge0"
_COMMAND_TIMEOUT_SECONDS = 300
_KERNEL_DIRECTORIES = ["/dev", "/proc", "/sys"]
_READ_ONLY_DIRECTORIES = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/etc",
    sys.base_prefix,
    REPOSITORY_ROOT,
    sys.prefix,
]


def run_command(*arguments, **options):
    """Run a command, assert that it succeeds, and return its standard output."""
    process = subprocess.run(
        list(map(str, arguments)), capture_output=True, text=True, check=False, **options
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def read_image_settings():
    """Return the environment and the user ID in the Dockerfile, with this Python on the PATH."""
    dockerfile = (DEPLOY_DIRECTORY / "Dockerfile").read_text()
    environment = dict(re.findall(r"^ENV (\w+)=(.*)$", dockerfile, re.MULTILINE))
    environment["PATH"] = f"{SCRIPTS_DIRECTORY}:{os.defpath}"
    environment["AWS_EC2_METADATA_DISABLED"] = "true"
    user_id = re.findall(r"^USER (\d+):", dockerfile, re.MULTILINE)[-1]
    return environment, user_id


class Network(contextlib.ExitStack):
    """A bridge in the current network namespace, with a hosts file in place of DNS."""

    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        self.host_numbers = itertools.count(2)
        self.addresses_by_name = {}
        run_command("ip", "link", "set", "lo", "up")
        run_command("ip", "link", "add", "name", _BRIDGE_NAME, "type", "bridge")
        run_command("ip", "address", "add", f"{BRIDGE_ADDRESS}/24", "dev", _BRIDGE_NAME)
        run_command("ip", "link", "set", _BRIDGE_NAME, "up")
        self.register_names({"localhost": "127.0.0.1"})
        run_command("mount", "--bind", directory / "hosts", "/etc/hosts")

    def register_names(self, addresses_by_name):
        """Add host names. The file is rewritten in place, because it is bind-mounted."""
        self.addresses_by_name |= addresses_by_name
        with open(self.directory / "hosts", "a") as hosts_file:
            hosts_file.truncate(0)
            hosts_file.writelines(
                f"{address} {name}\n" for name, address in self.addresses_by_name.items()
            )


class Host(contextlib.ExitStack):
    """A simulated container with a read-only root file system.

    `mounts` maps each writable path to the directory to mount there, or to None for an empty one.
    """

    def __init__(self, network, mounts):
        super().__init__()
        host_number = next(network.host_numbers)
        self.address = f"10.77.0.{host_number}"
        self._interface = f"host{host_number}"
        self.directory = network.directory / self._interface
        self.directory.mkdir()
        # The namespaces exist as long as this process does.
        init_process = self.enter_context(
            run_process(["unshare", "--net", "--mount", "sleep", "infinity"])
        )
        wait_until(lambda: Path(f"/proc/{init_process.pid}/comm").read_text() == "sleep\n")
        self._nsenter = ["nsenter", "--target", init_process.pid, "--net", "--mount"]
        self._connect_to_bridge(init_process.pid)
        self._create_root(mounts)

    def start_process(self, command, environment=None, user_id=None, cwd="/tmp"):
        """Start `command` with the image's environment and user, and return its process."""
        image_environment, image_user_id = read_image_settings()
        switch_user = ["unshare", f"--map-user={user_id or image_user_id}", f"--wd={cwd}"]
        variables = image_environment | (environment or {})
        set_environment = ["env", "-i", *(f"{name}={value}" for name, value in variables.items())]
        arguments = [*self._nsenter, *switch_user, *set_environment, *command]
        process = self.enter_context(
            run_process(arguments, self.directory / "log", start_new_session=True)
        )
        self.callback(_kill_process_group, process.pid)
        return process

    def run_to_completion(self, command, environment=None, **options):
        """Run `command` as `start_process` does, and assert that it succeeds."""
        process = self.start_process(command, environment, **options)
        assert process.wait(_COMMAND_TIMEOUT_SECONDS) == 0, self.read_log()

    def read_log(self):
        return (self.directory / "log").read_text()

    def measure_traffic_bytes(self):
        """Return the number of bytes that the host has sent and received."""
        lines = Path("/proc/net/dev").read_text().splitlines()
        line = next(line for line in lines if f"{self._interface}:" in line)
        counters = line.split(":")[1].split()  # Eight for each direction, starting with bytes.
        return int(counters[0]) + int(counters[8])

    def _run_inside(self, *arguments):
        run_command(*self._nsenter, *arguments)

    def _connect_to_bridge(self, pid):
        run_command(*f"ip link add {self._interface} type veth peer eth0 netns {pid}".split())
        run_command("ip", "link", "set", self._interface, "master", _BRIDGE_NAME, "up")
        self._run_inside("ip", "link", "set", "lo", "up")
        self._run_inside("ip", "link", "set", "eth0", "up")
        self._run_inside("ip", "address", "add", f"{self.address}/24", "dev", "eth0")
        self._run_inside("ip", "route", "add", "default", "via", BRIDGE_ADDRESS)

    def _create_root(self, mounts):
        """Switch to a new root, in which mount points can be created without changing ours."""
        root = self.directory / "root"
        root.mkdir()
        self._run_inside("mount", "-t", "tmpfs", "root", root)

        def bind_mount(source, target, *options):
            mount_point = root / Path(target).relative_to("/")
            self._run_inside("mkdir", "-p", mount_point)
            self._run_inside("mount", "--rbind", *options, source, mount_point)

        for index, (target, source) in enumerate(mounts.items()):
            directory = source or self.directory / f"volume{index}"
            directory.mkdir(parents=True, exist_ok=True)
            bind_mount(directory, target)
        for path in _KERNEL_DIRECTORIES:
            bind_mount(path, path)
        for path in filter(os.path.exists, _READ_ONLY_DIRECTORIES):
            bind_mount(path, path, "-o", "ro")
        self._run_inside("mkdir", root / "old")
        self._run_inside("mount", "-o", "remount,ro", root)
        self._run_inside("pivot_root", root, root / "old")
        self._run_inside("umount", "--lazy", "/old")


def _kill_process_group(group_id):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group_id, signal.SIGKILL)
