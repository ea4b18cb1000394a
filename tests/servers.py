"""Real servers for tests, which run as separate processes and listen on private addresses."""

import contextlib
import http.client
import http.server
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
import uuid
from pathlib import Path

from distributed import Client

SCRIPTS_DIRECTORY = Path(sys.executable).parent
_TIMEOUT_SECONDS = 90
_POLL_INTERVAL_SECONDS = 0.05


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, timeout_seconds=_TIMEOUT_SECONDS):
    """Poll `condition()` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"{condition} was false for {timeout_seconds} s"
        time.sleep(_POLL_INTERVAL_SECONDS)
    return result


@contextlib.contextmanager
def run_process(command, log_path=None, **popen_options):
    """Yield a process whose output is appended to `log_path`, and kill it after the block."""
    arguments = [str(argument) for argument in command]
    with (
        open(log_path or os.devnull, "ab") as log,
        subprocess.Popen(arguments, stdout=log, stderr=log, **popen_options) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def is_url_reachable(url):
    """Return whether a GET request succeeds, ignoring any proxy in the environment."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        opener.open(url).close()
    except urllib.error.HTTPError as error:
        error.close()
        return False
    except OSError:
        return False
    return True


@contextlib.contextmanager
def run_minio(directory, host="127.0.0.1"):
    """Run a MinIO server with dummy credentials, and yield its `storage_options`."""
    address = f"{host}:{find_free_port()}"
    options = {"key": "tester", "secret": uuid.uuid4().hex, "endpoint_url": f"http://{address}"}
    environment = {
        "MINIO_ROOT_USER": options["key"],
        "MINIO_ROOT_PASSWORD": options["secret"],
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "HOME": str(directory),
    }
    command = [shutil.which("minio"), "server", "--quiet", "--address", address, directory / "data"]
    with run_process(command, env=environment):
        wait_until(lambda: is_url_reachable(f"{options['endpoint_url']}/minio/health/cluster"))
        yield options


@contextlib.contextmanager
def run_faulty_proxy(endpoint_url, choose_fault):
    """Run an HTTP proxy for `endpoint_url` that injects faults, and yield its URL.

    `choose_fault(method, path)` returns None to forward a request, an HTTP status code to reject
    it, or any non-empty string to forward it and truncate the response body.
    """
    server_address = endpoint_url.removeprefix("http://")

    class ProxyHandler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def forward_request(self):
            request_body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            fault = choose_fault(self.command, self.path)
            if isinstance(fault, int):
                self.send_error(fault)
                return
            with contextlib.closing(http.client.HTTPConnection(server_address)) as connection:
                connection.request(self.command, self.path, request_body, self.headers)
                response = connection.getresponse()
                response_body = response.read()
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                self.send_header(name, value)
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(response_body[: len(response_body) // 2] if fault else response_body)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward_request  # noqa: N815

        def log_message(self, *args):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), ProxyHandler) as proxy:
        proxy.handle_error = lambda *args: None  # Clients disconnect after a fault.
        thread = threading.Thread(
            target=proxy.serve_forever, args=[_POLL_INTERVAL_SECONDS], daemon=True
        )
        thread.start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}"
        finally:
            proxy.shutdown()


def make_aws_environment(storage_options):
    """Return the environment variables that are equivalent to `storage_options`."""
    return {
        "AWS_ACCESS_KEY_ID": storage_options["key"],
        "AWS_SECRET_ACCESS_KEY": storage_options["secret"],
        "AWS_ENDPOINT_URL": storage_options["endpoint_url"],
    }


class DaskProcesses(contextlib.ExitStack):
    """A `dask scheduler` and its `dask worker` processes on loopback, without S3 credentials.

    Keyword arguments of the constructor and of `add_worker` are environment variables of the
    scheduler and of that worker. They extend `environment`, which all processes get.
    """

    worker_memory_limit = "1500MB"

    def __init__(self, directory, **environment):
        super().__init__()
        self.workers = []
        self._directory = directory
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith("AWS_")
        }
        self.environment |= {"AWS_EC2_METADATA_DISABLED": "true", "TMPDIR": str(directory)}
        port = find_free_port()
        self.scheduler_address = f"tcp://127.0.0.1:{port}"
        self.scheduler = self._start_process(["scheduler", "--port", port], environment)

    def add_worker(self, **environment):
        """Start a worker with one thread and no nanny, and return its process."""
        options = ["--no-nanny", "--nthreads", "1", "--memory-limit", self.worker_memory_limit]
        worker = self._start_process(["worker", self.scheduler_address, *options], environment)
        self.workers.append(worker)
        return worker

    def connect(self, n_workers):
        """Start or kill workers until exactly `n_workers` are connected, and return a client."""
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < n_workers:
            self.add_worker()
        while len(self.workers) > n_workers:
            self.workers.pop().kill()
        client = Client(self.scheduler_address, timeout=_TIMEOUT_SECONDS)
        wait_until(lambda: len(client.nthreads()) == n_workers)
        return client

    def _start_process(self, arguments, extra_environment):
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        return self.enter_context(
            run_process(
                [SCRIPTS_DIRECTORY / "dask", *arguments, *loopback],
                self._directory / "dask.log",
                env=self.environment | extra_environment,
                cwd=self._directory,
            )
        )
