"""A real Ray cluster of two nodes on loopback, driven from outside as a user's would be."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import yaml
from commands import PROGRAM, Outcome

PATIENCE = 300
HEAD_ID = "f" * 51 + "0" * 5
"""What Ray's stand-in for a cloud expects its head node to be called."""
FAKE_CLOUD = "ray.autoscaler._private.fake_multi_node.node_provider"
UNSHARE = ["unshare", "--map-root-user", "--mount"]


def with_disk(folder, size="1m"):
    """The start of a command that sees an empty disk of its own at `folder`."""
    mount = f'mount -t tmpfs -o size={size} tmpfs "$0" && exec "$@"'
    return [*UNSHARE, "sh", "-c", mount, str(folder)]


def works(prefix):
    return bool(shutil.which(prefix[0])) and not subprocess.call(
        [*prefix, "true"], stderr=subprocess.DEVNULL
    )


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def apart(*arguments, program=PROGRAM, **variables):
    """Run a command in a process of its own. A variable that is None is unset."""
    env = {name: value for name, value in (os.environ | variables).items() if value is not None}
    done = subprocess.run(
        [*program, *map(str, arguments)], env=env, capture_output=True, text=True, timeout=PATIENCE
    )
    return Outcome(done.returncode, done.stdout, done.stderr)


class Cluster:
    """A head and a worker, with one CPU each.

    Their own nextstop is broken and their `python` is missing, so only shipped code can run. Their
    S3 is a closed port. Where the system allows it, the worker does not see `head_only`.
    """

    def __init__(self, folder):
        self.folder, self.head_only = folder, folder / "head-only"
        self.head_only.mkdir()
        self.hides = works(with_disk(self.head_only))
        (folder / "stale" / "nextstop").mkdir(parents=True)
        (folder / "stale" / "nextstop" / "__init__.py").write_text("raise ImportError('stale')")
        self.env = os.environ | {
            "HOME": str(folder),
            "XDG_CACHE_HOME": str(folder / "cache"),
            "PATH": "/usr/bin:/bin",
            "PYTHONPATH": str(folder / "stale"),
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}",
            "AWS_REGION": "eu-central-1",
            "AWS_ACCESS_KEY_ID": "cluster",
            "AWS_SECRET_ACCESS_KEY": "cluster",
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "300",
            "RAY_enable_autoscaler_v2": "1",
            "RAY_FAKE_CLUSTER": "1",
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        }
        self.port, self.url = free_port(), f"http://127.0.0.1:{free_port()}"
        self.address = f"127.0.0.1:{self.port}"
        self.head = self.worker = None

    def start(self):
        self.allow_gpu_nodes(0)
        options = {
            "include_dashboard": True,
            "dashboard_host": "127.0.0.1",
            "dashboard_port": int(self.url.rpartition(":")[2]),
            "gcs_server_port": self.port,
            "autoscaling_config": str(self.folder / "cloud.yaml"),
        }
        identity = {
            "RAY_CLOUD_INSTANCE_ID": HEAD_ID,
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID,
            "RAY_NODE_TYPE_NAME": "ray.head.default",
        }
        self.head = self._node(options, self.env | identity)
        assert self.head.stdout.readline()
        self.add_worker()

    def add_worker(self):
        prefix = with_disk(self.head_only) if self.hides else []
        self.worker = self._node({"gcs_address": self.address}, self.env, prefix)
        assert self.worker.stdout.readline()

    def allow_gpu_nodes(self, count):
        """Let the autoscaler start this many more nodes, which claim a GPU each."""
        gpu = {"CPU": 1, "GPU": 1, "object_store_memory": 100 << 20}
        cloud = {
            "cluster_name": "test",
            "max_workers": count,
            "idle_timeout_minutes": 0.02,
            "provider": {
                "type": "external",
                "module": f"{FAKE_CLOUD}.FakeMultiNodeProvider",
                "use_node_id_as_ip": True,
                "disable_node_updaters": True,
                "disable_launch_config_check": True,
                "launch_multiple": True,
                "gcs_address": self.address,
                "head_node_id": HEAD_ID,
            },
            "available_node_types": {
                "ray.head.default": {"resources": {"CPU": 1}, "node_config": {}, "max_workers": 0},
                "gpu": {"resources": gpu, "node_config": {}, "max_workers": count},
            },
            "head_node_type": "ray.head.default",
            "file_mounts": {},
            "cluster_synced_files": [],
        }
        for steps in ("setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"):
            cloud[f"{steps}_commands"] = []
        (self.folder / "next.yaml").write_text(yaml.safe_dump(cloud))
        (self.folder / "next.yaml").rename(self.folder / "cloud.yaml")

    @staticmethod
    def processes(node):
        leader = psutil.Process(node.pid)
        return [leader, *leader.children(recursive=True)]

    def command_lines(self):
        found = {}
        for process in self.processes(self.head):
            with suppress(psutil.Error):
                found[process] = " ".join(process.cmdline())
        return found

    def kill(self, node):
        """As a power cut would."""
        if node is not None and node.poll() is None:
            for process in self.processes(node):
                with suppress(psutil.Error):
                    process.kill()
            node.wait()
            node.stdin.close()
            node.stdout.close()

    def _node(self, options, env, prefix=()):
        return subprocess.Popen(
            [*prefix, sys.executable, Path(__file__).with_name("node.py"), json.dumps(options)],
            env=env,
            cwd=self.folder / "stale",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
