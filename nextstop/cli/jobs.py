"""`nextstop submit` and `nextstop jobs`."""

import io
import sys
from contextlib import redirect_stdout
from typing import Annotated, Any, cast

import typer

import nextstop
from nextstop.cli import options, printing

app = typer.Typer(no_args_is_help=True, help="List, follow and stop the jobs on a cluster.")

Dashboard = Annotated[
    str,
    typer.Option(
        metavar="URL",
        envvar="RAY_API_SERVER_ADDRESS",
        help="The cluster's dashboard, such as http://127.0.0.1:8265.",
    ),
]
JobId = Annotated[str, typer.Argument(metavar="JOB", help="As `submit` or `jobs list` names it.")]


def submit(
    context: typer.Context,
    command: Annotated[
        list[str],
        typer.Argument(
            metavar="-- COMMAND...",
            help="predict, train, tune, backtest or destinations, with its arguments.",
        ),
    ],
    address: Dashboard,
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="Print the job's id once it is accepted, and leave.")
    ] = False,
    send_credentials: Annotated[
        bool, typer.Option("--send-credentials", help="Give the job your AWS_* variables.")
    ] = False,
) -> None:
    """Run a command on a Ray cluster, show its log, and end with its exit status."""
    root = context.find_root()
    if known := cast(Any, root.command).get_command(root, command[0]):
        known.make_context(command[0], command[1:], root)  # a misspelt flag fails here, at once
    sent = nextstop.submit(command, address, wait=not no_wait, send_credentials=send_credentials)
    print(f"{sent.job.id}\n" if no_wait else sent.output, end="")


@app.command("list")
def list_jobs(address: Dashboard, json: options.Json = False) -> None:
    """List the cluster's jobs, oldest first."""
    found = nextstop.list_jobs(address)
    if json:
        printing.print_json([vars(job) for job in found])
        return
    rows = [
        (job.id, job.status, job.exit_status, f"{job.started:%Y-%m-%d %H:%M:%S}", job.command)
        for job in found
    ]
    printing.print_rows(["job", "status", "exit", "started", "command"], rows)


@app.command()
def logs(
    job: JobId,
    address: Dashboard,
    follow: Annotated[bool, typer.Option("--follow", help="Go on until the job ends.")] = False,
) -> None:
    """Print a job's log, which ends with its results."""
    from nextstop.pipelines.jobs import RESULT

    for line in nextstop.job_logs(job, address, follow=follow):
        print(line.removeprefix(RESULT), flush=True)


@app.command()
def stop(job: JobId, address: Dashboard) -> None:
    """Stop a job. Submitting it again goes on from where it was."""
    print(f"{job}: {nextstop.stop_job(job, address).status}")


@app.command(hidden=True)
def run(context: typer.Context) -> None:
    """The entry point of a submitted job."""
    from nextstop.pipelines.jobs import RESULT
    from nextstop.pipelines.remote.submission import accepted
    from nextstop.pipelines.submit import ACCEPTED

    with accepted() as arguments, redirect_stdout(io.StringIO()) as results:
        print(ACCEPTED, file=sys.stderr)
        status = context.find_root().command.main(arguments, "nextstop", standalone_mode=False)
    for line in results.getvalue().splitlines():
        print(RESULT + line)
    raise typer.Exit(status or 0)
