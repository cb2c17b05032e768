"""Every command, as a user runs it, on a small and a large synthetic input."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.processes import nextstop

SIZES = {"small": (100, 20), "large": (10_000, 2013)}
"""People in the city, and in the metro."""


def commands(folder, people, riders):
    """Each command by its label. Later ones read what earlier ones wrote."""
    data, truth = folder / "data.csv.gz", folder / "truth.csv.gz"
    answers, model, week = folder / "answers.csv.gz", folder / "model", folder / "week.parquet"
    taps, stations = folder / "taps.csv", ["--places", folder / "stations.csv"]
    fitted, epoch = ["--model", model], ["--set", "epochs=1", "--out"]
    asked, ranked = [folder / "prefixes.csv", "--history", taps, *stations], folder / "ranked.csv"
    return {
        "--help": ["--help"],
        "synth": ["synth", "--users", people, "--seed", 7, "--out", folder],
        "prepare": ["prepare", data, "--out", folder / "prepared"],
        "train routine": ["train", "routine", data, "--out", model],
        "predict, fitted routine": ["predict", data, *fitted, "--out", answers],
        "predict similarity": ["predict", data, "--model", "similarity", "--out", week],
        "predict --days 7": ["predict", data, *fitted, "--days", 7, "--out", week],
        "evaluate": ["evaluate", answers, truth],
        "validate": ["validate", answers, data],
        "explain": ["explain", answers, "--user", people],
        "crowd --days 1": ["crowd", data, *fitted, "--days", 1, "--out", folder / "crowd.csv"],
        "report": ["report", answers, "--truth", truth, "--out", folder / "report.html"],
        "backtest similarity": ["backtest", data, "--model", "similarity"],
        "tune similarity, 4 trials": [
            *("tune", "similarity", data, "--trials", 4, "--out", folder / "search"),
        ],
        "synth --kind transit": ["synth", "--kind", "transit", "--users", riders, "--out", folder],
        "train route": ["train", "route", taps, *stations, "--out", folder / "route"],
        "destinations": ["destinations", *asked, "--model", folder / "route", "--out", ranked],
        "backtest route": ["backtest", taps, *stations, "--model", "route"],
        "train adversarial, 1 epoch": ["train", "adversarial", data, *epoch, folder / "network"],
        "predict adversarial": ["predict", data, "--model", folder / "network", "--out", week],
        "train mtsa-sc, 1 epoch": ["train", "mtsa-sc", taps, *stations, *epoch, folder / "mtsa"],
    }


def write_prefixes(folder):
    """The last week's taps in, a week later."""
    taps = pd.read_csv(folder / "taps.csv", parse_dates=["datetime"])
    week = pd.Timedelta(days=7)
    latest = taps[(taps.tap == "in") & (taps.datetime > taps.datetime.max() - week)]
    prefixes = latest.assign(datetime=latest.datetime + week, trip=range(len(latest)))
    prefixes.drop(columns="tap").to_csv(folder / "prefixes.csv", index=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", nargs="+", choices=SIZES, default=list(SIZES))
    for size in parser.parse_args().size:
        print("{}: a city of {:,} people, a metro of {:,}".format(size, *SIZES[size]))
        with TemporaryDirectory() as folder:
            for label, command in commands(Path(folder), *SIZES[size]).items():
                if label == "destinations":
                    write_prefixes(Path(folder))
                print(f"  {label:<28}{nextstop(*command)}", flush=True)


if __name__ == "__main__":
    main()
