"""`nextstop prepare`."""

from typing import TYPE_CHECKING, Annotated

import typer

from nextstop.cli.read_options import with_read_options

if TYPE_CHECKING:
    from nextstop.data.options import ReadKeywords


@with_read_options
def prepare(
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT", help="A file or folder for each city.")
    ],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder to write.")],
    reading: "ReadKeywords",
) -> None:
    """Read, check and grid data once, into a folder that every command reads quickly."""
    from nextstop.pipelines.prepare import prepare

    for folder in prepare(inputs, out, **reading):
        print(folder)
