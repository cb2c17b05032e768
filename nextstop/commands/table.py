"""Every command, with its flags under the keywords of its Python function."""

from dataclasses import replace
from typing import Literal

from nextstop.commands import flags
from nextstop.commands.flags import COMPUTE, MODEL, READING, SETTINGS, TRIP_READING, Flag, source


class Command:
    def __init__(self, help: str, /, **own: Flag) -> None:
        self.help, self.flags = help, own


_FILE, _FOLDER = flags.out("PATH", "The file to write."), flags.out("DIR", "The folder to write.")
_FILE_OR_PARTS = flags.out("PATH", "The file to write, or FOLDER/ for Parquet parts.")
_WORKERS = {name: COMPUTE[name] for name in ("workers", "address")}
_NAME = Flag("MODEL", "A forecaster or a destination model.", required=True, positional=True)

COMMANDS = {
    "demo": Command(
        "Predict a small synthetic city on an embedded Ray, and print the scores.",
        out=Flag("DIR", "The folder to write. Default: nextstop-demo.", path="output"),
    ),
    "synth": Command(
        "Make a synthetic city in the challenge format, or a metro with smart-card taps.",
        out=_FOLDER,
        users=Flag("N", "How many people. Default for transit: 2,013.", int),
        kind=Flag(None, "A city, the default, or a metro's taps.", Literal["city", "transit"]),
        masked_users=Flag("N", "How many to mask. Default: a fifth, 3,000 at most.", int),
        seed=flags.SEED,
    ),
    "prepare": Command(
        "Read, check and grid data once, into a folder that every command reads quickly.",
        data=flags.CITIES,
        out=_FOLDER,
        append=flags.switch("Add every input to the one city in DIR."),
        replace=flags.switch("Replace the prepared data that DIR holds."),
        **_WORKERS,
        **READING,
    ),
    "stays": Command(
        "Find each user's stays and recurring places, and name home and work.",
        data=source("DATA", "GPS points, or stays with a start and an end."),
        out=_FILE_OR_PARTS,
        stay_meters=replace(TRIP_READING["stay_meters"], panel=None),
        stay_minutes=Flag("MINUTES", "The shortest stay. Default: 20."),
        gap_minutes=Flag(
            "MINUTES",
            "Count every silence up to this long as time spent where it began. Default: only "
            "those that end nearby, for as long as suits the kind of source.",
        ),
        **_WORKERS,
        **{
            name: flag
            for name, flag in READING.items()
            if name not in ("cell_meters", "slot_minutes", "grid_size")
        },
    ),
    "predict": Command(
        "Fill the rows masked with 999, or forecast the next days.",
        data=flags.CITIES,
        out=flags.out(
            "PATH", "The file to write; FOLDER/ for Parquet parts, or for several cities."
        ),
        days=Flag("N", "Forecast every slot of N days for every user.", int),
        start=flags.START,
        objective=flags.OBJECTIVE,
        top=Flag("K", "Add each slot's K likeliest cells, with probabilities.", int),
        **MODEL | COMPUTE | READING,
    ),
    "explain": Command(
        "Say why one user got their prediction.",
        predictions=source("PREDICTIONS", "A file that `predict` wrote."),
        user=Flag("ID", "Whose prediction to explain.", required=True),
        data=Flag("PATH", "The input of `predict`, if it has moved.", path="input"),
        json=flags.JSON,
    ),
    "crowd": Command(
        "Forecast how many people will be in each cell and slot.",
        data=source("DATA", "A city's records."),
        out=_FILE,
        days=Flag("N", "How many days to forecast.", int, required=True),
        start=flags.START,
        min_count=Flag("PEOPLE", "Withhold cells with fewer people than this. Default: 5.", float),
        stale_days=Flag("N", "Place only users seen in the data's last N days. Default: 90.", int),
        **MODEL | COMPUTE | READING,
    ),
    "report": Command(
        "Draw maps, scores and explanations in one HTML file that needs no network.",
        inputs=source(
            "INPUT...",
            "A forecast, ranked destinations or a crowd; a .json file from `backtest --json`; "
            "a folder from `tune`. One of each of the three at most.",
            list[str],
        ),
        out=flags.out("FILE.html", "The file to write."),
        truth=Flag("PATH", "What happened. Adds the scores.", path="input"),
        data=Flag("PATH", "A forecast's input, if it has moved or has no manifest.", path="input"),
        history=Flag("PATH", "The trips behind ranked destinations.", path="input"),
        prefixes=Flag("PATH", "The unfinished trips that were ranked.", path="input"),
        users=Flag("ID", "A user to show. Once for each.", list[str], spelling="--user"),
        sample=Flag("N", "Users to draw at random. Default: 12, or 0 with --user.", int),
        title=Flag("TEXT", "The heading. Default: the inputs' names."),
        edition=flags.EDITION,
        seed=flags.SEED,
        **TRIP_READING,
    ),
    "evaluate": Command(
        "Score predictions against the truth.",
        predictions=source("PREDICTIONS", "Predicted cells, or ranked destinations."),
        truth=source("TRUTH", "What happened. It may hold more days and users."),
        edition=flags.EDITION,
        by=Flag(None, "Add a row for each user or day.", Literal["user", "day"]),
        json=flags.JSON,
        **_WORKERS,
        **TRIP_READING,
    ),
    "validate": Command(
        "Check a submission by the official validator's rules, and list every kind of fault.",
        submission=source("SUBMISSION", "A challenge submission, CSV or CSV.gz."),
        data=source("DATA", "The masked file that it answers."),
        **READING,
    ),
    "backtest": Command(
        "Hide the last days or trips, predict them with several models, and compare.",
        data=flags.CITIES,
        models=replace(
            MODEL["model"],
            metavar="NAME[:KEY=VALUE,...]|DIR",
            help="Once for each model. Differences are from the first.",
            type=list[str],
            spelling="--model",
        ),
        objective=flags.OBJECTIVE,
        json=flags.JSON,
        **flags.HOLD_OUT | SETTINGS | COMPUTE | TRIP_READING,
    ),
    "train": Command(
        "Fit a model and save it. A network that was interrupted goes on from its checkpoint.",
        model=_NAME,
        data=flags.CITIES,
        out=flags.out("DIR", "The folder for the model."),
        restart=flags.switch("Discard a network's checkpoints in DIR first."),
        **SETTINGS | COMPUTE | TRIP_READING,
    ),
    "tune": Command(
        "Search for better settings. A search that was interrupted goes on from its trials.",
        model=_NAME,
        data=flags.CITIES,
        out=flags.out("DIR", "The folder for best.yaml and trials.csv."),
        trials=Flag("N", "Trials in all. Default: 30, or all that the time allows.", int),
        time_budget=Flag("30m", "Stop after this long, such as 90s or 1h30m."),
        metric=Flag("NAME", "geobleu, dtw, accuracy or error_km; for trips, hit@1 and so on."),
        space=Flag("FILE.yaml", "What to search, in place of the model's own.", path="config"),
        hold_back=flags.switch(
            "Keep the period that `backtest` scores from every trial, as by default.",
            "--hold-back/--no-hold-back",
        ),
        **flags.HOLD_OUT | SETTINGS | COMPUTE | TRIP_READING,
    ),
    "destinations": Command(
        "Rank the places where unfinished trips may end.",
        prefixes=source("PREFIXES", "The points so far of unfinished trips."),
        history=Flag("TRIPS", "Earlier trips, whole.", path="input", required=True),
        out=_FILE_OR_PARTS,
        top=Flag("K", "Places to rank for each trip. Default: 10.", int),
        recovered=Flag("FILE", "Also write the points that mtsa-sc puts into gaps.", path="output"),
        **MODEL | COMPUTE | TRIP_READING,
    ),
    "submit": Command(
        "Run a command on a Ray cluster, show its log, and end with its exit status.",
        command=replace(
            source("-- COMMAND...", "A command with its arguments.", list[str]), path=None
        ),
        address=flags.DASHBOARD,
        wait=flags.switch("Or print the job's id once it is accepted.", "--wait/--no-wait"),
        send_credentials=flags.switch("Give the job your AWS_* variables."),
    ),
}
"""Each runs the function of the same name."""

JOB_COMMANDS = {
    "list": Command(
        "List the cluster's jobs, oldest first.", address=flags.DASHBOARD, json=flags.JSON
    ),
    "logs": Command(
        "Print a job's log, which ends with its results.",
        job=flags.JOB,
        address=flags.DASHBOARD,
        follow=flags.switch("Go on until the job ends."),
    ),
    "stop": Command(
        "Stop a job. Submitting it again goes on from where it was.",
        job=flags.JOB,
        address=flags.DASHBOARD,
    ),
}
"""Those under `nextstop jobs`."""
