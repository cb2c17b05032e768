"""A local run as the operating system sees it."""

import ipaddress
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from commands import PROGRAM
from commands import nextstop as run

from nextstop.pipelines.runtime import joining
from nextstop.pipelines.runtime.loopback import loopback_environment

ADDRESS = re.compile(r'inet_addr\("([^"]+)"\)|inet_pton\(AF_INET6, "([^"]+)"')

SLOW_RUN = """
import sys, time, pathlib, nextstop, nextstop.cli.app as cli
from nextstop.models.baselines import UserMode

ending, started, data = sys.argv[1:]

class Slow(UserMode):
    def _predict(self, *_):
        pathlib.Path(started).touch()
        return 1 / 0 if ending == "error" else time.sleep(600)

@cli.app.command()
def slow():
    nextstop.predict(data, model=Slow(), workers=1)

cli.main(["slow"])
"""


@pytest.fixture
def watched(tmp_path):
    """The environment for a run, and a function that lists what is left of that run."""
    mark = uuid.uuid4().hex
    (tmp_path / "home").mkdir()
    cache = os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    # Ray's workers overwrite their environment block with their title, unless told not to.
    env |= {"RUN_MARK": mark, "SPT_NOENV": "1", "HOME": str(tmp_path / "home")}

    def survivors():
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("RUN_MARK") == mark:
                    found.append(process)
        return found

    yield env | {"XDG_CACHE_HOME": cache}, survivors
    for process in survivors():
        process.kill()


@pytest.mark.ray
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.parametrize(
    "words",
    [
        "predict --model user-mode --workers 1",
        "train adversarial --set epochs=1 --set epoch_examples=256 --workers 1",
        "tune bigram --trials 1 --workers 1",
    ],
    ids=["predict", "train", "tune"],
)
def test_a_local_run_touches_only_loopback_and_leaves_nothing(city_files, tmp_path, watched, words):
    env, survivors = watched
    trace, out = tmp_path / "trace", tmp_path / "out.csv"
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-o", trace]
    strace += ["-e", "trace=bind,connect,sendto,sendmsg,sendmmsg"]
    command = [*words.split(), city_files / "data.csv.gz"]
    subprocess.run([*strace, *PROGRAM, *command, "--out", out], env=env, check=True, timeout=300)

    calls = [line for line in trace.read_text().splitlines() if ADDRESS.search(line)]
    assert any("bind(" in call for call in calls)
    assert any("connect(" in call for call in calls)
    assert [call for call in calls if not on_loopback(call) or "htons(53)" in call] == []
    assert out.exists()
    assert survivors() == []
    assert list((tmp_path / "home").iterdir()) == []


def on_loopback(call):
    address = ipaddress.ip_address("".join(ADDRESS.search(call).groups("")))
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@pytest.mark.ray
@pytest.mark.parametrize("ending", ["error", "ctrl-c"])
@pytest.mark.cluster
def test_no_process_is_left_after_an_error_or_ctrl_c(city_files, tmp_path, watched, ending):
    env, survivors = watched
    started = tmp_path / "started"
    process = subprocess.Popen(
        [sys.executable, "-c", SLOW_RUN, ending, started, city_files / "data.csv.gz"],
        env=env,
        start_new_session=True,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not started.exists() and process.poll() is None:
        time.sleep(0.05)
    if ending == "ctrl-c":
        assert len(survivors()) > 3
        os.killpg(process.pid, signal.SIGINT)
    _, err = process.communicate(timeout=120)
    assert survivors() == []
    if ending == "error":
        assert (process.returncode, "ZeroDivisionError" in err) == (1, True)
        shutil.rmtree(re.search(r"Ray's logs are in (/tmp/nextstop-\w+)", err)[1])
    else:
        assert (process.returncode, "Traceback" in err) == (130, False)


@pytest.mark.ray
@pytest.mark.parametrize("watcher", ["lives", "is killed too"])
@pytest.mark.cluster
def test_a_killed_driver_leaves_no_process_or_folder(city_files, tmp_path, watched, watcher):
    env, survivors = watched
    started = tmp_path / "started"
    command = [sys.executable, "-c", SLOW_RUN, "kill", started, city_files / "data.csv.gz"]
    with psutil.Popen(command, env=env, start_new_session=True) as driver:
        while not started.exists():
            assert driver.poll() is None
            time.sleep(0.05)
        (watching,) = (each for each in driver.children() if "nextstop-watcher" in each.cmdline())
        folder = Path(watching.cmdline()[-1])
        assert (folder / "ray").is_dir()
        if watcher == "is killed too":
            watching.kill()
        driver.kill()
    if watcher == "lives":
        psutil.wait_procs([watching], timeout=120)
    else:
        with loopback_environment():
            pass
    assert (survivors(), folder.exists()) == ([], False)


def test_address_joins_an_existing_cluster_and_leaves_it_running(city_files, tmp_path, ray_cluster):
    import ray

    command = ["predict", city_files / "data.csv.gz", "--model", "bigram", "--out"]
    address = ["--address", ray.get_runtime_context().gcs_address]
    subprocess.run([*PROGRAM, *command, tmp_path / "there.csv", *address], check=True, timeout=300)
    run(*command, tmp_path / "here.csv", "--workers", 0)
    assert (tmp_path / "there.csv").read_bytes() == (tmp_path / "here.csv").read_bytes()
    assert ray.get(ray.remote(lambda: "alive").remote()) == "alive"


def test_an_address_where_nothing_listens_is_refused(city_files, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        data, out = city_files / "data.csv.gz", tmp_path / "out.csv"
        outcome = run("predict", data, "--model", "bigram", "--out", out, "--address", address)
    assert (outcome.status, f"cannot reach a cluster at {address}" in outcome.err) == (2, True)


@pytest.mark.slow
def test_a_port_that_never_answers_is_given_up_on(monkeypatch):
    monkeypatch.setattr(joining, "CONNECT_SECONDS", 0.5)
    with loopback_environment(), socket.create_server(("127.0.0.1", 0)) as silent:
        outcome = run("backtest", "unread.csv", "--address", f"127.0.0.1:{silent.getsockname()[1]}")
    assert (outcome.status, "as a Ray head node within 1 s" in outcome.err) == (2, True)


def test_help_and_import_load_no_heavy_library():
    script = "import sys, nextstop.cli.app; print({'ray', 'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
