"""`nextstop report`."""

from typing import Annotated

import typer

import nextstop
from nextstop.cli import options
from nextstop.cli.trip_options import with_trip_options


@with_trip_options
def report(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...",
            help="A forecast, ranked destinations or a crowd; a .json file from `backtest --json`; "
            "a folder from `tune`. One of each of the three at most.",
        ),
    ],
    out: Annotated[str, typer.Option(metavar="FILE.html", help="The file to write.")],
    reading: options.Reading,
    truth: Annotated[
        str | None, typer.Option(metavar="PATH", help="What happened. Adds the scores.")
    ] = None,
    data: Annotated[
        str | None,
        typer.Option(
            metavar="PATH", help="A forecast's input, if it has moved or has no manifest."
        ),
    ] = None,
    history: Annotated[
        str | None, typer.Option(metavar="PATH", help="The trips behind ranked destinations.")
    ] = None,
    prefixes: Annotated[
        str | None, typer.Option(metavar="PATH", help="The unfinished trips that were ranked.")
    ] = None,
    user: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="A user to show. Once for each.")
    ] = None,
    sample: Annotated[
        int | None,
        typer.Option(metavar="N", help="Users to draw at random. Default: 12, or 0 with --user."),
    ] = None,
    title: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The heading. Default: the inputs' names.")
    ] = None,
    edition: options.Edition = 2025,
    seed: Annotated[int, typer.Option(min=0, help="Another seed draws other users.")] = 0,
) -> None:
    """Draw maps, scores and explanations in one HTML file that needs no network."""
    path = nextstop.report(
        inputs,
        out,
        truth=truth,
        data=data,
        history=history,
        prefixes=prefixes,
        users=user or (),
        sample=sample,
        title=title,
        edition=edition,
        seed=seed,
        **reading,
    )
    print(f"Wrote {path}")
