"""`submit` and `jobs` against the two-node cluster."""

import json
import os
import shutil
import signal
import sys

import psutil
import pytest
import ray
from commands import nextstop as run

import nextstop
from nextstop.models import registry

from .machines import apart, until

TINY_NETWORK = ["--set", "width=8", "--set", "epoch_examples=64", "--set", "batch_size=32"]


def submit(cluster, *command, flags=()):
    return run("submit", "--address", cluster.url, *flags, "--", *command)


def test_predict_on_s3_equals_the_local_run(cluster, bucket, city_files, local_answer):
    data = bucket.put("city.csv.gz", (city_files / "data.csv.gz").read_bytes())
    command = ["predict", data, "--model", "bigram", "--workers", 2, "--out", bucket / "p/out.csv"]
    outcome = submit(cluster, *command, flags=["--send-credentials"])
    assert outcome.status == 0, outcome.err
    assert bucket.get("p/out.csv") == local_answer
    assert outcome.out.startswith("Wrote ")
    assert "Wrote " not in outcome.err

    listed = run("jobs", "list", "--address", cluster.url, "--json").out
    job = json.loads(listed)[-1]
    assert (job["status"], job["command"]) == ("succeeded", " ".join(map(str, command)))
    logs = run("jobs", "logs", job["id"], "--address", cluster.url).out
    assert outcome.out in logs
    files = [file for file in cluster.folder.glob("ray/session_2*/logs/**/*") if file.is_file()]
    assert len(files) > 10
    written = [outcome.err, listed, logs, *(file.read_text(errors="replace") for file in files)]
    written += cluster.command_lines().values()
    for secret in (os.environ["RAY_AUTH_TOKEN"], os.environ["AWS_SECRET_ACCESS_KEY"]):
        assert not any(secret in text for text in written)


def test_credentials_stay_here_unless_sent(cluster, bucket):
    with pytest.raises(nextstop.NextstopError, match=r"(?s)status 1.*city.csv: NETWORK_CONNECTION"):
        nextstop.submit(["backtest", bucket.put("city.csv", b"")], cluster.url)


def test_arguments_arrive_as_plain_text_and_a_config_is_shipped(
    cluster, city_files, tmp_path, monkeypatch
):
    nasty = """a b 'c' "d"; touch e $(touch f) `touch g` ${HOME} é"""
    monkeypatch.chdir(tmp_path)
    shutil.copy(city_files / "data.csv.gz", f"{nasty}.csv.gz")
    (config := cluster.head_only / f"{nasty}.yaml").write_text("model: bigram\ntop_p: 0.25")
    command = ["predict", f"{nasty}.csv.gz", "--config", config, "--workers", 0, "--out"]
    outcome = submit(cluster, *command, f"-{nasty}/out.csv")
    assert outcome.status == 0, outcome.err
    run(*command, "local.csv")
    there = tmp_path / f"-{nasty}"
    assert (there / "out.csv").read_bytes() == (tmp_path / "local.csv").read_bytes()
    assert json.loads((there / "out.csv.manifest.json").read_text())["settings"]["top_p"] == 0.25
    assert [*cluster.folder.rglob("[efg]"), *tmp_path.rglob("[efg]"), *tmp_path.rglob(".*")] == []


def test_train_on_both_nodes_keeps_its_checkpoints_on_s3(cluster, bucket, city_files):
    data = bucket.put("city.csv.gz", (city_files / "data.csv.gz").read_bytes())
    command = ["train", "adversarial", data, "--workers", 2, "--out", bucket / "model"]
    command += [*TINY_NETWORK, "--set", "epochs=1"]
    outcome = submit(cluster, *command, flags=["--send-credentials"])
    assert outcome.status == 0, outcome.err
    assert "Training on 2 Ray worker(s)." in outcome.err
    assert {"model/checkpoints/checkpoint.json", "model/metrics.csv"} <= set(bucket.objects())
    assert registry.load(bucket / "model").weights()


def test_tune_finishes_with_a_shipped_space(cluster, bucket, city_files, tmp_path):
    data = bucket.put("city.csv.gz", (city_files / "data.csv.gz").read_bytes())
    (space := tmp_path / "space.yaml").write_text("top_p: [0.2, 0.7]")
    command = ["tune", "bigram", data, "--space", space, "--trials", 2, "--out", bucket / "search"]
    outcome = submit(cluster, *command, "--workers", 2, flags=["--send-credentials"])
    assert outcome.status == 0, outcome.err
    trials = json.loads(bucket.get("search/search.json"))["trials"]
    assert [trial["status"] for trial in trials] == ["finished", "finished"]
    assert b"model: bigram" in bucket.get("search/best.yaml")


