"""`nextstop train`."""

from typing import Annotated

import typer

import nextstop
from nextstop.cli import options
from nextstop.cli.trip_options import with_trip_options


@with_trip_options
def train(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A forecaster or a destination model.")
    ],
    data: options.Data,
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder for the model.")],
    reading: options.Reading,
    restart: Annotated[
        bool, typer.Option("--restart", help="Discard a network's checkpoints in DIR first.")
    ] = False,
    config: options.Config = None,
    assignments: options.Set = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    address: options.Address = None,
    gpu: options.Gpu = False,
) -> None:
    """Fit a model and save it. A network that was interrupted goes on from its checkpoint."""
    trained = nextstop.train(
        model,
        data,
        out,
        settings=options.settings_from(config, assignments),
        restart=restart,
        seed=seed,
        workers=workers,
        address=address,
        gpu=gpu,
        **reading,
    )
    print(f"Saved {trained.name} in {out}")
