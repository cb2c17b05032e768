"""One node of the test cluster. It prints a line when it is up, and ends with its input."""

import json
import sys
from contextlib import suppress

import psutil
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.utils import write_ray_address

options = json.loads(sys.argv[1])
common = {
    "node_ip_address": "127.0.0.1",
    "num_cpus": 1,
    "num_gpus": 0,
    "object_store_memory": 150 << 20,
    "min_worker_port": 0,
    "max_worker_port": 0,
    "dashboard_agent_listen_port": 0,
    "include_log_monitor": False,
}
try:
    node = Node(RayParams(**common, **options), head="gcs_address" not in options)
    # As `ray start` does. Without it, a job is sent to any Ray that runs on this machine.
    write_ray_address(node.gcs_address)
    print(node.gcs_address, flush=True)
    sys.stdin.read()
finally:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.kill()
