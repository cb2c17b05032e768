"""`nextstop crowd`."""

from typing import Annotated

import typer

import nextstop
from nextstop.cli import options, printing
from nextstop.cli.read_options import with_read_options


@with_read_options
def crowd(
    data: Annotated[str, typer.Argument(help="A city's records.")],
    out: Annotated[str, typer.Option(metavar="PATH", help="The file to write.")],
    days: Annotated[int, typer.Option(metavar="N", help="How many days to forecast.")],
    reading: options.Reading,
    start: options.From = None,
    min_count: Annotated[
        float, typer.Option(metavar="PEOPLE", help="Withhold cells with fewer people than this.")
    ] = 5,
    stale_days: Annotated[
        int,
        typer.Option(metavar="N", help="Place only users with a record in the data's last N days."),
    ] = 90,
    model: options.Model = None,
    config: options.Config = None,
    assignments: options.Set = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    address: options.Address = None,
    gpu: options.Gpu = False,
) -> None:
    """Forecast how many people will be in each cell and slot."""
    written = nextstop.crowd(
        data,
        out,
        days=days,
        start=start,
        min_count=min_count,
        stale_days=stale_days,
        model=model,
        settings=options.settings_from(config, assignments),
        seed=seed,
        workers=workers,
        address=address,
        gpu=gpu,
        **reading,
    )
    printing.print_written(written)
