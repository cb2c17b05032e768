"""The `nextstop` program: it calls a command's function, prints the result, and ends tidily."""

import atexit
import gc
import io
import logging
import sys
from contextlib import redirect_stdout
from typing import Annotated, Any

import typer

import nextstop
from nextstop.cli.results import PRINTERS
from nextstop.commands.parser import Arguments, program
from nextstop.commands.table import COMMANDS, JOB_COMMANDS
from nextstop.errors import InputError, NextstopError
from nextstop.pipelines.runtime.signals import exit_on_sigterm

JOB_FUNCTIONS = {"list": "list_jobs", "logs": "job_logs", "stop": "stop_job"}
PRINTING_FLAGS = ("json", "by")


def run(function: str, arguments: Arguments) -> None:
    keywords = {name: value for name, value in arguments.items() if name not in PRINTING_FLAGS}
    if "config" in keywords or "set" in keywords:
        from nextstop.pipelines.tasks.model_loading import assignments

        from_file = _read_yaml(keywords.pop("config")) if "config" in keywords else {}
        keywords["settings"] = from_file | assignments(keywords.pop("set", []))
    if "space" in keywords:
        keywords["space"] = _read_yaml(keywords["space"])
    PRINTERS[function](getattr(nextstop, function)(**keywords), arguments)


def _read_yaml(path: str) -> dict[str, Any]:
    import yaml

    from nextstop.data.io.storage import Location

    try:
        found = yaml.safe_load(Location.of(path).read_bytes()) or {}
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not YAML: {error}") from error
    if not isinstance(found, dict):
        raise InputError(f"{path} should hold `name: value` lines.")
    return found


app = program(COMMANDS, run)
jobs = program(JOB_COMMANDS, lambda name, arguments: run(JOB_FUNCTIONS[name], arguments))
app.add_typer(jobs, name="jobs", help="List, follow and stop the jobs on a cluster.")


@jobs.command("run", hidden=True)
def _run_submitted() -> None:
    """The entry point of a submitted job."""
    from nextstop.pipelines.remote.logs import ACCEPTED, RESULT
    from nextstop.pipelines.remote.submission import accepted

    results = io.StringIO()
    try:
        with accepted() as submission, redirect_stdout(results):
            print(ACCEPTED, file=sys.stderr)
            run(submission.command, submission.arguments)
    finally:
        for line in results.getvalue().splitlines():
            print(RESULT + line)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(nextstop.__version__)
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Predict where people go next."""


def _skip_last_collection() -> None:
    """Scanning the libraries' objects for cycles at exit takes half a second."""
    if "triton" not in sys.modules:  # It would print each of its objects as a leak.
        gc.freeze()


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Progress goes to standard error, and so does the cause of a failure."""
    log, handler = logging.getLogger("nextstop"), logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    atexit.register(_skip_last_collection)
    try:
        with exit_on_sigterm():
            app(arguments, prog_name="nextstop")
    except NextstopError as error:
        print(f"nextstop: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        print(f"nextstop: {error}", file=sys.stderr)
        sys.exit(1)
    except MemoryError:
        print("nextstop: out of memory. Split the data, or use a larger machine.", file=sys.stderr)
        sys.exit(1)
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)
