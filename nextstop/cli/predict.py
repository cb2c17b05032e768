"""`nextstop predict` and `nextstop explain`."""

from typing import Annotated

import typer

import nextstop
from nextstop.cli import options, printing
from nextstop.cli.read_options import with_read_options


@with_read_options
def predict(
    data: options.Data,
    out: Annotated[
        str, typer.Option(metavar="PATH", help="The file to write, or a folder for several cities.")
    ],
    reading: options.Reading,
    days: Annotated[
        int | None, typer.Option(metavar="N", help="Forecast every slot of N days for every user.")
    ] = None,
    start: options.From = None,
    objective: options.Objective = None,
    top: Annotated[
        int,
        typer.Option(metavar="K", help="Add each slot's K likeliest cells, with probabilities."),
    ] = 0,
    model: options.Model = None,
    config: options.Config = None,
    assignments: options.Set = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    address: options.Address = None,
    gpu: options.Gpu = False,
) -> None:
    """Fill the rows masked with 999, or forecast the next days."""
    for written in nextstop.predict(
        data,
        out,
        model=model,
        settings=options.settings_from(config, assignments),
        days=days,
        start=start,
        objective=objective,
        top=top,
        seed=seed,
        workers=workers,
        address=address,
        gpu=gpu,
        **reading,
    ):
        printing.print_written(written)


def explain(
    predictions: Annotated[str, typer.Argument(help="A file that `predict` wrote.")],
    user: Annotated[str, typer.Option(metavar="ID", help="Whose prediction to explain.")],
    data: Annotated[
        str | None, typer.Option(metavar="PATH", help="The input of `predict`, if it has moved.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Say why one user got their prediction."""
    reasons = nextstop.explain(predictions, user, data=data)
    if json:
        tables = {title: table.to_pylist() for title, table in reasons.tables.items()}
        printing.print_json(reasons.facts | tables)
        return
    printing.print_notes(reasons.facts, indent="")
    for title, table in reasons.tables.items():
        printing.print_table(table, title)
