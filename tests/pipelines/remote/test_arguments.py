"""What `submit` finds out before a cluster is involved."""

import socket

import pytest
import typer
from commands import nextstop as run
from hypothesis import given
from hypothesis import strategies as st

from nextstop.cli.app import app
from nextstop.pipelines.remote import client as job_client
from nextstop.pipelines.remote import job_arguments
from nextstop.pipelines.runtime.cluster import loopback_environment

from .machines import free_port

COMMANDS = typer.main.get_command(app).commands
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


@pytest.mark.parametrize("name", job_arguments.COMMANDS)
def test_every_switch_and_path_of_the_command_line_is_known(name):
    for option in (each for each in COMMANDS[name].params if each.param_type_name == "option"):
        flag = option.opts[0]
        for spelling in (*option.opts, *option.secondary_opts):
            assert (spelling in job_arguments.SWITCHES) == option.is_flag, spelling
        takes_path = any(
            word in (option.metavar or "") for word in ("PATH", "DIR", "FILE", "TRIPS")
        )
        assert (flag in job_arguments.ROLES) == takes_path, flag


@given(data=st.lists(TEXT, min_size=1), out=TEXT, settings=st.lists(TEXT), gpu=st.booleans())
def test_the_job_parses_what_the_user_wrote(data, out, settings, gpu):
    written = ["--out", out, *(word for text in settings for word in ("--set", text))]
    written += [*["--gpu"] * gpu, "--", "bigram", *data]
    arguments = job_arguments.parse(["train", *written])
    sent = job_arguments.words("train", arguments)[1:]
    parsed = [COMMANDS["train"].make_context("train", each).params for each in (written, sent)]
    assert parsed[0] == parsed[1]
    assert [each.value for each in arguments if each.role == "input"] == data


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["demo"], "a job is one of predict, train"),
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
