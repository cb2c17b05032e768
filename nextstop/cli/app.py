"""The `nextstop` program: its commands, and how it ends."""

import logging
import sys
from typing import Annotated

import typer

from nextstop import __version__
from nextstop.cli import (
    crowd,
    destinations,
    jobs,
    predict,
    prepare,
    report,
    scoring,
    synth,
    train,
    tune,
)
from nextstop.errors import NextstopError
from nextstop.pipelines.runtime.signals import exit_on_sigterm

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

for command in (
    synth.demo,
    synth.synth,
    prepare.prepare,
    predict.predict,
    predict.explain,
    crowd.crowd,
    report.report,
    scoring.evaluate,
    scoring.validate,
    scoring.backtest,
    train.train,
    tune.tune,
    destinations.destinations,
    jobs.submit,
):
    app.command()(command)
app.add_typer(jobs.app, name="jobs")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Predict where people go next."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Progress goes to standard error, and so does the cause of a failure."""
    log, handler = logging.getLogger("nextstop"), logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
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
