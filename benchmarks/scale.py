"""Large synthetic cities: four of the GISCup 2025 size, and growth with users and workers."""

import argparse
from pathlib import Path

from pyarrow import csv

from benchmarks.processes import nextstop

USERS = {"A": 150_000, "B": 30_000, "C": 25_000, "D": 20_000}
CHALLENGE_MASKED = 3000
PART_BYTES = 1 << 25
SIMILARITY = ("--model", "similarity")
FAST = ("--model", "routine", "--set", "effort=fast")
JOBS = {
    "challenge-routine": ("challenge", ()),
    "challenge-similarity": ("challenge", SIMILARITY),
    "everyone-similarity": ("everyone", SIMILARITY),
    "everyone-routine-fast": ("everyone", FAST),
}


def synthetic(place, users, masked, seed=0):
    """The data file of one city, made if it is not there yet."""
    if not (place / "truth.csv.gz").exists():
        nextstop(
            "synth", "--users", users, "--masked-users", masked, "--seed", seed, "--out", place
        )
    return place / "data.csv.gz"


def city(folder, kind, name, shrink):
    users = USERS[name] // shrink
    masked = users if kind == "everyone" else CHALLENGE_MASKED // shrink
    return synthetic(folder / f"{kind}-{shrink}" / name, users, masked, list(USERS).index(name))


def job(name, folder, shrink):
    kind, flags = JOBS[name]
    cities = {letter: city(folder, kind, letter, shrink) for letter in USERS}
    out = folder / f"{name}-{shrink}"
    cost = nextstop("predict", *cities.values(), *flags, "--out", out)
    checks = [nextstop("validate", out / f"{c}.csv.gz", data) for c, data in cities.items()]
    validation = sum(check.seconds for check in checks)
    print(f"{name:<28}{cost}, then {validation:.1f} s to validate", flush=True)


def models(folder, shrink):
    """The flags of `similarity`, and of a fitted `routine` at its cheapest, which scales worst."""
    if not (model := folder / "model").exists():
        nextstop(
            "train", "routine", all_masked(folder, 20_000 // shrink), *FAST[2:], "--out", model
        )
    return {"similarity": SIMILARITY, "routine": ("--model", model, "--objective", "accuracy")}


def all_masked(folder, users):
    return synthetic(folder / f"masked-{users}", users, users)


def predict(data, *flags):
    return nextstop("predict", data, *flags, "--out", data.with_name("predicted.csv.gz"))


def workers(folder, shrink):
    """80,000 masked users in CSV parts, on one worker and on two."""
    data = all_masked(folder, 80_000 // shrink)
    if not (parts := data.with_name("parts")).exists():
        parts.mkdir()
        for number, batch in enumerate(csv.open_csv(data, csv.ReadOptions(block_size=PART_BYTES))):
            csv.write_csv(batch, parts / f"{number:03}.csv")
    for label, flags in models(folder, shrink).items():
        one, two = (predict(parts, *flags, "--workers", count).seconds for count in (1, 2))
        print(f"{label}: one worker {one:.1f} s, two {two:.1f} s ({one / two:.2f}x)", flush=True)


def growth(folder, shrink):
    """20,000 masked users and ten times as many, on two workers."""
    sizes = [all_masked(folder, users // shrink) for users in (20_000, 200_000)]
    for label, flags in models(folder, shrink).items():
        small, large = (predict(data, *flags, "--workers", 2) for data in sizes)
        times, memory = large.seconds / small.seconds, large.driver_gib / small.driver_gib
        print(
            f"{label}: {times:.1f}x the time, {memory:.2f}x the driver\n{small}\n{large}",
            flush=True,
        )


def huge(folder, shrink):
    """2.25 million users in one city, of whom 12,000 are masked. It needs 25 GB of disk."""
    data = synthetic(folder / f"huge-{shrink}", 2_250_000 // shrink, 12_000 // shrink)
    prepared, day = data.with_name("prepared"), data.with_name("day")
    steps = {
        "prepare": ("prepare", data, "--out", prepared, "--replace"),
        "masked, similarity": (
            "predict",
            prepared,
            *SIMILARITY,
            "--out",
            day.with_name("s.csv.gz"),
        ),
        "masked, routine fast": ("predict", prepared, *FAST, "--out", day.with_name("r.csv.gz")),
        "everyone for a day": (
            "predict",
            prepared,
            "--model",
            "slot-mode",
            "--days",
            1,
            "--out",
            f"{day}/",
        ),
    }
    for label, command in steps.items():
        print(f"{label:<28}{nextstop(*command)}", flush=True)
    for place in (prepared, day):
        print(f"{place.name}: {sum(file.stat().st_size for file in place.iterdir()) / 1e9:.2f} GB")


def main():
    parts = {"workers": workers, "growth": growth, "huge": huge}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the cities and the output: about 30 GB")
    parser.add_argument("--only", nargs="+", choices=[*JOBS, *parts], default=[*JOBS, *parts])
    parser.add_argument("--shrink", type=int, default=1, help="divide the cities' sizes by this")
    arguments = parser.parse_args()
    for name in arguments.only:
        if name in JOBS:
            job(name, arguments.folder, arguments.shrink)
        else:
            parts[name](arguments.folder, arguments.shrink)


if __name__ == "__main__":
    main()
