import socket
import subprocess
import sys
import threading
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from buckets import Bucket
from commands import nextstop as run

from nextstop.data.io.object_stores import AWS_VARIABLES
from nextstop.pipelines.runtime.loopback import environment, loopback_environment

from .hosts import separate_hosts, why_not
from .machines import Cluster, free_port, until


@contextmanager
def two_nodes():
    with loopback_environment() as folder, environment({"AWS_EC2_METADATA_DISABLED": "true"}):
        cluster = Cluster(folder)
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.kill(cluster.worker)
            cluster.kill(cluster.head)


@pytest.fixture
def started_cluster(shared):
    return shared("started_cluster", two_nodes)


@pytest.fixture
def cluster(started_cluster):
    """The cluster, with a new worker node if the last test killed it."""
    if started_cluster.worker.poll() is not None:
        started_cluster.add_worker()
    return started_cluster


@pytest.fixture(scope="module")
def started_hosts(tmp_path_factory):
    if reason := why_not():
        pytest.skip(reason)
    with separate_hosts(tmp_path_factory.mktemp("hosts")) as hosts:
        yield hosts


@pytest.fixture
def hosts(started_hosts):
    """The separate hosts, all on, with a new bucket as `hosts.bucket`."""
    started_hosts.switch_on()
    started_hosts.bucket = Bucket(started_hosts.aws["AWS_ENDPOINT_URL"])
    yield started_hosts
    while started_hosts.drivers:
        started_hosts.drivers.pop().kill()


@pytest.fixture(scope="session")
def local_answer(city_files, tmp_path_factory):
    """What `predict --model bigram` writes in one process."""
    out = tmp_path_factory.mktemp("local") / "out.csv"
    run("predict", city_files / "data.csv.gz", "--model", "bigram", "--out", out, "--workers", 0)
    return out.read_bytes()


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """moto's URL, and the file where it lists its requests."""
    port, requests = free_port(), tmp_path_factory.mktemp("s3") / "requests.log"
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]

    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True
        assert server.poll() is None, requests.read_text()
        return False

    with requests.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            until(listens)
            yield f"http://127.0.0.1:{port}", requests
        finally:
            server.kill()


@pytest.fixture
def bucket(s3_server, monkeypatch):
    for name in (*AWS_VARIABLES, "AWS_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server[0])
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "tester")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", uuid.uuid4().hex)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    return Bucket(s3_server[0])


@pytest.fixture
def web_server():
    """A server that gives every request the status `.status`, and lists them in `.asked`."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            server.asked.append(self.path)
            self.send_response(server.status)
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_GET = do_HEAD = do_PUT = answer

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.asked = 403, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
