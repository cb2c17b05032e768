"""Four synthetic cities of the GISCup 2025 size, from CSV.gz to validated output."""

import argparse
from pathlib import Path

from benchmarks.processes import nextstop

USERS = {"A": 150_000, "B": 30_000, "C": 25_000, "D": 20_000}
CHALLENGE_MASKED = 3000
SIMILARITY = ("--model", "similarity")
FAST = ("--model", "routine", "--set", "effort=fast")
JOBS = {
    "challenge-routine": ("challenge", ()),
    "challenge-similarity": ("challenge", SIMILARITY),
    "everyone-similarity": ("everyone", SIMILARITY),
    "everyone-routine-fast": ("everyone", FAST),
}


def city(folder, kind, name, shrink):
    """The data file of one city, made if it is not there yet."""
    users = USERS[name] // shrink
    masked = users if kind == "everyone" else CHALLENGE_MASKED // shrink
    place = folder / f"{kind}-{shrink}" / name
    if not (place / "truth.csv.gz").exists():
        seed = list(USERS).index(name)
        nextstop(
            "synth", "--users", users, "--masked-users", masked, "--seed", seed, "--out", place
        )
    return place / "data.csv.gz"


def job(name, folder, shrink):
    kind, flags = JOBS[name]
    cities = {letter: city(folder, kind, letter, shrink) for letter in USERS}
    out = folder / f"{name}-{shrink}"
    cost = nextstop("predict", *cities.values(), *flags, "--out", out)
    checks = [nextstop("validate", out / f"{c}.csv.gz", data) for c, data in cities.items()]
    validation = sum(check.seconds for check in checks)
    print(f"{name:<28}{cost}, then {validation:.1f} s to validate", flush=True)


def seconds_to_predict(data, flags, workers):
    out = data.with_name("predicted.csv.gz")
    return nextstop("predict", data, *flags, "--workers", workers, "--out", out).seconds


def ray_ratios(folder, shrink):
    """20,000 users, all masked, with a model that is already fitted."""
    data = city(folder, "everyone", "D", shrink)
    nextstop("train", "routine", data, "--set", "effort=fast", "--out", folder / "model")
    for label, flags in {
        "similarity": SIMILARITY,
        "routine": ("--model", folder / "model"),
    }.items():
        bare, one, two = (seconds_to_predict(data, flags, workers) for workers in range(3))
        print(
            f"{label}: no Ray {bare:.1f} s, one worker {one:.1f} s ({one / bare - 1:+.0%}), "
            f"two workers {two:.1f} s ({one / two:.2f}x one)",
            flush=True,
        )


def growth(folder, shrink):
    """Ten times the users, in the pool as well, with exact search."""
    sizes = [city(folder, "everyone", "A", size) for size in (10 * shrink, shrink)]
    small, large = (seconds_to_predict(data, SIMILARITY, 0) for data in sizes)
    print(f"ten times the users, no Ray: {small:.1f} s to {large:.1f} s ({large / small:.1f}x)")


def main():
    parts = {"ray-ratios": ray_ratios, "growth": growth}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the cities and the output: about 2 GB")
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
