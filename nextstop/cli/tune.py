"""`nextstop tune`."""

import posixpath
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import nextstop
from nextstop.cli import options, printing
from nextstop.cli.trip_options import with_trip_options

if TYPE_CHECKING:
    from nextstop.pipelines.tuning.records import Search

SHOWN_TRIALS = 4


@with_trip_options
def tune(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="Any model that has settings.")],
    data: options.Data,
    out: Annotated[
        str, typer.Option(metavar="DIR", help="The folder for best.yaml and trials.csv.")
    ],
    reading: options.Reading,
    trials: Annotated[
        int | None,
        typer.Option(metavar="N", help="Trials in all. Default: 30, or all that the time allows."),
    ] = None,
    time_budget: Annotated[
        str | None, typer.Option(metavar="30m", help="Stop after this long, such as 90s or 1h30m.")
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="geobleu, dtw, accuracy or error_km; for destinations hit@1, recall@5 and so on.",
        ),
    ] = None,
    space: Annotated[
        str | None,
        typer.Option(metavar="FILE.yaml", help="What to search, in place of the model's own."),
    ] = None,
    hold_back: Annotated[
        bool, typer.Option(help="Keep the period that `backtest` scores from every trial.")
    ] = True,
    users: options.Users = None,
    days: options.HiddenDays = None,
    protocol: Annotated[
        Literal["masked", "forecast", "next-step"] | None,
        typer.Option(help="For forecasters. Default: masked for masked rows, else forecast."),
    ] = None,
    edition: options.Edition = 2025,
    prefix_share: options.PrefixShare = None,
    missing_rate: options.MissingRate = None,
    config: options.Config = None,
    assignments: options.Set = None,
    seed: options.Seed = 0,
    workers: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Trials at once; 0 for no Ray. Default: one a CPU, up to a quarter of --trials.",
            rich_help_panel="Where to run",
        ),
    ] = None,
    address: options.Address = None,
    gpu: options.Gpu = False,
) -> None:
    """Search for better settings. A search that was interrupted goes on from its trials."""
    search = nextstop.tune(
        model,
        data,
        out,
        trials=trials,
        time_budget=time_budget,
        metric=metric,
        space=None if space is None else options.read_yaml(space),
        settings=options.settings_from(config, assignments),
        hold_back=hold_back,
        users=users,
        days=days,
        protocol=protocol,
        edition=edition,
        prefix_share=prefix_share,
        missing_rate=missing_rate,
        seed=seed,
        workers=workers,
        address=address,
        gpu=gpu,
        **reading,
    )
    print(search.description)
    statuses = [trial.status for trial in search.trials]
    counts = (f"{statuses.count(status)} {status}" for status in ("finished", "pruned", "failed"))
    print(f"{len(statuses)} trials: {', '.join(counts)}.")
    if search.best:
        _print_leaders(search)
    print(f"\nUse it with --config {posixpath.join(out, 'best.yaml')}")
    if hold_back and search.defaults and search.best not in (None, search.defaults):
        before, after = map(search.as_model, (search.defaults, search.ranked[0]))
        print(f"Check it on the held-back period with: backtest --model {before} --model {after}")


def _print_leaders(search: Search) -> None:
    """A column for each of the best trials, and for the defaults."""
    shown = [
        trial
        for place, trial in enumerate(search.ranked)
        if place < SHOWN_TRIALS or trial is search.defaults
    ]
    header = ["defaults" if t is search.defaults else f"trial {t.number}" for t in shown]
    rows = [[title, *(t.scores[name] for t in shown)] for name, title in search.titles.items()]
    rows += [[name, *(str(trial.settings[name]) for trial in shown)] for name in search.space]
    title = f"The best by {search.metric}. Being chosen on this period flatters the first."
    printing.print_rows(["", *header], rows, title)
