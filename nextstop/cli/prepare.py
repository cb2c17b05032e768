"""`nextstop prepare`."""

from typing import Annotated

import typer

from nextstop.cli import options
from nextstop.cli.read_options import with_read_options


@with_read_options
def prepare(
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT", help="A file or folder for each city.")
    ],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder to write.")],
    reading: options.Reading,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace the prepared data that DIR holds.")
    ] = False,
) -> None:
    """Read, check and grid data once, into a folder that every command reads quickly."""
    from nextstop.pipelines.prepare import prepare

    for folder in prepare(inputs, out, replace=replace, **reading):
        print(folder)
