"""What `submit` finds out before a cluster is involved."""

import re
import socket

import pytest
from commands import nextstop as run
from hypothesis import given
from hypothesis import strategies as st

from nextstop.commands.table import COMMANDS
from nextstop.pipelines.remote import client as job_client
from nextstop.pipelines.remote.submission import FILE, Submission, packed
from nextstop.pipelines.runtime.loopback import loopback_environment

from .machines import free_port

TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1)


@pytest.fixture
def token(monkeypatch):
    """Sets the token that this process presents."""
    from ray._raylet import AuthenticationTokenLoader

    def present(text):
        monkeypatch.setenv("RAY_AUTH_TOKEN", text)
        AuthenticationTokenLoader.instance().reset_cache()

    with loopback_environment():
        yield present
        monkeypatch.undo()


def submit(address, *command):
    return run("submit", "--address", address, "--", *(command or ["backtest", "s3://b/a.csv"]))


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_that_takes_a_path_is_marked(name):
    for keyword, flag in COMMANDS[name].flags.items():
        takes_path = re.search("PATH|DIR|FILE|TRIPS|DATA|PRE|TRUTH|INPUT|SUBM", flag.metavar or "")
        assert bool(flag.path) == bool(takes_path), keyword


@given(title=TEXT, users=st.lists(TEXT, min_size=1), settings=st.lists(TEXT, min_size=1))
@pytest.mark.slow
def test_the_job_gets_what_the_user_wrote(title, users, settings, tmp_path_factory):
    def sent(*words):
        folder = tmp_path_factory.mktemp("job")
        with packed([*words], folder, send_credentials=False):
            return Submission.model_validate_json((folder / FILE).read_bytes()).arguments

    flags = [word for user in users for word in ("--user", user)]
    found = sent("report", "s3://b/a.csv", "--out", "s3://b/a.html", "--title", title, *flags)
    assert found == {
        "inputs": ["s3://b/a.csv"],
        "out": "s3://b/a.html",
        "title": title,
        "users": users,
    }
    flags = [f"--set={text}" for text in settings]
    found = sent("tune", "gru", "s3://b/a.csv", "--out", "s3://b/s", "--no-hold-back", *flags)
    assert (found["set"], found["hold_back"]) == (settings, False)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["predikt"], "Did you mean predict"),
        (["predict", "s3://b/a.csv", "--out", "s3://b/o.csv", "--dayz", "1"], "No such option"),
        (["backtest", "absent.csv"], "absent.csv: no such file"),
        (["backtest", "s3://b/a.csv", "--address", "127.0.0.1:1"], "the cluster that it runs on"),
        (["backtest", "s3://key:2f9c@b/a.csv"], "holds credentials"),
    ],
)
def test_a_mistake_is_found_before_the_cluster_is_asked(web_server, command, cause):
    outcome = submit(web_server.url, *command)
    assert (outcome.status, cause in outcome.err, web_server.asked) == (2, True, [])
    assert "2f9c" not in outcome.err


@pytest.mark.slow
def test_an_address_that_is_closed_silent_or_something_else_is_named(
    token, web_server, monkeypatch
):
    monkeypatch.setattr(job_client, "CONNECT_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for port, cause in ((free_port(), "refused"), (silent.getsockname()[1], "no answer")):
            outcome = submit(f"http://127.0.0.1:{port}")
            assert (outcome.status, cause in outcome.err) == (2, True), outcome.err
    monkeypatch.setattr(job_client, "CONNECT_SECONDS", 30)
    for web_server.status in (200, 404, 500):
        assert "is not Ray's Jobs API" in submit(web_server.url).err


def test_a_token_pasted_over_two_lines_is_not_printed(token, web_server):
    token("2f9c\n2f9c")
    outcome = submit(web_server.url)
    assert (outcome.status, "line break" in outcome.err, "2f9c" in outcome.err) == (2, True, False)
