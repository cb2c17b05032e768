"""`nextstop destinations`."""

from typing import Annotated

import typer

import nextstop
from nextstop.cli import options, printing
from nextstop.cli.trip_options import with_trip_options


@with_trip_options
def destinations(
    prefixes: Annotated[str, typer.Argument(help="The points so far of unfinished trips.")],
    history: Annotated[str, typer.Option(metavar="TRIPS", help="Earlier trips, whole.")],
    out: Annotated[str, typer.Option(metavar="PATH", help="The file to write.")],
    reading: options.Reading,
    top: Annotated[int, typer.Option(metavar="K", help="Places to rank for each trip.")] = 10,
    recovered: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Also write the points that mtsa-sc puts into gaps."),
    ] = None,
    model: options.Model = None,
    config: options.Config = None,
    assignments: options.Set = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    address: options.Address = None,
    gpu: options.Gpu = False,
) -> None:
    """Rank the places where unfinished trips may end."""
    for written in nextstop.destinations(
        prefixes,
        history,
        out,
        model=model,
        settings=options.settings_from(config, assignments),
        top=top,
        recovered=recovered,
        seed=seed,
        workers=workers,
        address=address,
        gpu=gpu,
        **reading,
    ):
        printing.print_written(written)
