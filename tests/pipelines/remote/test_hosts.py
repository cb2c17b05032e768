"""A head and two workers that share no disk, with SeaweedFS as their S3 server."""

import gzip
import json
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from commands import nextstop as run
from pyarrow import parquet

import nextstop
from nextstop.models import registry
from nextstop.pipelines.remote import client, logs

from .hosts import BRIDGE, NETWORK, ip
from .machines import apart

pytestmark = pytest.mark.cluster

HELD = [sys.executable, "-P", "-c", Path(__file__).with_name("held.py").read_text()]
PARTITIONED = [
    *(sys.executable, "-P", "-c"),
    (Path(__file__).parents[2] / "support/partitioned.py").read_text()
    + "from nextstop.cli.app import main\nwith in_partitions(): main()",
]
TINY_NETWORK = ["--set", "width=8", "--set", "epoch_examples=64", "--set", "batch_size=32"]
OTHER_JOB = """
import sys, time, ray
ray.init(address=sys.argv[-1])
ray.util.placement_group([{"CPU": 1}] * int(sys.argv[1])).wait(300)
print("holding", file=sys.stderr, flush=True)
time.sleep(3000)
"""


@pytest.fixture
def data(hosts, city_files):
    return hosts.bucket.put("city.csv.gz", (city_files / "data.csv.gz").read_bytes())


@pytest.fixture(scope="module")
def slot_modes(city_files, tmp_path_factory):
    """What `predict --model slot-mode` writes in one process."""
    out = tmp_path_factory.mktemp("local") / "out.csv"
    run("predict", city_files / "data.csv.gz", "--model", "slot-mode", "--out", out, "--workers", 0)
    return out.read_bytes()


def leftovers(hosts):
    """Hidden keys in the bucket, and temporary files on any host."""
    keys = [key for key in hosts.bucket.keys() if "/." in f"/{key}"]  # noqa: SIM118
    return keys + [file for host in hosts.all for file in host.tmp.glob("nextstop-*")]


def hold(hosts, cpus):
    other = hosts.start(cpus, program=[sys.executable, "-c", OTHER_JOB])
    other.until_it_says("holding")
    return other


def start_held(hosts, data):
    """Start `predict`, and wait until each worker has answered a shard and holds another."""
    for worker in hosts.workers:
        for gate in ("held", "go"):
            (worker.tmp / gate).unlink(missing_ok=True)
    command = ["predict", data, "--model", "held", "--out", hosts.bucket / "out.csv"]
    running = hosts.start(*command, program=HELD)
    running.until(lambda: all((worker.tmp / "held").exists() for worker in hosts.workers))
    return running, command


def test_a_submitted_predict_equals_the_local_run(hosts, data, local_answer):
    command = ["predict", data, "--model", "bigram", "--out", hosts.bucket / "out.csv"]
    outcome = run("submit", "--address", hosts.url, "--send-credentials", "--", *command)
    assert outcome.status == 0, outcome.err
    assert hosts.bucket.get("out.csv") == local_answer
    assert leftovers(hosts) == []


def test_workers_prepare_and_predict_a_large_city_in_the_bucket(hosts, city_files, tmp_path):
    plain = gzip.decompress((city_files / "data.csv.gz").read_bytes())
    data, bucket = hosts.bucket.put("city.csv", plain), hosts.bucket
    for command in (
        ["prepare", data, "--out", bucket / "prepared"],
        ["predict", bucket / "prepared", "--model", "similarity", "--out", bucket / "parts/"],
    ):
        outcome = hosts.start(*command, program=PARTITIONED).outcome()
        assert (outcome.status, "by this process alone" in outcome.err) == (0, False), outcome.err
    assert sum(key.startswith("prepared/shard-") for key in bucket.objects()) > 2
    parts = sorted(key for key in bucket.objects() if key.startswith("parts/part-"))
    tables = [parquet.read_table(pa.BufferReader(bucket.get(key))) for key in parts]
    assert pa.concat_tables(tables) == nextstop.predict(
        city_files / "data.csv.gz", model="similarity"
    )
    assert leftovers(hosts) == []


def test_ranks_on_two_hosts_learn_the_weights_of_two_on_one(hosts, data, city_files, tmp_path):
    options = ["--workers", 2, *TINY_NETWORK, "--set", "epochs=2"]
    outcome = hosts.run("train", "adversarial", data, "--out", hosts.bucket / "model", *options)
    assert outcome.status == 0, outcome.err
    local = apart("train", "adversarial", city_files / "data.csv.gz", "--out", tmp_path, *options)
    assert local.status == 0, local.err
    assert registry.load(hosts.bucket / "model").weights() == registry.load(tmp_path).weights()
    assert "model/checkpoints/checkpoint.json" in hosts.bucket.objects()
    assert leftovers(hosts) == []


def test_trials_on_two_hosts_score_as_they_do_in_one_process(hosts, data, tmp_path):
    space = hosts.bucket.put("space.yaml", b"top_p: [0.2, 0.5, 0.9]")
    command = ["tune", "bigram", data, "--trials", 4, "--space", space, "--out"]
    outcome = hosts.run(*command, hosts.bucket / "search", "--workers", 2)
    assert outcome.status == 0, outcome.err
    run(*command, tmp_path / "search", "--workers", 0)
    there, here = (
        {trial["settings"]["top_p"]: trial["scores"] for trial in json.loads(search)["trials"]}
        for search in (
            hosts.bucket.get("search/search.json"),
            (tmp_path / "search/search.json").read_bytes(),
        )
    )
    assert (there, len(there)) == (here, 4)
    assert leftovers(hosts) == []


