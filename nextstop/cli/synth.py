"""`nextstop synth` and `nextstop demo`."""

from typing import Annotated, Literal

import typer

import nextstop
from nextstop.cli import printing

Folder = Annotated[str, typer.Option(metavar="DIR", help="The folder to write.")]


def synth(
    out: Folder,
    users: Annotated[
        int | None, typer.Option(metavar="N", help="How many people. Default for transit: 2,013.")
    ] = None,
    kind: Annotated[
        Literal["city", "transit"], typer.Option(help="Challenge records, or a metro's taps.")
    ] = "city",
    masked_users: Annotated[
        int | None,
        typer.Option(metavar="N", help="How many to mask. Default: a fifth, 3,000 at most."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives another city.")] = 0,
) -> None:
    """Make a synthetic city in the challenge format, or a metro with smart-card taps."""
    print(
        *nextstop.synth(out, kind=kind, users=users, masked_users=masked_users, seed=seed), sep="\n"
    )


def demo(out: Folder = "nextstop-demo") -> None:
    """Predict a small synthetic city on an embedded Ray, and print the scores."""
    printing.print_comparison(nextstop.demo(out))
