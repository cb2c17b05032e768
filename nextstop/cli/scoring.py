"""`nextstop evaluate`, `validate` and `backtest`."""

from typing import Annotated, Literal

import typer

import nextstop
from nextstop.cli import options, printing
from nextstop.cli.read_options import with_read_options
from nextstop.cli.trip_options import with_trip_options
from nextstop.errors import InputError


@with_trip_options
def evaluate(
    predictions: Annotated[str, typer.Argument(help="Predicted cells, or ranked destinations.")],
    truth: Annotated[str, typer.Argument(help="What happened. It may hold more days and users.")],
    reading: options.Reading,
    edition: options.Edition = 2025,
    by: Annotated[
        Literal["user", "day"] | None, typer.Option(help="Add a row for each user or day.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Score predictions against the truth."""
    found = nextstop.evaluate(predictions, truth, edition=edition, **reading)
    table = {"user": found.by_user, "day": found.by_day}[by]() if by else None
    if json:
        printing.print_json(found.as_dict() | ({f"by_{by}": table.to_pylist()} if table else {}))
        return
    print(found.description)
    rows = [
        (found.titles[name], printing.with_interval(estimate))
        for name, estimate in found.estimates().items()
    ]
    printing.print_rows(["", "mean ± 95% over users"], rows)
    if table:
        printing.print_table(table)


@with_read_options
def validate(
    submission: Annotated[str, typer.Argument(help="A challenge submission, CSV or CSV.gz.")],
    data: Annotated[str, typer.Argument(help="The masked file that it answers.")],
    reading: options.Reading,
) -> None:
    """Check a submission by the official validator's rules, and list every kind of fault."""
    faults = nextstop.validate(submission, data, **reading)
    for fault in faults:
        more = f" (and {fault.count - 1:,} more)" if fault.count > 1 else ""
        print(f"{submission}, {fault.first}{more}: {fault.cause}.")
    if faults:
        raise InputError(f"{submission} is not valid: {len(faults)} kind(s) of fault.")
    print(f"{submission} is valid.")


@with_trip_options
def backtest(
    data: options.Data,
    reading: options.Reading,
    model: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[:KEY=VALUE,...]|DIR",
            help="Once for each model. Differences are from the first.",
            rich_help_panel="Model",
        ),
    ] = None,
    days: options.HiddenDays = None,
    protocol: Annotated[
        Literal["masked", "forecast", "next-step", "destinations"] | None,
        typer.Option(
            help="Default: destinations for its models, masked for masked rows, else forecast."
        ),
    ] = None,
    users: options.Users = None,
    prefix_share: options.PrefixShare = None,
    missing_rate: options.MissingRate = None,
    objective: options.Objective = None,
    edition: options.Edition = 2025,
    json: options.Json = False,
    config: options.Config = None,
    assignments: options.Set = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    address: options.Address = None,
    gpu: options.Gpu = False,
) -> None:
    """Hide the last days or trips, predict them with several models, and compare."""
    comparison = nextstop.backtest(
        data,
        models=model or (),
        settings=options.settings_from(config, assignments),
        days=days,
        protocol=protocol,
        users=users,
        prefix_share=prefix_share,
        missing_rate=missing_rate,
        objective=objective,
        edition=edition,
        seed=seed,
        workers=workers,
        address=address,
        gpu=gpu,
        **reading,
    )
    if json:
        printing.print_json(comparison.as_dict())
    else:
        printing.print_comparison(comparison)