def test_no_row_is_lost_or_doubled_when_a_worker_host_dies(hosts, data, slot_modes):
    running, _ = start_held(hosts, data)
    hosts.workers[1].switch_off()
    (hosts.workers[0].tmp / "go").touch()
    outcome = running.outcome()
    assert outcome.status == 0, outcome.err
    assert hosts.bucket.get("out.csv") == slot_modes
    assert leftovers(hosts) == []


def test_a_killed_driver_leaves_nothing_that_blocks_or_outlasts_a_rerun(hosts, data, slot_modes):
    running, command = start_held(hosts, data)
    running.until(lambda: any(key.endswith(".arrow") for key in hosts.bucket.objects()))
    refused = run("predict", data, "--model", "bigram", "--out", command[-1], "--workers", 0)
    assert (refused.status, "another run is writing" in refused.err) == (2, True)
    running.kill()
    assert any(".lock/" in key for key in hosts.bucket.objects())

    for worker in hosts.workers:
        (worker.tmp / "go").touch()
    outcome = hosts.run(*command, program=HELD)
    assert (outcome.status, "Resuming: " in outcome.err) == (0, True), outcome.err
    assert hosts.bucket.get("out.csv") == slot_modes
    assert leftovers(hosts) == []


def test_predict_says_that_it_waits_for_cpus_and_starts_once_one_is_free(hosts, data, local_answer):
    _, second = hold(hosts, 1), hold(hosts, 1)
    running = hosts.start("predict", data, "--model", "bigram", "--out", hosts.bucket / "out.csv")
    running.until_it_says("Waiting up to 30 minute(s) for 1 worker(s): other jobs hold 2 of 2 CPUs")
    second.kill()
    assert running.outcome().status == 0
    assert hosts.bucket.get("out.csv") == local_answer


def test_commands_give_up_on_cpus_that_stay_held(hosts, data, monkeypatch):
    hold(hosts, 2)
    monkeypatch.setenv("NEXTSTOP_WAIT_MINUTES", "0.01")
    predict = ["predict", data, "--model", "bigram", "--out", hosts.bucket / "out.csv"]
    tune = ["tune", "bigram", data, "--out", hosts.bucket / "search"]
    for outcome in (
        run("submit", "--address", hosts.url, "--send-credentials", "--", *predict),
        hosts.run(*tune, NEXTSTOP_WAIT_MINUTES="0.01"),
    ):
        assert outcome.status == 1
        assert "after 0.01 minute(s): other jobs hold 2 of 2 CPUs" in outcome.err
    assert leftovers(hosts) == []


def test_training_gives_up_on_a_host_that_does_not_come_back(hosts, data):
    command = ["train", "adversarial", data, "--out", hosts.bucket / "model", "--workers", 2]
    command += [*TINY_NETWORK, "--set", "epochs=10000", "--set", "patience=10000"]
    running = hosts.start(*command, NEXTSTOP_WAIT_MINUTES="0.1")
    running.until_it_says("Epoch 2 ")
    hosts.workers[1].switch_off()
    outcome = running.outcome()
    assert outcome.status == 1
    assert "Waiting up to 0.1 minute(s) for 2 worker(s)" in outcome.err
    assert "after 0.1 minute(s): the cluster's nodes have room for 1." in outcome.err


def test_a_follower_says_that_it_has_lost_the_cluster_and_gives_up(hosts, monkeypatch, caplog):
    monkeypatch.setattr(logs, "OUTAGE_SECONDS", 1.0)
    job = client.JobClient(hosts.url).api.submit_job(entrypoint="echo started; sleep 5")
    lines = nextstop.job_logs(job, hosts.url, follow=True)
    assert "started" in lines
    ip(f"address delete {NETWORK}.1/24 dev {BRIDGE}")
    try:
        with pytest.raises(nextstop.InputError, match="cannot reach"):
            list(lines)
    finally:
        ip(f"address add {NETWORK}.1/24 dev {BRIDGE}")
    assert caplog.text.count("does not answer. Trying for 1 s.") == 1


def test_an_address_that_drops_packets_or_belongs_to_a_dead_cluster_is_named(hosts):
    (hosts.store.tmp / "ray").mkdir(exist_ok=True)
    (hosts.store.tmp / "ray" / "ray_current_cluster").write_text(f"{hosts.store.address}:6379")
    command = ["backtest", "unread.csv", "--address"]
    silent = f"{NETWORK}.99"
    ip(f"neighbour replace {silent} lladdr 02:00:00:00:00:99 dev eth0", hosts.head.inside)
    outcome = hosts.head.start(*command, f"{silent}:6379").outcome()
    assert (outcome.status, f"{silent}:6379: no answer within 5 s" in outcome.err) == (2, True)
    outcome = hosts.store.start(*command, "auto").outcome()
    assert outcome.status == 2
    assert f"cannot reach a cluster at {hosts.store.address}:6379" in outcome.err