def test_a_job_left_running_keeps_others_out_and_can_be_stopped_or_killed(
    cluster, city_files, tmp_path
):
    data, out = city_files / "data.csv.gz", tmp_path / "model"
    command = ["train", "adversarial", data, "--out", out, "--workers", 0, *TINY_NETWORK]
    command += ["--set", "epochs=1000", "--set", "patience=1000"]
    job = submit(cluster, *command, flags=["--no-wait"]).out.strip()
    assert any("Epoch 1 " in line for line in nextstop.job_logs(job, cluster.url, follow=True))
    assert "another run is writing" in run("train", "bigram", data, "--out", out).err
    assert run("jobs", "stop", job, "--address", cluster.url).out == f"{job}: stopped\n"
    assert [file.name for file in tmp_path.rglob(".*")] == []

    def driver():
        found = cluster.command_lines().items()
        return next((each for each, line in found if line.startswith(f"{sys.executable} -P")), None)

    program = [sys.executable, "-m", "nextstop", "submit", "--address", cluster.url, "--"]
    with psutil.Popen([*program, *map(str, command)]) as submitter:
        until(driver).send_signal(signal.SIGKILL)
        assert submitter.wait() == 128 + signal.SIGKILL
    found = nextstop.list_jobs(cluster.url)[-2:]
    assert [(job.status, job.exit_status) for job in found] == [("stopped", 143), ("failed", 137)]


def test_a_path_that_only_the_submitter_sees_is_refused(cluster, city_files, tmp_path, monkeypatch):
    monkeypatch.chdir(city_files)
    # To each process this is its own current folder.
    outcome = submit(cluster, "predict", "/proc/self/cwd/data.csv.gz", "--out", tmp_path / "o.csv")
    assert (outcome.status, "the cluster does not see the same" in outcome.err) == (2, True)
    assert list(tmp_path.iterdir()) == []


def test_an_output_that_a_worker_cannot_see_is_refused(cluster, city_files):
    if not cluster.hides:
        pytest.skip("needs the right to mount")
    data, out = city_files / "data.csv.gz", cluster.head_only / "new" / "model"
    for outcome in (
        submit(cluster, "train", "bigram", data, "--out", out, flags=["--no-wait"]),
        apart("train", "adversarial", data, "--out", out, "--address", cluster.address),
    ):
        assert (outcome.status, f"127.0.0.1 cannot see {out}." in outcome.err) == (2, True)
    assert list(cluster.head_only.glob("[.n]*")) == []


@pytest.mark.parametrize("through", ["submit", "address"])
@pytest.mark.parametrize(
    ("token", "cause"), [(None, "there is no token"), ("wrong-2f9c", "refused the token")]
)
def test_a_missing_or_wrong_token_is_named(cluster, tmp_path, through, token, cause):
    command = ["predict", tmp_path / "unread.csv", "--out", tmp_path / "out.csv"]
    arguments = {
        "submit": ["submit", "--address", cluster.url, "--", *command],
        "address": [*command, "--address", cluster.address],
    }
    outcome = apart(*arguments[through], RAY_AUTH_TOKEN=token, HOME=str(tmp_path))
    assert (outcome.status, cause in outcome.err.splitlines()[-1]) == (2, True), outcome.err
    assert "2f9c" not in outcome.out + outcome.err
    assert not (tmp_path / ".ray").exists()


def test_another_version_of_ray_is_named(cluster, city_files, tmp_path, monkeypatch):
    command = ["predict", city_files / "data.csv.gz", "--out", tmp_path / "out.csv"]
    script = "import ray, nextstop.cli.app as cli; ray.__version__ = '2.9.0'; cli.main()"
    joined = apart(*command, "--address", cluster.address, program=[sys.executable, "-c", script])
    theirs = ray.__version__
    monkeypatch.setattr(ray, "__version__", "2.9.0")
    for outcome in (joined, submit(cluster, *command)):
        assert (outcome.status, theirs in outcome.err, "2.9.0" in outcome.err) == (2, True, True)


def test_the_two_addresses_are_not_mistaken_for_each_other(cluster, tmp_path):
    command = ["predict", tmp_path / "unread.csv", "--out", tmp_path / "out.csv"]
    outcome = run("submit", "--address", cluster.address, "--", *command)
    assert (outcome.status, "URL of the cluster's dashboard" in outcome.err) == (2, True)
    outcome = run(*command, "--address", cluster.url.removeprefix("http://"))
    assert (outcome.status, "does not answer as a Ray head" in outcome.err) == (2, True)


def test_the_address_given_beats_rays_variables_and_no_proxy_is_used(
    cluster, web_server, monkeypatch
):
    for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "HTTP_PROXY", "http_proxy"):
        monkeypatch.setenv(name, web_server.url)
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    outcome = run("jobs", "logs", "absent", "--address", cluster.url)
    assert (outcome.status, "has no job 'absent'" in outcome.err) == (2, True)
    assert web_server.asked == []
