"""A Ray cluster and an S3 server on separate hosts, each made of Linux namespaces.

A host has its own address, name, processes and /tmp, and can write nowhere else. The tests' own
network holds the bridge between them, and must have no route out: `make test-hosts` sees to that.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from commands import PROGRAM, Outcome

import nextstop
from nextstop.pipelines.runtime.loopback import environment, loopback_environment

from .machines import PATIENCE, until, works

NETWORK, BRIDGE = "10.77.0", "bridge0"
NAMESPACES = ["--net", "--mount", "--uts", "--pid"]
UNSHARE = ["unshare", *NAMESPACES, "--fork", "--kill-child", "--mount-proc"]
CHECKOUT = Path(nextstop.__file__).parents[1]
BOOT = """
set -e
hostname "$1"
shift
for installed; do mkdir -p "$0$installed"; mount --rbind "$installed" "$0$installed"; done
for file in hosts resolv.conf; do [ ! -e /etc/$file ] || mount --bind "$0/$file" /etc/$file; done
mount -t tmpfs tmpfs /dev/shm
mount --rbind "$0/tmp" /tmp
mount -o remount,bind,ro /
echo up
read -r until_the_tests_end
"""


def why_not():
    """What this machine lacks, if anything."""
    if not (shutil.which("ip") and shutil.which("nsenter") and works(UNSHARE)):
        return "needs iproute2, and the right to make namespaces"
    if ip("-oneline address show up scope global"):
        return "needs a network of its own: run `make test-hosts`"
    return None if shutil.which("weed") else "needs SeaweedFS's `weed` on PATH"


def ip(words, inside=()):
    return subprocess.check_output([*inside, "ip", *words.split()], text=True)


def listens(address, port):
    with suppress(OSError), socket.create_connection((address, port), 1):
        return True
    return False


class Host:
    def __init__(self, name, number, folder):
        self.name, self.address, self.folder = name, f"{NETWORK}.{number}", folder / name
        self.tmp = self.folder / "tmp"
        """The host's /tmp, as the tests see it."""
        (self.tmp / "home").mkdir(parents=True)
        (self.tmp / "home" / "ray_bootstrap_config.yaml").write_text("{}")
        (self.tmp / "stale" / "nextstop").mkdir(parents=True)
        (self.tmp / "stale" / "nextstop" / "__init__.py").write_text("raise ImportError('stale')")
        # As Debian and Ubuntu write it.
        (self.folder / "hosts").write_text(f"127.0.0.1 localhost\n127.0.1.1 {name}\n")
        (self.folder / "resolv.conf").touch()
        self.machine, self.started = None, []

    def switch_on(self):
        installed = {Path(each).resolve() for each in (CHECKOUT, sys.prefix, sys.base_prefix)}
        hidden = sorted(each for each in installed if each.is_relative_to("/tmp"))
        self.machine = subprocess.Popen(
            [*UNSHARE, "sh", "-c", BOOT, self.folder, self.name, *hidden],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.machine.stdout.readline()
        (init,) = psutil.Process(self.machine.pid).children()
        self.inside = ["nsenter", f"--target={init.pid}", *NAMESPACES]
        ip(f"link add {self.name} type veth peer name eth0 netns {init.pid}")
        ip(f"link set {self.name} master {BRIDGE} up")
        ip(f"address add {self.address}/24 dev eth0", self.inside)
        for interface in ("lo", "eth0"):
            ip(f"link set {interface} up", self.inside)

    def switch_off(self):
        """As a power cut would: no other host is told that its connections have closed."""
        if self.machine:
            ip(f"link delete {self.name}")
            self.machine.communicate()  # The kernel kills a namespace with its first process.
            for process in self.started:
                process.wait()
            self.machine, self.started = None, []

    def start(self, *arguments, program=PROGRAM, **variables):
        """Start nextstop, or another `program`, on this host."""
        kept = ("RAY_AUTH_", "RAY_USAGE_", "OMP_")
        env = {name: value for name, value in os.environ.items() if name.startswith(kept)}
        env |= {"PATH": os.environ["PATH"], "HOME": "/tmp/home", "PYTHONPATH": str(CHECKOUT)}
        command = [*self.inside, *map(str, [*program, *arguments])]
        running = Running(command, env | variables, self.folder / f"{len(self.started)}.log")
        self.started.append(running)
        return running


class Running(subprocess.Popen):
    """A program on a host."""

    def __init__(self, command, env, log):
        self.out, self.err = log.with_suffix(".out"), log
        with self.out.open("w") as out, self.err.open("w") as err:
            super().__init__(command, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=err)

    def until(self, condition):
        """Wait for something that must happen while the program runs."""

        def happened():
            ended, found = self.poll() is not None, condition()
            assert found or not ended, self.err.read_text()
            return found

        return until(happened)

    def until_it_says(self, text):
        self.until(lambda: text in self.err.read_text())

    def outcome(self):
        return Outcome(self.wait(PATIENCE), self.out.read_text(), self.err.read_text())

    def kill(self):
        """SIGKILL for the program itself, which is a child of `nsenter`."""
        if self.poll() is None:
            for child in psutil.Process(self.pid).children():
                child.kill()
            self.wait()


class Hosts:
    """A head with no CPU, two workers with one each, and an S3 server.

    The nodes' own nextstop is broken and they have no S3 keys, so both must come from the driver.
    """

    def __init__(self, folder):
        names = ("store", "head", "worker1", "worker2")
        self.all = [Host(name, number, folder) for number, name in enumerate(names, 2)]
        self.store, self.head, *self.workers = self.all
        self.address, self.url = f"{self.head.address}:6379", f"http://{self.head.address}:8265"
        self.aws = {
            "AWS_ENDPOINT_URL": f"http://{self.store.address}:8333",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": "tester-secret",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.drivers = []

    def start(self, *arguments, program=PROGRAM, **variables):
        """Start a command on the head, with `--address` and the S3 keys."""
        arguments = (*arguments, "--address", self.address)
        self.drivers.append(self.head.start(*arguments, program=program, **self.aws | variables))
        return self.drivers[-1]

    def run(self, *arguments, **options):
        return self.start(*arguments, **options).outcome()

    def switch_on(self):
        """Start every host that is off, and wait until it serves."""
        store = None if self.store.machine else self._start_store()
        if not self.head.machine:
            self._wait_for(self._start_node(self.head, "--head", "--dashboard-host=0.0.0.0"))
        off = [host for host in self.workers if not host.machine]
        for node in [self._start_node(host, f"--address={self.address}") for host in off]:
            self._wait_for(node)
        if store:
            store.until(lambda: listens(self.store.address, 8333))

    def _start_store(self):
        keys = {"accessKey": self.aws["AWS_ACCESS_KEY_ID"]}
        keys["secretKey"] = self.aws["AWS_SECRET_ACCESS_KEY"]
        identity = {"name": "tester", "credentials": [keys], "actions": ["Admin", "Read", "Write"]}
        (self.store.tmp / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.store.switch_on()
        return self.store.start(
            *("server", f"-ip={self.store.address}", "-dir=/tmp/home", "-master.telemetry=false"),
            *("-master.volumeSizeLimitMB=64", "-volume.max=1000", "-s3", "-s3.config=/tmp/s3.json"),
            program=[shutil.which("weed")],
        )

    def _start_node(self, host, *options):
        host.switch_on()
        return host.start(
            *("start", "--block", f"--node-ip-address={host.address}", *options),
            f"--num-cpus={int(host is not self.head)}",
            *("--num-gpus=0", f"--object-store-memory={200 << 20}", "--disable-usage-stats"),
            program=[sys.executable, "-u", "-m", "ray.scripts.scripts"],
            PYTHONPATH="/tmp/stale",
            RAY_health_check_initial_delay_ms="0",
            RAY_health_check_period_ms="500",
            RAY_health_check_timeout_ms="1500",
        )

    @staticmethod
    def _wait_for(node):
        node.until(lambda: "Ray runtime started" in node.out.read_text())


@contextmanager
def separate_hosts(folder):
    """The hosts, with their token and S3 keys in this process's environment."""
    hosts = Hosts(folder)
    with loopback_environment(), environment(hosts.aws), ExitStack() as stack:
        ip(f"link add {BRIDGE} address 02:00:00:00:00:01 type bridge")
        stack.callback(ip, f"link delete {BRIDGE}")
        ip(f"address add {NETWORK}.1/24 dev {BRIDGE}")
        for interface in ("lo", BRIDGE):
            ip(f"link set {interface} up")
        for host in hosts.all:
            stack.callback(host.switch_off)
        yield hosts
