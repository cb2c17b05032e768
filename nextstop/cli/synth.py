"""`nextstop synth` and `nextstop demo`."""

from typing import Annotated

import typer

import nextstop
from nextstop.cli import printing

Folder = Annotated[str, typer.Option(metavar="DIR", help="The folder to write.")]


def synth(
    users: Annotated[int, typer.Option(metavar="N", help="How many people.")],
    out: Folder,
    masked_users: Annotated[
        int | None,
        typer.Option(metavar="N", help="How many to mask. Default: a fifth, 3,000 at most."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives another city.")] = 0,
) -> None:
    """Make a synthetic city in the challenge format."""
    print(*nextstop.synth(out, users=users, masked_users=masked_users, seed=seed), sep="\n")


def demo(out: Folder = "nextstop-demo") -> None:
    """Predict a small synthetic city on an embedded Ray, and print the scores."""
    printing.print_comparison(nextstop.demo(out))
